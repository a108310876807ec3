"""Reads a field whose files are .npy arrays, such as the images of a `Folder` or a `Table`."""

import contextlib
from collections.abc import Sequence

import numpy as np

from tfext import storage
from tfext.common import python_values
from tfext.engine.fields import Example
from tfext.kernels import transcoding
from tfext.kernels.library import kernels
from tfext.sources.reading import ReadContext
from tfext.sources.tfrecord.columns import Columns
from tfext.sources.tfrecord.schema import TYPES, Schema

_MAX_FILES_SAMPLED = 32


class ArrayFiles:
    """Turns the bytes of one field's .npy files into arrays. Nothing in them is ever unpickled.

    A source calls `parse` in its `read`, and `finish` in its `example`. The headers of a few files
    set the type and the rank. A record whose array does not fit them fails when it is read.

    Args:
      key: The field.
      paths: The path of each record's file.

    Attributes:
      dtype: The name of the arrays' type.
      shape: Their shape, with -1 for a side that may vary.
    """

    def __init__(self, key: str, paths: Sequence[str]) -> None:
        self._key = key
        sample = paths[:: len(paths) // _MAX_FILES_SAMPLED + 1]
        self.dtype, self.shape = _infer_type_and_shape(sample)
        self._schema: dict[str, transcoding.ColumnSchema] = {
            key: {"type": self.dtype, "shape": list(self.shape), "encoding": "raw"}
        }
        self._columns = Columns(Schema({"columns": self._schema}), {}, None)

    def parse(self, rows: Example, context: ReadContext) -> Example:
        """Returns a chunk of records in which the field's bytes are parsed and checked."""
        rows = dict(rows)
        examples, errors = transcoding.transcode(
            rows.pop(self._key), self._key, self._schema, kernels(context.native)
        )
        context.require(errors == "", f'its "{self._key}" ', errors, ".")
        return rows | self._columns.parse(examples, context)

    def finish(self, row: Example) -> Example:
        """Gives one record's array its type and shape."""
        return self._columns.finish(row)


def _infer_type_and_shape(paths: Sequence[str]) -> tuple[str, tuple[int, ...]]:
    headers = zip(paths, storage.overlapped(_read_header, paths))
    header_by_path = {path: header for path, header in headers if header}
    if not header_by_path:
        raise ValueError(f"{paths[0]}: it is missing, or is no array that numpy.save wrote.")

    first_path, (first_dtype, first_shape) = next(iter(header_by_path.items()))
    if first_dtype not in TYPES:
        raise ValueError(f"{first_path}: its type {first_dtype} has no tensor. Save it as numbers.")
    for path, (dtype, shape) in header_by_path.items():
        if dtype != first_dtype or len(shape) != len(first_shape):
            raise ValueError(
                f"{path}: it is {dtype} of shape {shape}, but {first_path} is {first_dtype} of "
                f"shape {first_shape}. Save all with one type and one number of axes."
            )

    shapes = [shape for _, shape in header_by_path.values()]
    return first_dtype, tuple(size or -1 for size in python_values.infer_shape(shapes))


def _read_header(path: str) -> tuple[str, tuple[int, ...]] | None:
    """Returns the type's name and the shape, or None for a bad file, which reading will name."""
    with contextlib.suppress(FileNotFoundError, ValueError), storage.open_file(path) as file:
        if np.lib.format.read_magic(file) == (1, 0):
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        else:
            shape, _, dtype = np.lib.format.read_array_header_2_0(file)
        return dtype.name, shape
    return None
