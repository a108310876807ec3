"""The roles of fields that hold coordinates: boxes and keypoints.

Coordinates are continuous: pixel (0, 0) covers [0, 1) along each axis. In a clip, where each frame
has its own number of objects, these fields are ragged, with a first axis of frames.
"""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import tensorflow as tf

from tfext.common import arguments
from tfext.engine import fields
from tfext.engine.context import Context
from tfext.engine.fields import Example, Field
from tfext.engine.roles import Masks, Role
from tfext.kernels.view import View

OBJECTS_VALID = "objects_valid"  # The key of the field that is false for rows of padding.
VISIBLE = "visible_share"  # The key of the fraction of each box that is still in view.
BOX_FORMATS = ("xyxy", "xywh", "yxyx", "cxcywh")

_MAX_NORMALIZED = 4  # A normalized box may stick out of its image, but not this far.


@dataclasses.dataclass(frozen=True)
class Boxes(Role):
    """Bounding boxes, of shape (objects, 4). They come out as float32.

    Each box is clipped to the image. After a warp, it is the box around its four corners. A box
    that is out of view, or has a side shorter than `min_size`, is dropped. Pixel (0, 0) covers the
    coordinates from 0 to 1 along each axis.

    Args:
      format: "xyxy", "xywh", "yxyx" or "cxcywh".
      normalized: Whether the coordinates are fractions of the image's sides, and not pixels.
      linked: The keys of fields, such as labels, with a row for each box. A dropped box takes its
        rows with it. The links that the source declares are kept.
      min_size: The shortest side that a box may have, in pixels.

    Example:
      >>> import numpy as np
      >>> import tfext
      >>> pp = tfext.pipeline("resize(20)", roles={"boxes": tfext.roles.Boxes("xyxy")})
      >>> example = {"image": np.zeros((10, 10, 3), np.uint8), "boxes": [[1.0, 2.0, 5.0, 6.0]]}
      >>> pp(example)["boxes"].numpy().tolist()
      [[2.0, 4.0, 10.0, 12.0]]
    """

    format: str
    normalized: bool = False
    linked: Sequence[str] = ()
    min_size: float = 1
    never_throws: ClassVar[bool] = True

    def __post_init__(self) -> None:
        arguments.one_of("format", self.format, BOX_FORMATS)
        arguments.boolean("normalized", self.normalized)
        arguments.number("min_size", self.min_size, 0)
        keys = [self.linked] if isinstance(self.linked, str) else self.linked
        linked = tuple(arguments.text("each of linked", key) for key in keys)
        object.__setattr__(self, "linked", linked)

    @property
    def linked_keys(self) -> tuple[str, ...]:
        return tuple(self.linked)

    def overriding(self, source_role: Role) -> Role:
        linked = dict.fromkeys([*source_role.linked_keys, *self.linked])
        return dataclasses.replace(self, linked=tuple(linked))

    def check(self, field: Field, subject: str, context: Context) -> None:
        values = tf.cast(_require_last_axis(field, (4,)), tf.float32)
        context.require(tf.reduce_all(tf.math.is_finite(values)), f"{subject} holds a NaN or inf.")
        if self.normalized:
            context.require(
                ~(tf.reduce_max(values) > _MAX_NORMALIZED),
                f"{subject} has pixels, and not fractions of 1. Leave out normalized=True.",
            )
        else:
            context.require(
                ~_look_normalized(values),
                f"{subject} has fractions of 1, and not pixels. Declare it with normalized=True.",
            )

    def prepare(self, example: Example, key: str, view: View, context: Context) -> Example:
        if not self._tracks_visibility(example):
            return example

        def still_visible(boxes: tf.Tensor, visible: tf.Tensor) -> tf.Tensor:
            return visible * view.visible_fractions(*to_corners(self, boxes, view.source_size))

        boxes = _require_last_axis(fields.get(example, key), (4,))
        visible = tf.ragged.map_flat_values(still_visible, boxes, example[VISIBLE])
        return {**example, VISIBLE: visible}

    def move(self, field: Field, view: View, context: Context) -> Field:
        def move_boxes(boxes: tf.Tensor) -> tf.Tensor:
            low, high = view.move_boxes(*to_corners(self, boxes, view.source_size))
            return from_corners(self, low, high, view.size)

        return tf.ragged.map_flat_values(move_boxes, _require_last_axis(field, (4,)))

    def settle(self, example: Example, key: str, view: View, context: Context) -> Example:
        boxes = fields.get(example, key)
        if isinstance(boxes, tf.Tensor) and boxes.shape.rank != 2 and OBJECTS_VALID not in example:
            return example  # A single box, or a dense clip: there are no rows that could go.

        def is_large_enough(boxes: tf.Tensor) -> tf.Tensor:
            low, high = to_corners(self, boxes, view.size)
            return tf.reduce_all(high - low >= self.min_size - 1e-3, axis=-1)

        keep = tf.ragged.map_flat_values(is_large_enough, boxes)
        if self._tracks_visibility(example):
            keep &= example[VISIBLE] >= context.state[key].min_visible - 1e-6
        return keep_objects(self, keep, example, key, context)

    def _tracks_visibility(self, example: Example) -> bool:
        return VISIBLE in self.linked and VISIBLE in example


