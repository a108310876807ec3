"""Opens TFDS datasets by name or by folder, and builds those that are not there yet."""

import importlib
import json
import os
import re
import tempfile
import warnings
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds

from tfext import storage
from tfext.common import arguments, cache
from tfext.sources import provenance
from tfext.sources.source import Source
from tfext.sources.splits import SplitNames, respell
from tfext.sources.tfds import TfdsSource
from tfext.sources.tfds_builder import BaseBuilder

_Folder = str | os.PathLike[str] | None
_TfdsSources = Source | dict[str, Source] | Sequence[Source]  # In the structure of `split`.

_INFO_FILE = "dataset_info.json"
_FEATURES_FILE = "features.json"


def open_folder(folder: str, split: SplitNames) -> _TfdsSources:
    """Opens the finished build in a folder, on a disk or at a URL. Its builder is not needed."""
    if not storage.is_url(folder):
        return _open_splits(tfds.builder_from_directory(folder), split, folder)
    # TFDS can read few kinds of store, so it gets a local copy of the metadata. The records stay.
    with tempfile.TemporaryDirectory() as local:
        _download_metadata(folder, local, [_INFO_FILE, _FEATURES_FILE, "metadata.json"])
        features = json.loads(storage.read_text(os.path.join(local, _FEATURES_FILE)))
        _download_metadata(folder, local, list(_label_file_names(features, ())))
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
        folder = _find_or_build_at_url(what, root, manual_dir)
        _require_whole_build(folder)
        return open_folder(folder, split)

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
    return storage.exists(storage.join(folder, _INFO_FILE))


def upload_build(local_folder: str, folder: str) -> None:
    """Copies a build to a URL. The info file goes last, since it marks the build as finished."""
    file_names = sorted(os.listdir(local_folder), key=lambda file: file == _INFO_FILE)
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
    """Returns a dataset's folder. One that is not there yet is built on the disk, and uploaded."""
    dataset_and_config, _, version = name.partition(":")
    if version and "*" not in version:
        folder = storage.join(root, f"{dataset_and_config}/{version}")
        if is_built(folder):
            return folder
    if not has_builder(dataset_and_config.split("/")[0]):
        return _find_latest_version(storage.join(root, dataset_and_config), version)

    with tempfile.TemporaryDirectory() as scratch:
        builder = tfds.builder(name, data_dir=scratch)
        folder = storage.join(root, os.path.relpath(builder.data_dir, scratch))
        if is_built(folder):
            return folder
        if storage.is_web(folder):
            raise ValueError(f"{folder}: there is no such build, and a web server takes none.")
        _build(builder, manual_dir)
        upload_build(builder.data_dir, folder)
        return folder


def _find_latest_version(folder: str, pattern: str) -> str:
    """Returns the subfolder of the highest version that matches `pattern`, if there is one."""
    storage.require_folder(folder, "Import its builder, or give its config and version.")
    subfolders = storage.subfolders(folder)
    versions = [tfds.core.Version(name) for name in subfolders if tfds.core.Version.is_valid(name)]
    matching = [version for version in versions if version.match(pattern or "*.*.*")]
    if not matching:
        raise ValueError(
            f"{folder}: it has no such version, only {', '.join(subfolders)}. Name one of them."
        )
    return storage.join(folder, str(max(matching)))


def _download_metadata(folder: str, local_folder: str, names: Sequence[str]) -> None:
    """Copies files of a build. Only the info file and the features file have to exist."""

    def download(name: str) -> None:
        try:
            content = storage.read(storage.join(folder, name))
            storage.write(os.path.join(local_folder, name), content)
        except FileNotFoundError:
            if name in (_INFO_FILE, _FEATURES_FILE):
                raise

    storage.overlapped(download, names)


def _label_file_names(node: object, keys: tuple[str, ...]) -> Iterator[str]:
    """Yields the names that TFDS gives the files of class names, since a web server lists none.

    Args:
      node: A part of the parsed features.json.
      keys: The names of the features that lead to it.
    """
    if not isinstance(node, dict):
        return
    if "ClassLabel" in str(node.get("pythonClassName", node.get("type"))):
        feature_name = "-".join(keys).replace("/", ".") or "None"
        yield f"{feature_name}.labels.txt"
    for json_key, child in node.items():
        if json_key == "features":
            for name, feature in child.items():
                yield from _label_file_names(feature, (*keys, name) if name else keys)
        else:
            yield from _label_file_names(child, keys)


def _track_manual_dir(build_folder: str, manual_dir: str, was_built: bool) -> None:
    """Records a new build's manual_dir in the cache. Warns if an old one's was not this one.

    It is for builds without a provenance file, of which nothing else tells where they came from.
    """
    info_file = os.path.join(build_folder, _INFO_FILE)
    current = storage.real(manual_dir)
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
