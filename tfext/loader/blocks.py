"""The block shuffle, `shuffle="buffer"`: a shuffle that reads neighbouring records together.

1. The source is cut into *runs* of neighbouring records, and the runs are permuted.
2. Each shard takes one *stretch* of the records in that order.
3. The stretch is cut into *windows* of many runs, and each window's records are permuted.

A window is read as one chunk, whose neighbouring ranges the reader merges into few requests. Only a
window of very large records is read in several chunks. The order depends on the source alone, and
not on where it is stored.
"""

import dataclasses
import functools
import itertools
import math
from typing import ClassVar

import numpy as np
import tensorflow as tf

from tfext.engine import seeds
from tfext.engine.permutation import permute
from tfext.loader.layouts import FIXED_KEY, SamplerLayout, Shard, permute_runs
from tfext.loader.samplers import eager_constant
from tfext.sources.facts import Facts

# The order for a seed depends on all of these.
_WINDOW_BYTES = 2**26
_MIN_WINDOW, _MAX_WINDOW = 16, 2**16  # In records.
_RUNS_PER_WINDOW = 128
_MIN_RUNS = 256  # So that each shard of a small source still draws from all over it.
# A part of a stored run, such as a row group, costs as much to read as all of it. So such a source
# is cut into fewer runs, and gets a larger window.
_STORED_WINDOW_BYTES = 2**27
_STORED_RUNS_PER_WINDOW = 8
_MIN_STORED_RUNS = 32
_FILES_AT_ONCE = 8  # Of those that cannot seek.

_MAX_CHUNK_BYTES = 2**27  # This one has no effect on the order.


@dataclasses.dataclass(frozen=True)
class BlockLayout(SamplerLayout):
    """The layout of the block shuffle. The sampler gives only the length of an epoch.

    Attributes:
      facts: Those of the source.
      has_fixed_shards: Whether a shard keeps its stretch in all epochs. See `layouts.py`.
    """

    facts: Facts
    has_fixed_shards: bool
    reads_in_runs: ClassVar[bool] = True

    @property
    def has_epoch_table(self) -> bool:
        return True

    def epoch_table(self, key: tf.Tensor) -> tf.Tensor:
        """Permutes the runs. Returns where each then ends, followed by its shift to the source."""
        order_key = seeds.mix(self.seed, FIXED_KEY if self.has_fixed_shards else key)
        bounds = eager_constant(self._run_bounds)
        runs = permute(tf.range(self._num_runs, dtype=tf.int64), self._num_runs, order_key)
        stored_ends = tf.gather(bounds, runs + 1)
        ends = tf.cumsum(stored_ends - tf.gather(bounds, runs))
        return tf.concat([ends, stored_ends - ends], axis=0)

    def chunk_rows(self, facts: Facts) -> int:
        rows = self._window
        # Without seeking, each further chunk of a window would unpack its files from their start.
        while facts.seeks and rows > 1 and rows * facts.record_bytes > _MAX_CHUNK_BYTES:
            rows //= 2
        return rows

    def _draw(
        self, key: tf.Tensor, table: tf.Tensor | None, turns: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor | int]:
        shard_key = seeds.mix(self.seed, key, self.selection.shard_id)
        start, length = self._stretch
        offsets = self._shuffle_within_windows(turns % length, shard_key)
        if not self.facts.seeks:
            offsets = self._spread_over_files(offsets)
        if self.has_fixed_shards:
            offsets = self._vary_fixed_stretch(offsets, shard_key)
        indices = (start + offsets) % self.source_size
        ends, shifts = tf.split(table, 2)
        return indices + tf.gather(shifts, tf.searchsorted(ends, indices, side="right")), 0

    def _shuffle_within_windows(self, offsets: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
        """Permutes offsets into the stretch, so that each stays within its window."""
        windows = offsets // self._window

        def shuffle(window_length: int) -> tf.Tensor:
            # All windows share one permutation, and each rotates it by an amount of its own.
            permuted = permute(offsets % self._window % window_length, window_length, key)
            rotation = seeds.mix(key, windows) % window_length
            return windows * self._window + (permuted + rotation) % window_length

        _, length = self._stretch
        full_windows, rest = divmod(length, self._window)
        if full_windows and rest:
            return tf.where(windows < full_windows, shuffle(self._window), shuffle(rest))
        return shuffle(rest or self._window)

    def _spread_over_files(self, offsets: tf.Tensor) -> tf.Tensor:
        """Cuts the stretch into lanes that are read side by side, so that a window mixes files."""
        _, length = self._stretch
        files_per_shard = max(self._num_runs // self._shard.num_shards, 1)
        num_lanes = min(files_per_shard, _FILES_AT_ONCE, length)
        lane_length, longer_lanes = divmod(length, num_lanes)
        lanes = offsets % num_lanes
        return lanes * lane_length + tf.minimum(lanes, longer_lanes) + offsets // num_lanes

    def _vary_fixed_stretch(self, offsets: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
        """Gives the windows other records in each epoch, although the stretch stays the same."""
        _, length = self._stretch
        run_length = max(self.source_size // self._num_runs, 1)  # On average.
        num_moved_runs = length // run_length if self.facts.seeks else 0
        if num_moved_runs:
            offsets = permute_runs(offsets, num_moved_runs, run_length, key + 1)

        # What has not moved is at the end. An epoch that stops before the last window would never
        # read it, so such an epoch starts at a random offset.
        has_unmoved_end = num_moved_runs * run_length < length
        rows_read = min(self.num_rows, self._num_real_rows(self.selection.shard_id))
        last_window_start = (length - 1) // self._window * self._window
        if has_unmoved_end and 0 < rows_read <= last_window_start:
            offsets = (offsets + seeds.mix(key) % length) % length
        return offsets

    @property
    def _shard(self) -> Shard:
        if self.has_fixed_shards:
            return self._fixed_shard(self.source_size)
        return Shard(self.selection.shard_id, self.selection.num_shards)

    @property
    def _stretch(self) -> tuple[int, int]:
        """The start and length of the shard's stretch. An empty one gets a record to pad with."""
        shard_id, num_shards = self._shard
        length, longer_shards = divmod(self.source_size, num_shards)
        start = shard_id * length + min(shard_id, longer_shards)
        if shard_id < longer_shards:
            length += 1
        return start, max(length, 1)

    @functools.cached_property
    def _window(self) -> int:
        """The number of records in a window. It is a power of two, as most batch sizes are."""
        window_bytes = _WINDOW_BYTES if self.facts.runs is None else _STORED_WINDOW_BYTES
        record_bytes = max(self.facts.block_record_bytes or self.facts.record_bytes, 1)
        records = min(max(window_bytes / record_bytes, _MIN_WINDOW), _MAX_WINDOW)
        return 2 ** int(math.log2(records))

    @functools.cached_property
    def _run_bounds(self) -> np.ndarray:
        """The first record of each run, followed by the size of the source."""
        size, stored_bounds = self.source_size, self.facts.runs
        if stored_bounds is None:
            stored_bounds = np.array([0, size])
            longest = min(self._window // _RUNS_PER_WINDOW, size // _MIN_RUNS)
        elif self.facts.seeks:
            longest = min(self._window // _STORED_RUNS_PER_WINDOW, size // _MIN_STORED_RUNS)
        else:
            longest = size  # A file that cannot seek is one run.
        starts = [
            np.arange(start, end, max(longest, 1))
            for start, end in itertools.pairwise(stored_bounds)
        ]
        return np.concatenate([*starts, [size]]).astype(np.int64)

    @property
    def _num_runs(self) -> int:
        return len(self._run_bounds) - 1
