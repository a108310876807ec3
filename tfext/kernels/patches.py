"""Lays images out as models take them."""

import tensorflow as tf

from tfext.kernels.library import kernels


def channels_first(images: tf.Tensor, native: bool) -> tf.Tensor:
    """From ...xHxWxC to ...xCxHxW."""
    *leading, y, x, channel = range(images.shape.rank)
    order = [*leading, channel, y, x]
    if (compiled := kernels(native)) is None:
        return tf.transpose(images, order)
    shape = tf.shape(images)
    stack = tf.reshape(images, tf.concat([[tf.reduce_prod(shape[:y])], shape[y:]], 0))
    planes = compiled.tfext_patches(stack, tf.concat([shape[y:channel], [1, 1, 1]], 0))
    planes = tf.reshape(planes, tf.gather(shape, order))
    return tf.ensure_shape(planes, [images.shape[axis] for axis in order])


def patches(
    image: tf.Tensor, size: int, merge: int, planar: bool, copies: int, native: bool
) -> tf.Tensor:
    """A row for each patch of one image, as Cut in patches.c describes them."""
    height, _, channels = tf.unstack(tf.shape(image))
    if compiled := kernels(native):
        values = compiled.tfext_patches(image[None], [size, size, merge, int(planar), copies])
    else:
        side = size * merge
        parts = tf.reshape(image, [height // side, merge, size, -1, merge, size, channels])
        values = tf.transpose(parts, [0, 3, 1, 4, *([6, 2, 5] if planar else [2, 5, 6])])
        values = tf.tile(
            tf.reshape(values, [-1, size**2 * (1 if planar else channels)]), [1, copies]
        )
    values = tf.reshape(values, [-1, size**2 * copies * channels])
    return tf.ensure_shape(values, [None, image.shape[-1] and size**2 * copies * image.shape[-1]])
