"""Antialiasing as scikit-image does it: a Gaussian blur, which a plain resize then follows."""

import dataclasses
from typing import ClassVar

import tensorflow as tf

from tfext.engine import fields, value_ranges
from tfext.engine.context import Context
from tfext.engine.field_op import FieldOp, image_keys, require_decoded
from tfext.engine.fields import Example
from tfext.engine.registry import built_in
from tfext.engine.sizes import Size, height_and_width

_RADIUS_IN_SIGMAS = 3


@built_in
@dataclasses.dataclass(frozen=True)
class AntialiasBlur(FieldOp):
    """Blurs the image as scikit-image does before it shrinks one. The result is float32.

    An axis that is `factor` times too long is blurred with a sigma of (factor - 1) / 2. A bilinear
    `resize` after it gives the pixels of `skimage.transform.resize`, on which OWLv2 was trained.

    Args:
      size: The size that the image is going to be resized to.
    """

    size: Size
    printed_by_position: ClassVar[int] = 1

    def may_move(self, key: str) -> bool:
        return False

    def apply(self, example: Example, context: Context) -> Example:
        value_ranges.record_integer_spans(example, context)
        for inkey, outkey in image_keys(self, example, context):
            image = self.read(example, inkey)
            require_decoded(self, inkey, image.dtype, context)
            if image.shape.rank != 3 or context.state[inkey].layout:
                raise ValueError(
                    f'{self}: "{inkey}" is {image.shape}, not (height, width, channels).'
                )
            blurred = tf.cast(image, tf.float32)
            for axis, length in enumerate(height_and_width(self.size)):
                blurred = _blur_axis(blurred, axis, length)
            example = fields.put(example, outkey, tf.ensure_shape(blurred, image.shape))
        return example


def _blur_axis(image: tf.Tensor, axis: int, new_length: int) -> tf.Tensor:
    length = tf.shape(image)[axis]

    def blur() -> tf.Tensor:
        # In float64, the weights do not depend on how a graph's optimizer reorders this.
        sigma = (tf.cast(length, tf.float64) / new_length - 1) / 2
        radius = tf.cast(tf.math.ceil(_RADIUS_IN_SIGMAS * sigma), tf.int32)
        offsets = tf.cast(tf.range(-radius, radius + 1), tf.float64)
        weights = tf.cast(tf.nn.softmax(-tf.square(offsets / sigma) / 2), tf.float32)
        # The edges are reflected. `tf.pad` would raise where the radius exceeds the image.
        last = length - 1
        positions = last - tf.abs(tf.range(-radius, length + radius) % (2 * last) - last)
        padded = tf.gather(image, positions, axis=axis)
        kernel = tf.reshape(weights, [-1, 1, 1, 1] if axis == 0 else [1, -1, 1, 1])
        kernel = tf.tile(kernel, [1, 1, tf.shape(image)[2], 1])
        return tf.nn.depthwise_conv2d(padded[None], kernel, [1, 1, 1, 1], "VALID")[0]

    return tf.cond((length > new_length) & (tf.size(image) > 0), blur, lambda: image)
