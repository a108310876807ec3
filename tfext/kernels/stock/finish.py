"""Tones, erases and mixes a batch, one after the other. Boxes are (top, left, bottom, right)."""

from typing import NamedTuple

import tensorflow as tf

from tfext.kernels.normalization import Normalization


class Erasure(NamedTuple):
    """An example's value n, if in its box, becomes `values[(offset + n) % len(values)]`."""

    boxes: tf.Tensor
    offsets: tf.Tensor
    values: tf.Tensor


class Mixing(NamedTuple):
    """An example's partner shows within its box, and outside it is blended in by its share."""

    partners: tf.Tensor
    boxes: tf.Tensor
    shares: tf.Tensor


def finish(
    images: tf.Tensor, tone: Normalization | None, erasure: Erasure | None, mixing: Mixing | None
) -> tf.Tensor:
    shape = tf.shape(images)

    def each(values: tf.Tensor) -> tf.Tensor:
        return tf.reshape(values, [-1, *[1] * (images.shape.rank - 1)])

    def within(boxes: tf.Tensor) -> tf.Tensor:
        top, left, bottom, right = map(each, tf.unstack(boxes, 4, axis=1))
        y, x = tf.range(shape[-3])[:, None, None], tf.range(shape[-2])[:, None]
        return (y >= top) & (y < bottom) & (x >= left) & (x < right)

    result = tone(images) if tone else images
    if erasure:
        places = each(erasure.offsets) + tf.reshape(tf.range(tf.reduce_prod(shape[1:])), shape[1:])
        filling = tf.gather(tf.cast(erasure.values, result.dtype), places % tf.size(erasure.values))
        result = tf.where(within(erasure.boxes), filling, result)
    if mixing:
        others, share = tf.gather(result, mixing.partners), each(mixing.shares)
        result = tf.where(within(mixing.boxes), others, result * (1 - share) + others * share)
    return tf.ensure_shape(result, images.shape)
