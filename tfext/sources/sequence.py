"""Any Python object with `__len__` and a `__getitem__` that gives dicts."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from PIL import Image

from tfext import storage
from tfext.common import arguments
from tfext.common.python_calls import call_python
from tfext.engine import fields
from tfext.engine.checks import Checks, join
from tfext.engine.fields import Example
from tfext.engine.roles import DEFAULTS, Mask
from tfext.sources import hugging_face
from tfext.sources.facts import Facts
from tfext.sources.reading import ReadContext, unfinished
from tfext.sources.source import Source

_SAMPLES = 32
_NO_TEXT = np.array(b"", object)


def is_sequence(what: Any) -> bool:
    has_items = hasattr(what, "__len__") and hasattr(what, "__getitem__")
    return has_items and not isinstance(what, str | bytes | Mapping | Source)


class PythonSequence(Source):
    """A few items, spread over it, show each field's type and rank. Python runs once a chunk."""

    never_throws = True

    def __init__(self, items: Any) -> None:
        self._items, self._length = items, len(items)
        features: Any = getattr(items, "features", None)  # As Hugging Face has them.
        described = hugging_face.described(
            features.to_dict() if hasattr(features, "to_dict") else {}
        )
        self.roles, self.class_names, facts, self._class_keys = described
        self._nested: set[str] = set()  # The keys that stand for a field of an inner dict.
        seen: dict[str, list[np.ndarray]] = {}
        failures = []
        for place in np.unique(
            np.linspace(0, self._length - 1, min(_SAMPLES, self._length), dtype=int)
        ):
            try:
                for key, value in self._arrays(int(place)).items():
                    seen.setdefault(key, []).extend([] if value is None else [value])
            except Exception as error:  # It is named, or skipped, when its turn comes.
                failures.append(f" Item {place}: {_said(error)}")
        if not seen:
            raise TypeError(
                f"{self!r} must give dicts of arrays, numbers or strings.{''.join(failures[:1])}"
            )
        self._specs = {key: _spec(values or [_NO_TEXT]) for key, values in seen.items()}
        sizes = (
            sum(map(len, v.flat)) if v.dtype == object else v.nbytes
            for vs in seen.values()
            for v in vs
        )
        self.facts = Facts(record_bytes=sum(sizes) / max(1, *map(len, seen.values())), **facts)

    def __len__(self) -> int:
        return self._length

    def __repr__(self) -> str:
        return f"<{type(self._items).__name__} of {self._length:,} items>"

    def name(self, records: tf.Tensor) -> tf.Tensor:
        return join(f"{type(self._items).__name__}, item ", records, axes=1)

    def read(self, records: tf.Tensor, context: ReadContext) -> Example:
        kinds = [tf.string, *(k for spec in self._specs.values() for k in (spec.dtype, tf.int64))]
        notes, *parts = call_python(self._chunk, [records], kinds)
        notes = tf.ensure_shape(notes, records.shape)
        context.require(notes == "", notes)
        rows = {}
        for (key, spec), values, shapes in zip(self._specs.items(), parts[::2], parts[1::2]):
            values = tf.ensure_shape(values, [None])
            if spec.shape.rank:
                shapes = tf.ensure_shape(shapes, [None, spec.shape.rank])
                values = tf.RaggedTensor.from_row_lengths(values, tf.reduce_prod(shapes, 1)), shapes
            rows[unfinished(key) if spec.shape.rank or key in self._nested else key] = values
        return rows

    def example(self, row: Example, context: Checks) -> Example:
        example = dict(row)
        for key, spec in self._specs.items():
            if (value := example.pop(unfinished(key), None)) is not None:
                *outer, name = key.split("/") if key in self._nested else [key]
                level = functools.reduce(lambda at, part: at.setdefault(part, {}), outer, example)
                is_flat = spec.shape.rank
                level[name] = tf.ensure_shape(tf.reshape(*value), spec.shape) if is_flat else value
        return example

    def _arrays(self, record: int) -> dict[str, Any]:
        item = self._items[record]
        item = _parsed(item) if isinstance(item, bytes) else item
        if not isinstance(item, Mapping):
            raise TypeError(f"it is {arguments.short_repr(item)}, and not a dict")
        roles, arrays = {**DEFAULTS, **self.roles}, {}
        for key, value in fields.flatten(dict(_with_files(item))):
            value = -1 if value is None and key in self._class_keys else value
            arrays[key] = None if value is None else _array(key, value, roles.get(key))
        self._nested.update(arrays.keys() - item.keys())
        return arrays

    def _chunk(self, records: np.ndarray) -> list[np.ndarray]:
        rows, notes = [], []
        for record in records.tolist():
            try:
                rows.append(self._fitted(self._arrays(record)))
                notes.append(b"")
            except Exception as error:
                rows.append(
                    [np.zeros([n or 0 for n in s.shape], _kind(s)) for s in self._specs.values()]
                )
                notes.append(_said(error).encode(errors="replace"))
        result = [np.array(notes, object)]
        for spec, column in zip(self._specs.values(), zip(*rows)):
            values = np.concatenate([value.ravel() for value in column])
            values = np.where(values == 0, b"", values) if spec.dtype == tf.string else values
            result += [values, np.array([value.shape for value in column], np.int64)]
        return result

    def _fitted(self, arrays: dict[str, Any]) -> list[np.ndarray]:
        if arrays.keys() != self._specs.keys():
            raise ValueError(
                f"it has the keys {sorted(arrays)}, but others have {sorted(self._specs)}"
            )
        fitted = []
        for key, spec in self._specs.items():
            value = _empty(key, spec) if arrays[key] is None else arrays[key]
            if not value.size and spec.shape.rank and value.ndim != spec.shape.rank:
                value = np.zeros([side or 0 for side in spec.shape], _kind(spec))
            is_text = spec.dtype == tf.string
            cast = (
                value.astype(_kind(spec))
                if (value.dtype == object) == is_text or not value.size
                else None
            )
            is_exact = cast is not None and (spec.dtype.is_floating or np.array_equal(cast, value))
            if not is_exact or not spec.shape.is_compatible_with(value.shape):
                raise ValueError(
                    f'"{key}" is {value.dtype} {value.shape}, but others have '
                    f"{spec.dtype.name} {spec.shape}"
                )
            fitted.append(value.astype(_kind(spec), copy=False))
        return fitted


