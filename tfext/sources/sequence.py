"""Reads any Python object with `__len__` and a `__getitem__` that returns dicts, as a source.

Examples are a list of dicts, a Hugging Face dataset and an ArrayRecord data source.
"""

import collections
from collections.abc import Mapping, Sequence
from typing import Protocol, TypeGuard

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
from tfext.engine.roles import DEFAULTS, Mask, Role
from tfext.sources import hugging_face
from tfext.sources.facts import Facts
from tfext.sources.reading import ReadContext, unfinished
from tfext.sources.source import Source

_NUM_SAMPLES = 32  # How many items are read to infer the fields' types.
_MAX_FIXED_LAST_AXIS = 4  # Enough for an image's channels or a box's coordinates.
_MAX_MESSAGE_LENGTH = 300
_EMPTY_STRING = np.array(b"", object)


class ItemSequence(Protocol):
    """An object whose items are dicts, or serialized `tf.train.Example`s."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> object: ...


def is_sequence(value: object) -> TypeGuard[ItemSequence]:
    """Returns whether a value should be read as a `PythonSequence`."""
    has_items = hasattr(value, "__len__") and hasattr(value, "__getitem__")
    return has_items and not isinstance(value, str | bytes | Mapping | Source)


class PythonSequence(Source):
    """A source whose records are the items of a Python sequence.

    Each field's type and rank are inferred from a few items, spread evenly over the sequence. An
    item that raises or does not fit them is a failed record, which `load` names or skips.

    Python is called once for each chunk of records. Since shapes may vary within a chunk, `read`
    returns each array flattened, beside its shape, and `example` restores it.
    """

    never_throws = True

    def __init__(self, items: ItemSequence) -> None:
        self._items = items
        self._length = len(items)
        features = hugging_face.summarize_features(_hugging_face_features(items))
        self.roles = features.roles
        self.class_names = features.class_names
        self._class_keys = features.class_keys
        self._nested_keys: set[str] = set()  # Keys such as "meta/id" that came from an inner dict.

        samples = self._sample_fields()
        self._specs = {
            key: _infer_spec(arrays or [_EMPTY_STRING]) for key, arrays in samples.items()
        }
        total_bytes = sum(_count_bytes(array) for arrays in samples.values() for array in arrays)
        num_sampled = max(1, *map(len, samples.values()))
        self.facts = Facts(
            record_bytes=total_bytes / num_sampled,
            supervised_keys=features.supervised_keys,
            labels=features.label_keys,
        )

    def __len__(self) -> int:
        return self._length

    def __repr__(self) -> str:
        return f"<{type(self._items).__name__} of {self._length:,} items>"

    def name(self, records: tf.Tensor) -> tf.Tensor:
        return join(f"{type(self._items).__name__}, item ", records, axes=1)

    def read(self, records: tf.Tensor, context: ReadContext) -> Example:
        dtypes = [tf.string]
        for spec in self._specs.values():
            dtypes += [spec.dtype, tf.int64]
        errors, *outputs = call_python(self._read_chunk, [records], dtypes)
        errors = tf.ensure_shape(errors, records.shape)
        context.require(errors == "", errors)

        rows: Example = {}
        for (key, spec), values, shapes in zip(self._specs.items(), outputs[::2], outputs[1::2]):
            values = tf.ensure_shape(values, [None])
            if spec.shape.rank:
                shapes = tf.ensure_shape(shapes, [None, spec.shape.rank])
                flat_rows = tf.RaggedTensor.from_row_lengths(values, tf.reduce_prod(shapes, 1))
                rows[unfinished(key)] = (flat_rows, shapes)
            elif key in self._nested_keys:
                rows[unfinished(key)] = values
            else:
                rows[key] = values
        return rows

    def example(self, row: Example, context: Checks) -> Example:
        example = dict(row)
        for key, spec in self._specs.items():
            value = example.pop(unfinished(key), None)
            if value is None:
                continue
            if spec.shape.rank:
                flat_values, shape = value
                value = tf.ensure_shape(tf.reshape(flat_values, shape), spec.shape)
            *outer_keys, name = key.split("/") if key in self._nested_keys else [key]
            parent = example
            for outer_key in outer_keys:
                parent = parent.setdefault(outer_key, {})
            parent[name] = value
        return example

    def _sample_fields(self) -> dict[str, list[np.ndarray]]:
        """Returns each field's values in a few items, leaving out those that are None."""
        count = min(_NUM_SAMPLES, self._length)
        samples: dict[str, list[np.ndarray]] = {}
        first_error = ""
        for index in np.unique(np.linspace(0, self._length - 1, count, dtype=int)).tolist():
            try:
                item = self._read_item(index)
            except Exception as error:  # It is named, or skipped, when `load` reaches it.
                first_error = first_error or f" Item {index}: {_describe_error(error)}"
                continue
            for key, array in item.items():
                arrays = samples.setdefault(key, [])
                if array is not None:
                    arrays.append(array)
        if not samples:
            raise TypeError(f"{self!r} must give dicts of arrays, numbers or strings.{first_error}")
        return samples

    def _read_item(self, index: int) -> dict[str, np.ndarray | None]:
        """Returns one item as a flat dict of arrays."""
        item = self._items[index]
        if isinstance(item, bytes):
            item = _parse_tf_example(item)
        if not isinstance(item, Mapping):
            raise TypeError(f"it is {arguments.short_repr(item)}, and not a dict")

        roles = {**DEFAULTS, **self.roles}
        arrays = {}
        for key, value in fields.flatten({key: _simplify(value) for key, value in item.items()}):
            if value is None and key in self._class_keys:
                value = hugging_face.NO_LABEL
            arrays[key] = None if value is None else _to_array(key, value, roles.get(key))
        self._nested_keys.update(arrays.keys() - item.keys())
        return arrays

    def _read_chunk(self, records: np.ndarray) -> list[np.ndarray]:
        """Returns each record's error or "", and then each field's flat values and its shapes."""
        rows = []
        errors = []
        for record in records.tolist():
            try:
                rows.append(self._conform_item(self._read_item(record)))
                errors.append(b"")
            except Exception as error:
                rows.append([_smallest_array(spec) for spec in self._specs.values()])
                errors.append(_describe_error(error).encode(errors="replace"))

        outputs = [np.array(errors, object)]
        for spec, arrays in zip(self._specs.values(), zip(*rows)):
            values = np.concatenate([array.ravel() for array in arrays])
            if spec.dtype == tf.string:  # A failed record's placeholder holds zeros.
                values = np.where(values == 0, b"", values)
            outputs += [values, np.array([array.shape for array in arrays], np.int64)]
        return outputs

    def _conform_item(self, item: dict[str, np.ndarray | None]) -> list[np.ndarray]:
        """Returns the item's arrays in the order and types of the specs, or raises."""
        if item.keys() != self._specs.keys():
            raise ValueError(
                f"it has the keys {sorted(item)}, but others have {sorted(self._specs)}"
            )
        return [_conform_array(key, item[key], spec) for key, spec in self._specs.items()]


