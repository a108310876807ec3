"""Ops that resize. They touch no pixels: each works out a size, and gives a new `View`."""

import dataclasses
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

import numpy as np
import tensorflow as tf

from tfext.common import arguments
from tfext.common.argument_types import Flag, FloatOrRange, Interval, NotEmpty, Range, Text, ends
from tfext.engine import seeds
from tfext.engine.context import Context
from tfext.engine.op import RUNS_IN_C, RUNS_ON_STOCK_OPS
from tfext.engine.passes import GeometricOp
from tfext.engine.registry import built_in
from tfext.engine.sizes import Side, Size, exact_divide, fold_if_constant, height_and_width
from tfext.kernels.render import runs_in_c
from tfext.kernels.view import TWO_PASS_METHODS, Filter, View

Antialias = Flag | Literal["pillow", "torchvision"]
Scale = Annotated[float, Range(0.001, 1000)]

_YOLOS_PATCH_SIZE = 16
_TENSORFLOW_METHODS = (
    "area",
    "bicubic",
    "bilinear",
    "gaussian",
    "lanczos3",
    "lanczos5",
    "mitchellcubic",
    "nearest",
)


@dataclasses.dataclass(frozen=True)
class ResizeOp(GeometricOp):
    """An op that resizes. A subclass defines `target_size`.

    It also declares the arguments `method` and `antialias` itself, because their positions and
    defaults are those of the library that the op comes from.

    Args:
      method: The interpolation method, as in `resize`.
      antialias: Whether and how to antialias, as in `resize`.
      align_corners: Whether to align the corner pixels, as in `resize`.
    """

    align_corners: Flag = dataclasses.field(default=False, kw_only=True)
    resizes: ClassVar[bool] = True

    if TYPE_CHECKING:

        @property
        def method(self) -> str: ...
        @property
        def antialias(self) -> bool | str: ...

    def target_size(self, size: tf.Tensor, context: Context) -> tf.Tensor | tuple[int, int]:
        """Returns the (height, width) to which an image of this size is resized."""
        raise NotImplementedError

    def move(self, view: View, context: Context) -> View:
        size = self.target_size(view.size, context)
        return view.resize(size, self.method, self.antialias, self.align_corners)

    def check(self) -> None:
        methods = TWO_PASS_METHODS.get(str(self.antialias), _TENSORFLOW_METHODS)
        arguments.one_of("method", self.method, methods)
        if self.align_corners and (self.antialias or self.method not in ("bilinear", "nearest")):
            raise ValueError("align_corners needs bilinear or nearest, without antialias.")

    def runs_as(self, native: bool) -> str:
        antialias = self.antialias if self.antialias in TWO_PASS_METHODS else False
        filter = Filter(self.method, antialias) if self.resizes else None
        return RUNS_IN_C if runs_in_c(filter, tf.uint8, None, native) else RUNS_ON_STOCK_OPS


@built_in
@dataclasses.dataclass(frozen=True)
class Resize(ResizeOp):
    """Resizes the image to an exact size, which may change its aspect ratio.

    An image of integers keeps its dtype, and its values are rounded. A mask is always resized by
    nearest neighbour, so it gets no new values.

    Args:
      size: One int for a square, or (height, width).
      method: Any method of `tf.image.resize`. "bilinear", "bicubic", "area" and "nearest" run in C,
        on uint8 and float32 images.
      antialias: True antialiases as `tf.image.resize` does. "pillow" gives the pixels of Pillow 13
        instead, for the methods "nearest", "box", "bilinear", "hamming", "bicubic" and "lanczos3".
        "torchvision" gives the pixels of torchvision's uint8 resize, for "bilinear", "bicubic" and
        "lanczos3". Those are also the pixels of older versions of Pillow, which always resize
        horizontally first.
      align_corners: Whether the centres of the corner pixels of the input and the output line up.
        It needs "bilinear" or "nearest", without antialiasing.

    Example:
      >>> import numpy as np
      >>> import tfext
      >>> image = np.zeros((300, 400, 3), np.uint8)
      >>> tfext.pipeline("resize(224)")(image).shape
      TensorShape([224, 224, 3])
      >>> tfext.pipeline("resize((96, 128), 'bicubic', antialias='pillow')")(image).shape
      TensorShape([96, 128, 3])
    """

    size: Size
    method: Text = "bilinear"
    antialias: Antialias = False

    def target_size(self, size: tf.Tensor, context: Context) -> tuple[int, int]:
        return height_and_width(self.size)


