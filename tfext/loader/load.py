"""`tfext.load`: checks its arguments, and has chain.py build a dataset for each split."""

import os
import resource
from collections.abc import Mapping
from typing import Literal

import tensorflow as tf

from tfext import storage
from tfext.common import arguments, forking, tf_internals
from tfext.engine import seeds
from tfext.engine.pipeline import Pipeline, Steps
from tfext.engine.state import FieldInfo
from tfext.engine.tracebacks import short_traceback
from tfext.loader import chain
from tfext.loader.class_names import find_class_names
from tfext.loader.order import Order, explain_empty_epoch, make_order
from tfext.loader.plan import Preprocess, as_preprocess, make_plan
from tfext.loader.reading import Reader
from tfext.loader.selection import SamplerLike, Selection
from tfext.opening import find
from tfext.opening.find import SourceLike, Split
from tfext.sources.facts import SupervisedKeys
from tfext.sources.reading import READS_IN_FLIGHT
from tfext.sources.source import Source
from tfext.storage.threads import MAX_IN_FLIGHT

MAX_WORKERS = 255
MAX_BATCH = 2**20


@short_traceback
@tf.autograph.experimental.do_not_convert
def load(
    source: SourceLike,
    split: Split = None,
    *,
    data_dir: str | os.PathLike[str] | None = None,
    manual_dir: str | os.PathLike[str] | None = None,
    preprocess: Steps | None = "decode",
    batch_size: int | None = None,
    remainder: Literal["keep", "drop", "pad"] = "keep",
    shuffle: bool | Literal["buffer"] = False,
    seed: int = 0,
    epochs: int | None = None,
    start_step: int = 0,
    sampler: SamplerLike | None = None,
    num_samples: int | None = None,
    num_shards: int | None = None,
    shard_id: int | None = None,
    num_parallel_workers: int | None = None,
    as_supervised: bool | SupervisedKeys = False,
    input_context: tf.distribute.InputContext | None = None,
    on_error: Literal["raise", "skip"] = "raise",
    native: bool | None = None,
    start_epoch: int = 0,
    num_parallel_reads: int | None = None,
) -> tf.data.Dataset | dict[str, tf.data.Dataset]:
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
      num_parallel_workers: How many threads to aim for; by default one for each core.
      as_supervised: Gives (input, target) for Keras, with sample weights if it pads. True takes
        the source's keys; a tuple names them.
      input_context: Takes `num_shards` and `shard_id` from `distribute_datasets_from_function`.
      on_error: "raise", or "skip" to log a bad example and go on.
      native: Whether to read with tfext's kernel; by default, unless `preprocess` is a pipeline
        with `native=False`. False keeps all kernels out of the graph.
      start_epoch: The epoch of the first pass. `epochs` and `start_step` count from there.
      num_parallel_reads: How many reads may be in flight; by default, what the store needs.

    Returns:
      A `tf.data.Dataset`, or a dict of them by split. Its attribute `class_names` lists the name
      of each label that it gives, and is empty if the names are not known.
    """
    forking.check_before_load()
    if tf_internals.in_session_graph():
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
        batch_size = arguments.integer("batch_size", batch_size, 1, MAX_BATCH)
    if epochs is not None:
        epochs = arguments.integer("epochs", epochs, -1)
    start_step = arguments.integer("start_step", start_step, 0, 2**62)
    start_epoch = arguments.integer("start_epoch", start_epoch, 0, 2**31)
    seed = seeds.checked(seed)
    if native is not None:
        native = arguments.boolean("native", native)
    max_reads = _max_reads(num_parallel_reads)
    options = chain.Options(
        preprocess=as_preprocess(preprocess),
        remainder=remainder,
        as_supervised=as_supervised,
        skips=skips,
        native=native is not False,
        workers=_num_workers(num_parallel_workers),
    )

    def load_split(source: Source) -> tf.data.Dataset:
        source = _apply_num_samples(source, selection)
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
        reader = Reader(
            source,
            native=_reads_natively(options.preprocess) if native is None else native,
            skips=skips,
            max_reads=max_reads,
            reads_ahead=num_parallel_workers != 1 or num_parallel_reads is not None,
        )
        dataset = chain.make_dataset(reader, order, options)
        dataset = dataset.with_options(_dataset_options(selection.is_sharded))
        dataset = tf_internals.WithStableSnapshot(dataset)
        dataset.class_names = find_class_names(
            source, options.preprocess, as_supervised, dataset.element_spec
        )
        if start_step:
            tf_internals.mark_resumed(dataset)
        return dataset

    sources = find.source(source, split, data_dir=data_dir, manual_dir=manual_dir)
    return tf.nest.map_structure(load_split, sources)


def count_batches(
    source: Source, selection: Selection, *, seed: int, batch_size: int, remainder: str
) -> int:
    """Returns how many batches `load` gives in each epoch of a shard. Raises if there are none."""
    source = _apply_num_samples(source, selection)
    order = make_order(
        source,
        selection,
        seed=seed,
        batch_size=batch_size,
        remainder=remainder,
        epochs=1,
        start_epoch=0,
        start_step=0,
        replicas=1,
    )
    if not order.batches_per_epoch:
        reason = explain_empty_epoch(source, selection, batch_size, remainder)
        raise ValueError(f"An epoch is empty: {reason}")
    return order.batches_per_epoch


def load_with_rows(
    source: Source,
    pipeline: Pipeline,
    *,
    batch_size: int | None,
    shuffle: bool,
    seed: int,
    num_samples: int | None,
) -> tuple[tf.data.Dataset, Mapping[str, FieldInfo]]:
    """Like `load`, but it neither raises for a failed example nor skips it.

    Returns:
      A dataset of (example or batch, `Row`), and what is known about each of its fields.
    """
    forking.check_before_load()
    order = _simple_order(source, batch_size, shuffle, seed, num_samples)
    chunks = Reader(source, skips=True, max_reads=_max_reads(None)).read_chunks(order)
    plan = make_plan(source, pipeline, chunks.element_spec, batched=order.is_batched)
    options = chain.Options(
        pipeline, "keep", as_supervised=False, skips=True, native=True, workers=storage.cores()
    )
    elements = chain.process(chunks, source, plan, order, options)
    return elements.with_options(_dataset_options(is_sharded=False)), plan.fields


@tf.autograph.experimental.do_not_convert
def describe_fields(
    source: Source, preprocess: Steps | None, batched: bool = False
) -> Mapping[str, FieldInfo]:
    """Returns what is known about each field that `load` would give, such as its role."""
    chunk_spec = Reader(source).read_chunks(_simple_order(source)).element_spec
    return make_plan(source, as_preprocess(preprocess), chunk_spec, batched=batched).fields


def _apply_num_samples(source: Source, selection: Selection) -> Source:
    """Returns the source to read. A number of samples overrides a schema's numRows."""
    if selection.has_num_samples and source.facts.uncapped:
        return source.facts.uncapped()
    return source


