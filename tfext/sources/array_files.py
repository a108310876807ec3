"""Reads a field whose files are .npy arrays, such as the images of a `Folder` or a `Table`."""

import contextlib
from collections.abc import Sequence

from tfext import storage
from tfext.common import python_values
from tfext.kernels import transcoding
from tfext.sources.tfrecord.schema import TYPES
from tfext.sources.transcoded import TranscodedField, read_npy_header

_MAX_FILES_SAMPLED = 32


class ArrayFiles(TranscodedField):
    """One field's .npy files. The headers of a few of them set the type and the rank.

    Args:
      key: The field.
      paths: The path of each record's file.

    Attributes:
      dtype: The name of the arrays' type.
      shape: Their shape, with -1 for a side that may vary.
    """

    def __init__(self, key: str, paths: Sequence[str]) -> None:
        sample = paths[:: len(paths) // _MAX_FILES_SAMPLED + 1]
        self.dtype, self.shape = _infer_type_and_shape(sample)
        column: transcoding.ColumnSchema = {
            "type": self.dtype,
            "shape": list(self.shape),
            "encoding": "raw",
        }
        super().__init__(key, {key: column}, is_npy=True)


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
    with contextlib.suppress(FileNotFoundError), storage.open_file(path) as file:
        if header := read_npy_header(file):
            dtype, shape = header
            return dtype.name, shape
    return None
