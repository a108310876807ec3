"""Turns tensors into the values that a user's Python function gets.

They are arrays that the function may write to, NumPy scalars, bytes, and lists for ragged tensors.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

_ELEMENTS_PER_BATCH = 1024


def _giving_text(method: Callable[..., Any]) -> Any:
    """Wraps a method of `bytes`, so that the bytes in its result are `Text` again."""

    def call(*args: object, **kwargs: object) -> object:
        result = method(*args, **kwargs)
        if isinstance(result, list | tuple):
            return type(result)(map(Text, result))
        return Text(result) if isinstance(result, bytes) else result

    return call


class Text(bytes):
    """The bytes of a string tensor. They also equal, and print as, the `str` that they encode.

    Plain bytes would make `example["name"] == "cat"` false for every example, with no error.
    """

    def __str__(self) -> str:
        return self.decode(errors="surrogateescape")

    def __eq__(self, other: object) -> bool:
        return str(self) == other if isinstance(other, str) else bytes.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return str(self) != other if isinstance(other, str) else bytes.__ne__(self, other)

    def __hash__(self) -> int:
        if not self.isascii():  # Only ASCII has the same hash as bytes and as a str.
            raise TypeError(
                f"{str(self)[:80]!r} cannot be looked up in a set or a dict, whose keys may be "
                "either str or bytes. Write value.decode() or bytes(value)."
            )
        return bytes.__hash__(self)

    __getitem__ = _giving_text(bytes.__getitem__)
    __add__ = _giving_text(bytes.__add__)
    __mul__ = _giving_text(bytes.__mul__)
    __mod__ = _giving_text(bytes.__mod__)
    capitalize = _giving_text(bytes.capitalize)
    center = _giving_text(bytes.center)
    expandtabs = _giving_text(bytes.expandtabs)
    join = _giving_text(bytes.join)
    ljust = _giving_text(bytes.ljust)
    lower = _giving_text(bytes.lower)
    lstrip = _giving_text(bytes.lstrip)
    partition = _giving_text(bytes.partition)
    removeprefix = _giving_text(bytes.removeprefix)
    removesuffix = _giving_text(bytes.removesuffix)
    replace = _giving_text(bytes.replace)
    rjust = _giving_text(bytes.rjust)
    rpartition = _giving_text(bytes.rpartition)
    rsplit = _giving_text(bytes.rsplit)
    rstrip = _giving_text(bytes.rstrip)
    split = _giving_text(bytes.split)
    splitlines = _giving_text(bytes.splitlines)
    strip = _giving_text(bytes.strip)
    swapcase = _giving_text(bytes.swapcase)
    title = _giving_text(bytes.title)
    translate = _giving_text(bytes.translate)
    upper = _giving_text(bytes.upper)
    zfill = _giving_text(bytes.zfill)


def from_array(value: np.ndarray | np.generic | bytes) -> Any:
    """Returns a copy of a dense tensor's value. The original may be the tensor's own memory."""
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value[()]
    if isinstance(value, bytes):
        return Text(value)
    if isinstance(value, np.generic):
        return value
    return np.frompyfunc(Text, 1, 1)(value) if value.dtype == object else value.copy()


def from_ragged(flat_values: np.ndarray, nested_row_splits: Sequence[np.ndarray]) -> list[Any]:
    """Returns a copy of a ragged tensor's value as a list of arrays, or as lists of such lists."""
    rows = from_array(flat_values)
    for row_splits in reversed(nested_row_splits):
        bounds = row_splits.tolist()
        rows = [rows[start:end] for start, end in itertools.pairwise(bounds)]
    return rows


def from_tensor(tensor: tf.Tensor | tf.RaggedTensor) -> Any:
    """Returns a copy of an eager tensor's value."""
    if isinstance(tensor, tf.RaggedTensor):
        row_splits = [splits.numpy() for splits in tensor.nested_row_splits]
        return from_ragged(tensor.flat_values.numpy(), row_splits)
    return from_array(tensor.numpy())


def iterate(examples: tf.data.Dataset, batch_size: int) -> Iterator[dict[str, Any]]:
    """Yields a dataset's dicts as such values.

    Fetching an element from Python is slow, so dense ones come in padded batches, and are then cut
    to their own shapes again.
    """
    specs = tf.nest.flatten(examples.element_spec)
    if not all(isinstance(spec, tf.TensorSpec) and spec.shape.rank is not None for spec in specs):
        yield from (tf.nest.map_structure(from_tensor, example) for example in examples)
        return

    @tf.autograph.experimental.do_not_convert
    def add_shapes(example: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        return example, tf.nest.map_structure(tf.shape, example)

    for batch, shapes in examples.map(add_shapes).padded_batch(batch_size).as_numpy_iterator():
        yield from _cut_into_rows(batch, shapes)


def _cut_into_rows(batch: Any, shapes: Any) -> list[Any]:
    if isinstance(batch, dict):
        columns = [_cut_into_rows(batch[key], shapes[key]) for key in batch]
        return [dict(zip(batch, row)) for row in zip(*columns)]
    rows = from_array(batch)
    if batch.ndim == 1:
        return list(rows)
    return [row[tuple(map(slice, shape))] for row, shape in zip(rows, shapes.tolist())]


def gather_elements(dataset: tf.data.Dataset) -> np.ndarray:
    """Returns a dataset of single tensors as one array; if their shapes vary, as one of arrays."""
    spec = dataset.element_spec
    if not spec.shape.is_fully_defined():
        return np.fromiter(dataset.as_numpy_iterator(), object)
    empty = np.zeros([0, *spec.shape], spec.dtype.as_numpy_dtype)
    return np.concatenate([empty, *dataset.batch(_ELEMENTS_PER_BATCH).as_numpy_iterator()])
