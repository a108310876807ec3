"""Drives TensorFlow's JPEG and PNG decoders to give Pillow's pixels. They throw on damage."""

import functools
import struct
import zlib

import numpy as np
import tensorflow as tf

from tfext.kernels.decoding import Decoding, Header
from tfext.kernels.stock import headers
from tfext.kernels.view import is_transposed, swap_if

REDUCTIONS = (1, 2, 4, 8)
_PALETTE_COLOUR_TYPE = 3
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"
_ONLY_NATIVELY = {
    "a WebP": r"RIFF\C{4}WEBP",
    "a GIF": "GIF8",
    "a BMP": "BM",
    "a TIFF": r"(II|MM\x00)\*",
}


def inspect(data: tf.Tensor, decoding: Decoding) -> Header:
    size, is_jpeg = tf.ensure_shape(headers.size(data), [2]), headers.is_jpeg(data)
    start, sides = tf.strings.substr(data, 0, 12), tf.strings.as_string(size)
    sides = tf.strings.reduce_join(sides, separator="x")
    lacking = "which only tfext's own decoder reads, and not TensorFlow's. Save it as a PNG"
    pixels, depth = (
        tf.reduce_prod(tf.cast(size, tf.int64)),
        headers.png_depth_and_colour_type(data)[0],
    )
    for_a_bit = tf.where(is_jpeg, np.int64(64), 1032 // tf.maximum(depth, 1))  # As in decode.c.
    room = 8 * for_a_bit * tf.cast(tf.strings.length(data), tf.int64)
    problems = [
        (tf.equal(data, b""), "is empty"),
        *(
            (tf.strings.regex_full_match(start, rf"{magic}\C*"), f"is {name}, {lacking}")
            for name, magic in _ONLY_NATIVELY.items()
        ),
        (~is_jpeg & ~headers.is_png(data), "is not a JPEG or PNG, as TensorFlow's decoder needs"),
        (tf.reduce_min(size) <= 0, "has a damaged header"),
        (
            pixels > decoding.max_pixels,
            "declares " + sides + f" pixels, more than max_pixels={decoding.max_pixels}",
        ),
        (pixels > tf.maximum(room, 2**24), "is truncated: too short for its pixels"),
        (True, ""),
    ]
    found, notes = (tf.stack(column) for column in zip(*problems))
    note = notes[tf.argmax(found)]
    orientation = headers.orientation(data) if decoding.exif else tf.constant(1)
    size = swap_if(is_transposed(orientation), tf.maximum(size, 1))
    return Header(size, orientation, is_jpeg, tf.equal(note, ""), note)


def pixels(data: tf.Tensor, decoding: Decoding, reduction: tf.Tensor | None) -> tf.Tensor:
    """All of them, the way round that they are stored."""
    if decoding.stored:
        values = tf.cond(
            headers.is_jpeg(data),
            lambda: tf.cast(_jpeg(data, 0), tf.uint16),
            lambda: _stored_png_values(data),
        )
        return tf.ensure_shape(values, [None] * 3)

    def jpeg() -> tf.Tensor:
        ratios = [functools.partial(_jpeg, data, 3, ratio) for ratio in REDUCTIONS]
        if reduction is None:
            return _widened(ratios[0](), decoding.dtype)
        chosen = tf.argmax(tf.equal(reduction, REDUCTIONS), output_type=tf.int32)
        return _widened(tf.switch_case(chosen, ratios), decoding.dtype)

    def png() -> tf.Tensor:
        alpha = decoding.channels in (0, 4) or decoding.background is not None
        colours = tf.io.decode_png(data + _PNG_END, 3 + alpha, decoding.dtype)
        # The alpha that TensorFlow adds has only as many bits as the file's pixels.
        return (
            colours[..., : 3 + tf.cast(headers.png_has_alpha(data), tf.int32)] if alpha else colours
        )

    converted = _converted(tf.cond(headers.is_jpeg(data), jpeg, png), data, decoding)
    return tf.ensure_shape(converted, [None, None, decoding.channels or None])


def _jpeg(data: tf.Tensor, channels: int, ratio: int = 1) -> tf.Tensor:
    return tf.io.decode_jpeg(data, channels, ratio, dct_method="INTEGER_ACCURATE")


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


def _own_channels(data: tf.Tensor) -> tf.Tensor:
    colour_type = tf.minimum(headers.png_depth_and_colour_type(data)[1], 6)
    return tf.cond(
        headers.is_jpeg(data),
        lambda: tf.minimum(tf.image.extract_jpeg_shape(data)[2], 3),
        lambda: tf.gather([1, 3, 3, 3, 4, 3, 4], colour_type),
    )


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
