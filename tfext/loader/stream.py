"""The order of records that are read one after the other: compressed files, shuffle="buffer"."""

from typing import Any

import tensorflow as tf

from tfext.common import datasets
from tfext.common.datasets import Dataset
from tfext.engine.permutation import permute
from tfext.loader.order import Order
from tfext.loader.samplers import RandomSampler, SequentialSampler
from tfext.sources.tfrecord.files import NO_SEEKING, TFRecordFiles

_BUFFER_BYTES = 2**28
_MAX_BUFFER_RECORDS = 100_000
_FILES_AT_ONCE = 8


def chunks(files: TFRecordFiles, order: Order, chunk_size: int) -> Dataset:
    """(rows, payloads), in chunks that end with their epoch."""
    sampler = order.selection.sampler
    if not isinstance(sampler, RandomSampler | SequentialSampler) or sampler.replaces:
        raise ValueError(f"sampler={sampler} {NO_SEEKING}")

    def one_epoch(epoch: tf.Tensor, _: tf.Tensor) -> Dataset:
        def as_chunk(rows: tf.Tensor, read: tuple[tf.Tensor, tf.Tensor]) -> Any:
            records, payloads = files.checked(*read)
            return order.rows_of(epoch, rows, records), payloads

        read = _shuffled(files, order, epoch) if sampler.shuffles else _stored(files, order)
        rows = read.take(order.rows).enumerate().skip(order.first_row(epoch))
        return rows.batch(chunk_size).map(as_chunk)

    return order.epoch_numbers(1).flat_map(one_epoch)


def _stored(files: TFRecordFiles, order: Order) -> Dataset:
    """The rows that an indexed read gives, and then those that wrap round or pad."""
    shard, shards = order.selection.shard_id, order.selection.num_shards
    start = getattr(order.selection.sampler, "start_index", None) or 0
    stop, dealt = start + order.draws, len(range(shard, order.draws, shards))
    wrapped = start + (shard + dealt * shards) % max(order.draws, 1)
    return files.stretch(start + shard, stop, shards).concatenate(
        files.stretch(wrapped, stop).repeat()
    )


def _shuffled(files: TFRecordFiles, order: Order, epoch: tf.Tensor) -> Dataset:
    """Each shard reads its own stretch of the shuffled files, so nothing is read twice."""
    count, selection = len(files.parts), order.selection
    parts = permute(tf.range(count, dtype=tf.int64), count, order.sampler_key(epoch))
    each, extra = divmod(len(files), selection.num_shards)
    start = selection.shard_id * each + min(selection.shard_id, extra)
    stop = start + each + (selection.shard_id < extra)
    own = files.stretch(start, stop, parts=parts, at_once=_FILES_AT_ONCE)
    buffer = int(min(max(_BUFFER_BYTES // max(files.mean_bytes, 1), 16), _MAX_BUFFER_RECORDS))
    mixed = datasets.shuffled(own, buffer, order.shard_key(epoch))
    return mixed.concatenate(files.stretch(0, len(files), parts=parts).repeat())
