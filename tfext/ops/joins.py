"""Mosaic, copy-paste, and a mixup that keeps objects. Each joins examples of one batch."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from tfext.common import arguments
from tfext.engine import fields, passes, seeds
from tfext.engine.context import Context
from tfext.engine.fields import Example
from tfext.engine.joining import JoiningOp
from tfext.engine.lazy_image import holds
from tfext.engine.objects import VISIBLE, Keypoints, object_rows
from tfext.engine.op import Op, built_in
from tfext.engine.passes import GeometricOp
from tfext.engine.roles import Flow, Image, Mask, Masks, Role
from tfext.kernels.canvas import Canvas
from tfext.kernels.view import View
from tfext.ops import boxes
from tfext.ops.geometry import Size, sides
from tfext.ops.panoptic import PANOPTIC


@dataclasses.dataclass(frozen=True)
class _Join(JoiningOp):
    def prepare(self, example: Example, context: Context) -> Example:
        if PANOPTIC in context.roles_in(example, Mask):
            raise ValueError(f'{self} would mix up the instances of "{PANOPTIC}". Drop that first.')
        return super().prepare(example, context)

    def size_of(self, example: Example, context: Context) -> tf.Tensor:
        key, role = next(iter(context.roles_in(example, Image | Mask).items()))
        return role.size(fields.get(example, key))

    def one_size(self, examples: Sequence[Example], context: Context) -> tf.Tensor:
        own, other = (self.size_of(example, context) for example in examples)
        context.require(
            tf.reduce_all(tf.equal(own, other)),
            *(f"{self}: it is ", own, ", but its partner ", other),
            ". Resize, crop or pad them to one size first.",
        )
        return own


@built_in
@dataclasses.dataclass(frozen=True)
class Mosaic(_Join):
    """Lays four examples, as large as they are, around a point of a canvas of `size`.

    The point lies in the middle half of each axis. Other fields are the top left example's.
    """

    size: Size
    pad_value: float | tuple[float, ...] = 0
    count: ClassVar[int] = 4

    def check(self) -> None:
        super().check()
        sides("size", self.size)
        arguments.channelwise("pad_value", self.pad_value)

    def stands_for(self) -> tuple[Op, ...]:
        return _Quarters(self.size, self.pad_value), _Frame(self.size)

    def runs_as(self, native: bool) -> str:
        return "joins four examples, and leaves the drawing to the next pass"


@dataclasses.dataclass(frozen=True)
class _Quarters(Mosaic):
    """Around the middle of a canvas that holds them whole. A `_Frame` must follow, to draw it."""

    never_throws: ClassVar[bool] = True

    def __str__(self) -> str:
        return str(Mosaic(self.size, self.pad_value))

    def stands_for(self) -> tuple[Op, ...]:
        return (self,)

    def prepare(self, example: Example, context: Context) -> Example:
        """What sticks out of an image is cut off, since it would lie on the next one."""
        places = self._places(example, context)
        unmoved = [
            (key, key, role) for key, role in places.items() if key not in context.scene.moved
        ]
        for key in places.keys() - object_rows(example, context).keys():
            raise ValueError(f'{self} cannot join "{key}", which has no row for each box.')
        example = super().prepare(example, context)
        return passes.move(
            self, unmoved, View.whole(self.size_of(example, context)), example, context
        )

    def join(self, examples: Sequence[Example], context: Context) -> Example:
        sizes = [self.size_of(example, context) for example in examples]
        reach = tf.maximum(tf.reduce_max(sizes, axis=0), sides("size", self.size))
        corners, side = reach - tf.stack(sizes) * [[1, 1], [1, 0], [0, 1], [0, 0]], 2 * reach
        canvases = {
            key: self._canvas(
                key, role, [fields.get(each, key) for each in examples], corners, side
            )
            for key, role in context.roles_in(examples[0], Image | Mask).items()
        }

        def placed(example: Example, size: tf.Tensor, start: tf.Tensor) -> Example:
            view, roles = View(side, size, start, side), self._places(example, context)
            moved = {
                k: role.move(fields.get(example, k), view, context) for k, role in roles.items()
            }
            return functools.reduce(fields.without, canvases, fields.updated(example, moved))

        each = list(map(placed, examples, sizes, tf.unstack(-corners)))
        return fields.updated(self.with_all_objects(each, context), canvases)

    def _places(self, example: Example, context: Context) -> dict[str, Role]:
        """The roles of the fields that hold coordinates."""
        roles = context.roles_in(example).items()
        return {k: r for k, r in roles if not isinstance(r, Image | Mask) and type(r) is not Role}

    def _canvas(self, key: str, role: Any, parts: list[Any], corners: Any, size: Any) -> Canvas:
        fill, first = role.fill if isinstance(role, Mask) else self.pad_value, parts[0]
        if not holds(first.dtype, fill) or np.size(fill) not in (1, first.shape[-1]):
            raise ValueError(
                f'{self}: "{key}" is {first.dtype.name} {first.shape}, which {fill} cannot pad.'
            )
        return Canvas(parts, corners, size, fill, stacks=isinstance(role, Masks))


@dataclasses.dataclass(frozen=True)
class _Frame(GeometricOp):
    """The crop that leaves the canvas's middle within the middle half of each of its own axes."""

    size: Size
    never_throws: ClassVar[bool] = True
    frames_canvases: ClassVar[bool] = True

    def __str__(self) -> str:
        return "the mosaic's frame"

    def move(self, view: View, context: Context) -> View:
        size = np.array(sides("size", self.size), np.int32)
        first, last = -(-size // 4), 3 * size // 4
        point = first + seeds.below(context.draw_seed(), np.maximum(last - first, 0) + 1)
        return view.crop(view.size // 2 - point, size)


@built_in
@dataclasses.dataclass(frozen=True)
class CopyPaste(_Join):
    """Pastes some of a partner's objects by their masks, each where it lies (Ghiasi et al., 2021).

    It takes from one to all of them, but no crowd. An object that is partly covered gets the box of
    what is left, and one that is hidden is dropped. Both images must be of one size.
    """

    p: float = 0.5

    def prepare(self, example: Example, context: Context) -> Example:
        boxes.masks_of(self, example, context)
        for key in context.roles_in(example, Flow):
            raise ValueError(f'{self} cannot paste "{key}", whose vectors lead to another image.')
        return super().prepare(example, context)

    def join(self, examples: Sequence[Example], context: Context) -> Example:
        self.one_size(examples, context)
        return context.unless_failed(lambda inner: self._pasted(examples[0], examples[1], inner))

    def _pasted(self, own: Example, other: Example, context: Context) -> Example:
        key, rows = boxes.masks_of(self, own, context), object_rows(other, context)
        is_fit = tf.math.reduce_any(tf.cast(rows[key], tf.bool), [1, 2])
        fit = tf.where(is_fit & ~tf.cast(rows.get("is_crowd", False), tf.bool))[:, 0]
        order = tf.argsort(tf.random.stateless_uniform(tf.shape(fit), context.draw_seed()))
        count = 1 + seeds.below(context.draw_seed()[0], tf.maximum(tf.size(fit), 1))
        chosen = tf.gather(fit, tf.sort(order[:count]))
        other = fields.updated(other, {k: tf.gather(field, chosen) for k, field in rows.items()})
        cover = tf.reduce_any(tf.cast(fields.get(other, key), tf.bool), axis=0)

        own = self._covered(own, key, cover, context)
        for name, role in context.roles_in(own, Image | Mask).items():
            if not role.is_of_objects:
                above, below = fields.get(other, name), fields.get(own, name)
                where = cover if below.shape.rank == 2 else cover[..., None]
                own = fields.put(
                    own, name, tf.ensure_shape(tf.where(where, above, below), below.shape)
                )
        return self.with_all_objects([own, other], context)

    def _covered(self, example: Example, key: str, cover: tf.Tensor, context: Context) -> Example:
        whole = fields.get(example, key)
        left = tf.ensure_shape(tf.where(cover, tf.zeros([], whole.dtype), whole), whole.shape)
        before, after = (tf.math.count_nonzero(m, [1, 2], dtype=tf.int32) for m in (whole, left))
        changes = {key: left}
        if VISIBLE in example:
            changes[VISIBLE] = example[VISIBLE] * tf.where(
                after < before, tf.cast(after / before, tf.float32), 1
            )
        for name in context.roles_in(example, Keypoints):
            points = tf.cast(fields.get(example, name), tf.float32)
            places = tf.clip_by_value(tf.cast(points[..., 1::-1], tf.int32), 0, tf.shape(cover) - 1)
            visible = tf.where(tf.gather_nd(cover, places)[..., None], 0.0, points[..., 2:])
            changes[name] = tf.cast(
                tf.concat([points[..., :2], visible], -1), fields.get(example, name).dtype
            )
        return boxes.refitted(fields.updated(example, changes), key, after < before, context)


@built_in
@dataclasses.dataclass(frozen=True)
class MixupObjects(_Join):
    """Blends the image with a partner's of the same size, and keeps the objects of both.

    Attributes:
      alpha: Of the Beta distribution of the blend.
    """

    alpha: float = 32
    p: float = 1

    def check(self) -> None:
        super().check()
        arguments.number("alpha", self.alpha, 0.01)

    def prepare(self, example: Example, context: Context) -> Example:
        if not (rows := object_rows(example, context)):
            raise ValueError(f"{self}: there are no objects. For one-hot labels, use mixup.")
        for key, role in context.roles_in(example).items():
            if not isinstance(role, Image) and type(role) is not Role and key not in rows:
                raise ValueError(f'{self} cannot mix "{key}", and would leave it behind. Drop it.')
        return super().prepare(example, context)

    def join(self, examples: Sequence[Example], context: Context) -> Example:
        self.one_size(examples, context)
        gammas = tf.random.stateless_gamma([2], context.draw_seed(), self.alpha, dtype=tf.float64)
        share = tf.cast(tf.math.divide_no_nan(gammas[0], tf.reduce_sum(gammas)), tf.float32)

        def blended(key: str) -> tf.Tensor:
            own, other = (fields.get(example, key) for example in examples)
            blend = tf.cast(own, tf.float32) * (1 - share) + tf.cast(other, tf.float32) * share
            return tf.cast(blend if own.dtype.is_floating else tf.round(blend), own.dtype)

        def mixed(inner: Context) -> Example:
            images = {key: blended(key) for key in inner.roles_in(examples[0], Image)}
            return fields.updated(self.with_all_objects(examples, inner), images)

        return context.unless_failed(mixed)
