"""Evaluates the predicate of `Source.filter` for every record.

What a predicate means is what it gives in Python, on NumPy values. Tracing it instead would turn
`"cat" in str(example["name"])` into one constant for all records, and nothing would show that. So
it is traced only if it has shown itself to be written in TensorFlow's ops, which are slow to call
one at a time; and then without AutoGraph, so that any Python logic on tensors ends the attempt.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tfext.common import arguments, numpy_values
from tfext.common.datasets import Dataset
from tfext.engine import fields
from tfext.engine.fields import Example, MissingKeyError, keys_present
from tfext.engine.numpy_steps import NumpyStep
from tfext.sources.facts import Facts
from tfext.sources.reading import records_per_chunk

Predicate: TypeAlias = Callable[[Example], object]


@dataclasses.dataclass
class Records:
    """The fields of a source's records, which must be asked for in ascending order.

    Nothing is read until a field is asked for that is not in memory.

    Attributes:
      count: The number of records.
      facts, name: The source's.
      read_all: Returns a dataset of its stored examples.
      used_keys: The keys that have been asked for.
    """

    count: int
    facts: Facts
    name: Callable[[tf.Tensor], tf.Tensor]
    read_all: Callable[[], Dataset]
    used_keys: set[str] = dataclasses.field(default_factory=set)
    _columns: dict[str, Any] = dataclasses.field(default_factory=dict)  # As NumPy values.
    _last_read: tuple[int, Example] | None = None

    def get_field(self, record: int, key: str) -> object:
        self.used_keys.add(key)
        if key in self.facts.columns:
            value = self._get_column(key)[record]
        else:
            example = self.get_example(record)
            value = fields.get(example, key)
            if value is None:
                raise MissingKeyError(f'There is no "{key}". {keys_present(example)}')
        return _refusing_text(value)

    def get_example(self, record: int) -> Example:
        while self._last_read is None or self._last_read[0] < record:
            self._last_read = next(self._numbered_examples)
        return self._last_read[1]

    def make_dataset(self) -> Dataset:
        """Returns a dataset with at least the fields that have been asked for."""
        if self._last_read is not None or not self._columns:
            return self.read_all()
        return Dataset.from_tensor_slices({key: self.facts.columns[key] for key in self._columns})

    def _get_column(self, key: str) -> Any:
        if key not in self._columns:
            if self.facts.check_columns:
                self.facts.check_columns([key])
            self._columns[key] = numpy_values.from_tensor(self.facts.columns[key])
        return self._columns[key]

    @functools.cached_property
    def _numbered_examples(self) -> Iterator[tuple[int, Example]]:
        return enumerate(numpy_values.iterate(self.read_all(), records_per_chunk(self.facts)))


@dataclasses.dataclass(eq=False)
class _LazyExample(Mapping[str, Any]):
    """One record, as the predicate sees it."""

    records: Records
    record: int

    def __getitem__(self, key: str) -> object:
        return self.records.get_field(self.record, key)

    def __iter__(self) -> Iterator[str]:
        return iter(self.records.get_example(self.record))

    def __len__(self) -> int:
        return len(self.records.get_example(self.record))


def evaluate(predicate: Predicate, records: Records) -> np.ndarray:
    """Returns a bool for each record."""
    if not callable(predicate):
        raise TypeError(f"predicate must be a function, not {arguments.short_repr(predicate)}.")
    keep = np.zeros(records.count, bool)
    may_trace = not isinstance(predicate, NumpyStep)
    for record in range(records.count):
        try:
            result = _call(predicate, _LazyExample(records, record))
        except Exception as error:
            # It may want what only a tensor has, such as `row_lengths`.
            if may_trace and isinstance(error, AttributeError | TypeError):
                traced = _trace(predicate, records.read_all(), records.used_keys)
                if traced is not None:
                    return numpy_values.gather_elements(traced)
            name = records.name(tf.constant([record], tf.int64))[0].numpy()
            error.add_note(
                f"The predicate of filter raised this for {name.decode(errors='replace')}. It gets "
                "NumPy values, and text as bytes: .decode() gives a str."
            )
            raise
        if may_trace and isinstance(result, tf.Tensor):
            may_trace = False
            traced = _trace(predicate, records.make_dataset(), records.used_keys)
            if traced is not None:
                return numpy_values.gather_elements(traced)
        keep[record] = result if isinstance(result, bool | np.bool_) else _require_bool(result)
    return keep


def _call(predicate: Predicate, example: Any) -> object:
    if isinstance(predicate, NumpyStep):
        return predicate.function(example, np.random.default_rng(example.record))
    return predicate(example)


def _trace(predicate: Predicate, examples: Dataset, used_keys: set[str]) -> Dataset | None:
    """Returns a dataset of the predicate's results, or None if it cannot run in a graph."""

    @tf.autograph.experimental.do_not_convert
    def call(example: Example) -> tf.Tensor:
        result = predicate(example)
        for key in used_keys:
            tensors = tf.nest.flatten(fields.get(example, key), expand_composites=True)
            if not any(tensor.consumers() for tensor in tensors):
                raise TypeError(f'Only Python has looked at "{key}", and did not see its value.')
        return result

    with contextlib.suppress(Exception):  # Python then runs it, and shows any error.
        results = examples.map(call)
        if results.element_spec == tf.TensorSpec([], tf.bool):
            return results
    return None


def _require_bool(result: object) -> bool:
    is_array = isinstance(result, tf.Tensor | np.ndarray | np.generic)
    if not is_array:
        raise TypeError(f"The predicate must give one bool, not {type(result).__name__}.")
    array = np.asarray(result)
    if array.dtype != bool or array.ndim:
        raise TypeError(f"The predicate must give one bool, not {array.dtype} {array.shape}.")
    return bool(array)


def _refusing_text(value: Any) -> Any:
    """Returns integers that raise if they are compared with text, as in `label == "cat"`.

    NumPy would call that false, and the subset would be empty for no visible reason.
    """
    if isinstance(value, np.integer):
        integer_type: type = type(value)
        return _strict_subclass(integer_type)(value)
    if isinstance(value, np.ndarray) and value.dtype.kind in "iu":
        return value.view(_strict_subclass(np.ndarray))
    if isinstance(value, dict):
        return {key: _refusing_text(field) for key, field in value.items()}
    return value


@functools.cache
def _strict_subclass(base: Any) -> Any:
    def require_number(other: object) -> object:
        if isinstance(other, str | bytes):
            raise TypeError(
                f"A number is compared with the text {other!r}. For the label of a class, write "
                f"source.class_names.index({other!r})."
            )
        return other

    class Strict(base):
        __hash__ = base.__hash__

        def __eq__(self, other: object) -> Any:
            return base.__eq__(self, require_number(other))

        def __ne__(self, other: object) -> Any:
            return base.__ne__(self, require_number(other))

        def __array_wrap__(self, array: np.ndarray, *_: object) -> Any:
            return np.asarray(array)[()]  # What is computed from it is plain NumPy again.

    return Strict
