"""Takes a prediction back through an evaluation pipeline's geometry."""

from typing import Any

import tensorflow as tf

from tfext.engine import plan
from tfext.engine.context import Context
from tfext.engine.passes import GeometricOp, Pass, made
from tfext.engine.pipeline import pipeline
from tfext.engine.roles import Mask, Role
from tfext.kernels.view import View, Warp


def to_original(prediction: Any, steps: Any, size: Any, role: Role | None = None) -> tf.Tensor:
    """A prediction that lines up with a pipeline's output, in the frame of its input.

    Args:
      prediction: By default a map, of any resolution. Parts that were cropped away get its fill.
      steps: The pipeline or its spec, whose geometric ops must not be random.
      size: The original (height, width), as `size_of` notes it.
      role: What the prediction is, such as `Boxes("xyxy")`, or `Image()` for logits.
    """
    role, context, steps = role or Mask(), Context(native=True), pipeline(steps)
    prediction, original = tf.convert_to_tensor(prediction), tf.cast(size, tf.int32)
    size, ends = original, tf.cast([[0, 0], original * [1, 0], original * [0, 1]], tf.float32)
    stages = [stage for stage in plan.fuse(steps.steps) if isinstance(stage, Pass)]
    for op in (op for stage in stages for op in stage.ops if isinstance(op, GeometricOp)):
        if op.aim in (None, ("image", "image")):
            view = op.move_over({}, View.whole(size), context)
            if context.draws:
                raise ValueError(f"{op} is random, so what it did cannot be undone.")
            size, ends = view.size, view.points(ends)

    own = size if (own := role.size(prediction)) is None else own
    origin, down, across = tf.unstack(tf.cast(ends, tf.float64) * (own / size))
    slopes = tf.stack([down - origin, across - origin], axis=1) / tf.cast(original, tf.float64)
    warp = Warp(tf.concat([slopes, origin[:, None]], axis=1), bilinear=True)
    canvas = tf.maximum(own, original)  # A warp keeps the size, so this holds both.
    there = View.whole(own).pad([0, 0], canvas).replace(warp=warp)
    for view in (there, View.whole(canvas).crop([0, 0], original)):
        prediction = made(role.move(prediction, view, context), context)
    return context.checked(prediction)
