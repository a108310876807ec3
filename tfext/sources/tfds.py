"""Any TFDS dataset."""

import contextlib
import dataclasses
import itertools
import logging
import os
import re
from collections.abc import Iterator
from typing import Any

import absl.logging
import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds

from tfext import storage
from tfext.engine import fields
from tfext.engine.checks import Checks, join
from tfext.engine.fields import Example
from tfext.engine.lazy_image import run_decoder
from tfext.engine.objects import Boxes
from tfext.engine.roles import DEFAULTS, Image, Mask, Role
from tfext.kernels import codecs
from tfext.ops.panoptic import PANOPTIC, PREV_PANOPTIC
from tfext.sources import frames
from tfext.sources.facts import Facts
from tfext.sources.image_formats import names_a_map
from tfext.sources.reading import ReadContext, unfinished
from tfext.sources.sequence import PythonSequence
from tfext.sources.source import Source
from tfext.sources.table.rows import Table
from tfext.sources.tfrecord import parsing
from tfext.sources.tfrecord.payloads import Part, Payloads

_MISFIT = "the record does not have the dataset's features"
_WHOLE_RECORD = unfinished("features")


class TfdsSource(Source):
    """The usual features are parsed a chunk at a time, and any others by TFDS, one by one."""

    never_throws = True

    def __init__(self, builder: tfds.core.DatasetBuilder, split: Any, folder: str) -> None:
        """The records lie in `folder`, and the builder may have only a copy of the metadata."""
        info, self._name = builder.info, f"{builder.info.full_name}, {split}"
        instructions = _instructions(info, split)
        parts = [
            Part(storage.join(folder, os.path.basename(each.filename)), each.skip, each.take)
            for each in instructions
        ]
        size = int(info.dataset_size) / max(info.splits.total_num_examples, 1)
        self._stored: Source
        if info.file_format in (None, tfds.core.FileFormat.TFRECORD):
            self._stored = Payloads(parts, size)
        elif info.file_format is tfds.core.FileFormat.PARQUET:
            self._stored = _parquet_rows(parts, [each.examples_in_shard for each in instructions])
        elif storage.is_url(folder):
            raise ValueError(f"{folder}: ArrayRecord files are read only from a disk. Copy them.")
        else:
            as_bytes = tfds.decode.DeserializeMethod.RAW_BYTES
            raw = builder.as_data_source(split, deserialize_method=as_bytes)
            for each in instructions:
                _require_whole(each.filename, each.examples_in_shard)
            self._stored = PythonSequence(_Items(raw))
        self.roles, self.class_names, self.facts = _declared_by(info, self._stored.facts)
        self._fixed: dict[str, tf.TensorSpec] = {}
        self._packed: dict[str, tf.TensorSpec] = {}
        others = {}
        for key, feature in _named(info).items():
            if key in (self.facts.encoded_images or ()):
                self._fixed[key] = tf.TensorSpec([], tf.string)
            elif _is_fixed(feature):
                self._fixed[key] = _spec(feature)
            elif _is_packed(feature):
                self._packed[key] = _spec(feature)
                self._fixed[f"{key}/value"] = tf.TensorSpec([], tf.string)
                self._fixed[f"{key}/shape"] = tf.TensorSpec([len(feature.shape)], tf.int64)
            else:
                others[key] = feature
        self._others = tfds.features.FeaturesDict(others) if others else None
        if not _named(info):
            self._others = info.features

    def __len__(self) -> int:
        return len(self._stored)

    def __repr__(self) -> str:
        return f"<TFDS {self._name}>"

    def name(self, records: tf.Tensor) -> tf.Tensor:
        if not isinstance(self._stored, Payloads):
            return join(f"{self._name}, record ", records, axes=1)
        return self._stored.name(records)

    def read(self, records: tf.Tensor, context: ReadContext) -> Example:
        (payloads,) = self._stored.read(records, context).values()
        rows = parsing.fixed(payloads, self._fixed, context, _MISFIT) if self._fixed else {}
        for key in self._packed:
            rows[unfinished(key)] = rows.pop(f"{key}/value"), rows.pop(f"{key}/shape")
        return rows if self._others is None else rows | {_WHOLE_RECORD: payloads}

    def example(self, row: Example, context: Checks) -> Example:
        row = dict(row)
        for key, spec in self._packed.items():
            data, shape = row.pop(unfinished(key))
            row[key] = _inflated(key, data, shape, spec, context)
        if self._others is not None:
            record = row.pop(_WHOLE_RECORD)
            row |= context.attempt(lambda: _deserialized(self._others, record), f"{_MISFIT}.")
        if any(isinstance(role, Boxes) for role in self.roles.values()):
            for key in (key for key in self.facts.encoded_images or () if not names_a_map(key)):
                row[key] = frames.as_stored(row[key], context)
        return row


