"""Takes a prediction back through an evaluation pipeline's geometry."""

from collections.abc import Iterable, Iterator
from typing import Any

import tensorflow as tf

from tfext.engine import plan
from tfext.engine.checks import may_throw
from tfext.engine.context import Context
from tfext.engine.passes import GeometricOp, Pass, made
from tfext.engine.pipeline import Pipeline, name_of, pipeline
from tfext.engine.roles import Image, Mask, Role
from tfext.kernels.view import View, Warp


def to_original(prediction: Any, steps: Any, size: Any, role: Role | None = None) -> tf.Tensor:
    """One prediction that lines up with a pipeline's output, in the frame of its input.

    Args:
      prediction: By default a map, of any resolution. Parts that were cropped away get its fill.
      steps: The pipeline or its spec. Only geometric ops that are not random may move the image.
      size: The original (height, width), as `size_of` notes it.
      role: What the prediction is, such as `Boxes("xyxy")`, or `Image()` for logits.
    """
    role, context = role or Mask(), Context(native=True)
    prediction, original = tf.convert_to_tensor(prediction), tf.cast(size, tf.int32)
    if original.shape != [2]:
        raise ValueError(
            f"size must be one (height, width), but has the shape {original.shape}. For a batch, "
            "call to_original for each row."
        )
    size, ends = original, tf.cast([[0, 0], original * [1, 0], original * [0, 1]], tf.float32)
    own = role.size(prediction)
    for op in _geometry(pipeline(steps).steps, is_map=own is not None):
        view = op.move_over({}, View.whole(size), context)
        if context.draws:
            raise ValueError(f"{op} is random, so what it did cannot be undone.")
        size, ends = view.size, view.points(ends)

    own = size if own is None else own
    ends = tf.cast(ends, tf.float64) * (own / size)
    if not isinstance(role, Image):
        return context.checked(_taken_back(prediction, role, ends, own, original, context))
    # A filter would blend the outer pixels with the fill, so they are repeated, and then cut off.
    margins = [*[[0, 0]] * (prediction.shape.rank - 3), [1, 1], [1, 1], [0, 0]]
    wider = tf.pad(prediction, margins, "SYMMETRIC")
    values = _taken_back(wider, role, ends + 1, own + 2, original, context)
    seen = _taken_back(tf.ones(own, tf.uint8), Mask(), ends, own, original, context)
    return context.checked(values * tf.cast(seen[..., None], values.dtype))


def _geometry(steps: Iterable[Any], is_map: bool) -> Iterator[GeometricOp]:
    for stage in plan.fuse(steps):
        for step in stage.ops if isinstance(stage, Pass) else [stage]:
            if isinstance(step, Pipeline):
                yield from _geometry(step.steps, is_map)
            elif isinstance(step, GeometricOp):
                yield from [step] * step.may_move("image")
            elif not isinstance(stage, Pass) and may_throw(step):
                raise ValueError(
                    f"{name_of(step)} may move the image, which cannot be undone. If it does not, "
                    "give to_original the steps without it."
                )
            elif step.may_move("image") or (is_map and "image" in step.batch_fills()):
                raise ValueError(f"{step} moves or pads the image in a way that cannot be undone.")


def _taken_back(
    field: Any, role: Role, ends: tf.Tensor, own: tf.Tensor, original: tf.Tensor, context: Context
) -> Any:
    """`ends` are where three corners of the original lie in the field, whose size is `own`."""
    origin, down, across = tf.unstack(ends)
    slopes = tf.stack([down - origin, across - origin], axis=1) / tf.cast(original, tf.float64)
    warp = Warp(tf.concat([slopes, origin[:, None]], axis=1), bilinear=True)
    canvas = tf.maximum(own, original)  # A warp keeps the size, so this holds both.
    there = View.whole(own).pad([0, 0], canvas).replace(warp=warp)
    for view in (there, View.whole(canvas).crop([0, 0], original)):
        field = made(role.move(field, view, context), context)
    return field
