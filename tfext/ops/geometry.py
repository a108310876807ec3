"""Resize, crop, pad, scale and flip. They touch no pixels: each gives a new `View`."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from tfext import _arguments
from tfext.kernels.view import Filter, View
from tfext.ops import faults, seeds
from tfext.ops.base import Context, FieldOp, register
from tfext.ops.values import check_channelwise

Size = int | tuple[int, int]

MAX_SIDE = 65_535
_METHODS = (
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
class GeometricOp(FieldOp):
    _positional: ClassVar[int] = 1

    def _move(self, view: View, key: str, context: Context) -> View:
        """The view after this op. `key` names the field in errors."""
        raise NotImplementedError

    def _filter(self) -> Filter | None:
        """How it resizes, if it does."""
        return None


@dataclasses.dataclass(frozen=True)
class _Resizing(GeometricOp):
    """Subclasses have the fields `method` and `antialias`, where big_vision puts them."""

    align_corners: bool = dataclasses.field(default=False, kw_only=True)

    def check(self) -> None:
        super().check()
        method = _arguments.one_of("method", vars(self)["method"], _METHODS)
        antialias = _arguments.boolean("antialias", vars(self)["antialias"])
        aligned = _arguments.boolean("align_corners", self.align_corners)
        if aligned and (antialias or method not in ("bilinear", "nearest")):
            raise ValueError("align_corners needs bilinear or nearest, without antialias.")

    def _filter(self) -> Filter | None:
        method, antialias = vars(self)["method"], vars(self)["antialias"]
        return Filter(method, antialias and method not in ("area", "nearest"), self.align_corners)

    def _resize(self, view: View, size: tf.Tensor) -> View:
        filter = self._filter()
        return view.resize(size, filter) if filter else view


@register
@dataclasses.dataclass(frozen=True)
class Resize(_Resizing):
    """Resizes to a square or to (height, width)."""

    size: Size
    method: str = "bilinear"
    antialias: bool = False

    def check(self) -> None:
        super().check()
        _pair("size", self.size)

    def _move(self, view: View, key: str, context: Context) -> View:
        return self._resize(view, tf.constant(_pair("size", self.size)))


@register
@dataclasses.dataclass(frozen=True)
class ResizeSmall(_Resizing):
    """Resizes the shorter side to `smaller_size`, keeping the aspect ratio."""

    smaller_size: int
    method: str = "area"
    antialias: bool = False

    def check(self) -> None:
        super().check()
        _arguments.integer("smaller_size", self.smaller_size, 1, MAX_SIDE)

    def _move(self, view: View, key: str, context: Context) -> View:
        return self._resize(view, _with_side(view.size, tf.reduce_min, self.smaller_size))


@register
@dataclasses.dataclass(frozen=True)
class ResizeLong(_Resizing):
    """Resizes the longer side to `longer_size`, keeping the aspect ratio."""

    longer_size: int
    method: str = "area"
    antialias: bool = True

    def check(self) -> None:
        super().check()
        _arguments.integer("longer_size", self.longer_size, 1, MAX_SIDE)

    def _move(self, view: View, key: str, context: Context) -> View:
        return self._resize(view, _with_side(view.size, tf.reduce_max, self.longer_size))


@register
@dataclasses.dataclass(frozen=True)
class RandomScale(_Resizing):
    """Scales by a factor drawn from evenly spaced values, or from the range if `step` is 0."""

    min_scale: float = 0.5
    max_scale: float = 2.0
    step: float = 0.0
    method: str = "bilinear"
    antialias: bool = False
    _positional: ClassVar[int] = 2

    def check(self) -> None:
        super().check()
        low = _arguments.number("min_scale", self.min_scale, 0.001, 1000)
        _arguments.number("max_scale", self.max_scale, low, 1000)
        if _arguments.number("step", self.step, 0) != 0:
            _arguments.number("step", self.step, 0.001)

    def _move(self, view: View, key: str, context: Context) -> View:
        word = context.draw_seed()[0]
        low, high = float(self.min_scale), float(self.max_scale)
        if self.step:
            count = int((high - low) / self.step + 1e-6) + 1
            scale = tf.gather(tf.linspace(low, high, count), seeds.below(word, count))
        else:
            scale = tf.cast(low + (high - low) * seeds.uniform(word), tf.float32)
        size = tf.cast(tf.cast(view.size, tf.float32) * scale, tf.int32)
        return self._resize(view, tf.maximum(size, 1))


@register
@dataclasses.dataclass(frozen=True)
class InceptionCrop(_Resizing):
    """Crops a random share of the area, in percent, and resizes it if `size` is given."""

    size: Size | None = None
    area_min: float = 5
    area_max: float = 100
    method: str = "bilinear"
    antialias: bool = False
    ratio_min: float = dataclasses.field(default=0.75, kw_only=True)
    ratio_max: float = dataclasses.field(default=1.33, kw_only=True)

    def check(self) -> None:
        super().check()
        if self.size is not None:
            _pair("size", self.size)
        smallest = _arguments.number("area_min", self.area_min, 0.001, 100)
        _arguments.number("area_max", self.area_max, smallest, 100)
        narrowest = _arguments.number("ratio_min", self.ratio_min, 0.001, 1000)
        _arguments.number("ratio_max", self.ratio_max, narrowest, 1000)

    def _filter(self) -> Filter | None:
        return None if self.size is None else super()._filter()

    def _move(self, view: View, key: str, context: Context) -> View:
        offset, size, _ = tf.image.stateless_sample_distorted_bounding_box(
            tf.concat([view.size, [1]], axis=0),
            tf.zeros([0, 0, 4]),
            context.draw_seed(),
            min_object_covered=0.0,
            aspect_ratio_range=(self.ratio_min, self.ratio_max),
            area_range=(self.area_min / 100, self.area_max / 100),
            use_image_if_no_bounding_boxes=True,
        )
        view = view.crop(offset[:2], size[:2])
        return self._resize(view, tf.constant(_pair("size", self.size))) if self.size else view


@register
@dataclasses.dataclass(frozen=True)
class CentralCrop(GeometricOp):
    """Crops the centre; without a size, the largest square."""

    crop_size: Size | None = None

    def check(self) -> None:
        super().check()
        if self.crop_size is not None:
            _pair("crop_size", self.crop_size)

    def _move(self, view: View, key: str, context: Context) -> View:
        if self.crop_size is None:
            size = _folded(lambda size: tf.minimum(size, tf.reverse(size, [0])), view.size)
            return view.crop((view.size - size) // 2, size)
        size, margin = _crop_and_margin(self, self.crop_size, view, key)
        return view.crop(margin // 2, size)


@register
@dataclasses.dataclass(frozen=True)
class RandomCrop(GeometricOp):
    """Crops at an offset drawn uniformly."""

    crop_size: Size

    def check(self) -> None:
        super().check()
        _pair("crop_size", self.crop_size)

    def _move(self, view: View, key: str, context: Context) -> View:
        size, margin = _crop_and_margin(self, self.crop_size, view, key)
        return view.crop(seeds.below(context.draw_seed(), margin + 1), size)


@register
@dataclasses.dataclass(frozen=True)
class PadTo(GeometricOp):
    """Pads each axis that is shorter than `size`. With `exact`, a longer one is an error."""

    size: Size
    pad_value: float | tuple[float, ...] = 0
    where: str = "after"
    exact: bool = False

    def check(self) -> None:
        super().check()
        _pair("size", self.size)
        check_channelwise("pad_value", self.pad_value)
        _arguments.one_of("where", self.where, ("after", "before", "both", "random"))
        _arguments.boolean("exact", self.exact)

    def _move(self, view: View, key: str, context: Context) -> View:
        least = _pair("size", self.size)
        size = (
            tf.constant(least) if self.exact else _folded(lambda s: tf.maximum(s, least), view.size)
        )
        margin = size - view.size
        if self.where == "random":
            offset = seeds.below(context.draw_seed(), tf.abs(margin) + 1)
        else:
            offset = margin * ("after", "both", "before").index(self.where) // 2
        if self.exact:
            message = f'{self}: "{key}" is ', view.size, ", which is larger. Resize it first."
            offset = faults.require(tf.reduce_min(margin) >= 0, offset, *message)
        return view.pad(offset, size)


@register
@dataclasses.dataclass(frozen=True)
class FlipLr(GeometricOp):
    """Mirrors left and right, half of the time."""

    def _move(self, view: View, key: str, context: Context) -> View:
        return view.flip(seeds.below(context.draw_seed()[0], 2))


def _pair(name: str, size: Any) -> tuple[int, int]:
    if isinstance(size, tuple) and len(size) != 2:
        raise ValueError(f"{name} must be one int or (height, width), not {size}.")
    height, width = size if isinstance(size, tuple) else (size, size)
    return _arguments.integer(name, height, 1, MAX_SIDE), _arguments.integer(
        name, width, 1, MAX_SIDE
    )


def _crop_and_margin(op: GeometricOp, crop: Size, view: View, key: str) -> tuple[Any, tf.Tensor]:
    pair = _pair("crop_size", crop)
    margin = view.size - pair
    return tf.constant(pair), faults.require(
        tf.reduce_min(margin) >= 0,
        margin,
        *(f'{op}: "{key}" is ', view.size, ", smaller than the crop. "),
        f"Put resize_small({max(pair)}) or pad_to({crop}) before it.",
    )


def _with_side(size: tf.Tensor, pick: Callable[[tf.Tensor], tf.Tensor], side: int) -> tf.Tensor:
    """`size`, scaled so that the side that `pick` chooses becomes `side`."""

    def scale(size: tf.Tensor) -> tf.Tensor:
        sides = tf.cast(size, tf.float32)
        return tf.maximum(tf.cast(tf.round(sides * (np.float32(side) / pick(sides))), tf.int32), 1)

    return _folded(scale, size)


def _folded(function: Callable[[tf.Tensor], tf.Tensor], size: tf.Tensor) -> tf.Tensor:
    """`function(size)`, as a constant if `size` is one, so that static shapes stay static."""
    known = tf.get_static_value(size)
    if known is None or not tf.compat.v1.executing_eagerly_outside_functions():
        return function(size)
    with tf.init_scope():
        result = function(tf.constant(known)).numpy()
    return tf.constant(result)
