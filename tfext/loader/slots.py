"""The layout of a batch sampler: it deals the records of each group onto that group's slots.

The records are lined up by group, and each slot has a fixed index into that line. An epoch shuffles
the line within each group, so that a slot gets another record of the same group, and then shuffles
the steps. All shards shuffle alike, so they stay in step.
"""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfext.engine import seeds
from tfext.loader.batch_samplers import EMPTY, SlotTable
from tfext.loader.layouts import FIXED_KEY, EpochLayout, RowContents
from tfext.loader.samplers import eager_constant

# These tell apart the shuffles that an epoch's key decides.
_WITHIN_SHARDS, _STEPS = 1, 2


class _Tables(NamedTuple):
    """What every epoch is dealt from.

    Attributes:
      line: All records, sorted by group.
      groups: For each index into the line, its group.
      parts: For each index into the line, a number for its group and the shard that owns it.
      slot_indices: For each (step, row) of this shard, an index into the line.
      is_filled: For each (step, row) of this shard, whether the slot holds a record.
    """

    line: tf.Tensor
    groups: tf.Tensor
    parts: tf.Tensor
    slot_indices: tf.Tensor
    is_filled: tf.Tensor


@dataclasses.dataclass(frozen=True)
class SlotLayout(EpochLayout):
    """One shard's rows of a `SlotTable`. An empty slot becomes padding, or else a filler.

    Attributes:
      has_fixed_shards: Whether a shard keeps its records in all epochs. See `layouts.py`.
    """

    slot_table: SlotTable
    shard_id: int
    seed: int
    shuffle: bool
    remainder: str
    has_fixed_shards: bool

    @property
    def num_rows(self) -> int:
        return len(self.slot_table.slots) * self.full_batch

    @property
    def full_batch(self) -> int:
        return self.slot_table.slots.shape[2]

    @property
    def has_fillers(self) -> bool:
        return self.remainder == "keep"

    @property
    def shuffles(self) -> bool:
        return self.shuffle

    @property
    def has_epoch_table(self) -> bool:
        return True

    def epoch_table(self, key: tf.Tensor) -> tf.Tensor:
        """Returns the record of each row. For an empty slot it is stored as -1 - record."""
        tables = self._tables
        line = tables.line
        if self.shuffle and self.has_fixed_shards:
            line = _shuffle_within(line, tables.groups, seeds.mix(self.seed, FIXED_KEY))
            line = _shuffle_within(line, tables.parts, seeds.mix(self.seed, key, _WITHIN_SHARDS))
        elif self.shuffle:
            line = _shuffle_within(line, tables.groups, seeds.mix(self.seed, key))
        batches = tf.gather(line, tables.slot_indices)
        batches = tf.where(tables.is_filled, batches, -1 - batches)
        if self.shuffle:
            one_section = np.zeros(len(self.slot_table.slots))
            batches = _shuffle_within(batches, one_section, seeds.mix(self.seed, key, _STEPS))
        return tf.reshape(batches, [-1])

    def contents(self, key: tf.Tensor, table: tf.Tensor | None, rows: tf.Tensor) -> RowContents:
        entries = tf.gather(table, rows)
        is_filled = entries >= 0
        records = tf.where(is_filled, entries, -1 - entries)
        return RowContents(records, 0, is_real=is_filled, ok=is_filled | (self.remainder == "pad"))

    @functools.cached_property
    def _tables(self) -> _Tables:
        groups, slots = self.slot_table
        num_shards = slots.shape[1]
        line = np.argsort(groups, kind="stable")

        # Within its group, the line has a part for each shard, and a last for the dropped records.
        parts_per_group = num_shards + 1
        is_filled = slots != EMPTY
        slot_parts = (slots * parts_per_group + np.arange(num_shards)[:, None])[is_filled]
        part_sizes = self._part_sizes(slot_parts)
        parts = np.repeat(np.arange(len(part_sizes)), part_sizes)

        # The slots of a part take its first indices, in the order of their steps and rows.
        slot_indices = np.zeros_like(slots)
        slot_indices[is_filled] = np.searchsorted(parts, slot_parts) + _occurrences(slot_parts)
        # An empty slot reads the first record of its step, which is sure to fit in the batch.
        slot_indices = np.where(is_filled, slot_indices, slot_indices[:, :1, :1])
        return _Tables(
            line=eager_constant(line),
            groups=eager_constant(groups[line]),
            parts=eager_constant(parts),
            slot_indices=eager_constant(slot_indices[:, self.shard_id]),
            is_filled=eager_constant(is_filled[:, self.shard_id]),
        )

    def _part_sizes(self, slot_parts: np.ndarray) -> np.ndarray:
        """Returns the number of records in each part, given the part of each filled slot."""
        group_sizes = np.bincount(self.slot_table.groups)
        num_shards = self.slot_table.slots.shape[1]
        shape = len(group_sizes), num_shards + 1
        sizes = np.bincount(slot_parts, minlength=shape[0] * shape[1]).reshape(shape)
        dropped = group_sizes - sizes.sum(axis=1)
        if self.shuffle and self.has_fixed_shards:
            # No record ever leaves its part, so those without a slot must belong to shards too.
            # A shard then has more records than slots, and drops other ones in each epoch.
            quotients, rests = np.divmod(dropped[:, None], num_shards)
            sizes[:, :num_shards] += quotients + (np.arange(num_shards) < rests)
        else:
            sizes[:, num_shards] = dropped
        return sizes.ravel()


def _occurrences(values: np.ndarray) -> np.ndarray:
    """Returns how often each value has come before: [0, 0, 1, 2] for [7, 3, 7, 7]."""
    order = np.argsort(values, kind="stable")
    ascending = values[order]
    counts = np.empty_like(order)
    counts[order] = np.arange(len(values)) - np.searchsorted(ascending, ascending)
    return counts


def _shuffle_within(
    values: tf.Tensor, sections: tf.Tensor | np.ndarray, key: tf.Tensor
) -> tf.Tensor:
    """Shuffles `values` among those with the same number in `sections`, which must be sorted."""
    noise = seeds.uniform(seeds.mix(key, tf.range(tf.size(sections, tf.int64))))
    # Half of the noise cannot round up to the next section's number.
    return tf.gather(values, tf.argsort(tf.cast(sections, tf.float64) + noise / 2, stable=True))
