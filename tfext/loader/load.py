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
    """Reads, preprocesses and batches a dataset, and returns it as a `tf.data.Dataset`.

    Example:
      >>> import tfext
      >>> spec = "decode|inception_crop(64)|flip_lr|value_range(-1, 1)"
      >>> dataset = tfext.load("samples/photos", preprocess=spec, shuffle=True, batch_size=8)
      >>> len(dataset), dataset.class_names
      (15, ['daisy', 'rose', 'tulip'])
      >>> next(iter(dataset))["image"].shape
      TensorShape([8, 64, 64, 3])

    Args:
      source: The data: a path or URL, a `tfext.Source`, a TFDS name or builder, or Python data such
        as a list of dicts. See `tfext.source` for the rules.
      split: The split to read, such as "train". A TFDS dataset also takes "train[:90%]".
      data_dir: The folder or URL where TFDS keeps datasets. A missing dataset is built there.
      manual_dir: The folder with the files that you downloaded by hand for that build.
      preprocess: A spec, a pipeline, a function, or a list of steps. None gives the stored values,
        with no image decoded.
      batch_size: The number of examples in a batch. None gives single examples.
      remainder: What to do with the last examples of an epoch, if they do not fill a batch. "keep"
        makes a shorter batch, and "drop" leaves them out. "pad" fills the batch with repeated
        examples, and adds a bool `valid` to every batch. The last two give every shard the same
        number of steps.
      shuffle: False reads in the stored order. True reads a new permutation of all records in each
        epoch. "buffer" uses the block shuffle, which is described below.
      seed: The seed of the shuffle and of every random op.
      epochs: The number of epochs, or -1 for no end. With None, the dataset is one epoch long, and
        each iteration over it is a new epoch.
      start_step: The number of steps to leave out at the start, to resume a run. A step is a batch,
        or an example if there are no batches. It requires `epochs`.
      sampler: One of `tfext.samplers`, or a list of record numbers. It replaces `shuffle`.
      num_samples: The most examples that each shard gives in an epoch. None or 0 means all.
      num_shards: The number of workers that divide the records among them.
      shard_id: The number of this worker, from 0.
      num_parallel_workers: The number of threads to aim for. The default is one for each core.
      as_supervised: Whether to give (input, target) tuples, as Keras takes them. True uses the
        source's own keys, and a tuple names the keys. Padding adds sample weights to the tuple.
      input_context: The context from `distribute_datasets_from_function`. It sets `num_shards` and
        `shard_id`.
      on_error: "raise" stops at a bad example. "skip" logs it to stderr and continues.
      native: Whether to read with tfext's C kernel. By default it does, unless `preprocess` is a
        pipeline with `native=False`. False keeps all of tfext's kernels out of the graph.
      start_epoch: The number of the first epoch. `epochs` and `start_step` count from there.
      num_parallel_reads: The number of reads in flight at once, up to 1,024. By default it is what
        the storage needs, up to 256. It never changes the batches.

    Returns:
      A `tf.data.Dataset` of known length. If the data has splits and you name none, a dict with a
      dataset for each split. Each dataset has an attribute `class_names`.

    Raises:
      RuntimeError: If eager execution is off. It is on by default in TensorFlow 2.

    **Class names.** `dataset.class_names` lists the name of each label, and is empty if the names
    are not known. It follows an op that renumbers the labels, such as `remap`. Merged classes get a
    name such as "cat or dog", and an unused number gets "". tfext assumes that a function of your
    own keeps the numbers.

    **Reproducibility.** An example's random augmentation depends on the seed, the epoch and the
    record. It does not depend on the batch size, the shards or the threads, and it stays the same
    within a release of tfext. The order of `shuffle=True` for a seed is the same in every release.

    **Epochs.** No batch spans two epochs. With `epochs=None`, each new iterator and each `repeat`
    starts the next epoch. A checkpoint of the iterator stores its epoch, and a new process starts
    at `start_epoch`. With a number of epochs, the dataset depends only on the arguments, so
    `start_step` resumes it bit for bit. The two modes give different orders for the same seed.
    `epochs=-1` is an error if an epoch has no batch. With `start_step`, it is an error to use a
    stateful random op in `preprocess`, or to call `with_seeds` on the result.

    **Shards.** With a number of epochs, the records are divided among the shards again in each
    epoch. With `epochs=None`, each shard keeps its records, so no data is lost if one worker
    iterates more often than the others. If an epoch reads only some of a shard's records, as with
    `num_samples`, the shard chooses them again each time. A sharded dataset turns off TensorFlow's
    automatic sharding. Otherwise TensorFlow may shard by data, and then every worker computes every
    batch.

    **Several replicas on one worker.** With `input_context`, no replica loses an example.
    `remainder="pad"` adds batches of pure padding at the end, until all replicas have equally many.
    `remainder="keep"` leaves the static batch size unknown.

    **The block shuffle.** `shuffle="buffer"` shuffles runs of neighbouring records, and then
    shuffles the records within a window of many runs, of 64 to 128 MB. Each record comes once in an
    epoch, shards do not overlap, and the order is the same on every kind of storage. A window of
    very large records is read 128 MB or one batch at a time, unless the files are compressed.

    - In TFRecord and tar files, a run is at most 1/128 of the window.
    - In Parquet files, which this shuffle reads in place, a run is a row group or a part of one.
    - In compressed TFRecord and tar files, a run is a file, and eight files are read at once. These
      files cannot seek, so `start_step` has to read them up to that step, and `shuffle=True` uses
      the block shuffle with a warning. They take only `SequentialSampler`, `DistributedSampler`,
      and `RandomSampler` without replacement.

    **Errors.** The error for a bad record names its file and its number, counted from 0. An error
    in your own function is raised unchanged, after a line on stderr that names the record. Your
    function may be called twice for an example. Set `TFEXT_TRACEBACK=1` for full tracebacks.

    **Skipping bad examples.** With `on_error="skip"`, an example that fails before batching does
    not affect the others. The first 100 failures are logged, and after that one at each power of
    two. What takes the example's place depends on `remainder`:

    - "pad" puts a good example there, with `valid` false. The length stays known and equal among
      shards, and `start_step` stays exact.
    - "keep" makes the batch shorter, and the length unknown. `start_step` computes the earlier
      steps again, so it is an error beyond the first 2,000 examples or 128 MB.
    - "drop" moves later examples up, even from the next epoch. The length is unknown, and you
      cannot use shards or `start_step`.

    **Errors that are never skipped.** Even with `on_error="skip"`, it is an error if:

    - the storage fails, or a file of many records changes while it is read;
    - such a file is truncated or has a damaged length header, which hides the records after it;
    - every record fails, which tfext decides by trying up to 10,000 of them;
    - an endless dataset gives no good example for two epochs and 1,000 examples.

    **Snapshots.** With a number of epochs, a later run reuses `load(...).snapshot(path)`. Call
    `snapshot` directly on the result. After any other transformation, TensorFlow uses its own hash,
    which varies between runs. Neither hash covers the contents of files or Python objects, so
    delete the snapshot when your data changes.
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