def _simple_order(
    source: Source,
    batch_size: int | None = None,
    shuffle: bool = False,
    seed: int = 0,
    num_samples: int | None = None,
) -> Order:
    """Returns the order that `load` has if these are its only arguments."""
    return make_order(
        source,
        Selection.of(shuffle, None, num_samples, None, None),
        seed=seed,
        batch_size=batch_size,
        remainder="keep",
        epochs=None,
        start_epoch=0,
        start_step=0,
        replicas=1,
    )


def _num_workers(num_parallel_workers: int | None) -> int:
    if num_parallel_workers is None:
        return storage.cores()
    return arguments.integer("num_parallel_workers", num_parallel_workers, 1, MAX_WORKERS)


def _max_reads(num_parallel_reads: int | None) -> int:
    if num_parallel_reads is not None:
        return arguments.integer("num_parallel_reads", num_parallel_reads, 1, MAX_IN_FLIGHT)
    # Each read holds a file descriptor, and most of those are left to the rest of the program.
    max_descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if max_descriptors == resource.RLIM_INFINITY:
        return READS_IN_FLIGHT
    return max(min(READS_IN_FLIGHT, max_descriptors // 4), 1)


def _reads_natively(preprocess: Preprocess) -> bool:
    """A program whose pipeline asks for no kernel may hand its graph to a process that has none."""
    return preprocess.native if isinstance(preprocess, Pipeline) else True


def _dataset_options(is_sharded: bool) -> tf.data.Options:
    options = tf.data.Options()
    policy = tf.data.experimental.AutoShardPolicy
    options.experimental_distribute.auto_shard_policy = policy.OFF if is_sharded else policy.DATA
    # The ops that report a failure count as stateful, but have nothing for a checkpoint to save.
    options.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.WARN
    # This would find nothing here, and only slow down the start of an iterator.
    options.experimental_optimization.noop_elimination = False
    # This would run past an epoch's end, where a checkpoint no longer tells which epoch that was.
    options.experimental_optimization.inject_prefetch = False
    return options
