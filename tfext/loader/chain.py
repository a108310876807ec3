"""Builds the dataset of one source. `make_dataset` is the whole way of a record, in order."""

import dataclasses
import math
import warnings
from typing import NamedTuple

import tensorflow as tf

from tfext import storage
from tfext.common import tf_internals
from tfext.common.datasets import Dataset, Tensors
from tfext.engine.context import VALID
from tfext.engine.seeds import SEED
from tfext.loader import batching, errors, guards, skipping, supervised
from tfext.loader.order import Order
from tfext.loader.partners import gather_partners
from tfext.loader.plan import Plan, Preprocess, make_plan
from tfext.loader.reading import Reader
from tfext.loader.rows import Row
from tfext.sources.facts import SupervisedKeys
from tfext.sources.source import Source


@dataclasses.dataclass(frozen=True)
class Options:
    """Those arguments of `load` that concern neither the order nor the reading.

    Attributes:
      preprocess, remainder, as_supervised: As in `load`.
      skips: Whether `on_error` is "skip".
      native: Whether `preprocess` may use tfext's C kernels.
      workers: How many examples are worked on at once.
    """

    preprocess: Preprocess
    remainder: str
    as_supervised: bool | SupervisedKeys
    skips: bool
    native: bool
    workers: int


def make_dataset(reader: Reader, order: Order, options: Options) -> Dataset:
    """Reads, preprocesses and batches the records of `reader.source`, in this order."""
    source, is_resumed = reader.source, order.start_step > 0
    replayed_steps = skipping.steps_to_replay(order) if options.skips else 0
    order = dataclasses.replace(order, start_step=order.start_step - replayed_steps)

    chunks = reader.read_chunks(order)
    plan = make_plan(
        source,
        options.preprocess,
        chunks.element_spec,
        batched=order.is_batched,
        native=options.native,
        source_native=reader.native,
        render_calls=_share_out(options.workers, order.full_batch).calls_per_batch,
    )
    if order.epochs is not None:
        _check_draws_can_be_resumed(chunks, plan, is_resumed)
    keys = supervised.choose_keys(options.as_supervised, source, plan.fields)
    elements = process(chunks, source, plan, order, options)

    def finish(element: Tensors, row: Row) -> Tensors:
        return _finish(element, row, source, plan, order, options, keys)

    if options.skips:
        elements = _skip_failures(elements, reader, plan, order, options)
        dataset = elements.skip(replayed_steps).map(finish)
    else:
        dataset = errors.raise_failures(elements, source, finish)

    loses_steps = options.skips and not order.pads and not order.is_endless
    length = tf.data.UNKNOWN_CARDINALITY if loses_steps else order.length
    return tf_internals.with_length(dataset.prefetch(2), length, order.anchor())


def process(chunks: Dataset, source: Source, plan: Plan, order: Order, options: Options) -> Dataset:
    """Carries out the plan. Returns (example or batch, row), with the failed examples still in."""
    if not order.is_batched:
        return _map_examples(chunks, source, plan, order, options)
    maps_rows = _can_map_rows(plan, options.workers)
    if plan.stages and not maps_rows:
        examples = _map_examples(chunks, source, plan, order, options)
        batches = batching.stack(examples, order.full_batch, plan.collate)
    else:  # A chunk is only cut up, which is far faster than going through its examples.
        batches = chunks.rebatch(order.full_batch)

    def process_batch(batch: Tensors, rows: Row) -> tuple[Tensors, Row]:
        if maps_rows:
            batch, rows = tf_internals.map_rows(plan.stages[0].function, batch, rows)
        if order.has_fillers:  # They only kept a short batch from running into the next one.
            batch, rows = batching.keep_rows((batch, rows), rows.is_real)
        return plan.batch_stage(batch, rows) if plan.batch_stage else (batch, rows)

    if maps_rows or plan.batch_stage or order.has_fillers:
        at_once = _share_out(options.workers, order.full_batch).batches
        batches = batches.map(process_batch, _parallel_calls(at_once))
    return batches


