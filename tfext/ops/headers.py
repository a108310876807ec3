"""Reads an image file's header in the graph: its format, size and EXIF orientation.

Reading past the end of the data gives zeros, and every walk over segments is bounded.
"""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

JPEG_START = b"\xff\xd8\xff"
JPEG_END = b"\xff\xd9"
PNG_START = b"\x89PNG\r\n\x1a\n"
_MAX_SEGMENTS = 4096


class Format(enum.IntEnum):
    JPEG = 0
    PNG = 1
    GIF = 2
    WEBP = 3
    BMP = 4
    UNKNOWN = 5


class Header(NamedTuple):
    format: tf.Tensor
    size: tf.Tensor  # As stored.
    orientation: tf.Tensor
    problem: tf.Tensor  # Why it cannot be decoded, or empty.


def out_of_line(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a rare path a single node in its caller's graph, so that passing it by is free."""
    return tf.function(function, autograph=False, experimental_attributes={"_noinline": True})


def is_plain_jpeg(data: tf.Tensor) -> tf.Tensor:
    """Whether it is a whole JFIF file whose tables follow at once, and so has no EXIF."""
    length = tf.strings.length(data)
    positions = tf.maximum(tf.minimum([0, 20, tf.int32.max], length - 2), 0)
    marks = tf.strings.substr(data, positions, [6, 2, 2])
    return tf.reduce_all(marks == [JPEG_START + b"\xe0\x00\x10", b"\xff\xdb", JPEG_END])


def plain_jpeg_header(data: tf.Tensor) -> Header:
    return _header(Format.JPEG, tf.image.extract_jpeg_shape(data)[:2])


@out_of_line
def read_header(data: tf.Tensor) -> Header:
    magics = [JPEG_START, PNG_START, b"GIF8", b"WEBP", b"BM", b""]
    found = [span(data, 8 if magic == b"WEBP" else 0, len(magic)) == magic for magic in magics]
    readers = [_jpeg, _png, _gif, _webp, _bmp, _unknown]
    format = tf.cast(tf.where(found)[0, 0], tf.int32)
    header = tf.switch_case(format, [lambda read=read: read(data) for read in readers])
    empty = (header.problem == "") & tf.reduce_any(header.size <= 0)
    return header._replace(problem=tf.where(empty, "has a damaged header", header.problem))


def span(data: tf.Tensor, start: Any, length: Any) -> tf.Tensor:
    """Up to `length` bytes from `start`."""
    start = tf.minimum(tf.cast(start, tf.int64), tf.cast(tf.strings.length(data), tf.int64))
    return tf.strings.substr(data, start, tf.cast(length, tf.int64))


def unsigned(data: tf.Tensor, start: Any, length: int, little_endian: Any = False) -> tf.Tensor:
    digits = tf.io.decode_raw(span(data, start, length), tf.uint8, fixed_length=length)
    weights = 256 ** np.arange(length, dtype=np.int64)
    return tf.reduce_sum(
        tf.cast(digits, tf.int64) * tf.where(little_endian, weights, weights[::-1])
    )


def find_png_chunk(data: tf.Tensor, *names: bytes) -> tf.Tensor:
    """Where the first chunk with one of these names starts."""
    return _walk(
        data,
        len(PNG_START),
        stop=lambda at: tf.reduce_any(span(data, at + 4, 4) == names),
        step=lambda at: unsigned(data, at, 4) + 12,
    )


def _header(format: Format, size: Any, orientation: Any = 1, problem: Any = "") -> Header:
    size = tf.saturate_cast(tf.convert_to_tensor(size), tf.int32)
    return Header(
        tf.constant(format.value), size, tf.cast(orientation, tf.int32), tf.identity(problem)
    )


def _walk(
    data: tf.Tensor, start: int, stop: Callable[..., Any], step: Callable[..., Any]
) -> tf.Tensor:
    end = tf.cast(tf.strings.length(data), tf.int64)
    return tf.while_loop(
        lambda at: (at < end) & ~stop(at),
        lambda at: [at + step(at)],
        [tf.constant(start, tf.int64)],
        maximum_iterations=_MAX_SEGMENTS,
    )[0]


def _jpeg(data: tf.Tensor) -> Header:
    def is_exif(at: tf.Tensor) -> tf.Tensor:
        return (span(data, at, 2) == b"\xff\xe1") & (span(data, at + 4, 6) == b"Exif\0\0")

    def step(at: tf.Tensor) -> tf.Tensor:  # A marker may have any number of 0xFF before it.
        return tf.where(
            span(data, at, 2) == b"\xff\xff", np.int64(1), unsigned(data, at + 2, 2) + 2
        )

    at = _walk(data, 2, lambda at: is_exif(at) | (span(data, at, 2) == b"\xff\xda"), step)
    orientation = _orientation(is_exif(at), data, at + 10, unsigned(data, at + 2, 2) - 8)
    return _header(Format.JPEG, tf.image.extract_jpeg_shape(data)[:2], orientation)


def _png(data: tf.Tensor) -> Header:
    at = find_png_chunk(data, b"eXIf", b"IDAT")
    orientation = _orientation(
        span(data, at + 4, 4) == b"eXIf", data, at + 8, unsigned(data, at, 4)
    )
    size = [unsigned(data, 20, 4), unsigned(data, 16, 4)]
    problem = tf.where(span(data, 12, 4) == b"IHDR", "", "has a damaged header")
    return _header(Format.PNG, size, orientation, problem)


def _gif(data: tf.Tensor) -> Header:
    return _header(Format.GIF, [unsigned(data, 8, 2, True), unsigned(data, 6, 2, True)])


def _webp(data: tf.Tensor) -> Header:
    kind, bits = span(data, 12, 4), unsigned(data, 21, 4, True)
    lossy = tf.stack([unsigned(data, 28, 2, True), unsigned(data, 26, 2, True)]) % 2**14
    lossless = tf.stack([bits // 2**14, bits]) % 2**14 + 1
    extended = tf.stack([unsigned(data, 27, 3, True), unsigned(data, 24, 3, True)]) + 1
    size = tf.where(kind == b"VP8X", extended, tf.where(kind == b"VP8L", lossless, lossy))

    def length(at: tf.Tensor) -> tf.Tensor:
        return unsigned(data, at + 4, 4, True)

    at = _walk(
        data, 12, lambda at: span(data, at, 4) == b"EXIF", lambda at: (length(at) + 9) // 2 * 2
    )
    start = at + tf.where(span(data, at + 8, 4) == b"Exif", np.int64(14), 8)
    orientation = _orientation(span(data, at, 4) == b"EXIF", data, start, length(at))
    return _header(Format.WEBP, size, orientation)


def _bmp(data: tf.Tensor) -> Header:
    signed = tf.cast([unsigned(data, 22, 4, True), unsigned(data, 18, 4, True)], tf.int32)
    bits, compression = unsigned(data, 28, 2, True), unsigned(data, 30, 4, True)
    # Colour masks are fine where they spell out the usual order: blue, green, red.
    usual_masks = span(data, 54, 12) == np.array([0xFF0000, 0xFF00, 0xFF], "<u4").tobytes()
    plain = (compression == 0) | ((compression == 3) & usual_masks)
    readable = (unsigned(data, 14, 4, True) >= 40) & ((bits == 24) | (bits == 32)) & plain
    problem = "is a palette, 16-bit or compressed BMP, which TensorFlow misreads. Save it as a PNG"
    return _header(Format.BMP, tf.abs(signed), problem=tf.where(readable, "", problem))


def _unknown(data: tf.Tensor) -> Header:
    problem = tf.where(data == b"", "is empty", "is not a JPEG, PNG, WebP, GIF or BMP image")
    return _header(Format.UNKNOWN, [0, 0], problem=problem)


def _orientation(
    present: tf.Tensor, data: tf.Tensor, start: tf.Tensor, length: tf.Tensor
) -> tf.Tensor:
    """Tag 0x0112 of the TIFF structure at `start`; 1 where it is absent or makes no sense."""

    def read() -> tf.Tensor:
        tiff = span(data, start, tf.maximum(length, 0))
        little = span(tiff, 0, 2) == b"II"
        table = unsigned(tiff, 4, 4, little)
        entries = tf.io.decode_raw(
            span(tiff, table + 2, 12 * unsigned(tiff, table, 2, little)), tf.uint8
        )
        tags = tf.reshape(entries[: tf.size(entries) // 12 * 12], [-1, 12])[:, :2]
        wanted = tf.where(little, np.uint8([0x12, 1]), np.uint8([1, 0x12]))
        hits = tf.where(tf.reduce_all(tags == wanted, axis=1))[:, 0]
        entry = table + 2 + 12 * tf.reduce_sum(hits[:1])
        is_long = unsigned(tiff, entry + 2, 2, little) == 4
        value = tf.where(is_long, *(unsigned(tiff, entry + 8, size, little) for size in (4, 2)))
        return tf.where((tf.size(hits) > 0) & (value >= 1) & (value <= 8), value, 1)

    return tf.cond(present, read, lambda: tf.constant(1, tf.int64))
