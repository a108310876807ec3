"""Lays images out as models take them. Bytes may be toned on the way."""

from typing import Any

import tensorflow as tf

from tfext.kernels.library import kernels
from tfext.kernels.normalization import Normalization
from tfext.kernels.render import table_of


def channels_first(images: tf.Tensor, tone: Normalization | None, native: bool) -> tf.Tensor:
    """From ...xHxWxC to ...xCxHxW."""
    *leading, y, x, channel = range(images.shape.rank)
    order = [*leading, channel, y, x]
    if kernels(native) is None:
        return tf.transpose(tone(images) if tone else images, order)
    shape = tf.shape(images)
    stack = tf.reshape(images, tf.concat([[tf.reduce_prod(shape[:y])], shape[y:]], 0))
    planes = _in_c(stack, tf.concat([shape[y:channel], [1, 1, 1]], 0), tone)
    planes = tf.reshape(planes, tf.gather(shape, order))
    return tf.ensure_shape(planes, [images.shape[axis] for axis in order])


def patches(
    image: tf.Tensor,
    tone: Normalization | None,
    size: int,
    merge: int,
    planar: bool,
    copies: int,
    native: bool,
) -> tf.Tensor:
    """A row for each patch of one image, as Cut in patches.c describes them."""
    height, _, channels = tf.unstack(tf.shape(image))
    if kernels(native):
        values = _in_c(image[None], [size, size, merge, int(planar), copies], tone)
    else:
        image, side = tone(image) if tone else image, size * merge
        parts = tf.reshape(image, [height // side, merge, size, -1, merge, size, channels])
        values = tf.transpose(parts, [0, 3, 1, 4, *([6, 2, 5] if planar else [2, 5, 6])])
        values = tf.tile(
            tf.reshape(values, [-1, size**2 * (1 if planar else channels)]), [1, copies]
        )
    values = tf.reshape(values, [-1, size**2 * copies * channels])
    return tf.ensure_shape(values, [None, image.shape[-1] and size**2 * copies * image.shape[-1]])


def _in_c(images: tf.Tensor, cut: Any, tone: Normalization | None) -> tf.Tensor:
    compiled: Any = kernels(True)
    like = tf.zeros([0], tf.float32 if tone else images.dtype)
    return compiled.tfext_patches(images, cut, table_of(tone), like)
