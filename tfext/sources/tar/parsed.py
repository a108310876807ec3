"""Parses the .json and .npy members of tar files into tensors.

A graph has no parser for either format. So each member is transcoded to a `tf.train.Example`, and
parsed like a TFRecord, with a schema that is inferred from the first few members.
"""

import ast
import contextlib
import itertools
from collections.abc import Collection, Sequence

import numpy as np

from tfext.common import python_values
from tfext.common.python_values import TEXT, ColumnType
from tfext.engine.fields import Example
from tfext.kernels import transcoding
from tfext.kernels.library import kernels
from tfext.sources.reading import ReadContext
from tfext.sources.tfrecord.columns import Columns
from tfext.sources.tfrecord.schema import MAX_COLUMNS, TYPES, Schema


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
        usable = (
            (key, transcoding.to_schema(column))
            for key, column in inferred.items()
            if key and column
        )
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


def _infer_npy_column(samples: Sequence[bytes]) -> ColumnType | None:
    arrays = []
    for sample in samples:
        try:
            # The header of a .npy file is a Python dict literal.
            literal = sample[sample.index(b"{") : sample.index(b"}") + 1]
            header = ast.literal_eval(literal.decode())
            dtype = np.dtype(header["descr"])
            # This has the member's type and shape, and takes no memory.
            zero = np.zeros((), TEXT if dtype.kind == "U" else dtype)
            arrays.append(np.broadcast_to(zero, header["shape"]))
        except (KeyError, SyntaxError, TypeError, ValueError):
            continue  # A damaged member is named when it is read.
        if dtype.kind not in "biufU":
            return None
    return _infer_if_agreed(arrays)


def _infer_json_columns(
    samples: Sequence[bytes], reserved_keys: Collection[str]
) -> dict[str, ColumnType | None]:
    rows = []
    for sample in samples:
        with contextlib.suppress(RecursionError, ValueError):  # It is named when it is read.
            rows.append(transcoding.json_values(sample))
    keys = dict.fromkeys(key for row in rows for key in row if key not in reserved_keys)
    return {key: _infer_json_column(key, [row.get(key) for row in rows]) for key in keys}


def _infer_json_column(key: str, values: Sequence[object]) -> ColumnType | None:
    try:
        arrays = [python_values.to_array(key, value) for value in values]
    except ValueError:
        return None
    present = [array for array in arrays if array is not None and python_values.has_values(array)]
    column = _infer_if_agreed(present)
    if column is None or column.dtype.kind not in "biu":
        return column
    if not any(np.ma.is_masked(array) or (array is None and not column.shape) for array in arrays):
        return column
    # No integer stands for a gap, and a shard cannot be given a `fill`. So that its records do not
    # fail for a key that may never be used, the gaps become NaN.
    column = column._replace(dtype=np.dtype(np.float64))
    try:
        for array in arrays:
            column.conform(key, array)
    except ValueError:  # An integer has too many digits for that.
        return None
    return column


def _infer_if_agreed(arrays: Sequence[np.ndarray]) -> ColumnType | None:
    """Returns the column that fits all the samples, if there is one that an Example can hold."""
    column = python_values.infer(arrays)
    is_storable = column.type_name in TYPES and (column.dtype != TEXT or len(column.shape) < 2)
    is_agreed = all(column.has_form_of(array) for array in arrays if array.size)
    return column if arrays and is_storable and is_agreed else None
