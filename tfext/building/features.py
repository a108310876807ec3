"""Chooses a TFDS feature for each field, and serializes examples with those features."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds
from tensorflow_datasets.core import example_serializer
from tensorflow_datasets.core.features import sequence_feature
from tensorflow_datasets.core.features.bounding_boxes_utils import BBoxFormat

from tfext import storage
from tfext.building import fields, images
from tfext.engine.fields import Example
from tfext.engine.objects import Boxes
from tfext.engine.roles import DEFAULTS, Image, Mask, Role
from tfext.sources import tfds_manifest
from tfext.sources.description import Description
from tfext.sources.source import Source
from tfext.sources.tfds_features import Feature
from tfext.sources.tfds_manifest import Manifest, nest

_NO_LABEL = -1
_MAX_UNCOMPRESSED_VALUES = 1024
# TFDS cannot decode these from bytes.
_WIDER_DTYPES = {tf.uint32: tf.int64, tf.bfloat16: tf.float32}
# A tf.train.Example holds these exactly. It would round a float64.
_EXACT_FLOATS = (tf.float16, tf.float32)


class Encoder:
    """Serializes the examples of a dataset's splits, with one set of TFDS features for them all.

    Attributes:
      description: Describes the splits as one dataset.
      metadata: The dataset's metadata, from which `tfext.load` restores the sources' examples.
    """

    def __init__(self, splits: Mapping[str, Source]) -> None:
        self._splits = splits
        self._specs_by_split = {name: fields.describe_fields(splits[name]) for name in splits}
        self._specs = fields.merge_fields(self._specs_by_split)
        descriptions = {name: Description.of(splits[name]) for name in splits}
        self.description = tfds_manifest.merge_descriptions(descriptions)
        self.metadata = tfds_manifest.to_metadata(
            Manifest(self.description, self._specs),
            {name: Manifest(descriptions[name], self._specs_by_split[name]) for name in splits},
        )

        self._formats = fields.find_image_formats(splits, self._specs_by_split)
        self._keys_with_unnamed_labels: set[str] = set()
        self._features = {key: self._choose_feature(key) for key in self._specs}
        self._serializer = example_serializer.ExampleSerializer(
            self.features().get_serialized_info()
        )

    def features(self) -> tfds.features.FeaturesDict:
        """Returns the features. They are final once every example has been serialized.

        Until then, a label may turn out to have no name, which makes its field plain integers.
        Those are stored just as class labels are.
        """
        chosen = {key: self._choose_feature(key) for key in self._specs}
        return tfds.features.FeaturesDict(nest(chosen, self._specs))

    def records(self, split: str) -> Iterator[bytes]:
        """Yields a split's examples in order, serialized. They are encoded on all cores."""
        source = self._splits[split]

        def serialize(numbered: tuple[int, Example]) -> bytes:
            record, example = numbered
            encoded = {}
            for key in self._features:
                try:
                    encoded[key] = self._encode_field(key, example)
                except ValueError as error:
                    name = source.name(tf.constant([record], tf.int64)).numpy()[0]
                    raise ValueError(f'{name.decode(errors="replace")}: "{key}" {error}') from None
            return self._serializer.serialize_example(nest(encoded, self._specs))

        examples = fields.read_examples(source, self._specs_by_split[split])
        return storage.map_in_order(serialize, enumerate(examples))

    def _role(self, key: str) -> Role | None:
        return self.description.roles.get(key, DEFAULTS.get(key))

    def _choose_feature(self, key: str) -> Feature:
        spec, role = self._specs[key], self._role(key)
        shape = [side or None for side in spec.shape]  # TFDS cannot parse a fixed side of 0.
        if spec.storage == "files":
            dtype, channels = self._formats[key]
            return _in_sequences(_image((None, None, channels), dtype), shape)
        if spec.storage == "png":
            shape += [1] * (len(shape) == 2)
            return _in_sequences(_image(shape[-3:], spec.dtype), shape[:-3])

        # The axes that a `Sequence` can stand for: one, or in a ragged field all the ragged ones.
        max_depth = spec.ragged_rank + 1
        if isinstance(role, Boxes) and shape[-1:] == [4] and len(shape) <= max_depth + 1:
            return _in_sequences(_box(role), shape[:-1])
        if self._is_label(key) and len(shape) <= max_depth:
            return _in_sequences(self._label(key), shape)
        if spec.dtype == tf.string and (
            len(shape) <= 1 or spec.ragged_rank or shape.count(None) > 1
        ):
            return _in_sequences(tfds.features.Text(), shape)
        depth = max_depth if spec.ragged_rank else 0
        has_pixels = isinstance(role, Image | Mask)
        must_be_bytes = has_pixels or (depth > 0 and None in shape[depth:])
        return _in_sequences(_tensor(shape[depth:], spec.dtype, must_be_bytes), shape[:depth])

    def _is_label(self, key: str) -> bool:
        is_integer = self._specs[key].dtype.is_integer
        return is_integer and bool(self.description.class_names) and key in self.description.labels

    def _label(self, key: str) -> Feature:
        if key in self._keys_with_unnamed_labels:
            return tfds.features.Tensor(shape=(), dtype=np.int64)
        return tfds.features.ClassLabel(names=_tfds_class_names(self.description.class_names))

    def _encode_field(self, key: str, example: Example) -> object:
        spec, feature = self._specs[key], self._features[key]
        if key not in example:
            return _encode(feature, _blank(feature))
        value = example[key].numpy()
        if spec.storage == "files":
            files = tf.reshape(example[fields.file_key(key)], [-1]).numpy()
            return _choose_files(feature, files, value, isinstance(self._role(key), Mask))
        if self._is_label(key):
            labels = example[key].flat_values if spec.ragged_rank else example[key]
            labels = labels.numpy().astype(np.int64)
            if np.any((labels < _NO_LABEL) | (labels >= len(self.description.class_names))):
                self._keys_with_unnamed_labels.add(key)
        return _encode(feature, value)


