"""Runs a pipeline that was not told whether it gets a batch, and refuses to guess.

A 4-D image, or a vector of files, may be a batch or a clip. Most steps give the same for both, and
then it does not matter. But the frames of a clip share their random draws, and `onehot` makes one
vector of all its labels. So the steps run as on a clip, and either of those is an error.
"""

from collections.abc import Sequence

import tensorflow as tf

from tfext.engine import fields
from tfext.engine.alignment import is_removed_unread
from tfext.engine.batches import treats_frames_alike
from tfext.engine.context import Context, RefusedDrawError
from tfext.engine.fields import Example
from tfext.engine.images import could_be_batch, find_images, image_ops
from tfext.engine.op import Op, touches
from tfext.engine.passes import GeometricOp, Pass
from tfext.engine.running import StepList, inside, run_steps
from tfext.engine.steps import Step, expand, fuse, takes_batches

_LABEL_KEYS = ("label", "labels")
_ADVICE = "Give tfext.pipeline batched=True for a batch, or batched=False for a clip."


def run_unless_it_matters(
    pipeline: StepList, example: Example, context: Context, traces: dict
) -> Example:
    """Applies the pipeline as to one example. Raises if it may be a batch that would differ."""
    context.may_be_batch = True
    with inside(pipeline, example, context):
        if _takes_files_one_by_one(pipeline, example, context, traces):
            return _run_on_each_file(pipeline.steps, example, context)
    return _run_watched(pipeline, example, context)


def _ambiguity_error(reason: str) -> ValueError:
    """Returns the error for images that could be a batch or a clip, where that matters."""
    return ValueError(f"The images could be a batch or a clip, and {reason}. {_ADVICE}")


def draw_error(error: RefusedDrawError) -> ValueError:
    """Returns that error for a step that draws."""
    return _ambiguity_error(f"{error.step} draws once for a clip, but anew for each row of a batch")


def _run_watched(pipeline: StepList, example: Example, context: Context) -> Example:
    outer_later_steps = context.later_steps
    with inside(pipeline, example, context) as example:
        fused = fuse(pipeline.steps)
        for index, step in enumerate(fused):
            # The first images decide. They may be named only by a step, or be made by one.
            is_undecided = context.may_be_batch and not context.refuses_draws
            if is_undecided and find_images(fused[index:], example, context.state):
                is_ambiguous = could_be_batch(fused[index:], example, context.state)
                context.may_be_batch = context.refuses_draws = is_ambiguous
            context.later_steps = (*fused[index + 1 :], *outer_later_steps)
            if isinstance(step, StepList):
                example = _run_watched(step, example, context)
                continue
            if context.refuses_draws:
                _let_one_hot_labels_stay(step, example, context)
            before, example = example, run_steps([step], example, context)
            if context.refuses_draws and isinstance(step, Op) and not isinstance(step, Pass):
                _require_a_row_for_each(step, before, example, context)
    context.later_steps = outer_later_steps
    return example


def _let_one_hot_labels_stay(step: Step, example: Example, context: Context) -> None:
    """With up to four classes, one-hot labels have the shape of a point or a box in each frame.

    Geometry would refuse to leave those behind. So here they are judged by their values instead.
    """
    ops = image_ops([step])
    if not any(isinstance(op, GeometricOp) and not op.has_explicit_key for op in ops):
        return
    for key in _LABEL_KEYS:
        labels, info = fields.get(example, key), context.state[key]
        is_undeclared = isinstance(labels, tf.Tensor) and info.is_input and info.role is None
        if not is_undeclared or labels.shape.rank != 2 or labels.shape[1] not in (2, 3, 4):
            continue
        if labels.dtype == tf.string or is_removed_unread(key, context.later_steps):
            continue
        values = tf.cast(labels, tf.float32)
        are_flags = tf.reduce_all(tf.equal(values, 0) | tf.equal(values, 1))
        add_up_to_one = tf.reduce_all(tf.abs(tf.reduce_sum(values, axis=1) - 1) < 1e-3)
        context.require(
            are_flags | add_up_to_one,
            f'{step} would leave "{key}" behind. If it holds coordinates, declare it with roles=.',
        )
        context.state = context.state.update(key, is_input=False)