def _hugging_face_features(items: ItemSequence) -> Mapping[str, object]:
    features: object = getattr(items, "features", None)
    return features.to_dict() if hasattr(features, "to_dict") else {}


def _parse_tf_example(record: bytes) -> Mapping[str, object] | bytes:
    """Returns a serialized `tf.train.Example` as a dict, and any other bytes unchanged.

    A feature with exactly one string becomes a scalar, and every other feature a vector.
    """
    try:
        features = tf.train.Example.FromString(record).features.feature
    except DecodeError:
        return record
    item = {}
    for key, feature in features.items():
        values = list(getattr(feature, feature.WhichOneof("kind") or "int64_list").value)
        is_one_string = len(values) == 1 and isinstance(values[0], bytes)
        item[key] = values[0] if is_one_string else values
    return item


def _simplify(value: object) -> object:
    """Turns Hugging Face's {bytes, path} into bytes, and a list of dicts into a dict of lists."""
    if isinstance(value, Mapping) and value.keys() == {"bytes", "path"}:
        return value["bytes"] or _read_local_file(value["path"])
    if isinstance(value, list) and value and all(isinstance(entry, Mapping) for entry in value):
        return {key: [entry[key] for entry in value] for key in value[0]}
    return value


def _read_local_file(path: str) -> bytes:
    if storage.is_url(path):
        raise ValueError("its file is at a URL, which only a Table's files= would fetch")
    return storage.read(path)


