"""Ops for maps of class numbers."""

import dataclasses
from collections.abc import Collection
from typing import Any

import numpy as np
import tensorflow as tf

from tfext.common import arguments
from tfext.engine import fields, seeds
from tfext.engine.context import Context
from tfext.engine.fields import Example
from tfext.engine.lazy_image import holds
from tfext.engine.op import FieldOp, built_in
from tfext.engine.passes import GeometricOp
from tfext.engine.roles import Mask
from tfext.kernels.view import View
from tfext.ops.geometry import Size, crop_and_margin, sides

_TRIES = 10
_MAX_ID = 2**22


@dataclasses.dataclass(frozen=True)
class _MapOp(FieldOp):
    """It reads and writes `mask`, unless it is aimed."""

    def reads(self) -> Collection[str]:
        return [self.key or self.inkey or "mask"]

    def writes(self) -> Collection[str]:
        return [self.outkey] if self.outkey else ()

    def apply(self, example: Example, context: Context) -> Example:
        inkey, outkey = self.in_and_out("mask", self.inkey or "mask")
        if not (values := self.read(example, inkey)).dtype.is_integer:
            raise ValueError(
                f'{self}: "{inkey}" is {values.dtype.name}, not integer. Decode it first.'
            )
        return fields.put(example, outkey, self.mapped(values, f'{self}: "{inkey}"', context))

    def mapped(self, values: tf.Tensor, subject: str, context: Context) -> tf.Tensor:
        raise NotImplementedError


@built_in
@dataclasses.dataclass(frozen=True)
class Remap(_MapOp):
    """Replaces ids by a dict, or by their place in a list. Others stay, or become `default`."""

    table: Any
    default: int | None = None

    def check(self) -> None:
        super().check()
        if not isinstance(self.table, tuple) or not self.table:
            raise TypeError(f"table must be a dict or a list of ids, not {self.table!r}.")
        for pair in self._pairs():
            if not isinstance(pair, tuple) or len(pair) != 2:
                raise TypeError(f"table must map each id to one id, not {pair!r}.")
            arguments.integer("each id in table", pair[0], -_MAX_ID, _MAX_ID)
            arguments.integer("each new id in table", pair[1], -(2**31), 2**31 - 1)
        arguments.integer("default", self.default or 0, -(2**31), 2**31 - 1)

    def _pairs(self) -> list[Any]:
        return list(self.table if isinstance(self.table[0], tuple) else enumerate(self.table))

    def mapped(self, values: tf.Tensor, subject: str, context: Context) -> tf.Tensor:
        old, new = np.transpose(self._pairs())
        dtype = values.dtype if holds(values.dtype, [*new, self.default or 0]) else tf.int32
        ids = np.arange(old.min() - 1, old.max() + 2)  # Its ends stand for every id beyond.
        table = ids.copy() if self.default is None else np.full_like(ids, self.default)
        table[old - ids[0]] = new
        wide = tf.cast(values, tf.int64)
        inside = tf.clip_by_value(wide, ids[0], ids[-1])
        found = tf.gather(table, inside - ids[0])
        return tf.cast(found + (wide - inside) if self.default is None else found, dtype)


@built_in
@dataclasses.dataclass(frozen=True)
class ColorsToIds(_MapOp):
    """From an RGB map to int32 HxWx1: each colour's place in `colors`.

    Another colour becomes `default`, or without one is an error.
    """

    colors: tuple[tuple[int, int, int], ...]
    default: int | None = None

    def check(self) -> None:
        super().check()
        if np.shape(self.colors)[1:] != (3,) or len(set(self.colors)) < len(self.colors):
            raise ValueError("colors must be a list of different (red, green, blue).")
        for level in np.ravel(self.colors).tolist():
            arguments.integer("each level in colors", level, 0, 255)
        arguments.integer("default", self.default or 0, -(2**31), 2**31 - 1)

    def mapped(self, values: tf.Tensor, subject: str, context: Context) -> tf.Tensor:
        has_colours = tf.shape(values)[-1] >= 3 if (values.shape.rank or 0) >= 3 else False
        context.require(has_colours, f"{subject} is not RGB. A palette PNG gives its ids as it is.")
        weights = np.array([2**16, 2**8, 1], np.int32)
        known = np.array(self.colors, np.int32) @ weights
        order = np.argsort(known).astype(np.int32)

        def looked_up(context: Context) -> tf.Tensor:
            colours = tf.cast(tf.reshape(values[..., :3], [-1, 3]), tf.int32)
            packed = tf.linalg.matvec(colours, weights)
            ids = tf.gather(order, tf.searchsorted(known[order][:-1], packed))
            is_known = tf.equal(tf.gather(known, ids), packed)
            if self.default is None:
                stray = tf.strings.as_string(colours[tf.argmax(~is_known)])
                named = tf.strings.reduce_join(stray, separator=", ")
                context.require(
                    tf.reduce_all(is_known), f"{subject} has the unlisted colour (", named, ")."
                )
            ids = tf.reshape(tf.where(is_known, ids, self.default or 0), tf.shape(values)[:-1])
            return tf.ensure_shape(ids, values.shape[:-1])[..., None]

        return context.unless_failed(looked_up)


@built_in
@dataclasses.dataclass(frozen=True)
class ClassBalancedCrop(GeometricOp):
    """Of ten random crops, the first in which no class of the mask fills more than `max_ratio`.

    If there is none, the most even. Padding and the label `ignore` do not count.
    """

    size: Size
    max_ratio: float = 0.75
    ignore: int = 255

    def check(self) -> None:
        super().check()
        sides("size", self.size)
        arguments.number("max_ratio", self.max_ratio, 0, 1)
        arguments.integer("ignore", self.ignore, -(2**31), 2**31 - 1)

    def move_over(self, example: Example, view: View, context: Context) -> View:
        masks = [key for key, role in context.roles_in(example).items() if type(role) is Mask]
        if not masks:
            raise ValueError(f"{self}: there is no mask. {fields.keys_present(example)}")
        size, margin = crop_and_margin(self, self.size, view, context)
        draws = tf.reshape(context.draw_words(2 * _TRIES), [_TRIES, 2])
        offsets = seeds.below(draws, tf.abs(margin) + 1)

        def choose(context: Context) -> tf.Tensor:
            mask = tf.cast(fields.get(example, masks[0]), tf.int32)
            mask = Mask(self.ignore).move(mask, view, context)
            mask = mask[..., None] if mask.shape.rank == 2 else mask

            def attempt(turn: tf.Tensor, best: tf.Tensor, least: tf.Tensor) -> Any:
                (y, x), (height, width) = tf.unstack(offsets[turn]), size
                ids = tf.reshape(mask[..., y : y + height, x : x + width, 0], [-1])
                ids, _, counts = tf.unique_with_counts(ids)
                counts = tf.cast(counts[tf.not_equal(ids, self.ignore)], tf.float32)
                ratio = tf.where(
                    tf.size(counts) > 0, tf.reduce_max(counts) / tf.reduce_sum(counts), 1
                )
                return turn + 1, tf.where(ratio < least, turn, best), tf.minimum(ratio, least)

            def goes_on(turn: tf.Tensor, _: tf.Tensor, least: tf.Tensor) -> tf.Tensor:
                return (turn < _TRIES) & (least > self.max_ratio)

            return offsets[tf.while_loop(goes_on, attempt, (tf.constant(0), 0, 2.0))[1]]

        return view.crop(context.unless_failed(choose), size)
