"""Refuses a geometric op that would leave a field out of line with the image.

Only fields with a role move. If a user's depth map or boxes have none, a flip would ruin them in
silence. So each field without a role is judged by its key and its shape, and one that looks spatial
is an error that says how to declare it. This is a guess, which a declaration overrules.
"""

import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from tfext.engine import fields
from tfext.engine.context import Context
from tfext.engine.fields import Example, Field
from tfext.engine.objects import OBJECTS_VALID, Boxes
from tfext.engine.op import Op, SelectingOp, touches
from tfext.engine.roles import Flow, Image, Mask

_IMAGE_SIGNATURES = [b"\xff\xd8\xff", b"\x89PN"]  # The first three bytes of a JPEG and a PNG.
_SMALLEST_SIDE = 8  # An array with a shorter axis is not taken for an image by its shape alone.

# Patterns for a word in a field's key.
_BOX_WORDS = "(b|bounding|gt)?box(es)?"
_POINT_WORDS = "(key ?)?points|keypoint|landmarks?|joints|kpts?|polygons?"
_MAP_WORDS = "depth|disparity|(heat|label|seg)?maps?|masks?|seg|segmentation|normals|saliency|flow"
_FLOW_WORDS = "flow|motion|displacement"
_OBJECT_WORDS = r"labels?|class\w*|cls|categor\w+|ids?|(is)?crowd|areas?|scores?|difficult|names?"

_IMAGE_OR_MASK = "image or mask"  # In place of a role's name, where either could be meant.


def check_nothing_is_left_behind(
    op: Op, example: Example, size: tf.Tensor, context: Context
) -> None:
    """Refuses each field without a role that looks spatial, or that has a row for each box.

    Args:
      op: The op that is about to move the fields which have a role.
      example: Fields that the pipeline made itself, with `copy` or `outkey=`, are not judged,
        since they were set apart on purpose. Nor are those that a later step removes unread.
      size: The image's height and width.
      context: Gets the conditions that can only be checked as the graph runs.
    """
    known_size = tf.get_static_value(size)
    sides = [None, None] if known_size is None else np.ravel(known_size).tolist()
    linked = _linked_keys(context)
    for key, field in _fields_at_risk(example, context):
        info = context.state[key]
        if info.layout:
            raise ValueError(
                f'{op}: "{key}" is no longer laid out as an image. Put this op earlier, or give '
                "it another field as key=."
            )
        if info.role is not None:
            _check_flow_is_declared(op, key, field, context)
        elif info.decodes_to is not None:
            raise ValueError(_left_behind(op, key, _IMAGE_OR_MASK))
        elif not tf.is_tensor(field) or field.shape.rank is None:
            continue
        elif field.dtype == tf.string:
            _check_is_no_image_file(op, key, field, context)
        else:
            guess = _guess_linked_role if key in linked else _guess_role
            if role := guess(key, field, sides):
                raise ValueError(_left_behind(op, key, role))
            if key not in linked and _is_plane(field):
                is_a_map = _is_full_size_or_downsampled(field, size)
                context.require(~is_a_map, _left_behind(op, key, _IMAGE_OR_MASK))
    _check_boxes_are_linked(op, example, context)


def is_removed_unread(key: str, steps: Iterable[object]) -> bool:
    """Whether one of the steps removes this field, before any of them may have read it."""
    for step in steps:
        if isinstance(step, SelectingOp) and step.removes(key):
            return True
        if not isinstance(step, Op) or touches(step.reads(), key):
            return False
    return False


def _left_behind(op: Op, key: str, role: str) -> str:
    declaration = f'roles={{"{key}": tfext.roles.{role}}}, or as Role() if it is to stay'
    if role == _IMAGE_OR_MASK:
        declaration = "images= or masks="
    return (
        f'{op} would leave "{key}" behind. Declare it with {declaration}, drop it, or restrict '
        "the op to one field with key=."
    )


def _fields_at_risk(example: Example, context: Context) -> Iterator[tuple[str, Field]]:
    inputs = {key: field for key, field in example.items() if context.state[key].is_input}
    for key, field in fields.flatten(inputs):
        if not is_removed_unread(key, context.later_steps):
            yield key, field


def _linked_keys(context: Context) -> set[str]:
    return {key for role in context.state.roles.values() for key in role.linked_keys}


def _check_flow_is_declared(op: Op, key: str, field: Field, context: Context) -> None:
    role = context.state[key].role
    is_plain_map = isinstance(role, Image | Mask) and not isinstance(role, Flow)
    if is_plain_map and tf.is_tensor(field) and _role_by_name(key, field) == "Flow()":
        raise ValueError(
            f'{op} would move "{key}", but neither rotate nor scale its vectors. Declare it with '
            f'roles={{"{key}": tfext.roles.Flow()}}.'
        )


