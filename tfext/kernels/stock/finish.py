"""Normalizes, erases and mixes a batch with stock ops, one step after the other."""

from typing import NamedTuple

import tensorflow as tf

from tfext.kernels.normalization import Normalization


class Erasure(NamedTuple):
    """Fills a box in each example from a shared pool of values.

    The n-th value of a flattened example, if in its box, becomes `values[(offset + n) % length]`.

    Attributes:
      boxes: int32 (top, left, bottom, right) for each example.
      offsets: int32, where each example starts in the pool.
      values: The pool, a vector.
    """

    boxes: tf.Tensor
    offsets: tf.Tensor
    values: tf.Tensor


class Mixing(NamedTuple):
    """Mixes each example with a partner from its batch, as CutMix and mixup do.

    Attributes:
      partners: The index of each example's partner.
      boxes: int32 (top, left, bottom, right), within which the partner replaces the example.
      fractions: The partner's weight in the blend outside the box.
    """

    partners: tf.Tensor
    boxes: tf.Tensor
    fractions: tf.Tensor


def finish(
    images: tf.Tensor,
    normalization: Normalization | None,
    erasure: Erasure | None,
    mixing: Mixing | None,
) -> tf.Tensor:
    """The fallback of TfextFinish."""
    shape = tf.shape(images)

    def per_example(values: tf.Tensor) -> tf.Tensor:
        """Shapes a vector so that it broadcasts over the examples' pixels."""
        return tf.reshape(values, [-1, *[1] * (images.shape.rank - 1)])

    def is_within(boxes: tf.Tensor) -> tf.Tensor:
        top, left, bottom, right = map(per_example, tf.unstack(boxes, 4, axis=1))
        y, x = tf.range(shape[-3])[:, None, None], tf.range(shape[-2])[:, None]
        return (y >= top) & (y < bottom) & (x >= left) & (x < right)

    result = normalization(images) if normalization else images
    if erasure:
        positions = tf.reshape(tf.range(tf.reduce_prod(shape[1:])), shape[1:])
        indices = (per_example(erasure.offsets) + positions) % tf.size(erasure.values)
        filling = tf.gather(tf.cast(erasure.values, result.dtype), indices)
        result = tf.where(is_within(erasure.boxes), filling, result)
    if mixing:
        partners = tf.gather(result, mixing.partners)
        fractions = per_example(mixing.fractions)
        blended = result * (1 - fractions) + partners * fractions
        result = tf.where(is_within(mixing.boxes), partners, blended)
    return tf.ensure_shape(result, images.shape)
