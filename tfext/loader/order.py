"""The order of `load`: which record, with which seed, goes in each row of the stream.

The stream is cut into *chunks*. A chunk is a whole number of batches of one epoch of one shard, and
is what the source reads at once. Its rows are a pure function of its number, so any number of
chunks can be read at the same time, and a stream can start anywhere:

    order = make_order(source, Selection.of(...), seed=0, batch_size=8, ...)
    rows = order.chunk_numbers().map(order.chunk)

`Order` deals with epochs, chunks and resuming. Which record is where within an epoch is left to an
`EpochLayout`, which `make_order` chooses for the sampler. An epoch's order and seeds come from its
*key*. That is its number, except with `epochs=None`, where `EpochCounter` tells the epoch and key.
"""

import dataclasses
import functools

import tensorflow as tf

from tfext.common import tf_internals
from tfext.common.datasets import Dataset, Tensors
from tfext.engine import seeds
from tfext.loader.batch_samplers import BatchSampler
from tfext.loader.blocks import BlockLayout
from tfext.loader.layouts import EpochLayout, PoolLayout, SamplerLayout, divide_up
from tfext.loader.rows import Row
from tfext.loader.samplers import RandomSampler, SequentialSampler
from tfext.loader.selection import Selection
from tfext.loader.slots import SlotLayout
from tfext.sources.facts import Facts
from tfext.sources.source import Source

_ENDLESS = -1  # As a number of epochs.

# A probe mostly ends with its first record. Taking records to be this large keeps its chunks short.
_PROBE_RECORD_BYTES = 2**20


def make_order(
    source: Source,
    selection: Selection,
    *,
    seed: int,
    batch_size: int | None,
    remainder: str,
    epochs: int | None,
    start_epoch: int,
    start_step: int,
    replicas: int,
    skips: bool = False,
) -> "Order":
    """Returns the order in which `load` reads `source`. Raises if the arguments do not fit it.

    Args:
      source: What to read.
      selection: The sampler and the shard.
      seed, batch_size, remainder, epochs, start_epoch, start_step: As in `load`, which has checked
        the type and range of each.
      replicas: How many replicas take turns at this shard's batches.
      skips: Whether failed examples will be skipped. If so, `remainder="drop"` is left to the
        caller, since an epoch's last rows may be needed to fill the batches before them.
    """
    sampler = selection.sampler
    drops_later = skips and remainder == "drop"
    if isinstance(sampler, BatchSampler) and (batch_size is None or drops_later):
        raise ValueError(
            f'sampler={sampler} needs a batch_size, and with on_error="skip" the remainder "keep" '
            'or "pad".'
        )
    layout = _make_layout(
        source,
        selection.adapt_to(source),
        seed=seed,
        batch_size=batch_size or 1,
        remainder="keep" if drops_later else remainder,
        has_fixed_shards=epochs is None and selection.num_shards > 1,
    )
    has_rows = layout.num_rows > 0  # This also has the sampler check that it fits the source.
    if epochs == _ENDLESS and not has_rows:
        reason = explain_empty_epoch(source, selection, batch_size, remainder)
        raise ValueError(f"epochs=-1 asks for an endless stream, but an epoch is empty: {reason}")
    return Order(
        layout,
        source_size=len(source),
        facts=source.facts,
        seed=seed,
        batch_size=batch_size or 1,
        is_batched=batch_size is not None,
        pads=remainder == "pad",
        epochs=epochs,
        start_epoch=start_epoch,
        start_step=start_step,
        replicas=replicas,
    )


def _make_layout(
    source: Source,
    selection: Selection,
    *,
    seed: int,
    batch_size: int,
    remainder: str,
    has_fixed_shards: bool,
) -> EpochLayout:
    sampler, size = selection.sampler, len(source)
    if isinstance(sampler, BatchSampler):
        slot_table = sampler.make_slot_table(
            source, batch_size, selection.num_shards, remainder, seed
        )
        return SlotLayout(
            slot_table, selection.shard_id, seed, sampler.shuffle, remainder, has_fixed_shards
        )
    common = sampler, selection, size, seed, batch_size, remainder
    if selection.in_blocks and size:
        return BlockLayout(*common, source.facts, has_fixed_shards)
    pool = sampler.pool(size) if has_fixed_shards else None
    return SamplerLayout(*common) if pool is None else PoolLayout(*common, pool)


