"""Reads a table of any format into memory through Arrow, as one tensor for each column."""

import bisect
import dataclasses
import itertools
import json
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfext import storage
from tfext.common import arguments
from tfext.engine import fields
from tfext.engine.roles import Role
from tfext.sources import chats, hugging_face, shards
from tfext.sources.table import chat_columns, delimited, json_rows
from tfext.sources.table.blobs import BlobColumns, is_blob_list, is_blob_type
from tfext.sources.table.cells import (
    ArrowColumn,
    ColumnConverter,
    FillValue,
    TableChunk,
    TensorColumn,
    explain_arrow_errors,
    flatten_structs,
)
from tfext.storage import parquet

ColumnValues: TypeAlias = TensorColumn | np.ndarray | Iterable[object]
# One or more paths, or the columns themselves.
TableInput: TypeAlias = (
    str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | Mapping[str, ColumnValues]
)

EXTENSIONS = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet")
_ALWAYS_TEXT = ("text", "file_name")  # Even if every cell of a CSV looks like a number.
_DICT_NAME = "the table"  # How errors name a table that has no file.


@dataclasses.dataclass(frozen=True)
class TableOptions:
    """The arguments of `Table` that say which columns to read, and how."""

    columns: Mapping[str, str | None] | None = None
    fill: FillValue | Mapping[str, FillValue] | None = None
    dialect: delimited.Dialect = dataclasses.field(default_factory=delimited.Dialect)
    allows_path_lists: bool = False
    root: str | None = None  # Where relative paths start, if not at the table's folder.

    def wants(self, key: str) -> bool:
        """Returns whether a column was asked for, or contains or lies within one that was."""
        if self.columns is None:
            return True
        return any(fields.within(key, name) or fields.within(name, key) for name in self.columns)

    def fill_for(self, key: str, default: FillValue | None) -> FillValue | None:
        """Returns the value for a column's empty cells.

        The user's value for this very column overrides `default`, but one for all columns does not.
        """
        if isinstance(self.fill, Mapping):
            return self.fill.get(key, default)
        return self.fill if default is None else default


@dataclasses.dataclass
class LoadedTable:
    """A table that has been read.

    Attributes:
      name: How errors name it.
      columns: A tensor for each column that is held in memory.
      features: What Hugging Face's metadata says of the columns, if the files have any.
      paths: Its files. There are none for a dict.
      blobs: The columns that stay on disk, if there are any.
      root: The folder of the files that its cells name, if that is not its own.
      list_roles: The roles of the columns that were found to be lists of images.
    """

    name: str
    columns: dict[str, TensorColumn]
    features: hugging_face.FeatureSummary
    paths: Sequence[str] = ()
    blobs: BlobColumns | None = None
    root: str | None = None
    list_roles: dict[str, Role] = dataclasses.field(default_factory=dict)

    @property
    def class_names(self) -> list[str]:
        return self.features.class_names

    @property
    def folder(self) -> str:
        """The folder from which relative paths in the cells start."""
        if self.root is not None:
            return self.root
        return os.path.dirname(self.paths[0]) if self.paths else ""


class _TableFile(NamedTuple):
    """One parsed file of a table. Only Parquet has `blob_keys` and Hugging Face's `features`."""

    path: str
    stat: storage.Stat
    chunks: list[TableChunk]
    blob_keys: Sequence[str] = ()
    features: Mapping[str, object] | None = None
    blob_list_keys: Sequence[str] = ()  # Those of `blob_keys` that have a list in each row.


def read(
    rows: TableInput, path_columns: Collection[str] = (), options: TableOptions | None = None
) -> LoadedTable:
    """Reads a table.

    Args:
      rows: A file, a pattern, a folder or a list of them; or a dict of columns.
      path_columns: Columns that must exist and hold paths. Their names match in any case, and
        backslashes in their cells become slashes.
      options: Which columns to read, and how. By default all are read, with inferred types.
    """
    options = options or TableOptions()
    if options.columns is not None:
        columns = {**dict.fromkeys(path_columns), **options.columns}
        options = dataclasses.replace(options, columns=columns)

    if isinstance(rows, Mapping):
        table = _read_dict(rows, options)
    else:
        table = _read_files(arguments.paths("rows", rows), path_columns, options)
    for name in path_columns:
        normalize_path_column(table, name, options.allows_path_lists)
    _require_named_columns(table, options)
    table.root = options.root
    pa.default_memory_pool().release_unused()  # Arrow would keep what the parsers have freed.
    return table


def normalize_path_column(table: LoadedTable, name: str, allows_lists: bool = False) -> None:
    """Gives a column of paths exactly this name, and replaces Windows' backslashes in it."""
    columns = table.columns
    actual_name = name
    if name not in columns:
        actual_name = next((key for key in columns if key.lower() == name.lower()), name)
    paths = columns.get(actual_name)
    if paths is None or paths.dtype != tf.string or not 1 <= paths.shape.rank <= 1 + allows_lists:
        raise ValueError(
            f'{table.name}: it has no column "{name}" of paths. Its columns: {", ".join(columns)}.'
        )
    if tf.reduce_any(tf.strings.regex_full_match(paths, r"\C*\\\C*")):
        paths = tf.strings.regex_replace(paths, r"\\", "/")
    del columns[actual_name]
    columns[name] = paths


