"""The records of TFRecord files, as their bytes."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfext.engine.checks import join
from tfext.engine.fields import Example
from tfext.kernels.ranges import Framing
from tfext.kernels.reader import StampedFiles
from tfext.sources import index
from tfext.sources.facts import Facts
from tfext.sources.listed import strings
from tfext.sources.reading import ReadContext
from tfext.sources.source import Source
from tfext.sources.tfrecord.framing import HEADER, TFRECORD


class Part(NamedTuple):
    """`take` records of a file, after its first `skip`."""

    path: str
    skip: int
    take: int


class Payloads(Source):
    """Gives `payload`. Without `indexes`, its files are indexed when they are first read."""

    never_throws = True

    def __init__(
        self, parts: Sequence[Part], record_bytes: float, indexes: Sequence[index.Index] = ()
    ) -> None:
        self._parts, self._indexes = parts, indexes
        bounds = np.cumsum([0, *(part.take for part in parts)])
        self._length, self._ends = int(bounds[-1]), tf.constant(bounds[1:])
        self._paths = strings(part.path for part in parts)
        self._shifts = tf.constant([part.skip for part in parts] - bounds[:-1], tf.int64)
        self.facts = Facts(record_bytes=record_bytes, files=[part.path for part in parts])
        if any(each.packing for each in indexes):
            self.facts = self.facts.replace(runs=np.unique(bounds), seeks=False)

    def __len__(self) -> int:
        return self._length

    def name(self, records: tf.Tensor) -> tf.Tensor:
        parts = self._parts_of(records)
        numbers = records + tf.gather(self._shifts, parts)
        return join(tf.gather(self._paths, parts), ", record ", numbers, axes=1)

    def read(self, records: tf.Tensor, context: ReadContext) -> Example:
        context.require_order_for(self.facts)
        (files, offsets, checks), parts = self._index, self._parts_of(records)
        # In the offsets, each part has one more than its records.
        starts, ends = tf.unstack(tf.gather(offsets, (records + parts) + np.c_[[0, 1]]), 2)
        own = tf.cast(tf.gather(checks, records), tf.int64)
        places = tf.stack([starts, ends - starts, records * 0 + HEADER, own], axis=1)
        payloads, notes = files.read(parts, places, Framing.RECORD, context.read_options)
        context.require_read(notes)
        return {"payload": payloads}

    def _parts_of(self, records: tf.Tensor) -> tf.Tensor:
        return tf.searchsorted(self._ends, records, side="right", out_type=tf.int64)

    @functools.cached_property
    def _index(self) -> tuple[StampedFiles, tf.Tensor, tf.Tensor]:
        indexes = self._indexes or TFRECORD.indexes(self.facts.files)
        offsets, checks = [np.zeros(0, np.int64)], [np.zeros(0, np.uint32)]
        for (path, skip, take), (_, _, arrays) in zip(self._parts, indexes):
            if (count := len(arrays["checks"])) < skip + take:
                raise ValueError(
                    f"{path}: it has {count} records, but should have at least {skip + take}. Was "
                    "it cut short?"
                )
            offsets.append(arrays["offsets"][skip : skip + take + 1])
            checks.append(arrays["checks"][skip : skip + take])
        self._indexes = ()
        with tf.init_scope():
            tables = (tf.constant(np.concatenate(each)) for each in (offsets, checks))
            return index.files_of(indexes), *tables  # type: ignore[return-value]
