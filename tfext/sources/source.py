"""What `load` needs of anything that it reads.

class Squares(tfext.Source):
    def __len__(self):
        return 100

    def read(self, records, context):
        return {"square": records * records}
"""

import abc
import functools
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from tfext.common import arguments
from tfext.common.datasets import Dataset
from tfext.engine import fields
from tfext.engine.checks import Checks, join, may_throw
from tfext.engine.fields import Example, MissingKey, keys_present
from tfext.engine.roles import Role
from tfext.sources.tfrecord.files import NO_SEEKING, TFRecordFiles

_PIECE_BYTES = 2**22
_MAX_PIECE = 1024


class Source(abc.ABC):
    """Numbered records. Shuffling, shards, resuming and errors come from `tfext.load`.

    Attributes:
      roles: By key, for the fields that need another role than their default.
      class_names: The name of each label.
      supervised_keys: What `as_supervised=True` gives.
      record_bytes: About how large a stored record is, which sets how many are read at once.
    """

    roles: Mapping[str, Role] = types.MappingProxyType({})
    class_names: Sequence[str] = ()
    supervised_keys: Any = ("image", "label")
    record_bytes: float = 2**17

    # The fields that stay encoded, and what each decodes to. None where it cannot tell.
    picture_specs: Mapping[str, tf.TensorSpec] | None = None
    # Of its panoptic ids, where it knows them: "things", "void_label" and "divisor".
    facts: Mapping[str, Any] = types.MappingProxyType({})
    # Fields that are in memory for all records, so that `filter` and `column` need read nothing.
    columns_at_hand: Mapping[str, Any] = types.MappingProxyType({})
    # Where the records are, if in TFRecord files. Only those can be read as a stream.
    tfrecords: TFRecordFiles | None = None
    never_throws: ClassVar[bool] = False
    varies_by_epoch: ClassVar[bool] = False  # Whether it has `records_in`.

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def read(self, records: tf.Tensor, context: Checks) -> Example:
        """The fields of an int64 vector of records, each with a row for every record.

        It runs in a graph. A ragged field gives rows of varying length. To refuse some records,
        call `context.require` with a bool for each.
        """

    def example(self, row: Example, context: Checks) -> Example:
        """Finishes one row of what `read` gave."""
        return row

    @property
    def finishes_rows(self) -> bool:
        """Whether `example` does anything."""
        return type(self).example is not Source.example

    def name(self, records: tf.Tensor) -> tf.Tensor:
        """How errors name each of a vector of records."""
        return join(f"{type(self).__name__}, record ", records, axes=1)

    def parse(self, payloads: tf.Tensor, context: Checks) -> Example:
        """For a source with `tfrecords`: `read`, given the records' bytes."""
        raise NotImplementedError

    def records_in(self, epoch: tf.Tensor, rows: tf.Tensor, seed: int | None) -> tf.Tensor:
        """The records that these rows stand for in an epoch, shuffled if there is a `seed`."""
        return rows

    def problems(self) -> Iterable[str]:
        """For `tfext check`: what is wrong, beyond what reading each record shows."""
        return ()

    def opened(self, capped: bool = True) -> "Source":
        """What is really read. `capped` applies a schema's limit on the rows."""
        return self

    def __getitem__(self, records: slice | Sequence[int] | np.ndarray) -> "Source":
        """The records in a slice, or in a list of numbers or of a bool for each."""
        source = self._unvarying()
        if not isinstance(records, slice) and np.ndim(records) != 1:
            raise TypeError(f"A source takes a slice or a list, not {arguments.shown(records)}.")
        chosen = records if isinstance(records, slice) or not len(records) else np.asarray(records)
        return Subset(source, np.arange(len(source))[chosen])

    def filter(self, predicate: Callable[[Example], Any]) -> "Source":
        """The records whose stored example, never decoded, makes `predicate` give true."""
        keeps = self._collect(predicate) if len(self) else np.zeros(0, bool)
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
                raise MissingKey(f'There is no column "{key}". {keys_present(example)}')
            return found

        at_hand = self.columns_at_hand.get(key)
        return at_hand.numpy() if at_hand is not None else self._collect(field)

    def shard_by(self, key: str, num_shards: int, shard_id: int) -> "Source":
        """One of several parts of about one size, which keep together the records of each `key`."""
        arguments.integer(
            "shard_id", shard_id, 0, arguments.integer("num_shards", num_shards, 1) - 1
        )
        _, groups, sizes = np.unique(
            np.ravel(self.column(key)), return_inverse=True, return_counts=True
        )
        shards, totals = np.zeros_like(sizes), np.zeros(num_shards, np.int64)
        for group in np.argsort(-sizes, kind="stable"):
            shards[group] = np.argmin(totals)
            totals[shards[group]] += sizes[group]
        return self[shards[groups] == shard_id]

    def _unvarying(self) -> "Source":
        if self.varies_by_epoch:
            raise TypeError(
                f"The rows of {self!r} depend on the epoch. Slice or filter its sources."
            )
        return self.opened()

    def _collect(self, function: Callable[[Example], Any]) -> np.ndarray:
        source = self._unvarying()
        try:
            values = Dataset.from_tensor_slices(_at_hand(source)).map(function)
        except KeyError:  # It takes a field that has to be read.
            values = stored_examples(source).map(function)
        spec = values.element_spec
        if spec.shape.is_fully_defined():
            empty = np.zeros([0, *spec.shape], spec.dtype.as_numpy_dtype)
            return np.concatenate([empty, *values.batch(_MAX_PIECE).as_numpy_iterator()])
        return np.fromiter(values.as_numpy_iterator(), object)


