"""Parses the .json and .npy members of tar files into tensors.

A graph has no parser for either format. So each member is transcoded to a `tf.train.Example`, and
parsed like a TFRecord, with a schema that is inferred from the first few members.
"""

import ast
import contextlib
import itertools
from collections.abc import Collection, Sequence
from typing import TypedDict

import numpy as np

from tfext.engine.fields import Example
from tfext.kernels import transcoding
from tfext.kernels.library import kernels
from tfext.sources.reading import ReadContext
from tfext.sources.tfrecord.columns import Columns
from tfext.sources.tfrecord.schema import MAX_COLUMNS, TYPES, Schema

_MAX_FIXED_LAST_AXIS = 4  # Enough for an image's channels or a box's coordinates.


class SchemaEntry(TypedDict):
    """One column, as a `Schema`'s JSON describes it."""

    type: str
    shape: list[int]  # -1 where the size varies.
    encoding: str


class MemberParser:
    """Parses the members of one field.

    A .npy member is replaced by its array. A .json member stays as bytes, and adds a field for each
    of its keys that has one type and rank in all the samples.

    Args:
      field: The field that holds the members' bytes.
      is_npy: Whether they are .npy files, and not JSON.
      samples: Some of the members. Of a .npy file, the header is enough.
      reserved_keys: The names of other fields, which a JSON key must not replace.

    Attributes:
      columns: The fields that it produces.
    """

    def __init__(
        self, field: str, is_npy: bool, samples: Sequence[bytes], reserved_keys: Collection[str]
    ) -> None:
        self._field = field
        self._is_npy = is_npy
        if is_npy:
            inferred = {field: _infer_npy_column(samples)}
        else:
            inferred = _infer_json_columns(samples, reserved_keys)
        usable = ((key, column) for key, column in inferred.items() if key and column)
        self.columns = dict(itertools.islice(usable, MAX_COLUMNS))
        self._parser = None
        if self.columns:
            self._parser = Columns(Schema({"columns": self.columns}), {}, None)

    def parse(self, rows: Example, context: ReadContext) -> Example:
        """Returns a chunk of records with the parsed fields. It belongs in `Source.read`."""
        if self._parser is None:
            return rows
        rows = dict(rows)
        if self._is_npy:
            contents = rows.pop(self._field)
            array_key = self._field
        else:
            contents = rows[self._field]
            array_key = ""
        examples, errors = transcoding.transcode(
            contents, array_key, self.columns, kernels(context.native)
        )
        advice = ". Tar(parse=False) gives its bytes."
        context.require(errors == "", f'its "{self._field}" ', errors, advice)
        return rows | self._parser.parse(examples, context)

    def finish(self, row: Example) -> Example:
        """Gives one record's arrays their types and shapes. It belongs in `Source.example`."""
        return self._parser.finish(row) if self._parser else row


def _infer_npy_column(samples: Sequence[bytes]) -> SchemaEntry | None:
    dtypes = []
    shapes = []
    for sample in samples:
        try:
            # The header of a .npy file is a Python dict literal.
            literal = sample[sample.index(b"{") : sample.index(b"}") + 1]
            header = ast.literal_eval(literal.decode())
            dtype = np.dtype(header["descr"])
            shape = header["shape"]
        except (KeyError, SyntaxError, TypeError, ValueError):
            continue  # A damaged member is named when it is read.
        dtypes.append(dtype)
        shapes.append(shape)
    return _infer_column(dtypes, shapes)


def _infer_json_columns(
    samples: Sequence[bytes], reserved_keys: Collection[str]
) -> dict[str, SchemaEntry | None]:
    rows = []
    for sample in samples:
        with contextlib.suppress(RecursionError, ValueError):  # It is named when it is read.
            rows.append(transcoding.json_values(sample))
    keys = dict.fromkeys(key for row in rows for key in row if key not in reserved_keys)
    return {key: _infer_json_column([row.get(key) for row in rows]) for key in keys}


def _infer_json_column(values: Sequence[object]) -> SchemaEntry | None:
    try:
        arrays = [np.asarray(value) for value in values if value not in (None, [])]
    except (OverflowError, ValueError):  # Such as lists of several lengths.
        return None
    dtypes = [array.dtype for array in arrays]
    if None in values and arrays and arrays[0].ndim == 0 and arrays[0].dtype.kind in "bi":
        dtypes.append(np.dtype(np.float64))  # So that a missing number can be NaN.
    return _infer_column(dtypes, [array.shape for array in arrays])


def _infer_column(
    dtypes: Sequence[np.dtype], shapes: Sequence[tuple[int, ...]]
) -> SchemaEntry | None:
    """Returns the column that fits all the samples, or None if there is none.

    Only a short last axis on which the samples agree is taken to have a fixed size.
    """
    ranks = set(map(len, shapes))
    is_text = [dtype.kind == "U" for dtype in dtypes]
    if len(ranks) != 1 or any(is_text) != all(is_text):
        return None
    (rank,) = ranks
    type_name = "string" if all(is_text) else np.result_type(*dtypes).name
    if type_name not in TYPES or (type_name == "string" and rank > 1):
        return None

    shape = [-1] * rank
    if rank > 1:
        last_size = shapes[0][-1]
        is_fixed = all(sample_shape[-1] == last_size for sample_shape in shapes)
        if is_fixed and 0 < last_size <= _MAX_FIXED_LAST_AXIS:
            shape[-1] = last_size
    is_list = type_name == "string" or (type_name in ("bool", "int64") and rank < 2)
    return {"type": type_name, "shape": shape, "encoding": "list" if is_list else "raw"}
