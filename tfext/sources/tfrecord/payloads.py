"""`Payloads`: the records of TFRecord files as bytes, which other sources then parse."""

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
from tfext.sources.tfrecord.framing import HEADER_BYTES, TFRECORD


class FileSlice(NamedTuple):
    """`take` records of a file, after its first `skip`."""

    path: str
    skip: int
    take: int


class _JoinedIndex(NamedTuple):
    """The indexes of all the slices, end to end."""

    files: StampedFiles
    offsets: tf.Tensor  # A slice has one more than it has records: where its last one ends.
    checksums: tf.Tensor


class Payloads(Source):
    """A source with one field, `payload`: each record's bytes, verified by their checksum.

    Args:
      slices: The records, in order.
      record_bytes: Their mean size.
      indexes: The index of each slice's file. Without them, the files are indexed when `read` is
        first traced, and are taken to be uncompressed.
    """

    never_throws = True

    def __init__(
        self, slices: Sequence[FileSlice], record_bytes: float, indexes: Sequence[index.Index] = ()
    ) -> None:
        self._slices = slices
        self._indexes = indexes
        paths = [file.path for file in slices]
        bounds = np.cumsum([0, *(file.take for file in slices)])
        self._length = int(bounds[-1])
        self._ends = tf.constant(bounds[1:])
        self._paths = strings(paths)
        # For each slice: what turns a record's number here into its number within the file.
        self._shifts = tf.constant([file.skip for file in slices] - bounds[:-1], tf.int64)
        self.facts = Facts(record_bytes=record_bytes, files=paths)
        if any(file_index.packing for file_index in indexes):
            self.facts = self.facts.replace(runs=np.unique(bounds), seeks=False)

    def __len__(self) -> int:
        return self._length

    def name(self, records: tf.Tensor) -> tf.Tensor:
        slice_ids = self._slice_ids(records)
        numbers_in_file = records + tf.gather(self._shifts, slice_ids)
        return join(tf.gather(self._paths, slice_ids), ", record ", numbers_in_file, axes=1)

    def read(self, records: tf.Tensor, context: ReadContext) -> Example:
        context.require_order_for(self.facts)
        files, offsets, checksums = self._joined_index
        slice_ids = self._slice_ids(records)
        positions = records + slice_ids  # Each earlier slice has one extra offset.
        starts = tf.gather(offsets, positions)
        lengths = tf.gather(offsets, positions + 1) - starts
        headers = tf.zeros_like(records) + HEADER_BYTES
        expected = tf.cast(tf.gather(checksums, records), tf.int64)
        ranges = tf.stack([starts, lengths, headers, expected], axis=1)
        payloads, errors = files.read(slice_ids, ranges, Framing.RECORD, context.read_options)
        context.require_read(errors)
        return {"payload": payloads}

    def _slice_ids(self, records: tf.Tensor) -> tf.Tensor:
        return tf.searchsorted(self._ends, records, side="right", out_type=tf.int64)

    @functools.cached_property
    def _joined_index(self) -> _JoinedIndex:
        indexes = self._indexes or TFRECORD.indexes(self.facts.files)
        offsets = [np.zeros(0, np.int64)]
        checksums = [np.zeros(0, np.uint32)]
        for (path, skip, take), file_index in zip(self._slices, indexes):
            count = len(file_index.arrays["checks"])
            if count < skip + take:
                raise ValueError(
                    f"{path}: it has {count} records, but should have at least {skip + take}. Was "
                    "it cut short?"
                )
            offsets.append(file_index.arrays["offsets"][skip : skip + take + 1])
            checksums.append(file_index.arrays["checks"][skip : skip + take])
        self._indexes = ()  # The tensors replace them, so their memory can go.
        with tf.init_scope():  # The tensors outlive the graph that is being traced.
            return _JoinedIndex(
                index.files_of(indexes),
                tf.constant(np.concatenate(offsets)),
                tf.constant(np.concatenate(checksums)),
            )
