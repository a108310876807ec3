"""DeepLab2's `tf.train.Example` of a frame: writing it, and reading it with the builders' keys."""

from collections.abc import Mapping

import tensorflow as tf

from tfext.engine.checks import Checks
from tfext.engine.fields import Example
from tfext.engine.roles import Image, Mask
from tfext.ops import panoptic
from tfext.sources.reading import unfinished
from tfext.sources.tfrecord import parsing
from tfext.sources.tfrecord.columns import Columns, refuse_more_features
from tfext.sources.tfrecord.sample import Sample

IMAGE, PREV_IMAGE = "image/encoded", "prev_image/encoded"
MAP, PREV_MAP = "image/segmentation/class/encoded", "prev_image/segmentation/class/encoded"
MAP_FORMAT = "image/segmentation/class/format"
NEXT_IMAGE, NEXT_MAP = "next_image/encoded", "next_image/segmentation/class/encoded"
DEPTH, DEPTH_FORMAT = "image/depth/encoded", "image/depth/format"
FILENAME, FORMAT = "image/filename", "image/format"
HEIGHT, WIDTH, CHANNELS = "image/height", "image/width", "image/channels"
SEQUENCE, FRAME = "video/sequence_id", "video/frame_id"
VOID_ID = "tfext/void_id"  # Only where it is not STEP's. DeepLab2 passes over it.
_DESCRIPTION = {IMAGE, FILENAME, FORMAT, HEIGHT, WIDTH, CHANNELS}

Bytes = bytes | memoryview
Value = Bytes | int


def recognises(seen: Sample) -> bool:
    """Many other records have an image under these keys, with a class or a PNG mask."""
    has_raw_map = MAP_FORMAT in seen and seen[MAP_FORMAT].first == "raw"
    is_its_own = SEQUENCE in seen or has_raw_map or seen.keys() == _DESCRIPTION
    return is_its_own and seen.keys() >= {IMAGE, HEIGHT, WIDTH}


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


class StoredFrames:
    """The records with the builders' keys, and any other features under their own."""

    def __init__(self, seen: Sample) -> None:
        self.facts = {"supervised_keys": ("image", panoptic.PANOPTIC), "encoded_images": {}}
        self._two_frames = PREV_IMAGE in seen
        names = (
            {"sequence_id": SEQUENCE, "frame_id": FRAME}
            if SEQUENCE in seen
            else {"file_name": FILENAME}
        )
        self._strings, self._maps = {"image": IMAGE, **names}, {panoptic.PANOPTIC: MAP}
        for prefix, image, map in [
            ("prev_", PREV_IMAGE, PREV_MAP),
            ("next_", NEXT_IMAGE, NEXT_MAP),
        ]:
            if image in seen:
                self._strings[f"{prefix}image"], self._maps[f"{prefix}panoptic"] = image, map
        self._fills = dict.fromkeys(
            self._maps, seen[VOID_ID].first if VOID_ID in seen else panoptic.VOID
        )
        if DEPTH in seen:
            self._maps["depth"], self._fills["depth"] = DEPTH, 0
        self.roles = {"next_image": Image(), **{k: Mask(fill) for k, fill in self._fills.items()}}
        read = {*self._strings.values(), *self._maps.values(), MAP_FORMAT, DEPTH_FORMAT, VOID_ID}
        others = sorted(seen.keys() - read - _DESCRIPTION)
        self._others = Columns(None, seen, others) if others else None
        self._count = len({*seen, *self._maps.values(), MAP_FORMAT})

    def parse(self, payloads: tf.Tensor, context: Checks) -> Example:
        keys = self._strings | self._maps
        specs = {key: tf.TensorSpec([], tf.int64) for key in (HEIGHT, WIDTH)}
        specs |= {key: tf.TensorSpec([], tf.string) for key in keys.values()}
        problem = f"not a DeepLab2 record with {'two frames' if self._two_frames else 'one frame'}"
        optional = FRAME, FILENAME, *self._maps.values()
        stored = parsing.fixed(payloads, specs, context, problem, optional)
        size = tf.stack([stored[HEIGHT], stored[WIDTH]], axis=1)
        is_sane = tf.reduce_all((size >= 0) & (size < 2**16), axis=1)
        for key in self._maps.values():
            length = tf.cast(tf.strings.length(stored[key]), tf.int64)
            fits = is_sane & ((length == 0) | (length == 4 * tf.reduce_prod(size, axis=1)))
            context.require(fits, "its map is not raw int32 of ", size, " pixels.")
        rows = {name: stored[key] for name, key in self._strings.items()}
        maps = {name: stored[key] for name, key in self._maps.items()}
        refuse_more_features(payloads, self._count, context)
        rows |= self._others.parse(payloads, context) if self._others else {}
        return rows | {unfinished("maps"): maps | {"size": size}}

    def finish(self, row: Example) -> Example:
        raw = (example := self._others.finish(row) if self._others else dict(row)).pop(
            unfinished("maps")
        )
        example |= {key: _map(raw[key], raw["size"], fill) for key, fill in self._fills.items()}
        return example | {"has_panoptic": tf.strings.length(raw[panoptic.PANOPTIC]) > 0}


def _map(raw: tf.Tensor, size: tf.Tensor, fill: int) -> tf.Tensor:
    shape = tf.concat([size, [1]], axis=0)
    ids = tf.cond(
        tf.strings.length(raw) > 0,
        lambda: tf.reshape(tf.io.decode_raw(raw, tf.int32), shape),
        lambda: tf.fill(shape, fill),
    )
    return tf.ensure_shape(ids, [None, None, 1])


def _field(number: int, parts: list[Bytes]) -> list[Bytes]:
    """A length-delimited field that holds `parts`."""
    return [_varint(number << 3 | 2) + _varint(sum(map(len, parts))), *parts]


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
