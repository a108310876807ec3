"""Reads the records that the order asks for: a chunk at a time, and several chunks ahead."""

import dataclasses
import math

import tensorflow as tf

from tfext.common import tf_internals
from tfext.common.datasets import Dataset
from tfext.engine.checks import Status, may_throw, raise_unless
from tfext.engine.fields import Example
from tfext.loader import guards
from tfext.loader.order import Order
from tfext.loader.rows import Row
from tfext.sources.reading import READS_IN_FLIGHT, ReadContext
from tfext.sources.source import Source

_READ_AHEAD_BYTES = 2**27
_MAX_CHUNKS_AHEAD = 64


@dataclasses.dataclass(frozen=True)
class Reader:
    """How to read a source.

    Attributes:
      source: What to read.
      native: Whether it may use tfext's C kernels.
      skips: Whether an error in the source's own code is to fail its record, and not the run.
      max_reads: How many reads of files may be in flight, over all chunks.
      reads_ahead: False reads one chunk at a time.
    """

    source: Source
    native: bool = True
    skips: bool = False
    max_reads: int = READS_IN_FLIGHT
    reads_ahead: bool = True

    def read_chunks(self, order: Order) -> Dataset:
        """Returns a dataset of (stored fields, rows), each with a leading axis of records."""
        chunks_ahead = self._chunks_ahead(order)
        context = ReadContext(
            self.native,
            facts=self.source.facts,
            in_flight=self.max_reads // chunks_ahead,
            in_runs=order.reads_in_runs,
        )

        def read_chunk(*step: tf.Tensor) -> tuple[Example, Row]:
            rows = order.chunk(*step)
            if may_throw(self.source):
                return guards.read_guarded(
                    lambda records: self._read_and_verify(records, context.fork()),
                    rows,
                    self.source,
                    self.skips,
                )
            chunk_context = context.fork()
            stored = self.source.read(rows.record, chunk_context)
            return stored, rows.with_problems_of(chunk_context)

        return tf_internals.io_map(order.chunk_numbers(), read_chunk, chunks_ahead)

    def _chunks_ahead(self, order: Order) -> int:
        """Enough chunks to have `max_reads` in flight, as far as their memory allows."""
        if not self.reads_ahead or not order.facts.seeks:
            return 1
        wanted = max(math.ceil(self.max_reads / order.chunk_rows), 2)
        affordable = int(_READ_AHEAD_BYTES // (order.chunk_rows * max(order.facts.record_bytes, 1)))
        return max(min(wanted, affordable, self.max_reads, _MAX_CHUNKS_AHEAD), 1)

    def _read_and_verify(self, records: tf.Tensor, context: ReadContext) -> tuple[Example, Status]:
        """Calls a `read` that makes no promises, and checks that it gives a row for each record."""
        context.require(records >= 0, "")  # Always true. It gives the status a row for each record.
        stored = self.source.read(records, context)
        rule = f"{type(self.source).__name__}.read must give a dict of tensors with a row a record"
        leaves = tf.nest.flatten(stored)
        have_rows = all(tf.is_tensor(leaf) and leaf.shape.rank != 0 for leaf in leaves)
        if not isinstance(stored, dict) or not have_rows:
            raise TypeError(f"{rule}, not {stored!r:.300}.")
        lengths = tf.stack([tf.cast(tf.shape(leaf)[0], tf.int32) for leaf in leaves])
        raise_unless(tf.reduce_all(lengths == tf.size(records)), lambda: f"{rule}.")
        return stored, context.status()
