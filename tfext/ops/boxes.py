"""Ops on the objects of an example: the format of their boxes, which of them stay, and padding."""

import dataclasses
from collections.abc import Collection, Iterable
from typing import Annotated, Literal

import tensorflow as tf

from tfext.common.argument_types import Flag, InKey, Integer, Probability, Range
from tfext.engine import fields
from tfext.engine.context import Context
from tfext.engine.fields import Example, Field
from tfext.engine.objects import (
    OBJECTS_VALID,
    VISIBLE,
    Boxes,
    box_rows,
    from_corners,
    keep_objects,
    object_roles,
    object_rows,
    pad_rows,
    to_corners,
)
from tfext.engine.op import Op, RoleOp
from tfext.engine.registry import built_in
from tfext.engine.roles import Image, Mask, Masks
from tfext.kernels.view import View

_CROWD_NAMES = ("is_crowd", "iscrowd")


@built_in
@dataclasses.dataclass(frozen=True)
class ConvertBoxes(RoleOp):
    """Converts bounding boxes to another format.

    Later ops know the new format, so geometric ops can still follow.

    Args:
      format: "xyxy", "xywh", "yxyx" or "cxcywh".
      normalized: False gives pixels. True gives fractions of the size that the image has at this
        point of the pipeline.

    Example:
      >>> import numpy as np
      >>> import tfext
      >>> roles = {"boxes": tfext.roles.Boxes("xyxy")}
      >>> pp = tfext.pipeline("convert_boxes('cxcywh', normalized=True)", roles=roles)
      >>> image = np.zeros((64, 128, 3), np.uint8)
      >>> pp({"image": image, "boxes": [[0.0, 0.0, 64.0, 64.0]]})["boxes"].numpy().tolist()
      [[0.25, 0.5, 0.5, 1.0]]
    """

    format: Literal["xyxy", "xywh", "yxyx", "cxcywh"]
    normalized: Flag = False

    def apply(self, example: Example, context: Context) -> Example:
        for key, role in require_boxes(self, example, context).items():
            example = fields.put(example, key, self._convert(example, key, role, context))
        return example

    def _convert(self, example: Example, key: str, old_role: Boxes, context: Context) -> Field:
        new_role = dataclasses.replace(old_role, format=self.format, normalized=self.normalized)
        needs_size = old_role.normalized or new_role.normalized
        size = self._image_size(example, context) if needs_size else None
        boxes = fields.get(example, key)
        if not context.state[key].is_checked:
            old_role.check(boxes, f'{self}: "{key}"', context)
        context.state = context.state.with_role(key, new_role)

        def convert(rows: tf.Tensor) -> tf.Tensor:
            return from_corners(new_role, *to_corners(old_role, rows, size), size)

        converted = tf.ragged.map_flat_values(convert, boxes)
        if OBJECTS_VALID not in example:
            return converted
        # Rows of padding keep their fill.
        return tf.where(example[OBJECTS_VALID][..., None], converted, tf.cast(boxes, tf.float32))

    def _image_size(self, example: Example, context: Context) -> tf.Tensor:
        for key, role in context.roles_in(example, Image | Mask).items():
            if fields.get(example, key).dtype != tf.string:
                return role.size(fields.get(example, key))
        raise ValueError(
            f"{self} needs the image's size. Put it after decode, and before any layout."
        )


@built_in
@dataclasses.dataclass(frozen=True)
class FitBoxes(RoleOp):
    """Replaces each bounding box with the tight box around its object's mask.

    Use it after a rotation or another warp, which leaves boxes too large. An object whose mask is
    empty is dropped.
    """

    def apply(self, example: Example, context: Context) -> Example:
        require_boxes(self, example, context)
        return fit_to_masks(example, require_masks(self, example, context), True, context)


