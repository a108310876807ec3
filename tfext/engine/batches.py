"""Runs a pipeline on a batch, so that each row gets what it would get alone.

For "decode|inception_crop(224)|flip_lr|value_range|onehot(10)|mixup":

    decode|inception_crop(224)|flip_lr    on each row, in a loop (rows.py)
    value_range|onehot(10)|mixup          on the whole batch

Geometry that draws nothing needs no loop: it treats dense images like the frames of a clip. So
"resize_small(256)|central_crop(224)|value_range" is a plain graph, fit for TensorFlow Lite and XLA.
"""

from collections.abc import Iterator, Sequence

import tensorflow as tf

from tfext.common.datasets import zeros_for
from tfext.engine import fields, rows
from tfext.engine.checks import Checks, Status
from tfext.engine.context import Context, RefusedDrawError
from tfext.engine.field_op import FieldOp
from tfext.engine.fields import Example
from tfext.engine.images import find_images, image_ops
from tfext.engine.passes import FusingOp, GeometricOp, Pass, Phase
from tfext.engine.roles import Image, Mask
from tfext.engine.running import StepList, inside, run_steps
from tfext.engine.standalone import first_length, make_context
from tfext.engine.state import TraceState
from tfext.engine.steps import Step, expand, fuse, split_for_batching, takes_batches, unfuse


def check_is_batch(pipeline: StepList, batch: Example, state: TraceState) -> None:
    """Raises if an image is a single one, or if a field has no rows where the steps need them."""
    batch_ops = split_for_batching(pipeline.steps).on_batches
    advice = "Map the pipeline after batch(), or leave out batched=True."
    if batch_ops:
        advice = (
            f"{batch_ops[0]} needs a batch. Give tfext.load a batch_size, or map it after batch()."
        )
    has_image_ops, has_loop = any(image_ops(pipeline.steps)), needs_rows(pipeline, batch)
    for key, field in fields.flatten(batch):
        if not tf.is_tensor(field):
            continue
        is_image = has_image_ops and isinstance(state[key].role, Image)
        if is_image and field.shape.rank == (0 if field.dtype == tf.string else 3):
            if field.dtype != tf.string:
                advice += " A batch of grey images needs an axis of channels, as in x[..., None]."
            raise ValueError(f'"{key}" has shape {field.shape}, and so is one image. {advice}')
        if has_loop and field.shape.rank == 0:
            raise ValueError(f'"{key}" is a scalar, with no row for each example. {advice}')


def count_rows(batch: Example) -> tf.Tensor:
    """Returns the length of the first axis. It raises unless all fields share that."""
    lengths = {key: first_length(f) for key, f in fields.flatten(batch) if tf.is_tensor(f)}
    if not lengths:
        raise ValueError("A batch needs a tensor with a row for each example, but this has none.")
    (first_key, count), *others = lengths.items()
    checks = Checks(native=False)
    for key, length in others:
        checks.require(
            tf.equal(count, length),
            f'"{first_key}" has ',
            count,
            f' rows, but "{key}" has ',
            length,
            ". In a batch, each field has a row for each example. For a clip, give batched=False.",
        )
    return checks.checked(count)


def run_on_batch(pipeline: StepList, batch: Example, context: Context) -> Example:
    """Applies the pipeline under the context of a batch. If it `needs_rows`, only in a graph."""
    on_examples, either, on_batches = split_for_batching(expand(pipeline.steps))
    with inside(pipeline, batch, context) as batch:
        waiting = fuse(on_examples)
        while waiting and _is_dense(batch):
            context.later_steps = (*waiting[1:], *either, *on_batches)
            result = _run_without_loop(waiting[0], batch, context)
            if result is None:
                break
            batch, waiting = result, waiting[1:]
        if waiting or (either and not _is_dense(batch)):
            batch, either = _run_on_rows(unfuse(waiting), either, on_batches, batch, context)
        context.later_steps = ()
        batch = run_steps((*either, *on_batches), batch, context)
        return _finish(batch, context)


def needs_rows(pipeline: StepList, batch: Example) -> bool:
    """Whether some of the steps may have to run on each row."""
    return bool(split_for_batching(expand(pipeline.steps)).on_examples) or not _is_dense(batch)


