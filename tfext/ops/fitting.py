"""Resizes that keep about the image's own aspect ratio, within what a model can take."""

import dataclasses
import math
from typing import Annotated, ClassVar

import numpy as np
import tensorflow as tf

from tfext.common import arguments
from tfext.common.argument_types import Flag, PerChannel, Range, Text
from tfext.engine.context import Context
from tfext.engine.registry import built_in
from tfext.engine.sizes import (
    MAX_OUTPUT_PIXELS,
    Side,
    Size,
    Sizes,
    exact_divide,
    height_and_width,
    nearest_shape,
    size_table,
)
from tfext.kernels.view import Channelwise, View
from tfext.ops.resizes import Antialias, ResizeOp, round_up


@built_in
@dataclasses.dataclass(frozen=True)
class ResizeToFit(ResizeOp):
    """Resizes the image so that it just fits into a size, or just covers it.

    It keeps the aspect ratio, and it neither pads nor crops.

    Args:
      size: One int for a square, or (height, width).
      cover: False makes the image fit into `size`. True makes it cover `size`.
      truncate: Whether to round the sides down, as transformers does for `max_height` and
        `max_width`. By default they are rounded to the nearest pixel. It cannot be combined with
        `cover`.
      multiple: As the last step, both sides are rounded up to a multiple of this number.
    """

    size: Size
    method: Text = "bilinear"
    antialias: Antialias = False
    cover: Flag = False
    truncate: Flag = dataclasses.field(default=False, kw_only=True)
    multiple: Side = dataclasses.field(default=1, kw_only=True)

    def check(self) -> None:
        super().check()
        if self.cover and self.truncate:
            raise ValueError("truncate may leave a side too short to cover the size.")

    def target_size(self, size: tf.Tensor, context: Context) -> tf.Tensor:
        frame = height_and_width(self.size)
        fitted = _fit_truncated(size, frame) if self.truncate else _fit(size, frame, self.cover)
        return round_up(fitted, self.multiple)


@built_in
@dataclasses.dataclass(frozen=True)
class Letterbox(ResizeOp):
    """Fits the image into a size and pads it evenly on both sides, as Ultralytics does.

    It keeps the aspect ratio.

    Args:
      size: The size of the result.
      pad_value: The value of the padding: one number, or one for each channel.
      enlarge: Whether to enlarge an image that is smaller than `size`. With False it is only
        padded.

    Example:
      >>> import numpy as np
      >>> import tfext
      >>> pp = tfext.pipeline("letterbox(100)", roles={"boxes": tfext.roles.Boxes("xyxy")})
      >>> image = np.zeros((100, 200, 3), np.uint8)
      >>> result = pp({"image": image, "boxes": [[0.0, 0.0, 200.0, 100.0]]})
      >>> result["image"].shape
      TensorShape([100, 100, 3])
      >>> result["boxes"].numpy().tolist()
      [[0.0, 25.0, 100.0, 75.0]]
    """

    size: Size
    pad_value: PerChannel = 114
    method: Text = "bilinear"
    antialias: Antialias = False
    enlarge: Flag = True
    pads: ClassVar[bool] = True

    def target_size(self, size: tf.Tensor, context: Context) -> tf.Tensor:
        frame, size = tf.cast(height_and_width(self.size), tf.float64), tf.cast(size, tf.float64)
        factor = tf.reduce_min(exact_divide(frame, size))
        if not self.enlarge:
            factor = tf.minimum(factor, 1)
        return tf.maximum(tf.cast(tf.round(size * factor), tf.int32), 1)

    def move(self, view: View, context: Context) -> View:
        return _centre_on(super().move(view, context), height_and_width(self.size), self.pad_value)


