"""DeepLab2's `tf.train.Example` of a video frame: its feature names, a writer and a parser."""

from collections.abc import Mapping

import tensorflow as tf

from tfext.engine import panoptic_ids
from tfext.engine.checks import Checks
from tfext.engine.fields import Example
from tfext.engine.roles import Image, Mask, Role
from tfext.sources.reading import unfinished
from tfext.sources.tfrecord import parsing
from tfext.sources.tfrecord.columns import Columns, refuse_more_features
from tfext.sources.tfrecord.sample import Sample

IMAGE = "image/encoded"
FILENAME = "image/filename"
FORMAT = "image/format"
HEIGHT = "image/height"
WIDTH = "image/width"
CHANNELS = "image/channels"
MAP = "image/segmentation/class/encoded"
MAP_FORMAT = "image/segmentation/class/format"
DEPTH = "image/depth/encoded"
DEPTH_FORMAT = "image/depth/format"
PREV_IMAGE = "prev_image/encoded"
PREV_MAP = "prev_image/segmentation/class/encoded"
NEXT_IMAGE = "next_image/encoded"
NEXT_MAP = "next_image/segmentation/class/encoded"
SEQUENCE = "video/sequence_id"
FRAME = "video/frame_id"
VOID_ID = "tfext/void_id"  # Stored only where it is not STEP's. DeepLab2 ignores it.
_IMAGE_FEATURES = {IMAGE, FILENAME, FORMAT, HEIGHT, WIDTH, CHANNELS}

_MAX_SIDE = 2**16 - 1
_RAW_MAPS = unfinished("maps")

# Field numbers in TensorFlow's example.proto and feature.proto.
_EXAMPLE_FEATURES = _FEATURES_ENTRY = _LIST_VALUE = 1
_ENTRY_KEY, _ENTRY_VALUE = 1, 2
_BYTES_LIST, _INT64_LIST = 1, 3
_LENGTH_DELIMITED = 2  # A wire type.

Bytes = bytes | memoryview
Value = Bytes | int


def recognises(sample: Sample) -> bool:
    """Returns whether records are DeepLab2's.

    The image's keys do not settle it, since many datasets use them with a class or a PNG mask.
    """
    has_raw_map = MAP_FORMAT in sample and sample[MAP_FORMAT].first == "raw"
    is_distinctive = SEQUENCE in sample or has_raw_map or sample.keys() == _IMAGE_FEATURES
    return is_distinctive and sample.keys() >= {IMAGE, HEIGHT, WIDTH}


def serialize(values: Mapping[str, Value]) -> bytes:
    """Returns a serialized Example with one string or non-negative int for each key.

    The wire format is joined by hand, because protobuf would copy each megabyte three times.
    """
    entries: list[Bytes] = []
    for key, value in sorted(values.items()):
        if isinstance(value, int):
            feature = _field(_INT64_LIST, _field(_LIST_VALUE, [_varint(value)]))
        else:
            feature = _field(_BYTES_LIST, _field(_LIST_VALUE, [value]))
        entry = _field(_ENTRY_KEY, [key.encode()]) + _field(_ENTRY_VALUE, feature)
        entries += _field(_FEATURES_ENTRY, entry)
    return b"".join(_field(_EXAMPLE_FEATURES, entries))


