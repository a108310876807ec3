"""`Schema`: the columns of a file of `tf.train.Example`s, in MindSpore's JSON format."""

import dataclasses
import json
import math
import os
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from tfext import storage
from tfext.common import arguments

MAX_FILE_BYTES = 2**20
MAX_COLUMNS = 1024
MAX_RANK = 8
TYPES = (
    "bool",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "string",
)
_SCHEMA_KEYS = ("columns", "numRows", "datasetType")
_COLUMN_KEYS = ("name", "type", "rank", "shape", "encoding", "default", "t_impl")
_FEATURE_TYPES = (tf.io.FixedLenFeature, tf.io.FixedLenSequenceFeature, tf.io.VarLenFeature)


@dataclasses.dataclass(frozen=True)
class SchemaColumn:
    """One column of a schema.

    Attributes:
      name: The name of its feature, and the key of its field.
      dtype: The type of its field.
      shape: The shape of its field, with -1 where the length varies.
      raw: Whether it is stored as one string of little-endian values.
      default: The value for a record that lacks the feature, or None if every record must have
        it. With any default, a column of varying length is empty in such a record.
    """

    name: str
    dtype: tf.DType
    shape: tuple[int, ...]
    raw: bool = False
    default: float | str | list[float] | list[str] | None = None

    @property
    def shape_key(self) -> str | None:
        """The feature that holds each record's shape, if the number of values cannot tell it."""
        return f"{self.name}/shape" if self.raw and self.shape.count(-1) > 1 else None


class Schema:
    """The names, types and shapes of the features in TFRecord files, for `Records`.

    Example:
      >>> import tfext
      >>> schema = tfext.Schema({"columns": {"label": {"type": "int32", "shape": []}}})
      >>> schema.add_column("points", "float32", [-1, 2])
      >>> list(schema.columns)
      ['label', 'points']

    Args:
      schema_file: The path of a JSON file in MindSpore's format, a dict of the same form, or a dict
        of features as `tf.io.parse_example` takes them. None gives an empty schema.

    Attributes:
      columns: The columns by name.
      num_rows: The most records to read, or 0 for all.

    **The format.** `columns` is an object with an entry for each column, or a list of entries that
    each have a `name`. The optional `numRows` limits the number of records, where 0 means all, and
    `num_samples` in `tfext.load` overrides it. A column has these keys:

    - `type`: bool, int8 to int64, uint8 to uint64, float16, bfloat16, float32, float64 or string.
      Bytes that are read as uint8 become a vector.
    - `rank`: 0 for a scalar, or 1 for a vector, which is the default.
    - `shape`: a list of lengths, which overrides `rank`. One of them may be -1, for a length that
      varies.
    - `encoding`: "raw" if the values are stored as one string of little-endian bytes. The shape may
      then have several -1, and the feature `<name>/shape` holds each record's shape.
    - `default`: the value for a record that lacks the feature.

    **Errors and limits.** Keys and types may be in upper or lower case. An unknown key or an
    invalid column is an error at once. A schema may have up to 1 MiB and 1,024 columns, and a
    column up to 8 axes.
    """

    def __init__(
        self, schema_file: str | os.PathLike[str] | Mapping[str, object] | None = None
    ) -> None:
        self.num_rows = 0
        self.columns: dict[str, SchemaColumn] = {}
        if isinstance(schema_file, Mapping):
            self._parse(schema_file)
        elif schema_file is not None:
            path = arguments.path("schema", schema_file)
            try:
                self._parse(_read_json(path))
            except (TypeError, ValueError) as error:
                raise ValueError(f"{path}: {error}") from None

    def add_column(
        self,
        name: str,
        de_type: str | tf.DType | np.dtype | type,
        shape: Sequence[int] | None = None,
    ) -> None:
        """Adds a column.

        Args:
          name: The name of the feature.
          de_type: Its dtype, or the dtype's name.
          shape: Its shape, with -1 for a length that varies. The default is a vector.
        """
        self._add(name, {"type": de_type, "shape": shape})

    def to_json(self) -> str:
        """Returns the schema as the text of a JSON file."""
        columns = {name: _column_to_json(column) for name, column in self.columns.items()}
        return json.dumps(
            {"datasetType": "TF", "numRows": self.num_rows, "columns": columns}, indent=2
        )

    def __repr__(self) -> str:
        return f"<tfext.Schema of {', '.join(self.columns)}>"

    def _parse(self, description: object) -> None:
        schema: Mapping[str, object] = {}
        if isinstance(description, Mapping):
            if all(isinstance(value, _FEATURE_TYPES) for value in description.values()):
                schema = {"columns": description}
            else:
                schema = _normalize_keys(description, _SCHEMA_KEYS)
        columns = schema.get("columns")
        if not columns:
            raise ValueError('a schema is an object with "columns", and this one has none.')
        self.num_rows = arguments.integer("numRows", schema.get("numRows") or 0, 0, tf.int64.max)
        if isinstance(columns, Mapping):
            for name, entry in columns.items():
                self._add(name, entry)
        elif isinstance(columns, list | tuple):
            for entry in columns:
                keys = _normalize_keys(entry, _COLUMN_KEYS) if isinstance(entry, Mapping) else {}
                self._add(keys.get("name"), entry)
        else:
            raise TypeError(f'"columns" must be an object or a list, not {columns!r}.')

    def _add(self, name: object, entry: object) -> None:
        name = arguments.text("a column's name", name)
        if not name or name in self.columns:
            raise ValueError(f'the column name "{name}" is empty or comes twice.')
        if len(self.columns) == MAX_COLUMNS:
            raise ValueError(f"a schema may have {MAX_COLUMNS} columns at most.")
        try:
            self.columns[name] = _parse_column(name, entry)
        except TypeError as error:
            raise TypeError(f'column "{name}": {error}') from None
        except ValueError as error:
            raise ValueError(f'column "{name}": {error}') from None


