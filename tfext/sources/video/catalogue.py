"""Lists the videos that a path stands for: files, a folder, tar files or a table."""

import itertools
import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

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
from tfext.sources.video_formats import EXTENSIONS, is_video

CONTENT_KEY = "video"  # The field with a video's bytes, for videos in tar files.
_TABLE_EXTENSIONS = (*arrow.EXTENSIONS, ".json")
_TAR_MEMBERS_TO_INSPECT = 32


class Catalogue(NamedTuple):
    """A list of videos.

    Attributes:
      source: A record for each video, with its name, label or other fields.
      paths: The path of each video. It is empty if the source gives their bytes as `CONTENT_KEY`.
      spans: The start and end of the part of each video to use, in seconds. NaN means no limit.
    """

    source: Source
    paths: Sequence[str]
    spans: np.ndarray


def file_holds_videos(path: str) -> bool:
    """Returns whether a file is a video, a tar file of videos, or a table of their paths."""
    if is_tar(path):
        arrays = members.TAR.index(shards.expand([path], is_tar)[0]).arrays
        bounds = arrays["name_bounds"][: _TAR_MEMBERS_TO_INSPECT + 1]
        names = (arrays["names"][start:end].tobytes() for start, end in itertools.pairwise(bounds))
        return any(is_video(os.fsdecode(name)) for name in names)
    if path.lower().endswith(_TABLE_EXTENSIONS):
        return bool(_find_path_columns(arrow.read(path).columns))
    return is_video(path)


def list_videos(path: arrow.TableInput, class_names: Sequence[str] | None) -> Catalogue:
    """Takes these arguments of `Videos`, and returns its videos without opening any of them."""
    if isinstance(path, Mapping):
        return _list_table(path)
    paths = arguments.paths("path", path)
    first = paths[0]
    if len(paths) == 1 and storage.is_folder(first):
        names = list(filter(is_video, storage.below(first)))
        if names:
            return _list_folder(first, names, class_names)
        if any(map(is_tar, storage.children(first))):
            return _list_tars(paths)
        raise ValueError(f"{first}: there is no video (such as .mp4) or tar file in it.")
    if storage.file_name(first).lower().endswith(_TABLE_EXTENSIONS):
        return _list_table(paths)
    if is_tar(storage.file_name(first)):
        return _list_tars(paths)
    files = storage.expand(paths, is_video)
    source = Listed({"file_name": strings(map(storage.file_name, files))}, {})
    return Catalogue(source, files, _unlimited_spans(len(files)))


def _unlimited_spans(count: int) -> np.ndarray:
    return np.full([count, 2], np.nan)


def _list_tars(paths: Sequence[str]) -> Catalogue:
    source = Tar(paths, fields={CONTENT_KEY: EXTENSIONS})
    return Catalogue(source, (), _unlimited_spans(len(source)))


def _list_folder(root: str, names: list[str], class_names: Sequence[str] | None) -> Catalogue:
    if class_names is None:
        splits.require_one(root, splits.find_split_folders(storage.subfolders(root)))
    class_names, labels = classes.label_by_subfolder(root, names, names, class_names, is_video)
    source = Listed({"file_name": strings(names), **labels}, {})
    source.class_names = class_names
    paths = [storage.join(root, name) for name in names]
    return Catalogue(source, paths, _unlimited_spans(len(paths)))


def _find_path_columns(columns: Example) -> list[str]:
    """Returns the columns whose first cell is the name of a video."""
    keys = []
    for key, column in columns.items():
        if column.dtype == tf.string and column.shape.rank == 1:
            first_cell = os.fsdecode(b"".join(column[:1].numpy()))  # Empty if there are no rows.
            if is_video(storage.as_path(first_cell)):
                keys.append(key)
    return keys


def _list_table(rows: arrow.TableInput) -> Catalogue:
    table = arrow.read(rows)
    columns = dict(table.columns)
    path_keys = ["file_name"] if "file_name" in columns else _find_path_columns(columns)
    if len(path_keys) != 1 or columns[path_keys[0]].dtype != tf.string:
        raise ValueError(
            f'{table.name}: name its column of paths "file_name". It has: {", ".join(columns)}.'
        )

    names = []
    paths = []
    for cell in columns.pop(path_keys[0]).numpy():
        name = os.fsdecode(cell).replace("\\", "/")
        if storage.is_url(name):
            name = storage.as_path(name)  # So that a URL's secrets stay out of `file_name`.
            paths.append(name)
        else:
            paths.append(storage.join(table.folder, name))
        names.append(name)

    starts = _read_seconds("start", columns, len(names), table.name)
    ends = _read_seconds("end", columns, len(names), table.name)
    spans = np.column_stack([starts, ends])
    invalid_rows = np.flatnonzero((starts < 0) | (ends <= np.nan_to_num(starts)))
    if len(invalid_rows):
        row = invalid_rows[0]
        raise ValueError(f"{table.name}, record {row}: {spans[row].tolist()} is no span of time.")

    source = Listed(columns | {"file_name": strings(names)}, {})
    source.class_names = table.class_names
    return Catalogue(source, paths, spans)


def _read_seconds(word: str, columns: Example, num_rows: int, table_name: str) -> np.ndarray:
    """Returns the column with a name such as "start" or "start_time", or NaNs if there is none."""
    pattern = rf"(?i){word}[_ ]?(time|s|secs?|seconds)?"
    keys = [key for key in columns if re.fullmatch(pattern, key)]
    if not keys:
        return np.full(num_rows, np.nan)
    column = columns[keys[0]]
    if len(keys) > 1 or column.dtype == tf.string or column.shape.rank != 1:
        raise ValueError(f"{table_name}: {' and '.join(keys)} must be one column of seconds.")
    # By way of its digits, a float32 gives back the time that was written.
    return column.numpy().astype(str).astype(float)
