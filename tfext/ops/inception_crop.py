"""The random resized crop of Inception, as TensorFlow and as torchvision draw it."""

import dataclasses
import math
from typing import Annotated, ClassVar, Literal

import tensorflow as tf

from tfext.common import arguments
from tfext.common.argument_types import Range, Text
from tfext.engine.context import Context
from tfext.engine.field_op import FieldOp
from tfext.engine.fields import Example
from tfext.engine.op import CompositeOp, Op
from tfext.engine.registry import built_in
from tfext.engine.running import run_steps
from tfext.engine.sizes import Size, height_and_width
from tfext.kernels.view import View
from tfext.ops.decode import Decode
from tfext.ops.resizes import Antialias, ResizeOp, Scale

Percentage = Annotated[float, Range(0.001, 100)]

_TRIES = 10


@built_in
@dataclasses.dataclass(frozen=True)
class InceptionCrop(ResizeOp):
    """Crops a part of random area and aspect ratio, and resizes it (a random resized crop).

    This is the usual crop for training a classifier. To match torchvision's `RandomResizedCrop`,
    give `area_min=8` and `style="torchvision"`.

    Args:
      size: The size of the result: one int for a square, or (height, width). None does not resize.
      area_min, area_max: The range of the crop's area, in percent of the image's area. Fractions of
        1, such as 0.08, are an error.
      ratio_min, ratio_max: The range of the crop's width divided by its height.
      style: "big_vision" draws the crop as `tf.image.sample_distorted_bounding_box` does, and
        "torchvision" as `RandomResizedCrop` does.

    Example:
      >>> import tfext
      >>> spec = "decode|inception_crop(64, area_min=30)|flip_lr"
      >>> batches = tfext.load("samples/photos", preprocess=spec, batch_size=8)
      >>> next(iter(batches))["image"].shape
      TensorShape([8, 64, 64, 3])
    """

    size: Size | None = None
    area_min: Percentage = 5
    area_max: Percentage = 100
    method: Text = "bilinear"
    antialias: Antialias = False
    _: dataclasses.KW_ONLY
    ratio_min: Scale = 0.75
    ratio_max: Scale = 1.33
    style: Literal["big_vision", "torchvision"] = "big_vision"

    def check(self) -> None:
        super().check()
        arguments.require_range("area_max", self.area_max, self.area_min, 100)
        arguments.require_range("ratio_max", self.ratio_max, self.ratio_min, math.inf)
        if self.area_min < 1 or self.area_max == 1:
            raise ValueError(
                f"area_min={self.area_min} and area_max={self.area_max} look like fractions of 1, "
                "but are percentages, from 1 up. Multiply them by 100."
            )

    @property
    def resizes(self) -> bool:  # type: ignore[override]
        return self.size is not None

    def target_size(self, size: tf.Tensor, context: Context) -> tf.Tensor | tuple[int, int]:
        return size if self.size is None else height_and_width(self.size)

    def move(self, view: View, context: Context) -> View:
        draw = (
            self._draw_as_torchvision if self.style == "torchvision" else self._draw_as_tensorflow
        )
        view = view.crop(*draw(view.size, context))
        return super().move(view, context) if self.resizes else view

    def _draw_as_torchvision(
        self, size: tf.Tensor, context: Context
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the first of ten tries that fits, or else the centre at the nearest ratio."""
        low = self.ratio_min
        high = 4 / 3 if self.ratio_max == 1.33 else self.ratio_max  # Each library's own default.
        draws = context.draw_uniform(2 * _TRIES + 2)
        area_draws, ratio_draws, offset_draws = tf.split(draws, [_TRIES, _TRIES, 2])
        size = tf.cast(size, tf.float64)

        percentages = self.area_min + area_draws * (self.area_max - self.area_min)
        areas = tf.reduce_prod(size) * percentages
        ratios = low * tf.exp(ratio_draws * math.log(high / low))
        tries = tf.round(tf.sqrt(tf.stack([areas / ratios, areas * ratios], axis=1) / 100))
        fits = tf.reduce_all((tries > 0) & (tries <= size), axis=1)

        central_size = tf.maximum(tf.minimum(size, tf.round(size[::-1] * [1 / low, high])), 1)
        crop_size = tf.where(tf.reduce_any(fits), tries[tf.argmax(fits)], central_size)
        margin = size - crop_size
        offset = tf.where(tf.reduce_any(fits), offset_draws * (margin + 1), margin / 2)
        return tf.cast(offset, tf.int32), tf.cast(crop_size, tf.int32)

    def _draw_as_tensorflow(self, size: tf.Tensor, context: Context) -> tuple[tf.Tensor, tf.Tensor]:
        offset, crop_size, _ = tf.image.stateless_sample_distorted_bounding_box(
            tf.concat([size, [1]], axis=0),
            tf.zeros([0, 0, 4]),
            context.draw_seed(),
            min_object_covered=0.0,
            aspect_ratio_range=(self.ratio_min, self.ratio_max),
            area_range=(self.area_min / 100, self.area_max / 100),
            use_image_if_no_bounding_boxes=True,
        )
        return offset[:2], crop_size[:2]


@built_in
@dataclasses.dataclass(frozen=True)
class DecodeJpegAndInceptionCrop(FieldOp, CompositeOp):
    """Runs `decode` and then `inception_crop`. It exists for specs from big_vision.

    Writing the two ops separately is just as fast, because they are fused.

    Args:
      size, area_min, area_max, ratio_min, ratio_max: As in `inception_crop`.
      method, antialias: As in `resize`.
    """

    size: Size | None = None
    area_min: Percentage = 5
    area_max: Percentage = 100
    ratio_min: Scale = 0.75
    ratio_max: Scale = 1.33
    method: Text = "bilinear"
    antialias: Antialias = False
    printed_by_position: ClassVar[int] = 1

    def check(self) -> None:
        self.parts()

    def parts(self) -> tuple[Op, ...]:
        decode = Decode(key=self.key, inkey=self.inkey, outkey=self.outkey)
        crop = InceptionCrop(
            self.size,
            self.area_min,
            self.area_max,
            self.method,
            self.antialias,
            ratio_min=self.ratio_min,
            ratio_max=self.ratio_max,
            key=self.output_key if self.has_explicit_key else None,
        )
        return decode, crop

    def expand(self) -> tuple[Op, ...]:
        return self.parts()

    def apply(self, example: Example, context: Context) -> Example:
        return run_steps(self.parts(), example, context)