def run_eagerly(pipeline: StepList, batch: Example, context: Context, traces: dict) -> Example:
    """Calls `run_on_batch` through a graph, which is kept in `traces` for later calls."""

    def run_in_graph(
        batch: Example, seed: tf.Tensor | None, refuses_draws: bool
    ) -> tuple[Example, tf.Tensor | None, Status]:
        inner = make_context(batch, batched=True)
        inner.seed, inner.refuses_draws = seed, refuses_draws
        result = run_on_batch(pipeline, batch, inner)
        return result, None if seed is None else inner.next_seed(), inner.status()

    if "batches" not in traces:
        traces["batches"] = tf.function(run_in_graph, autograph=False, reduce_retracing=True)
    result, context.seed, status = traces["batches"](batch, context.seed, context.refuses_draws)
    context.adopt(status)
    return result


def treats_frames_alike(op: object) -> bool:
    """Whether an op that draws nothing gives each frame of a clip what it would give it alone."""
    if not isinstance(op, FusingOp):
        return False
    return isinstance(op, GeometricOp) or op.phase == Phase.DECODE or takes_batches(op)


def _run_without_loop(step: Step, batch: Example, context: Context) -> Example | None:
    """Runs a step on the whole batch. Returns None if that might not give what a loop would."""
    ops = step.ops if isinstance(step, Pass) else (step,)
    if all(map(takes_batches, ops)):
        return run_steps([step], batch, context)
    has_explicit_key = any(isinstance(op, FieldOp) and op.has_explicit_key for op in ops)
    if has_explicit_key or not all(map(treats_frames_alike, ops)):
        return None

    others = {}
    for key, field in fields.flatten(batch):
        is_frames = type(context.state[key].role) in (Image, Mask)
        if not isinstance(field, tf.Tensor) or field.dtype == tf.string:
            return None
        if not is_frames and context.state[key].role is None and field.shape.rank in (1, 2):
            others[key] = field
        elif not is_frames or field.shape.rank != 4:
            return None
    # Geometry judges by its shape whether a field is left behind, so it is shown that of a row.
    stand_ins = {
        key: zeros_for(tf.TensorSpec(field.shape[1:], field.dtype)) for key, field in others.items()
    }
    clip_context = context.fork(batched=False, refuses_draws=True)
    try:
        clip = run_steps([step], fields.updated(batch, stand_ins), clip_context)
    except RefusedDrawError:
        return None
    context.state = clip_context.state
    if not clip_context.is_empty:
        context.adopt(clip_context.status())
    return fields.updated(clip, others)


def _run_on_rows(
    steps: Sequence[Step],
    either: tuple[Step, ...],
    on_batches: tuple[Step, ...],
    batch: Example,
    context: Context,
) -> tuple[Example, tuple[Step, ...]]:
    """Returns the batch, and `either` if those steps are still to be run."""
    left_for_batch = either

    def work(row: Example, inner: Context) -> Example:
        nonlocal left_for_batch
        inner.later_steps = (*either, *on_batches)
        row = run_steps(steps, row, inner)
        if all(
            rows.is_final(field, inner.state[key].collate) for key, field in fields.flatten(row)
        ):
            return row
        # These may yet drop or reshape the fields that cannot be stacked as they are.
        inner.later_steps, left_for_batch = on_batches, ()
        return run_steps(either, row, inner)

    image_keys = list(_ragged_images((*steps, *either), batch, context))
    return rows.map_rows(work, batch, context, image_keys), left_for_batch


def _ragged_images(steps: Sequence[Step], batch: Example, context: Context) -> Iterator[str]:
    """Yields the keys of the images and masks, and of the fields with no role that look like them.

    Geometry must see those too as they were before they were batched, to refuse to leave them.
    """
    images = find_images(steps, batch, context.state)
    linked = {key for role in context.state.roles.values() for key in role.linked_keys}
    for key, field in fields.flatten(batch):
        role = context.state[key].role
        if not isinstance(field, tf.RaggedTensor):
            continue
        is_plane = field.dtype != tf.string and field.shape[1:3].as_list() == [None, None]
        is_undeclared = role is None and key not in linked
        if key in images or isinstance(role, Mask) or (images and is_undeclared and is_plane):
            yield key


def _finish(batch: Example, context: Context) -> Example:
    """Gives each field the last form that its rule for batching has."""
    for key, field in list(fields.flatten(batch)):
        rule = context.state[key].collate
        if rule.changes_fixed_shapes:
            valid = tf.broadcast_to(context.valid, [context.batch_size])
            batch = fields.updated(batch, rule.finish(key, field, valid, context.row_names))
    return batch


def _is_dense(batch: Example) -> bool:
    return not any(isinstance(leaf, tf.RaggedTensor) for leaf in tf.nest.flatten(batch))
