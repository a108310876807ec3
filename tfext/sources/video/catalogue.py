"""Which videos a path stands for, as a source of their names and labels."""

import itertools
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfext import storage
from tfext.common import arguments
from tfext.engine.fields import Example
from tfext.sources import classes, shards, splits
from tfext.sources.listed import Listed, strings
from tfext.sources.source import Source
from tfext.sources.table import arrow
from tfext.sources.tar import members
from tfext.sources.tar.webdataset import Tar, is_tar

CONTENT = "video"  # The key of a file's bytes.
ENDINGS = (
    *(".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3g2", ".f4v", ".mj2", ".mkv", ".webm"),
    *(".mpg", ".mpeg", ".m1v", ".m2v", ".vob", ".ts", ".mts", ".m2ts"),
    *(".avi", ".divx", ".flv", ".wmv", ".asf", ".ogv", ".mxf", ".dv", ".nut", ".rm", ".rmvb"),
    *(".ivf", ".y4m", ".mjpeg", ".mjpg", ".obu", ".h264", ".264", ".h265", ".265", ".hevc"),
)
_TABLES = (*arrow.EXTENSIONS, ".json")


class Catalogue(NamedTuple):
    source: Source
    paths: Sequence[str]  # Of each video. There are none if the source gives `CONTENT`.
    spans: np.ndarray  # Each one's start and end in seconds, or NaN.


def is_video(name: str) -> bool:
    return name.lower().endswith(ENDINGS)


def at(path: Any, class_names: Sequence[str] | None) -> Catalogue:
    if isinstance(path, Mapping):
        return _of_table(path)
    first, *others = paths = arguments.paths("path", path)
    if not others and storage.is_folder(first):
        if names := list(filter(is_video, storage.below(first))):
            return _of_folder(first, names, class_names)
        if not any(map(is_tar, storage.children(first))):
            raise ValueError(f"{first}: there is no video (such as .mp4) or tar file in it.")
    elif storage.file_name(first).lower().endswith(_TABLES):
        return _of_table(paths)
    elif not is_tar(storage.file_name(first)):
        files = storage.expand(paths, is_video)
        return _listed({"file_name": strings(map(storage.file_name, files))}, files)
    tar = Tar(paths, fields={CONTENT: ENDINGS})
    return Catalogue(tar, (), np.full([len(tar), 2], np.nan))


def lies_in_file(path: str) -> bool:
    """Whether it is a video, or a tar file or table of them."""
    if is_tar(path):
        names = members.TAR.index(shards.expand([path], is_tar)[0]).arrays
        bounds, data = names["name_bounds"][:33], names["names"]
        return any(
            is_video(os.fsdecode(data[a:b].tobytes())) for a, b in itertools.pairwise(bounds)
        )
    return (
        bool(_path_columns(arrow.read(path).columns))
        if path.lower().endswith(_TABLES)
        else is_video(path)
    )


def _listed(columns: Example, paths: Sequence[str], spans: Any = None) -> Catalogue:
    spans = np.full([len(paths), 2], np.nan) if spans is None else spans
    return Catalogue(Listed(columns, {}), paths, spans)


def _of_folder(root: str, names: list[str], class_names: Sequence[str] | None) -> Catalogue:
    if class_names is None:
        splits.require_one(root, splits.of_folders(storage.subfolders(root)))
    found, labels = classes.by_subfolders(root, names, names, class_names, is_video)
    made = _listed({"file_name": strings(names), **labels}, [storage.join(root, n) for n in names])
    made.source.class_names = found
    return made


def _path_columns(columns: Example) -> list[str]:
    texts = {k: v for k, v in columns.items() if v.dtype == tf.string and v.shape.rank == 1}
    firsts = {
        key: storage.as_path(os.fsdecode(b"".join(v[:1].numpy()))) for key, v in texts.items()
    }
    return [key for key, first in firsts.items() if is_video(first)]


def _of_table(rows: Any) -> Catalogue:
    table = arrow.read(rows)
    columns, root = dict(table.columns), os.path.dirname(table.paths[0]) if table.paths else ""
    found = ["file_name"] if "file_name" in columns else _path_columns(columns)
    if len(found) != 1 or columns[found[0]].dtype != tf.string:
        raise ValueError(
            f'{table.name}: name its column of paths "file_name". It has: {", ".join(columns)}.'
        )
    names = [os.fsdecode(name).replace("\\", "/") for name in columns.pop(found[0]).numpy()]
    paths = [storage.as_path(n) if storage.is_url(n) else storage.join(root, n) for n in names]

    def seconds(word: str) -> np.ndarray:
        keys = [k for k in columns if re.fullmatch(rf"(?i){word}[_ ]?(time|s|secs?|seconds)?", k)]
        if len(keys) > 1 or any(
            columns[k].dtype == tf.string or columns[k].shape.rank != 1 for k in keys
        ):
            raise ValueError(f"{table.name}: {' and '.join(keys)} must be one column of seconds.")
        # By way of its digits, a float32 gives back the time that was written.
        return (
            columns[keys[0]].numpy().astype(str).astype(float)
            if keys
            else np.full(len(names), np.nan)
        )

    spans = np.column_stack([seconds("start"), seconds("end")])
    for row in np.flatnonzero((spans[:, 0] < 0) | (spans[:, 1] <= np.nan_to_num(spans[:, 0]))):
        raise ValueError(f"{table.name}, record {row}: {spans[row].tolist()} is no span of time.")
    shown = strings(storage.as_path(name) if storage.is_url(name) else name for name in names)
    made = _listed(columns | {"file_name": shown}, paths, spans)
    made.source.class_names = table.class_names
    return made