def _with_files(item: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Hugging Face gives a file that it has not decoded as {bytes, path}."""
    for key, value in item.items():
        is_file = isinstance(value, Mapping) and value.keys() == {"bytes", "path"}
        if isinstance(value, list) and value and all(isinstance(v, Mapping) for v in value):
            value = {inner: [each[inner] for each in value] for inner in value[0]}
        yield key, (value["bytes"] or _local_file(value["path"])) if is_file else value


def _local_file(path: str) -> bytes:
    if storage.is_url(path):
        raise ValueError("its file is at a URL, which only a Table's files= would fetch")
    return storage.read(path)


def _parsed(record: bytes) -> Any:
    """As an ArrayRecord file holds them. One string is a scalar, and all else a vector."""
    try:
        features = tf.train.Example.FromString(record).features.feature
    except DecodeError:
        return record
    lists = {
        k: list(getattr(v, v.WhichOneof("kind") or "int64_list").value) for k, v in features.items()
    }
    return {k: v[0] if len(v) == 1 and isinstance(v[0], bytes) else v for k, v in lists.items()}


def _empty(key: str, spec: tf.TensorSpec) -> np.ndarray:
    """What None is read as, like a table's empty cell."""
    if spec.shape.rank == 1 or spec.dtype == tf.string:
        return np.zeros(0) if spec.shape.rank else _NO_TEXT
    if spec.shape.rank or not spec.dtype.is_floating:
        raise ValueError(
            f'"{key}" is None, which no {spec.dtype.name} stands for. Fill it or filter'
        )
    return np.array(np.nan)


def _array(key: str, value: Any, role: Any) -> np.ndarray:
    if isinstance(value, Image.Image):
        is_stored = isinstance(role, Mask) or (role is None and len(value.getbands()) == 1)
        return np.atleast_3d(np.asarray(value if is_stored else value.convert("RGB")))
    array = np.array(value, object) if isinstance(value, bytes | str) else np.asarray(value)
    if array.dtype.kind in "OSU":
        texts = np.array(value, object)
        if not all(isinstance(text, bytes | str) for text in texts.flat):
            raise TypeError(
                f'"{key}" is {arguments.short_repr(value)}, which has no form as a tensor'
            )
        encoded = [text if isinstance(text, bytes) else text.encode() for text in texts.flat]
        return np.array(encoded, object).reshape(texts.shape)
    is_python_float = array.dtype == np.float64 and not hasattr(value, "dtype")
    return array.astype(np.float32) if is_python_float else array


def _spec(values: list[np.ndarray]) -> tf.TensorSpec:
    """Only a short last axis, as of channels or coordinates, is taken to be the same for all."""
    values = [value for value in values if value.size] or values
    common = max(
        values,
        key=lambda v: sum(
            (v.ndim, v.dtype == object) == (w.ndim, w.dtype == object) for w in values
        ),
    )
    values = [
        v for v in values if (v.ndim, v.dtype == object) == (common.ndim, common.dtype == object)
    ]
    dtype = np.result_type(*(value.dtype for value in values))
    is_mixed = dtype == np.float64 and all(value.dtype != np.float64 for value in values)
    shape: list[int | None] = [None] * common.ndim
    if common.ndim > 1 and all(value.shape[-1] == common.shape[-1] <= 4 for value in values):
        shape[-1] = common.shape[-1]
    return tf.TensorSpec(shape, tf.float32 if is_mixed else tf.as_dtype(dtype))


def _kind(spec: tf.TensorSpec) -> Any:
    return spec.dtype.as_numpy_dtype


def _said(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error)[:300]}."
