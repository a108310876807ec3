"""Converts JSON and .npy files to `tf.train.Example`s, which a graph can parse.

The work is done in Python. native/transcode.c calls `_handle_request` directly, so with the C
kernels the graph needs no Python op.
"""

import ctypes
import io
import json
from collections.abc import Iterable, Iterator, Mapping
from types import ModuleType
from typing import Any, TypedDict

import numpy as np
import tensorflow as tf

from tfext import storage
from tfext.common import python_calls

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


class _ColumnSchema(TypedDict):
    """The entries of a column's schema that matter here."""

    type: str  # "string", or the name of a NumPy dtype.
    shape: list[int]  # -1 for a side that varies.
    encoding: str  # "list" stores int64 values. Anything else stores raw bytes and a shape.


def connect(library: ctypes.CDLL) -> None:
    """Lets the compiled library call this module until Python exits."""
    python_calls.set_hook(library.tfext_use_transcoder, _handle_request)


def transcode(
    files: tf.Tensor, array: str, columns: Mapping[str, object], compiled: ModuleType | None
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


def json_values(content: bytes) -> dict[str, Any]:
    """Parses a JSON file into a flat dict.

    A nested object gives keys such as "objects/bbox", and a list of objects a list for each key.
    """
    return dict(_flatten(json.loads(storage.as_text(content, "it") or "{}"), ""))


def _flatten(value: object, key: str) -> Iterator[tuple[str, object]]:
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        names = dict.fromkeys(name for item in value for name in item)
        value = {name: [item.get(name) for item in value] for name in names}
    if not isinstance(value, dict):
        yield key, value
        return
    for name, inner in value.items():
        yield from _flatten(inner, f"{key}/{name}" if key else name)


def _transcode_files(
    contents: Iterable[bytes], description: str | bytes
) -> tuple[list[bytes], list[bytes]]:
    array_key, columns = json.loads(description)
    examples, messages = [], []
    for content in contents:
        try:
            if array_key:
                values = {array_key: np.load(io.BytesIO(content))}
            else:
                values = json_values(content)
            examples.append(_serialize(values, columns))
            messages.append(b"")
        except Exception as error:  # An exception cannot pass through the C that calls this.
            examples.append(b"")
            messages.append(f"cannot be parsed ({error})".encode(errors="replace"))
    return examples, messages


def _serialize(values: Mapping[str, object], columns: Mapping[str, _ColumnSchema]) -> bytes:
    example = tf.train.Example()
    features = example.features.feature
    for key, column in columns.items():
        array = _to_array(key, values.get(key), column)
        if column["type"] == "string":
            texts = [text.encode(errors="replace") for text in array.flat]
            features[key].bytes_list.value.extend(texts)
        elif column["encoding"] == "list":
            features[key].int64_list.value.extend(array.astype(np.int64).ravel().tolist())
        else:
            features[key].bytes_list.value.append(array.astype(column["type"]).tobytes())
            features[f"{key}/shape"].int64_list.value.extend(array.shape)
    return example.SerializeToString()


def _to_array(key: str, value: object, column: _ColumnSchema) -> np.ndarray:
    """Checks a value against its column. A missing one becomes empty or NaN, where it can."""
    dtype, rank = column["type"], len(column["shape"])
    is_text = dtype == "string"
    if value is None or (isinstance(value, list) and not value):
        if rank:
            value = np.zeros([max(side, 0) for side in column["shape"]], "U" if is_text else dtype)
        elif is_text:
            value = ""
        elif dtype == "float64":
            value = np.nan
    array = np.asarray(value)
    fits = array.dtype.kind == "U" if is_text else np.can_cast(array.dtype, dtype)
    if not fits or array.ndim != rank:
        raise ValueError(f'"{key}" is {value!r:.40}, but {dtype} of rank {rank} in the first')
    return array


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