def _to_array(key: str, value: object, role: Role | None) -> np.ndarray:
    """Converts one value. Strings become an object array of bytes, and Python floats float32."""
    if isinstance(value, Image.Image):
        keeps_mode = isinstance(role, Mask) or (role is None and len(value.getbands()) == 1)
        return np.atleast_3d(np.asarray(value if keeps_mode else value.convert("RGB")))

    array = np.array(value, object) if isinstance(value, bytes | str) else np.asarray(value)
    if array.dtype.kind in "OSU":
        texts = np.array(value, object)  # NumPy's own string types drop trailing zero bytes.
        if not all(isinstance(text, bytes | str) for text in texts.flat):
            raise TypeError(
                f'"{key}" is {arguments.short_repr(value)}, which has no form as a tensor'
            )
        encoded = [text if isinstance(text, bytes) else text.encode() for text in texts.flat]
        return np.array(encoded, object).reshape(texts.shape)
    is_python_float = array.dtype == np.float64 and not hasattr(value, "dtype")
    return array.astype(np.float32) if is_python_float else array


def _is_text(array: np.ndarray) -> bool:
    return array.dtype == object


def _count_bytes(array: np.ndarray) -> int:
    return sum(map(len, array.flat)) if _is_text(array) else array.nbytes


def _infer_spec(samples: Sequence[np.ndarray]) -> tf.TensorSpec:
    """Returns the type and shape that most samples of a field have.

    Only a short last axis, such as channels or coordinates, is taken to have a fixed size.
    """
    # An empty list says nothing of its type or rank.
    samples = [sample for sample in samples if sample.size] or samples
    forms = collections.Counter((sample.ndim, _is_text(sample)) for sample in samples)
    (rank, is_text), _ = forms.most_common(1)[0]
    samples = [sample for sample in samples if sample.ndim == rank and _is_text(sample) == is_text]

    dtype = np.result_type(*(sample.dtype for sample in samples))
    if dtype == np.float64 and all(sample.dtype != np.float64 for sample in samples):
        dtype = np.dtype(np.float32)  # NumPy promotes a mix of int64 and float32 to float64.
    shape: list[int | None] = [None] * rank
    if rank > 1:
        last_size = samples[0].shape[-1]
        is_fixed = all(sample.shape[-1] == last_size for sample in samples)
        if is_fixed and last_size <= _MAX_FIXED_LAST_AXIS:
            shape[-1] = last_size
    return tf.TensorSpec(shape, tf.as_dtype(dtype))


def _conform_array(key: str, array: np.ndarray | None, spec: tf.TensorSpec) -> np.ndarray:
    """Casts an array to the spec. Raises if its shape differs, or an integer would change."""
    if array is None:
        array = _replace_none(key, spec)
    if not array.size and spec.shape.rank and array.ndim != spec.shape.rank:
        array = _smallest_array(spec)  # Such as [] for no boxes.

    if _is_text(array) == (spec.dtype == tf.string) or not array.size:
        converted = array.astype(spec.dtype.as_numpy_dtype, copy=False)
        keeps_values = spec.dtype.is_floating or np.array_equal(converted, array)
        if keeps_values and spec.shape.is_compatible_with(array.shape):
            return converted
    raise ValueError(
        f'"{key}" is {array.dtype} {array.shape}, but others have {spec.dtype.name} {spec.shape}'
    )


def _replace_none(key: str, spec: tf.TensorSpec) -> np.ndarray:
    """Returns what None is read as. Like a table's empty cell, it is "", NaN or an empty list."""
    is_text = spec.dtype == tf.string
    if spec.shape.rank == 0:
        if is_text:
            return _EMPTY_STRING
        if spec.dtype.is_floating:
            return np.array(np.nan)
    elif spec.shape.rank == 1 or is_text:
        return np.zeros(0)
    raise ValueError(f'"{key}" is None, which no {spec.dtype.name} stands for. Fill it or filter')


def _smallest_array(spec: tf.TensorSpec) -> np.ndarray:
    """Returns zeros that fit the spec, with a size of 0 on each axis whose size may vary."""
    return np.zeros([size or 0 for size in spec.shape], spec.dtype.as_numpy_dtype)


def _describe_error(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error)[:_MAX_MESSAGE_LENGTH]}."