@built_in
@dataclasses.dataclass(frozen=True)
class DropObjects(Op):
    """Drops the objects that a field marks, by default the crowds.

    Args:
      key: A field that is linked to the boxes, such as "difficult". An object is dropped if its
        value there is true or above 0. By default the field is `is_crowd` or `iscrowd`, also inside
        a nested dict, and nothing is dropped if there is no such field.
    """

    key: InKey | None = None

    def apply(self, example: Example, context: Context) -> Example:
        require_boxes(self, example, context)
        all_keys = [key for key, _ in fields.flatten(example)]
        for key in [self.key] if self.key else keys_named(all_keys, _CROWD_NAMES):
            example = self._drop_marked(example, key, context)
        return example

    def _drop_marked(self, example: Example, key: str, context: Context) -> Example:
        keep = ~_is_marked(self.read(example, key))
        for boxes_key, role in context.roles_in(example, Boxes).items():
            has_value_per_box = keep.shape.rank + 1 == fields.get(example, boxes_key).shape.rank
            if key in role.linked and has_value_per_box:
                return keep_objects(role, keep, example, boxes_key, context)
        raise ValueError(f'{self}: "{key}" is no value of each box, in the boxes\' linked=.')


@built_in
@dataclasses.dataclass(frozen=True)
class MinVisible(RoleOp):
    """Makes later geometric ops drop an object when too little of its box is left in view.

    Put it before the crops and warps that it should apply to. It adds the field `visible_share`,
    which those ops keep up to date.

    Args:
      share: The fraction of a box's area that must stay in view, from 0 to 1.
    """

    share: Probability

    def writes(self) -> Collection[str]:
        return [VISIBLE]

    def apply(self, example: Example, context: Context) -> Example:
        roles = require_boxes(self, example, context)
        key, *other_keys = roles
        if other_keys:
            raise ValueError(
                f'{self} follows one field of boxes, not "{key}" and "{other_keys[0]}".'
            )
        if all(isinstance(step, Op) and not step.may_move(key) for step in context.later_steps):
            raise ValueError(
                f"{self} acts on the geometry after it, and there is none. Put it earlier."
            )
        linked = tuple(dict.fromkeys([*roles[key].linked, VISIBLE]))
        state = context.state.with_role(key, dataclasses.replace(roles[key], linked=linked))
        context.state = state.update(key, min_visible=self.share)
        all_visible = tf.ones_like(fields.get(example, key)[..., 0], tf.float32)
        return {VISIBLE: all_visible, **example}  # Those of an earlier min_visible stay.


@built_in
@dataclasses.dataclass(frozen=True)
class PadObjects(RoleOp):
    """Pads the boxes and their linked fields to a fixed number of rows, for batching.

    It adds `objects_valid`, a bool for each row that is false for padding. If the example has no
    boxes, it pads the instance masks and keypoints. Later geometric ops keep the padding.

    Args:
      count: The number of rows.
      cut: Whether to leave out the objects beyond `count`. By default more objects are an error.
      fill: The value that pads the labels, meaning every linked vector of signed integers. Or a
        dict with a value for each field by its key. All other fields are padded with zeros.

    Example:
      >>> import tfext
      >>> coco = tfext.Coco("samples/coco/instances.json", "samples/coco/images")
      >>> spec = "decode|letterbox(64)|pad_objects(20, fill=-1)"
      >>> batch = next(iter(tfext.load(coco, preprocess=spec, batch_size=4)))
      >>> batch["boxes"].shape, batch["objects_valid"].shape
      (TensorShape([4, 20, 4]), TensorShape([4, 20]))
    """

    count: Annotated[int, Range(1, 2**20)]
    cut: Flag = False
    fill: Integer | tuple[tuple[str, object], ...] = 0

    def writes(self) -> Collection[str]:
        return [OBJECTS_VALID]

    def apply(self, example: Example, context: Context) -> Example:
        rows = require_object_rows(self, example, context)
        num_objects = self._count_objects(rows, context)
        if OBJECTS_VALID in example:  # They are padded already.
            num_objects = tf.math.count_nonzero(example[OBJECTS_VALID], -1, dtype=tf.int32)
        if not self.cut:
            most = tf.reduce_max(num_objects)
            advice = "Give it a larger count, or cut=True to leave out the rest."
            context.require(most <= self.count, f"{self}: there are ", most, f" objects. {advice}")
        fills = self._fills(rows, object_roles(example, context))
        for key, field in rows.items():
            context.state = context.state.update(key, object_fill=fills.get(key))
            example = fields.put(example, key, pad_rows(field, self.count, fills.get(key)))
        return {**example, OBJECTS_VALID: tf.sequence_mask(num_objects, self.count)}

    def _count_objects(self, rows: Example, context: Context) -> tf.Tensor:
        """Returns the number of rows, on which all fields must agree; in a clip, for each frame."""
        counts = {}
        for key, field in rows.items():
            is_clip = isinstance(field, tf.RaggedTensor)
            counts[key] = tf.cast(field.row_lengths(), tf.int32) if is_clip else tf.shape(field)[0]
        (first_key, first_count), *others = counts.items()
        for key, count in others:
            context.require(
                tf.reduce_all(tf.equal(first_count, count)),
                f'{self}: "{first_key}" has ',
                first_count,
                f' rows, but "{key}" ',
                count,
                ".",
            )
        return first_count

    def _fills(self, rows: Example, keys_with_roles: Collection[str]) -> dict:
        if isinstance(self.fill, tuple):  # A dict, as its pairs.
            for key, _ in self.fill:
                self.read(rows, key)
            return dict(self.fill)
        fills = {}
        for key, field in rows.items():
            is_vector = field.shape.rank == (2 if isinstance(field, tf.RaggedTensor) else 1)
            is_signed = field.dtype.is_integer and not field.dtype.is_unsigned
            if is_vector and is_signed and key not in keys_with_roles:
                fills[key] = self.fill
        return fills


