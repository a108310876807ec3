"""Reads the layout of a folder that one of tfext's writers has filled, or has begun to.

`tfext preprocess` gives each split a subfolder with its own schema, since splits may differ in
their fields and pipelines. Data without splits lies directly in the folder:

    small/train/part-00000-of-00001.tfrecord, schema.json, tfext.json
    small/val/part-00000-of-00001.tfrecord, schema.json, tfext.json

A missing shard shows in the others' names. A split that has no shard yet does not, so a writer
first puts a file there that announces it: `tfext preprocess` its manifest, and the STEP converter,
which may leave nothing but DeepLab2's files, a marker that it removes at the end.
"""

import os

from tfext import storage
from tfext.sources import shards
from tfext.sources.tfrecord import manifest
from tfext.storage.writing import DRAFT_EXTENSION

_MARKER_PREFIX = "_UNFINISHED-"


def find_splits(folder: str) -> dict[str, str]:
    """Returns the path of each split's subfolder, or {} if the folder has any other data."""
    subfolders = storage.subfolders(folder)
    top_files = set(storage.children(folder)).difference(subfolders)
    if manifest.FILE in top_files or any(map(shards.is_data_file, top_files)):
        return {}
    paths = {}
    for subfolder in subfolders:
        path = os.path.join(folder, subfolder)
        names = storage.children(path)
        if manifest.FILE in names:
            paths[subfolder] = path
        elif any(map(shards.is_data_file, names)):
            return {}
    return paths


def marker_path(folder: str, split: str) -> str:
    """Returns the path of the file which says that a split's shards are being replaced."""
    return os.path.join(folder, _MARKER_PREFIX + split)


def require_finished(folder: str) -> None:
    """Raises ValueError if a writer has announced files that it has not stored."""
    names = set(storage.children(folder, strays=True)).difference(storage.subfolders(folder))
    if markers := sorted(name for name in names if name.startswith(_MARKER_PREFIX)):
        splits = ", ".join(name.removeprefix(_MARKER_PREFIX) for name in markers)
        raise ValueError(
            f"{folder}: the conversion of {splits} was stopped, or has not finished, "
            f"as {markers[0]} shows. Wait for it, or run it again."
        )
    has_begun = manifest.FILE in names or any(name.endswith(DRAFT_EXTENSION) for name in names)
    has_data = any(shards.is_data_file(name) and not storage.is_stray(name) for name in names)
    if has_begun and not has_data:
        raise ValueError(
            f"{folder}: it has no records, as the command that writes them was stopped or has not "
            "finished. Wait for it, or run it again."
        )
