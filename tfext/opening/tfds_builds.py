"""Opens TFDS datasets by name or by folder, and builds those that are not there yet."""

import importlib
import os
import re
import tempfile
import warnings
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds
from tensorflow_datasets.core.registered import DatasetNotFoundError

from tfext import storage
from tfext.common import arguments, cache
from tfext.opening import tfds_metadata
from tfext.opening.tfds_metadata import INFO_FILE
from tfext.sources import provenance
from tfext.sources.source import Source
from tfext.sources.splits import SplitNames, respell
from tfext.sources.tfds import TfdsSource
from tfext.sources.tfds_builder import BaseBuilder

_Folder = str | os.PathLike[str] | None
_TfdsSources = Source | dict[str, Source] | Sequence[Source]  # In the structure of `split`.


def open_folder(folder: str, split: SplitNames) -> _TfdsSources:
    """Opens the finished build in a folder, on a disk or at a URL. Its builder is not needed."""
    if not storage.is_url(folder):
        return _open_splits(tfds.builder_from_directory(folder), split, folder)
    with tempfile.TemporaryDirectory() as local:
        tfds_metadata.copy_build(folder, local)
        return _open_splits(tfds.builder_from_directory(local), split, folder)


def open_by_name(
    what: object, split: SplitNames, data_dir: _Folder, manual_dir: _Folder
) -> _TfdsSources:
    """Opens the dataset of a TFDS name or builder, after building it if it is not in `data_dir`.

    This is the last thing that `find` tries, so any other value of `what` is a TypeError.
    """
    if isinstance(what, tf.data.Dataset):
        raise TypeError(
            "source must be a tfext.Source, a path or a TFDS name, not a tf.data.Dataset, which "
            "cannot be read in any order. Give what it was loaded from, or map a pipeline over it."
        )
    if not isinstance(what, str | tfds.core.DatasetBuilder):
        raise TypeError(
            "source must be a tfext.Source, a path, a TFDS name or builder, or a sequence of "
            f"dicts, not {arguments.short_repr(what)}."
        )
    _register_builders()
    root = arguments.path("data_dir", data_dir or tfds.core.constants.DATA_DIR)
    if isinstance(what, str) and storage.is_url(root):
        return open_folder(_find_or_build_at_url(what, root, manual_dir), split)

    builder = tfds.builder(what, data_dir=data_dir and root) if isinstance(what, str) else what
    was_built = builder.is_prepared()
    has_provenance = was_built and isinstance(what, str) and _require_whole_build(builder.data_dir)
    # Asked to build again, tfext's own builders check that manual_dir still has the same files.
    can_compare_inputs = has_provenance and manual_dir and isinstance(builder, BaseBuilder)
    if not was_built or can_compare_inputs:
        _build(builder, manual_dir)
    if manual_dir is not None and not has_provenance:
        _track_manual_dir(builder.data_dir, arguments.path("manual_dir", manual_dir), was_built)
    return _open_splits(builder, split, builder.data_dir)


def is_known(name: str) -> bool:
    """Returns whether a builder has this name, or TFDS's default folder has a dataset of it."""
    dataset = re.split("[/:]", name)[0]
    has_folder = os.path.isdir(os.path.join(tfds.core.constants.DATA_DIR, dataset))
    return has_folder or has_builder(dataset)


def has_builder(dataset: str) -> bool:
    """Returns whether TFDS, tfext or a module that was imported has a builder of this name."""
    _register_builders()
    return dataset in tfds.list_builders(with_community_datasets=False)


def is_built(folder: str) -> bool:
    """Returns whether a folder holds a finished build."""
    return storage.exists(storage.join(folder, INFO_FILE))


def upload_build(local_folder: str, folder: str) -> None:
    """Copies a build to a URL. The info file goes last, since it marks the build as finished."""
    file_names = sorted(os.listdir(local_folder), key=lambda file: file == INFO_FILE)
    storage.upload(
        [os.path.join(local_folder, file) for file in file_names],
        [storage.join(folder, file) for file in file_names],
    )


def _register_builders() -> None:
    """Makes tfext's own builders known to TFDS, which importing them does."""
    importlib.import_module("tfext.builders")


