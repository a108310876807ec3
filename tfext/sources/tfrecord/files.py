"""Reads TFRecord files in the graph: any records at once, or a stretch of them as a stream."""

import dataclasses
import functools
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfext.common import datasets
from tfext.common.datasets import Dataset
from tfext.engine.checks import Checks, join
from tfext.kernels.reader import Reader
from tfext.kernels.stock.reader import CORRUPT
from tfext.sources.tfrecord.index import index_of

NO_SEEKING = (
    "needs to seek, which compressed files cannot. `tfext preprocess` writes a copy that can."
)
_UNREAD = b"\xff not read"  # No protocol buffer starts so.


@dataclasses.dataclass(frozen=True)
class Part:
    """`count` records of a file, after its first `skip`."""

    path: str
    skip: int
    count: int
    compression: str = ""


class TFRecordFiles:
    """The records of several files, numbered through.

    Args:
      numbers: Each record's number in its file, where the parts have gaps. Only streams allow any.
    """

    def __init__(
        self, parts: Sequence[Part], mean_bytes: float, numbers: np.ndarray | None = None
    ) -> None:
        self.parts = [part for part in parts if part.count]
        self.mean_bytes = mean_bytes
        self.seekable = not any(part.compression for part in self.parts)
        self._bounds = np.cumsum([0, *(part.count for part in self.parts)])
        self._firsts = tf.constant(self._bounds[:-1], tf.int64)
        self._paths = tf.constant([os.fsencode(part.path) for part in self.parts], tf.string)
        self._skips = tf.constant([part.skip for part in self.parts], tf.int64)
        self._compressions = tf.constant([part.compression for part in self.parts], tf.string)
        self._numbers = None if numbers is None else tf.constant(numbers, tf.int64)

    def __len__(self) -> int:
        return int(self._bounds[-1])

    def subset(self, records: np.ndarray) -> "TFRecordFiles":
        """Some of them, in stored order."""
        numbers = self._numbers_in_file(tf.constant(records, tf.int64)).numpy()
        groups = np.split(numbers, np.searchsorted(records, self._bounds[1:-1]))
        parts = [
            dataclasses.replace(part, skip=int(group[0]), count=len(group))
            for part, group in zip(self.parts, groups)
            if len(group)
        ]
        has_gaps = any(np.ptp(group) >= len(group) for group in groups if len(group))
        return TFRecordFiles(parts, self.mean_bytes, numbers if has_gaps else None)

    def name(self, records: tf.Tensor) -> tf.Tensor:
        paths = tf.gather(self._paths, self._parts_of(records))
        return join(paths, ", record ", self._numbers_in_file(records), axes=1)

    def read(self, records: tf.Tensor, native: bool) -> tuple[tf.Tensor, tf.Tensor]:
        """The payloads of a vector of records, and for each that has none a note."""
        reader, offsets = self._index
        parts = self._parts_of(records)
        places = records + parts  # In the offsets, where each part has one more than its records.
        starts, ends = tf.gather(offsets, places), tf.gather(offsets, places + 1)
        return reader.records(parts, tf.stack([starts, ends - starts], axis=1), native)

    def stretch(
        self, start: int, stop: int, step: int = 1, parts: Any = None, at_once: int = 1
    ) -> Dataset:
        """(record, payload) for a range of the records, with the parts in the given order.

        Pass its batches through `checked`.
        """
        parts = tf.range(len(self.parts), dtype=tf.int64) if parts is None else parts
        counts = tf.gather(np.diff(self._bounds), parts)
        before = tf.cumsum(counts, exclusive=True)
        low = tf.maximum(start - before, (start - before) % step)
        taken = -((low - tf.minimum(stop - before, counts)) // step)
        columns = parts, tf.gather(self._firsts, parts) + low, taken
        ranges = Dataset.from_tensor_slices(tuple(column[taken > 0] for column in columns))
        return ranges.interleave(functools.partial(self._stream, step, at_once == 1), at_once)

    def checked(self, records: tf.Tensor, payloads: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        checks = Checks(False, batched=True, name=lambda: self.name(records))
        checks.require(payloads != _UNREAD, f"{CORRUPT}. A stream cannot step over it.")
        return checks.checked(records), payloads

    def _stream(self, step: int, in_order: bool, part: Any, first: Any, count: Any) -> Dataset:
        records = tf.range(count) * step + first
        numbers = self._numbers_in_file(first[None] if self._numbers is None else records)
        payloads = tf.data.TFRecordDataset(self._paths[part], self._compressions[part])
        payloads = payloads.skip(numbers[0])
        if self._numbers is None:
            payloads = payloads.shard(step, 0)
        else:
            gaps = numbers - numbers[0]
            wanted = tf.scatter_nd(gaps[:, None], tf.ones_like(gaps), gaps[-1:] + 1) > 0
            marked = Dataset.zip(payloads, Dataset.from_tensor_slices(wanted))
            payloads = marked.filter(lambda _, kept: kept).map(lambda payload, _: payload)
        # The records after a corrupt one are lost too, but a shuffle must not blame one of them.
        unread = Dataset.from_tensors(_UNREAD).repeat(-1 if in_order else 1)
        payloads = datasets.tries(payloads, count).concatenate(unread)
        return Dataset.zip(Dataset.range(first, first + count * step, step), payloads)

    def _parts_of(self, records: tf.Tensor) -> tf.Tensor:
        return tf.searchsorted(self._firsts, records, side="right", out_type=tf.int64) - 1

    def _numbers_in_file(self, records: tf.Tensor) -> tf.Tensor:
        if self._numbers is not None:
            return tf.gather(self._numbers, records)
        return records + tf.gather(self._skips - self._firsts, self._parts_of(records))

    @functools.cached_property
    def _index(self) -> tuple[Reader, tf.Tensor]:
        """Made on first use, since a stream needs none."""
        offsets = [np.zeros(0, np.int64)]
        for part in self.parts:
            index = index_of(part.path)
            if len(index) < part.skip + part.count:
                raise ValueError(
                    f"{part.path}: it has {len(index)} records, but should have at least "
                    f"{part.skip + part.count}. Was it cut short?"
                )
            offsets.append(index.offsets[part.skip : part.skip + part.count + 1])
        with tf.init_scope():
            return Reader([part.path for part in self.parts]), tf.constant(np.concatenate(offsets))
