"""Drives TensorFlow's JPEG and PNG decoders so that they give Pillow's pixels.

Unlike the C decoders, they always decode the whole image, and they throw on a damaged file.
"""

import functools
import struct
import zlib
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfext.kernels.decoding import Decoding, Header
from tfext.kernels.exif import is_transposed, swap_if
from tfext.kernels.stock import headers

REDUCTIONS = (1, 2, 4, 8)  # The factors by which libjpeg can shrink an image.
_PALETTE_COLOUR_TYPE = 3
_CHANNELS_BY_COLOUR_TYPE = [1, 3, 3, 3, 4, 3, 4]  # 1 and 5 are not valid types.
_PNG_HEADER_BYTES = 33  # The signature and the IHDR chunk.
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"
_MAX_INFLATION = 1032  # No deflate stream holds more bytes for each of its own.
_LUMA_WEIGHTS = [19595, 38470, 7471]  # Pillow's, in 65536ths.
_NATIVE_ONLY_SIGNATURES = {
    "a WebP": r"RIFF\C{4}WEBP",
    "a GIF": "GIF8",
    "a BMP": "BM",
    "a TIFF": r"(II|MM\x00)\*",
}


def inspect(data: tf.Tensor, decoding: Decoding) -> Header:
    """The fallback of TfextInspect."""
    size = tf.ensure_shape(headers.stored_size(data), [2])
    is_jpeg = headers.is_jpeg(data)
    message = _first_problem(data, size, is_jpeg, decoding.max_pixels)
    orientation = headers.orientation(data) if decoding.exif else tf.constant(1)
    upright_size = swap_if(is_transposed(orientation), tf.maximum(size, 1))
    return Header(upright_size, orientation, is_jpeg, tf.equal(message, ""), message)


def _first_problem(
    data: tf.Tensor, size: tf.Tensor, is_jpeg: tf.Tensor, max_pixels: int
) -> tf.Tensor:
    """Returns what is wrong with a file's header, or an empty string."""
    problems = [(tf.equal(data, b""), "is empty")]
    start = tf.strings.substr(data, 0, 12)
    advice = "which only tfext's own decoder reads, and not TensorFlow's. Save it as a PNG"
    for name, signature in _NATIVE_ONLY_SIGNATURES.items():
        has_signature = tf.strings.regex_full_match(start, rf"{signature}\C*")
        problems.append((has_signature, f"is {name}, {advice}"))

    pixels = tf.reduce_prod(tf.cast(size, tf.int64))
    sides = tf.strings.reduce_join(tf.strings.as_string(size), separator="x")
    problems += [
        (~is_jpeg & ~headers.is_png(data), "is not a JPEG or PNG, as TensorFlow's decoder needs"),
        (tf.reduce_min(size) <= 0, "has a damaged header"),
        (pixels > max_pixels, "declares " + sides + f" pixels, more than max_pixels={max_pixels}"),
        (_is_too_short(data, pixels, is_jpeg), "is truncated: too short for its pixels"),
        (True, ""),
    ]
    applies, messages = (tf.stack(column) for column in zip(*problems))
    return messages[tf.argmax(applies)]


