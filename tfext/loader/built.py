"""Finds TFDS datasets, and builds those that are not there yet."""

import importlib
import os
import re
from typing import Any

import tensorflow as tf
import tensorflow_datasets as tfds

from tfext.common import arguments
from tfext.sources.tfds import TfdsSource

in_folder = tfds.builder_from_directory


def splits(what: Any, split: Any, data_dir: Any, manual_dir: Any) -> Any:
    builder = _builder(what, data_dir)
    if not builder.is_prepared():
        config = tfds.download.DownloadConfig(manual_dir=manual_dir)
        builder.download_and_prepare(download_config=config)
    if builder.info.file_format not in (None, tfds.core.FileFormat.TFRECORD):
        stored = builder.info.file_format.value
        raise ValueError(
            f"{builder.data_dir} is stored as {stored}. Build it with --file_format=tfrecord."
        )
    if split is None:
        split = {str(name): name for name in builder.info.splits}
    return tf.nest.map_structure(lambda name: TfdsSource(builder.info, name), split)


def is_known(name: str) -> bool:
    """Whether a builder has this name, or the default data folder a dataset of it."""
    importlib.import_module("tfext.builders")
    name = re.split("[/:]", name)[0]
    is_built = os.path.isdir(os.path.join(tfds.core.utils.file_utils.get_default_data_dir(), name))
    return is_built or name in tfds.list_builders(with_community_datasets=False)


def _builder(what: Any, data_dir: Any) -> tfds.core.DatasetBuilder:
    if isinstance(what, tfds.core.DatasetBuilder):
        return what
    if not isinstance(what, str):
        raise TypeError(
            "source must be a tfext.Source, a path, or a TFDS name or builder, not "
            f"{arguments.shown(what)}."
        )
    importlib.import_module("tfext.builders")
    return tfds.builder(what, data_dir=data_dir)
