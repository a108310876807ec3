"""Reads any Python object with `__len__` and a `__getitem__` that returns dicts, as a source.

Examples are a list of dicts, a Hugging Face dataset and an ArrayRecord data source.
"""

import contextlib
from collections.abc import Mapping
from typing import Protocol, TypeGuard

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from PIL import Image

from tfext.common import arguments, python_values
from tfext.common.python_calls import call_python
from tfext.engine import fields
from tfext.engine.checks import Checks, join
from tfext.engine.fields import Example
from tfext.engine.roles import DEFAULTS, Mask, Role
from tfext.sources import chats, hugging_face
from tfext.sources.facts import Facts
from tfext.sources.reading import ReadContext, unfinished
from tfext.sources.sequence_chats import ChatForm, Item, read_local_file
from tfext.sources.source import Source

_NUM_SAMPLES = 32  # How many items are read to infer the fields' types.
_MAX_MESSAGE_LENGTH = 300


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

    Chats and lists of images get the forms that a `Table` gives them; see sequence_chats.py.

    Python is called once for each chunk of records. Since shapes may vary within a chunk, `read`
    returns each array flattened, beside its shape, and `example` restores it.
    """

    never_throws = True

    def __init__(self, items: ItemSequence) -> None:
        self._items = items
        self._length = len(items)
        features = hugging_face.summarize_features(hugging_face.features_of(items))
        self._chat_form = ChatForm.of(
            self._items_to_survey(),
            hugging_face.keys_of_json_chats(items),
            hugging_face.keys_with_nulls(items, chats.IMAGE_KEYS),
        )
        self._reader: ItemSequence = hugging_face.without_decoding(items, self._chat_form.list_keys)
        self.roles = {**features.roles, **self._chat_form.roles}
        self.class_names = features.class_names
        self._class_keys = set(features.names_by_key)
        self._float32_keys = features.float32_keys
        self._nested_keys: set[str] = set()  # Keys such as "meta/id" that came from an inner dict.

        samples = self._sample_fields()
        self._columns = {key: python_values.infer(arrays) for key, arrays in samples.items()}
        self._specs = {
            key: tf.TensorSpec(column.shape, tf.as_dtype(column.dtype))
            for key, column in self._columns.items()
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

    def _sample_indices(self) -> list[int]:
        count = min(_NUM_SAMPLES, self._length)
        return np.unique(np.linspace(0, self._length - 1, count, dtype=int)).tolist()

    def _items_to_survey(self) -> list[Item]:
        """Returns all items of a list. Of anything else, which may be slow, it takes a sample."""
        if isinstance(self._items, list | tuple):
            return [item for item in self._items if isinstance(item, Mapping)]
        items = []
        for index in self._sample_indices():
            with contextlib.suppress(Exception):  # It is named, or skipped, when `load` reaches it.
                items.append(self._items[index])
        return [item for item in items if isinstance(item, Mapping)]

    def _sample_fields(self) -> dict[str, list[np.ndarray]]:
        """Returns each field's values in a few items, leaving out those that are None."""
        samples: dict[str, list[np.ndarray]] = {}
        first_error = ""
        for index in self._sample_indices():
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
        # Where "objects" is None or [], it only stands for "objects/bbox" and the like.
        return {
            key: arrays
            for key, arrays in samples.items()
            if any(map(python_values.has_values, arrays)) or not self._has_inner_keys(key)
        }

    def _has_inner_keys(self, key: str) -> bool:
        return any(inner != key and fields.within(inner, key) for inner in tuple(self._nested_keys))

    def _read_item(self, index: int) -> dict[str, np.ndarray | None]:
        """Returns one item as a flat dict of arrays."""
        item = self._reader[index]
        if isinstance(item, bytes):
            item = _parse_tf_example(item)
        if not isinstance(item, Mapping):
            raise TypeError(f"it is {arguments.short_repr(item)}, and not a dict")

        roles = {**DEFAULTS, **self.roles}
        arrays: dict[str, np.ndarray | None] = {}
        converted = self._chat_form.convert(item)
        contents = {key: _read_if_file(v) for key, v in item.items() if key not in converted}
        for key, value in python_values.flatten(contents):
            if value is None and key in self._class_keys:
                value = hugging_face.NO_LABEL
            elif isinstance(value, Image.Image):
                value = _to_pixels(value, roles.get(key))
            array = python_values.to_array(key, value)
            is_widened = key in self._float32_keys and isinstance(value, float | list)
            if is_widened and array is not None and array.dtype == np.float64:
                array = array.astype(np.float32)
            arrays[key] = array
        self._nested_keys.update(arrays.keys() - item.keys())
        return arrays | converted

    def _read_chunk(self, records: np.ndarray) -> list[np.ndarray]:
        """Returns each record's error or "", and then each field's flat values and its shapes."""
        rows = []
        errors = []
        for record in records.tolist():
            try:
                rows.append(self._conform_item(self._read_item(record)))
                errors.append(b"")
            except Exception as error:
                rows.append([column.blank() for column in self._columns.values()])
                errors.append(_describe_error(error).encode(errors="replace"))

        outputs = [np.array(errors, object)]
        for arrays in zip(*rows):
            values = np.concatenate([array.ravel() for array in arrays])
            outputs += [values, np.array([array.shape for array in arrays], np.int64)]
        return outputs

    def _conform_item(self, item: dict[str, np.ndarray | None]) -> list[np.ndarray]:
        """Returns the item's arrays in the order and types of the columns, or raises."""
        for key in item.keys() - self._columns.keys():
            if python_values.has_values(item[key]):
                raise ValueError(
                    f"it has the keys {sorted(item)}, but others have {sorted(self._columns)}"
                )
        arrays = []
        for key, column in self._columns.items():
            array = item.get(key)
            is_of_no_objects = key not in item and key in self._nested_keys
            may_be_pixels = len(column.shape) > 1 and column.dtype != python_values.TEXT
            if array is None and may_be_pixels and not is_of_no_objects:
                raise ValueError(f'"{key}" is None or absent, but {column} in others')
            arrays.append(column.conform(key, array))
        return arrays


def _parse_tf_example(record: bytes) -> Mapping[str, object] | bytes:
    """Returns a serialized `tf.train.Example` as a dict, and any other bytes unchanged.

    A feature with exactly one string becomes a scalar, and every other feature a vector.
    """
    try:
        features = tf.train.Example.FromString(record).features.feature
    except DecodeError:
        return record
    item: dict[str, object] = {}
    for key, feature in features.items():
        values = list(getattr(feature, feature.WhichOneof("kind") or "int64_list").value)
        if feature.HasField("float_list"):
            item[key] = np.array(values, np.float32)
        elif len(values) == 1 and feature.HasField("bytes_list"):
            item[key] = values[0]
        else:
            item[key] = values
    return item


def _read_if_file(value: object) -> object:
    """Turns Hugging Face's {bytes, path} into the file's bytes."""
    if isinstance(value, Mapping) and value.keys() == {"bytes", "path"}:
        return value["bytes"] or read_local_file(value["path"])
    return value


def _to_pixels(image: Image.Image, role: Role | None) -> np.ndarray:
    keeps_mode = isinstance(role, Mask) or (role is None and len(image.getbands()) == 1)
    return np.atleast_3d(np.asarray(image if keeps_mode else image.convert("RGB")))


def _count_bytes(array: np.ndarray) -> int:
    if array.dtype != python_values.TEXT:
        return array.nbytes
    return sum(map(len, np.ma.compressed(array)))


def _describe_error(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error)[:_MAX_MESSAGE_LENGTH]}."