def _in_sequences(item: Feature, lengths: Sequence[int | None]) -> Feature:
    """Wraps a feature in a `Sequence` for each length. TFDS parses nested ones only if open."""
    for length in lengths:
        item = tfds.features.Sequence(item, length if len(lengths) == 1 else None)
    return item


def _image(shape: Sequence[int | None], dtype: tf.DType) -> Feature:
    return tfds.features.Image(shape=tuple(shape), dtype=dtype.as_numpy_dtype)


def _box(role: Boxes) -> Feature:
    """Boxes keep the source's format. TFDS has a name for all but cxcywh and normalized xywh."""
    name = f"rel_{role.format}" if role.normalized else role.format
    bbox_format = BBoxFormat.__members__.get(name.upper())
    return tfds.features.BBoxFeature(bbox_format=bbox_format)


def _tensor(shape: Sequence[int | None], dtype: tf.DType, must_be_bytes: bool) -> Feature:
    dtype = _WIDER_DTYPES.get(dtype, dtype)
    is_large = math.prod(side or 1 for side in shape) > _MAX_UNCOMPRESSED_VALUES
    if dtype == tf.string:
        encoding = "none"
    elif must_be_bytes or is_large or shape.count(None) > 1:
        encoding = "zlib"
    elif dtype.is_integer or dtype.is_bool or dtype in _EXACT_FLOATS:
        encoding = "none"
    else:
        encoding = "bytes"
    return tfds.features.Tensor(shape=tuple(shape), dtype=dtype.as_numpy_dtype, encoding=encoding)


def _tfds_class_names(names: Sequence[str]) -> list[str]:
    """TFDS stores a name on each line of a text file, and needs them to be distinct.

    So a class without a name, such as an unused COCO id, is named by its label, and a repeated
    name gets its label appended.
    """
    distinct: dict[str, None] = {}
    for label, name in enumerate(names):
        name = " ".join(name.encode(errors="replace").decode().split()) or str(label)
        while name in distinct:
            name = f"{name} ({label})"
        distinct[name] = None
    return list(distinct)


def _choose_files(feature: Feature, files: np.ndarray, pixels: np.ndarray, is_mask: bool) -> object:
    """Returns the file to store for an image, or the files for a sequence of them."""
    if isinstance(feature, tfds.features.Sequence):
        frames = zip(files, pixels)
        return [images.choose_file(file, frame, feature.feature, is_mask) for file, frame in frames]
    # Records may hold one file as a vector of bytes, or as a vector of one string.
    file = files.tobytes() if files.dtype == np.uint8 else files.item()
    return images.choose_file(file, pixels, feature, is_mask)


def _encode(feature: Feature, value: np.ndarray | bytes) -> object:
    """Does what `feature.encode_example` does, but keeps boxes and labels that are out of range."""
    if isinstance(feature, tfds.features.Sequence):
        items = [_encode(feature.feature, item) for item in value]  # type: ignore[arg-type]
        return sequence_feature.stack_nested(items) if items else feature.encode_example([])
    array = np.asarray(value, feature.np_dtype)
    if isinstance(feature, tfds.features.Image):
        return images.encode_png(array)
    if isinstance(feature, tfds.features.BBoxFeature | tfds.features.ClassLabel):
        return array
    return feature.encode_example(array)


def _blank(feature: Feature) -> np.ndarray:
    """Returns the value of a field in a split that lacks it, such as the label of a test split.

    As in TFDS's own datasets, a label is -1 and a list is empty. An image is one black pixel.
    """
    dtype = tf.as_dtype(feature.tf_dtype)
    item = getattr(feature, "feature", feature)
    shape = [side or 0 for side in feature.shape]
    if isinstance(item, tfds.features.Image):
        shape[-3:] = [side or 1 for side in item.shape]
    if dtype == tf.string:
        return np.full(shape, b"", object)
    is_signed = (dtype.is_integer and not dtype.is_unsigned) or dtype.is_floating
    return np.full(shape, _NO_LABEL if is_signed else 0, dtype.as_numpy_dtype)
