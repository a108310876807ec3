"""Ops that change values: the range of an image's, and labels into one-hot vectors."""

import dataclasses
import math
from typing import Annotated, ClassVar

import numpy as np
import tensorflow as tf

from tfext.common.argument_types import Flag, InKey, Number, OutKey, PerChannel, Range
from tfext.engine import fields, value_ranges
from tfext.engine.colour import ColourOp
from tfext.engine.context import Context
from tfext.engine.field_op import FieldOp, image_keys, require_decoded
from tfext.engine.fields import Example, MissingKeyError, keys_present
from tfext.engine.lazy_image import LazyImage
from tfext.engine.op import Op
from tfext.engine.passes import FusingOp, Phase
from tfext.engine.registry import built_in
from tfext.kernels.normalization import Normalization


@dataclasses.dataclass(frozen=True)
class NormalizeOp(FusingOp, FieldOp):
    """An op that maps each value of an image to a float32. A subclass defines `normalization`."""

    phase: ClassVar[Phase] = Phase.NORMALIZE
    takes_batches: ClassVar[bool] = True

    def normalization(self) -> Normalization:
        raise NotImplementedError

    def spans(self) -> tuple[float, float]:
        """Returns about how wide the range of values is that it takes, and that it gives."""
        return value_ranges.UINT8_SPAN, value_ranges.NORMALIZED_SPAN

    def keeps_black_at_zero(self) -> bool:
        """Whether its results run from 0, for black, to exactly the second of `spans`."""
        return False

    def normalization_for(self, key: str, image: LazyImage, context: Context) -> Normalization:
        """Returns the normalization of one image, or refuses an image that is in another unit."""
        # Integers under an explicit key may be a depth map or the like, in any unit.
        is_known_image = not self.has_explicit_key or context.state[key].role_set_by_op
        if is_known_image or not image.dtype.is_integer:
            value_ranges.require_span(self, key, image, self.spans()[0], context)
        return self.normalization()

    def check_before(self, later: object) -> None:
        normalization = self.normalization()
        gives_pixel_values = (normalization.bias, normalization.factor) == (0, 255)
        gets_result = isinstance(later, ColourOp) and later.input_key == self.output_key
        if gets_result and not gives_pixel_values:
            raise ValueError(
                f"{later} takes pixel values from 0 to 255, which {self} changes. Swap them."
            )

    def describe(self, example: Example, context: Context) -> Example:
        _, output_span = self.spans()
        for inkey, outkey in image_keys(self, example, context):
            image = LazyImage.of(fields.get(example, inkey))
            require_decoded(self, inkey, image.dtype, context)
            normalization = self.normalization_for(inkey, image, context)
            context.state = context.state.update(
                outkey, value_span=output_span, is_normalized=not self.keeps_black_at_zero()
            )

            expected = normalization.table().shape[1]
            channels = image.source.shape[-1] if image.source.shape.rank else None
            if expected > 1 and context.state[inkey].layout:
                raise ValueError(f'{self}: the channels of "{inkey}" are not last. Put it earlier.')
            if expected > 1 and channels not in (expected, None):
                raise ValueError(f'{self}: "{inkey}" has {channels} channels, not {expected}.')
            example = fields.put(example, outkey, image.replace(normalization=normalization))
        return example