@built_in
@dataclasses.dataclass(frozen=True)
class ResizeSmall(ResizeOp):
    """Resizes the shorter side to a given length, and keeps the aspect ratio.

    Args:
      smaller_size: The new length of the shorter side.
      max_size: A limit on the longer side. An image that would exceed it is made smaller.
      style: Which library's rounding to follow. "big_vision" rounds the longer side. "torchvision"
        and "transformers" round it down, and each applies `max_size` as that library does. "yolos"
        is like "transformers", and then rounds both sides down to a multiple of 16.
      multiple: As the last step, both sides are rounded up to a multiple of this number.

    Example:
      >>> import numpy as np
      >>> import tfext
      >>> image = np.zeros((300, 600, 3), np.uint8)
      >>> tfext.pipeline("resize_small(256)")(image).shape
      TensorShape([256, 512, 3])
      >>> tfext.pipeline("resize_small(256, max_size=400)")(image).shape
      TensorShape([200, 400, 3])
    """

    smaller_size: Side
    method: Text = "area"
    antialias: Antialias = False
    max_size: Side | None = dataclasses.field(default=None, kw_only=True)
    style: Literal["big_vision", "torchvision", "transformers", "yolos"] = dataclasses.field(
        default="big_vision", kw_only=True
    )
    multiple: Side = dataclasses.field(default=1, kw_only=True)

    def target_size(self, size: tf.Tensor, context: Context) -> tf.Tensor:
        if self.style == "big_vision":
            scaled = _scale_side_to(size, tf.reduce_min, self.smaller_size, self.max_size)
        else:
            rule = _SIZE_RULES[self.style]
            scaled = fold_if_constant(
                lambda size: rule(size, self.smaller_size, self.max_size), size
            )
        return round_up(scaled, self.multiple)


@built_in
@dataclasses.dataclass(frozen=True)
class ResizeLong(ResizeOp):
    """Resizes the longer side to a given length, and keeps the aspect ratio.

    Args:
      longer_size: The new length of the longer side.
      style: How to round a shorter side that ends in half a pixel. "big_vision" rounds it to even,
        and "sam" rounds it up, as Segment Anything does.

    Example:
      >>> import numpy as np
      >>> import tfext
      >>> tfext.pipeline("resize_long(512)")(np.zeros((300, 600, 3), np.uint8)).shape
      TensorShape([256, 512, 3])
    """

    longer_size: Side
    method: Text = "area"
    antialias: Antialias = True
    style: Literal["big_vision", "sam"] = dataclasses.field(default="big_vision", kw_only=True)

    def target_size(self, size: tf.Tensor, context: Context) -> tf.Tensor:
        if self.style == "sam":
            return fold_if_constant(lambda size: _sam_size(size, self.longer_size), size)
        return _scale_side_to(size, tf.reduce_max, self.longer_size)


@built_in
@dataclasses.dataclass(frozen=True)
class RandomShortSide(ResizeOp):
    """Resizes the shorter side to a random one of several lengths, as DETR does.

    Args:
      sizes: The lengths to choose from.
      max_size: A limit on the longer side. An image that would exceed it is made smaller.
    """

    sizes: Annotated[tuple[Side, ...], NotEmpty()]
    max_size: Side | None = None
    method: Text = "bilinear"
    antialias: Antialias = True
    printed_by_position: ClassVar[int] = 2

    def target_size(self, size: tf.Tensor, context: Context) -> tf.Tensor:
        side = tf.gather(self.sizes, seeds.below(context.draw_seed()[0], len(self.sizes)))
        return _transformers_size(size, side, self.max_size)


@built_in
@dataclasses.dataclass(frozen=True)
class RandomScale(ResizeOp):
    """Scales the image by a random factor, and keeps the aspect ratio.

    The new height and width are rounded down.

    Args:
      min_scale: The smallest factor.
      max_scale: The largest factor.
      step: With 0, any factor in the range can be drawn. Otherwise the factor is one of evenly
        spaced values, which include both ends of the range and are at least `step` apart.
    """

    min_scale: Scale = 0.5
    max_scale: Scale = 2.0
    step: Annotated[float, Range(low=0)] = 0.0
    method: Text = "bilinear"
    antialias: Antialias = False
    printed_by_position: ClassVar[int] = 2

    def check(self) -> None:
        super().check()
        arguments.require_range("max_scale", self.max_scale, self.min_scale, math.inf)
        if self.step:
            arguments.require_range("step", self.step, 0.001, math.inf)

    def target_size(self, size: tf.Tensor, context: Context) -> tf.Tensor:
        word = context.draw_seed()[0]
        low, high = float(self.min_scale), float(self.max_scale)
        if self.step:
            count = int((high - low) / self.step + 1e-6) + 1
            scale = tf.gather(tf.linspace(low, high, count), seeds.below(word, count))
        else:
            scale = tf.cast(low + (high - low) * seeds.uniform(word), tf.float32)
        return tf.maximum(tf.cast(tf.cast(size, tf.float32) * scale, tf.int32), 1)


