"""Finds the fields that a geometric op would leave out of line with the image."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfext.engine import fields
from tfext.engine.context import Context
from tfext.engine.fields import Example
from tfext.engine.objects import OBJECTS_VALID, Boxes
from tfext.engine.op import Op
from tfext.engine.roles import Flow, Image, Mask
from tfext.engine.uses import is_discarded

_PICTURE_STARTS = [b"\xff\xd8\xff", b"\x89PN"]
_SMALLEST_SIDE = 8  # Of an array that is taken for an image by its shape alone.
# Words in a field's key.
_BOX = "(b|bounding|gt)?box(es)?"
_POINTS = "(key ?)?points|keypoint|landmarks?|joints|kpts?|polygons?"
_MAP = "depth|disparity|(heat|label|seg)?maps?|masks?|seg|segmentation|normals|saliency|flow"
_FLOW = "flow|motion|displacement"
_OF_OBJECTS = r"labels?|class\w*|cls|categor\w+|ids?|(is)?crowd|areas?|scores?|difficult|names?"


def check_nothing_is_left_behind(
    op: Op, example: Example, size: tf.Tensor, context: Context
) -> None:
    """Refuses each undeclared field that looks spatial, or has a row for each box.

    Fields that the pipeline made itself, with `copy` or `outkey=`, are kept apart on purpose.
    """
    known, scene = tf.get_static_value(size), context.scene
    sides = [None, None] if known is None else np.ravel(known).tolist()
    linked = {key for role in scene.roles.values() for key in role.companions}
    for key, field in _at_stake(example, context):

        def problem(role: str = "", key: str = key) -> str:
            way = f'roles={{"{key}": tfext.roles.{role}}}, or as Role() if it is to stay'
            return (
                f'{op} would leave "{key}" behind. Declare it with '
                f"{way if role else 'images= or masks='}, drop it, or aim the op with key=."
            )

        if key in scene.roles:
            _check_flow(op, key, field, scene.roles[key])
        elif key in (scene.encoded_images or ()):
            raise ValueError(problem())
        elif not tf.is_tensor(field) or field.shape.rank is None:
            continue
        elif field.dtype == tf.string:
            if field.shape.rank == 0 and scene.encoded_images is None:
                start = tf.strings.substr(field, 0, 3)
                context.require(tf.reduce_all(tf.not_equal(start, _PICTURE_STARTS)), problem())
        elif key in linked:
            if _named_role(key, field) == "Keypoints()":
                raise ValueError(problem("Keypoints()"))
            if role := _stacked_role(field, sides):
                raise ValueError(problem(role))
        else:
            role, planes = _named_role(key, field), field.shape[:2].as_list()
            is_plane = isinstance(field, tf.Tensor) and field.shape.rank in (2, 3)
            if is_plane and planes in ([None, None], sides):
                raise ValueError(problem(role if role == "Flow()" else ""))
            if role := role or _stacked_role(field, sides) or _coordinates_role(field):
                raise ValueError(problem(role))
            if is_plane:
                context.require(~_has_the_form_of(field, size), problem())
    _check_links(op, example, context)


def _at_stake(example: Example, context: Context) -> Iterator[tuple[str, Any]]:
    given = {key: field for key, field in example.items() if key in context.scene.given}
    return (
        each for each in fields.flatten(given) if not is_discarded(each[0], context.scene.later)
    )


def _check_links(op: Op, example: Example, context: Context) -> None:
    """A source links the fields of its own boxes. For other boxes the user has to."""
    scene = context.scene
    linked = {OBJECTS_VALID, *(key for role in scene.roles.values() for key in role.companions)}
    for own, declared in context.roles_in(example, Boxes).items():
        if own in scene.source_roles or declared in scene.source_roles.values():
            continue
        boxes, nest = fields.get(example, own), own.rpartition("/")[0]
        for key, field in _at_stake(example, context) if boxes.shape.rank == 2 else ():
            role = scene.roles.get(key)
            is_settled = key in linked or (role and not role.is_of_objects)
            if is_settled or not tf.is_tensor(field) or not field.shape.rank:
                continue
            is_named = role or _has_word(key, _OF_OBJECTS) or (nest and fields.within(key, nest))
            varies = field.shape[0] is None and field.dtype != tf.string
            if varies or (is_named and field.shape[:1].is_compatible_with(boxes.shape[:1])):
                raise ValueError(
                    f'{op} may drop some of "{own}", but not their rows of "{key}". Name it in '
                    "the boxes' linked=, or declare it as tfext.roles.Role() if it is not of them."
                )


def _check_flow(op: Op, key: str, field: Any, role: Any) -> None:
    is_plain = isinstance(role, Image | Mask) and not isinstance(role, Flow)
    if is_plain and tf.is_tensor(field) and _named_role(key, field) == "Flow()":
        raise ValueError(
            f'{op} would move "{key}", but neither turn nor scale its vectors. Declare it with '
            f'roles={{"{key}": tfext.roles.Flow()}}.'
        )


def _has_word(key: str, words: str) -> bool:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[^A-Za-z]+", " ", key).lower()
    return bool(re.search(rf"\b({words})\b", spaced))


def _named_role(key: str, field: Any) -> str | None:
    shape = field.shape
    if not shape.rank:
        return None
    if shape.rank > 2 and shape[-1] == 2 and _has_word(key, _FLOW):
        return "Flow()"
    if ("box" in key.lower() and shape[-1] == 4) or (
        field.dtype.is_floating and _has_word(key, _BOX)
    ):
        return "Boxes(format)"
    if _has_word(key, _POINTS) and (shape.rank > 1 or field.dtype.is_floating):
        return "Keypoints()"
    if shape.rank > 2 and _has_word(key, "masks"):
        return "Masks()"
    is_large = shape.rank in (2, 3) and all(map(_may_be_a_side, shape[:2]))
    return "Mask()" if is_large and _has_word(key, _MAP) else None


def _stacked_role(field: Any, sides: list[Any]) -> str | None:
    planes = field.shape[1:3] if field.shape.rank in (3, 4) else tf.TensorShape([0, 0])
    if (planes == sides or all(map(_may_be_a_side, planes))) and planes.is_compatible_with(sides):
        return "Masks()" if field.shape.rank == 3 else "Image()"
    return None


def _coordinates_role(field: Any) -> str | None:
    if field.shape.rank >= 2 and field.shape[-1] in (2, 3, 4):
        return "Boxes(format)" if field.shape[-1] == 4 else "Keypoints()"
    return None


def _may_be_a_side(length: int | None) -> bool:
    return length is None or length >= _SMALLEST_SIDE


def _has_the_form_of(field: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """Whether it is of the image's size, or of that divided by a whole number."""
    own = tf.maximum(tf.shape(field)[:2], 1)
    factor = tf.cast(tf.round(size[0] / own[0]), tf.int32)
    fits = tf.reduce_all(tf.abs(own * factor - size) < factor)
    return fits & ((factor == 1) | (tf.reduce_min(own) >= _SMALLEST_SIDE))
