"""TensorFlow's readers, which take any path that `tf.io.gfile` does."""

import tensorflow as tf

from tfext.common import datasets
from tfext.common.datasets import Dataset

CORRUPT = "is corrupt (it fails its checksum), or its file has changed or cannot be read"
_MAX_BUFFER = 2**23


def records(paths: tf.Tensor, stretches: tf.Tensor, buffers: bool) -> tuple[tf.Tensor, tf.Tensor]:
    """Consecutive records are read together. On a local disk a buffer only adds a copy."""
    starts, lengths = tf.unstack(stretches, axis=1)
    ends, count = starts + lengths, tf.size(paths, tf.int64)
    follows = tf.equal(starts[1:], ends[:-1]) & tf.equal(paths[1:], paths[:-1])
    heads = tf.where(tf.concat([[True], ~follows], axis=0))[:, 0]
    counts = tf.concat([heads[1:], [count]], axis=0) - heads
    run_bytes = tf.gather(ends, heads + counts - 1) - tf.gather(starts, heads)
    runs = tf.gather(paths, heads), tf.gather(starts, heads), counts, run_bytes

    def run(path: tf.Tensor, start: tf.Tensor, count: tf.Tensor, size: tf.Tensor) -> Dataset:
        buffer = tf.minimum(size, _MAX_BUFFER) if buffers else 0
        payloads = tf.raw_ops.TFRecordDatasetV2(
            filenames=path, compression_type="", buffer_size=buffer, byte_offsets=start
        )
        return datasets.from_variant(payloads, tf.TensorSpec([], tf.string)).take(count)

    def alone(path: tf.Tensor, start: tf.Tensor, length: tf.Tensor) -> Dataset:
        return _noted(run(path, start, 1, length), CORRUPT)

    together = Dataset.from_tensor_slices(runs).flat_map(run).batch(count, drop_remainder=True)
    together = Dataset.zip(together, Dataset.from_tensors(tf.fill([count], "")))
    apart = Dataset.from_tensor_slices((paths, starts, lengths)).flat_map(alone).batch(count)
    return datasets.first_or_else(together, apart).get_single_element()


def stretches(
    paths: tf.Tensor, stretches: tf.Tensor, sizes: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Each is read as the one record between a header and a footer."""

    def one(path: tf.Tensor, stretch: tf.Tensor, size: tf.Tensor) -> Dataset:
        start, length = tf.unstack(stretch)
        content = tf.data.FixedLengthRecordDataset(
            path,
            tf.maximum(length, 1),
            start,
            tf.maximum(size - start - length, 0),
            tf.maximum(length, 1),
        )
        nothing = Dataset.from_tensors("").take(tf.cast(length == 0, tf.int64))
        return _noted(nothing.concatenate(content), "is unreadable, or its file has changed")

    each = Dataset.from_tensor_slices((paths, stretches, sizes)).flat_map(one)
    return each.batch(tf.size(paths, tf.int64)).get_single_element()


def whole_files(paths: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    def read_one(path: tf.Tensor) -> tf.Tensor:
        return tf.cond(tf.equal(path, ""), lambda: path, lambda: tf.io.read_file(path))

    def read(paths: tf.Tensor) -> tf.Tensor:
        return tf.map_fn(read_one, paths, parallel_iterations=1)

    contents, survived = datasets.by_rows(read, paths)
    return contents, tf.where(survived, "", "is missing or unreadable")


def _noted(payload: Dataset, note: str) -> Dataset:
    sound = Dataset.zip(payload, Dataset.from_tensors(""))
    return datasets.first_or_else(sound, Dataset.from_tensors(("", note)))