def require_one_folder(paths: Sequence[str]) -> None:
    """Raises if a table's files are in several folders, from each of which its paths may start."""
    if len(set(map(os.path.dirname, paths))) > 1:
        raise ValueError(
            "With files=, a table's files must share a folder. So must those of a table that "
            "names images. Or give tfext.Table the folder of the images as root=."
        )


def _require_named_columns(table: LoadedTable, options: TableOptions) -> None:
    """Raises if `columns=` or `fill=` names a column that the table lacks."""
    present = list(table.columns)
    if table.blobs:
        present += table.blobs.keys
    named = list(options.columns or ())
    if isinstance(options.fill, Mapping):
        named += options.fill.keys()
    for name in named:
        if not any(fields.within(key, name) for key in present):
            raise ValueError(f'{table.name}: it has no column "{name}".')


def _read_dict(columns: Mapping[str, ColumnValues], options: TableOptions) -> LoadedTable:
    table = LoadedTable(_DICT_NAME, {}, hugging_face.summarize_features({}))
    for key, values in columns.items():
        if not options.wants(arguments.text("each key", key)):
            continue
        if tf.is_tensor(values):
            table.columns[key] = values
        elif isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
            table.columns[key] = tf.constant(values)
        else:
            with explain_arrow_errors(table.name, key):
                cells = [_to_plain_python(value) for value in values]
                array = chat_columns.from_python(key, cells, chats.has_chat(columns))
            chunk = TableChunk({key: array}, lambda row: f"{table.name}, row {row}", len(array))
            table.columns |= _convert_chunks([chunk], table, (), options)

    lengths = {
        key: column.shape[0] if column.shape.rank else None for key, column in table.columns.items()
    }
    if len(set(lengths.values())) != 1 or None in lengths.values():
        raise ValueError(f"A table needs columns of one length, not {lengths}.")
    return table


def _to_plain_python(value: object) -> object:
    """Converts the cells that Arrow does not accept: paths and arrays."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if isinstance(value, np.ndarray) else value


def _read_files(
    names: Sequence[str], path_columns: Collection[str], options: TableOptions
) -> LoadedTable:
    paths = shards.expand(names)
    if path_columns and options.root is None:
        require_one_folder(paths)
    files = storage.overlapped(lambda path: _parse_file(path, path_columns, options), paths)

    _require_same_columns(files, options)
    if not any(_column_names(file, options) for file in files):
        raise ValueError(f"{names[0]}: the table is empty, or has none of the columns asked for.")

    features = _shared_features(files)
    table = LoadedTable(names[0], {}, features, paths)
    if files[0].blob_keys:
        stats = [file.stat for file in files]
        keys, list_keys = files[0].blob_keys, files[0].blob_list_keys
        table.blobs = BlobColumns(paths, stats, keys, list_keys, options.root)
    chunks = [chunk for file in files for chunk in file.chunks]
    table.columns = _convert_chunks(chunks, table, path_columns, options)
    return table


def _parse_file(path: str, path_columns: Collection[str], options: TableOptions) -> _TableFile:
    with explain_arrow_errors(path):
        stat = storage.stat(path)
        extension = shards.extension(path)
        if extension == ".parquet":
            return _parse_parquet(path, stat, options)
        if extension in (".jsonl", ".ndjson", ".json"):
            return _TableFile(path, stat, list(json_rows.read(path, options.wants)))
        if extension in (".csv", ".tsv", ".txt"):
            expected_names = [*path_columns, *(options.columns or ())]
            return _TableFile(path, stat, [delimited.read(path, options.dialect, expected_names)])
    raise ValueError(f"{path}: not a table. Save it as one of {', '.join(EXTENSIONS)}.")


def _parse_parquet(path: str, stat: storage.Stat, options: TableOptions) -> _TableFile:
    """Reads the wanted columns, except for those of file contents, which it only lists."""
    if not stat.stamp.version:
        parquet.forget_footers()
    file = parquet.opened(path, stat.stamp, whole_columns=True)
    schema = file.schema_arrow
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    all_features = metadata.get("info", {}).get("features", {})
    features = {key: feature for key, feature in all_features.items() if options.wants(key)}

    wanted = [field for field in schema if options.wants(field.name)]
    image_keys = chats.IMAGE_KEYS if chats.has_chat(schema.names) else ["images"]
    list_keys = [f.name for f in wanted if f.name in image_keys and is_blob_list(f.type)]
    blob_keys = [field.name for field in wanted if is_blob_type(field.type)] + list_keys
    table = file.read([field.name for field in wanted if field.name not in blob_keys])
    chunk = TableChunk(
        columns=dict(zip(table.column_names, table.columns)),
        locate_row=lambda row: f"{path}, row {row}",
        num_rows=file.metadata.num_rows,
        has_schema=True,
    )
    return _TableFile(path, stat, [chunk], blob_keys, features, list_keys)


def _column_names(file: _TableFile, options: TableOptions) -> set[str]:
    in_memory = {key for chunk in file.chunks for key in chunk.columns if options.wants(key)}
    return in_memory.union(file.blob_keys)


def _require_same_columns(files: Sequence[_TableFile], options: TableOptions) -> None:
    first = files[0]
    first_names = _column_names(first, options)
    for file in files[1:]:
        names = _column_names(file, options)
        unshared = set(file.blob_keys) ^ set(first.blob_keys)
        unshared |= set(file.blob_list_keys) ^ set(first.blob_list_keys)
        has_chats = chats.has_chat(names) and chats.has_chat(first_names)
        optional = {*chats.IMAGE_KEYS, *chats.SIDE_KEYS} if has_chats else set()
        if names and first_names:  # An empty JSONL file has no columns, and agrees with any file.
            unshared |= (names ^ first_names) - optional
        if not unshared:
            continue
        key = min(unshared)
        advice = "Name the shared ones with columns=."
        if has_chats:  # That could leave out a part of the chats.
            advice = "Open each as a Table of its own, and join them with tfext.Mix."
        raise ValueError(
            f'Of {first.path} and {file.path}, only one has the column "{key}". {advice}'
        )


def _shared_features(files: Sequence[_TableFile]) -> hugging_face.FeatureSummary:
    """Returns what Hugging Face's metadata says. Raises if the files differ in their classes."""
    described = [(file.path, file.features) for file in files if file.features]
    if not described:
        return hugging_face.summarize_features({})
    first_path, first_features = described[0]
    first = hugging_face.summarize_features(first_features)
    for path, features in described[1:]:
        names_by_key = hugging_face.summarize_features(features).names_by_key
        for key in sorted({*first.names_by_key, *names_by_key}):
            expected, found = first.names_by_key.get(key), names_by_key.get(key)
            if found != expected:
                raise ValueError(
                    f'{path}: the classes of "{key}" are {arguments.short_repr(found)}, but '
                    f"{arguments.short_repr(expected)} in {first_path}. Open each as a Table of "
                    "its own, and join them with tfext.Mix, which matches labels by name."
                )
    return first