class Subset(Source):
    """Some records of another source."""

    def __init__(self, source: Source, records: np.ndarray) -> None:
        self._source, self._records = source, tf.constant(records, tf.int64)
        vars(self).update(description(source))
        if source.tfrecords is not None and np.all(np.diff(records) > 0):
            self.tfrecords = source.tfrecords.subset(records)
        elif source.tfrecords is not None and not source.tfrecords.seekable:
            raise ValueError(f"Records out of their stored order {NO_SEEKING}")

    def __len__(self) -> int:
        return len(self._records)

    def __repr__(self) -> str:
        return f"<{len(self):,} records of {self._source!r}>"

    @functools.cached_property
    def columns_at_hand(self) -> Mapping[str, Any]:  # type: ignore[override]
        return {k: tf.gather(v, self._records) for k, v in self._source.columns_at_hand.items()}

    def read(self, records: tf.Tensor, context: Checks) -> Example:
        return self._source.read(tf.gather(self._records, records), context)

    def example(self, row: Example, context: Checks) -> Example:
        return self._source.example(row, context)

    @property
    def finishes_rows(self) -> bool:
        return self._source.finishes_rows

    def name(self, records: tf.Tensor) -> tf.Tensor:
        return self._source.name(tf.gather(self._records, records))

    def parse(self, payloads: tf.Tensor, context: Checks) -> Example:
        return self._source.parse(payloads, context)


class RecordSource(Source):
    """A source that is stored as TFRecord files. Subclasses define `parse`."""

    tfrecords: TFRecordFiles

    def __init__(self, tfrecords: TFRecordFiles) -> None:
        self.tfrecords, self.record_bytes = tfrecords, max(tfrecords.mean_bytes, 1)

    def __len__(self) -> int:
        return len(self.tfrecords)

    def name(self, records: tf.Tensor) -> tf.Tensor:
        return self.tfrecords.name(records)

    def read(self, records: tf.Tensor, context: Checks) -> Example:
        payloads, notes = self.tfrecords.read(records, context.native)
        context.require(notes == "", notes, ".")
        return self.parse(payloads, context)


def description(source: Source) -> dict[str, Any]:
    """The attributes that a source which wraps it takes over."""
    names = "roles", "class_names", "supervised_keys", "record_bytes", "picture_specs", "facts"
    return {name: getattr(source, name) for name in names} | {"never_throws": not may_throw(source)}


def piece_size(source: Source) -> int:
    """How many records to read at once."""
    return int(min(_PIECE_BYTES // source.record_bytes + 1, _MAX_PIECE))


def _at_hand(source: Source) -> Example:
    if not source.columns_at_hand:
        raise KeyError
    return dict(source.columns_at_hand)


def stored_examples(source: Source) -> Dataset:
    """Every example in order. A bad record is an error."""

    @tf.autograph.experimental.do_not_convert
    def read(records: tf.Tensor, payloads: tf.Tensor | None = None) -> Any:
        checks = Checks(True, batched=True, name=lambda: source.name(records))
        rows = source.read(records, checks) if payloads is None else source.parse(payloads, checks)
        return records, checks.checked(rows)

    @tf.autograph.experimental.do_not_convert
    def finish(record: tf.Tensor, row: Example) -> Example:
        checks = Checks(True, name=lambda: source.name(record[None])[0])
        return checks.checked(source.example(row, checks))

    files, size = source.tfrecords, piece_size(source)
    if files is None or files.seekable:
        pieces = Dataset.range(len(source)).batch(size)
    else:
        pieces = files.stretch(0, len(files)).batch(size).map(files.checked)
    return pieces.map(read).unbatch().map(finish)