@built_in
@dataclasses.dataclass(frozen=True)
class ValueRange(NormalizeOp):
    """Scales the pixel values linearly to a new range, by default from -1 to 1.

    The result is float32. An image whose values are not in the input range's unit is an error, such
    as a uint16 image or one from 0 to 1 with the default `in_max`.

    Args:
      vmin, vmax: The new range.
      in_min, in_max: The values that become `vmin` and `vmax`. Each is one number, or one for each
        channel.
      clip_values: Whether to clip the result to the new range.

    Example:
      >>> import numpy as np
      >>> import tfext
      >>> pixel = np.array([[[0, 0, 255]]], np.uint8)
      >>> tfext.pipeline("value_range(-1, 1)")(pixel).numpy().tolist()
      [[[-1.0, -1.0, 1.0]]]
    """

    vmin: Number = -1
    vmax: Number = 1
    in_min: PerChannel = 0
    in_max: PerChannel = 255.0
    clip_values: Flag = False
    printed_by_position: ClassVar[int] = 2

    def check(self) -> None:
        _require_same_channels(in_min=self.in_min, in_max=self.in_max)
        if np.any(np.equal(self.in_min, self.in_max)):
            raise ValueError(f"in_min={self.in_min} and in_max={self.in_max} must differ.")

    def spans(self) -> tuple[float, float]:
        return np.abs(np.subtract(self.in_max, self.in_min)).max(), abs(self.vmax - self.vmin)

    def keeps_black_at_zero(self) -> bool:
        return self.vmin == 0 < self.vmax

    def normalization(self) -> Normalization:
        input_span = np.subtract(self.in_max, self.in_min, dtype=np.float32).tolist()
        low, high = sorted([self.vmin, self.vmax]) if self.clip_values else (-math.inf, math.inf)
        return Normalization(self.in_min, input_span, self.vmax - self.vmin, self.vmin, low, high)


@built_in
@dataclasses.dataclass(frozen=True)
class VggValueRange(NormalizeOp):
    """Subtracts a mean and divides by a standard deviation, both on the scale of 0 to 255.

    The defaults are ImageNet's values, and the result is float32.

    Args:
      mean: One number, or one for each channel.
      std: One number, or one for each channel.
    """

    mean: PerChannel = (0.485 * 255, 0.456 * 255, 0.406 * 255)
    std: PerChannel = (0.229 * 255, 0.224 * 255, 0.225 * 255)

    def check(self) -> None:
        _require_same_channels(mean=self.mean, std=self.std)
        if not np.all(self.std):
            raise ValueError(f"std must not be 0, but is {self.std}.")

    def spans(self) -> tuple[float, float]:
        # Either may be the only clue: Caffe's models only subtract a mean, and others only divide.
        largest_mean, largest_std = np.abs(self.mean).max(), np.abs(self.std).max()
        input_span = max(2 * largest_mean, largest_std)
        return input_span, input_span / largest_std

    def normalization(self) -> Normalization:
        return Normalization(self.mean, self.std)


@built_in
@dataclasses.dataclass(frozen=True)
class Normalize(VggValueRange):
    """Scales the image to 0..1, subtracts a mean and divides by a standard deviation.

    This is torchvision's `ToTensor` and `Normalize` in one op, except that the channels stay last.
    The defaults are ImageNet's values, and the result is float32.

    The scale follows from the image. It is 255 for uint8 and 65,535 for uint16. For floats it is
    the range that an earlier op such as `value_range(0, 1)` has given them, or else 255. An image
    that is already normalized is an error.

    Args:
      mean: One number, or one for each channel, on the scale of 0 to 1.
      std: One number, or one for each channel, on the scale of 0 to 1.

    Example:
      >>> import numpy as np
      >>> import tfext
      >>> white = np.full((1, 1, 3), 255, np.uint8)
      >>> print(tfext.pipeline("normalize")(white).numpy().round(2))
      [[[2.25 2.43 2.64]]]
      >>> print(tfext.pipeline("normalize(0.5, 0.5)")(white).numpy())
      [[[1. 1. 1.]]]
    """

    mean: PerChannel = (0.485, 0.456, 0.406)
    std: PerChannel = (0.229, 0.224, 0.225)

    def check(self) -> None:
        super().check()
        if max(np.abs(self.mean).max(), np.abs(self.std).max()) > 1:
            raise ValueError(
                f"mean={self.mean} and std={self.std} must be for values from 0 to 1. Divide them "
                "by 255, or use vgg_value_range."
            )

    def normalization(self) -> Normalization:
        return self._normalization_with_white(value_ranges.UINT8_SPAN)

    def normalization_for(self, key: str, image: LazyImage, context: Context) -> Normalization:
        return self._normalization_with_white(value_ranges.find_white(self, key, image, context))

    def _normalization_with_white(self, white: float) -> Normalization:
        mean, std = np.multiply(self.mean, white), np.multiply(self.std, white)
        return VggValueRange(mean.tolist(), std.tolist()).normalization()


