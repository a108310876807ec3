"""Finds the fields that a geometric op would leave out of line with the image."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfext.ops import faults
from tfext.ops.base import Context, Example, Op, flatten
from tfext.ops.headers import JPEG_START, PNG_START

_WAY_OUT = "Declare it with images= or masks=, drop it first, or aim the op with key=."


def check_nothing_is_left_behind(
    op: Op, example: Example, size: tf.Tensor, value: tf.Tensor, context: Context
) -> tf.Tensor:
    """Gives `value` unless an undeclared field is an image, a map or boxes.

    Fields that the pipeline made itself, with `copy` or `outkey=`, are kept apart on purpose.
    """
    if "instance_center_gt" in example:
        raise ValueError(f"{op} would leave the targets behind. Put it before panoptic_targets.")
    pictures, moved = faults.provenance().pictures, context._roles.present(example)
    given = {k: v for k, v in example.items() if k in context._given and k not in moved}
    for key, field in flatten(given):
        problem = f'{op} would leave "{key}" behind. {_WAY_OUT}'
        if key in (pictures or ()) or _is_boxes(key, field):
            raise ValueError(problem)
        if not isinstance(field, tf.Tensor):
            continue
        if field.dtype != tf.string and field.shape.rank in (2, 3):
            if field.shape[:2].as_list() in (
                [None, None],
                np.ravel(tf.get_static_value(size)).tolist(),
            ):
                raise ValueError(problem)
            value = faults.require(
                tf.reduce_any(tf.not_equal(tf.shape(field)[:2], size)), value, problem
            )
        elif field.dtype == tf.string and field.shape.rank == 0 and pictures is None:
            start = tf.strings.substr(field, 0, 3)
            value = faults.require(
                tf.reduce_all(tf.not_equal(start, [JPEG_START, PNG_START[:3]])), value, problem
            )
    return value


def _is_boxes(key: str, field: Any) -> bool:
    if "box" not in key.lower() or not getattr(getattr(field, "shape", None), "rank", None):
        return False
    return field.dtype != tf.string and (field.shape[-1] == 4 or field.dtype.is_floating)
