"""An affine or projective warp, with the arithmetic of warp.c."""

from typing import Any

import numpy as np
import tensorflow as tf


def warp(frames: tf.Tensor, matrix: tf.Tensor, window: tf.Tensor, fill: Any) -> tf.Tensor:
    """`window` has the integers of the struct in warp.h."""
    (size, start, flip, origin, manner), shape = tf.unstack(window), tf.shape(frames)

    def middles(axis: int) -> tf.Tensor:
        places = tf.range(size[axis])
        return tf.cast(start[axis] + tf.where(flip[axis] > 0, places[::-1], places), tf.float64)

    row, column = middles(0)[:, None, None] + 0.5, middles(1)[:, None] + 0.5
    places = matrix[:, 0] * row + matrix[:, 2] + matrix[:, 1] * column
    if matrix.shape[0] == 3:
        places = tf.where(tf.equal(places[..., 2:], 0), np.inf, places[..., :2] / places[..., 2:])
    places, own = places - tf.cast(origin, tf.float64), tf.cast(shape[-3:-1], tf.float64)
    pixels = tf.reshape(frames, tf.concat([shape[:-3], [shape[-3] * shape[-2], shape[-1]]], 0))
    inside = tf.reduce_all((places >= 0) & (places < own), -1, keepdims=True)

    def at(places: tf.Tensor) -> tf.Tensor:
        whole = tf.cast(tf.minimum(tf.maximum(places, 0), own - 1), tf.int32)
        return tf.gather(pixels, whole[..., 0] * shape[-2] + whole[..., 1], axis=frames.ndim - 3)

    def bilinear() -> tf.Tensor:
        near = tf.minimum(tf.maximum(places - 0.5, 0), own - 1)
        down, across = tf.split(tf.cast(near % 1, tf.float32), 2, axis=-1)
        a, b, c, d = (tf.cast(at(near // 1 + step), tf.float32) for step in np.ndindex(2, 2))
        top, bottom = a + across * (b - a), c + across * (d - c)
        blend = top + down * (bottom - top)
        return tf.cast(blend if frames.dtype.is_floating else tf.floor(blend + 0.5), frames.dtype)

    shown = tf.cond(manner[0] > 0, bilinear, lambda: at(places))
    return tf.where(inside, shown, pixel_of(frames, fill))


def pixel_of(frames: tf.Tensor, fill: Any) -> tf.Tensor:
    """Of four values, the last serves for any more channels."""
    return tf.cast(tf.gather(fill, tf.minimum(tf.range(tf.shape(frames)[-1]), 3)), frames.dtype)
