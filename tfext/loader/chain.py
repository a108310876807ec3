"""The way of the data: steps, read, each example, each batch, decide."""

import dataclasses
import functools
import math
from typing import Any

import tensorflow as tf

from tfext.common import tf_internals
from tfext.common.datasets import Dataset
from tfext.loader import batching, guards, partners
from tfext.loader.making import Maker, Stage
from tfext.loader.order import Order
from tfext.loader.problems import MAX_TRIES, Problems
from tfext.loader.rows import Row

_READ_AHEAD_BYTES = 2**27
_MAX_CHUNKS_AHEAD = 64


@dataclasses.dataclass(frozen=True)
class Chain:
    maker: Maker
    skips: bool
    workers: int
    reads: int  # In flight.
    reads_in_turn: bool  # Whether one chunk is read at a time.

    def elements(self, order: Order) -> Dataset:
        """(example or batch, its row)."""
        maker, ahead = self.maker, self._chunks_ahead(order)

        def read(*step: Any) -> Any:
            return maker.read(order.chunk(*step), self.reads // ahead, self.skips)

        chunks = tf_internals.waiting_map(order.steps(), read, ahead)
        rows = chunks.unbatch()
        examples, size, has_fillers = (
            self._made(rows, maker.first),
            order.full_batch,
            order.has_fillers,
        )
        for count, stage in maker.after_joins:
            examples = self._made(partners.met(examples, size, count), stage)
        if not maker.batched:
            return rows if maker.is_idle else examples
        batches = (
            chunks.rebatch(size) if maker.is_idle else batching.stacked(examples, size, maker.fills)
        )
        threads = math.isqrt(self.workers) + 1 if self.workers > 1 else None
        if maker.tail is None and not has_fillers and not batches.element_spec[1].shapes:
            return batches
        return batches.map(lambda batch, row: maker.batch(batch, row, has_fillers), threads)

    def dataset(self, order: Order, remainder: str, replayed: int, keys: Any) -> Dataset:
        """With each problem raised or skipped, and in its last form."""
        size, pads = order.batch_size if self.maker.batched else None, remainder == "pad"
        is_full = order.rows_per_epoch % order.batch_size == 0 and not order.has_fillers
        is_full &= not self.skips and order.replicas == 1
        static_size = size if is_full or remainder != "keep" else None

        def finish(element: Any, row: Row) -> Any:
            valid = row.valid & row.ok if pads else None
            close = functools.partial(self.maker.closed, valid=valid, row=row)
            return batching.finished(element, valid, static_size, keys, close)

        elements, problems = self.elements(order), Problems(self.maker.source)
        if not self.skips:
            dataset = problems.raised(elements, finish)
        else:
            if order.source_size:
                patience = (
                    max(2 * order.rows_per_epoch, 1000) if order.epochs == -1 and not pads else None
                )
                elements = problems.skipped(elements, self._sample(order), pads, patience)
            if remainder == "drop" and size:
                elements = batching.refilled(elements, size, self.maker.fills)
            dataset = elements.skip(replayed).map(finish)
        is_known = not self.skips or pads or order.length == tf.data.INFINITE_CARDINALITY
        length = order.length if is_known else tf.data.UNKNOWN_CARDINALITY
        return tf_internals.with_length(dataset.prefetch(2), length, order.anchor())

    def _made(self, rows: Dataset, stage: Stage) -> Dataset:
        examples = rows.map(stage.make, self.workers if self.workers > 1 else None)
        if not stage.hazards:
            return examples
        source = self.maker.source
        return guards.examples(rows, stage.make, stage.hazards, source, self.skips, self.workers)

    def _chunks_ahead(self, order: Order) -> int:
        """Enough for the reads that are to be in flight, within a bound on their memory."""
        if self.reads_in_turn or not order.facts.seeks:
            return 1
        room = _READ_AHEAD_BYTES // (order.chunk_rows * max(order.facts.record_bytes, 1))
        wanted = max(math.ceil(self.reads / order.chunk_rows), 2)
        return int(max(min(wanted, room, self.reads, _MAX_CHUNKS_AHEAD), 1))

    def _sample(self, order: Order) -> Dataset:
        """Elements from all over the source, a few at a time."""
        few = order.search_order(MAX_TRIES)
        return dataclasses.replace(self, workers=1, reads_in_turn=True).elements(few)
