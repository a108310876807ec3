"""`tfext.load`: a source, an order and a pipeline, as one `tf.data.Dataset`."""

import os
from typing import Any

import tensorflow as tf

from tfext.common import arguments, storage
from tfext.common.datasets import Dataset
from tfext.engine import seeds
from tfext.loader import batching, opening
from tfext.loader.examples import Maker
from tfext.loader.job import Job
from tfext.loader.order import Order, Selection
from tfext.loader.samplers import RandomSampler, SequentialSampler
from tfext.sources.source import Source

MAX_WORKERS = 255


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
    native: bool | None = None,
) -> Any:
    """Reads, preprocesses and batches a dataset, with an exact shuffle, shards and resume.

    Args:
      source: A `tfext.Source`, a TFDS name or builder, a path, or a sequence of dicts.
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
      native: Whether to read with tfext's kernel; by default, if `preprocess` is a spec or a native
        pipeline. False keeps all kernels out of the graph.
    """
    if not tf.compat.v1.executing_eagerly_outside_functions():
        raise RuntimeError("tfext.load needs eager execution. Only the ops run in a tf.Graph.")
    replicas = 1
    if input_context is not None:
        if num_shards is not None or shard_id is not None:
            raise ValueError("input_context sets num_shards and shard_id, so leave them out.")
        num_shards, shard_id = input_context.num_input_pipelines, input_context.input_pipeline_id
        replicas = max(input_context.num_replicas_in_sync // num_shards, 1)
    selection = Selection.of(shuffle, sampler, num_samples, num_shards, shard_id)
    arguments.one_of("remainder", remainder, ("keep", "drop", "pad"))
    skips = arguments.one_of("on_error", on_error, ("raise", "skip")) == "skip"
    if skips and remainder == "drop" and (selection.num_shards > 1 or start_step):
        raise ValueError(
            'on_error="skip" with remainder="drop" makes the number of steps unknown, so it can '
            'be neither sharded nor resumed. Use remainder="pad".'
        )
    if batch_size is not None:
        arguments.integer("batch_size", batch_size, 1)
    if epochs is not None:
        arguments.integer("epochs", epochs, -1)
    arguments.integer("start_step", start_step, 0, 2**62)
    seed = seeds.checked(seed)
    workers = storage.cores()
    if num_parallel_workers is not None:
        workers = arguments.integer("num_parallel_workers", num_parallel_workers, 1, MAX_WORKERS)

    if native is not None:
        arguments.boolean("native", native)
    counted = bool(num_samples or getattr(sampler, "num_samples", None))  # That overrides numRows.

    def read(source: Source) -> Dataset:
        source = source.opened(capped=not counted)
        mixer = source.records_in if source.varies_by_epoch else None
        if mixer and type(selection.sampler) not in (RandomSampler, SequentialSampler):
            raise ValueError(f"The rows of {source!r} depend on the epoch. Sample its sources.")
        # Dropping before skipping would lose rows that could have filled the last batch.
        ending = "keep" if skips and remainder == "drop" else remainder
        order = Order(
            selection, len(source), seed, batch_size or 1, ending, epochs, start_step, mixer
        )
        maker = Maker(source, preprocess, bool(batch_size), native)
        job = Job(
            source, maker, batch_size, remainder, shuffle == "buffer", skips, workers, replicas
        )
        dataset = job.dataset(order, batching.supervised_keys(source, as_supervised))
        options = _options(
            sharded=num_shards is not None or selection.wraps, resumed=start_step > 0
        )
        return dataset.prefetch(2).with_options(options)

    return tf.nest.map_structure(read, opening.find(source, split, data_dir, manual_dir))


def _options(sharded: bool, resumed: bool) -> tf.data.Options:
    options = tf.data.Options()
    if resumed:
        options.dataset_name = seeds.RESUMED
    policies = tf.data.experimental.AutoShardPolicy
    options.experimental_distribute.auto_shard_policy = policies.OFF if sharded else policies.DATA
    # The ops that report a failure count as stateful, but have nothing for a checkpoint to save.
    options.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.WARN
    # It would find nothing here, and only slow down the start of an iterator.
    options.experimental_optimization.noop_elimination = False
    return options
