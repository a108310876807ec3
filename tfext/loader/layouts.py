"""Layouts: which record is in each row of one shard's epoch.

`EpochLayout` is all that `Order` knows of samplers. This file has the layouts that follow a
`Sampler`. `blocks.py` has that of the block shuffle, and `slots.py` that of batch samplers.

Three numbers are easy to confuse. A *position* counts through the sampler's order, over all shards.
A *turn* counts through one shard's positions: with n shards, turn t of shard s is position
t * n + s. A *row* counts through what the shard emits: its turns, and then any padding.

**Fixed shards.** With `epochs=None` each worker counts its own passes, so two workers may be in
different epochs. If each took its part of that epoch's order, they would read the same records. So
the records are then divided among the shards once, by the order of a fixed key, and an epoch's key
only decides how a shard draws from its own. Every record belongs to a shard, also where an epoch
reads only some of them, so every record is read in the end.

For example, take 10 records, 2 shards and `num_samples=3`. The sampler's *pool* is all that it may
draw from: here 10 positions. Shard 1 owns positions 1, 3, 5, 7 and 9 for good. Each epoch permutes
those five, and its three turns take the first three.
"""

import abc
import dataclasses
import functools
from typing import ClassVar, NamedTuple

import numpy as np
import tensorflow as tf

from tfext.engine import seeds
from tfext.engine.checks import may_throw, raise_unless
from tfext.engine.permutation import permute
from tfext.loader.samplers import Pool, Sampler, eager_constant, weighted_order
from tfext.loader.selection import Selection
from tfext.sources.facts import Facts
from tfext.sources.reading import records_per_chunk

FIXED_KEY = 0  # In the place of an epoch's key, for the order that divides records among shards.


class RowContents(NamedTuple):
    """What some rows of an epoch hold. Each field has a value for each row.

    Attributes:
      records: The records to read.
      copy_ids: What tells the copies of one record apart, so that each gets its own seed. It is the
        int 0 if no record repeats.
      is_real: False for padding and for fillers.
      ok: False for fillers: rows that bring a short batch to full size until it is stacked, and
        that the user never sees.
    """

    records: tf.Tensor
    copy_ids: tf.Tensor | int
    is_real: tf.Tensor
    ok: tf.Tensor


class Shard(NamedTuple):
    """One of `num_shards` shards."""

    shard_id: int
    num_shards: int


class EpochLayout(abc.ABC):
    """One shard's epoch: its sizes, which all epochs have in common, and its records for a key."""

    reads_in_runs: ClassVar[bool] = False  # Whether a chunk holds runs of neighbouring records.

    @property
    @abc.abstractmethod
    def num_rows(self) -> int:
        """The number of rows, with any padding."""

    @property
    @abc.abstractmethod
    def full_batch(self) -> int:
        """The number of rows in every batch, once fillers are added to the short ones."""

    @property
    @abc.abstractmethod
    def has_fillers(self) -> bool:
        """Whether a batch may have fillers."""

    @property
    @abc.abstractmethod
    def shuffles(self) -> bool:
        """Whether the order is random."""

    @property
    @abc.abstractmethod
    def has_epoch_table(self) -> bool:
        """Whether `contents` needs the result of `epoch_table`."""

    @abc.abstractmethod
    def epoch_table(self, key: tf.Tensor) -> tf.Tensor:
        """Returns an int64 vector for `contents` to look rows up in, such as a sorted order.

        It is for what is too expensive to compute for each chunk. Each layout has its own format.
        """

    @abc.abstractmethod
    def contents(self, key: tf.Tensor, table: tf.Tensor | None, rows: tf.Tensor) -> RowContents:
        """Returns what a vector of rows holds in the epoch that has this key and table."""

    def chunk_rows(self, facts: Facts) -> int:
        """Returns how many rows to read at once from a source with these facts."""
        return records_per_chunk(facts) // self.full_batch * self.full_batch