def _require_a_row_for_each(op: Op, before: Example, after: Example, context: Context) -> None:
    """Raises if an op has made one result of a vector, where a batch would get one for each row."""
    read = {key: fields.get(before, key) for key in op.reads() or ()}
    are_vectors = all(isinstance(field, tf.Tensor) and field.shape.rank for field in read.values())
    old_ids = {id(field) for _, field in fields.flatten(before)}
    written = {key: field for key, field in fields.flatten(after) if id(field) not in old_ids}
    if not read or not written or not are_vectors or any(context.state[key].role for key in read):
        return

    def apply_to_row(row: Example) -> Example:
        return op.apply(row, Context(context.native, state=context.state))

    specs = {key: tf.TensorSpec(field.shape[1:], field.dtype) for key, field in read.items()}
    try:
        trial = tf.function(apply_to_row, autograph=False).get_concrete_function(specs)
    except ValueError:  # The op takes no such row, so these are not the rows of a batch.
        return
    for key, field in written.items():
        row = fields.get(trial.structured_outputs, key)
        if (
            row is not None
            and row.shape.rank is not None
            and field.shape.rank != row.shape.rank + 1
        ):
            raise _ambiguity_error(
                f'{op} reads all of "{next(iter(read))}" as one value for a clip, but each of its '
                "rows alone for a batch"
            )


def _takes_files_one_by_one(
    pipeline: StepList, example: Example, context: Context, traces: dict
) -> bool:
    """Whether a vector of files may be decoded one at a time, so that they may differ in size.

    That gives what a clip would, if the steps treat all frames alike and end with one size. A
    served model, with stock ops and no other field, gets a batch in any case.
    """
    files, steps = example.get("image"), expand(pipeline.steps)
    if not (isinstance(files, tf.Tensor) and files.dtype == tf.string and files.shape.rank == 1):
        return False
    other_keys = [key for key, _ in fields.flatten(example) if key != "image"]
    for step in steps:
        if not isinstance(step, Op) or step.reads() is None:
            return False
        if any(touches(step.reads(), key) or context.state[key].role for key in other_keys):
            return False
    is_served = not context.native and not other_keys
    are_alike = all(treats_frames_alike(step) or takes_batches(step) for step in steps)
    if not is_served and not (are_alike and could_be_batch(steps, example, context.state)):
        return False
    question = ("gives one size", context.native, *other_keys)
    if question not in traces:
        traces[question] = _gives_one_size(steps, example, context)
    return traces[question]


def _gives_one_size(steps: Sequence[Step], example: Example, context: Context) -> bool:
    """Whether the steps draw nothing, and give the same shapes for any one file as "image"."""

    def run_one(file: tf.Tensor) -> Example:
        inner = context.fork(refuses_draws=True)
        return _new_fields(steps, {**example, "image": file}, inner)[0]

    trial = tf.function(run_one, autograph=False)
    try:
        outputs = trial.get_concrete_function(tf.TensorSpec([], tf.string)).outputs
    except RefusedDrawError:
        return False
    return bool(outputs) and all(output.shape.is_fully_defined() for output in outputs)


def _run_on_each_file(steps: Sequence[Step], example: Example, context: Context) -> Example:
    passed_on: Example = {}

    def run_one(inner: Context, file: tf.Tensor) -> Example:
        new_fields, result = _new_fields(steps, {**example, "image": file}, inner)
        passed_on.update(result)
        return new_fields

    stacked = context.map(run_one, example["image"])
    return fields.updated(passed_on, stacked)


def _new_fields(
    steps: Sequence[Step], example: Example, context: Context
) -> tuple[Example, Example]:
    """Runs the steps. Returns the fields that come from "image", and the whole result."""
    other_ids = {id(field) for key, field in fields.flatten(example) if key != "image"}
    result = run_steps(steps, example, context)
    return {key: f for key, f in fields.flatten(result) if id(f) not in other_ids}, result