@built_in
@dataclasses.dataclass(frozen=True)
class ResizeCloserSide(ResizeOp):
    """Resizes to a given height or a given width, whichever changes the image less.

    It keeps the aspect ratio. This is the resize of MiDaS and Depth Anything.

    Args:
      size: The (height, width) to choose from. The side whose scale factor is closer to 1 wins.
      multiple: Each side of the result is rounded to the nearest multiple of this number.
    """

    size: Size
    multiple: Side = 1
    method: Text = "bilinear"
    antialias: Antialias = False
    printed_by_position: ClassVar[int] = 2

    def target_size(self, size: tf.Tensor, context: Context) -> tf.Tensor:
        size = tf.cast(size, tf.float64)
        scales = exact_divide(tf.cast(height_and_width(self.size), tf.float64), size)
        changes = tf.abs(1 - scales)
        scale = tf.where(changes[1] < changes[0], scales[1], scales[0])
        units = tf.round(exact_divide(size * scale, np.float64(self.multiple)))
        return tf.maximum(tf.cast(units, tf.int32), 1) * self.multiple


@built_in
@dataclasses.dataclass(frozen=True)
class ResizeToPatches(ResizeOp):
    """Resizes to the largest grid of whole patches within a limit, as SigLIP 2's NaFlex does.

    It keeps the aspect ratio as closely as whole patches allow.

    Args:
      max_patches: The largest number of patches that the image may have.
      patch_size: The side of a patch, in pixels.
    """

    max_patches: Annotated[int, Range(1, 2**16)]
    patch_size: Annotated[int, Range(1, 1024)] = 16
    method: Text = "bilinear"
    antialias: Antialias = False
    printed_by_position: ClassVar[int] = 2

    def target_size(self, size: tf.Tensor, context: Context) -> tf.Tensor:
        size = tf.cast(size, tf.float64)
        rows = np.arange(1.0, self.max_patches + 1)
        grids = np.stack([rows, self.max_patches // rows], axis=1) * self.patch_size
        largest_scale = tf.reduce_max(tf.reduce_min(grids / size, axis=1))
        # transformers finds that scale by 24 bisections of a range, so it ends on a step of it.
        lowest, highest, num_steps = 1e-6, 100, 2**24
        step = (highest - lowest) / num_steps
        scale = lowest + step * tf.minimum(tf.floor((largest_scale - lowest) / step), num_steps - 1)
        patches = tf.maximum(tf.cast(tf.math.ceil(size * scale / self.patch_size), tf.int32), 1)
        return patches * self.patch_size


@built_in
@dataclasses.dataclass(frozen=True)
class ResizeToPixels(ResizeOp):
    """Resizes the image so that its area is within a range, as Qwen2-VL does.

    It keeps the aspect ratio as closely as `multiple` allows.

    Args:
      min_pixels: An image with fewer pixels is enlarged.
      max_pixels: An image with more pixels is shrunk.
      multiple: Each side of the result is a multiple of this number.
    """

    min_pixels: Annotated[int, Range(1, MAX_OUTPUT_PIXELS)]
    max_pixels: Annotated[int, Range(1, 2**53)]
    multiple: Side = 1
    method: Text = "bilinear"
    antialias: Antialias = False
    printed_by_position: ClassVar[int] = 3

    def check(self) -> None:
        super().check()
        arguments.require_range("max_pixels", self.max_pixels, self.min_pixels, math.inf)

    def target_size(self, size: tf.Tensor, context: Context) -> tf.Tensor:
        least, most, multiple = np.array([self.min_pixels, self.max_pixels, self.multiple], float)
        size = tf.cast(size, tf.float64)
        area = tf.reduce_prod(size)
        # Three candidates, each in units of `multiple`.
        rounded = tf.round(exact_divide(size, multiple))
        shrunk = exact_divide(size, tf.sqrt(exact_divide(area, most)))
        shrunk = tf.floor(exact_divide(shrunk, multiple))
        enlarged = tf.math.ceil(exact_divide(size * tf.sqrt(exact_divide(least, area)), multiple))
        rounded_area = tf.reduce_prod(rounded * multiple)
        units = tf.where(rounded_area < least, enlarged, rounded)
        units = tf.where(rounded_area > most, shrunk, units)
        return tf.maximum(tf.cast(units, tf.int32), 1) * self.multiple


@built_in
@dataclasses.dataclass(frozen=True)
class ResizeToBucket(ResizeOp):
    """Resizes and crops the image to the one of several shapes that is closest in aspect ratio.

    The image is scaled until it just covers that shape, and then its centre is cropped. To batch
    images of the same shape together, use `tfext.samplers.BucketSampler`.

    Args:
      shapes: The (height, width) of each bucket.
    """

    shapes: Sizes
    method: Text = "bilinear"
    antialias: Antialias = False

    def target_size(self, size: tf.Tensor, context: Context) -> tf.Tensor:
        return _fit(size, self._bucket(size), cover=True)

    def move(self, view: View, context: Context) -> View:
        bucket, resized = self._bucket(view.size), super().move(view, context)
        return resized.crop((resized.size - bucket) // 2, bucket)

    def _bucket(self, size: tf.Tensor) -> tf.Tensor:
        return tf.gather(size_table(self.shapes), nearest_shape(size, self.shapes))


@built_in
@dataclasses.dataclass(frozen=True)
class ResizeToCanvas(ResizeOp):
    """Fits the image into the best of several shapes and pads it, as LLaVA-NeXT does.

    The best shape is the smallest of those that keep the most of the image's pixels. The image
    keeps its aspect ratio, and is centred on zeros.

    Args:
      shapes: The (height, width) of each canvas.
    """

    shapes: Sizes
    method: Text = "bilinear"
    antialias: Antialias = False
    pads: ClassVar[bool] = True

    def target_size(self, size: tf.Tensor, context: Context) -> tf.Tensor:
        canvas, size = self._canvas(size), tf.cast(size, tf.float64)
        scale = tf.reduce_min(exact_divide(canvas, size))
        return tf.cast(tf.minimum(tf.math.ceil(size * scale), canvas), tf.int32)

    def move(self, view: View, context: Context) -> View:
        return _centre_on(super().move(view, context), tf.cast(self._canvas(view.size), tf.int32))

    def _canvas(self, size: tf.Tensor) -> tf.Tensor:
        """Returns the chosen shape, as float64."""
        size, shapes = tf.cast(size, tf.float64), size_table(self.shapes).astype(np.float64)
        scales = tf.reduce_min(exact_divide(shapes, size), axis=1, keepdims=True)
        kept = tf.minimum(tf.reduce_prod(tf.floor(size * scales), axis=1), tf.reduce_prod(size))
        keeps_most = tf.equal(kept, tf.reduce_max(kept))
        return tf.gather(shapes, tf.argmin(tf.where(keeps_most, shapes.prod(1), np.inf)))


def _fit(size: tf.Tensor, frame: tf.Tensor | tuple[int, int], cover: bool) -> tf.Tensor:
    """Scales a size so that it just fits into the frame, or just covers it."""
    size = tf.cast(size, tf.float64)
    ratios = exact_divide(size, tf.cast(frame, tf.float64))
    divisor = tf.reduce_min(ratios) if cover else tf.reduce_max(ratios)
    return tf.maximum(tf.cast(tf.round(exact_divide(size, divisor)), tf.int32), 1)


def _fit_truncated(size: tf.Tensor, frame: tuple[int, int]) -> tf.Tensor:
    """Works in float64 as transformers does, which leaves some sides a pixel short of the frame."""
    size = tf.cast(size, tf.float64)
    scale = tf.reduce_min(exact_divide(tf.constant(frame, tf.float64), size))
    return tf.maximum(tf.cast(size * scale, tf.int32), 1)


def _centre_on(view: View, canvas: tf.Tensor | tuple[int, int], fill: Channelwise = 0) -> View:
    return view.pad((canvas - view.size) // 2, canvas, fill)
