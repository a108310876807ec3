"""Reads a table through Arrow. Columns of files' bytes go to the cache, and the rest to memory."""

import contextlib
import dataclasses
import json
import os
import re
import warnings
from collections.abc import Collection, Iterator, Mapping
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute
import pyarrow.json
import pyarrow.parquet
import tensorflow as tf

from tfext.common import arguments, cache, storage
from tfext.sources import delimited, records

EXTENSIONS = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet")
_PARQUET = re.compile(r"(?i)\.parquet(-\d+-of-\d+)?$")
_ROWS_AT_ONCE = 64


@dataclasses.dataclass
class Contents:
    name: str  # For errors.
    columns: dict[str, Any]
    root: str = ""  # Where its relative paths start.
    class_names: list[str] = dataclasses.field(default_factory=list)
    # By key, for each Parquet file: a file of that column's values end to end, and their bounds.
    blobs: dict[str, list[tuple[str, np.ndarray]]] = dataclasses.field(default_factory=dict)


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
    given = [
        arguments.path("rows", each)
        for each in (rows if isinstance(rows, list | tuple) else [rows])
    ]
    paths = sorted(path for name in given for path in records.expand(name))
    if not paths or (path_columns and len(set(map(os.path.dirname, paths))) > 1):
        raise ValueError(
            "A table takes at least one file, and with files= they must share a folder."
        )
    contents, parts = Contents(given[0], {}, os.path.dirname(paths[0])), []
    for path in paths:
        with _blaming(path):
            parts.append(_arrow_table(path, path_columns, contents))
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


def _arrow_table(path: str, path_columns: Collection[str], contents: Contents) -> Any:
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
    if not _PARQUET.search(path):
        if not path.lower().endswith((".csv", ".tsv", ".txt")):
            raise ValueError(f"not a table. Save it as one of {', '.join(EXTENSIONS)}.")
        return delimited.read(path, path_columns)

    with storage.open_file(path) as file:
        parquet = pa.parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        schema = parquet.schema_arrow
        described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        label = described.get("info", {}).get("features", {}).get("label", {})
        contents.class_names = label.get("names", []) if isinstance(label, dict) else []
        heavy = [field.name for field in schema if _holds_files(field.type)]
        for key in heavy:
            contents.blobs.setdefault(key, []).append(_spilled(path, parquet, key))
        return parquet.read([name for name in schema.names if name not in heavy])


def _holds_files(kind: Any) -> bool:
    """Bytes, or Hugging Face's {bytes, path}."""
    if pa.types.is_struct(kind):
        return {field.name for field in kind} == {"bytes", "path"}
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def _spilled(path: str, parquet: Any, key: str) -> tuple[str, np.ndarray]:
    """Parquet cannot give one value without its page, so they are copied out once.

    The copy ends in the bounds of the values, and the identity of the Parquet file.
    """
    place, identity = cache.place("columns", os.path.join(path, key)), cache.identity(path)
    ending = 8 * (parquet.metadata.num_rows + 1) + len(identity)

    def write(out: IO[bytes]) -> None:
        bounds = [0]
        for batch in parquet.iter_batches(_ROWS_AT_ONCE, columns=[key], use_threads=False):
            for value in batch[key].to_pylist():
                if isinstance(value, dict):
                    beside = value["path"] and os.path.join(os.path.dirname(path), value["path"])
                    value = value["bytes"] or (beside and storage.read(beside))
                bounds.append(bounds[-1] + out.write(value or b""))
        out.write(np.array(bounds, "<i8").tobytes() + identity)

    for is_last_try in (False, True):
        with contextlib.suppress(OSError), open(place, "rb") as file:
            file.seek(-ending, os.SEEK_END)
            if (end := file.read()).endswith(identity):
                return place, np.frombuffer(end[: -len(identity)], "<i8")
        if not is_last_try:
            cache.keep(place, write)
    raise ValueError(f'its column "{key}" cannot be copied to {os.path.dirname(place)}.')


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
