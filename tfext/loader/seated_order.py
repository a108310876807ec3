"""The order of a sampler that makes whole batches."""

import dataclasses
import functools
from typing import Any

import numpy as np
import tensorflow as tf

from tfext.engine import seeds
from tfext.loader.batch_samplers import EMPTY, BatchPlan
from tfext.loader.order import Order, Places
from tfext.loader.samplers import captured


@dataclasses.dataclass(frozen=True, kw_only=True)
class SeatedOrder(Order):
    """Its plan has a record for each of this shard's seats, and for an empty one ~record."""

    seating: BatchPlan

    @property
    def batches(self) -> int:
        return len(self.seating.seats)

    @property
    def full_batch(self) -> int:
        return self.seating.seats.shape[2]

    @property
    def rows(self) -> int:
        return self.batches * self.full_batch

    @property
    def has_fillers(self) -> bool:
        return self.remainder == "keep"

    @property
    def is_planned(self) -> bool:
        return True

    @property
    def keeps_its_rows(self) -> bool:
        return self.epochs is None and self.selection.num_shards > 1

    def plan(self, key: tf.Tensor) -> tf.Tensor:
        dealt, classes, rooms, places, is_taken = self._tables
        if self.selection.sampler.shuffles:
            dealt = _shuffled(dealt, classes, self.sampler_key(key))
            if self.keeps_its_rows:
                dealt = _shuffled(dealt, rooms, seeds.mix(self.seed, key, 1))
        records = tf.gather(dealt, places)
        records = tf.where(is_taken, records, -1 - records)
        if self.selection.sampler.shuffles:
            records = _shuffled(records, np.zeros(self.batches), seeds.mix(self.seed, key, 2))
        return tf.reshape(records, [-1])

    def places(self, key: tf.Tensor, plan: Any, rows: tf.Tensor) -> Places:
        seats = tf.gather(plan, rows)
        is_taken = seats >= 0
        is_made = is_taken | (self.remainder == "pad")
        return Places(tf.where(is_taken, seats, -1 - seats), 0, is_taken, is_made)

    @functools.cached_property
    def _tables(self) -> list[tf.Tensor]:
        """The records in the order of their classes, and for each its class and its room.

        A room is a class on one shard. Then for each of this shard's seats, its place in that order
        and whether it is taken. An empty seat has the place of its step's first.
        """
        (classes, seats), shards = self.seating, self.selection.num_shards
        dealt = np.argsort(classes, kind="stable")
        taken, ordered = np.flatnonzero(seats != EMPTY), classes[dealt]
        shard_of = taken // self.full_batch % shards
        order = np.argsort(seats.flat[taken] * shards + shard_of, kind="stable")
        taken, owners = taken[order], seats.flat[taken[order]]
        ranks = np.arange(len(taken)) - np.searchsorted(owners, owners)
        places = np.zeros_like(seats)
        places.flat[taken] = np.searchsorted(ordered, owners) + ranks
        rooms = (
            ordered * (shards + 1) + shards
        )  # The last of a class is for those that are dropped.
        rooms[places.flat[taken]] += shard_of[order] - shards
        is_taken = seats[:, self.selection.shard_id] != EMPTY
        own = np.where(is_taken, places[:, self.selection.shard_id], places[:, 0, :1])
        return list(map(captured, [dealt, ordered, rooms, own, is_taken]))


def _shuffled(values: tf.Tensor, groups: Any, key: tf.Tensor) -> tf.Tensor:
    """Within each run of equal `groups`, which must not fall."""
    noise = seeds.uniform(seeds.mix(key, tf.range(tf.size(groups, tf.int64))))
    return tf.gather(values, tf.argsort(tf.cast(groups, tf.float64) + noise / 2, stable=True))