@dataclasses.dataclass(frozen=True)
class SamplerLayout(EpochLayout):
    """The shard takes every n-th position of the order that the sampler gives for the epoch."""

    sampler: Sampler
    selection: Selection
    source_size: int
    seed: int
    batch_size: int
    remainder: str

    @functools.cached_property
    def num_positions(self) -> int:
        """The length of an epoch, over all shards."""
        return self.sampler.length(self.source_size)

    @property
    def num_rows(self) -> int:
        # "drop" and "pad" give all shards the same length. The first is longest, the last shortest.
        if self.remainder == "drop":
            shortest = self._num_real_rows(self.selection.num_shards - 1)
            return shortest // self.batch_size * self.batch_size
        if self.remainder == "pad":
            return divide_up(self._num_real_rows(0), self.batch_size) * self.batch_size
        return self._num_real_rows(self.selection.shard_id)

    @property
    def full_batch(self) -> int:
        return max(min(self.batch_size, self.num_rows), 1)

    @property
    def has_fillers(self) -> bool:
        return self.num_rows % self.full_batch > 0

    @property
    def shuffles(self) -> bool:
        return self.sampler.shuffles

    @property
    def has_epoch_table(self) -> bool:
        return self._sampler_has_plan

    def epoch_table(self, key: tf.Tensor) -> tf.Tensor:
        return self.sampler.plan(self.source_size, seeds.mix(self.seed, key))

    def contents(self, key: tf.Tensor, table: tf.Tensor | None, rows: tf.Tensor) -> RowContents:
        shard_id = self.selection.shard_id
        # Fillers repeat the last row, and padding starts again from the first.
        turns = tf.minimum(rows, self.num_rows - 1) % max(self._num_turns(shard_id), 1)
        records, copy_ids = self._draw(key, table, turns)
        is_real = rows < self._num_real_rows(shard_id)
        return RowContents(records, copy_ids, is_real, ok=rows < self.num_rows)

    def _draw(
        self, key: tf.Tensor, table: tf.Tensor | None, turns: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor | int]:
        """Returns the records and the copy ids of these turns."""
        positions = turns * self.selection.num_shards + self.selection.shard_id
        positions %= max(self.num_positions, 1)
        return self._records_at(key, table, positions), self._copy_ids(positions)

    def _records_at(
        self, key: tf.Tensor | int, table: tf.Tensor | None, positions: tf.Tensor
    ) -> tf.Tensor:
        """Asks the sampler for its records, and checks them unless it promises they are right."""
        key_or_table = seeds.mix(self.seed, key) if table is None else table
        records = self.sampler.records(self.source_size, key_or_table, positions)
        if may_throw(self.sampler):
            records = tf.reshape(tf.cast(records, tf.int64), tf.shape(positions))
            all_inside = tf.reduce_all((records >= 0) & (records < self.source_size))
            message = f"{self.sampler} gives a record outside the {self.source_size}."
            with tf.control_dependencies([raise_unless(all_inside, lambda: message)]):
                records = tf.identity(records)
        return tf.ensure_shape(records, [None])

    def _copy_ids(self, positions: tf.Tensor) -> tf.Tensor | int:
        return positions if self.sampler.may_repeat else 0

    @functools.cached_property
    def _sampler_has_plan(self) -> bool:
        return self.sampler.plan(self.source_size, tf.constant(0, tf.int64)) is not None

    def _num_turns(self, shard_id: int) -> int:
        first_position = 0 if self.selection.wraps else shard_id
        return len(range(first_position, self.num_positions, self.selection.num_shards))

    def _num_real_rows(self, shard_id: int) -> int:
        return min(self._num_turns(shard_id), self.selection.limit or self.num_positions)

    def _fixed_shard(self, pool_length: int) -> Shard:
        """Returns which part of a pool is this shard's, when shards are fixed.

        An epoch with fewer positions than shards leaves the last shards without a turn. They get no
        part, since its records would never come. Their padding is taken from another's.
        """
        shard_id, num_shards = self.selection.shard_id, self.selection.num_shards
        if 0 < self.num_positions < min(num_shards, pool_length):
            return Shard(shard_id % self.num_positions, self.num_positions)
        return Shard(shard_id, num_shards)


