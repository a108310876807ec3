"""DeepLab2's `tf.train.Example` of a frame: writing it, and reading it with the builders' keys."""

from collections.abc import Container, Mapping

import tensorflow as tf

from tfext.engine.checks import Checks
from tfext.engine.fields import Example
from tfext.ops import panoptic
from tfext.sources.source import RecordSource
from tfext.sources.tfrecord import features
from tfext.sources.tfrecord.files import TFRecordFiles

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


def serialize(values: Mapping[str, Value]) -> bytes:
    """The Example's wire format, joined by hand: protobuf would copy each megabyte three times."""
    entries: list[Bytes] = []
    for key, value in sorted(values.items()):
        if isinstance(value, int):
            feature = _field(3, _field(1, [_varint(value)]))
        else:
            feature = _field(1, _field(1, [value]))
        entries += _field(1, _field(1, [key.encode()]) + _field(2, feature))
    return b"".join(_field(1, entries))


class DeepLab2Source(RecordSource):
    supervised_keys = ("image", panoptic.PANOPTIC)
    never_throws = True

    def __init__(self, files: TFRecordFiles, keys: Container[str]) -> None:
        """`keys` are those of one of the records."""
        super().__init__(files)
        self.picture_specs, self._two_frames = {}, PREV_IMAGE in keys
        self._strings = {"image": IMAGE, "sequence_id": SEQUENCE, "frame_id": FRAME}
        self._maps = {panoptic.PANOPTIC: MAP}
        if self._two_frames:
            self._strings[panoptic.PREV_IMAGE] = PREV_IMAGE
            self._maps[panoptic.PREV_PANOPTIC] = PREV_MAP

    def parse(self, payloads: tf.Tensor, context: Checks) -> Example:
        keys = self._strings | self._maps
        specs = {key: tf.TensorSpec([], tf.int64) for key in (HEIGHT, WIDTH)}
        specs |= {key: tf.TensorSpec([], tf.string) for key in keys.values()}
        problem = f"not a DeepLab2 record with {'two frames' if self._two_frames else 'one frame'}"
        stored = features.fixed(payloads, specs, context, problem, (FRAME, MAP, PREV_MAP))
        size = tf.stack([stored[HEIGHT], stored[WIDTH]], axis=1)
        is_sane = tf.reduce_all((size >= 0) & (size < 2**16), axis=1)
        for key in self._maps.values():
            length = tf.cast(tf.strings.length(stored[key]), tf.int64)
            fits = is_sane & ((length == 0) | (length == 4 * tf.reduce_prod(size, axis=1)))
            context.require(fits, "its map is not raw int32 of ", size, " pixels.")
        return {"size": size, **{name: stored[key] for name, key in keys.items()}}

    def example(self, row: Example, context: Checks) -> Example:
        example = {key: row[key] for key in self._strings}
        example |= {key: _map(row[key], row["size"]) for key in self._maps}
        return example | {"has_panoptic": tf.strings.length(row[panoptic.PANOPTIC]) > 0}


def _map(raw: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    shape = tf.concat([size, [1]], axis=0)
    ids = tf.cond(
        tf.strings.length(raw) > 0,
        lambda: tf.reshape(tf.io.decode_raw(raw, tf.int32), shape),
        lambda: tf.fill(shape, panoptic.VOID),
    )
    return tf.ensure_shape(ids, [None, None, 1])


def _field(number: int, parts: list[Bytes]) -> list[Bytes]:
    """A length-delimited field that holds `parts`."""
    return [_varint(number << 3 | 2) + _varint(sum(map(len, parts))), *parts]


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