class FrameParser:
    """Parses DeepLab2's records into the fields that the STEP builders give.

    Any other feature keeps its stored name. As with `Columns`, `parse` is for a source's `read`,
    and `finish` for its `example`.

    Attributes:
      roles: The roles of the fields.
    """

    def __init__(self, sample: Sample) -> None:
        self._has_two_frames = PREV_IMAGE in sample
        # These two map a field's key to the name of its feature.
        self._strings = {"image": IMAGE}
        self._maps = {panoptic_ids.PANOPTIC: MAP}
        if SEQUENCE in sample:
            self._strings |= {"sequence_id": SEQUENCE, "frame_id": FRAME}
        else:
            self._strings["file_name"] = FILENAME
        if PREV_IMAGE in sample:
            self._strings["prev_image"] = PREV_IMAGE
            self._maps["prev_panoptic"] = PREV_MAP
        if NEXT_IMAGE in sample:
            self._strings["next_image"] = NEXT_IMAGE
            self._maps["next_panoptic"] = NEXT_MAP

        stored_void = sample[VOID_ID].first if VOID_ID in sample else None
        void = stored_void if isinstance(stored_void, int) else panoptic_ids.VOID
        self._fills = dict.fromkeys(self._maps, void)
        if DEPTH in sample:
            self._maps["depth"] = DEPTH
            self._fills["depth"] = 0
        self.roles: dict[str, Role] = {"next_image": Image()}
        self.roles |= {key: Mask(fill) for key, fill in self._fills.items()}

        known = {*self._strings.values(), *self._maps.values(), MAP_FORMAT, DEPTH_FORMAT, VOID_ID}
        others = sorted(sample.keys() - known - _IMAGE_FEATURES)
        self._other_columns = Columns(None, sample, others) if others else None
        # A later record may have the maps that the first ones lack.
        self._max_features = len({*sample, *self._maps.values(), MAP_FORMAT})

    def parse(self, payloads: tf.Tensor, context: Checks) -> Example:
        """Parses and checks a vector of records, but leaves their maps as bytes."""
        specs = {name: tf.TensorSpec([], tf.int64) for name in (HEIGHT, WIDTH)}
        for name in (*self._strings.values(), *self._maps.values()):
            specs[name] = tf.TensorSpec([], tf.string)
        frames = "two frames" if self._has_two_frames else "one frame"
        stored = parsing.parse_fixed(
            payloads,
            specs,
            context,
            problem=f"not a DeepLab2 record with {frames}",
            optional=(FRAME, FILENAME, *self._maps.values()),
        )

        size = tf.stack([stored[HEIGHT], stored[WIDTH]], axis=1)
        is_plausible = tf.reduce_all((size >= 0) & (size <= _MAX_SIDE), axis=1)
        map_bytes = tf.int32.size * tf.reduce_prod(size, axis=1)
        for name in self._maps.values():
            length = tf.cast(tf.strings.length(stored[name]), tf.int64)
            fits = is_plausible & ((length == 0) | (length == map_bytes))
            context.require(fits, "its map is not raw int32 of ", size, " pixels.")
        refuse_more_features(payloads, self._max_features, context)

        rows = {key: stored[name] for key, name in self._strings.items()}
        if self._other_columns:
            rows |= self._other_columns.parse(payloads, context)
        rows[_RAW_MAPS] = {key: stored[name] for key, name in self._maps.items()} | {"size": size}
        return rows

    def finish(self, row: Example) -> Example:
        """Decodes the maps of one row. A map that the record lacks is all void."""
        example = self._other_columns.finish(row) if self._other_columns else dict(row)
        raw = example.pop(_RAW_MAPS)
        for key, fill in self._fills.items():
            example[key] = _decode_map(raw[key], raw["size"], fill)
        example["has_panoptic"] = tf.strings.length(raw[panoptic_ids.PANOPTIC]) > 0
        return example


def _decode_map(raw: tf.Tensor, size: tf.Tensor, fill: int) -> tf.Tensor:
    shape = tf.concat([size, [1]], axis=0)
    ids = tf.cond(
        tf.strings.length(raw) > 0,
        lambda: tf.reshape(tf.io.decode_raw(raw, tf.int32), shape),
        lambda: tf.fill(shape, fill),
    )
    return tf.ensure_shape(ids, [None, None, 1])


def _field(number: int, parts: list[Bytes]) -> list[Bytes]:
    """Returns the pieces of a protobuf field whose content is `parts`, without copying those."""
    tag = _varint(number << 3 | _LENGTH_DELIMITED)
    return [tag + _varint(sum(map(len, parts))), *parts]


def _varint(value: int) -> bytes:
    """Encodes seven bits in each byte, lowest first. The top bit says that more follow."""
    if value < 0x80:
        return bytes([value])
    return bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