@dataclasses.dataclass(frozen=True)
class PoolLayout(SamplerLayout):
    """A fixed shard: it owns every n-th position of the pool, and draws from those each epoch."""

    pool: Pool

    @property
    def has_epoch_table(self) -> bool:
        return self._draws_by_weight or self._sampler_has_plan

    def epoch_table(self, key: tf.Tensor) -> tf.Tensor:
        """Returns the sampler's plan. With weights, the epoch's positions and then its records."""
        sampler_plan = self.sampler.plan(self.source_size, seeds.mix(self.seed, FIXED_KEY))
        if not self._draws_by_weight:
            return sampler_plan
        shard_id, num_shards = self._fixed_shard(self.pool.length)
        positions = tf.range(shard_id, self.pool.length, num_shards, dtype=tf.int64)
        records = self._records_at(FIXED_KEY, sampler_plan, positions)
        log_weights = tf.math.log(tf.gather(self._weights, records))
        order = weighted_order(log_weights, seeds.mix(self.seed, key, positions))
        return tf.concat([tf.gather(positions, order), tf.gather(records, order)], axis=0)

    def _draw(
        self, key: tf.Tensor, table: tf.Tensor | None, turns: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor | int]:
        if self._draws_by_weight:
            positions, records = (tf.gather(half, turns) for half in tf.split(table, 2))
            return records, self._copy_ids(positions)
        if self._leaves_records_out:
            positions = self._choose_positions(key, turns)
        else:
            shard_id, num_shards = self.selection.shard_id, self.selection.num_shards
            num_turns = max(self._num_turns(shard_id), 1)
            turns = permute(turns, num_turns, seeds.mix(self.seed, key, shard_id))
            positions = (turns * num_shards + shard_id) % max(self.num_positions, 1)
        return self._records_at(FIXED_KEY, table, positions), self._copy_ids(positions)

    def _choose_positions(self, key: tf.Tensor, turns: tf.Tensor) -> tf.Tensor:
        """Returns the positions of an epoch that has room for only some of the shard's own."""
        shard_id, num_shards = self._fixed_shard(self.pool.length)
        num_owned = len(range(shard_id, self.pool.length, num_shards))
        repeats = self.pool.repeats
        fewest_rows = min(self.num_rows, self._num_real_rows(num_shards - 1))
        if repeats == 1 or fewest_rows < repeats:
            turns = permute(turns, num_owned, seeds.mix(self.seed, key, shard_id))
            return turns * num_shards + shard_id

        # A run of `repeats` turns holds, over all shards, every copy of some records. With 3
        # repeats and 2 shards, turns 0 to 2 are positions 0 to 5, which are two records. Shards
        # that are in the same epoch choose the same runs, so that those copies come together.
        shared_key = seeds.mix(self.seed, key)
        run_positions = repeats * num_shards
        # An incomplete last run is not permuted, so it is reached by starting at a random run.
        first_run = seeds.mix(shared_key) % divide_up(self.pool.length, run_positions)
        turns = (turns + first_run * repeats) % num_owned
        turns = permute_runs(turns, self.pool.length // run_positions, repeats, shared_key)
        return turns * num_shards + shard_id

    @property
    def _leaves_records_out(self) -> bool:
        """Whether an epoch is too short to hold a copy of every record in the pool."""
        return 0 < self.num_positions <= self.pool.length - self.pool.repeats

    @property
    def _draws_by_weight(self) -> bool:
        return self.pool.weights is not None and self._leaves_records_out

    @functools.cached_property
    def _weights(self) -> tf.Tensor:
        return eager_constant(np.asarray(self.pool.weights, np.float64))


def permute_runs(indices: tf.Tensor, num_runs: int, run_length: int, key: tf.Tensor) -> tf.Tensor:
    """Permutes the first `num_runs` runs of consecutive indices as wholes. Later indices stay."""
    runs = permute(indices // run_length % num_runs, num_runs, key)
    moved = runs * run_length + indices % run_length
    return tf.where(indices < num_runs * run_length, moved, indices)


def divide_up(dividend: int, divisor: int) -> int:
    """Returns the quotient, rounded up. It is exact for ints of any size."""
    return -(-dividend // divisor)
