"""Drives TensorFlow's decoders to give Pillow's pixels. They throw on a damaged file."""

import functools
import struct
import zlib
from typing import Any

import numpy as np
import tensorflow as tf

from tfext.kernels.decoding import Decoding, Header
from tfext.kernels.stock import headers
from tfext.kernels.stock.headers import Format, out_of_line
from tfext.kernels.view import View, is_transposed, reversed_axes, swap_if

REDUCTIONS = (1, 2, 4, 8)
# libjpeg treats a window's edge as the image's edge when it upsamples colour, so windows are wider.
_MARGIN = 4
_PALETTE_COLOUR_TYPE = 3
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"


def inspect(data: tf.Tensor, decoding: Decoding) -> Header:
    format, size, orientation, note = tf.cond(
        headers.is_plain_jpeg(data),
        lambda: headers.plain_jpeg_header(data),
        lambda: headers.read_header(data),
    )
    size = tf.ensure_shape(size, [2])
    if decoding.stored:
        refusal = "is a GIF, whose indices TensorFlow cannot give. Save it as a PNG"
        note = tf.where(tf.equal(format, Format.GIF), refusal, note)
    sides = tf.strings.reduce_join(tf.strings.as_string(size), separator="x")
    too_large = "declares " + sides + f" pixels, more than max_pixels={decoding.max_pixels}"
    note = tf.where(tf.reduce_prod(tf.cast(size, tf.int64)) > decoding.max_pixels, too_large, note)
    orientation = orientation if decoding.exif else tf.constant(1)
    size = swap_if(is_transposed(orientation), tf.maximum(size, 1))
    return Header(size, orientation, tf.equal(format, Format.JPEG), tf.equal(note, ""), note)


def pixels_for(
    data: tf.Tensor,
    decoding: Decoding,
    view: View,
    size: tf.Tensor,
    reduction: tf.Tensor | None,
    exactly: bool,
) -> tuple[tf.Tensor, View]:
    """Stored pixels, and a view of them that shows the same as `view` of the whole file.

    They cover its whole window, or `exactly` what the C kernel reads of it.
    """
    if decoding.stored:
        return tf.ensure_shape(_stored_values(data), [None] * 3), view
    low, high = _footprint(view) if exactly else view.window()
    low = tf.maximum(low - _MARGIN, 0)
    extent = tf.maximum(tf.minimum(high + _MARGIN, size) - low, 1)
    alpha = decoding.channels in (0, 4) or decoding.background is not None
    turn, dtype = view.turn(), decoding.dtype
    pixels, origin = tf.cond(
        headers.is_plain_jpeg(data) & tf.equal(turn, 1),
        lambda: (_widened(_jpeg_window(data, low, extent, reduction), dtype), low),
        lambda: _window_or_whole(data, low, extent, size, turn, reduction, alpha, dtype),
    )
    pixels = tf.ensure_shape(
        _converted(pixels, data, decoding), [None, None, decoding.channels or None]
    )
    return pixels, view.replace(window_start=view.window_start - origin)


def _footprint(view: View) -> tuple[tf.Tensor, tf.Tensor]:
    """The corners of a part of the upright image that holds all the pixels that are read."""
    if view.filter is None or view.size is view.scaled or view.flip_before is not None:
        return view.window()
    scale = tf.cast(view.window_size, tf.float32) / tf.cast(view.scaled, tf.float32)
    radius = 2.0 if view.filter.method == "bicubic" or view.filter.align_corners else 1.0
    reach = radius * tf.maximum(scale, 1.0) + 1.0
    corners = tf.cast(tf.stack(view.shown()), tf.float32) * scale + reach * [[-1.0], [1.0]]
    inside = tf.minimum(tf.maximum(tf.cast(corners, tf.int32), 0), view.window_size)
    low, high = tf.unstack(view.window_start + inside)
    return low, high


