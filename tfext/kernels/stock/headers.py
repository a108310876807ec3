"""Reads an image file's header in the graph: its format, size and EXIF orientation.

Formats are rows of tables rather than branches, since TensorFlow takes time over every node each
time an iterator starts. Reading past the end of the data gives zeros, and walks are bounded.
"""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

JPEG_START = b"\xff\xd8\xff"
JPEG_END = b"\xff\xd9"
PNG_START = b"\x89PNG"
_MAX_SEGMENTS = 4096
_HEAD_BYTES = 66
_NEAR = 2**14  # How far from the ends of a file its XMP, or a late EXIF chunk, is looked for.


class Format(enum.IntEnum):
    JPEG = 0
    PNG = 1
    WEBP = 2
    GIF = 3
    BMP = 4
    UNKNOWN = 5


class Found(NamedTuple):
    format: tf.Tensor
    size: tf.Tensor  # As stored.
    orientation: tf.Tensor
    problem: tf.Tensor  # Why it cannot be decoded, or empty.


# By format: where its magic bytes are, and what they are.
_MAGICS = [(0, JPEG_START), (0, PNG_START), (8, b"WEBP"), (0, b"GIF8"), (0, b"BM"), (0, b"")]


class _Segments(NamedTuple):
    """How a format chains its segments. Places are counted from a segment's start."""

    first: int
    name_at: int
    name_bytes: int
    length_at: int
    length_bytes: int  # Negative for little-endian.
    framing: int  # What a segment takes beyond its stated length.
    alignment: int
    content_at: int


# By format, for those that can hold EXIF.
_SEGMENTS = [
    _Segments(2, 0, 2, 2, 2, framing=2, alignment=1, content_at=4),
    _Segments(8, 4, 4, 0, 4, framing=12, alignment=1, content_at=8),
    _Segments(12, 0, 4, 4, -4, framing=8, alignment=2, content_at=8),
]
_EXIF_SEGMENT = [b"\xff\xe1", b"eXIf", b"EXIF"]
_PIXELS_SEGMENT = [b"\xff\xda", b"IDAT", b"none"]  # WebP has its EXIF after them.
_EXIF_PREFIX = b"Exif\0\0"