def _convert_chunks(
    chunks: list[TableChunk],
    table: LoadedTable,
    path_columns: Collection[str],
    options: TableOptions,
) -> dict[str, TensorColumn]:
    """Joins the chunks' columns and converts them, so that all files get the same types.

    It empties the chunks as it goes, to free each column once it has become a tensor.
    """
    first_rows = [0, *itertools.accumulate(chunk.num_rows for chunk in chunks)]

    def locate_row(row: int) -> str:
        index = bisect.bisect_right(first_rows, row) - 1
        return chunks[index].locate_row(row - first_rows[index])

    def make_converter(key: str) -> ColumnConverter:
        dtype = (options.columns or {}).get(key)
        if not dtype and chunks[0].is_text and (key in _ALWAYS_TEXT or key in path_columns):
            dtype = "string"
        default_fill = hugging_face.NO_LABEL if key in table.features.names_by_key else None
        fill = options.fill_for(key, default_fill)
        is_fill_named = isinstance(options.fill, Mapping) and key in options.fill
        return ColumnConverter(key, locate_row, dtype, fill, is_fill_named)

    is_text = all(chunk.is_text for chunk in chunks)
    has_decimal_commas = any(chunk.has_decimal_commas for chunk in chunks)
    names = dict.fromkeys(name for chunk in chunks for name in chunk.columns)
    has_chat = chats.has_chat(names)
    tensors = {}
    for name in filter(options.wants, names):
        with explain_arrow_errors(table.name, name):
            for key, values in flatten_structs(name, _pop_column(chunks, name, has_chat)):
                if not options.wants(key):
                    continue
                converter = make_converter(key)
                if is_text:
                    values = converter.parse_text(values, has_decimal_commas)
                tensors[key] = converter.to_tensor(values, try_float32=not chunks[0].has_schema)
    return tensors


def _pop_column(chunks: list[TableChunk], name: str, has_chat: bool) -> ArrowColumn:
    """Takes a column out of every chunk and joins the pieces. A missing piece is empty cells."""
    pieces = [chunk.columns.pop(name, pa.nulls(chunk.num_rows)) for chunk in chunks]
    pieces = chat_columns.unify(name, pieces, has_chat)
    # Arrow finds a common type for tables, but not for bare arrays.
    tables = [pa.table({"": piece}) for piece in pieces]
    return pa.concat_tables(tables, promote_options="permissive")[0]
