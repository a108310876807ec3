"""Finds TFDS datasets, and builds those that are not there yet."""

import importlib
import os
import re
import warnings
from typing import Any

import tensorflow as tf
import tensorflow_datasets as tfds

from tfext.common import arguments, cache, storage
from tfext.sources.tfds import TfdsSource

in_folder = tfds.builder_from_directory


def splits(what: Any, split: Any, data_dir: Any, manual_dir: Any) -> Any:
    builder = _builder(what, data_dir)
    was_built = builder.is_prepared()
    if not was_built:
        config = tfds.download.DownloadConfig(manual_dir=manual_dir)
        builder.download_and_prepare(download_config=config)
    if manual_dir is not None:
        _note_the_manual_dir(builder.data_dir, arguments.path("manual_dir", manual_dir), was_built)
    if split is None:
        split = {str(name): name for name in builder.info.splits}
    return tf.nest.map_structure(lambda name: TfdsSource(builder, name), split)


def is_known(name: str) -> bool:
    """Whether a builder has this name, or the default data folder a dataset of it."""
    importlib.import_module("tfext.builders")
    name = re.split("[/:]", name)[0]
    is_built = os.path.isdir(os.path.join(tfds.core.constants.DATA_DIR, name))
    return is_built or name in tfds.list_builders(with_community_datasets=False)


def _note_the_manual_dir(built: str, folder: str, was_built: bool) -> None:
    """Warns where a build that is there already may have come from other files."""
    place, ours = cache.place("manual_dirs", built), os.fsencode(os.path.realpath(folder))
    known = storage.read(place) if was_built and os.path.exists(place) else None
    if known is None:
        cache.keep(place, lambda file: file.write(ours))
    if was_built and known != ours:
        origin = f" from {os.fsdecode(known)}" if known else ""
        warnings.warn(
            f"{built} was built earlier{origin}, so manual_dir={folder!r} is not read. To build "
            "from it, name another data_dir or delete that build.",
            stacklevel=1,
        )


def _builder(what: Any, data_dir: Any) -> tfds.core.DatasetBuilder:
    if isinstance(what, tfds.core.DatasetBuilder):
        return what
    if not isinstance(what, str):
        raise TypeError(
            "source must be a tfext.Source, a path, a TFDS name or builder, or a sequence of "
            f"dicts, not {arguments.shown(what)}."
        )
    importlib.import_module("tfext.builders")
    return tfds.builder(what, data_dir=data_dir)
