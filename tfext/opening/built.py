"""Finds TFDS datasets, and builds those that are not there yet."""

import contextlib
import importlib
import json
import os
import re
import tempfile
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds

from tfext import storage
from tfext.common import arguments, cache
from tfext.sources import provenance
from tfext.sources.tfds import TfdsSource
from tfext.sources.tfds_builder import Builder

_INFO, _FEATURES = "dataset_info.json", "features.json"


def in_folder(folder: str, split: Any) -> Any:
    if not storage.is_url(folder):
        return _splits(tfds.builder_from_directory(folder), split, folder)
    with tempfile.TemporaryDirectory() as copy:  # TFDS reads few stores, and then only metadata.
        _copy(folder, copy, [_INFO, _FEATURES, "metadata.json"])
        features = json.loads(storage.read_text(os.path.join(copy, _FEATURES)))
        _copy(folder, copy, list(_label_files(features, ())))
        return _splits(tfds.builder_from_directory(copy), split, folder)


def by_name(what: Any, split: Any, data_dir: Any, manual_dir: Any) -> Any:
    if not isinstance(what, str | tfds.core.DatasetBuilder):
        raise TypeError(
            "source must be a tfext.Source, a path, a TFDS name or builder, or a sequence of "
            f"dicts, not {arguments.short_repr(what)}."
        )
    importlib.import_module("tfext.builders")
    root = arguments.path("data_dir", data_dir or tfds.core.constants.DATA_DIR)
    if isinstance(what, str) and storage.is_url(root):
        provenance.require(folder := _built_at_url(what, root, manual_dir), lambda: "")
        return in_folder(folder, split)
    builder = tfds.builder(what, data_dir=data_dir and root) if isinstance(what, str) else what
    was_built = builder.is_prepared()
    is_told = (
        was_built and isinstance(what, str) and provenance.require(builder.data_dir, lambda: "")
    )
    if not was_built or (is_told and manual_dir and isinstance(builder, Builder)):
        _build(builder, manual_dir)  # Ours then compare their inputs.
    if manual_dir is not None and not is_told:
        _note_the_manual_dir(builder.data_dir, arguments.path("manual_dir", manual_dir), was_built)
    return _splits(builder, split, builder.data_dir)


def is_known(name: str) -> bool:
    """Whether a builder has this name, or the default data folder a dataset of it."""
    importlib.import_module("tfext.builders")
    name = re.split("[/:]", name)[0]
    is_built = os.path.isdir(os.path.join(tfds.core.constants.DATA_DIR, name))
    return is_built or name in tfds.list_builders(with_community_datasets=False)


def _splits(builder: tfds.core.DatasetBuilder, split: Any, folder: str) -> Any:
    split = {str(name): name for name in builder.info.splits} if split is None else split
    return tf.nest.map_structure(lambda name: TfdsSource(builder, name, folder), split)


def _build(builder: tfds.core.DatasetBuilder, manual_dir: Any) -> None:
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(manual_dir=manual_dir)
    )


def _built_at_url(name: str, root: str, manual_dir: Any) -> str:
    """The folder of a dataset. One that is not there yet is built on the disk, and uploaded."""
    dataset, _, version = name.partition(":")
    if (
        version
        and "*" not in version
        and storage.exists(
            storage.join(folder := storage.join(root, f"{dataset}/{version}"), _INFO)
        )
    ):
        return folder
    with tempfile.TemporaryDirectory() as scratch:
        if dataset.split("/")[0] not in tfds.list_builders(with_community_datasets=False):
            return _latest(storage.join(root, dataset), version)
        builder = tfds.builder(name, data_dir=scratch)
        folder = storage.join(root, os.path.relpath(builder.data_dir, scratch))
        if not storage.exists(storage.join(folder, _INFO)):
            if storage.is_web(folder):
                raise ValueError(f"{folder}: there is no such build, and a web server takes none.")
            _build(builder, manual_dir)
            names = sorted(os.listdir(builder.data_dir), key=lambda each: each == _INFO)
            drafts = [os.path.join(builder.data_dir, each) for each in names]
            storage.upload(drafts, [storage.join(folder, each) for each in names])
        return folder


def _latest(folder: str, wanted: str) -> str:
    """Of a dataset whose builder is not imported."""
    storage.require_folder(folder, "Import its builder, or give its config and version.")
    names = [name for name in storage.subfolders(folder) if tfds.core.Version.is_valid(name)]
    versions = [v for v in map(tfds.core.Version, names) if v.match(wanted or "*.*.*")]
    if not versions:
        there = ", ".join(storage.subfolders(folder))
        raise ValueError(f"{folder}: it has no such version, only {there}. Name one of them.")
    return storage.join(folder, str(max(versions)))


def _copy(folder: str, copy: str, names: list[str]) -> None:
    def fetch(name: str) -> None:
        with contextlib.suppress(*[FileNotFoundError] * (name not in (_INFO, _FEATURES))):
            storage.write(os.path.join(copy, name), storage.read(storage.join(folder, name)))

    storage.overlapped(fetch, names)


def _label_files(node: Any, keys: tuple[str, ...]) -> Iterator[str]:
    """The names that TFDS gives the files of class names, since a web server lists none."""
    if isinstance(node, dict):
        if "ClassLabel" in str(node.get("pythonClassName", node.get("type"))):
            yield f"{'-'.join(keys).replace('/', '.') or None}.labels.txt"
        for name, inner in node.items():
            named = inner.items() if name == "features" else [(None, inner)]
            for key, each in named:
                yield from _label_files(each, (*keys, key) if key else keys)


def _note_the_manual_dir(built: str, folder: str, was_built: bool) -> None:
    """Warns where a build that is there already may have come from other files."""
    info, ours = os.path.join(built, _INFO), storage.real(folder)
    made = {"folder": np.array("" if was_built else ours)}
    known = str(cache.arrays("manual_dir", info, storage.stat(info), lambda: made)["folder"])
    if known != ours:
        warnings.warn(
            f"{built} was built earlier{f' from {known}' * bool(known)}, so manual_dir={folder!r} "
            "is not read. To build from it, name another data_dir or delete that build.",
            stacklevel=1,
        )