def _check_is_no_image_file(op: Op, key: str, field: Field, context: Context) -> None:
    """Looks at a string's first bytes, unless the source has listed its encoded images."""
    if field.shape.rank == 0 and context.state.encoded_images is None:
        start = tf.strings.substr(field, 0, 3)
        is_other = tf.reduce_all(tf.not_equal(start, _IMAGE_SIGNATURES))
        context.require(is_other, _left_behind(op, key, _IMAGE_OR_MASK))


def _check_boxes_are_linked(op: Op, example: Example, context: Context) -> None:
    """Refuses a field that seems to have a row for each box, but would keep a dropped box's row."""
    linked = {OBJECTS_VALID, *_linked_keys(context)}
    source_roles = context.state.source_roles
    for boxes_key, boxes_role in context.roles_in(example, Boxes).items():
        boxes = fields.get(example, boxes_key)
        is_from_source = boxes_key in source_roles or boxes_role in source_roles.values()
        if is_from_source or boxes.shape.rank != 2:  # A source links its own fields.
            continue
        parent = boxes_key.rpartition("/")[0]
        for key, field in _fields_at_risk(example, context):
            role = context.state[key].role
            is_declared = key in linked or (role is not None and not role.has_row_per_object)
            if is_declared or not tf.is_tensor(field) or not field.shape.rank:
                continue
            is_sibling = bool(parent) and fields.within(key, parent)
            seems_related = role is not None or is_sibling or _has_word(key, _OBJECT_WORDS)
            may_be_as_long = field.shape[:1].is_compatible_with(boxes.shape[:1])
            varies_in_length = field.shape[0] is None and field.dtype != tf.string
            if varies_in_length or (seems_related and may_be_as_long):
                raise ValueError(
                    f'{op} may drop some of "{boxes_key}", but not their rows of "{key}". Name it '
                    "in the boxes' linked=, or declare it as tfext.roles.Role() if it is unrelated."
                )


def _guess_role(key: str, field: Field, sides: Sequence[int | None]) -> str | None:
    """Returns the role that a numeric field seems to need, as the user would write it."""
    by_name = _role_by_name(key, field)
    if _is_plane(field) and field.shape[:2].as_list() in ([None, None], sides):
        return by_name if by_name == "Flow()" else _IMAGE_OR_MASK
    return by_name or _role_of_stack(field, sides) or _role_of_coordinates(field)


def _guess_linked_role(key: str, field: Field, sides: Sequence[int | None]) -> str | None:
    """The same for a field that is linked to boxes, and so is known to have a row for each."""
    if _role_by_name(key, field) == "Keypoints()":
        return "Keypoints()"
    return _role_of_stack(field, sides)


def _role_by_name(key: str, field: Field) -> str | None:
    shape, is_float = field.shape, field.dtype.is_floating
    if not shape.rank:
        return None
    if shape.rank > 2 and shape[-1] == 2 and _has_word(key, _FLOW_WORDS):
        return "Flow()"
    if ("box" in key.lower() and shape[-1] == 4) or (is_float and _has_word(key, _BOX_WORDS)):
        return "Boxes(format)"
    if _has_word(key, _POINT_WORDS) and (shape.rank > 1 or is_float):
        return "Keypoints()"
    if shape.rank > 2 and _has_word(key, "masks"):
        return "Masks()"
    is_large = shape.rank in (2, 3) and all(map(_may_be_a_side, shape[:2]))
    return "Mask()" if is_large and _has_word(key, _MAP_WORDS) else None


def _role_of_stack(field: Field, sides: Sequence[int | None]) -> str | None:
    """For a field whose second and third axes could be the image's height and width."""
    if field.shape.rank not in (3, 4):
        return None
    plane = field.shape[1:3]
    is_large = plane == sides or all(map(_may_be_a_side, plane))
    if is_large and plane.is_compatible_with(sides):
        return "Masks()" if field.shape.rank == 3 else "Image()"
    return None


def _role_of_coordinates(field: Field) -> str | None:
    if field.shape.rank >= 2 and field.shape[-1] in (2, 3, 4):
        return "Boxes(format)" if field.shape[-1] == 4 else "Keypoints()"
    return None


def _has_word(key: str, pattern: str) -> bool:
    """Whether a key, split at its underscores, slashes and capitals, has such a word."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[^A-Za-z]+", " ", key).lower()
    return bool(re.search(rf"\b({pattern})\b", words))


def _is_plane(field: Field) -> bool:
    return isinstance(field, tf.Tensor) and field.shape.rank in (2, 3)


def _may_be_a_side(length: int | None) -> bool:
    return length is None or length >= _SMALLEST_SIDE


def _is_full_size_or_downsampled(field: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """Whether the field has the image's size, or that size divided by a whole number."""
    field_size = tf.maximum(tf.shape(field)[:2], 1)
    factor = tf.cast(tf.round(size[0] / field_size[0]), tf.int32)
    fits = tf.reduce_all(tf.abs(field_size * factor - size) < factor)
    return fits & ((factor == 1) | (tf.reduce_min(field_size) >= _SMALLEST_SIDE))
