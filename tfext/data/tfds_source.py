"""Any TFDS dataset that is stored as TFRecords."""

import importlib
import logging
import os
from typing import Any

import absl.logging
import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds

from tfext.data.opening import TFDS_INFO_FILE, holds
from tfext.data.source import RecordSource
from tfext.data.tfrecords import Part, TFRecordFiles
from tfext.ops import faults
from tfext.ops.base import Example


def open_splits(source: Any, split: Any, data_dir: Any, manual_dir: Any) -> Any:
    builder = open_builder(source, data_dir, manual_dir)
    if split is None:
        split = {str(name): name for name in builder.info.splits}
    return tf.nest.map_structure(lambda name: TfdsSource(builder.info, name), split)


def open_builder(source: Any, data_dir: Any, manual_dir: Any) -> tfds.core.DatasetBuilder:
    """The builder of a dataset that has been built, now if need be."""
    if isinstance(source, tfds.core.DatasetBuilder):
        builder = source
    elif not isinstance(source, str | os.PathLike):
        raise TypeError(
            f"source must be a TFDS name or builder, Records or Folder, not {source!r}."
        )
    elif holds(name := os.fspath(source), TFDS_INFO_FILE):
        builder = tfds.builder_from_directory(name)
    elif isinstance(source, os.PathLike) or name.startswith((".", "/", "~")) or "*" in name:
        raise ValueError(
            f"{name} is neither a TFDS name nor a folder that `tfds build` or `tfext preprocess` "
            "wrote. Use tfext.Records for TFRecord files, and tfext.Folder for images."
        )
    else:
        importlib.import_module("tfext.builders")
        builder = tfds.builder(name, data_dir=data_dir)
    if not builder.is_prepared():
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(manual_dir=manual_dir)
        )
    if builder.info.file_format not in (None, tfds.core.FileFormat.TFRECORD):
        stored = builder.info.file_format.value
        raise ValueError(
            f"{builder.data_dir} is stored as {stored}. Build it with --file_format=tfrecord."
        )
    return builder


class TfdsSource(RecordSource):
    def __init__(self, info: tfds.core.DatasetInfo, split: Any) -> None:
        try:
            instructions = info.splits[split].file_instructions
        except (KeyError, ValueError, AssertionError) as error:
            raise ValueError(
                f"{info.full_name}: cannot read the split {split!r}. {error}"
            ) from None
        parts = [Part(os.fspath(each.filename), each.skip, each.take) for each in instructions]
        self.files = TFRecordFiles(
            parts, info.dataset_size / max(info.splits.total_num_examples, 1)
        )
        self.supervised_keys = info.supervised_keys
        self._features = info.features
        named = self._features if isinstance(self._features, tfds.features.FeaturesDict) else {}
        self.class_names = dict(info.metadata or {}).get("class_names", ())
        if "label" in named:
            self.class_names = getattr(named["label"], "names", ())
        # These stay encoded, so that the pipeline decodes them accurately and only in part.
        self.pictures = {
            key: tf.TensorSpec(feature.shape, feature.np_dtype)
            for key, feature in named.items()
            if type(feature) in (tfds.features.Image, tfds.features.LabeledImage)
            and feature.np_dtype in (np.uint8, np.uint16)
            and len(feature.shape) == 3
        }

    def parse(self, fetched: tf.Tensor) -> Example:
        decoders = {key: tfds.decode.SkipDecoding() for key in self.pictures or ()}
        logger = absl.logging.get_absl_logger()
        logger.addFilter(_is_for_the_user)
        try:
            return faults.explained(
                lambda record: self._features.deserialize_example(
                    record, decoders=decoders or None
                ),
                (fetched,),
                "the record does not have the dataset's features.",
            )
        finally:
            logger.removeFilter(_is_for_the_user)


def _is_for_the_user(record: logging.LogRecord) -> bool:
    """TFDS warns of its own use of `FeatureConnector.dtype` whenever it decodes a Tensor."""
    return "`FeatureConnector.dtype` is deprecated" not in str(record.msg)