def _converted(pixels: tf.Tensor, data: tf.Tensor, decoding: Decoding) -> tf.Tensor:
    """From RGB or RGBA to what was asked for."""
    dtype, top = pixels.dtype, pixels.dtype.max
    if decoding.background is not None:
        colours, alpha = tf.split(tf.cast(_with_alpha(pixels), tf.int64), [3, 1], axis=2)
        behind = np.array(decoding.background) * (top // 255)
        pixels = tf.cast((colours * alpha + (top - alpha) * behind + top // 2) // top, dtype)
    if decoding.channels == 1:  # Pillow's weights and rounding.
        luma = tf.reduce_sum(tf.cast(pixels, tf.int64) * [19595, 38470, 7471], 2, keepdims=True)
        return tf.cast((luma + 2**15) // 2**16, dtype)
    if decoding.channels == 3:
        return pixels
    return _with_alpha(pixels)[..., : decoding.channels or _own_channels(data)]


def _with_alpha(pixels: tf.Tensor) -> tf.Tensor:
    margins = [[0, 0], [0, 0], [0, 4 - tf.shape(pixels)[2]]]
    return tf.pad(pixels, margins, constant_values=pixels.dtype.max)


def _widened(pixels: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    return pixels if dtype == tf.uint8 else tf.cast(pixels, dtype) * 257


@out_of_line
def _own_channels(data: tf.Tensor) -> tf.Tensor:
    by_colour_type = [1, 3, 3, 3, 4, 3, 4]
    readers = [
        lambda: tf.minimum(tf.image.extract_jpeg_shape(data)[2], 3),
        lambda: tf.gather(
            by_colour_type, tf.minimum(headers.png_depth_and_colour_type(data)[1], 6)
        ),
        lambda: tf.shape(_other_pixels(data))[2],
    ]
    return tf.switch_case(tf.minimum(headers.format_of(data), 2), readers)


def _jpeg_window(data: Any, low: Any, extent: Any, reduction: tf.Tensor | None) -> tf.Tensor:
    def decode(ratio: int) -> tf.Tensor:
        window = tf.concat([low, extent], axis=0)
        return tf.io.decode_and_crop_jpeg(data, window, 3, ratio, dct_method="INTEGER_ACCURATE")

    if reduction is None:
        return decode(1)
    branches = [functools.partial(decode, ratio) for ratio in REDUCTIONS]
    return tf.switch_case(tf.gather([0, 0, 1, 1, 2, 2, 2, 2, 3], reduction), branches)


@out_of_line
def _window_or_whole(
    data: tf.Tensor,
    low: tf.Tensor,
    extent: tf.Tensor,
    size: tf.Tensor,
    orientation: tf.Tensor,
    reduction: tf.Tensor | None,
    alpha: bool,
    dtype: tf.DType,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Pixels that cover an upright window, and where in the upright image they start."""
    whole = tf.zeros([2], tf.int32)

    def jpeg() -> tuple[tf.Tensor, tf.Tensor]:
        # A window misses a cut that lies below it. Without an end marker last, only decoding
        # everything tells a truncated file from one with more after the marker.
        ends = tf.equal(tf.strings.substr(data, -2, 2), headers.JPEG_END)
        start, length = tf.where(ends, low, whole), tf.where(ends, extent, size)
        stored = tf.where(reversed_axes(orientation), size - start - length, start)
        window = swap_if(is_transposed(orientation), tf.stack([stored, length]))
        return _widened(_jpeg_window(data, window[0], window[1], reduction), dtype), start

    def png() -> tuple[tf.Tensor, tf.Tensor]:
        pixels = tf.io.decode_png(data + _PNG_END, 3 + alpha, dtype)
        if alpha:  # The alpha that TensorFlow adds has only as many bits as the file's pixels.
            pixels = pixels[..., : 3 + tf.cast(headers.png_has_alpha(data), tf.int32)]
        return pixels, whole

    def other() -> tuple[tf.Tensor, tf.Tensor]:
        return _widened(_other_pixels(data)[..., : 3 + alpha], dtype), whole

    return tf.switch_case(tf.minimum(headers.format_of(data), 2), [jpeg, png, other])


def _other_pixels(data: tf.Tensor) -> tf.Tensor:
    pixels = tf.ensure_shape(tf.io.decode_image(data, expand_animations=False), [None] * 3)
    return pixels[..., : tf.where(headers.is_opaque_bmp(data), 3, 4)]


@out_of_line
def _stored_values(data: tf.Tensor) -> tf.Tensor:
    decoders = [
        lambda: tf.cast(tf.io.decode_jpeg(data, dct_method="INTEGER_ACCURATE"), tf.uint16),
        lambda: _stored_png_values(data),
        lambda: tf.cast(_other_pixels(data), tf.uint16),
    ]
    return tf.switch_case(tf.minimum(headers.format_of(data), 2), decoders)


def _stored_png_values(data: tf.Tensor) -> tf.Tensor:
    depth, colour_type = headers.png_depth_and_colour_type(data)
    has_palette = tf.equal(colour_type, _PALETTE_COLOUR_TYPE)
    # Only the header and the pixels are kept, with a palette whose colour n is (n, n, n).
    palette = b"PLTE" + np.arange(256, dtype=np.uint8).repeat(3).tobytes()
    chunk = struct.pack(">I", 768) + palette + struct.pack(">I", zlib.crc32(palette))
    start = tf.strings.substr(data, 0, 33) + tf.where(has_palette, chunk, b"")
    data = tf.strings.join([start, headers.png_pixels(data), _PNG_END])

    def narrow() -> tf.Tensor:  # TensorFlow stretches 1, 2 and 4 bits over 0 to 255.
        return tf.io.decode_png(data) // tf.cast(255 // (2**depth - 1), tf.uint8)

    readers = [
        (has_palette, lambda: tf.io.decode_png(data, 3)[..., :1]),
        (tf.equal(depth, 16), lambda: tf.io.decode_png(data, dtype=tf.uint16)),
        (tf.equal(depth, 8), lambda: tf.io.decode_png(data)),
        (tf.constant(True), narrow),
    ]
    choice = tf.cast(tf.where([applies for applies, _ in readers])[0, 0], tf.int32)
    return tf.switch_case(choice, [lambda r=read: tf.cast(r(), tf.uint16) for _, read in readers])
