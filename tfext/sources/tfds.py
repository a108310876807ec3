"""`TfdsSource`: a split of any TFDS dataset, read from its files with random access."""

import contextlib
import dataclasses
import itertools
import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any

import absl.logging
import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils.shard_utils import FileInstruction

from tfext import storage
from tfext.engine.checks import Checks, join
from tfext.engine.fields import Example
from tfext.engine.lazy_image import run_decoder
from tfext.engine.objects import Boxes
from tfext.kernels import codecs
from tfext.sources import orientation, tfds_features, tfds_manifest
from tfext.sources.facts import SupervisedKeys
from tfext.sources.image_formats import is_label_map_key
from tfext.sources.reading import ReadContext, unfinished
from tfext.sources.sequence import PythonSequence
from tfext.sources.source import Source
from tfext.sources.table.rows import Table
from tfext.sources.tfrecord import parsing
from tfext.sources.tfrecord.payloads import FileSlice, Payloads

_WRONG_FEATURES = "the record does not have the dataset's features"
_WHOLE_RECORD = unfinished("features")


class TfdsSource(Source):
    """A split of a built TFDS dataset, stored as TFRecord, ArrayRecord or Parquet.

    Images stay encoded, so that the pipeline can decode them accurately, and only the part that it
    needs. They, features of a fixed shape and zlib tensors are parsed a chunk at a time. TFDS
    parses any other feature, one record at a time. A dataset that a `SourceBuilder` made has a
    manifest, with which its examples become those of its source again.

    Args:
      builder: Describes the dataset. Its own folder may hold only a copy of the metadata.
      split: In TFDS's notation, such as "train[:80%]".
      folder: Where the records lie.
    """

    never_throws = True

    def __init__(
        self, builder: tfds.core.DatasetBuilder, split: tfds.typing.SplitArg, folder: str
    ) -> None:
        info = builder.info
        self._name = f"{info.full_name}, {split}"
        self._serialized = _open_serialized_records(builder, split, folder)

        metadata = dict(info.metadata or {})
        self._manifest = None
        if tfds_manifest.KEY in metadata:
            self._manifest = tfds_manifest.from_metadata(metadata, _splits_in(info, split), folder)
        features = tfds_features.top_level(info)
        if self._manifest:
            features = {key: tfds_features.with_files_as_strings(features[key]) for key in features}
        self._image_specs: dict[str, tf.TensorSpec] = {}
        self._zlib_specs: dict[str, tf.TensorSpec] = {}
        self._stored_specs: dict[str, tf.TensorSpec] = {}  # What `read` parses.
        others = {}
        for key, feature in features.items():
            if tfds_features.is_image_file(feature):
                self._image_specs[key] = tfds_features.spec_of(feature)
                self._stored_specs[key] = tf.TensorSpec([], tf.string)
            elif tfds_features.is_fixed(feature):
                self._stored_specs[key] = tfds_features.spec_of(feature)
            elif tfds_features.is_zlib_tensor(feature):
                self._zlib_specs[key] = tfds_features.spec_of(feature)
                self._stored_specs[f"{key}/value"] = tf.TensorSpec([], tf.string)
                self._stored_specs[f"{key}/shape"] = tf.TensorSpec([len(feature.shape)], tf.int64)
            else:
                others[key] = feature
        self._left_to_tfds = tfds.features.FeaturesDict(others) if others else None
        if not features:
            self._left_to_tfds = info.features

        self.facts = self._serialized.facts.replace(options=repr(self._stored_specs))
        if self._manifest:
            self._manifest.description.apply_to(self)
        else:
            self._infer_description(features, metadata, info.supervised_keys)

    def __len__(self) -> int:
        return len(self._serialized)

    def __repr__(self) -> str:
        return f"<TFDS {self._name}>"

    def name(self, records: tf.Tensor) -> tf.Tensor:
        if isinstance(self._serialized, Payloads):
            return self._serialized.name(records)
        return join(f"{self._name}, record ", records, axes=1)

    def read(self, records: tf.Tensor, context: ReadContext) -> Example:
        (payloads,) = self._serialized.read(records, context).values()
        rows = {}
        if self._stored_specs:
            rows = parsing.parse_fixed(payloads, self._stored_specs, context, _WRONG_FEATURES)
        for key in self._zlib_specs:
            rows[unfinished(key)] = rows.pop(f"{key}/value"), rows.pop(f"{key}/shape")
        if self._left_to_tfds is not None:
            rows[_WHOLE_RECORD] = payloads
        return rows

    def example(self, row: Example, context: Checks) -> Example:
        example = dict(row)
        for key, spec in self._zlib_specs.items():
            data, shape = example.pop(unfinished(key))
            example[key] = _inflate(key, data, shape, spec, context)
        if self._left_to_tfds is not None:
            record = example.pop(_WHOLE_RECORD)
            example |= context.attempt(
                lambda: _deserialize(self._left_to_tfds, record), f"{_WRONG_FEATURES}."
            )
        if self._manifest:
            return self._manifest.restore(example, context)
        # TFDS ignores EXIF, so its boxes lie on the pixels as they are stored.
        if any(isinstance(role, Boxes) for role in self.roles.values()):
            for key in self._image_specs:
                if not is_label_map_key(key):
                    example[key] = orientation.without_rotation(example[key], context)
        return example

    def _infer_description(
        self,
        features: Mapping[str, tfds_features.Feature],
        metadata: Mapping[str, Any],
        supervised_keys: SupervisedKeys | None,
    ) -> None:
        """Sets the roles, the class names and the facts from what TFDS knows."""
        names_by_key = tfds_features.class_names_by_key(features)
        self.roles = tfds_features.roles_of(features, metadata)
        self.class_names = next(iter(names_by_key.values()), metadata.get("class_names", ()))
        self.facts = self.facts.replace(
            supervised_keys=supervised_keys,
            labels=[key for key, names in names_by_key.items() if names == self.class_names],
            encoded_images=self._image_specs,
            panoptic=metadata,
        )


