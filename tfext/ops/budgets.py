"""Resizes that keep about the image's own shape, within what a model can take."""

import dataclasses
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from tfext.common import arguments
from tfext.engine.context import Context
from tfext.engine.lazy_image import MAX_OUTPUT_PIXELS
from tfext.engine.op import built_in
from tfext.kernels.view import View
from tfext.ops.geometry import MAX_SIDE, Size, sides
from tfext.ops.resizes import Antialias, Resizing

Shapes = tuple[Size, ...]

# Sizes must come out as Python's do, and a plain division may be optimised into a multiplication.
_divide = tf.math.divide_no_nan


@built_in
@dataclasses.dataclass(frozen=True)
class ResizeToFit(Resizing):
    """Keeps the aspect ratio, and just fits into `size`, or with `cover` just covers it."""

    size: Size
    method: str = "bilinear"
    antialias: Antialias = False
    cover: bool = False

    def check(self) -> None:
        super().check()
        sides("size", self.size)
        arguments.boolean("cover", self.cover)

    def move(self, view: View, context: Context) -> View:
        return self.resized(view, _fitted(view.size, sides("size", self.size), self.cover))


@built_in
@dataclasses.dataclass(frozen=True)
class Letterbox(Resizing):
    """Just fits the image into `size`, and centres it there, as Ultralytics does."""

    size: Size
    pad_value: float | tuple[float, ...] = 114
    method: str = "bilinear"
    antialias: Antialias = False
    enlarge: bool = True
    pads: ClassVar[Any] = True

    def check(self) -> None:
        super().check()
        sides("size", self.size)
        arguments.channelwise("pad_value", self.pad_value)
        arguments.boolean("enlarge", self.enlarge)

    def move(self, view: View, context: Context) -> View:
        frame, own = sides("size", self.size), tf.cast(view.size, tf.float64)
        factor = tf.reduce_min(_divide(tf.cast(frame, tf.float64), own))
        size = tf.round(own * (factor if self.enlarge else tf.minimum(factor, 1)))
        size = tf.maximum(tf.cast(size, tf.int32), 1)
        return self.resized(view, size).pad((frame - size) // 2, frame, self.pad_value)


@built_in
@dataclasses.dataclass(frozen=True)
class ResizeToPatches(Resizing):
    """The largest size of whole patches that has `max_patches` at most, as SigLIP 2's NaFlex."""

    max_patches: int
    patch_size: int = 16
    method: str = "bilinear"
    antialias: Antialias = False
    printed_by_position: ClassVar[int] = 2

    def check(self) -> None:
        super().check()
        arguments.integer("max_patches", self.max_patches, 1, 2**16)
        arguments.integer("patch_size", self.patch_size, 1, 1024)

    def move(self, view: View, context: Context) -> View:
        size, rows = tf.cast(view.size, tf.float64), np.arange(1.0, self.max_patches + 1)
        grids = np.stack([rows, self.max_patches // rows], axis=1) * self.patch_size
        largest = tf.reduce_max(tf.reduce_min(grids / size, axis=1))
        # The peer finds that scale by halving the range up to 100, and so ends on one of these.
        least, step = 1e-6, (100 - 1e-6) / 2**24
        scale = least + step * tf.minimum(tf.floor((largest - least) / step), 2**24 - 1)
        patches = tf.maximum(tf.cast(tf.math.ceil(size * scale / self.patch_size), tf.int32), 1)
        return self.resized(view, patches * self.patch_size)


@built_in
@dataclasses.dataclass(frozen=True)
class ResizeToPixels(Resizing):
    """Rounds each side to a `multiple`, and scales into that range of areas, as Qwen2-VL."""

    min_pixels: int
    max_pixels: int
    multiple: int = 1
    method: str = "bilinear"
    antialias: Antialias = False
    printed_by_position: ClassVar[int] = 3

    def check(self) -> None:
        super().check()
        least = arguments.integer("min_pixels", self.min_pixels, 1, MAX_OUTPUT_PIXELS)
        arguments.integer("max_pixels", self.max_pixels, least, 2**53)
        arguments.integer("multiple", self.multiple, 1, MAX_SIDE)

    def move(self, view: View, context: Context) -> View:
        least, most, multiple = np.array([self.min_pixels, self.max_pixels, self.multiple], float)
        size = tf.cast(view.size, tf.float64)
        area, rounded = tf.reduce_prod(size), tf.round(_divide(size, multiple))
        fewer = tf.floor(_divide(_divide(size, tf.sqrt(_divide(area, most))), multiple))
        more = tf.math.ceil(_divide(size * tf.sqrt(_divide(least, area)), multiple))
        made = tf.reduce_prod(rounded * multiple)
        units = tf.where(made > most, fewer, tf.where(made < least, more, rounded))
        return self.resized(view, tf.maximum(tf.cast(units, tf.int32), 1) * self.multiple)


@dataclasses.dataclass(frozen=True)
class _ToOneOf(Resizing):
    shapes: Shapes
    method: str = "bilinear"
    antialias: Antialias = False

    def check(self) -> None:
        super().check()
        _table(self.shapes)


@built_in
@dataclasses.dataclass(frozen=True)
class ResizeToBucket(_ToOneOf):
    """Covers the one of `shapes` that is nearest in aspect ratio, and crops the centre."""

    def move(self, view: View, context: Context) -> View:
        shape = tf.gather(_table(self.shapes), nearest_shape(view.size, self.shapes))
        view = self.resized(view, _fitted(view.size, shape, cover=True))
        return view.crop((view.size - shape) // 2, shape)


@built_in
@dataclasses.dataclass(frozen=True)
class ResizeToCanvas(_ToOneOf):
    """Centres it on the smallest of `shapes` that keeps the most pixels, as LLaVA-NeXT."""

    pads: ClassVar[Any] = True

    def move(self, view: View, context: Context) -> View:
        size, shapes = tf.cast(view.size, tf.float64), _table(self.shapes).astype(np.float64)
        scales = tf.reduce_min(_divide(shapes, size), axis=1, keepdims=True)
        kept = tf.minimum(tf.reduce_prod(tf.floor(size * scales), axis=1), tf.reduce_prod(size))
        best = tf.argmin(tf.where(tf.equal(kept, tf.reduce_max(kept)), shapes.prod(1), np.inf))
        shape, scale = tf.gather(shapes, best), tf.gather(scales, best)
        fitted = tf.minimum(tf.math.ceil(size * scale), shape)
        fitted, shape = tf.cast(fitted, tf.int32), tf.cast(shape, tf.int32)
        return self.resized(view, fitted).pad((shape - fitted) // 2, shape)


def nearest_shape(sizes: Any, shapes: Any) -> tf.Tensor:
    """For a (height, width) or each of many, the place of the shape that is nearest in aspect."""
    crossed = tf.cast(sizes, tf.float64)[..., None, :] * _table(shapes)[:, ::-1].astype(np.float64)
    return tf.argmin(_divide(tf.reduce_max(crossed, -1), tf.reduce_min(crossed, -1)), axis=-1)


def _table(shapes: Shapes) -> np.ndarray:
    if not isinstance(shapes, tuple) or not shapes:
        raise TypeError(
            f"shapes must be a list of (height, width), not {arguments.short_repr(shapes)}."
        )
    return np.array([sides("each of shapes", shape) for shape in shapes], np.int32)


def _fitted(size: tf.Tensor, frame: Any, cover: bool) -> tf.Tensor:
    size = tf.cast(size, tf.float64)
    excess = (tf.reduce_min if cover else tf.reduce_max)(_divide(size, tf.cast(frame, tf.float64)))
    return tf.maximum(tf.cast(tf.round(_divide(size, excess)), tf.int32), 1)