def _is_too_short(data: tf.Tensor, pixels: tf.Tensor, is_jpeg: tf.Tensor) -> tf.Tensor:
    """Tells whether a file cannot hold so many pixels, as `is_too_short` of header.c does."""
    depth, _ = headers.png_depth_and_colour_type(data)
    pixels_per_bit = tf.where(is_jpeg, np.int64(128), _MAX_INFLATION // tf.maximum(depth, 1))
    capacity = 8 * pixels_per_bit * tf.cast(tf.strings.length(data), tf.int64)
    return tf.cond(
        pixels > tf.maximum(capacity, 2**24),
        lambda: ~headers.is_arithmetic_jpeg(data),
        lambda: tf.constant(False),
    )


def decode(data: tf.Tensor, decoding: Decoding, reduction: tf.Tensor | None) -> tf.Tensor:
    """Returns all pixels of a file, in their stored orientation. `reduction` shrinks a JPEG."""
    if decoding.stored:
        values = tf.cond(
            headers.is_jpeg(data),
            lambda: tf.cast(_decode_jpeg(data, channels=0), tf.uint16),
            lambda: _stored_png_values(data),
        )
        return tf.ensure_shape(values, [None, None, None])

    def from_jpeg() -> tf.Tensor:
        if reduction is None:
            return _widen(_decode_jpeg(data, 3), decoding.dtype)
        # The ratio is an attribute of the op, so each needs a branch.
        branches = [functools.partial(_decode_jpeg, data, 3, ratio) for ratio in REDUCTIONS]
        chosen = tf.argmax(tf.equal(reduction, REDUCTIONS), output_type=tf.int32)
        return _widen(tf.switch_case(chosen, branches), decoding.dtype)

    def from_png() -> tf.Tensor:
        needs_alpha = decoding.channels in (0, 4) or decoding.background is not None
        pixels = tf.io.decode_png(data + _PNG_END, 4 if needs_alpha else 3, decoding.dtype)
        if not needs_alpha:
            return pixels
        # An alpha that TensorFlow adds has only as many bits as the file's pixels, so it goes.
        return pixels[..., : 3 + tf.cast(headers.png_has_alpha(data), tf.int32)]

    pixels = _convert(tf.cond(headers.is_jpeg(data), from_jpeg, from_png), data, decoding)
    return tf.ensure_shape(pixels, [None, None, decoding.channels or None])


def _decode_jpeg(data: tf.Tensor, channels: int, ratio: int = 1) -> tf.Tensor:
    return tf.io.decode_jpeg(data, channels, ratio, dct_method="INTEGER_ACCURATE")


def _convert(pixels: tf.Tensor, data: tf.Tensor, decoding: Decoding) -> tf.Tensor:
    """Converts RGB or RGBA to the background and the channels that were asked for."""
    dtype, opaque = pixels.dtype, pixels.dtype.max
    if decoding.background is not None:
        colours, alpha = tf.split(tf.cast(_with_alpha(pixels), tf.int64), [3, 1], axis=2)
        background = np.array(decoding.background) * (opaque // 255)
        blended = (colours * alpha + (opaque - alpha) * background + opaque // 2) // opaque
        pixels = tf.cast(blended, dtype)
    if decoding.channels == 1:
        luma = tf.reduce_sum(tf.cast(pixels, tf.int64) * _LUMA_WEIGHTS, 2, keepdims=True)
        return tf.cast((luma + 2**15) // 2**16, dtype)
    if decoding.channels == 3:
        return pixels
    return _with_alpha(pixels)[..., : decoding.channels or _file_channels(data)]


def _with_alpha(pixels: tf.Tensor) -> tf.Tensor:
    margins = [[0, 0], [0, 0], [0, 4 - tf.shape(pixels)[2]]]
    return tf.pad(pixels, margins, constant_values=pixels.dtype.max)


def _widen(pixels: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """Stretches uint8 over the range of uint16, if that is the dtype."""
    return pixels if dtype == tf.uint8 else tf.cast(pixels, dtype) * 257


def _file_channels(data: tf.Tensor) -> tf.Tensor:
    _, colour_type = headers.png_depth_and_colour_type(data)
    colour_type = tf.minimum(colour_type, len(_CHANNELS_BY_COLOUR_TYPE) - 1)
    return tf.cond(
        headers.is_jpeg(data),
        lambda: tf.minimum(tf.image.extract_jpeg_shape(data)[2], 3),
        lambda: tf.gather(_CHANNELS_BY_COLOUR_TYPE, colour_type),
    )


def _stored_png_values(data: tf.Tensor) -> tf.Tensor:
    """Returns the numbers in a PNG as uint16: palette indices, and grey that is not rescaled."""
    depth, colour_type = headers.png_depth_and_colour_type(data)
    has_palette = tf.equal(colour_type, _PALETTE_COLOUR_TYPE)
    # TensorFlow always applies the palette. So the file is rebuilt from its header and its pixels,
    # with a palette whose colour n is (n, n, n).
    colours = np.arange(256, dtype=np.uint8).repeat(3).tobytes()
    body = b"PLTE" + colours
    palette_chunk = struct.pack(">I", len(colours)) + body + struct.pack(">I", zlib.crc32(body))
    start = tf.strings.substr(data, 0, _PNG_HEADER_BYTES)
    start += tf.where(has_palette, palette_chunk, b"")
    data = tf.strings.join([start, headers.png_from_first_idat(data), _PNG_END])

    def read_few_bits() -> tf.Tensor:  # TensorFlow stretches 1, 2 and 4 bits over 0 to 255.
        return tf.io.decode_png(data) // tf.cast(255 // (2**depth - 1), tf.uint8)

    def as_uint16(read: Callable[[], tf.Tensor]) -> Callable[[], tf.Tensor]:
        return lambda: tf.cast(read(), tf.uint16)

    readers = [
        (has_palette, lambda: tf.io.decode_png(data, 3)[..., :1]),
        (tf.equal(depth, 16), lambda: tf.io.decode_png(data, dtype=tf.uint16)),
        (tf.equal(depth, 8), lambda: tf.io.decode_png(data)),
        (tf.constant(True), read_few_bits),
    ]
    first_that_applies = tf.cast(tf.where([applies for applies, _ in readers])[0, 0], tf.int32)
    return tf.switch_case(first_that_applies, [as_uint16(read) for _, read in readers])