def out_of_line(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a rare path a single node in its caller's graph, so that passing it by is free."""
    return tf.function(function, autograph=False, experimental_attributes={"_noinline": True})


def is_plain_jpeg(data: tf.Tensor) -> tf.Tensor:
    """Whether it is a whole JFIF file whose tables come first, with no EXIF or XMP after them."""
    length = tf.strings.length(data)
    positions = tf.maximum(tf.minimum([0, 20, tf.int32.max], length - 2), 0)
    marks = tf.strings.substr(data, positions, [6, 2, 2])
    plain = tf.equal(marks, [JPEG_START + b"\xe0\x00\x10", b"\xff\xdb", JPEG_END])
    return tf.reduce_all(plain) & ~_holds(tf.strings.substr(data, 0, 1024), r"Exif\x00|ns\.adobe")


def plain_jpeg_header(data: tf.Tensor) -> Found:
    return Found(tf.constant(0), _jpeg_size(data), tf.constant(1), tf.constant(""))


def format_of(data: tf.Tensor) -> tf.Tensor:
    places, magics = zip(*_MAGICS)
    found = tf.strings.substr(_padded(data, 0, 12), places, list(map(len, magics)))
    return tf.argmax(tf.equal(found, magics), output_type=tf.int32)


@out_of_line
def read_header(data: tf.Tensor) -> Found:
    head = _padded(data, 0, _HEAD_BYTES)
    format = format_of(data)
    size = tf.cond(
        tf.equal(format, Format.JPEG), lambda: _jpeg_size(data), lambda: _size(head, format)
    )
    orientation = tf.cond(
        format < len(_SEGMENTS), lambda: _orientation(data, format), lambda: tf.constant(1)
    )
    problems = {
        "is empty": tf.equal(data, b""),
        "is not a JPEG, PNG, WebP, GIF or BMP image, as TensorFlow's decoder needs": tf.equal(
            format, Format.UNKNOWN
        ),
        "is a palette, 16-bit or compressed BMP, which TensorFlow misreads. Save it as a PNG": (
            tf.equal(format, Format.BMP) & ~_is_plain_bmp(head)
        ),
        "is a GIF whose first frame is transparent or partial, which TensorFlow misreads": tf.cond(
            tf.equal(format, Format.GIF), lambda: ~_is_plain_gif(data), lambda: False
        ),
        "is an animated WebP, which takes TensorFlow 2.22": _is_unsafe_webp(head),
        "has a damaged header": tf.reduce_min(size) <= 0,
        "": True,
    }
    problem = tf.gather(list(problems), tf.argmax(tf.stack(list(problems.values()))))
    return Found(format, size, orientation, problem)


def png_depth_and_colour_type(data: tf.Tensor) -> list[tf.Tensor]:
    return tf.unstack(_numbers(_padded(data, 24, 2), (0, 1), (1, 1)))


def png_has_alpha(data: tf.Tensor) -> tf.Tensor:
    _, has_key = _find_segment(data, tf.constant(Format.PNG.value), [b"tRNS"] * 3)
    return has_key | (png_depth_and_colour_type(data)[1] >= 4)


def is_opaque_bmp(data: tf.Tensor) -> tf.Tensor:
    """A fourth byte is alpha only where a colour mask says so."""
    compression, mask = tf.unstack(_numbers(_padded(data, 0, 70), (30, -4), (66, -4)))
    has_alpha = tf.equal(compression, 3) & tf.equal(mask, 0xFF000000)
    return tf.equal(format_of(data), Format.BMP) & ~has_alpha


def png_pixels(data: tf.Tensor) -> tf.Tensor:
    """A PNG file from its first IDAT chunk on."""
    at, _ = _find_segment(data, tf.constant(Format.PNG.value), _PIXELS_SEGMENT)
    return _span(data, at, -1)


def _jpeg_size(data: tf.Tensor) -> tf.Tensor:
    return tf.image.extract_jpeg_shape(data)[:2]


def _size(head: tf.Tensor, format: tf.Tensor) -> tf.Tensor:
    fields = [
        *[(20, 4), (16, 4)],  # PNG
        *[(28, -2), (26, -2), (22, -3), (21, -2), (27, -3), (24, -3)],  # WebP's three kinds
        *[(8, -2), (6, -2)],  # GIF
        *[(22, -4), (18, -4)],  # BMP, whose height is negative if its rows go down
    ]
    png, lossy, lossless, extended, gif, bmp = tf.unstack(
        tf.reshape(tf.cast(_numbers(head, *fields), tf.int32), [-1, 2])
    )
    kind = tf.strings.substr(head, 12, 4)
    simple = tf.where(tf.equal(kind, b"VP8L"), lossless // [64, 1] % 2**14 + 1, lossy % 2**14)
    webp = tf.where(tf.equal(kind, b"VP8X"), extended + 1, simple)
    return tf.gather([[0, 0], png, webp, gif, tf.abs(bmp), [0, 0]], format)


def _is_unsafe_webp(head: tf.Tensor) -> tf.Tensor | bool:
    """TensorFlow 2.21 overruns its output when it decodes an animation."""
    if not tf.__version__.startswith("2.21."):
        return False
    is_animated = _numbers(head, (20, 1))[0] % 4 >= 2
    return tf.equal(tf.strings.substr(head, 8, 8), b"WEBPVP8X") & is_animated


def _is_plain_bmp(head: tf.Tensor) -> tf.Tensor:
    header_bytes, bits, compression = tf.unstack(_numbers(head, (14, -4), (28, -2), (30, -4)))
    # Colour masks are fine where they spell out the usual order: blue, green, red.
    usual = tf.equal(
        tf.strings.substr(head, 54, 12), np.array([0xFF0000, 0xFF00, 0xFF], "<u4").tobytes()
    )
    return (
        (header_bytes >= 40)
        & (bits >= 24)
        & (tf.equal(compression, 0) | (tf.equal(compression, 3) & usual))
    )


def _is_plain_gif(data: tf.Tensor) -> tf.Tensor:
    """Whether a frame that fills the canvas comes first, and is not said to have transparency."""
    frame = b",\0\0\0\0" + _span(data, 6, 4)
    before = tf.raw_ops.StringSplitV2(input=data[None], sep=frame, maxsplit=1).values
    controls = tf.raw_ops.StringSplitV2(input=before[:1], sep=b"!\xf9\x04").values[1:]
    flags = tf.io.decode_raw(controls, tf.uint8, fixed_length=1)
    return (tf.size(before) > 1) & (tf.size(flags) < 2) & tf.reduce_all(tf.equal(flags % 2, 0))


def _find_segment(
    data: tf.Tensor, format: tf.Tensor, names: list[bytes], goes_on: Any = False
) -> tuple[tf.Tensor, tf.Tensor]:
    """Where the format's segment in `names` starts, and whether it comes before the pixels do."""
    rule = _Segments(*tf.unstack(tf.gather(np.array(_SEGMENTS, np.int64), format)))
    weights = tf.gather(
        np.array([_weights(each.length_at, each.length_bytes, 16) for each in _SEGMENTS]), format
    )
    wanted = tf.gather(names, format)
    last = tf.where(goes_on, b"IEND", tf.gather(_PIXELS_SEGMENT, format))
    end = tf.cast(tf.strings.length(data), tf.int64)

    def step(at: tf.Tensor, found: tf.Tensor, done: tf.Tensor) -> tuple[tf.Tensor, ...]:
        start = _padded(data, at, 16)
        name = tf.strings.substr(start, rule.name_at, rule.name_bytes)
        # XMP has the same marker in a JPEG as EXIF does.
        found = tf.equal(name, wanted) & (
            tf.not_equal(name, b"\xff\xe1") | tf.equal(tf.strings.substr(start, 4, 6), _EXIF_PREFIX)
        )
        length = tf.reduce_sum(_bytes(start) * weights)
        length += rule.framing + length % rule.alignment
        # A JPEG marker may have stray bytes before it, and any number of 0xFF.
        first, second = tf.unstack(_bytes(start)[:2], 2)
        stray = tf.equal(format, Format.JPEG) & ((first < 0xFF) | (second < 0xC0) | (second > 0xFE))
        following = at + tf.where(stray, np.int64(1), length)
        return (
            tf.where(found, at, following),
            found,
            found | tf.equal(name, last) | (following >= end),
        )

    start = rule.first, tf.constant(False), tf.constant(False)
    at, found, _ = tf.while_loop(
        lambda at, found, done: ~done, step, start, maximum_iterations=_MAX_SEGMENTS
    )
    return at, found


def _orientation(data: tf.Tensor, format: tf.Tensor) -> tf.Tensor:
    """EXIF's tag 0x0112, or else XMP's; 1 where it is absent or makes no sense."""
    end = _span(data, tf.maximum(tf.strings.length(data) - _NEAR, 0), _NEAR)
    is_late = tf.equal(format, Format.PNG) & _holds(end, "eXIf")
    at, found = _find_segment(data, format, _EXIF_SEGMENT, goes_on=is_late)

    def read() -> tf.Tensor:
        content = at + tf.gather(
            np.array([each.content_at for each in _SEGMENTS], np.int64), format
        )
        start = content + 6 * tf.cast(tf.equal(_span(data, content, 6), _EXIF_PREFIX), tf.int64)
        head = _padded(data, start, 8)
        order = tf.cast(
            tf.equal(tf.strings.substr(head, 0, 2), b"II"), tf.int32
        )  # Big or little-endian.
        table = start + tf.gather(_numbers(head, (4, 4), (4, -4)), order)
        count = tf.gather(_numbers(_padded(data, table, 2), (0, 2), (0, -2)), order)
        entries = tf.reshape(_bytes(_padded(data, table + 2, 12 * 256)), [256, 1, 12])
        # Of each entry: its tag, its type, and its value as a short and as a long.
        columns = [(0, 2), (2, 2), (8, 2), (8, 4)]
        weights = [[_weights(at, sign * size, 12) for at, size in columns] for sign in (1, -1)]
        tags, types, shorts, longs = tf.unstack(
            tf.reduce_sum(entries * tf.gather(np.array(weights), order), axis=2), axis=1
        )
        values = tf.where(tf.equal(types, 4), longs, shorts)
        valid = tf.equal(tags, 0x0112) & (np.arange(256) < count) & (values <= 8)
        return tf.cast(tf.reduce_max(tf.where(valid, tf.maximum(values, 1), 0)), tf.int32)

    def from_xmp() -> tf.Tensor:
        start, pattern = _span(data, 0, _NEAR), r'tiff:Orientation(?:="|>)([1-8])'
        digit = tf.strings.regex_replace(start, rf"^(?:\C*?{pattern})?\C*", r"0\1", False)
        return tf.maximum(tf.strings.to_number(digit, tf.int32), 1)

    stated = tf.cond(found, read, lambda: tf.constant(0))
    return tf.cond(stated > 0, lambda: stated, from_xmp)


def _holds(data: tf.Tensor, pattern: str) -> tf.Tensor:
    return tf.strings.regex_full_match(data, rf"\C*(?:{pattern})\C*")


def _span(data: tf.Tensor, start: Any, length: int) -> tf.Tensor:
    """Up to `length` bytes from `start`, or with -1 all of them."""
    start = tf.minimum(tf.cast(start, tf.int64), tf.cast(tf.strings.length(data), tf.int64))
    return tf.strings.substr(data, start, np.int64(length))


def _padded(data: tf.Tensor, start: Any, length: int) -> tf.Tensor:
    return tf.strings.substr(_span(data, start, length) + bytes(length), 0, length)


def _bytes(text: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.io.decode_raw(text, tf.uint8), tf.int64)


def _numbers(text: tf.Tensor, *fields: tuple[int, int]) -> tf.Tensor:
    """Unsigned integers, each given by its place and its size as `_weights` takes them."""
    width = max(at + abs(size) for at, size in fields)
    weights = np.array([_weights(at, size, width) for at, size in fields])
    return tf.ensure_shape(tf.reduce_sum(_bytes(text)[:width] * weights, axis=1), [len(fields)])


def _weights(at: int, size: int, width: int) -> np.ndarray:
    """What each of `width` bytes counts for in one integer. A negative `size` is little-endian."""
    weights = np.zeros(width, np.int64)
    weights[at : at + abs(size)] = 256 ** np.arange(abs(size))[:: -np.sign(size)]
    return weights