@dataclasses.dataclass
class _Items:
    """The records of a dataset that is stored as ArrayRecord."""

    records: Any

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, record: int) -> Example:
        return {"payload": self.records[record]}


def _require_whole(path: str, count: int) -> None:
    from array_record.python.array_record_module import ArrayRecordReader

    with contextlib.closing(ArrayRecordReader(os.fspath(path), "readahead_buffer_size:0")) as file:
        if not file.ok() or file.num_records() != count:
            raise ValueError(f"{path}: it does not have its {count} records. Was it cut short?")


def _parquet_rows(parts: list[Part], counts: list[int]) -> Source:
    """TFDS's own reader holds whole files in memory, and gives all their rows for a slice."""
    sizes = dict(sorted((part.path, count) for part, count in zip(parts, counts)))
    starts = dict(zip(sizes, itertools.accumulate([0, *sizes.values()])))
    rows = [starts[part.path] + part.skip + np.arange(part.take) for part in parts]
    table = Table(list(sizes))
    for path in (path for path in sizes if len(table) != sum(sizes.values())):
        if (count := len(Table(path))) != sizes[path]:
            raise ValueError(f"{path}: it has {count} records, but should have {sizes[path]}.")
    return table[np.concatenate(rows)]


def _instructions(info: tfds.core.DatasetInfo, split: Any) -> list[Any]:
    try:
        return info.splits[split].file_instructions
    except (KeyError, ValueError, AssertionError) as error:
        hint = ' Did you mean "validation"?' * (
            "validation" in info.splits and bool(re.search(r"\bval(id)?\b", str(split)))
        )
        raise ValueError(
            f"{info.full_name}: cannot read the split {split!r}.{hint} {error}"
        ) from None


def _declared_by(info: tfds.core.DatasetInfo, stored: Facts) -> tuple[Any, Any, Facts]:
    """A source's roles, class names and facts, as a dataset's features give them."""
    named, roles = _named(info), dict[str, Role]()
    # These stay encoded, so that the pipeline decodes them accurately and only in part.
    pictures = {key: _spec(feature) for key, feature in named.items() if _is_picture(feature)}
    for key, feature in named.items():
        if key in pictures and key not in DEFAULTS:
            is_map = feature.shape[-1] == 1 and names_a_map(key)
            if is_map or type(feature) is tfds.features.LabeledImage:
                roles[key] = Mask()
        elif key in DEFAULTS and key not in pictures and not _may_be_pixels(feature):
            roles[key] = Role()
        roles |= _spatial_roles(key, feature)
    facts = dict(info.metadata or {})
    if isinstance(facts.get("void_label"), int) and isinstance(facts.get("divisor"), int):
        void = Mask(facts["void_label"] * facts["divisor"])
        roles |= {key: void for key in (PANOPTIC, PREV_PANOPTIC) if key in named}
    labels = dict(sorted(_labels(named, ""), key=lambda each: not each[0].endswith("label")))
    class_names = next(iter(labels.values()), facts.get("class_names", ()))
    known = stored.replace(
        supervised_keys=info.supervised_keys, encoded_images=pictures, panoptic=facts
    )
    return roles, class_names, known.replace(labels=[k for k in labels if labels[k] == class_names])


def _labels(named: Any, prefix: str) -> Iterator[tuple[str, list[str]]]:
    """The class names by key: of `label` first, and last of those in lists of objects."""
    inner = {key: getattr(each, "feature", each) for key, each in named.items()}
    for key in sorted(inner, key=lambda key: key != "label"):
        if isinstance(inner[key], tfds.features.ClassLabel):
            yield prefix + key, inner[key].names
    for key, feature in inner.items():
        if isinstance(feature, tfds.features.FeaturesDict):
            yield from _labels(dict(feature.items()), f"{prefix}{key}/")