def explain_empty_epoch(
    source: Source, selection: Selection, batch_size: int | None, remainder: str
) -> str:
    """Returns the cause of an empty epoch, with what to do about it."""
    if not len(source):
        return f"{source!r} has no records."
    if remainder == "drop" and batch_size:
        shards = f" on each of {selection.num_shards} shards" if selection.num_shards > 1 else ""
        return (
            f'remainder="drop" leaves nothing, as too few of the {len(source):,} records are '
            f"selected to fill a batch of {batch_size}{shards}. Use a smaller batch_size, or "
            'remainder="pad".'
        )
    if selection.num_shards > 1:
        return (
            f"shard {selection.shard_id} of {selection.num_shards} gets none of the "
            f'{len(source):,} records. Use a smaller num_shards, or remainder="pad".'
        )
    return f"sampler={selection.sampler} selects none of the {len(source):,} records."


@dataclasses.dataclass(frozen=True)
class Order:
    """All epochs of one shard, as chunks of rows. `make_order` builds it.

    Attributes:
      layout: Which record is in each row of an epoch.
      source_size: The number of records in the source.
      facts: Those of the source.
      seed: It decides the order, and every row's seed.
      batch_size: As the user gave it, or 1 for single examples.
      is_batched: Whether the user gave one.
      pads: Whether the remainder is "pad".
      epochs: Their number, -1 for no end, or None for a new epoch on each iteration.
      start_epoch: The number of the first epoch.
      start_step: How many batches to leave out at the start.
      replicas: How many replicas take turns at the batches.
    """

    layout: EpochLayout
    source_size: int
    facts: Facts
    seed: int
    batch_size: int = 1
    is_batched: bool = False
    pads: bool = False
    epochs: int | None = 1
    start_epoch: int = 0
    start_step: int = 0
    replicas: int = 1

    def __post_init__(self) -> None:
        if self.start_step and self.epochs is None:
            raise ValueError("start_step needs epochs: a number of them, or -1 for no end.")
        if not self.is_endless and self._batches_to_come < 0:
            raise ValueError(
                f"start_step={self.start_step} is past the end: {self.epochs} epochs have "
                f"{self._epochs_per_pass * self.batches_per_epoch} steps."
            )

    @property
    def is_endless(self) -> bool:
        return self.epochs == _ENDLESS

    @property
    def rows_per_epoch(self) -> int:
        """The number of rows in an epoch, with any padding."""
        return self.layout.num_rows

    @property
    def batches_per_epoch(self) -> int:
        """The number of batches in an epoch, or of examples if there are no batches."""
        return divide_up(self.rows_per_epoch, self.full_batch)

    @property
    def full_batch(self) -> int:
        """The number of rows that every batch has in a chunk. It is `batch_size` at most."""
        return self.layout.full_batch

    @property
    def has_fillers(self) -> bool:
        """Whether short batches are brought to `full_batch` by rows that must be removed again."""
        return self.layout.has_fillers

    @property
    def reads_in_runs(self) -> bool:
        """Whether a chunk holds runs of neighbouring records, as with the block shuffle."""
        return self.layout.reads_in_runs

    @property
    def chunk_rows(self) -> int:
        """The average number of rows in a chunk. Each chunk ends where a batch does."""
        return max(self.layout.chunk_rows(self.facts), self.full_batch)

    @property
    def length(self) -> int:
        """The number of batches in the stream, or `tf.data.INFINITE_CARDINALITY`."""
        if self.is_endless:
            return tf.data.INFINITE_CARDINALITY
        return self._batches_to_come + self._padding_batches

    def chunk_numbers(self) -> Dataset:
        """Returns a dataset with the arguments of `chunk`, for each chunk of the stream.

        It starts from a range, which the tf.data service can divide among its workers.
        """
        epoch, batch = divmod(self.start_step, max(self.batches_per_epoch, 1))
        last_row_of_batch = (batch + 1) * self.full_batch - 1
        first = epoch * self._chunks_per_epoch + last_row_of_batch // self.chunk_rows
        if not self.rows_per_epoch:
            end = 0
        elif self.is_endless:
            end = tf.int64.max
        else:
            end = self._num_chunks + self._padding_batches
        numbers = Dataset.range(first, end)
        if self.epochs is None:
            numbers = Dataset.zip(numbers, self._epoch_counter.epoch())
        return self._add_epoch_tables(numbers) if self.layout.has_epoch_table else numbers

    def chunk(
        self,
        chunk_number: tf.Tensor,
        counted_epoch: tf.Tensor | None = None,
        table: tf.Tensor | None = None,
    ) -> Row:
        """Returns the rows of one chunk, given an element of `chunk_numbers()`.

        Args:
          chunk_number: It counts from the start of `start_epoch`, through all epochs.
          counted_epoch: With `epochs=None`, this pass's epoch and its key.
          table: The layout's table for the epoch, if it has one.
        """
        epoch, key = self._epoch_and_key(chunk_number, counted_epoch)
        rows = self._rows_of(chunk_number)
        in_stream = True
        if self._padding_batches:  # Each is a chunk of its own, and is all padding.
            in_stream = chunk_number < self._num_chunks
            rows = tf.cond(
                in_stream, lambda: rows, lambda: tf.range(self.full_batch, dtype=tf.int64)
            )
        records, copy_ids, is_real, ok = self.layout.contents(key, table, rows)
        row_seeds = seeds.fold(self.seed, key, records, copy_ids)
        if self.facts.records_in:
            shuffle_seed = self.seed if self.layout.shuffles else None
            records = self.facts.records_in(epoch, records, shuffle_seed)
        epochs = tf.fill(tf.shape(rows), epoch)
        messages = tf.fill(tf.shape(rows), "")
        return Row(records, epochs, row_seeds, is_real & in_stream, ok, messages)

    def anchor(self) -> Dataset:
        """Returns the anchor for `tf_internals.with_length`, by which checkpoints keep the epoch.

        It must come from the same `Order` object as `chunk_numbers()`.
        """
        return self._epoch_counter.anchor() if self.epochs is None else Dataset.range(tf.int64.max)

    def probe_order(self, max_records: int) -> "Order":
        """Returns a short order over the whole source, in which to look for one good record.

        It ignores the sampler and the shard, and gives up to `max_records` records. They are from
        all over the source, if that can seek. Each is a batch of its own, as their sizes may vary.
        """
        sampler_class = RandomSampler if self.facts.seeks else SequentialSampler
        sampler = sampler_class(num_samples=max_records)
        layout = SamplerLayout(sampler, Selection(sampler), self.source_size, self.seed, 1, "keep")
        facts = self.facts.replace(record_bytes=max(self.facts.record_bytes, _PROBE_RECORD_BYTES))
        return Order(layout, self.source_size, facts, self.seed, is_batched=self.is_batched)

    def _rows_of(self, chunk_number: tf.Tensor) -> tf.Tensor:
        """Returns the numbers of a chunk's rows, counted from the start of its epoch."""
        full_batch = self.full_batch
        chunk_in_epoch = chunk_number % self._chunks_per_epoch
        start = chunk_in_epoch * self.chunk_rows // full_batch * full_batch
        end = (chunk_in_epoch + 1) * self.chunk_rows // full_batch * full_batch
        first_epoch, first_batch = divmod(self.start_step, max(self.batches_per_epoch, 1))
        if first_batch:  # The stream may start within a chunk.
            in_first_epoch = chunk_number // self._chunks_per_epoch == first_epoch
            start = tf.where(in_first_epoch, tf.maximum(start, first_batch * full_batch), start)
        return tf.range(start, tf.minimum(end, self.batches_per_epoch * full_batch))

    def _epoch_and_key(
        self, chunk_number: tf.Tensor, counted_epoch: tf.Tensor | None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the number of a chunk's epoch, and the key of that epoch's order and seeds."""
        if counted_epoch is not None:
            return counted_epoch[0], counted_epoch[1]
        epoch = self.start_epoch + chunk_number // self._chunks_per_epoch
        return epoch, epoch

    def _add_epoch_tables(self, numbers: Dataset) -> Dataset:
        """Adds the layout's table to each chunk's number. It is computed once for each epoch."""

        def add_table(state: tuple[tf.Tensor, tf.Tensor], element: tf.Tensor) -> Tensors:
            chunk_number, counted_epoch = element if self.epochs is None else (element, None)
            _, key = self._epoch_and_key(chunk_number, counted_epoch)
            last_key, last_table = state
            is_current = (key == last_key) & (tf.size(last_table) > 0)
            table = tf.cond(is_current, lambda: last_table, lambda: self.layout.epoch_table(key))
            return (key, table), (chunk_number, counted_epoch, table)

        no_table_yet = tf.constant(0, tf.int64), tf.zeros([0], tf.int64)
        return numbers.scan(no_table_yet, add_table)

    @functools.cached_property
    def _epoch_counter(self) -> tf_internals.EpochCounter:
        return tf_internals.EpochCounter(self.seed, self.start_epoch)

    @property
    def _epochs_per_pass(self) -> int:
        """How many epochs one iterator goes through, if it ends."""
        return 1 if self.epochs is None else self.epochs

    @property
    def _chunks_per_epoch(self) -> int:
        return max(divide_up(self.batches_per_epoch * self.full_batch, self.chunk_rows), 1)

    @property
    def _num_chunks(self) -> int:
        return self._epochs_per_pass * self._chunks_per_epoch

    @property
    def _batches_to_come(self) -> int:
        return self._epochs_per_pass * self.batches_per_epoch - self.start_step

    @property
    def _padding_batches(self) -> int:
        """How many batches of padding follow the last, so that every replica gets as many.

        tf.distribute drops a last step that not every replica gets, if shapes are static.
        """
        if not self.pads or self.is_endless:
            return 0
        return -self._batches_to_come % self.replicas
