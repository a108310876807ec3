"""Converts JSON and .npy files to `tf.train.Example`s, which a graph can parse.

The work is done in Python. native/transcode.c calls `_handle_request` directly, so with the C
kernels the graph needs no Python op.
"""

import ctypes
import io
import json
from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import TypedDict

import numpy as np
import tensorflow as tf

from tfext import storage
from tfext.common import python_calls, python_values
from tfext.common.python_values import TEXT, ColumnType

_Bytes = ctypes.c_int64 * 2  # An address and a length.
_Deliver = ctypes.PYFUNCTYPE(
    ctypes.c_bool, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_char_p, ctypes.c_int64
)


class _TranscodeRequest(ctypes.Structure):
    """The struct TranscodeRequest of native/transcode.c, which explains the fields."""

    _fields_ = (
        ("description", _Bytes),
        ("files", ctypes.POINTER(_Bytes)),
        ("count", ctypes.c_int64),
        ("outputs", ctypes.c_void_p * 2),
        ("deliver", _Deliver),
        ("is_answered", ctypes.c_bool),
    )


class ColumnSchema(TypedDict):
    """One column, as a `Schema`'s JSON describes it. The graph holds it in this form."""

    type: str  # "string", or the name of a NumPy dtype.
    shape: list[int]  # -1 for a side that varies.
    encoding: str  # "list" stores int64 values. Anything else stores raw bytes and a shape.


def connect(library: ctypes.CDLL) -> None:
    """Lets the compiled library call this module until Python exits."""
    python_calls.set_hook(library.tfext_use_transcoder, _handle_request)


def transcode(
    files: tf.Tensor, array: str, columns: Mapping[str, ColumnSchema], compiled: ModuleType | None
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns each file's serialized Example, and a message that is empty unless it failed.

    Args:
      files: A vector with each file's bytes.
      array: For .npy files, the key under which to store the array. Empty for JSON.
      columns: The schema of each key to store, as JSON data.
      compiled: The C kernels, or None.
    """
    description = json.dumps([array, columns])

    def in_python(contents: np.ndarray) -> list[np.ndarray]:
        return [np.array(output, object) for output in _transcode_files(contents, description)]

    if compiled:
        examples, messages = compiled.tfext_transcode(files, description)
    else:
        examples, messages = python_calls.call_python(in_python, [files], [tf.string, tf.string])
    return tf.ensure_shape(examples, files.shape), tf.ensure_shape(messages, files.shape)


def json_values(content: bytes) -> dict[str, object]:
    """Parses a JSON file into a flat dict, with keys such as "objects/bbox"."""
    return dict(python_values.flatten(json.loads(storage.as_text(content, "it") or "{}")))


def to_schema(column: ColumnType) -> ColumnSchema:
    """Returns how `transcode` stores a column."""
    is_list = column.dtype == TEXT or (
        column.type_name in ("bool", "int64") and len(column.shape) < 2
    )
    return {
        "type": column.type_name,
        "shape": [size or -1 for size in column.shape],
        "encoding": "list" if is_list else "raw",
    }


def _from_schema(schema: ColumnSchema) -> ColumnType:
    dtype = TEXT if schema["type"] == "string" else np.dtype(schema["type"])
    return ColumnType(dtype, tuple(None if size < 0 else size for size in schema["shape"]))


def _transcode_files(
    contents: Iterable[bytes], description: str | bytes
) -> tuple[list[bytes], list[bytes]]:
    array_key, schemas = json.loads(description)
    columns = {key: _from_schema(schema) for key, schema in schemas.items()}
    examples, messages = [], []
    for content in contents:
        try:
            if array_key:
                values = {array_key: np.load(io.BytesIO(content))}
            else:
                values = json_values(content)
            arrays = {
                key: column.conform(key, python_values.to_array(key, values.get(key)))
                for key, column in columns.items()
            }
            examples.append(_serialize(arrays, schemas))
            messages.append(b"")
        except Exception as error:  # An exception cannot pass through the C that calls this.
            examples.append(b"")
            messages.append(f"cannot be parsed ({error})".encode(errors="replace"))
    return examples, messages


def _serialize(arrays: Mapping[str, np.ndarray], schemas: Mapping[str, ColumnSchema]) -> bytes:
    example = tf.train.Example()
    features = example.features.feature
    for key, array in arrays.items():
        if array.dtype == TEXT:
            features[key].bytes_list.value.extend(array.flat)
        elif schemas[key]["encoding"] == "list":
            features[key].int64_list.value.extend(array.astype(np.int64).ravel().tolist())
        else:
            features[key].bytes_list.value.append(array.tobytes())
            features[f"{key}/shape"].int64_list.value.extend(array.shape)
    return example.SerializeToString()


@ctypes.CFUNCTYPE(None, ctypes.c_void_p)
def _handle_request(address: int) -> None:
    request = _TranscodeRequest.from_address(address)
    contents = [ctypes.string_at(*file) for file in request.files[: request.count]]
    outputs = _transcode_files(contents, ctypes.string_at(*request.description))
    request.is_answered = all(
        request.deliver(address, output, row, string, len(string))
        for output, strings in enumerate(outputs)
        for row, string in enumerate(strings)
    )
