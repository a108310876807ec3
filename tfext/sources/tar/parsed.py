"""Infers the fields of a tar's .json and .npy members from the first few of them."""

import contextlib
import io
import itertools
from collections.abc import Collection, Sequence

import numpy as np

from tfext.common import python_values
from tfext.common.python_values import TEXT, ColumnType
from tfext.kernels import transcoding
from tfext.sources.tfrecord.schema import MAX_COLUMNS, TYPES
from tfext.sources.transcoded import TranscodedField, read_npy_header


def member_parser(
    field: str, is_npy: bool, samples: Sequence[bytes], reserved_keys: Collection[str]
) -> TranscodedField:
    """Returns the parser of one field. A JSON key is parsed if all the samples agree on its type.

    Args:
      field: The field that holds the members' bytes.
      is_npy: Whether they are .npy files, and not JSON.
      samples: Some of the members. Of a .npy file, the header is enough.
      reserved_keys: The names of other fields, which a JSON key must not replace.
    """
    if is_npy:
        inferred = {field: _infer_npy_column(samples)}
    else:
        inferred = _infer_json_columns(samples, reserved_keys)
    usable = (
        (key, transcoding.to_schema(column)) for key, column in inferred.items() if key and column
    )
    columns = dict(itertools.islice(usable, MAX_COLUMNS))
    return TranscodedField(field, columns, is_npy, advice="Tar(parse=False) gives its bytes.")


def _infer_npy_column(samples: Sequence[bytes]) -> ColumnType | None:
    arrays = []
    for dtype, shape in filter(None, (read_npy_header(io.BytesIO(sample)) for sample in samples)):
        if dtype.kind not in "biufU":
            return None
        # This has the member's type and shape, and takes no memory.
        zero = np.zeros((), TEXT if dtype.kind == "U" else dtype)
        with contextlib.suppress(ValueError):  # An impossible shape is named when it is read.
            arrays.append(np.broadcast_to(zero, shape))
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
