"""The roles of fields that hold coordinates. Pixel (0, 0) covers [0, 1) along each axis."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from tfext.common import arguments
from tfext.engine import fields
from tfext.engine.checks import Checks
from tfext.engine.fields import Example
from tfext.engine.roles import Masks, Role
from tfext.kernels.view import View

OBJECTS_VALID = "objects_valid"  # The key of what tells objects from their padding.
VISIBLE = "visible_share"  # The key of how much of each box the geometry has left in view.
_FORMATS = ("xyxy", "xywh", "yxyx", "cxcywh")


@dataclasses.dataclass(frozen=True)
class Boxes(Role):
    """Nx4, as float32. A box is clipped, and dropped once a side is below `min_size` pixels.

    Attributes:
      format: "xyxy", "xywh", "yxyx" or "cxcywh".
      normalized: Whether they are shares of the image's sides, and not pixels.
      linked: The keys of fields with a row for each box, which is dropped with it.
    """

    format: str
    normalized: bool = False
    linked: Sequence[str] = ()
    min_size: float = 1
    never_throws: ClassVar[bool] = True

    def __post_init__(self) -> None:
        arguments.one_of("format", self.format, _FORMATS)
        arguments.boolean("normalized", self.normalized)
        arguments.number("min_size", self.min_size, 0)
        keys = [self.linked] if isinstance(self.linked, str) else self.linked
        object.__setattr__(self, "linked", tuple(arguments.text("each of linked", k) for k in keys))

    @property
    def companions(self) -> tuple[str, ...]:
        return tuple(self.linked)

    def over(self, other: Role) -> Role:
        return dataclasses.replace(
            self, linked=tuple(dict.fromkeys([*other.companions, *self.linked]))
        )

    def check(self, field: Any, subject: str, context: Checks) -> None:
        values = tf.cast(_with_last_axis(field, (4,)), tf.float32)
        context.require(tf.reduce_all(tf.math.is_finite(values)), f"{subject} holds a NaN or inf.")
        if self.normalized:
            problem = "has pixels, and not shares of 1. Leave out normalized=True."
            context.require(~(tf.reduce_max(values) > 4), f"{subject} {problem}")
        else:
            problem = "has shares of 1, and not pixels. Declare it with normalized=True."
            context.require(~_are_shares(values), f"{subject} {problem}")

    def corners(self, boxes: tf.Tensor, size: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """The low and the high (y, x) of each, in pixels of an image of this size."""
        boxes = tf.cast(boxes, tf.float32)
        first, second = (tf.gather(boxes, pair, axis=-1) for pair in self._order.reshape(2, 2))
        if self.format.endswith("wh"):
            first -= second / 2 * (self.format == "cxcywh")
            second += first
        if self.normalized:
            return first * tf.cast(size, tf.float32), second * tf.cast(size, tf.float32)
        return first, second

    def of_corners(self, low: tf.Tensor, high: tf.Tensor, size: Any) -> tf.Tensor:
        """The reverse of `corners`."""
        first, second = low, high
        if self.normalized:
            first, second = low / tf.cast(size, tf.float32), high / tf.cast(size, tf.float32)
        if self.format.endswith("wh"):
            second -= first
            first += second / 2 * (self.format == "cxcywh")
        return tf.gather(tf.concat([first, second], axis=-1), self._order, axis=-1)

    @property
    def _order(self) -> np.ndarray:
        """From its own order to y before x, and back."""
        return np.array([0, 1, 2, 3] if self.format == "yxyx" else [1, 0, 3, 2])

    def prepare(self, example: Example, key: str, view: View, context: Checks) -> Example:
        if VISIBLE not in self.linked or VISIBLE not in example:
            return example

        def left(boxes: tf.Tensor, shares: tf.Tensor) -> tf.Tensor:
            return shares * view.visible_fractions(*self.corners(boxes, view.source_size))

        boxes = _with_last_axis(fields.get(example, key), (4,))
        return {**example, VISIBLE: tf.ragged.map_flat_values(left, boxes, example[VISIBLE])}

    def move(self, field: Any, view: View, context: Checks) -> Any:
        def moved(boxes: tf.Tensor) -> tf.Tensor:
            return self.of_corners(*view.boxes(*self.corners(boxes, view.source_size)), view.size)

        return tf.ragged.map_flat_values(moved, _with_last_axis(field, (4,)))

    def settle(self, example: Example, key: str, view: View, context: Any) -> Example:
        boxes = fields.get(example, key)
        if isinstance(boxes, tf.Tensor) and boxes.shape.rank != 2 and OBJECTS_VALID not in example:
            return example  # There are no rows to drop.

        def is_large(boxes: tf.Tensor) -> tf.Tensor:
            low, high = self.corners(boxes, view.size)
            return tf.reduce_all(high - low >= self.min_size - 1e-3, axis=-1)

        kept = tf.ragged.map_flat_values(is_large, boxes)
        if VISIBLE in self.linked and VISIBLE in example:
            kept &= example[VISIBLE] >= context.scene.min_visible - 1e-6
        return self.keeping(kept, example, key, context)

    def rows(self, example: Example, key: str, context: Checks) -> Example:
        """The boxes at `key` and the fields that are linked to them, which must be as long."""
        rows = {k: v for k in (key, *self.linked) if (v := fields.get(example, k)) is not None}
        for other, field in list(rows.items())[1:]:
            if not field.shape.rank:
                raise ValueError(f'is linked to "{other}", which has no row for each box.')
            counts = _count(rows[key], rows[key]), _count(field, rows[key])
            message = f'"{key}" has ', counts[0], f' boxes, but "{other}" has ', counts[1], " rows."
            context.require(tf.equal(*counts), *message)
        return rows

    def keeping(self, kept: Any, example: Example, key: str, context: Any) -> Example:
        """With those of the `rows` alone that are `kept`. Padded ones stay padded."""
        rows, valid = self.rows(example, key, context), example.get(OBJECTS_VALID)

        def remaining(_: Checks) -> Example:
            if valid is None and isinstance(kept, tf.Tensor):
                places = tf.reshape(tf.where(kept), [-1])
                return {k: tf.gather(field, places) for k, field in rows.items()}
            if valid is None:
                return {k: tf.ragged.boolean_mask(field, kept) for k, field in rows.items()}
            fills = context.scene.object_fills
            return {
                k: padded(
                    tf.ragged.boolean_mask(field, kept & valid), valid.shape[-1], fills.get(k)
                )
                for k, field in (rows | {OBJECTS_VALID: valid}).items()
            }

        return fields.updated(example, context.unless_failed(remaining))


@dataclasses.dataclass(frozen=True)
class Keypoints(Role):
    """...xKx2 of (x, y) or ...xKx3 of (x, y, visible), as float32.

    A point that leaves the image is no longer visible.

    Attributes:
      flip_pairs: The points that a mirror swaps. None if they are not known: it is then refused.
      partners: For objects of several skeletons, the key of a field ...xK with the point that each
        swaps with, or -1 where that is not known.
    """

    flip_pairs: Sequence[tuple[int, int]] | None = ()
    partners: str | None = None
    never_throws: ClassVar[bool] = True
    is_of_objects: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.flip_pairs is None:
            return
        pairs = tuple(
            tuple(arguments.integer("flip_pairs", k, 0) for k in p) for p in self.flip_pairs
        )
        if any(len(pair) != 2 for pair in pairs) or len(np.unique(pairs)) < np.size(pairs):
            raise ValueError(
                f"flip_pairs must be pairs of different points, not {self.flip_pairs}."
            )
        object.__setattr__(self, "flip_pairs", pairs)

    def check(self, field: Any, subject: str, context: Checks) -> None:
        places = tf.cast(_with_last_axis(field, (2, 3))[..., :2], tf.float32)
        problem = "has shares of 1, and not pixels. Multiply it by the image's size."
        context.require(~_are_shares(places), f"{subject} {problem}")

    def move(self, field: Any, view: View, context: Checks) -> Any:
        def moved(points: tf.Tensor) -> tf.Tensor:
            places, visible = points[..., 1::-1], points[..., 2:]
            visible = tf.where(view.sees(places)[..., None], visible, 0)
            points = tf.concat([view.points(places)[..., ::-1], visible], axis=-1)
            return self._swapped(points, view) if self.flip_pairs else points

        field = tf.cast(_with_last_axis(field, (2, 3)), tf.float32)
        return tf.ragged.map_flat_values(moved, field)

    def settle(self, example: Example, key: str, view: View, context: Checks) -> Example:
        points = fields.get(example, key)
        if not view.flips:
            return example
        unknown = (
            f'It is not known which of "{key}" a mirror swaps. Give flip_pairs=, or () for none.'
        )
        if self.flip_pairs is None:
            context.require(~view.mirrors() | (tf.size(points) == 0), unknown)
        if self.partners is None:
            return example
        if (partners := fields.get(example, self.partners)) is None:
            raise ValueError(f'needs "{self.partners}" to be mirrored. Drop that afterwards.')
        context.require(~view.mirrors() | tf.reduce_all(partners >= 0), unknown)

        def swapped(points: tf.Tensor, partners: tf.Tensor) -> tf.Tensor:
            chosen = tf.gather(points, tf.maximum(partners, 0), batch_dims=points.shape.rank - 2)
            return tf.where(view.mirrors(), chosen, points)

        return fields.put(example, key, tf.ragged.map_flat_values(swapped, points, partners))

    def _swapped(self, points: tf.Tensor, view: View) -> tf.Tensor:
        pairs = np.array(self.flip_pairs)
        if points.shape.rank < 2 or (points.shape[-2] or 0) <= pairs.max():
            if points.shape.rank == 2 and points.shape[0] == 0:
                return points
            raise ValueError(f"has shape {points.shape}, without the points of {self.flip_pairs}.")
        order = np.arange(points.shape[-2])
        order[pairs] = pairs[:, ::-1]
        return tf.where(view.mirrors(), tf.gather(points, order, axis=-2), points)


def object_rows(example: Example, context: Any) -> Example:
    """The fields with a row for each object: by the boxes' links, or else masks and keypoints."""
    roles = context.roles_in(example, Boxes) or context.roles_in(example, Masks | Keypoints)
    keys = [key for own, role in roles.items() for key in (own, *role.companions)]
    return {key: field for key in keys if (field := fields.get(example, key)) is not None}


