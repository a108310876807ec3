"""A pure function from a step to its rows: which record, with which seed, goes in each.

A step stands for a chunk: a whole number of batches of one epoch of one shard.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import tensorflow as tf

from tfext.common.datasets import Dataset
from tfext.engine import seeds
from tfext.engine.checks import may_throw, raise_unless
from tfext.engine.permutation import permute
from tfext.loader.blocks import Blocks
from tfext.loader.iterations import Iterations
from tfext.loader.rows import Row
from tfext.loader.selection import Selection
from tfext.sources.facts import Facts
from tfext.sources.reading import records_per_chunk


class Places(NamedTuple):
    """What is in some rows of an epoch."""

    records: tf.Tensor
    draws: Any  # What tells the repeats of one record apart.
    valid: tf.Tensor  # Whether it is neither padding nor a filler.
    is_made: tf.Tensor  # Whether it is no filler.


@dataclasses.dataclass(frozen=True)
class Order:
    selection: Selection
    size: int  # Of the source.
    facts: Facts
    seed: int
    batch_size: int = 1
    remainder: str = "keep"
    epochs: int | None = 1
    start_epoch: int = 0
    start_step: int = 0
    replicas: int = 1  # That take turns at the batches.

    def __post_init__(self) -> None:
        if self.start_step and self.epochs is None:
            raise ValueError("start_step needs epochs: a number of them, or -1 for no end.")
        if self.epochs not in (None, -1) and self.start_step > self.epochs * self.batches:
            raise ValueError(
                f"start_step={self.start_step} is past the end: {self.epochs} epochs have "
                f"{self.epochs * self.batches} steps."
            )

    @functools.cached_property
    def draws(self) -> int:
        """An epoch's draws, over all shards."""
        return self.selection.sampler.length(self.size)

    @property
    def rows(self) -> int:
        """This shard's rows in an epoch, with any padding."""
        size, selection = self.batch_size, self.selection
        if self.remainder == "drop":  # The last shard is never longer than another.
            return self._valid_rows(selection.num_shards - 1) // size * size
        if self.remainder == "pad":
            return _ceil(self._valid_rows(0), size) * size
        return self._valid_rows(selection.shard_id)

    @property
    def batches(self) -> int:
        """In an epoch."""
        return _ceil(self.rows, self.batch_size)

    @property
    def full_batch(self) -> int:
        """A shorter batch is filled up to this with rows that are neither valid nor sound."""
        return max(min(self.batch_size, self.rows), 1)

    @property
    def has_fillers(self) -> bool:
        return self.rows % self.full_batch > 0

    @property
    def is_planned(self) -> bool:
        key = tf.constant(0, tf.int64)
        return bool(self.blocks) or self.selection.sampler.plan(self.size, key) is not None

    @property
    def length(self) -> int:
        if self.epochs == -1:
            return tf.data.INFINITE_CARDINALITY if self.batches else 0
        return self._own_length + self._spare_batches

    @functools.cached_property
    def blocks(self) -> Blocks | None:
        return Blocks.of(self.size, self.facts) if self.selection.in_blocks and self.size else None

    @functools.cached_property
    def iterations(self) -> Iterations:
        return Iterations(self.seed, self.start_epoch)

    @property
    def chunk_rows(self) -> int:
        """On average, since a chunk ends with a batch."""
        size = self.full_batch
        wanted = self.blocks.window if self.blocks else records_per_chunk(self.facts) // size * size
        return max(wanted, size)

    def steps(self) -> Dataset:
        """The arguments of `chunk`. They come from a range, which the tf.data service divides."""
        epoch, batch = divmod(self.start_step, max(self.batches, 1))
        first = epoch * self._chunks + ((batch + 1) * self.full_batch - 1) // self.chunk_rows
        end = tf.int64.max if self.epochs == -1 else self._end + self._spare_batches
        steps = Dataset.range(first, end if self.rows else 0)
        if self.epochs is None:
            steps = Dataset.zip(steps, self.iterations.epoch())
        if self.is_planned:
            steps = steps.scan((tf.constant(0, tf.int64), tf.zeros([0], tf.int64)), self._planned)
        return steps

    def chunk(self, step: tf.Tensor, epoch: Any = None, plan: tf.Tensor | None = None) -> Row:
        (number, key), size = self._epoch(step, epoch), self.full_batch
        part, first_row = step % self._chunks, self.start_step % max(self.batches, 1) * size
        low, high = (p * self.chunk_rows // size * size for p in (part, part + 1))
        if first_row:
            is_first = step // self._chunks == self.start_step // self.batches
            low = tf.where(is_first, tf.maximum(low, first_row), low)
        rows, is_own = tf.range(low, tf.minimum(high, self.batches * size)), True
        if self._spare_batches:
            rows = tf.cond(
                is_own := step < self._end, lambda: rows, lambda: tf.range(size, dtype=tf.int64)
            )
        records, draws, valid, is_made = self.places(key, plan, rows)
        seed = seeds.fold(self.seed, key, records, draws)
        if self.facts.records_in:
            shuffle_seed = self.seed if self.selection.sampler.shuffles else None
            records = self.facts.records_in(number, records, shuffle_seed)
        epochs, notes = (tf.fill(tf.shape(rows), each) for each in (number, ""))
        return Row(records, epochs, seed, valid & is_own, is_made, notes)

    def places(self, key: tf.Tensor, plan: Any, rows: tf.Tensor) -> Places:
        drawn = self._drawn(key, plan, tf.minimum(rows, self.rows - 1))
        return Places(*drawn, rows < self._valid_rows(self.selection.shard_id), rows < self.rows)

    def plan(self, key: tf.Tensor) -> tf.Tensor:
        """What is too dear to work out for each chunk of the epoch."""
        key = self.sampler_key(key)
        return self.blocks.plan(key) if self.blocks else self.selection.sampler.plan(self.size, key)

    def _drawn(self, key: tf.Tensor, plan: Any, rows: tf.Tensor) -> tuple[tf.Tensor, Any]:
        """The records, and what tells the repeats of one apart."""
        selection, sampler = self.selection, self.selection.sampler
        dealt, shard = max(self._dealt(selection.shard_id), 1), selection.shard_id
        turns = rows % dealt  # Padding repeats the first rows.
        if self.blocks:
            own = seeds.mix(self.seed, key, shard), turns, (shard, selection.num_shards)
            return self.blocks.records(plan, *own, anew=self.keeps_its_rows), 0
        if self.keeps_its_rows and sampler.shuffles:
            turns = permute(turns, dealt, seeds.mix(self.seed, key, shard))
        draws = (turns * selection.num_shards + shard) % max(self.draws, 1)
        records = sampler.records(self.size, self.sampler_key(key) if plan is None else plan, draws)
        if may_throw(sampler):
            records = tf.reshape(tf.cast(records, tf.int64), tf.shape(rows))
            inside = tf.reduce_all((records >= 0) & (records < self.size))
            problem = f"{sampler} gives a record outside the {self.size}."
            with tf.control_dependencies([raise_unless(inside, lambda: problem)]):
                records = tf.identity(records)
        return tf.ensure_shape(records, [None]), draws if sampler.may_repeat else 0

    def _planned(self, memo: tuple[tf.Tensor, tf.Tensor], arguments: Any) -> Any:
        """Adds the epoch's plan."""
        step, epoch = arguments if self.epochs is None else (arguments, None)
        (known, plan), (_, key) = memo, self._epoch(step, epoch)
        is_known = (key == known) & (tf.size(plan) > 0)
        plan = tf.cond(is_known, lambda: plan, lambda: self.plan(key))
        return (key, plan), (step, epoch, plan)

    def _epoch(self, step: tf.Tensor, epoch: tf.Tensor | None) -> tuple[tf.Tensor, tf.Tensor]:
        """Its number, and the key that its order and draws come from."""
        if epoch is not None:
            return epoch[0], epoch[1]
        return (number := self.start_epoch + step // self._chunks), number

    def sampler_key(self, key: tf.Tensor) -> tf.Tensor:
        return seeds.mix(self.seed, 0 if self.keeps_its_rows else key)

    @property
    def keeps_its_rows(self) -> bool:
        """Whether a shard has the same rows in each epoch, as workers in different epochs need.

        Independent draws cannot collide, and the order of a user's sampler is its own.
        """
        sampler, sharded = self.selection.sampler, self.selection.num_shards > 1
        return self.epochs is None and sharded and not (sampler.replaces or may_throw(sampler))

    def _dealt(self, shard_id: int) -> int:
        first = 0 if self.selection.wraps else shard_id
        return len(range(first, self.draws, self.selection.num_shards))

    def _valid_rows(self, shard_id: int) -> int:
        return min(self._dealt(shard_id), self.selection.limit or self.draws)

    @property
    def _chunks(self) -> int:
        """In an epoch."""
        return max(_ceil(self.batches * self.full_batch, self.chunk_rows), 1)

    @property
    def _end(self) -> int:
        return (1 if self.epochs is None else self.epochs) * self._chunks

    @property
    def _own_length(self) -> int:
        return (1 if self.epochs is None else self.epochs) * self.batches - self.start_step

    @property
    def _spare_batches(self) -> int:
        """tf.distribute drops a last step that not every replica gets, if shapes are static."""
        pads = self.remainder == "pad" and self.epochs != -1
        return -self._own_length % self.replicas if pads else 0


def _ceil(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