@built_in
@dataclasses.dataclass(frozen=True)
class ScaleJitter(ResizeOp):
    """Fits the image into a size that is scaled by a random factor (large-scale jitter).

    It keeps the aspect ratio. Follow it with `pad_to` and `random_crop` to get images of one size.

    Args:
      size: The size that the image just fits into when the factor is 1.
      scale: The range of the factor, or one exact factor.
    """

    size: Size
    scale: Annotated[FloatOrRange, Interval(0.001, 100)] = (0.1, 2.0)
    method: Text = "bilinear"
    antialias: Antialias = False

    def target_size(self, size: tf.Tensor, context: Context) -> tf.Tensor:
        low, high = ends(self.scale)
        size = tf.cast(size, tf.float64)
        fit = tf.reduce_min(np.array(height_and_width(self.size), np.float64) / size)
        scaled = tf.round(size * fit * (low + (high - low) * context.draw_uniform(1)))
        return tf.maximum(tf.cast(scaled, tf.int32), 1)


def round_up(size: tf.Tensor, multiple: int) -> tf.Tensor:
    """Rounds each side of a size up to a multiple."""
    return size if multiple == 1 else fold_if_constant(lambda size: size + -size % multiple, size)


def _scale_side_to(
    size: tf.Tensor,
    pick_side: Callable[[tf.Tensor], tf.Tensor],
    length: int,
    max_size: int | None = None,
) -> tf.Tensor:
    """Scales a size so that the picked side is `length`, and neither is over `max_size`."""

    def scale(size: tf.Tensor) -> tf.Tensor:
        size = tf.cast(size, tf.float32)
        factor = np.array(length, np.float32) / pick_side(size)
        if max_size:
            factor = tf.minimum(factor, np.array(max_size, np.float32) / tf.reduce_max(size))
        return tf.maximum(tf.cast(tf.round(size * factor), tf.int32), 1)

    return fold_if_constant(scale, size)


def _truncated_size(size: tf.Tensor, short_side: tf.Tensor | int) -> tf.Tensor:
    """Scales a size so that its shorter side is `short_side`, and truncates the other."""
    shorter = tf.reduce_min(size)
    # This is size * short_side // shorter, whose product could overflow.
    return size // shorter * short_side + size % shorter * short_side // shorter


def _torchvision_size(size: tf.Tensor, short_side: int, max_size: int | None) -> tf.Tensor:
    scaled = _truncated_size(size, short_side)
    if max_size is None:
        return scaled
    longer = tf.reduce_max(scaled)
    limited = tf.maximum(tf.where(scaled < longer, short_side * max_size // longer, max_size), 1)
    return tf.where(longer > max_size, limited, scaled)


def _transformers_size(
    size: tf.Tensor,
    short_side: tf.Tensor | int,
    max_size: int | None,
    may_keep_size: tf.Tensor | bool = True,
) -> tf.Tensor:
    scaled = _truncated_size(size, short_side)
    if max_size is None:
        return scaled
    # transformers works in float64, which leaves some long sides a pixel short of max_size.
    shorter = tf.cast(tf.reduce_min(size), tf.float64)
    longer = tf.cast(tf.reduce_max(size), tf.float64)
    new_shorter = exact_divide(max_size * shorter, longer)
    new_longer = exact_divide(new_shorter * longer, shorter)
    is_longer = size > tf.reduce_min(size)
    limited = tf.cast(tf.where(is_longer, new_longer, tf.round(new_shorter)), tf.int32)
    # It leaves an image alone whose shorter side would not change.
    keeps_size = tf.equal(tf.round(new_shorter), shorter) & may_keep_size
    limited = tf.where(keeps_size, size, tf.maximum(limited, 1))
    is_too_long = exact_divide(longer, shorter) * tf.cast(short_side, tf.float64) > max_size
    return tf.where(is_too_long, limited, scaled)


def _yolos_size(size: tf.Tensor, short_side: int, max_size: int | None) -> tf.Tensor:
    is_landscape = size[0] <= size[1]
    scaled = _transformers_size(size, short_side, max_size, may_keep_size=is_landscape)
    return tf.maximum(scaled // _YOLOS_PATCH_SIZE, 1) * _YOLOS_PATCH_SIZE


def _sam_size(size: tf.Tensor, long_side: int) -> tf.Tensor:
    size = tf.cast(size, tf.float64)
    scale = exact_divide(tf.constant(long_side, tf.float64), tf.reduce_max(size))
    return tf.maximum(tf.cast(size * scale + 0.5, tf.int32), 1)


_SIZE_RULES: dict[str, Callable[[tf.Tensor, int, int | None], tf.Tensor]] = {
    "torchvision": _torchvision_size,
    "transformers": _transformers_size,
    "yolos": _yolos_size,
}
