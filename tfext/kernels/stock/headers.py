"""Reads a JPEG or PNG file's size and orientation in the graph. Past the data's end are zeros."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

_MAX_SEGMENTS = 4096
_NEAR = 2**14  # How far from a file's start its XMP is looked for.
_EXIF_PREFIX = b"Exif\0\0"


def out_of_line(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a rare path a single node in its caller's graph, so that passing it by is free."""
    return tf.function(function, autograph=False, experimental_attributes={"_noinline": True})


def is_jpeg(data: tf.Tensor) -> tf.Tensor:
    return tf.equal(_span(data, 0, 3), b"\xff\xd8\xff")


def is_png(data: tf.Tensor) -> tf.Tensor:
    return tf.equal(_span(data, 0, 4), b"\x89PNG")


def size(data: tf.Tensor) -> tf.Tensor:
    """As it is stored."""
    return tf.cond(
        is_jpeg(data),
        lambda: tf.image.extract_jpeg_shape(data)[:2],
        lambda: tf.cast(tf.stack([_number(data, 20, 4), _number(data, 16, 4)]), tf.int32),
    )


def png_depth_and_colour_type(data: tf.Tensor) -> list[tf.Tensor]:
    return tf.unstack(_bytes(data, 24, 2), 2)


def png_has_alpha(data: tf.Tensor) -> tf.Tensor:
    return _find(data, b"tRNS")[1] | (png_depth_and_colour_type(data)[1] >= 4)


def png_pixels(data: tf.Tensor) -> tf.Tensor:
    """A PNG file from its first IDAT chunk on."""
    return _span(data, _find(data, b"IDAT")[0], -1)


def orientation(data: tf.Tensor) -> tf.Tensor:
    may_state_one = tf.strings.regex_full_match(data, r"\C*(Exif\x00|eXIf|tiff:Orientation)\C*")
    return tf.cond(may_state_one, lambda: _stated_orientation(data), lambda: tf.constant(1))


@out_of_line
def _stated_orientation(data: tf.Tensor) -> tf.Tensor:
    """EXIF's tag 0x0112, or else XMP's; 1 where it makes no sense."""
    at, found = _find(data, b"eXIf")
    at += tf.where(is_jpeg(data), np.int64(4), np.int64(8))
    start = at + 6 * tf.cast(tf.equal(_span(data, at, 6), _EXIF_PREFIX), tf.int64)
    is_little = tf.equal(_span(data, start, 2), b"II")

    def numbers(digits: tf.Tensor) -> tf.Tensor:
        return _big_endian(tf.where(is_little, digits[..., ::-1], digits))

    table = start + numbers(_bytes(data, start + 4, 4))
    entries = tf.reshape(_bytes(data, table + 2, 12 * 256), [256, 12])
    tags, types, shorts = (numbers(entries[:, at : at + 2]) for at in (0, 2, 8))
    values = tf.where(tf.equal(types, 4), numbers(entries[:, 8:]), shorts)
    is_listed = found & (np.arange(256) < numbers(_bytes(data, table, 2)))
    is_it = is_listed & tf.equal(tags, 0x0112) & (values <= 8)
    exif = tf.cast(tf.reduce_max(tf.where(is_it, tf.maximum(values, 1), 0)), tf.int32)
    pattern = r'^(?:\C*?tiff:Orientation(?:="|>)([1-8]))?\C*'
    xmp = tf.strings.regex_replace(_span(data, 0, _NEAR), pattern, r"0\1", False)
    return tf.where(exif > 0, exif, tf.maximum(tf.strings.to_number(xmp, tf.int32), 1))


def _find(data: tf.Tensor, chunk: bytes) -> tuple[tf.Tensor, tf.Tensor]:
    """Where a PNG's chunk starts, or a JPEG's EXIF segment, and whether there is one."""

    def in_png(at: tf.Tensor) -> tuple[tf.Tensor, ...]:
        name = _span(data, at + 4, 4)
        return 12 + _number(data, at, 4), tf.equal(name, chunk), tf.equal(name, b"IEND")

    def in_jpeg(at: tf.Tensor) -> tuple[tf.Tensor, ...]:
        # A marker may have stray bytes before it, and any number of 0xFF.
        marker = _number(data, at, 2)
        length = tf.where(
            (marker < 0xFFC0) | (marker > 0xFFFE), np.int64(1), 2 + _number(data, at + 2, 2)
        )
        is_exif = tf.equal(marker, 0xFFE1) & tf.equal(_span(data, at + 4, 6), _EXIF_PREFIX)
        return length, is_exif, tf.equal(marker, 0xFFDA)

    def step(at: tf.Tensor, *_: tf.Tensor) -> tuple[tf.Tensor, ...]:
        length, found, is_last = tf.cond(is_jpeg(data), lambda: in_jpeg(at), lambda: in_png(at))
        is_last |= at + length >= tf.cast(tf.strings.length(data), tf.int64)
        return tf.where(found, at, at + length), found, found | is_last

    start = (
        tf.where(is_jpeg(data), np.int64(2), np.int64(8)),
        tf.constant(False),
        tf.constant(False),
    )
    at, found, _ = tf.while_loop(lambda *s: ~s[2], step, start, maximum_iterations=_MAX_SEGMENTS)
    return at, found


def _span(data: tf.Tensor, start: Any, length: int) -> tf.Tensor:
    """Up to `length` bytes from `start`, or with -1 all of them."""
    start = tf.minimum(tf.cast(start, tf.int64), tf.cast(tf.strings.length(data), tf.int64))
    return tf.strings.substr(data, start, np.int64(length))


def _bytes(data: tf.Tensor, start: Any, length: int) -> tf.Tensor:
    span = tf.io.decode_raw(_span(data, start, length), tf.uint8, fixed_length=length)
    return tf.cast(tf.ensure_shape(span, [length]), tf.int64)


def _number(data: tf.Tensor, start: Any, length: int) -> tf.Tensor:
    return _big_endian(_bytes(data, start, length))


def _big_endian(digits: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(digits * 256 ** np.arange(digits.shape[-1])[::-1], axis=-1)