def _require_whole_build(folder: str) -> bool:
    """Raises if a build was cut short. Returns whether it has the provenance file that tells."""
    return provenance.require(folder, lambda: "")


def _open_splits(builder: tfds.core.DatasetBuilder, split: SplitNames, folder: str) -> _TfdsSources:
    if split is None:
        split = {str(name): name for name in builder.info.splits}

    def open_split(name: tfds.typing.SplitArg) -> Source:
        if isinstance(name, str):
            name = respell(name, list(builder.info.splits))
        return TfdsSource(builder, name, folder)

    return tf.nest.map_structure(open_split, split)


def _build(builder: tfds.core.DatasetBuilder, manual_dir: _Folder) -> None:
    config = tfds.download.DownloadConfig(manual_dir=manual_dir)
    builder.download_and_prepare(download_config=config)


def _find_or_build_at_url(name: str, root: str, manual_dir: _Folder) -> str:
    """Returns the folder of the build that TFDS would pick if `root` were on a disk.

    Where TFDS would build the dataset, it is built on the disk, and uploaded.
    """
    with tempfile.TemporaryDirectory() as local_root:
        builder = _pick_builder(name, root, local_root)
        folder = storage.join(root, os.path.relpath(builder.data_dir, local_root))
        if is_built(folder):
            provenance.require(folder, lambda: _fingerprint_inputs(builder, manual_dir))
            return folder
        if storage.is_web(folder):
            raise ValueError(f"{folder}: there is no such build, and a web server takes none.")
        storage.require_writable(folder)
        _build(builder, manual_dir)

        # With this file, the dataset's name alone opens it where its builder is not imported.
        default_config = f"{builder.name}/{tfds_metadata.DEFAULT_CONFIG_FILE}"
        local_file = os.path.join(local_root, default_config)
        if os.path.exists(local_file):
            storage.upload([local_file], [storage.join(root, default_config)])
        upload_build(builder.data_dir, folder)
        return folder


def _pick_builder(name: str, root: str, local_root: str) -> tfds.core.DatasetBuilder:
    """Lets TFDS choose the config and version, from a copy in `local_root` of `root`'s metadata."""
    tfds_metadata.copy_candidates(name, root, local_root)
    try:
        return tfds.builder(name, data_dir=local_root)
    except DatasetNotFoundError:
        raise _no_build_error(name, root) from None
    except (AssertionError, ValueError) as error:  # The code has no such version or config.
        error.args = (str(error).replace(local_root, root),)
        raise


def _no_build_error(name: str, root: str) -> ValueError:
    message = f'{root} has no build of "{name}", and no builder of that name is imported.'
    dataset_and_config = name.partition(":")[0]
    for parent in (dataset_and_config, dataset_and_config.partition("/")[0]):
        folder = storage.join(root, parent)
        if not storage.is_web(root) and storage.is_folder(folder):
            variants = ", ".join(storage.subfolders(folder))
            return ValueError(f"{message} There, {parent} has only: {variants}.")
    return ValueError(f"{message} Import its builder, or give the config and version of a build.")


def _fingerprint_inputs(builder: tfds.core.DatasetBuilder, manual_dir: _Folder) -> str:
    """Returns what a builder of tfext records of `manual_dir`. It is empty for any other."""
    if manual_dir and isinstance(builder, BaseBuilder):
        return provenance.fingerprint(manual_dir, builder.is_input)
    return ""


def _track_manual_dir(build_folder: str, manual_dir: str, was_built: bool) -> None:
    """Records a new build's manual_dir in the cache. Warns if an old one's was not this one.

    It is for builds without a provenance file, of which nothing else tells where they came from.
    """
    info_file = os.path.join(build_folder, INFO_FILE)
    current = manual_dir if storage.is_url(manual_dir) else storage.real(manual_dir)
    entry = {"folder": np.array("" if was_built else current)}  # "" is for unknown.
    cached = cache.arrays("manual_dir", info_file, storage.stat(info_file), lambda: entry)
    recorded = str(cached["folder"])
    if recorded != current:
        origin = f" from {recorded}" if recorded else ""
        warnings.warn(
            f"{build_folder} was built earlier{origin}, so manual_dir={manual_dir!r} is not read. "
            "To build from it, name another data_dir or delete that build.",
            stacklevel=1,
        )