@dataclasses.dataclass(frozen=True)
class Keypoints(Role):
    """Keypoints, of shape (..., points, 2) for (x, y), or (..., points, 3) with a visibility.

    They come out as float32. A point that leaves the image gets the visibility 0.

    Args:
      flip_pairs: The pairs of points, such as the two eyes, that a flip swaps. None if they are not
        known, in which case a flip is an error.
      partners: For objects with different skeletons, the key of a field of shape (..., points). It
        holds the index of the point that each one swaps with, or -1 where that is not known.
    """

    flip_pairs: Sequence[tuple[int, int]] | None = ()
    partners: str | None = None
    never_throws: ClassVar[bool] = True
    has_row_per_object: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.flip_pairs is None:
            return
        pairs = tuple(
            tuple(arguments.integer("flip_pairs", point, 0) for point in pair)
            for pair in self.flip_pairs
        )
        if any(len(pair) != 2 for pair in pairs) or len(np.unique(pairs)) < np.size(pairs):
            raise ValueError(
                f"flip_pairs must be pairs of different points, not {self.flip_pairs}."
            )
        object.__setattr__(self, "flip_pairs", pairs)

    def check(self, field: Field, subject: str, context: Context) -> None:
        xy = tf.cast(_require_last_axis(field, (2, 3))[..., :2], tf.float32)
        context.require(
            ~_look_normalized(xy),
            f"{subject} has fractions of 1, and not pixels. Multiply it by the image's size.",
        )

    def move(self, field: Field, view: View, context: Context) -> Field:
        def move_points(points: tf.Tensor) -> tf.Tensor:
            yx, visibility = points[..., 1::-1], points[..., 2:]
            visibility = tf.where(view.contains(yx)[..., None], visibility, 0)
            points = tf.concat([view.points(yx)[..., ::-1], visibility], axis=-1)
            return self._swap_pairs(points, view) if self.flip_pairs else points

        field = tf.cast(_require_last_axis(field, (2, 3)), tf.float32)
        return tf.ragged.map_flat_values(move_points, field)

    def settle(self, example: Example, key: str, view: View, context: Context) -> Example:
        if not view.flip_flags:
            return example
        points = fields.get(example, key)
        unknown = (
            f'It is not known which of "{key}" a flip swaps. Give flip_pairs=, or () for none.'
        )
        if self.flip_pairs is None:
            context.require(~view.is_reflection() | (tf.size(points) == 0), unknown)
        if self.partners is None:
            return example
        partners = fields.get(example, self.partners)
        if partners is None:
            raise ValueError(f'needs "{self.partners}" to be flipped. Drop that afterwards.')
        context.require(~view.is_reflection() | tf.reduce_all(partners >= 0), unknown)

        def swap(points: tf.Tensor, partners: tf.Tensor) -> tf.Tensor:
            swapped = tf.gather(points, tf.maximum(partners, 0), batch_dims=points.shape.rank - 2)
            return tf.where(view.is_reflection(), swapped, points)

        return fields.put(example, key, tf.ragged.map_flat_values(swap, points, partners))

    def _swap_pairs(self, points: tf.Tensor, view: View) -> tf.Tensor:
        if points.shape.rank == 2 and points.shape[0] == 0:
            return points
        pairs = np.array(self.flip_pairs)
        if points.shape.rank < 2 or (points.shape[-2] or 0) <= pairs.max():
            raise ValueError(f"has shape {points.shape}, without the points of {self.flip_pairs}.")
        order = np.arange(points.shape[-2])
        order[pairs] = pairs[:, ::-1]
        return tf.where(view.is_reflection(), tf.gather(points, order, axis=-2), points)


