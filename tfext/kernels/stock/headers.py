"""Reads the size, orientation and layout of a JPEG or PNG file with string ops.

Every function takes the file's bytes as `data`. Reading past their end gives zeros.
"""

from typing import TypeAlias

import numpy as np
import tensorflow as tf

_MAX_SEGMENTS = 4096
_XMP_SEARCH_BYTES = 2**14  # How far from a file's start its XMP is looked for.

# Offsets in a PNG file, whose first chunk is always IHDR.
_PNG_FIRST_CHUNK = 8
_PNG_WIDTH = 16
_PNG_HEIGHT = 20
_PNG_DEPTH = 24  # The colour type follows it.
_PNG_CHUNK_OVERHEAD = 12  # A chunk's length, name and checksum.

_JPEG_FIRST_MARKER = 2
_JPEG_APP1 = 0xFFE1
_JPEG_START_OF_SCAN = 0xFFDA
_JPEG_ARITHMETIC_FRAMES = (0xFFC9, 0xFFCA)  # Sequential and progressive.

_EXIF_PREFIX = b"Exif\0\0"
_EXIF_ORIENTATION_TAG = 0x0112
_EXIF_LONG_TYPE = 4
_EXIF_ENTRY_BYTES = 12
_MAX_EXIF_ENTRIES = 256

_Offset: TypeAlias = tf.Tensor | int


def is_jpeg(data: tf.Tensor) -> tf.Tensor:
    return tf.equal(_read_string(data, 0, 3), b"\xff\xd8\xff")


def is_png(data: tf.Tensor) -> tf.Tensor:
    return tf.equal(_read_string(data, 0, 4), b"\x89PNG")


def is_arithmetic_jpeg(data: tf.Tensor) -> tf.Tensor:
    _, has_such_a_frame = _find_chunk(data, b"", _JPEG_ARITHMETIC_FRAMES)
    return is_jpeg(data) & has_such_a_frame


def stored_size(data: tf.Tensor) -> tf.Tensor:
    """Returns the height and width, before any EXIF orientation."""

    def png_size() -> tf.Tensor:
        sides = [_read_number(data, _PNG_HEIGHT, 4), _read_number(data, _PNG_WIDTH, 4)]
        return tf.cast(tf.stack(sides), tf.int32)

    return tf.cond(is_jpeg(data), lambda: tf.image.extract_jpeg_shape(data)[:2], png_size)


def png_depth_and_colour_type(data: tf.Tensor) -> list[tf.Tensor]:
    return tf.unstack(_read_bytes(data, _PNG_DEPTH, 2), 2)


def png_has_alpha(data: tf.Tensor) -> tf.Tensor:
    _, has_transparency_chunk = _find_chunk(data, b"tRNS")
    _, colour_type = png_depth_and_colour_type(data)
    return has_transparency_chunk | (colour_type >= 4)


def png_from_first_idat(data: tf.Tensor) -> tf.Tensor:
    """Returns the rest of a PNG file, from the chunk in which its pixels start."""
    offset, _ = _find_chunk(data, b"IDAT")
    return _read_string(data, offset, -1)


def orientation(data: tf.Tensor) -> tf.Tensor:
    """Returns the orientation that EXIF states, or else XMP. It is 1 if there is no valid one."""
    may_have_one = tf.strings.regex_full_match(data, r"\C*(Exif\x00|eXIf|tiff:Orientation)\C*")
    return tf.cond(may_have_one, lambda: _parse_orientation(data), lambda: tf.constant(1))


# As a function that is not inlined, this is one node, so files that do not need it pay nothing.
@tf.function(autograph=False, experimental_attributes={"_noinline": True})
def _parse_orientation(data: tf.Tensor) -> tf.Tensor:
    exif = _exif_orientation(data)
    # The replacement is "0" followed by the digit, if there is one.
    pattern = r'^(?:\C*?tiff:Orientation(?:="|>)([1-8]))?\C*'
    xmp = tf.strings.regex_replace(_read_string(data, 0, _XMP_SEARCH_BYTES), pattern, r"0\1", False)
    return tf.where(exif > 0, exif, tf.maximum(tf.strings.to_number(xmp, tf.int32), 1))


