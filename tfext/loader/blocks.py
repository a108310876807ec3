"""The block shuffle: runs of neighbouring records, permuted, and mixed within windows.

A shard takes one stretch of the permuted runs. A window is read as one chunk, whose neighbouring
ranges the reader merges. The order depends on the source alone, and not on where it lies.
"""

import dataclasses
import itertools
import math
from typing import Self

import numpy as np
import tensorflow as tf

from tfext.engine import seeds
from tfext.engine.permutation import permute
from tfext.sources.facts import Facts

_WINDOW_BYTES, _MAX_WINDOW = 2**26, 2**16
_RUNS_A_WINDOW = 128
_LEAST_RUNS = 256  # So that each shard of a small source still draws on all of it.
_FILES_AT_ONCE = 8


@dataclasses.dataclass(frozen=True)
class Blocks:
    bounds: np.ndarray  # Of the runs.
    window: int  # A power of two, as batch sizes are.
    seeks: bool

    @classmethod
    def of(cls, size: int, facts: Facts) -> Self:
        budget = _WINDOW_BYTES * (1 if facts.runs is None else 2)
        record_bytes = max(facts.block_record_bytes or facts.record_bytes, 1)
        window = 2 ** int(math.log2(min(max(budget / record_bytes, 16), _MAX_WINDOW)))
        if facts.runs is None:
            whole, longest = np.array([0, size]), min(window // _RUNS_A_WINDOW, size // _LEAST_RUNS)
        else:  # A part of one costs as much to read as all of it, so they are cut less.
            whole, longest = facts.runs, min(window // 8, size // 32) if facts.seeks else size
        cuts = [np.arange(a, b, max(longest, 1)) for a, b in itertools.pairwise(whole)]
        return cls(np.concatenate([*cuts, [size]]), window, facts.seeks)

    def plan(self, key: tf.Tensor) -> tf.Tensor:
        """For the runs in an epoch's order: where each ends, and then how far each has moved."""
        count = len(self.bounds) - 1
        with tf.init_scope():
            bounds = tf.constant(self.bounds, tf.int64)
        runs = permute(tf.range(count, dtype=tf.int64), count, key)
        stored_ends = tf.gather(bounds, runs + 1)
        ends = tf.cumsum(stored_ends - tf.gather(bounds, runs))
        return tf.concat([ends, stored_ends - ends], axis=0)

    def records(
        self, plan: tf.Tensor, key: tf.Tensor, turns: tf.Tensor, shard: tuple[int, int], anew: bool
    ) -> tf.Tensor:
        """The records of a (shard id, count of shards). `anew` permutes its own runs again."""
        size, (shard_id, shards) = int(self.bounds[-1]), shard
        each, extra = divmod(size, shards)
        own, runs = max(each + (shard_id < extra), 1), len(self.bounds) - 1
        places = self._mixed(turns % own, own, key)
        if not self.seeks:  # Several parts of the stretch are read side by side.
            lanes = min(max(runs // shards, 1), _FILES_AT_ONCE, own)
            lane = places % lanes
            places = lane * (own // lanes) + tf.minimum(lane, own % lanes) + places // lanes
        elif anew and (whole := own // (run := max(size // max(runs, 1), 1))):
            moved = permute(places // run % whole, whole, key + 1) * run + places % run
            places = tf.where(places < whole * run, moved, places)
        places = (places + shard_id * each + min(shard_id, extra)) % max(size, 1)
        ends, shifts = tf.split(plan, 2)
        return places + tf.gather(shifts, tf.searchsorted(ends, places, side="right"))

    def _mixed(self, turns: tf.Tensor, count: int, key: tf.Tensor) -> tf.Tensor:
        windows = turns // self.window

        def within(size: int) -> tf.Tensor:
            places = permute(turns % self.window % size, size, key) + seeds.mix(key, windows) % size
            return windows * self.window + places % size

        whole, rest = divmod(count, self.window)
        if whole and rest:
            return tf.where(windows < whole, within(self.window), within(rest))
        return within(rest or self.window)
