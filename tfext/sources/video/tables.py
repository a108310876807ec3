"""Reads a table of videos: one with a header, or a list of paths and labels without one."""

import dataclasses
import os
import re
from collections.abc import Mapping, Sequence

import tensorflow as tf

from tfext import storage
from tfext.common import arguments
from tfext.sources import shards, video_formats
from tfext.sources.listed import ABSOLUTE, strings
from tfext.sources.reading import unfinished
from tfext.sources.table import arrow
from tfext.sources.table.delimited import Dialect
from tfext.sources.table.rows import Table
from tfext.storage.paths import SECRETS

VIDEO_KEY = "video"  # How a user names the videos in a table's `files`, or a column of their bytes.
FILE_KEY = unfinished("video file")  # No column of the user's has this name.

_TEXT_EXTENSIONS = (".csv", ".tsv", ".txt")
_TABLE_EXTENSIONS = (*arrow.EXTENSIONS, *_TEXT_EXTENSIONS, ".json")
_VIDEO_EXTENSION = "|".join(map(re.escape, video_formats.EXTENSIONS))
# The start of a text whose first cell is a video's path, which no header has.
_FIRST_ROW = re.compile(
    rf'(?i)\s*(?:"[^"\r\n]*|[^"\t,;|\r\n]*?)(?:{_VIDEO_EXTENSION})"?'
    r"(?: *(?P<delimiter>[\t,;|])|(?P<space> +)\S| *(?:[\r\n]|\Z))"
)
_PATH_AND_LABEL = re.compile(rf"(?i)(.*(?:{_VIDEO_EXTENSION}))\s+(-?[0-9]{{1,18}})")
# Errors of the table reader that name one of these ask for an argument of `Table`.
_TABLE_ARGUMENT = re.compile(r"\b(header|delimiter|quoting|fill|columns)=")
_TABLE_ADVICE = "Videos takes a tfext.Table(path, ...) with such arguments."


class VideoTable(Table):
    """A `Table` in which the column of videos' paths names the files of `FILE_KEY`.

    That column becomes `file_name`. A Parquet table may hold the videos' bytes instead.
    """

    never_throws = True

    def __init__(self, rows: arrow.TableInput | Table) -> None:
        if isinstance(rows, Table):
            table = rows._table  # noqa: SLF001
            files = dict(rows._path_columns)  # noqa: SLF001
        else:
            table = _read(rows)
            files = {}
        if not (table.blobs and VIDEO_KEY in table.blobs.keys):
            table = dataclasses.replace(table, columns=dict(table.columns))
            column = files.pop(VIDEO_KEY, None) or _choose_path_column(table)
            arrow.normalize_path_column(table, column)
            is_shared = column in files.values()
            paths = table.columns[column] if is_shared else table.columns.pop(column)
            _require_one_folder(table, paths)
            table.columns.setdefault("file_name", tf.strings.regex_replace(paths, SECRETS, r"\1\2"))
            table.columns[FILE_KEY] = paths
            files = {FILE_KEY: FILE_KEY, **files}
        self._set_table(table, files)

    def __repr__(self) -> str:
        return self._table.name  # Messages about spans start with it.


def is_table(name: str) -> bool:
    """Returns whether a file's name is that of a table or a list."""
    return name.lower().endswith(_TABLE_EXTENSIONS)


def lists_videos(path: str) -> bool:
    """Returns whether a table has a column of videos' paths."""
    return bool(_match_first_row(path) or _find_path_columns(arrow.read(path)))


def _read(rows: arrow.TableInput) -> arrow.LoadedTable:
    if isinstance(rows, Mapping):
        return arrow.read(rows)
    try:
        return _read_files(arguments.paths("path", rows))
    except ValueError as error:
        if _TABLE_ARGUMENT.search(str(error)):
            raise ValueError(f"{error} {_TABLE_ADVICE}") from None
        raise


def _read_files(paths: Sequence[str]) -> arrow.LoadedTable:
    """Without a header, the columns are the path and perhaps the label."""

    def read(dialect: Dialect) -> arrow.LoadedTable:
        return arrow.read(paths, options=arrow.TableOptions(dialect=dialect))

    first_row = _match_first_row(shards.expand(paths)[0])
    if not first_row:
        return arrow.read(paths)
    if first_row["delimiter"]:
        return read(Dialect(["file_name", "label"], first_row["delimiter"]))
    if first_row["space"]:  # A path may have spaces too, so each line is read as one cell.
        return _split_lines(read(Dialect(["file_name"], quoting=False)))
    return read(Dialect(["file_name"]))


def _match_first_row(path: str) -> re.Match[str] | None:
    is_text = path.lower().endswith(_TEXT_EXTENSIONS)
    return _FIRST_ROW.match(storage.start_of(path)) if is_text else None


def _split_lines(table: arrow.LoadedTable) -> arrow.LoadedTable:
    """Splits "path label" lines, as MMAction2, PyTorchVideo and UCF101 have them."""
    names = []
    labels = []
    for line in map(os.fsdecode, table.columns["file_name"].numpy()):
        match = _PATH_AND_LABEL.fullmatch(line)
        if not match:
            raise ValueError(
                f"{table.name}: the line {line[:200]!r} is not a video's path and one whole "
                "number. For other columns, give delimiter=' ' and their names as header=."
            )
        names.append(match[1])
        labels.append(int(match[2]))
    columns = {"file_name": strings(names), "label": tf.constant(labels, tf.int64)}
    return dataclasses.replace(table, columns=columns)


def _choose_path_column(table: arrow.LoadedTable) -> str:
    if any(column.shape[0] == 0 for column in table.columns.values()):
        raise ValueError(f"{table.name}: it has no rows, so it lists no video.")
    candidates = ["file_name"] if "file_name" in table.columns else _find_path_columns(table)
    if len(candidates) != 1:
        problem = "several columns have" if candidates else "no column has"
        raise ValueError(
            f"{table.name}: {problem} a video's name in the first row. Its columns: "
            f'{", ".join(table.columns)}. Name the column of paths "file_name", or give Videos a '
            'tfext.Table(path, files={"video": column}).'
        )
    return candidates[0]


def _find_path_columns(table: arrow.LoadedTable) -> list[str]:
    """Returns the columns whose first cell is the name of a video."""
    keys = []
    for key, column in table.columns.items():
        if column.dtype == tf.string and column.shape.rank == 1:
            first_cell = os.fsdecode(b"".join(column[:1].numpy()))  # Empty if there are no rows.
            if video_formats.is_video(storage.as_path(first_cell)):
                keys.append(key)
    return keys


def _require_one_folder(table: arrow.LoadedTable, paths: tf.Tensor) -> None:
    """Raises if relative paths have no single folder to start from."""
    folders = set(map(os.path.dirname, table.paths))
    if len(folders) > 1 and not tf.reduce_all(tf.strings.regex_full_match(paths, ABSOLUTE)):
        raise ValueError(
            f"{table.name}: its paths are relative, so the table's files must share a folder."
        )