def _spatial_roles(key: str, feature: Any) -> dict[str, Role]:
    """Of videos and boxes. A box in a list of objects is linked to its siblings."""
    if isinstance(feature, tfds.features.Video):
        is_map = feature.shape[-1] == 1 and names_a_map(key)
        return {} if key in DEFAULTS else {key: Mask() if is_map else Image()}
    is_list = isinstance(feature, tfds.features.Sequence)
    inner = feature.feature if is_list else feature
    if isinstance(inner, tfds.features.BBoxFeature):
        format = getattr(inner.bbox_format, "name", "REL_YXYX").lower()
        return {key: Boxes(format.removeprefix("rel_"), format.startswith("rel_"))}
    roles: dict[str, Role] = {}
    members = dict(inner.items()) if isinstance(inner, tfds.features.FeaturesDict) else {}
    for name, member in members.items():
        for path, role in _spatial_roles(f"{key}/{name}", member).items():
            is_first = not any(isinstance(each, Boxes) for each in roles.values())
            if (
                isinstance(role, Boxes)
                and is_list
                and isinstance(member, tfds.features.BBoxFeature)
            ):
                siblings = [
                    k for k, _ in fields.flatten({key: inner.get_tensor_info()}) if k != path
                ]
                # Only the first kind of box decides which objects go.
                role = dataclasses.replace(role, linked=siblings * is_first, min_size=int(is_first))
            roles[path] = role
    return roles


def _named(info: tfds.core.DatasetInfo) -> dict[str, Any]:
    is_dict = isinstance(info.features, tfds.features.FeaturesDict)
    return {key: _as_tensors(each) for key, each in info.features.items()} if is_dict else {}


def _as_tensors(feature: Any) -> Any:
    """A nested dataset cannot leave its graph, and is stored as a sequence is."""
    if isinstance(feature, tfds.features.Dataset):
        return tfds.features.Sequence(_as_tensors(feature.feature))
    if type(feature) is tfds.features.FeaturesDict:
        return tfds.features.FeaturesDict({k: _as_tensors(each) for k, each in feature.items()})
    return feature


def _spec(feature: Any) -> tf.TensorSpec:
    return tf.TensorSpec(feature.shape, feature.tf_dtype)


def _is_picture(feature: Any) -> bool:
    is_image = type(feature) in (tfds.features.Image, tfds.features.LabeledImage)
    return is_image and feature.np_dtype in (np.uint8, np.uint16) and len(feature.shape) == 3


def _may_be_pixels(feature: Any) -> bool:
    """A tensor of one string may be an image file."""
    shape = feature.shape
    is_file = (
        type(feature) is tfds.features.Tensor and shape == () and feature.tf_dtype == tf.string
    )
    return is_file or (isinstance(shape, tuple) and len(shape) >= 2)


def _is_fixed(feature: Any) -> bool:
    kinds = tfds.features.ClassLabel, tfds.features.Text, tfds.features.Scalar, tfds.features.Tensor
    if type(feature) not in kinds or not all(feature.shape):
        return False
    stored = feature.get_serialized_info()
    return _spec(stored) == _spec(feature) and stored.default_value is None and not stored.optional


def _is_packed(feature: Any) -> bool:
    """Whether it is a zlib stream with its shape beside it, as STEP's maps are."""
    if type(feature) is not tfds.features.Tensor or feature.to_json_content().encoding != "zlib":
        return False
    return isinstance(feature.get_serialized_info(), dict) and feature.np_dtype != np.uint64


def _inflated(key: str, data: Any, shape: Any, spec: tf.TensorSpec, context: Checks) -> tf.Tensor:
    shape = tf.stack(
        [shape[axis] if side is None else side for axis, side in enumerate(spec.shape)]
    )
    values = run_decoder(
        lambda: codecs.inflate(data, shape, spec.dtype, context.native), f'"{key}"', context
    )
    return context.unless_failed(lambda _: tf.ensure_shape(values, spec.shape))


def _deserialized(others: Any, record: tf.Tensor) -> Example:
    def is_for_the_user(line: logging.LogRecord) -> bool:
        """TFDS warns of its own use of `FeatureConnector.dtype` whenever it decodes a Tensor."""
        return "`FeatureConnector.dtype` is deprecated" not in str(line.msg)

    logger = absl.logging.get_absl_logger()
    logger.addFilter(is_for_the_user)
    try:
        return others.deserialize_example(record)
    finally:
        logger.removeFilter(is_for_the_user)
