"""Ops on boxes alone: their format, their fit, and which of them stay."""

import dataclasses
from collections.abc import Collection
from typing import Any

import tensorflow as tf

from tfext.common import arguments
from tfext.engine import fields
from tfext.engine.context import Context
from tfext.engine.fields import Example
from tfext.engine.objects import OBJECTS_VALID, VISIBLE, Boxes, object_rows
from tfext.engine.op import Op, built_in
from tfext.engine.roles import Image, Mask, Masks
from tfext.kernels.view import View


@dataclasses.dataclass(frozen=True)
class _OnBoxes(Op):
    def reads(self) -> Collection[str]:
        return ()

    def writes(self) -> Collection[str]:
        return ()

    def boxes_in(self, example: Example, context: Context) -> dict[str, Boxes]:
        if not (roles := context.roles_in(example, Boxes)):
            raise ValueError(f"{self}: no field has the role Boxes. Use roles=.")
        return roles


@built_in
@dataclasses.dataclass(frozen=True)
class ConvertBoxes(_OnBoxes):
    """To "xyxy", "xywh", "yxyx" or "cxcywh", in pixels or in shares of the image's sides."""

    format: str
    normalized: bool = False

    def check(self) -> None:
        Boxes(self.format, self.normalized)

    def apply(self, example: Example, context: Context) -> Example:
        for key, old in self.boxes_in(example, context).items():
            new = dataclasses.replace(old, format=self.format, normalized=self.normalized)
            size = self._size(example, context) if old.normalized or new.normalized else None
            if key not in context.scene.moved:
                old.check(fields.get(example, key), f'{self}: "{key}"', context)
            example = fields.put(example, key, self._converted(example, key, old, new, size))
            context.scene = context.scene.with_roles({key: new})
        return example

    def _converted(self, example: Example, key: str, old: Boxes, new: Boxes, size: Any) -> Any:
        given, valid = fields.get(example, key), example.get(OBJECTS_VALID)
        boxes = tf.ragged.map_flat_values(
            lambda b: new.of_corners(*old.corners(b, size), size), given
        )
        return (
            boxes
            if valid is None
            else tf.where(valid[..., None], boxes, tf.cast(given, tf.float32))
        )

    def _size(self, example: Example, context: Context) -> tf.Tensor:
        for key, role in context.roles_in(example, Image | Mask).items():
            if fields.get(example, key).dtype != tf.string:
                return role.size(fields.get(example, key))
        raise ValueError(
            f"{self} needs the image's size. Put it after decode, and before any layout."
        )


@built_in
@dataclasses.dataclass(frozen=True)
class FitBoxes(_OnBoxes):
    """Makes each box that of its mask, as it should be after a warp. An empty mask drops it."""

    def apply(self, example: Example, context: Context) -> Example:
        self.boxes_in(example, context)
        return refitted(example, masks_of(self, example, context), True, context)


@built_in
@dataclasses.dataclass(frozen=True)
class DropObjects(_OnBoxes):
    """Drops the objects for which a linked field, such as "difficult", is true or above 0."""

    key: str = "is_crowd"

    def check(self) -> None:
        arguments.text("key", self.key)

    def reads(self) -> Collection[str]:
        return [self.key]

    def apply(self, example: Example, context: Context) -> Example:
        kept = ~(tf.cast(self.read(example, self.key), tf.float32) > 0)
        for key, role in self.boxes_in(example, context).items():
            if (
                self.key in role.linked
                and kept.shape.rank + 1 == fields.get(example, key).shape.rank
            ):
                return role.keeping(kept, example, key, context)
        raise ValueError(f'{self}: "{self.key}" is no value of each box, in the boxes\' linked=.')


@built_in
@dataclasses.dataclass(frozen=True)
class MinVisible(_OnBoxes):
    """Has the ops after it drop an object once less than `share` of its box is left in view.

    It adds `visible_share`, which they keep up to date.
    """

    share: float

    def check(self) -> None:
        arguments.number("share", self.share, 0, 1)

    def writes(self) -> Collection[str]:
        return [VISIBLE]

    def apply(self, example: Example, context: Context) -> Example:
        (key, role), *others = self.boxes_in(example, context).items()
        if others:
            raise ValueError(
                f'{self} follows one field of boxes, not "{key}" and "{others[0][0]}".'
            )
        if not any(not isinstance(s, Op) or s.may_move(key) for s in context.scene.later):
            raise ValueError(
                f"{self} acts on the geometry after it, and there is none. Put it earlier."
            )
        linked = tuple(dict.fromkeys([*role.linked, VISIBLE]))
        scene = context.scene.with_roles({key: dataclasses.replace(role, linked=linked)})
        context.scene = scene.replace(min_visible=self.share)
        return {VISIBLE: tf.ones_like(fields.get(example, key)[..., 0], tf.float32), **example}


def masks_of(op: Op, example: Example, context: Context) -> str:
    """The key of the objects' masks."""
    rows = object_rows(example, context)
    for key in context.roles_in(example, Masks):
        if key in rows and isinstance(rows[key], tf.Tensor) and rows[key].shape.rank == 3:
            return key
    raise ValueError(f"{op} needs a decoded mask for each box. Give the source masks=True.")


def refitted(example: Example, masks_key: str, chosen: Any, context: Context) -> Example:
    """With the `chosen` boxes fitted to their masks, and without those that then are too small."""
    masks = tf.cast(fields.get(example, masks_key), tf.bool)
    size, starts, ends = tf.shape(masks)[1:], [], []
    for axis in (0, 1):
        places, is_seen = tf.range(size[axis]), tf.reduce_any(masks, 2 - axis)
        ends.append(tf.reduce_max(tf.where(is_seen, places + 1, 0), 1))
        starts.append(tf.reduce_min(tf.where(is_seen, places, ends[-1][:, None]), 1))
    low, high = (tf.cast(tf.stack(each, axis=1), tf.float32) for each in (starts, ends))
    linking = (
        (k, role)
        for k, role in context.roles_in(example, Boxes).items()
        if masks_key in role.linked
    )
    if (found := next(linking, None)) is None:
        return example
    key, role = found
    old, new = (
        tf.cast(role.rows(example, key, context)[key], tf.float32),
        role.of_corners(low, high, size),
    )
    fitted = context.unless_failed(lambda _: tf.where(tf.reshape(chosen, [-1, 1]), new, old))
    return role.settle(fields.put(example, key, fitted), key, View.whole(size), context)