@built_in
@dataclasses.dataclass(frozen=True)
class ClipValueRange(NormalizeOp):
    """Normalizes the image with the mean and standard deviation of OpenAI's CLIP.

    It takes pixel values from 0 to 255, and the result is float32.
    """

    def normalization(self) -> Normalization:
        mean, std = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
        return Normalization([255 * value for value in mean], [255 * value for value in std])


@built_in
@dataclasses.dataclass(frozen=True)
class Onehot(Op):
    """Turns class labels into one-hot vectors of float32.

    The label -1, which TFDS gives to unlabelled examples, becomes a vector of `off` values.

    Args:
      depth: The number of classes.
      key: The field with the labels. Most sources call it "label", so you often need `key="label"`.
      key_result: The field to write. By default the result replaces the labels.
      multi: Whether a vector of labels becomes one multi-hot vector. With False, each label gets
        its own one-hot vector.
      on, off: The values for the label's class and for the other classes. Change them for label
        smoothing.

    Example:
      >>> import tfext
      >>> tfext.pipeline("onehot(4, key='label')")({"label": 2})["label"].numpy().tolist()
      [0.0, 0.0, 1.0, 0.0]
      >>> tfext.pipeline("onehot(4)")({"labels": [0, 3]})["labels"].numpy().tolist()
      [1.0, 0.0, 0.0, 1.0]
    """

    depth: Annotated[int, Range(1, 2**24)]
    key: InKey = "labels"
    key_result: OutKey | None = None
    multi: Flag = True
    on: Number = 1.0
    off: Number = 0.0
    takes_batches: ClassVar[bool] = True

    def writes(self) -> list[str]:
        return [self.key_result or self.key]

    def apply(self, example: Example, context: Context) -> Example:
        if not fields.has(example, self.key) and "label" in example:
            advised = dataclasses.replace(self, key="label")
            raise MissingKeyError(
                f'{self}: there is no "{self.key}". {keys_present(example)} Write {advised}.'
            )
        given = self.read(example, self.key)
        if not (given.dtype.is_integer or given.dtype.is_floating or given.dtype.is_bool):
            raise ValueError(f'{self}: "{self.key}" is {given.dtype.name}, not a number.')
        labels = tf.cast(given, tf.int64)
        label_axes = list(range(context.batch_axes, given.shape.rank))
        start = f'{self}: "{self.key}" holds '
        if given.dtype.is_floating:
            is_whole = tf.reduce_all(tf.equal(tf.cast(labels, given.dtype), given), label_axes)
            context.require(is_whole, start, "a value that is not a whole number.")
        low, high = tf.reduce_min(labels, label_axes), tf.reduce_max(labels, label_axes)
        has_value_per_class = bool(label_axes) and given.shape[-1] == self.depth > 1
        if self.multi and has_value_per_class and not given.dtype.is_integer:
            context.require(
                (low < 0) | (high > 1), start, "one-hot labels already. Leave this step out."
            )
        context.require(high < self.depth, start, high, f", which is not below {self.depth}.")
        context.require(low >= -1, start, low, ", which is below -1.")

        is_on = tf.one_hot(labels, self.depth, True, False)
        if self.multi:
            is_on = tf.reduce_any(is_on, label_axes)
        outkey, is_mixed = self.key_result or self.key, context.state[self.key].is_mixed
        context.state = context.state.update(outkey, encodes=self.key, is_mixed=is_mixed)
        return fields.put(example, outkey, tf.where(is_on, float(self.on), float(self.off)))


def _require_same_channels(**values: PerChannel) -> None:
    if len({np.size(value) for value in values.values()} - {1}) > 1:
        raise ValueError(f"{' and '.join(values)} are for different numbers of channels.")