def to_corners(role: Boxes, boxes: tf.Tensor, size: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the top left and bottom right (y, x) of each box, in pixels of an image of `size`."""
    boxes, columns = tf.cast(boxes, tf.float32), _yx_columns(role)
    low, high = tf.gather(boxes, columns[:2], axis=-1), tf.gather(boxes, columns[2:], axis=-1)
    if role.format == "cxcywh":
        low -= high / 2
    if role.format in ("xywh", "cxcywh"):
        high += low
    if role.normalized:
        return low * tf.cast(size, tf.float32), high * tf.cast(size, tf.float32)
    return low, high


def from_corners(role: Boxes, low: tf.Tensor, high: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """The inverse of `to_corners`."""
    first, second = low, high
    if role.normalized:
        first, second = low / tf.cast(size, tf.float32), high / tf.cast(size, tf.float32)
    if role.format in ("xywh", "cxcywh"):
        second -= first
    if role.format == "cxcywh":
        first += second / 2
    return tf.gather(tf.concat([first, second], axis=-1), _yx_columns(role), axis=-1)


def box_rows(role: Boxes, example: Example, key: str, context: Context) -> Example:
    """Returns the boxes at `key` and the fields linked to them, which must have as many rows."""
    boxes = fields.get(example, key)
    rows = {key: boxes}
    for linked_key in role.linked:
        field = fields.get(example, linked_key)
        if field is None:
            continue
        if not field.shape.rank:
            raise ValueError(f'is linked to "{linked_key}", which has no row for each box.')
        num_boxes, num_rows = _count_rows(boxes, boxes), _count_rows(field, boxes)
        context.require(
            tf.equal(num_boxes, num_rows),
            f'"{key}" has ',
            num_boxes,
            f' boxes, but "{linked_key}" has ',
            num_rows,
            " rows.",
        )
        rows[linked_key] = field
    return rows


def keep_objects(role: Boxes, keep: Field, example: Example, key: str, context: Context) -> Example:
    """Drops the boxes at `key` for which `keep` is false, with their rows of the linked fields.

    Objects that were padded are padded again, to the same number.
    """
    rows, valid = box_rows(role, example, key, context), example.get(OBJECTS_VALID)

    def filter_rows(_: Context) -> Example:
        if valid is not None:
            return {
                row_key: pad_rows(
                    tf.ragged.boolean_mask(field, keep & valid),
                    valid.shape[-1],
                    context.state[row_key].object_fill,
                )
                for row_key, field in {**rows, OBJECTS_VALID: valid}.items()
            }
        if isinstance(keep, tf.RaggedTensor):
            return {row_key: tf.ragged.boolean_mask(field, keep) for row_key, field in rows.items()}
        indices = tf.reshape(tf.where(keep), [-1])
        return {row_key: tf.gather(field, indices) for row_key, field in rows.items()}

    return fields.updated(example, context.unless_failed(filter_rows))


def object_roles(example: Example, context: Context) -> dict[str, Role]:
    """Returns the roles that define the objects: the boxes, or else masks and keypoints."""
    return {**context.roles_in(example, Boxes)} or context.roles_in(example, Masks | Keypoints)


def object_rows(example: Example, context: Context) -> Example:
    """Returns all fields that have a row for each object."""
    keys: list[str] = []
    for key, role in object_roles(example, context).items():
        keys += [key, *role.linked_keys]
    return {key: fields.get(example, key) for key in keys if fields.has(example, key)}


def pad_rows(rows: Field, count: int, fill: float | str | None = None) -> tf.Tensor:
    """Pads or cuts to `count` rows; in a clip, for each frame. The default fill is zero."""
    value = tf.zeros([], rows.dtype) if fill is None else tf.constant(fill, rows.dtype)
    if isinstance(rows, tf.RaggedTensor):
        return rows.to_tensor(value, shape=[rows.shape[0], count, *rows.shape[2:]])
    kept = rows[:count]
    margins = [[0, count - tf.shape(kept)[0]]] + [[0, 0] for _ in rows.shape[1:]]
    return tf.ensure_shape(tf.pad(kept, margins, constant_values=value), [count, *rows.shape[1:]])


def _yx_columns(role: Boxes) -> np.ndarray:
    """The columns that put y before x. Gathering them again restores the order."""
    return np.array([0, 1, 2, 3] if role.format == "yxyx" else [1, 0, 3, 2])


def _look_normalized(coordinates: Field) -> tf.Tensor:
    """Whether all coordinates lie within the first pixel, which no real object does."""
    has_fractions = tf.reduce_any(tf.not_equal(coordinates, tf.round(coordinates)))
    return has_fractions & (tf.reduce_max(coordinates) <= 1.05)


def _require_last_axis(field: Field, lengths: tuple[int, ...]) -> Field:
    """Returns the field, whose last axis must have one of these lengths, or be an empty list."""
    if field.shape == [0]:
        return tf.zeros([0, lengths[0]])
    if field.dtype == tf.string or not field.shape.rank or field.shape[-1] not in lengths:
        wanted = " or ".join(map(str, lengths))
        raise ValueError(f"is {field.dtype.name} {field.shape}, but needs a last axis of {wanted}.")
    return field


def _count_rows(field: Field, boxes: Field) -> tf.Tensor:
    """Counts a field's rows of objects; in a clip, over all frames."""
    in_clip = isinstance(boxes, tf.RaggedTensor) and isinstance(field, tf.RaggedTensor)
    return tf.cast(tf.shape(field.values if in_clip else field)[0], tf.int32)
