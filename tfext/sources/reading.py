"""The context that a source's `read` is given, and how `read` leaves work to `example`."""

import dataclasses
from collections.abc import Callable

import tensorflow as tf

from tfext.engine import fields
from tfext.engine.checks import Checks
from tfext.engine.fields import Example
from tfext.kernels.reader import ReadOptions
from tfext.sources.facts import Facts

READS_IN_FLIGHT = 256
_CHUNK_BYTES = 2**22
_MAX_CHUNK_RECORDS = 1024
_UNFINISHED = " (unfinished)"
# The key of a column with the (height, width) that each record's annotations state.
STATED_SIZE = f"size{_UNFINISHED}"


@dataclasses.dataclass
class ReadContext(Checks):
    """The `context` of `Source.read`. It collects the problems of a chunk of records.

    Call `require` with a bool for each record, and the parts of a message. A tensor among those
    has a row for each record:

        context.require(sizes > 0, "its size is ", sizes, ".")

    The loader then raises for, or skips, just the records that failed.

    Attributes:
      facts: The facts of the outermost source, from which the loader worked out its order.
      in_flight: How many reads of files may be under way at once for this chunk.
      in_runs: Whether the records come in whole runs of neighbours, as with `shuffle="buffer"`.
    """

    batched: bool = True
    facts: Facts = dataclasses.field(default_factory=Facts)
    in_flight: int = READS_IN_FLIGHT
    in_runs: bool = False

    @property
    def read_options(self) -> ReadOptions:
        """The options to give to the file reader of `tfext.kernels.reader`."""
        return ReadOptions(self.native, self.in_flight)

    def require_read(
        self, errors: tf.Tensor, *subject: str | tf.Tensor | Callable[[], tf.Tensor]
    ) -> None:
        """Fails each record for which the file reader gave an error, which is "" on success.

        The message starts with `subject`, if the record's name does not say which file it was.
        """
        self.require(errors == "", *subject, errors, ".")

    def require_order_for(self, facts: Facts) -> None:
        """Raises TypeError if a wrapper has hidden from the loader that these facts limit it."""
        seeks_in_vain = self.facts.seeks and not facts.seeks
        ignores_epochs = facts.records_in and not self.facts.records_in
        if seeks_in_vain or ignores_epochs:
            raise TypeError("A source that wraps a mix or compressed files must pass `facts` on.")


def records_per_chunk(facts: Facts) -> int:
    """Returns how many records to give to one call of `read`: a few megabytes of them."""
    return int(min(_CHUNK_BYTES // max(facts.record_bytes, 1) + 1, _MAX_CHUNK_RECORDS))


def unfinished(key: str) -> str:
    """Returns the key under which `read` gives what `example` will turn into the field `key`."""
    return key + _UNFINISHED


def require_finished(example: Example, source: object) -> None:
    """Raises TypeError if `example` has an unfinished field, which a wrapper left as it was."""
    for key, _ in fields.flatten(example):
        if _UNFINISHED in str(key):
            raise TypeError(
                f'{type(source).__name__} gives "{key}". It wraps a source, so it must pass '
                "`example` on to that one, as well as `read`."
            )
