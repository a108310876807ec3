"""Resize and scale. They touch no pixels: each gives a new `View`."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from tfext.common import arguments
from tfext.engine import seeds
from tfext.engine.context import Context
from tfext.engine.op import built_in, path_name
from tfext.engine.passes import GeometricOp
from tfext.kernels.render import runs_in_c
from tfext.kernels.view import TWO_PASS_METHODS, Filter, View
from tfext.ops.geometry import MAX_SIDE, Size, folded, sides

Antialias = bool | str  # Or "pillow" or "torchvision".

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
class Resizing(GeometricOp):
    """Subclasses have the fields `method` and `antialias`, where big_vision puts them."""

    align_corners: bool = dataclasses.field(default=False, kw_only=True)
    resizes: ClassVar[Any] = True

    def check(self) -> None:
        super().check()
        if isinstance(antialias := vars(self)["antialias"], str):
            arguments.one_of("antialias", antialias, (False, True, *TWO_PASS_METHODS))
        else:
            arguments.boolean("antialias", antialias)
        methods = TWO_PASS_METHODS.get(antialias, _METHODS)
        method = arguments.one_of("method", vars(self)["method"], methods)
        aligned = arguments.boolean("align_corners", self.align_corners)
        if aligned and (antialias or method not in ("bilinear", "nearest")):
            raise ValueError("align_corners needs bilinear or nearest, without antialias.")

    def runs_as(self, native: bool) -> str:
        method, antialias = vars(self)["method"], vars(self)["antialias"]
        filter = (
            Filter(method, antialias in TWO_PASS_METHODS and antialias) if self.resizes else None
        )
        return path_name(runs_in_c(filter, tf.uint8, None, native))

    def resized(self, view: View, size: Any) -> View:
        return view.resize(size, vars(self)["method"], vars(self)["antialias"], self.align_corners)


@built_in
@dataclasses.dataclass(frozen=True)
class Resize(Resizing):
    """Resizes to a square or to (height, width)."""

    size: Size
    method: str = "bilinear"
    antialias: Antialias = False

    def check(self) -> None:
        super().check()
        sides("size", self.size)

    def move(self, view: View, context: Context) -> View:
        return self.resized(view, sides("size", self.size))


@built_in
@dataclasses.dataclass(frozen=True)
class ResizeSmall(Resizing):
    """Resizes the shorter side to `smaller_size`, keeping the aspect ratio.

    The style "big_vision" rounds the longer side. "torchvision" and "transformers" truncate it,
    and differ in how they keep to `max_size`.
    """

    smaller_size: int
    method: str = "area"
    antialias: Antialias = False
    max_size: int | None = dataclasses.field(default=None, kw_only=True)  # For the longer side.
    style: str = dataclasses.field(default="big_vision", kw_only=True)

    def check(self) -> None:
        super().check()
        arguments.integer("smaller_size", self.smaller_size, 1, MAX_SIDE)
        if self.max_size is not None:
            arguments.integer("max_size", self.max_size, 1, MAX_SIDE)
        arguments.one_of("style", self.style, ("big_vision", "torchvision", "transformers"))

    def move(self, view: View, context: Context) -> View:
        if self.style != "big_vision":
            how = self.smaller_size, self.max_size, self.style
            return self.resized(view, folded(lambda size: _truncated(size, *how), view.size))
        return self.resized(
            view, _with_side(view.size, tf.reduce_min, self.smaller_size, self.max_size)
        )


@built_in
@dataclasses.dataclass(frozen=True)
class RandomShortSide(Resizing):
    """DETR's resize: the shorter side becomes one of `sizes`, and the longer `max_size` at most."""

    sizes: tuple[int, ...]
    max_size: int | None = None
    method: str = "bilinear"
    antialias: Antialias = True
    printed_by_position: ClassVar[int] = 2

    def check(self) -> None:
        super().check()
        if not isinstance(self.sizes, tuple) or not self.sizes:
            raise ValueError(f"sizes must be a list of at least one, not {self.sizes!r}.")
        for side in self.sizes:
            arguments.integer("each of sizes", side, 1, MAX_SIDE)
        if self.max_size is not None:
            arguments.integer("max_size", self.max_size, 1, MAX_SIDE)

    def move(self, view: View, context: Context) -> View:
        side = tf.gather(self.sizes, seeds.below(context.draw_seed()[0], len(self.sizes)))
        return self.resized(view, _truncated(view.size, side, self.max_size, "transformers"))


