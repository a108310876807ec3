"""MindSpore's JSON schema: the columns of a file of `tf.train.Example`s."""

import dataclasses
import json
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfext import storage
from tfext.common import arguments

MAX_FILE_BYTES = 2**20
MAX_COLUMNS = 1024
MAX_RANK = 8
_KEYS = ("columns", "numRows", "datasetType")
_COLUMN_KEYS = ("name", "type", "rank", "shape", "encoding", "default", "t_impl")
TYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64", "string"),
)


@dataclasses.dataclass(frozen=True)
class Column:
    name: str
    dtype: tf.DType
    shape: tuple[int, ...]  # -1 where the length varies.
    raw: bool = False  # Stored as one string of little-endian values.
    default: Any = None  # For a record that lacks it. A column of varying length is then empty.

    @property
    def shape_key(self) -> str | None:
        """The feature that holds each record's shape, where the values alone do not tell it."""
        return f"{self.name}/shape" if self.raw and self.shape.count(-1) > 1 else None


class Schema:
    """Column names, types and shapes: from a JSON file or a dict, or added one by one."""

    def __init__(
        self, schema_file: str | os.PathLike[str] | Mapping[str, Any] | None = None
    ) -> None:
        self.num_rows = 0  # A cap on the rows that are read; 0 for none.
        self.columns: dict[str, Column] = {}
        if isinstance(schema_file, Mapping):
            self._parse(schema_file)
        elif schema_file is not None:
            path = arguments.path("schema", schema_file)
            try:
                self._parse(_read_json(path))
            except (TypeError, ValueError) as error:
                raise ValueError(f"{path}: {error}") from None

    def add_column(self, name: str, de_type: Any, shape: Sequence[int] | None = None) -> None:
        """Adds a column. `de_type` is a name or a dtype. Without a shape it is a vector."""
        self._add(name, {"type": de_type, "shape": shape})

    def to_json(self) -> str:
        columns = {
            column.name: {
                "type": column.dtype.name,
                "rank": len(column.shape),
                "shape": column.shape,
            }
            | ({"encoding": "raw"} if column.raw else {})
            | ({} if column.default is None else {"default": column.default})
            for column in self.columns.values()
        }
        return json.dumps(
            {"datasetType": "TF", "numRows": self.num_rows, "columns": columns}, indent=2
        )

    def __repr__(self) -> str:
        return f"<tfext.Schema of {', '.join(self.columns)}>"

    def _parse(self, description: Any) -> None:
        if isinstance(description, Mapping):
            is_features = description and all(map(_is_feature, description.values()))
            description = {"columns": description} if is_features else _spelled(description, _KEYS)
        if not isinstance(description, Mapping) or not description.get("columns"):
            raise ValueError('a schema is an object with "columns", and this one has none.')
        self.num_rows = arguments.integer("numRows", description.get("numRows") or 0, 0, 2**63 - 1)
        columns = description["columns"]
        if isinstance(columns, Mapping):
            for name, entry in columns.items():
                self._add(name, entry)
        elif isinstance(columns, list | tuple):
            for entry in columns:
                named = _spelled(entry, _COLUMN_KEYS) if isinstance(entry, Mapping) else {}
                self._add(named.get("name"), named or entry)
        else:
            raise TypeError(f'"columns" must be an object or a list, not {columns!r}.')

    def _add(self, name: Any, entry: Any) -> None:
        if not arguments.text("a column's name", name) or name in self.columns:
            raise ValueError(f'the column name "{name}" is empty or comes twice.')
        if len(self.columns) == MAX_COLUMNS:
            raise ValueError(f"a schema may have {MAX_COLUMNS} columns at most.")
        try:
            entry = _described(entry) if _is_feature(entry) else entry
            if not isinstance(entry, Mapping):
                raise TypeError(f'expected an object with a "type", not {entry!r}.')
            entry = _spelled(entry, _COLUMN_KEYS)
            dtype = _dtype(entry.get("type"))
            raw = (
                arguments.one_of("encoding", entry.get("encoding", "list"), ("list", "raw"))
                == "raw"
            )
            if raw and dtype == tf.string:
                raise ValueError("strings cannot be raw.")
            self.columns[name] = Column(name, dtype, _shape(entry, raw), raw, entry.get("default"))
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f'column "{name}": {error}') from None


def _spelled(entry: Mapping[str, Any], known: tuple[str, ...]) -> dict[str, Any]:
    """With its keys as they are `known`, whatever their case. Any other is an error."""
    spelling = {key.lower().replace("_", ""): key for key in known}
    entry = {spelling.get(str(key).lower().replace("_", ""), key): v for key, v in entry.items()}
    for key in (key for key in entry if key not in known):
        raise ValueError(f'"{key}" means nothing in a schema, which takes: {", ".join(known)}.')
    return entry


def _is_feature(entry: Any) -> bool:
    return isinstance(
        entry, tf.io.FixedLenFeature | tf.io.FixedLenSequenceFeature | tf.io.VarLenFeature
    )


def _described(feature: Any) -> dict[str, Any]:
    shape = tf.TensorShape(getattr(feature, "shape", [])).as_list()
    if not isinstance(feature, tf.io.FixedLenFeature):
        return {"type": feature.dtype, "shape": [-1, *shape], "default": []}
    default = feature.default_value
    if default is not None:
        default = [v.decode() if isinstance(v, bytes) else v for v in np.ravel(default).tolist()]
    return {"type": feature.dtype, "shape": shape, "default": default}


def _dtype(given: Any) -> tf.DType:
    if not isinstance(given, str) and isinstance(given, tf.DType | np.dtype | type):
        given = tf.as_dtype(given).name
    name = arguments.text("type", given).strip().lower()
    return tf.as_dtype(arguments.one_of("type", name, TYPES))


def _shape(entry: Mapping[str, Any], raw: bool) -> tuple[int, ...]:
    shape = entry.get("shape")
    if shape is None:
        rank = arguments.integer("rank", entry.get("rank", 1), 0, MAX_RANK)
        if rank > 1:
            raise ValueError(f"rank {rank} needs a shape.")
        return (-1,) * rank
    if not isinstance(shape, list | tuple) or len(shape) > MAX_RANK:
        raise ValueError(f"shape must be a list of at most {MAX_RANK} lengths, not {shape!r}.")
    lengths = tuple(arguments.integer("each length in shape", n, -1, 2**31 - 1) for n in shape)
    if 0 in lengths or (lengths.count(-1) > 1 and not raw):
        raise ValueError(f"shape {shape} must have positive lengths, and one -1 at most.")
    if abs(math.prod(lengths)) >= 2**31:
        raise ValueError(f"shape {shape} has more values than a record can hold.")
    return lengths


def _read_json(path: str) -> Any:
    if not storage.exists(path) or storage.is_folder(path):
        raise ValueError("there is no such schema file.")
    if storage.stat(path).stamp.size > MAX_FILE_BYTES:
        raise ValueError(f"too large for a schema; the limit is {MAX_FILE_BYTES:,} bytes.")
    try:
        return json.loads(
            storage.as_text(storage.read(path), "it"),
            object_pairs_hook=_without_duplicates,
            parse_float=_number,
        )
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"not valid JSON: {error}.") from None


def _number(text: str) -> float:
    """Some tools write every number with a point."""
    value = float(text)
    return int(value) if value.is_integer() else value


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in pairs:
        if key in result:
            raise ValueError(f'the key "{key}" comes twice.')
        result[key] = value
    return result
