"""`tfext.load`: a source, an order and a pipeline, as one `tf.data.Dataset`."""

import functools
import math
import os
import warnings
from typing import Any, TypeAlias

import tensorflow as tf

from tfext import _arguments, _files
from tfext.data import datasets, stream
from tfext.data.elements import Elements
from tfext.data.opening import open_source
from tfext.data.order import Order, Selection
from tfext.data.reading import Reader
from tfext.data.source import Source
from tfext.ops import seeds

Dataset: TypeAlias = tf.data.Dataset

MAX_WORKERS = 255
_CHUNK_BYTES = 2**20  # Of stored records, where there is no batch size to go by.
_MAX_CHUNK = 256


@tf.autograph.experimental.do_not_convert
def load(
    source: Any,
    split: Any = None,
    *,
    data_dir: str | os.PathLike[str] | None = None,
    manual_dir: str | os.PathLike[str] | None = None,
    preprocess: Any = "decode",
    batch_size: int | None = None,
    remainder: str = "keep",
    shuffle: bool | str = False,
    seed: int = 0,
    epochs: int | None = None,
    start_step: int = 0,
    sampler: Any = None,
    num_samples: int | None = None,
    num_shards: int | None = None,
    shard_id: int | None = None,
    num_parallel_workers: int | None = None,
    as_supervised: bool | tuple[Any, ...] = False,
    input_context: tf.distribute.InputContext | None = None,
    on_error: str = "raise",
) -> Any:
    """Reads, preprocesses and batches a dataset, with an exact shuffle, shards and resume.

    Args:
      source: A TFDS name or builder, `Records`, `Folder`, or the output of `tfext preprocess`.
      split: For TFDS, such as "train" or "train[:90%]". None gives a dict of all its splits.
      data_dir: Where TFDS keeps datasets. One that is not there yet is built.
      manual_dir: Where that build finds files that were downloaded by hand.
      preprocess: A spec, a pipeline, any function, or None for the stored values.
      batch_size: None gives single examples.
      remainder: What becomes of each epoch's last rows: "keep", "drop", or "pad", which adds a
        bool `valid`. The last two give every shard the same number of steps.
      shuffle: False, True for an exact permutation, or "buffer" to stream.
      seed: With the other arguments, it fixes the order and every random op.
      epochs: A number of them, -1 for no end, or None for a new epoch on each iteration.
      start_step: How many elements to leave out at the start. It needs `epochs`.
      sampler: One of `tfext.samplers`, or a list of record numbers.
      num_samples: A limit on each shard's rows in an epoch.
      num_shards: How many workers share the records.
      shard_id: Which of them this is.
      num_parallel_workers: How many threads to aim for; by default one a core.
      as_supervised: Gives (input, target) for Keras, with sample weights if it pads. True takes
        the source's keys; a tuple names them.
      input_context: Takes `num_shards` and `shard_id` from `distribute_datasets_from_function`.
      on_error: "raise", or "skip" to log a bad example and go on.
    """
    if not tf.compat.v1.executing_eagerly_outside_functions():
        raise RuntimeError("tfext.load needs eager execution. Only the ops run in a tf.Graph.")
    if input_context is not None:
        if num_shards is not None or shard_id is not None:
            raise ValueError("input_context sets num_shards and shard_id, so leave them out.")
        num_shards, shard_id = input_context.num_input_pipelines, input_context.input_pipeline_id
    selection = Selection.of(shuffle, sampler, num_samples, num_shards, shard_id)
    _arguments.one_of("remainder", remainder, ("keep", "drop", "pad"))
    skips = _arguments.one_of("on_error", on_error, ("raise", "skip")) == "skip"
    if skips and remainder == "drop" and (selection.num_shards > 1 or start_step):
        raise ValueError(
            'on_error="skip" with remainder="drop" makes the number of steps unknown, so it can '
            'be neither sharded nor resumed. Use remainder="pad".'
        )
    if batch_size is not None:
        _arguments.integer("batch_size", batch_size, 1)
    if epochs is not None:
        _arguments.integer("epochs", epochs, -1)
    _arguments.integer("start_step", start_step, 0, 2**62)
    seed = seeds.checked(seed)
    workers = _files.cores()
    if num_parallel_workers is not None:
        workers = _arguments.integer("num_parallel_workers", num_parallel_workers, 1, MAX_WORKERS)

    def read(source: Source) -> Dataset:
        # Dropping before skipping would lose rows that could have filled the last batch.
        refills = skips and remainder == "drop"
        size = None if refills else batch_size
        order = Order(selection, len(source), seed, size or 1, remainder, epochs, start_step)
        elements = Elements(source, preprocess, bool(batch_size), remainder == "pad", as_supervised)
        dataset = _read(source, order, elements, size, shuffle == "buffer", skips, workers)
        if batch_size:
            dataset = dataset.batch(batch_size, drop_remainder=True) if refills else dataset
            is_full = remainder != "keep" or (order.rows % batch_size == 0 and not skips)
            finish = functools.partial(elements.batch, batch_size if is_full else None)
            dataset = dataset.map(finish, math.isqrt(workers) + 1 if workers > 1 else None)
        if not skips or remainder == "pad" or order.length == tf.data.INFINITE_CARDINALITY:
            dataset = datasets.with_length(dataset, order.length)
        sharded = num_shards is not None or selection.wraps
        return dataset.prefetch(2).with_options(_options(sharded))

    counted = bool(num_samples or getattr(sampler, "num_samples", None))
    return tf.nest.map_structure(read, open_source(source, split, data_dir, manual_dir, counted))