def _map_examples(
    chunks: Dataset, source: Source, plan: Plan, order: Order, options: Options
) -> Dataset:
    examples = chunks.unbatch()
    for stage in plan.stages:
        if stage.num_examples:
            examples = gather_partners(examples, order.full_batch, stage.num_examples)
        if stage.hazards:
            examples = guards.map_guarded(examples, stage, source, options.skips, options.workers)
        else:
            examples = examples.map(stage.__call__, _parallel_calls(options.workers))
    return examples


def _can_map_rows(plan: Plan, workers: int) -> bool:
    """Whether the work on examples can be done within each batch. That takes all of the threads."""
    if len(plan.stages) != 1 or plan.stages[0].hazards or workers < storage.cores():
        return False
    return tf_internals.can_map_rows(plan.stages[0].function)


class _Shares(NamedTuple):
    batches: int  # How many are worked on at once.
    calls_per_batch: int  # How many threads render each.


def _share_out(workers: int, batch_size: int) -> _Shares:
    """Keeps the workers busy with few batches, as each takes much memory."""
    if workers == 1:
        return _Shares(1, 1)
    # Steps such as mixup run on one thread for each batch, so more workers need more batches.
    batches = max(math.isqrt(workers) + 1, math.ceil(workers / batch_size))
    if workers >= storage.cores():  # TensorFlow has no more threads, so each batch may ask for all.
        return _Shares(batches, min(workers, batch_size))
    calls = min(workers // batches, batch_size)
    return _Shares(workers // calls, calls)


def _skip_failures(
    elements: Dataset, reader: Reader, plan: Plan, order: Order, options: Options
) -> Dataset:
    source = reader.source
    if len(source):
        # A second, tiny chain looks all over the source for one good example.
        probe_order = order.probe_order(skipping.MAX_PROBED_RECORDS)
        chunks = dataclasses.replace(reader, reads_ahead=False).read_chunks(probe_order)
        probe = process(chunks, source, plan, probe_order, dataclasses.replace(options, workers=1))
        elements = skipping.skip_failures(elements, probe, source, order)
    if options.remainder == "drop" and order.is_batched:
        elements = batching.refill(elements, order.batch_size, plan.output_rules, source)
    return elements


def _finish(
    element: Tensors,
    row: Row,
    source: Source,
    plan: Plan,
    order: Order,
    options: Options,
    keys: SupervisedKeys | None,
) -> Tensors:
    """Gives an example or a batch the form that the user gets."""
    if order.pads:
        if not isinstance(element, dict) or VALID in element:
            raise ValueError(f'remainder="pad" needs examples that are dicts without a "{VALID}".')
        element = {**element, VALID: row.valid}
    if order.is_batched:
        if _are_all_batches_full(order, options):
            element = batching.set_batch_size(element, order.batch_size)
        element = batching.finish(element, row, plan.output_rules, source)
    return element if keys is None else supervised.select(element, keys, order.pads)


def _are_all_batches_full(order: Order, options: Options) -> bool:
    if options.remainder != "keep":
        return True
    divides_evenly = order.rows_per_epoch % order.batch_size == 0 and not order.has_fillers
    # With a static batch size, tf.distribute drops a last step that not every replica gets.
    return divides_evenly and not options.skips and order.replicas == 1


def _parallel_calls(workers: int) -> int | None:
    return workers if workers > 1 else None


def _check_draws_can_be_resumed(chunks: Dataset, plan: Plan, is_resumed: bool) -> None:
    """Warns of a random op in the user's code that no seed governs, or on resuming refuses it."""
    stages = [stage for stage in (*plan.stages, plan.batch_stage) if stage is not None]
    found = [tf_internals.stateful_random_op(stage.function) for stage in stages]
    found.append(tf_internals.stateful_random_op_of_map(chunks))
    op_type = next(filter(None, found), None)
    if op_type is None:
        return
    problem = (
        f"Your code has a stateful random op ({op_type}), which no seed governs, so start_step "
        f'cannot resume it. Use tf.random.stateless_* with example["{SEED}"].'
    )
    if is_resumed:
        raise ValueError(problem)
    warnings.warn(problem, stacklevel=1)