@built_in
@dataclasses.dataclass(frozen=True)
class ResizeLong(Resizing):
    """Resizes the longer side to `longer_size`, keeping the aspect ratio."""

    longer_size: int
    method: str = "area"
    antialias: Antialias = True

    def check(self) -> None:
        super().check()
        arguments.integer("longer_size", self.longer_size, 1, MAX_SIDE)

    def move(self, view: View, context: Context) -> View:
        return self.resized(view, _with_side(view.size, tf.reduce_max, self.longer_size))


@built_in
@dataclasses.dataclass(frozen=True)
class RandomScale(Resizing):
    """Scales by a factor drawn from evenly spaced values, or from the range if `step` is 0."""

    min_scale: float = 0.5
    max_scale: float = 2.0
    step: float = 0.0
    method: str = "bilinear"
    antialias: Antialias = False
    printed_by_position: ClassVar[int] = 2

    def check(self) -> None:
        super().check()
        low = arguments.number("min_scale", self.min_scale, 0.001, 1000)
        arguments.number("max_scale", self.max_scale, low, 1000)
        if arguments.number("step", self.step, 0) != 0:
            arguments.number("step", self.step, 0.001)

    def move(self, view: View, context: Context) -> View:
        word = context.draw_seed()[0]
        low, high = float(self.min_scale), float(self.max_scale)
        if self.step:
            count = int((high - low) / self.step + 1e-6) + 1
            scale = tf.gather(tf.linspace(low, high, count), seeds.below(word, count))
        else:
            scale = tf.cast(low + (high - low) * seeds.uniform(word), tf.float32)
        size = tf.cast(tf.cast(view.size, tf.float32) * scale, tf.int32)
        return self.resized(view, tf.maximum(size, 1))


@built_in
@dataclasses.dataclass(frozen=True)
class ScaleJitter(Resizing):
    """Large-scale jitter: fits the image into `size` times a factor drawn from `scale`."""

    size: Size
    scale: float | tuple[float, float] = (0.1, 2.0)
    method: str = "bilinear"
    antialias: Antialias = False

    def check(self) -> None:
        super().check()
        sides("size", self.size)
        arguments.span("scale", self.scale, 0.001, 100)

    def move(self, view: View, context: Context) -> View:
        low, high = arguments.span("scale", self.scale, 0, 100)
        size = tf.cast(view.size, tf.float64)
        fit = tf.reduce_min(np.array(sides("size", self.size), np.float64) / size)
        scaled = tf.round(size * fit * (low + (high - low) * context.draw_uniform(1)))
        return self.resized(view, tf.maximum(tf.cast(scaled, tf.int32), 1))


