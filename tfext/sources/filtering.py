"""Evaluates the predicate of `Source.filter` for every record.

What a predicate means is what it gives in Python, on NumPy values. Tracing it instead would turn
`"cat" in str(example["name"])` into one constant for all records, and nothing would show that. So
it is traced only if it has shown itself to be written in TensorFlow's ops, which are slow to call
one at a time; and then without AutoGraph, so that any Python logic on tensors ends the attempt.
The first records are always run in Python, and the graph must give the same results for them.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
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

_RECORDS_BEFORE_TRACING = 1000


class _ComparedWithTextError(TypeError):
    """A predicate has compared a number with text."""


@dataclasses.dataclass
class FieldReader:
    """The fields of a source's records, which must be asked for in ascending order.

    Nothing is read until a field is asked for that is not in memory.

    Attributes:
      count: The number of records.
      facts, class_names, name: The source's.
      read_all: Returns a dataset of its stored examples.
      used_keys: The keys that have been asked for.
      integer_keys: Those of them that have held a single integer.
    """

    count: int
    facts: Facts
    class_names: Sequence[str]
    name: Callable[[tf.Tensor], tf.Tensor]
    read_all: Callable[[], Dataset]
    used_keys: set[str] = dataclasses.field(default_factory=set)
    integer_keys: set[str] = dataclasses.field(default_factory=set)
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
        if isinstance(value, np.integer):
            self.integer_keys.add(key)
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

    records: FieldReader
    record: int
    replaced: Mapping[str, object] = dataclasses.field(default_factory=dict)

    def __getitem__(self, key: str) -> object:
        if key in self.replaced:
            return self.replaced[key]
        return self.records.get_field(self.record, key)

    def __iter__(self) -> Iterator[str]:
        return iter(self.records.get_example(self.record))

    def __len__(self) -> int:
        return len(self.records.get_example(self.record))


def evaluate(predicate: Predicate, records: FieldReader) -> np.ndarray:
    """Returns a bool for each record."""
    if not callable(predicate):
        raise TypeError(f"predicate must be a function, not {arguments.short_repr(predicate)}.")
    keep = np.zeros(records.count, bool)
    may_trace = not isinstance(predicate, NumpyStep)
    gives_tensors = False
    for record in range(records.count):
        try:
            result = _call(predicate, _LazyExample(records, record))
        except Exception as error:
            # It may want what only a tensor has, such as `row_lengths`.
            if may_trace and (gives_tensors or isinstance(error, AttributeError | TypeError)):
                traced = _trace(predicate, records.read_all(), records.used_keys)
                if traced is not None:
                    return numpy_values.gather_elements(traced)
            name = records.name(tf.constant([record], tf.int64))[0].numpy()
            error.add_note(
                f"The predicate of filter raised this for {name.decode(errors='replace')}. It gets "
                "NumPy values, and text as bytes: .decode() gives a str."
            )
            raise
        keep[record] = result if isinstance(result, bool | np.bool_) else _require_bool(result)
        gives_tensors = gives_tensors or isinstance(result, tf.Tensor)
        if may_trace and gives_tensors and record >= _RECORDS_BEFORE_TRACING:
            may_trace = False
            traced = _trace(predicate, records.make_dataset(), records.used_keys)
            if traced is not None:
                results = numpy_values.gather_elements(traced)
                if np.array_equal(results[:record], keep[:record]):
                    return results
    if records.count and (keep.all() or not keep.any()):
        _refuse_lookup_by_class_name(predicate, records)
    return keep


def _refuse_lookup_by_class_name(predicate: Predicate, records: FieldReader) -> None:
    """Raises for a predicate like `label in {"cat", "dog"}`.

    A set compares only values with equal hashes, so a real label never meets the text. The
    predicate is therefore tried with a label that has the hash of each class name in turn.
    """
    keys = records.integer_keys & {"label", *records.facts.labels}
    for name in records.class_names if keys else ():
        label = _LabelWithHash(name)
        try:
            _call(predicate, _LazyExample(records, records.count - 1, dict.fromkeys(keys, label)))
        except _ComparedWithTextError:
            raise
        except Exception:  # The made-up label has caused it, and no record has.
            return
        if not label.was_hashed:
            return


class _LabelWithHash:
    """Stands for a label, but has the hash of a class name."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.was_hashed = False

    def __hash__(self) -> int:
        self.was_hashed = True
        return hash(self._name)

    def __eq__(self, other: object) -> bool:
        return _require_number(other) is self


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
        for op in tf.compat.v1.get_default_graph().get_operations():
            if op.type == "Const" and op.outputs[0].dtype == tf.bool:
                raise TypeError("Python has decided something once, for all records.")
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


def _require_number(other: object) -> object:
    if isinstance(other, str | bytes):
        raise _ComparedWithTextError(
            f"A number is compared with the text {other!r}. For the label of a class, write "
            f"source.class_names.index({other!r})."
        )
    return other


@functools.cache
def _strict_subclass(base: Any) -> Any:
    class Strict(base):
        __hash__ = base.__hash__

        def __eq__(self, other: object) -> Any:
            return base.__eq__(self, _require_number(other))

        def __ne__(self, other: object) -> Any:
            return base.__ne__(self, _require_number(other))

        def __array_wrap__(self, array: np.ndarray, *_: object) -> Any:
            return np.asarray(array)[()]  # What is computed from it is plain NumPy again.

    return Strict
