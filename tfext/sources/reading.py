"""What a source's `read` is told, and how it leaves work to `example`."""

import dataclasses

import tensorflow as tf

from tfext.engine import fields
from tfext.engine.checks import Checks
from tfext.engine.fields import Example
from tfext.kernels.reader import ReadOptions
from tfext.sources.facts import Facts

READS_IN_FLIGHT = 256
_PIECE_BYTES, _MAX_PIECE = 2**22, 1024
_UNFINISHED = " (unfinished)"
STATED_SIZE = f"size{_UNFINISHED}"  # A column of the (height, width) that annotations state.


@dataclasses.dataclass
class ReadContext(Checks):
    """The context of `read`.

    Attributes:
      facts: Those of the outermost source, by which the order was made.
      in_flight: How many reads may be under way for these records.
      in_runs: Whether they come in whole runs of neighbours.
    """

    batched: bool = True
    facts: Facts = dataclasses.field(default_factory=Facts)
    in_flight: int = READS_IN_FLIGHT
    in_runs: bool = False

    @property
    def read_options(self) -> ReadOptions:
        return ReadOptions(self.native, self.in_flight)

    def require_read(self, notes: tf.Tensor, *subject: object) -> None:
        """Takes over the reader's notes."""
        self.require(notes == "", *subject, notes, ".")

    def require_order_for(self, facts: Facts) -> None:
        """A source that wraps one with these facts must have told the loader of them."""
        if (self.facts.seeks and not facts.seeks) or (
            facts.records_in and not self.facts.records_in
        ):
            raise TypeError("A source that wraps a mix or compressed files must pass `facts` on.")


def records_per_chunk(facts: Facts) -> int:
    """How many records to read at once."""
    return int(min(_PIECE_BYTES // max(facts.record_bytes, 1) + 1, _MAX_PIECE))


def unfinished(key: str) -> str:
    """The key under which `read` gives what `example` has yet to turn into the field `key`."""
    return key + _UNFINISHED


def require_finished(example: Example, source: object) -> None:
    for key in (key for key, _ in fields.flatten(example) if _UNFINISHED in str(key)):
        raise TypeError(
            f'{type(source).__name__} gives "{key}". It wraps a source, so it must pass `example` '
            "on to that one, as well as `read`."
        )
