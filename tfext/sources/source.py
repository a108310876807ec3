"""What `load` needs of anything that it reads."""

import abc
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfext.common import arguments
from tfext.common.datasets import Dataset
from tfext.engine import fields
from tfext.engine.checks import Checks, join, may_throw
from tfext.engine.fields import Example, MissingKeyError, keys_present
from tfext.engine.roles import Role
from tfext.sources.facts import NO_SEEKING, Facts
from tfext.sources.reading import ReadContext, records_per_chunk, require_finished
from tfext.sources.sizes import sizes


class Source(abc.ABC):
    """Numbered records. Shuffling, shards, resuming and errors come from `tfext.load`.

    A subclass defines `__len__` and `read`. The attributes, `example` and `name` are optional.

    Attributes:
      roles: By key, for the fields that need another role than their default.
      class_names: The name of each label.
      facts: A `tfext.Facts`, with all else that is known of it.
    """

    roles: Mapping[str, Role] = types.MappingProxyType({})
    class_names: Sequence[str] = ()
    facts: Facts = Facts()

    @abc.abstractmethod
    def __len__(self) -> int:
        """How many records there are."""

    @abc.abstractmethod
    def read(self, records: tf.Tensor, context: ReadContext) -> Example:
        """The fields of an int64 vector of records, each with a row for every record.

        It runs in a graph, on threads that may wait. A ragged field gives rows of varying length.
        To refuse some records, call `context.require` with a bool for each.
        """

    def example(self, row: Example, context: Checks) -> Example:
        """Finishes one row of what `read` gave, on the threads that compute."""
        return row

    def name(self, records: tf.Tensor) -> tf.Tensor:
        """How errors name each of a vector of records."""
        return join(f"{type(self).__name__}, record ", records, axes=1)

    def __getitem__(self, records: slice | Sequence[int] | np.ndarray) -> "Source":
        """The records in a slice, or in a list of numbers or of a bool for each."""
        _require_fixed_rows(self)
        if not isinstance(records, slice) and np.ndim(records) != 1:
            raise TypeError(
                f"A source takes a slice or a list, not {arguments.short_repr(records)}."
            )
        chosen = records if isinstance(records, slice) or not len(records) else np.asarray(records)
        return Subset(self, np.arange(len(self))[chosen])

    def filter(self, predicate: Callable[[Example], Any]) -> "Source":
        """The records whose stored example, never decoded, makes `predicate` give true."""
        keeps = _collected(self, predicate) if len(self) else np.zeros(0, bool)
        if keeps.dtype != bool or keeps.ndim != 1:
            raise TypeError(
                f"The predicate must give one bool, not {keeps.dtype} {keeps.shape[1:]}."
            )
        return self[keeps]

    def column(self, key: str) -> np.ndarray:
        """One stored field of every record. If its shape varies, an array of arrays."""

        @tf.autograph.experimental.do_not_convert
        def field(example: Example) -> Any:
            if (found := fields.get(example, key)) is None:
                raise MissingKeyError(f'There is no column "{key}". {keys_present(example)}')
            return found

        at_hand = self.facts.columns.get(key)
        return at_hand.numpy() if at_hand is not None else _collected(self, field)

    def sizes(self, key: str = "image") -> np.ndarray:
        """The upright (height, width) of each record's image, from annotations or headers.

        For images in files they are cached, until a file changes.
        """
        _require_fixed_rows(self)
        return sizes(self, arguments.text("key", key), lambda: stored_examples(self))

    def shard_by(self, key: str, num_shards: int, shard_id: int) -> "Source":
        """One of several parts of about one size, which keep together the records of each `key`."""
        last = arguments.integer("num_shards", num_shards, 1) - 1
        arguments.integer("shard_id", shard_id, 0, last)
        _, groups, sizes = np.unique(
            np.ravel(self.column(key)), return_inverse=True, return_counts=True
        )
        shards, totals = np.zeros_like(sizes), np.zeros(num_shards, np.int64)
        for group in np.argsort(-sizes, kind="stable"):
            shards[group] = np.argmin(totals)
            totals[shards[group]] += sizes[group]
        return self[shards[groups] == shard_id]


class IndexMap(Source):
    """A base for sources that show another's records under other numbers."""

    def __init__(self, source: Source) -> None:
        self.source, self.never_throws = source, not may_throw(source)
        self.roles, self.class_names = source.roles, source.class_names
        self.facts = source.facts.renumbered()

    def example(self, row: Example, context: Checks) -> Example:
        return self.source.example(row, context)


class Subset(IndexMap):
    """Some records of another source."""

    def __init__(self, source: Source, records: np.ndarray) -> None:
        super().__init__(source)
        self._records, facts = tf.constant(records, tf.int64), source.facts
        columns = {key: tf.gather(each, self._records) for key, each in facts.columns.items()}
        self.facts = self.facts.replace(columns=columns)
        if paths := facts.paths:
            self.facts = self.facts.replace(
                paths=lambda k, own: paths(k, tf.gather(self._records, own))
            )
        if facts.runs is not None and np.all(np.diff(records) > 0):
            self.facts = self.facts.replace(runs=np.unique(np.searchsorted(records, facts.runs)))
        elif not facts.seeks:
            raise ValueError(f"Records out of their stored order {NO_SEEKING}")

    def __len__(self) -> int:
        return len(self._records)

    def __repr__(self) -> str:
        return f"<{len(self):,} records of {self.source!r}>"

    def read(self, records: tf.Tensor, context: ReadContext) -> Example:
        return self.source.read(tf.gather(self._records, records), context)

    def name(self, records: tf.Tensor) -> tf.Tensor:
        return self.source.name(tf.gather(self._records, records))


def stored_examples(source: Source) -> Dataset:
    """Every example in order. A bad record is an error."""

    @tf.autograph.experimental.do_not_convert
    def read(records: tf.Tensor) -> Any:
        reading = ReadContext(True, name=lambda: source.name(records), facts=source.facts)
        return records, reading.checked(source.read(records, reading))

    @tf.autograph.experimental.do_not_convert
    def finish(record: tf.Tensor, row: Example) -> Example:
        checks = Checks(True, name=lambda: source.name(record[None])[0])
        require_finished(example := source.example(row, checks), source)
        return checks.checked(example)

    pieces = Dataset.range(len(source)).batch(records_per_chunk(source.facts))
    return pieces.map(read).unbatch().map(finish)


def _require_fixed_rows(source: Source) -> None:
    if source.facts.records_in:
        raise TypeError(f"The rows of {source!r} depend on the epoch. Slice or filter its sources.")


def _collected(source: Source, function: Callable[[Example], Any]) -> np.ndarray:
    _require_fixed_rows(source)
    try:
        if not source.facts.columns:
            raise KeyError
        values = Dataset.from_tensor_slices(dict(source.facts.columns)).map(function)
    except KeyError:  # It takes a field that has to be read.
        values = stored_examples(source).map(function)
    spec = values.element_spec
    if spec.shape.is_fully_defined():
        empty = np.zeros([0, *spec.shape], spec.dtype.as_numpy_dtype)
        return np.concatenate([empty, *values.batch(1024).as_numpy_iterator()])
    return np.fromiter(values.as_numpy_iterator(), object)