def _exif_orientation(data: tf.Tensor) -> tf.Tensor:
    """Returns 0 if EXIF states none."""
    offset, has_exif = _find_chunk(data, b"eXIf", (_JPEG_APP1,), _EXIF_PREFIX)
    content = offset + tf.where(is_jpeg(data), np.int64(4), np.int64(8))
    has_prefix = tf.equal(_read_string(data, content, len(_EXIF_PREFIX)), _EXIF_PREFIX)
    tiff = content + len(_EXIF_PREFIX) * tf.cast(has_prefix, tf.int64)
    is_little_endian = tf.equal(_read_string(data, tiff, 2), b"II")

    def to_numbers(digits: tf.Tensor) -> tf.Tensor:
        return _from_big_endian(tf.where(is_little_endian, digits[..., ::-1], digits))

    # The directory is a count, and then entries of a tag, a type, a length and a value.
    directory = tiff + to_numbers(_read_bytes(data, tiff + 4, 4))
    count = to_numbers(_read_bytes(data, directory, 2))
    entries = _read_bytes(data, directory + 2, _MAX_EXIF_ENTRIES * _EXIF_ENTRY_BYTES)
    entries = tf.reshape(entries, [_MAX_EXIF_ENTRIES, _EXIF_ENTRY_BYTES])
    tags = to_numbers(entries[:, 0:2])
    is_long = tf.equal(to_numbers(entries[:, 2:4]), _EXIF_LONG_TYPE)
    values = tf.where(is_long, to_numbers(entries[:, 8:]), to_numbers(entries[:, 8:10]))
    exists = has_exif & (np.arange(_MAX_EXIF_ENTRIES) < count)
    is_orientation = exists & tf.equal(tags, _EXIF_ORIENTATION_TAG) & (values <= 8)
    return tf.cast(tf.reduce_max(tf.where(is_orientation, tf.maximum(values, 1), 0)), tf.int32)


def _find_chunk(
    data: tf.Tensor, png_name: bytes, jpeg_markers: tuple[int, ...] = (), jpeg_prefix: bytes = b""
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the offset of a PNG's chunk or of a JPEG's segment, and whether it exists.

    The segment has one of `jpeg_markers`, and its content starts with `jpeg_prefix`.
    """

    # These two return the length of what starts at `offset`, whether it is the one that is wanted,
    # and whether it ends the search.
    def read_png_chunk(offset: tf.Tensor) -> tuple[tf.Tensor, ...]:
        name = _read_string(data, offset + 4, 4)
        length = _PNG_CHUNK_OVERHEAD + _read_number(data, offset, 4)
        return length, tf.equal(name, png_name), tf.equal(name, b"IEND")

    def read_jpeg_segment(offset: tf.Tensor) -> tuple[tf.Tensor, ...]:
        # A marker may have stray bytes before it, and any number of 0xFF.
        marker = _read_number(data, offset, 2)
        is_stray = (marker < 0xFFC0) | (marker > 0xFFFE)
        length = tf.where(is_stray, np.int64(1), 2 + _read_number(data, offset + 2, 2))
        has_prefix = tf.equal(_read_string(data, offset + 4, len(jpeg_prefix)), jpeg_prefix)
        has_marker = tf.reduce_any(tf.equal(marker, np.array(jpeg_markers, np.int64)))
        return length, has_marker & has_prefix, tf.equal(marker, _JPEG_START_OF_SCAN)

    def step(offset: tf.Tensor, *_: tf.Tensor) -> tuple[tf.Tensor, ...]:
        length, found, is_last = tf.cond(
            is_jpeg(data), lambda: read_jpeg_segment(offset), lambda: read_png_chunk(offset)
        )
        is_last |= offset + length >= tf.cast(tf.strings.length(data), tf.int64)
        return tf.where(found, offset, offset + length), found, found | is_last

    first = tf.where(is_jpeg(data), np.int64(_JPEG_FIRST_MARKER), np.int64(_PNG_FIRST_CHUNK))
    offset, found, _ = tf.while_loop(
        lambda _offset, _found, is_done: ~is_done,
        step,
        (first, tf.constant(False), tf.constant(False)),
        maximum_iterations=_MAX_SEGMENTS,
    )
    return offset, found


def _read_string(data: tf.Tensor, start: _Offset, length: int) -> tf.Tensor:
    """Returns up to `length` bytes from `start`, or with -1 all of them."""
    start = tf.minimum(tf.cast(start, tf.int64), tf.cast(tf.strings.length(data), tf.int64))
    return tf.strings.substr(data, start, np.int64(length))


def _read_bytes(data: tf.Tensor, start: _Offset, length: int) -> tf.Tensor:
    """Returns exactly `length` bytes from `start`, as int64."""
    values = tf.io.decode_raw(_read_string(data, start, length), tf.uint8, fixed_length=length)
    return tf.cast(tf.ensure_shape(values, [length]), tf.int64)


def _read_number(data: tf.Tensor, start: _Offset, length: int) -> tf.Tensor:
    return _from_big_endian(_read_bytes(data, start, length))


def _from_big_endian(digits: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(digits * 256 ** np.arange(digits.shape[-1])[::-1], axis=-1)