@built_in
@dataclasses.dataclass(frozen=True)
class InceptionCrop(Resizing):
    """Crops a random share of the area, in percent, and resizes it if `size` is given.

    The style "torchvision" draws as its RandomResizedCrop does, and "big_vision" as TensorFlow.
    """

    size: Size | None = None
    area_min: float = 5
    area_max: float = 100
    method: str = "bilinear"
    antialias: Antialias = False
    ratio_min: float = dataclasses.field(default=0.75, kw_only=True)
    ratio_max: float = dataclasses.field(default=1.33, kw_only=True)
    style: str = dataclasses.field(default="big_vision", kw_only=True)

    def check(self) -> None:
        super().check()
        if self.size is not None:
            sides("size", self.size)
        arguments.one_of("style", self.style, ("big_vision", "torchvision"))
        smallest = arguments.number("area_min", self.area_min, 0.001, 100)
        arguments.number("area_max", self.area_max, smallest, 100)
        narrowest = arguments.number("ratio_min", self.ratio_min, 0.001, 1000)
        arguments.number("ratio_max", self.ratio_max, narrowest, 1000)
        if smallest < 1 or self.area_max == 1:
            raise ValueError(
                f"area_min={self.area_min} and area_max={self.area_max} look like shares of 1, but "
                "are percentages, from 1 up. Multiply them by 100."
            )

    @property
    def resizes(self) -> bool:
        return self.size is not None

    def move(self, view: View, context: Context) -> View:
        draw = self._as_torchvision if self.style == "torchvision" else self._as_tensorflow
        view = view.crop(*draw(view, context))
        return self.resized(view, sides("size", self.size)) if self.size else view

    def _as_torchvision(self, view: View, context: Context) -> tuple[tf.Tensor, tf.Tensor]:
        """The first of ten tries that fits, or else the middle, at the nearest allowed aspect."""
        low, high = self.ratio_min, 4 / 3 if self.ratio_max == 1.33 else self.ratio_max
        shares, aspects, place = tf.split(context.draw_uniform(22), [10, 10, 2])
        whole = tf.cast(view.size, tf.float64)
        areas = tf.reduce_prod(whole) * (self.area_min + shares * (self.area_max - self.area_min))
        aspects = low * tf.exp(aspects * math.log(high / low))
        tries = tf.round(tf.sqrt(tf.stack([areas / aspects, areas * aspects], axis=1) / 100))
        fits = tf.reduce_all((tries > 0) & (tries <= whole), axis=1)
        middle = tf.maximum(tf.minimum(whole, tf.round(whole[::-1] * [1 / low, high])), 1)
        size = tf.where(tf.reduce_any(fits), tries[tf.argmax(fits)], middle)
        offset = tf.where(tf.reduce_any(fits), place * (whole - size + 1), (whole - size) / 2)
        return tf.cast(offset, tf.int32), tf.cast(size, tf.int32)

    def _as_tensorflow(self, view: View, context: Context) -> tuple[tf.Tensor, tf.Tensor]:
        offset, size, _ = tf.image.stateless_sample_distorted_bounding_box(
            tf.concat([view.size, [1]], axis=0),
            tf.zeros([0, 0, 4]),
            context.draw_seed(),
            min_object_covered=0.0,
            aspect_ratio_range=(self.ratio_min, self.ratio_max),
            area_range=(self.area_min / 100, self.area_max / 100),
            use_image_if_no_bounding_boxes=True,
        )
        return offset[:2], size[:2]


def _with_side(
    size: tf.Tensor, pick: Callable[[tf.Tensor], tf.Tensor], side: int, longest: int | None = None
) -> tf.Tensor:
    """`size`, scaled so that the side that `pick` chooses is `side`, up to `longest` for both."""

    def scale(size: tf.Tensor) -> tf.Tensor:
        real = tf.cast(size, tf.float32)
        factor = np.array(side, np.float32) / pick(real)
        if longest:
            factor = tf.minimum(factor, np.array(longest, np.float32) / tf.reduce_max(real))
        return tf.maximum(tf.cast(tf.round(real * factor), tf.int32), 1)

    return folded(scale, size)


def _truncated(size: tf.Tensor, side: Any, most: int | None, style: str) -> tf.Tensor:
    own = tf.reduce_min(size)
    scaled = size // own * side + size % own * side // own  # The plain product may overflow.
    if most is None:
        return scaled
    longer = tf.reduce_max(scaled)
    if style == "torchvision":
        return tf.where(
            longer > most,
            tf.maximum(tf.where(scaled < longer, side * most // longer, most), 1),
            scaled,
        )
    # Its float64 leaves some long sides a pixel short, and some images as they are.
    short, long = tf.cast(own, tf.float64), tf.cast(tf.reduce_max(size), tf.float64)
    exact = tf.math.divide_no_nan(most * short, long)
    limited = tf.cast(
        tf.where(size > own, tf.math.divide_no_nan(exact * long, short), tf.round(exact)),
        tf.int32,
    )
    limited = tf.where(tf.equal(tf.round(exact), short), size, tf.maximum(limited, 1))
    return tf.where(
        tf.math.divide_no_nan(long, short) * tf.cast(side, tf.float64) > most, limited, scaled
    )