def padded(rows: tf.Tensor | tf.RaggedTensor, count: int, fill: Any = None) -> tf.Tensor:
    """With so many rows; in a clip, where they are ragged, for each frame."""
    fill = tf.zeros([], rows.dtype) if fill is None else tf.constant(fill, rows.dtype)
    if isinstance(rows, tf.RaggedTensor):
        return rows.to_tensor(fill, shape=[rows.shape[0], count, *rows.shape[2:]])
    kept = rows[:count]
    margins = [[0, count - tf.shape(kept)[0]], *[[0, 0]] * (rows.shape.rank - 1)]
    return tf.ensure_shape(tf.pad(kept, margins, constant_values=fill), [count, *rows.shape[1:]])


def _are_shares(coordinates: Any) -> tf.Tensor:
    """Whether all lie within the first pixel, which no real object does."""
    has_fractions = tf.reduce_any(coordinates != tf.round(coordinates))
    return has_fractions & (tf.reduce_max(coordinates) <= 1.05)


def _with_last_axis(field: Any, lengths: tuple[int, ...]) -> Any:
    """An empty list stands for no objects."""
    if field.shape == [0]:
        return tf.zeros([0, lengths[0]])
    if field.dtype == tf.string or not field.shape.rank or field.shape[-1] not in lengths:
        wanted = " or ".join(map(str, lengths))
        raise ValueError(f"is {field.dtype.name} {field.shape}, but needs a last axis of {wanted}.")
    return field


def _count(rows: Any, boxes: Any) -> tf.Tensor:
    """In a clip, where the boxes are ragged, it is over all frames."""
    in_clip = isinstance(boxes, tf.RaggedTensor) and isinstance(rows, tf.RaggedTensor)
    return tf.cast(tf.shape(rows.values if in_clip else rows)[0], tf.int32)
