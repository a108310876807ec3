"""DeepLab2's `tf.train.Example` of a frame: writing it, and reading it with the builders' keys."""

from collections.abc import Container, Mapping

import tensorflow as tf

from tfext.ops import faults
from tfext.ops.base import Example
from tfext.step.benchmarks import DIVISOR, VOID_CLASS

IMAGE, PREV_IMAGE = "image/encoded", "prev_image/encoded"
MAP, PREV_MAP = "image/segmentation/class/encoded", "prev_image/segmentation/class/encoded"
MAP_FORMAT = "image/segmentation/class/format"
FILENAME, FORMAT = "image/filename", "image/format"
HEIGHT, WIDTH, CHANNELS = "image/height", "image/width", "image/channels"
SEQUENCE, FRAME = "video/sequence_id", "video/frame_id"


Bytes = bytes | memoryview
Value = Bytes | int


def recognises(keys: Container[str]) -> bool:
    return all(key in keys for key in (IMAGE, HEIGHT, WIDTH, SEQUENCE))


def serialize(features: Mapping[str, Value]) -> bytes:
    """The Example's wire format, joined by hand: protobuf would copy each megabyte three times."""
    entries: list[Bytes] = []
    for key, value in sorted(features.items()):
        if isinstance(value, int):
            feature = _field(3, _field(1, [_varint(value)]))
        else:
            feature = _field(1, _field(1, [value]))
        entries += _field(1, _field(1, [key.encode()]) + _field(2, feature))
    return b"".join(_field(1, entries))


def parse(serialized: tf.Tensor, two_frames: bool) -> Example:
    features = {key: tf.io.FixedLenFeature([], tf.int64) for key in (HEIGHT, WIDTH)}
    for key in (IMAGE, SEQUENCE, *[PREV_IMAGE] * two_frames):
        features[key] = tf.io.FixedLenFeature([], tf.string)
    for key in (FRAME, MAP, *[PREV_MAP] * two_frames):
        features[key] = tf.io.FixedLenFeature([], tf.string, default_value=b"")
    stored = faults.explained(
        lambda record: tf.io.parse_single_example(record, features),
        (serialized,),
        f"not a DeepLab2 record with {'two frames' if two_frames else 'one frame'}.",
    )
    size = tf.stack([stored[HEIGHT], stored[WIDTH]])
    example = {
        "image": stored[IMAGE],
        "panoptic": _map(stored[MAP], size),
        "has_panoptic": tf.strings.length(stored[MAP]) > 0,
        "sequence_id": stored[SEQUENCE],
        "frame_id": stored[FRAME],
    }
    if two_frames:
        example |= {"prev_image": stored[PREV_IMAGE], "prev_panoptic": _map(stored[PREV_MAP], size)}
    return example


def _map(raw: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    length, shape = tf.cast(tf.strings.length(raw), tf.int64), tf.concat([size, [1]], axis=0)
    fits = (length == 0) | (length == 4 * tf.reduce_prod(size))
    shape = faults.require(fits, shape, "its map is not raw int32 of ", size, " pixels.")
    ids = tf.cond(
        length > 0,
        lambda: tf.reshape(tf.io.decode_raw(raw, tf.int32), shape),
        lambda: tf.fill(shape, VOID_CLASS * DIVISOR),
    )
    return tf.ensure_shape(ids, [None, None, 1])


def _field(number: int, parts: list[Bytes]) -> list[Bytes]:
    """A length-delimited field that holds `parts`."""
    return [_varint(number << 3 | 2) + _varint(sum(map(len, parts))), *parts]


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
