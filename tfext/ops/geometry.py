"""Crop and pad. They touch no pixels: each gives a new `View`."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, ClassVar

import tensorflow as tf

from tfext.common import arguments
from tfext.engine import seeds
from tfext.engine.context import Context
from tfext.engine.lazy_image import MAX_OUTPUT_PIXELS
from tfext.engine.op import built_in
from tfext.engine.passes import GeometricOp
from tfext.kernels.view import View

Size = int | tuple[int, int]

MAX_SIDE = 65_535


@built_in
@dataclasses.dataclass(frozen=True)
class CentralCrop(GeometricOp):
    """Crops the centre; without a size, the largest square.

    Half a pixel of offset is dropped, or in the style "torchvision" rounded to an even offset.
    """

    crop_size: Size | None = None
    style: str = dataclasses.field(default="big_vision", kw_only=True)
    follows_warps: ClassVar[bool] = True

    def check(self) -> None:
        super().check()
        arguments.one_of("style", self.style, ("big_vision", "torchvision"))
        if self.crop_size is not None:
            sides("crop_size", self.crop_size)

    def move(self, view: View, context: Context) -> View:
        if self.crop_size is None:
            size = folded(lambda size: tf.minimum(size, tf.reverse(size, [0])), view.size)
            margin = view.size - size
        else:
            size, margin = crop_and_margin(self, self.crop_size, view, context)
        if self.style == "torchvision":
            margin += margin % 4 // 3
        return view.crop(margin // 2, size)


@built_in
@dataclasses.dataclass(frozen=True)
class RandomCrop(GeometricOp):
    """Crops at an offset drawn uniformly."""

    crop_size: Size
    follows_warps: ClassVar[bool] = True

    def check(self) -> None:
        super().check()
        sides("crop_size", self.crop_size)

    def move(self, view: View, context: Context) -> View:
        size, margin = crop_and_margin(self, self.crop_size, view, context)
        return view.crop(seeds.below(context.draw_seed(), tf.abs(margin) + 1), size)


@built_in
@dataclasses.dataclass(frozen=True)
class RandomSizeCrop(GeometricOp):
    """DETR's crop: each side is drawn from `min_size` to `max_size`, and up to the image's."""

    min_size: int
    max_size: int
    follows_warps: ClassVar[bool] = True

    def check(self) -> None:
        super().check()
        arguments.integer("min_size", self.min_size, 1, MAX_SIDE)
        arguments.integer("max_size", self.max_size, self.min_size, MAX_SIDE)

    def move(self, view: View, context: Context) -> View:
        low, high = tf.minimum(view.size, self.min_size), tf.minimum(view.size, self.max_size)
        size = low + seeds.below(context.draw_seed(), high - low + 1)
        return view.crop(seeds.below(context.draw_seed(), view.size - size + 1), size)


@built_in
@dataclasses.dataclass(frozen=True)
class PadTo(GeometricOp):
    """Pads each axis that is shorter than `size`. With `exact`, a longer one is an error."""

    size: Size
    pad_value: float | tuple[float, ...] = 0
    where: str = "after"
    exact: bool = False
    pads: ClassVar[Any] = True

    def check(self) -> None:
        super().check()
        sides("size", self.size)
        arguments.channelwise("pad_value", self.pad_value)
        arguments.one_of("where", self.where, ("after", "before", "both", "random"))
        arguments.boolean("exact", self.exact)

    def move(self, view: View, context: Context) -> View:
        least = sides("size", self.size)
        size = (
            tf.constant(least) if self.exact else folded(lambda s: tf.maximum(s, least), view.size)
        )
        margin = size - view.size
        if self.where == "random":
            offset = seeds.below(context.draw_seed(), tf.abs(margin) + 1)
        else:
            offset = margin * ("after", "both", "before").index(self.where) // 2
        if self.exact:
            message = f'{self}: "{view.key}" is ', view.size, ", which is larger. Resize it first."
            context.require(tf.reduce_min(margin) >= 0, *message)
        return view.pad(offset, size, self.pad_value)


@built_in
@dataclasses.dataclass(frozen=True)
class PadToMultiple(GeometricOp):
    """Pads at the bottom and right until `multiple` divides each side."""

    multiple: Size
    pad_value: float | tuple[float, ...] = 0
    pads: ClassVar[Any] = True

    def check(self) -> None:
        super().check()
        sides("multiple", self.multiple)
        arguments.channelwise("pad_value", self.pad_value)

    def move(self, view: View, context: Context) -> View:
        multiple = sides("multiple", self.multiple)
        return view.pad(
            [0, 0], folded(lambda size: size + -size % multiple, view.size), self.pad_value
        )


def sides(name: str, size: Any) -> tuple[int, int]:
    if isinstance(size, tuple) and len(size) != 2:
        raise ValueError(f"{name} must be one int or (height, width), not {size}.")
    height, width = size if isinstance(size, tuple) else (size, size)
    pair = arguments.integer(name, height, 1, MAX_SIDE), arguments.integer(name, width, 1, MAX_SIDE)
    if math.prod(pair) > MAX_OUTPUT_PIXELS:
        raise ValueError(f"{name}={size} has more than the limit of {MAX_OUTPUT_PIXELS:,} pixels.")
    return pair


def crop_and_margin(op: GeometricOp, crop: Size, view: View, context: Context) -> tuple[Any, Any]:
    pair = sides("crop_size", crop)
    margin = view.size - pair
    context.require(
        tf.reduce_min(margin) >= 0,
        *(f'{op}: "{view.key}" is ', view.size, ", smaller than the crop. "),
        f"Put resize_small({max(pair)}) or pad_to({crop}) before it.",
    )
    return pair, margin


def folded(function: Callable[[tf.Tensor], tf.Tensor], size: tf.Tensor) -> tf.Tensor:
    """`function(size)`, as a constant if `size` is one, so that static shapes stay static."""
    known = tf.get_static_value(size)
    if known is None or not tf.compat.v1.executing_eagerly_outside_functions():
        return function(size)
    with tf.init_scope():
        result = function(tf.constant(known)).numpy()
    return tf.constant(result)
