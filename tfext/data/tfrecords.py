"""Reads TFRecord files in the graph: any record at once, or a range of them as a stream."""

import dataclasses
import functools
import os
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from tfext import _files
from tfext.data import datasets
from tfext.data.index import index_of
from tfext.ops import faults

Dataset: TypeAlias = tf.data.Dataset

CORRUPT = "is corrupt (it fails its checksum), or its file has changed or cannot be read."
_MAX_BUFFER = 2**23
_UNREAD = b"\xff not read"  # No protocol buffer starts so.


@dataclasses.dataclass(frozen=True)
class Part:
    """`count` records of a file, after its first `skip`."""

    path: str
    skip: int
    count: int
    compression: str = ""


class TFRecordFiles:
    """The records of several files, numbered through."""

    def __init__(self, parts: Sequence[Part], mean_bytes: float) -> None:
        self.parts = [part for part in parts if part.count]
        self.mean_bytes = mean_bytes
        self.seekable = not any(part.compression for part in self.parts)
        counts = [part.count for part in self.parts]
        self._length = sum(counts)
        self.counts = tf.constant(counts, tf.int64)
        self.firsts = tf.constant(np.cumsum([0, *counts])[:-1], tf.int64)
        self._paths = tf.constant([os.fsencode(part.path) for part in self.parts], tf.string)
        self._skips = tf.constant([part.skip for part in self.parts], tf.int64)
        self._compressions = tf.constant([part.compression for part in self.parts], tf.string)

    def __len__(self) -> int:
        return self._length

    def name(self, record: tf.Tensor) -> tf.Tensor:
        part = self._part_of(record[None])[0]
        number = record - self.firsts[part] + self._skips[part]
        return faults.join(self._paths[part], ", record ", number)

    def fetch(self, records: tf.Tensor) -> Dataset:
        """The payloads of a vector of records. Consecutive ones are read together."""
        parts = self._part_of(records)
        places = records + parts  # In the offsets, where each part has one more than its records.
        heads = tf.where(tf.concat([[True], places[1:] != places[:-1] + 1], axis=0))[:, 0]
        counts = tf.concat([heads[1:], [tf.size(records, tf.int64)]], axis=0) - heads
        firsts = tf.gather(places, heads)
        starts = tf.gather(self._offsets, firsts)
        buffers = tf.minimum(tf.gather(self._offsets, firsts + counts) - starts, _MAX_BUFFER)
        if not any(_files.is_remote(part.path) for part in self.parts):
            buffers = tf.zeros_like(buffers)  # On a local disk a buffer only adds a copy.
        paths = tf.gather(self._paths, tf.gather(parts, heads))
        return Dataset.from_tensor_slices((paths, starts, counts, buffers)).flat_map(_read_run)

    def read_up_to(self, record: tf.Tensor) -> Dataset:
        """One record's payload, found without an index."""
        return self._read(self._part_of(record[None])[0], record, 1)

    def stream(self, part: tf.Tensor, start: tf.Tensor, count: tf.Tensor) -> Dataset:
        """(record, payload) for `count` records from `start`, all in one part."""

        def checked(record: tf.Tensor, payload: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            message = lambda: self.name(record), f" {CORRUPT} A stream cannot step over it."
            return record, faults.require(payload != _UNREAD, payload, *message)

        payloads = datasets.tries(self._read(part, start, count), count)
        payloads = payloads.concatenate(Dataset.from_tensors(_UNREAD).repeat())
        return Dataset.zip(Dataset.range(start, start + count), payloads).map(checked)

    def _read(self, part: tf.Tensor, start: tf.Tensor, count: tf.Tensor | int) -> Dataset:
        records = tf.data.TFRecordDataset(self._paths[part], self._compressions[part])
        return records.skip(start - self.firsts[part] + self._skips[part]).take(count)

    def _part_of(self, records: tf.Tensor) -> tf.Tensor:
        return tf.searchsorted(self.firsts, records, side="right", out_type=tf.int64) - 1

    @functools.cached_property
    def _offsets(self) -> tf.Tensor:
        """Made on first use, since a stream needs no index."""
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
            return tf.constant(np.concatenate(offsets))


def _read_run(path: tf.Tensor, start: tf.Tensor, count: tf.Tensor, buffer: tf.Tensor) -> Dataset:
    records = tf.raw_ops.TFRecordDatasetV2(
        filenames=path, compression_type="", buffer_size=buffer, byte_offsets=start
    )
    return datasets.from_variant(records, tf.TensorSpec([], tf.string)).take(count)
