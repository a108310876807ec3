"""The order of records that are read one after the other: compressed files, shuffle="buffer"."""

from typing import Any, TypeAlias

import tensorflow as tf

from tfext.data import datasets
from tfext.data.order import Order
from tfext.data.samplers import RandomSampler, SequentialSampler, permute
from tfext.data.tfrecords import TFRecordFiles

Dataset: TypeAlias = tf.data.Dataset

_BUFFER_BYTES = 2**28
_MAX_BUFFER_RECORDS = 100_000
_FILES_AT_ONCE = 8


def chunks(files: TFRecordFiles, order: Order, chunk_size: int) -> Dataset:
    """(slots, payloads), in chunks that end with their epoch."""
    sampler = order.selection.sampler
    if not isinstance(sampler, RandomSampler | SequentialSampler) or sampler._replaces:
        raise ValueError(
            f"sampler={sampler} needs to seek, which compressed files cannot. "
            "`tfext preprocess` writes a copy that can."
        )

    def one_epoch(epoch: tf.Tensor, _: tf.Tensor) -> Dataset:
        def as_chunk(rows: tf.Tensor, read: tuple[tf.Tensor, tf.Tensor]) -> Any:
            return order.slots(epoch, rows, read[0]), read[1]

        read = _shuffled(files, order, epoch) if sampler._shuffles else _stored(files, order)
        rows = read.take(order.rows).enumerate().skip(order.first_row(epoch))
        return rows.batch(chunk_size).map(as_chunk)

    return order.epoch_numbers(1).flat_map(one_epoch)


def _stored(files: TFRecordFiles, order: Order) -> Dataset:
    """The rows that an indexed read gives, and then the first ones again."""
    selection = order.selection
    start = getattr(selection.sampler, "start_index", None) or 0
    every = _ranges(files, tf.range(len(files.parts), dtype=tf.int64), start, start + order.draws)
    return every.flat_map(files.stream).repeat().shard(selection.num_shards, selection.shard_id)


def _shuffled(files: TFRecordFiles, order: Order, epoch: tf.Tensor) -> Dataset:
    """Each shard reads its own stretch of the shuffled files, so nothing is read twice."""
    count, selection = len(files.parts), order.selection
    parts = permute(tf.range(count, dtype=tf.int64), count, order.sampler_key(epoch))
    each, extra = divmod(len(files), selection.num_shards)
    start = selection.shard_id * each + min(selection.shard_id, extra)
    own = _ranges(files, parts, start, start + each + (selection.shard_id < extra))
    buffer = int(min(max(_BUFFER_BYTES // max(files.mean_bytes, 1), 16), _MAX_BUFFER_RECORDS))
    mixed = datasets.shuffled(
        own.interleave(files.stream, _FILES_AT_ONCE), buffer, order.shard_key(epoch)
    )
    return mixed.concatenate(_ranges(files, parts, 0, len(files)).flat_map(files.stream).repeat())


def _ranges(files: TFRecordFiles, parts: tf.Tensor, start: int, stop: int) -> Dataset:
    """(part, first record, count) that cover `start` to `stop` of the parts laid end to end."""
    counts = tf.gather(files.counts, parts)
    before = tf.cumsum(counts, exclusive=True)
    low, high = tf.maximum(start - before, 0), tf.minimum(stop - before, counts)
    columns = parts, tf.gather(files.firsts, parts) + low, high - low
    return Dataset.from_tensor_slices(tuple(column[high > low] for column in columns))