def _read(
    source: Source,
    order: Order,
    elements: Elements,
    batch_size: int | None,
    streams: bool,
    skips: bool,
    workers: int,
) -> Dataset:
    """Each chunk is read, preprocessed and batched on one thread, and several are under way."""
    files = source.files
    chunk_size = batch_size or int(min(_CHUNK_BYTES // source.record_bytes + 1, _MAX_CHUNK))
    if files is not None and len(files) and (streams or not files.seekable):
        if order.selection.sampler._shuffles and not streams:
            _say_that_compressed_files_shuffle_through_a_buffer()
        chunks = stream.chunks(files, order, chunk_size)
    else:
        chunks = Dataset.zip((order.chunks(chunk_size),))

    # Many cores share each batch rather than hold one each, which bounds the memory.
    threads = min(math.ceil(workers / 4), math.ceil((batch_size or 1) / 4))
    reader = Reader(
        source, elements.example, skips, order.remainder == "pad", threads, elements.foreign
    )

    def read(*chunk: Any) -> Dataset:
        examples = reader.read(*chunk)
        return examples.batch(batch_size) if batch_size else examples

    if workers == 1:
        return chunks.flat_map(read)
    # Interleave starts twice as many chunks again ahead of time. A block that is longer than any
    # chunk finds each one's end in its own turn, which keeps short chunks in order.
    at_once = max(2, math.ceil(workers / threads / 2))
    return chunks.interleave(read, at_once, chunk_size + 1, at_once, deterministic=True)


@functools.cache
def _say_that_compressed_files_shuffle_through_a_buffer() -> None:
    warnings.warn(
        "Compressed files cannot seek, so they are shuffled through a buffer. For an exact "
        "shuffle, write a plain copy with `tfext preprocess`.",
        stacklevel=1,
    )


def _options(sharded: bool) -> tf.data.Options:
    options = tf.data.Options()
    policies = tf.data.experimental.AutoShardPolicy
    options.experimental_distribute.auto_shard_policy = policies.OFF if sharded else policies.DATA
    # The ops that report a failure count as stateful, but have nothing for a checkpoint to save.
    options.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.WARN
    # It would find nothing here, and only slow down the start of an iterator.
    options.experimental_optimization.noop_elimination = False
    return options