def _splits_in(info: tfds.core.DatasetInfo, split: tfds.typing.SplitArg) -> list[str]:
    """Returns the names of the splits that `split`, such as "train+test[:5]", has records of."""
    files = {os.path.basename(file.filename) for file in _file_instructions(info, split)}
    return [name for name, whole in info.splits.items() if files.intersection(whole.filenames)]


def _open_serialized_records(
    builder: tfds.core.DatasetBuilder, split: tfds.typing.SplitArg, folder: str
) -> Source:
    """Returns a source of the split with one field: each record as a serialized Example."""
    info = builder.info
    instructions = _file_instructions(info, split)
    slices = [
        FileSlice(storage.join(folder, os.path.basename(file.filename)), file.skip, file.take)
        for file in instructions
    ]
    if info.file_format in (None, tfds.core.FileFormat.TFRECORD):
        record_bytes = int(info.dataset_size) / max(info.splits.total_num_examples, 1)
        return Payloads(slices, record_bytes)
    if info.file_format is tfds.core.FileFormat.PARQUET:
        return _open_parquet(slices, [file.examples_in_shard for file in instructions])
    if storage.is_url(folder):
        raise ValueError(f"{folder}: ArrayRecord files are read only from a disk. Copy them.")
    as_bytes = tfds.decode.DeserializeMethod.RAW_BYTES
    records = builder.as_data_source(split, deserialize_method=as_bytes)
    for file in instructions:
        _require_whole_array_record(file.filename, file.examples_in_shard)
    return PythonSequence(_ArrayRecordItems(records))


def _file_instructions(
    info: tfds.core.DatasetInfo, split: tfds.typing.SplitArg
) -> list[FileInstruction]:
    try:
        return info.splits[split].file_instructions
    except (KeyError, ValueError, AssertionError) as error:
        raise ValueError(f"{info.full_name}: cannot read the split {split!r}. {error}") from None


def _open_parquet(slices: list[FileSlice], file_lengths: list[int]) -> Source:
    """Reads as a `Table`, since TFDS's reader holds whole files in memory and ignores slices."""
    lengths = dict(sorted(zip((file.path for file in slices), file_lengths)))
    table = Table(list(lengths))
    if len(table) != sum(lengths.values()):
        for path, expected in lengths.items():
            found = len(Table(path))
            if found != expected:
                raise ValueError(f"{path}: it has {found} records, but should have {expected}.")
    starts = dict(zip(lengths, itertools.accumulate([0, *lengths.values()])))
    rows = [starts[file.path] + file.skip + np.arange(file.take) for file in slices]
    return table[np.concatenate(rows)]


@dataclasses.dataclass
class _ArrayRecordItems:
    """Serialized records as a sequence of dicts, which `PythonSequence` passes on unparsed."""

    records: Sequence[bytes]

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, record: int) -> Example:
        return {"payload": self.records[record]}


def _require_whole_array_record(path: str, count: int) -> None:
    from array_record.python.array_record_module import ArrayRecordReader

    with contextlib.closing(ArrayRecordReader(os.fspath(path), "readahead_buffer_size:0")) as file:
        if not file.ok() or file.num_records() != count:
            raise ValueError(f"{path}: it does not have its {count} records. Was it cut short?")


def _inflate(
    key: str, data: tf.Tensor, stored_shape: tf.Tensor, spec: tf.TensorSpec, context: Checks
) -> tf.Tensor:
    """Decompresses a zlib tensor. The record's shape counts only where the feature's is open."""
    shape = tf.stack(
        [stored_shape[axis] if side is None else side for axis, side in enumerate(spec.shape)]
    )
    values = run_decoder(
        lambda: codecs.inflate(data, shape, spec.dtype, context.native), f'"{key}"', context
    )
    return context.unless_failed(lambda _: tf.ensure_shape(values, spec.shape))


def _deserialize(features: tfds.features.FeatureConnector, record: tf.Tensor) -> Example:
    """Parses with TFDS, without the warning that it logs about its own use of `dtype`."""

    def is_for_the_user(line: logging.LogRecord) -> bool:
        return "`FeatureConnector.dtype` is deprecated" not in str(line.msg)

    logger = absl.logging.get_absl_logger()
    logger.addFilter(is_for_the_user)
    try:
        return features.deserialize_example(record)
    finally:
        logger.removeFilter(is_for_the_user)