def keys_named(keys: Iterable[str], names: Collection[str]) -> list[str]:
    """Returns the keys whose last part is one of `names`, as "objects/area" is for "area"."""
    return [key for key in keys if key.rpartition("/")[2] in names]


def are_crowds(rows: Example) -> tf.Tensor:
    """Returns whether each object is a crowd, or one False if none of these fields marks them."""
    keys = keys_named(rows, _CROWD_NAMES)
    return _is_marked(rows[keys[0]]) if keys else tf.constant(False)


def _is_marked(flags: Field) -> Field:
    return tf.cast(flags, tf.float32) > 0


def require_object_rows(op: Op, example: Example, context: Context) -> Example:
    """Returns the fields that have a row for each object. It is an error if there are none."""
    rows = object_rows(example, context)
    if not rows:
        raise ValueError(f"{op}: no field has the role Boxes, Masks or Keypoints. Use roles=.")
    return rows


def require_masks(op: Op, example: Example, context: Context) -> str:
    """Returns the key of the objects' decoded masks."""
    rows = object_rows(example, context)
    for key in context.roles_in(example, Masks):
        if isinstance(rows.get(key), tf.Tensor) and rows[key].shape.rank == 3:
            return key
    raise ValueError(f"{op} needs a decoded mask for each box. Give the source masks=True.")


def fit_to_masks(
    example: Example, masks_key: str, chosen: tf.Tensor | bool, context: Context
) -> Example:
    """Fits the `chosen` boxes to their masks, and drops those that are then too small."""
    for key, role in context.roles_in(example, Boxes).items():
        if masks_key in role.linked:
            return _fit_boxes(example, key, role, fields.get(example, masks_key), chosen, context)
    return example


def _fit_boxes(
    example: Example,
    key: str,
    role: Boxes,
    masks: tf.Tensor,
    chosen: tf.Tensor | bool,
    context: Context,
) -> Example:
    size = tf.shape(masks)[1:]
    fitted = from_corners(role, *_mask_bounds(tf.cast(masks, tf.bool)), size)
    old = tf.cast(box_rows(role, example, key, context)[key], tf.float32)
    boxes = context.unless_failed(lambda _: tf.where(tf.reshape(chosen, [-1, 1]), fitted, old))
    return role.settle(fields.put(example, key, boxes), key, View.whole(size), context)


def _mask_bounds(masks: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the top left and bottom right (y, x) of NxHxW bools. An empty mask gets zeros."""
    starts, ends = [], []
    for is_covered in (tf.reduce_any(masks, axis=2), tf.reduce_any(masks, axis=1)):
        positions = tf.range(tf.shape(is_covered)[1])
        end = tf.reduce_max(tf.where(is_covered, positions + 1, 0), axis=1)
        starts.append(tf.reduce_min(tf.where(is_covered, positions, end[:, None]), axis=1))
        ends.append(end)
    return tf.cast(tf.stack(starts, axis=1), tf.float32), tf.cast(
        tf.stack(ends, axis=1), tf.float32
    )


def require_boxes(op: Op, example: Example, context: Context) -> dict[str, Boxes]:
    """Returns the key and role of each field of boxes. It is an error if there is none."""
    roles = context.roles_in(example, Boxes)
    if not roles:
        raise ValueError(f"{op}: no field has the role Boxes. Use roles=.")
    return roles