def _column_to_json(column: SchemaColumn) -> dict[str, object]:
    entry = {"type": column.dtype.name, "rank": len(column.shape), "shape": column.shape}
    if column.raw:
        entry["encoding"] = "raw"
    if column.default is not None:
        entry["default"] = column.default
    return entry


def _parse_column(name: str, entry: object) -> SchemaColumn:
    if isinstance(entry, _FEATURE_TYPES):
        entry = _feature_to_entry(entry)
    if not isinstance(entry, Mapping):
        raise TypeError(f'expected an object with a "type", not {entry!r}.')
    values: Mapping = _normalize_keys(entry, _COLUMN_KEYS)
    dtype = _parse_dtype(values.get("type"))
    encoding = arguments.one_of("encoding", values.get("encoding", "list"), ("list", "raw"))
    raw = encoding == "raw"
    if raw and dtype == tf.string:
        raise ValueError("strings cannot be raw.")
    return SchemaColumn(name, dtype, _parse_shape(values, raw), raw, values.get("default"))


def _normalize_keys(entry: Mapping[str, object], known: tuple[str, ...]) -> dict[str, object]:
    """Spells each key as in `known`, whatever its case and underscores. Any other is an error."""

    def fold(key: object) -> str:
        return str(key).lower().replace("_", "")

    spellings = {fold(key): key for key in known}
    for key in entry:
        if fold(key) not in spellings:
            raise ValueError(f'"{key}" means nothing in a schema, which takes: {", ".join(known)}.')
    return {spellings[fold(key)]: value for key, value in entry.items()}


def _feature_to_entry(
    feature: "tf.io.FixedLenFeature | tf.io.FixedLenSequenceFeature | tf.io.VarLenFeature",
) -> dict[str, object]:
    """Returns a feature of `tf.io.parse_example` as a schema file would describe it."""
    shape = tf.TensorShape(getattr(feature, "shape", [])).as_list()
    if not isinstance(feature, tf.io.FixedLenFeature):
        return {"type": feature.dtype, "shape": [-1, *shape], "default": []}
    default = None
    if feature.default_value is not None:
        values = np.ravel(feature.default_value).tolist()
        default = [value.decode() if isinstance(value, bytes) else value for value in values]
    return {"type": feature.dtype, "shape": shape, "default": default}


def _parse_dtype(given: object) -> tf.DType:
    if isinstance(given, tf.DType | np.dtype | type):
        given = tf.as_dtype(given).name
    name = arguments.text("type", given).strip().lower()
    return tf.as_dtype(arguments.one_of("type", name, TYPES))


def _parse_shape(entry: Mapping[str, object], raw: bool) -> tuple[int, ...]:
    shape = entry.get("shape")
    if shape is None:
        rank = arguments.integer("rank", entry.get("rank", 1), 0, MAX_RANK)
        if rank > 1:
            raise ValueError(f"rank {rank} needs a shape.")
        return (-1,) if rank else ()
    if not isinstance(shape, list | tuple) or len(shape) > MAX_RANK:
        raise ValueError(f"shape must be a list of at most {MAX_RANK} lengths, not {shape!r}.")
    lengths = tuple(
        arguments.integer("each length in shape", length, -1, tf.int32.max) for length in shape
    )
    if 0 in lengths or (lengths.count(-1) > 1 and not raw):
        raise ValueError(f"shape {shape} must have positive lengths, and one -1 at most.")
    if abs(math.prod(lengths)) > tf.int32.max:
        raise ValueError(f"shape {shape} has more values than a record can hold.")
    return lengths


def _read_json(path: str) -> object:
    if not storage.exists(path) or storage.is_folder(path):
        raise ValueError("there is no such schema file.")
    if storage.stat(path).stamp.size > MAX_FILE_BYTES:
        raise ValueError(f"too large for a schema; the limit is {MAX_FILE_BYTES:,} bytes.")
    try:
        return json.loads(
            storage.as_text(storage.read(path), "it"),
            object_pairs_hook=_refuse_duplicate_keys,
            parse_float=_parse_number,
        )
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"not valid JSON: {error}.") from None


def _parse_number(text: str) -> float:
    """Reads "2.0" as an int, since some tools write every number with a point."""
    value = float(text)
    return int(value) if value.is_integer() else value


def _refuse_duplicate_keys(pairs: list[tuple[str, object]]) -> dict[str, object]:
    result = {}
    for key, value in pairs:
        if key in result:
            raise ValueError(f'the key "{key}" comes twice.')
        result[key] = value
    return result
