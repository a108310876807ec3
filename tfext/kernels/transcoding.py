"""JSON and .npy files as `tf.train.Example`s, which a graph can parse."""

import atexit
import ctypes
import io
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfext import storage
from tfext.common.python_calls import call_python

_ADDRESS, _INT = ctypes.c_void_p, ctypes.c_int64


class _Question(ctypes.Structure):
    """As transcode.c declares it."""

    _fields_ = (
        ("wanted", _INT * 2),
        ("files", ctypes.POINTER(_INT * 2)),
        ("count", _INT),
        ("outputs", _ADDRESS * 2),
        ("deliver", ctypes.PYFUNCTYPE(ctypes.c_bool, _ADDRESS, _INT, _INT, ctypes.c_char_p, _INT)),
        ("is_answered", ctypes.c_bool),
    )


def connect(library: ctypes.CDLL) -> None:
    library.tfext_use_transcoder(_answer)
    atexit.register(library.tfext_use_transcoder, None)  # TensorFlow's threads outlive Python.


def transcode(files: tf.Tensor, array: str, columns: Mapping[str, Any], compiled: Any) -> Any:
    """Each file's Example, and a note on what is wrong with it.

    Args:
      files: A vector of their bytes.
      array: For .npy files, the key of their array. Empty for JSON.
      columns: By key, as a schema describes them.
      compiled: The kernels, or None.
    """
    wanted = json.dumps([array, columns])
    if compiled:
        results = compiled.tfext_transcode(files, wanted)
    else:
        results = call_python(
            lambda each: [np.array(part, object) for part in _transcoded(each, wanted)],
            [files],
            [tf.string] * 2,
        )
    return [tf.ensure_shape(part, files.shape) for part in results]


def json_values(content: bytes) -> dict[str, Any]:
    """Objects within it become keys such as objects/bbox, also within lists."""

    def leaves(value: Any, key: str) -> Iterator[tuple[str, Any]]:
        if isinstance(value, list) and value and all(isinstance(each, dict) for each in value):
            names = dict.fromkeys(name for each in value for name in each)
            value = {name: [each.get(name) for each in value] for name in names}
        if not isinstance(value, dict):
            yield key, value
            return
        for name, inner in value.items():
            yield from leaves(inner, f"{key}/{name}" if key else name)

    return dict(leaves(json.loads(storage.as_text(content, "it") or "{}"), ""))


def _transcoded(files: Any, wanted: str | bytes) -> tuple[list[bytes], list[bytes]]:
    (array, columns), examples, notes = json.loads(wanted), [], []
    for content in files:
        try:
            values = {array: np.load(io.BytesIO(content))} if array else json_values(content)
            examples.append(_example(values, columns))
            notes.append(b"")
        except Exception as error:  # Raised from here, it would be lost.
            examples.append(b"")
            notes.append(f"cannot be parsed ({error})".encode(errors="replace"))
    return examples, notes


def _example(values: Mapping[str, Any], columns: Mapping[str, Any]) -> bytes:
    example = tf.train.Example()
    stored = example.features.feature
    for key, column in columns.items():
        value, kind, rank = values.get(key), column["type"], len(column["shape"])
        if value is None or (isinstance(value, list) and not value):
            empty = np.zeros(
                [max(side, 0) for side in column["shape"]], "U" if kind == "string" else kind
            )
            value = empty if rank else {"string": "", "float64": np.nan}.get(kind, value)
        given = np.asarray(value)
        fits = given.dtype.kind == "U" if kind == "string" else np.can_cast(given.dtype, kind)
        if not fits or given.ndim != rank:
            raise ValueError(f'"{key}" is {value!r:.40}, but {kind} of rank {rank} in the first')
        if kind == "string":
            stored[key].bytes_list.value.extend(t.encode(errors="replace") for t in given.flat)
        elif column["encoding"] == "list":
            stored[key].int64_list.value.extend(given.astype(np.int64).ravel().tolist())
        else:
            stored[key].bytes_list.value.append(given.astype(kind).tobytes())
            stored[f"{key}/shape"].int64_list.value.extend(given.shape)
    return example.SerializeToString()


@ctypes.CFUNCTYPE(None, _ADDRESS)
def _answer(address: int) -> None:
    question = _Question.from_address(address)
    files = [ctypes.string_at(*each) for each in question.files[: question.count]]
    outputs = _transcoded(files, ctypes.string_at(*question.wanted))
    question.is_answered = all(
        question.deliver(address, output, row, content, len(content))
        for output, contents in enumerate(outputs)
        for row, content in enumerate(contents)
    )
