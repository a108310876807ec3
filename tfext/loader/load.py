"""`tfext.load`: a source, an order and a pipeline, as one `tf.data.Dataset`."""

import dataclasses
import os
import resource
import warnings
from typing import Any

import tensorflow as tf

from tfext import storage
from tfext.common import arguments
from tfext.common.datasets import Dataset
from tfext.engine import seeds
from tfext.loader import batching
from tfext.loader.chain import Chain
from tfext.loader.making import Maker
from tfext.loader.order import Order, make_order
from tfext.loader.selection import Selection
from tfext.opening import find
from tfext.sources.reading import READS_IN_FLIGHT
from tfext.sources.source import Source
from tfext.storage.threads import MAX_IN_FLIGHT

MAX_WORKERS = 255
MAX_BATCH = 2**20
_MAX_REPLAYED_ROWS, _MAX_REPLAYED_BYTES = 2000, 2**27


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
    start_epoch: int = 0,
    num_parallel_reads: int | None = None,
) -> Any:
    """Reads, preprocesses and batches a dataset, with an exact shuffle, shards and resume.

    Args:
      source: A `tfext.Source`, a TFDS name or builder, a path or URL, or a sequence of dicts.
      split: Such as "train", or for TFDS "train[:90%]". None gives a dict, if there are splits.
      data_dir: Where TFDS keeps datasets. One that is not there yet is built.
      manual_dir: Where that build finds files that were downloaded by hand.
      preprocess: A spec, a pipeline, any function, or None for the stored values.
      batch_size: None gives single examples.
      remainder: What becomes of each epoch's last rows: "keep", "drop", or "pad", which adds a
        bool `valid`. The last two give every shard the same number of steps.
      shuffle: False, True for an exact permutation, or "buffer" to read in blocks.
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
      native: Whether to read with tfext's kernel; by default, unless `preprocess` is a pipeline
        with `native=False`. False keeps all kernels out of the graph.
      start_epoch: The epoch of the first pass. `epochs` and `start_step` count from there.
      num_parallel_reads: How many reads may be in flight; by default, what the store needs.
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
        arguments.integer("batch_size", batch_size, 1, MAX_BATCH)
    if epochs is not None:
        arguments.integer("epochs", epochs, -1)
    arguments.integer("start_step", start_step, 0, 2**62)
    start_epoch = arguments.integer("start_epoch", start_epoch, 0, 2**31)
    seed = seeds.checked(seed)
    workers = storage.cores()
    if num_parallel_workers is not None:
        workers = arguments.integer("num_parallel_workers", num_parallel_workers, 1, MAX_WORKERS)
    # Each read of a disk holds a descriptor.
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0] % 2**63
    reads = max(min(READS_IN_FLIGHT, descriptors // 4), 1)
    if num_parallel_reads is not None:
        reads = arguments.integer("num_parallel_reads", num_parallel_reads, 1, MAX_IN_FLIGHT)
    if native is not None:
        arguments.boolean("native", native)

    def dataset_of(source: Source) -> Dataset:
        if selection.has_num_samples and source.facts.uncapped:
            source = source.facts.uncapped()
        order = make_order(
            source,
            selection,
            seed=seed,
            batch_size=batch_size,
            remainder=remainder,
            epochs=epochs,
            start_epoch=start_epoch,
            start_step=start_step,
            replicas=replicas,
            skips=skips,
        )
        replayed = _steps_to_replay(order) if skips and remainder != "pad" else 0
        order = dataclasses.replace(order, start_step=start_step - replayed)

        maker = Maker(source, preprocess, bool(batch_size), native, order.reads_in_runs)
        chain = Chain(
            maker, skips, workers, reads, num_parallel_workers == 1 and not num_parallel_reads
        )
        keys = maker.with_mixed_target(
            batching.supervised_keys(source, as_supervised), as_supervised
        )
        dataset = chain.dataset(order, remainder, replayed, keys)
        dataset = dataset.with_options(_options(selection.is_sharded))
        if epochs is not None and (op := maker.stateful_draw()):
            _refuse_to_resume_with(op, start_step > 0)
        if start_step:
            seeds.RESUMED.add(dataset)
        return dataset

    found = find.source(source, split, data_dir=data_dir, manual_dir=manual_dir)
    return tf.nest.map_structure(dataset_of, found)


def _steps_to_replay(order: Order) -> int:
    """A skipped step moves the later ones up, so only making them all again is exact."""
    most = min(_MAX_REPLAYED_ROWS, _MAX_REPLAYED_BYTES / max(order.facts.record_bytes, 1))
    if order.start_step * order.batch_size > most:
        raise ValueError(
            f'With on_error="skip" and remainder="keep", start_step={order.start_step} is too late '
            'to find again: skipped steps have moved it. Use remainder="pad" to resume exactly.'
        )
    return order.start_step


def _refuse_to_resume_with(op: str, resumes: bool) -> None:
    problem = (
        f"Your code has a stateful random op ({op}), which no seed governs, so start_step cannot "
        f'resume it. Use tf.random.stateless_* with example["{seeds.SEED}"].'
    )
    if resumes:
        raise ValueError(problem)
    warnings.warn(problem, stacklevel=1)


def _options(sharded: bool) -> tf.data.Options:
    options = tf.data.Options()
    policies = tf.data.experimental.AutoShardPolicy
    options.experimental_distribute.auto_shard_policy = policies.OFF if sharded else policies.DATA
    # The ops that report a failure count as stateful, but have nothing for a checkpoint to save.
    options.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.WARN
    # It would find nothing here, and only slow down the start of an iterator.
    options.experimental_optimization.noop_elimination = False
    # It would run past an epoch's end, where a checkpoint no longer tells which epoch that was.
    options.experimental_optimization.inject_prefetch = False
    return options
