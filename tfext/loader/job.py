"""Puts an order, a reader and the handling of problems together as one dataset."""

import dataclasses
import functools
import math
import warnings
from typing import Any

import tensorflow as tf

from tfext.common import datasets
from tfext.common.datasets import Dataset
from tfext.loader import batching, stream
from tfext.loader.examples import Maker
from tfext.loader.order import Order, Selection
from tfext.loader.problems import MAX_TRIES, Problems
from tfext.loader.reading import Reader
from tfext.loader.samplers import RandomSampler, SequentialSampler
from tfext.sources.source import Source, piece_size

_CHUNK_BYTES = 2**20  # Of stored records, where there is no batch size to go by.
_MAX_CHUNK = 256
_MAX_REPLAYED_ROWS, _MAX_REPLAYED_BYTES = 2000, 2**27


@dataclasses.dataclass
class Job:
    source: Source
    maker: Maker
    batch_size: int | None
    remainder: str
    streams: bool
    skips: bool
    workers: int
    replicas: int  # That take turns at this dataset.

    def dataset(self, order: Order, supervised_keys: Any) -> Dataset:
        pads, size = self.remainder == "pad", self.batch_size
        # tf.distribute drops a last step that not every replica gets, if shapes are static.
        spare_steps = -order.length % self.replicas if pads and order.length > 0 else 0
        is_full = order.rows % (size or 1) == 0 and not self.skips and self.replicas == 1
        static_size = size if is_full or self.remainder != "keep" else None

        def finish(element: Any, row: Any) -> Any:
            valid = row.valid & row.sound if pads else None
            return batching.finished(element, valid, static_size, supervised_keys)

        if not self.skips:
            dataset = Problems(self.source).raised(self._elements(order, spare_steps), finish)
        elif self.remainder == "drop" and size:
            dataset = self._skipping(order, 0).map(lambda batch, _: (batch,)).unbatch()
            dataset = dataset.batch(size, drop_remainder=True).map(
                lambda batch: finish(batch, None)
            )
        else:
            dataset = self._skipping(order, spare_steps).map(finish)
        if order.epochs is not None and self.maker.context.foreign:
            self.maker.warn_of_stateful_draws()
        if not self.skips or pads or order.length == tf.data.INFINITE_CARDINALITY:
            return datasets.with_length(dataset, order.length + spare_steps)
        return dataset

    def _skipping(self, order: Order, spare_steps: int) -> Dataset:
        pads = self.remainder == "pad"
        replayed = 0 if pads else self._steps_to_replay(order)
        order = dataclasses.replace(order, start_step=order.start_step - replayed)
        elements = self._elements(order, spare_steps)
        if not order.size:
            return elements
        seeks = self.source.tfrecords is None or self.source.tfrecords.seekable
        sampler = (RandomSampler if seeks and not self.streams else SequentialSampler)(
            num_samples=MAX_TRIES
        )
        few = Order(Selection(sampler), order.size, order.seed, 1, "keep", 1, 0)
        searcher = dataclasses.replace(self, workers=1, batch_size=self.batch_size and 4)
        is_endless = order.epochs == -1 and not pads
        patience = max(2 * order.rows, 1000) if is_endless else None
        skipped = Problems(self.source).skipped(
            elements, searcher._elements(few, 0), pads, patience
        )
        return skipped.skip(replayed)

    def _steps_to_replay(self, order: Order) -> int:
        """A skipped step moves the later ones up, so only making them all again is exact."""
        rows = order.start_step * order.batch_size
        if rows <= min(_MAX_REPLAYED_ROWS, _MAX_REPLAYED_BYTES / self.source.record_bytes):
            return order.start_step
        lost = "batch of which every example was" if self.batch_size else "example that was"
        warnings.warn(
            f'With on_error="skip" and remainder="keep", start_step={order.start_step} gives one '
            f'step again for each earlier {lost} skipped. Use remainder="pad" to resume exactly.',
            stacklevel=1,
        )
        return 0

    def _elements(self, order: Order, spare_steps: int) -> Dataset:
        """Each chunk is read, preprocessed and batched on one thread, and several are under way."""
        reader, batch_size, maker = (
            Reader(self.source, self.maker, self.skips),
            self.batch_size,
            self.maker,
        )
        size = batch_size or int(min(_CHUNK_BYTES // self.source.record_bytes + 1, _MAX_CHUNK))
        reader.trace(chunks := self._chunks(order, size))
        if maker.is_idle and batch_size:  # The cost of a chunk is then most of the work.
            size *= max(piece_size(self.source) // batch_size, 1)
            chunks = self._chunks(order, size)
        if spare_steps:
            first = self._chunks(order, order.batch_size).take(1)
            padding = first.map(lambda row, *rest: (row._replace(valid=row.valid & False), *rest))
            chunks = chunks.concatenate(padding.repeat(spare_steps))

        # Many cores share each batch rather than hold one each, which bounds the memory.
        threads = min(math.ceil(self.workers / 4), math.ceil((batch_size or 1) / 4))

        def read(*chunk: Any) -> Dataset:
            return reader.elements(chunk, size, batch_size, threads)

        # Interleave starts twice as many chunks again ahead of time. A block that is longer than
        # any chunk finds each one's end in its own turn, which keeps short chunks in order.
        at_once = max(2, math.ceil(self.workers / threads / 2))
        if self.workers == 1:
            elements = chunks.flat_map(read)
        else:
            elements = chunks.interleave(read, at_once, size + 1, at_once, deterministic=True)
        if maker.tail is None and not elements.element_spec[1].shapes:
            return elements
        return elements.map(maker.batch, math.isqrt(self.workers) + 1 if self.workers > 1 else None)

    def _chunks(self, order: Order, size: int) -> Dataset:
        files = self.source.tfrecords
        if files is None or not len(files) or (files.seekable and not self.streams):
            return order.chunks(size)
        if order.selection.sampler.shuffles and not self.streams:
            _say_that_compressed_files_shuffle_through_a_buffer()
        return stream.chunks(files, order, size)


@functools.cache
def _say_that_compressed_files_shuffle_through_a_buffer() -> None:
    warnings.warn(
        "Compressed files cannot seek, so they are shuffled through a buffer. For an exact "
        "shuffle, write a plain copy with `tfext preprocess`.",
        stacklevel=1,
    )
