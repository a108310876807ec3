"""Reads a table through Arrow, into memory but for its columns of files' bytes."""

import contextlib
import dataclasses
import json
import os
import re
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute
import pyarrow.json
import tensorflow as tf

from tfext import storage
from tfext.common import arguments
from tfext.sources import shards
from tfext.sources.table import delimited
from tfext.sources.table.blobs import Blobs, holds_files
from tfext.storage import parquet

EXTENSIONS = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet")
_PARQUET = re.compile(r"(?i)\.parquet(-\d+-of-\d+)?$")


@dataclasses.dataclass
class Contents:
    name: str  # For errors.
    columns: dict[str, Any]
    paths: Sequence[str] = ()
    class_names: list[str] = dataclasses.field(default_factory=list)
    blobs: Blobs | None = None


def read(rows: Any, path_columns: Collection[str] = ()) -> Contents:
    contents = _from_dict(rows) if isinstance(rows, Mapping) else _from_files(rows, path_columns)
    columns = contents.columns
    for wanted in path_columns:
        name = next(
            (n for n in (wanted, *columns) if n in columns and n.lower() == wanted.lower()), None
        )
        if name is None or columns[name].dtype != tf.string or columns[name].shape.rank != 1:
            raise ValueError(
                f'{contents.name}: it has no column "{wanted}" of paths. Its columns: '
                f"{', '.join(columns)}."
            )
        paths = columns[wanted] = columns.pop(name)
        if tf.reduce_any(tf.strings.regex_full_match(paths, r"\C*\\\C*")):  # From Windows.
            columns[wanted] = tf.strings.regex_replace(paths, r"\\", "/")
    pa.default_memory_pool().release_unused()
    return contents


def _from_dict(columns: Mapping[str, Any]) -> Contents:
    def tensor(key: str, values: Any) -> Any:
        if tf.is_tensor(values):
            return values
        if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
            return tf.constant(values)
        values = [os.fspath(v) if isinstance(v, os.PathLike) else v for v in values]
        array = pa.array([v.tolist() if isinstance(v, np.ndarray) else v for v in values])
        return _tensor(array, f'the column "{key}"', narrows=True)

    with _blaming("the table"):
        tensors = {
            arguments.text("each key", key): tensor(key, each) for key, each in columns.items()
        }
    lengths = {key: value.shape[0] if value.shape.rank else None for key, value in tensors.items()}
    if len(set(lengths.values())) != 1 or None in lengths.values():
        raise ValueError(f"A table needs columns of one length, not {lengths}.")
    return Contents("the table", tensors)


def _from_files(rows: Any, path_columns: Collection[str]) -> Contents:
    given = arguments.paths("rows", rows)
    paths = shards.expand(given)
    if path_columns and len(set(map(os.path.dirname, paths))) > 1:
        raise ValueError("With files=, a table's files must share a folder.")
    contents = Contents(given[0], {}, paths)

    def part(path: str) -> tuple[Any, list[str], storage.Stat]:
        with _blaming(path):
            stat = storage.stat(path)
            if _PARQUET.search(path):
                return *_parquet(path, stat.stamp, contents), stat
            return _text_table(path, path_columns), [], stat

    parts, heavy, stats = zip(*storage.overlapped(part, paths))
    for path, keys in zip(paths, heavy):
        for key in set(keys) ^ set(heavy[0]):
            raise ValueError(f'Of {paths[0]} and {path}, only one has the column "{key}".')
    contents.blobs = Blobs(paths, stats, heavy[0]) if heavy[0] else None
    with _blaming(given[0]):
        table = pa.concat_tables(parts, promote_options="permissive")
        while any(pa.types.is_struct(field.type) for field in table.schema):
            table = _flattened(table)
        narrows = not _PARQUET.search(paths[0])
        for key in table.column_names:
            contents.columns[key] = _tensor(table[key], f'{given[0]}: the column "{key}"', narrows)
    return contents


def _flattened(table: Any) -> Any:
    columns: dict[str, Any] = {}
    for field, column in zip(table.schema, table.columns):
        is_struct = pa.types.is_struct(field.type)
        inner = zip(field.type, column.flatten()) if is_struct else ()
        columns |= (
            {f"{field.name}/{f.name}": c for f, c in inner} if is_struct else {field.name: column}
        )
    return pa.table(columns)


def _text_table(path: str, path_columns: Collection[str]) -> Any:
    if path.lower().endswith((".jsonl", ".ndjson", ".json")):
        data = storage.read_text(path).encode()
        table = pa.json.read_json(pa.BufferReader(data))
        dates = pa.schema(
            [(f.name, pa.string()) for f in table.schema if pa.types.is_timestamp(f.type)]
        )
        options = pa.json.ParseOptions(explicit_schema=dates)
        return (
            pa.json.read_json(pa.BufferReader(data), parse_options=options) if len(dates) else table
        )
    if not path.lower().endswith((".csv", ".tsv", ".txt")):
        raise ValueError(f"not a table. Save it as one of {', '.join(EXTENSIONS)}.")
    return delimited.read(path, path_columns)


def _parquet(path: str, stamp: storage.Stamp, contents: Contents) -> tuple[Any, list[str]]:
    """Its light columns, and the names of the others."""
    file = parquet.opened(path, stamp, whole_columns=True)
    schema = file.schema_arrow
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    label = described.get("info", {}).get("features", {}).get("label", {})
    contents.class_names = label.get("names", []) if isinstance(label, dict) else []
    heavy = [field.name for field in schema if holds_files(field.type)]
    return file.read([name for name in schema.names if name not in heavy]), heavy


def _tensor(column: Any, subject: str, narrows: bool) -> Any:
    """An empty cell is "", NaN, -1 or an empty list. `narrows` takes floats to float32."""
    kind, types = column.type, pa.types
    if types.is_dictionary(kind):
        return _tensor(column.cast(kind.value_type), subject, narrows)
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        lengths = np.array(pa.compute.list_value_length(column).fill_null(0).to_numpy(), np.int64)
        values = _tensor(pa.compute.list_flatten(column), subject, narrows)
        if len(set(lengths.tolist())) == 1 and lengths[0] and isinstance(values, tf.Tensor):
            return tf.reshape(values, [len(lengths), lengths[0], *values.shape[1:]])
        return tf.RaggedTensor.from_row_lengths(values, lengths)
    if types.is_floating(kind):
        return tf.constant(np.asarray(column, np.float32 if narrows else None))
    if types.is_integer(kind) or types.is_boolean(kind):
        if column.null_count:
            warnings.warn(
                f"{subject} has {column.null_count:,} empty cells, read as -1.", stacklevel=1
            )
            column = column.cast(pa.int64()).fill_null(-1)
        return tf.constant(np.asarray(column))
    if types.is_nested(kind):
        raise ValueError(f"{subject} is of the type {kind}, which has no form as a tensor.")
    texts = (column if "binary" in str(kind) else column.cast(pa.large_string())).fill_null("")
    return tf.constant(texts.cast(pa.large_binary()).to_numpy(zero_copy_only=False), tf.string)


@contextlib.contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, pa.ArrowException) as error:
        raise ValueError(str(error) if name in str(error) else f"{name}: {error}") from None
