"""Parquet's columns of files' bytes, which are too large to hold in memory."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfext import storage
from tfext.common import cache
from tfext.engine.fields import Example
from tfext.kernels.ranges import Framing
from tfext.kernels.reader import StampedFiles
from tfext.sources.reading import ReadContext
from tfext.storage import parquet


def holds_files(kind: Any) -> bool:
    """Bytes, or Hugging Face's {bytes, path}."""
    if pa.types.is_struct(kind):
        return {field.name for field in kind} == {"bytes", "path"}
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


class Blobs:
    """Whole runs are read in place. Single values come from a copy in the cache, since Parquet
    cannot give one without its page.
    """

    def __init__(self, paths: Sequence[str], stats: Sequence[storage.Stat], keys: Sequence[str]):
        self.keys, self._files = keys, list(zip(paths, stats))
        groups = [parquet.group_bounds(path, stat.stamp) for path, stat in self._files]
        self._starts = np.cumsum([0, *(bounds[-1] for bounds in groups)])
        self.count = int(self._starts[-1])
        runs = [start + np.array(bounds) for start, bounds in zip(self._starts, groups)]
        size = sum(parquet.unpacked_bytes(path, stat.stamp) for path, stat in self._files)
        self.facts = {
            "runs": np.unique(np.concatenate(runs)),
            "record_bytes": size / max(self.count, 1),
        }

    def read(self, records: tf.Tensor, context: ReadContext) -> Example:
        parts = tf.searchsorted(self._starts[1:], records, side="right", out_type=tf.int64)
        rows = {}
        for key in self.keys:
            if context.in_runs:
                paths, stamps = zip(*((path, stat.stamp) for path, stat in self._files))
                files = StampedFiles(paths, stamps, [parquet.PACKING + key] * len(paths))
                starts, lengths = records - tf.gather(self._starts, parts), tf.ones_like(records)
            else:
                files, bounds = self._copies[key]
                starts = tf.gather(bounds, records + parts)
                lengths = tf.gather(bounds, records + parts + 1) - starts
            places = tf.stack([starts, lengths, records * 0, records * 0], axis=1)
            rows[key], notes = files.read(parts, places, Framing.PLAIN, context.read_options)
            context.require_read(notes, f'its "{key}" ')
        return rows

    @functools.cached_property
    def _copies(self) -> dict[str, tuple[StampedFiles, tf.Tensor]]:
        def copied(key: str, file: tuple[str, storage.Stat]) -> tuple[str, np.ndarray]:
            path, stat = file
            try:
                return cache.copied(
                    f"column {key}", path, stat, parquet.values(path, stat.stamp, key)
                )
            except (OSError, pa.ArrowException) as error:
                raise ValueError(
                    f'{path}: its column "{key}" cannot be copied to the cache ({error}). '
                    'shuffle="buffer" reads it in place.'
                ) from None

        copies = {}
        for key in self.keys:
            places, bounds = zip(
                *storage.overlapped(functools.partial(copied, key), self._files, 8)
            )
            # Another process may put an equal copy in its place.
            stamps = [storage.stat(place).stamp._replace(version=0) for place in places]
            with tf.init_scope():
                table = tf.constant(np.concatenate(bounds))
            copies[key] = StampedFiles(places, stamps, [""] * len(places)), table
        return copies
