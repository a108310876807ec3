"""Finds the fields that a geometric op would leave out of line with the image."""

import re
import warnings
from typing import Any

import numpy as np
import tensorflow as tf

from tfext.engine import fields
from tfext.engine.context import Context
from tfext.engine.fields import Example
from tfext.engine.op import Op
from tfext.engine.uses import is_discarded

_PICTURE_STARTS = [b"\xff\xd8\xff", b"\x89PN"]
_BOX_WORD = re.compile(r"(?<![a-z])(b|bounding|gt)?box(es)?(?![a-z])")
_SMALLEST_SIDE = 8  # Of an array that is taken for a picture by its shape alone.


def check_nothing_is_left_behind(
    op: Op, example: Example, size: tf.Tensor, context: Context
) -> None:
    """Refuses an undeclared image, map or boxes, and warns of whatever else looks spatial.

    Fields that the pipeline made itself, with `copy` or `outkey=`, are kept apart on purpose.
    """
    known, roles = tf.get_static_value(size), context.scene.roles
    covered = {*roles, *(key for role in roles.values() for key in role.companions)}
    sides = [None, None] if known is None else np.ravel(known).tolist()
    for key, field in fields.flatten(
        {k: v for k, v in example.items() if k in context.scene.given}
    ):
        if key in covered or is_discarded(key, context.scene.later):
            continue

        def problem(way: str = "images= or masks=", key: str = key) -> str:
            return (
                f'{op} would leave "{key}" behind. Declare it with {way}, drop it, or aim the op '
                "with key=."
            )

        if key in (context.scene.pictures or ()):
            raise ValueError(problem())
        if not tf.is_tensor(field) or field.shape.rank is None:
            continue
        if field.dtype == tf.string:
            if field.shape.rank == 0 and context.scene.pictures is None:
                start = tf.strings.substr(field, 0, 3)
                context.require(tf.reduce_all(tf.not_equal(start, _PICTURE_STARTS)), problem())
        elif _is_boxes(key, field):
            raise ValueError(problem(_declaring(key, "Boxes(format)")))
        else:
            if isinstance(field, tf.Tensor) and field.shape.rank in (2, 3):
                if field.shape[:2].as_list() in ([None, None], sides):
                    raise ValueError(problem())
                if field.shape[:2].is_compatible_with(sides):
                    differs = tf.reduce_any(tf.not_equal(tf.shape(field)[:2], size))
                    context.require(differs, problem())
            if role := _likely_role(field, sides):
                way = f"{_declaring(key, role)}, or as Role() if it is to stay"
                warnings.warn(problem(way), stacklevel=1)


def _declaring(key: str, role: str) -> str:
    return f'roles={{"{key}": tfext.roles.{role}}}'


def _is_boxes(key: str, field: Any) -> bool:
    if "box" not in key.lower() or not field.shape.rank:
        return False
    words = re.sub("(?<=[a-z])(?=[A-Z])", "_", key).lower()
    return field.shape[-1] == 4 or (field.dtype.is_floating and bool(_BOX_WORD.search(words)))


def _likely_role(field: Any, sides: list[Any]) -> str | None:
    shape = field.shape
    planes = shape[1:3] if shape.rank in (3, 4) else tf.TensorShape([0, 0])
    is_large = planes == sides or all(side is None or side >= _SMALLEST_SIDE for side in planes)
    if is_large and planes.is_compatible_with(sides):
        return "Masks()" if shape.rank == 3 else "Image() (or Mask(), for a clip of maps)"
    if shape.rank >= 2 and shape[-1] in (2, 3, 4):
        return "Boxes(format)" if shape[-1] == 4 else "Keypoints()"
    return None
