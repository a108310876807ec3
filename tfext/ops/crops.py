"""Ops that crop and pad. They touch no pixels: each gives a new `View`."""

import dataclasses
from typing import ClassVar, Literal

import tensorflow as tf

from tfext.common import arguments
from tfext.common.argument_types import Flag, PerChannel
from tfext.engine import seeds
from tfext.engine.context import Context
from tfext.engine.op import Op
from tfext.engine.passes import GeometricOp
from tfext.engine.registry import built_in
from tfext.engine.sizes import Side, Size, fold_if_constant, height_and_width
from tfext.kernels.view import View


@built_in
@dataclasses.dataclass(frozen=True)
class CentralCrop(GeometricOp):
    """Crops the centre of the image.

    It never pads. An image that is smaller than the crop is an error, so put `resize_small` or
    `pad_to` before it.

    Args:
      crop_size: One int for a square, or (height, width). None crops the largest square.
      style: How to round the offset if the margin is odd. "big_vision" rounds it down, and
        "torchvision" rounds it to even.

    Example:
      >>> import numpy as np
      >>> import tfext
      >>> image = np.zeros((300, 400, 3), np.uint8)
      >>> tfext.pipeline("resize_small(256)|central_crop(224)")(image).shape
      TensorShape([224, 224, 3])
    """

    crop_size: Size | None = None
    style: Literal["big_vision", "torchvision"] = dataclasses.field(
        default="big_vision", kw_only=True
    )
    follows_warps: ClassVar[bool] = True

    def move(self, view: View, context: Context) -> View:
        if self.crop_size is None:
            size = fold_if_constant(lambda size: tf.minimum(size, tf.reverse(size, [0])), view.size)
            margin = view.size - size
        else:
            size = height_and_width(self.crop_size)
            margin = crop_margin(self, self.crop_size, view, context)
        if self.style == "torchvision":
            margin += margin % 4 // 3  # Half of 3 rounds up to 2, but half of 1 down to 0.
        return view.crop(margin // 2, size)


@built_in
@dataclasses.dataclass(frozen=True)
class RandomCrop(GeometricOp):
    """Crops a part of a fixed size at a random position.

    Every position is equally likely. An image that is smaller than the crop is an error, so put
    `resize_small` or `pad_to` before it.

    Args:
      crop_size: One int for a square, or (height, width).

    Example:
      >>> import numpy as np
      >>> import tfext
      >>> example = {
      ...     "image": np.zeros((32, 32, 3), np.uint8),
      ...     "mask": np.zeros((32, 32), np.uint8),
      ... }
      >>> result = tfext.pipeline("pad_to(40, where='both')|random_crop(24)")(example)
      >>> result["image"].shape, result["mask"].shape
      (TensorShape([24, 24, 3]), TensorShape([24, 24]))
    """

    crop_size: Size
    follows_warps: ClassVar[bool] = True

    def move(self, view: View, context: Context) -> View:
        margin = crop_margin(self, self.crop_size, view, context)
        return view.crop(
            random_offset(context.draw_seed(), margin), height_and_width(self.crop_size)
        )


@built_in
@dataclasses.dataclass(frozen=True)
class RandomSizeCrop(GeometricOp):
    """Crops a part of a random size at a random position, as DETR does.

    The height and the width are drawn independently. Neither is ever larger than the image's.

    Args:
      min_size: The smallest length of a side.
      max_size: The largest length of a side.
    """

    min_size: Side
    max_size: Side
    follows_warps: ClassVar[bool] = True

    def check(self) -> None:
        arguments.require_range("max_size", self.max_size, self.min_size, float("inf"))

    def move(self, view: View, context: Context) -> View:
        low, high = tf.minimum(view.size, self.min_size), tf.minimum(view.size, self.max_size)
        size = low + seeds.below(context.draw_seed(), high - low + 1)
        return view.crop(seeds.below(context.draw_seed(), view.size - size + 1), size)


@built_in
@dataclasses.dataclass(frozen=True)
class PadTo(GeometricOp):
    """Pads the image to at least a given size.

    Args:
      size: One int for a square, or (height, width). A side that is longer stays as it is.
      pad_value: The value that pads an image: one number, or one for each channel. If the image's
        dtype cannot hold it, the image becomes float32. A mask is padded with its own fill.
      where: "after" pads at the bottom and right, "before" at the top and left, and "both" evenly
        on both sides. "random" puts the image at a random position.
      exact: Whether a side that is longer than `size` is an error. The result then has a static
        shape.

    Example:
      >>> import numpy as np
      >>> import tfext
      >>> tfext.pipeline("pad_to(64)")(np.zeros((48, 80, 3), np.uint8)).shape
      TensorShape([64, 80, 3])
    """

    size: Size
    pad_value: PerChannel = 0
    where: Literal["after", "before", "both", "random"] = "after"
    exact: Flag = False
    pads: ClassVar[bool] = True

    def move(self, view: View, context: Context) -> View:
        least = height_and_width(self.size)
        if self.exact:
            size = tf.constant(least)
        else:
            size = fold_if_constant(lambda size: tf.maximum(size, least), view.size)
        margin = size - view.size
        if self.exact:
            context.require(
                tf.reduce_min(margin) >= 0,
                f'{self}: "{view.key}" is ',
                view.size,
                ", which is larger. Resize it first.",
            )
        if self.where == "random":
            offset = random_offset(context.draw_seed(), margin)
        else:
            offset = padding_before(margin, self.where)
        return view.pad(offset, size, self.pad_value)


@built_in
@dataclasses.dataclass(frozen=True)
class PadToMultiple(GeometricOp):
    """Pads the image until its height and width are multiples of a number.

    Args:
      multiple: One int for both sides, or one for the height and one for the width.
      pad_value: The value that pads an image, as in `pad_to`.
      where: "after" pads at the bottom and right, and "both" evenly on both sides.
    """

    multiple: Size
    pad_value: PerChannel = 0
    where: Literal["after", "both"] = "after"
    pads: ClassVar[bool] = True

    def move(self, view: View, context: Context) -> View:
        multiple = height_and_width(self.multiple)
        size = fold_if_constant(lambda size: size + -size % multiple, view.size)
        return view.pad(padding_before(size - view.size, self.where), size, self.pad_value)


@built_in
@dataclasses.dataclass(frozen=True)
class PadToSquare(GeometricOp):
    """Pads the shorter side of the image to the length of the longer side.

    Args:
      pad_value: The value that pads an image, as in `pad_to`.
      where: "after" pads at the bottom or right, and "both" evenly on both sides.
    """

    pad_value: PerChannel = 0
    where: Literal["after", "both"] = "after"
    pads: ClassVar[bool] = True

    def move(self, view: View, context: Context) -> View:
        size = fold_if_constant(lambda size: tf.maximum(size, tf.reverse(size, [0])), view.size)
        return view.pad(padding_before(size - view.size, self.where), size, self.pad_value)


def crop_margin(op: Op, crop_size: Size, view: View, context: Context) -> tf.Tensor:
    """Returns how much larger the view is than the crop, and fails an example that is smaller."""
    size = height_and_width(crop_size)
    margin = view.size - size
    context.require(
        tf.reduce_min(margin) >= 0,
        f'{op}: "{view.key}" is ',
        view.size,
        f", smaller than the crop. Put resize_small({max(size)}) or pad_to({crop_size}) before it.",
    )
    return margin


def random_offset(words: tf.Tensor, margin: tf.Tensor) -> tf.Tensor:
    """Draws an offset from 0 to `margin`. That of a failed example may be negative."""
    return seeds.below(words, tf.abs(margin) + 1)


def padding_before(margin: tf.Tensor, where: Literal["after", "both", "before"]) -> tf.Tensor:
    """Returns how much of the padding goes before the values."""
    halves = {"after": 0, "both": 1, "before": 2}[where]
    return margin * halves // 2
