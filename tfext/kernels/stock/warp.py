"""Applies an affine or projective warp with stock ops, with the arithmetic of native/warp.c."""

import numpy as np
import tensorflow as tf

from tfext.kernels.instructions import FILL_CHANNELS


def warp(
    frames: tf.Tensor, matrix: tf.Tensor, window: tf.Tensor, fill: tf.Tensor | np.ndarray
) -> tf.Tensor:
    """The fallback of TfextWarp. `window` has the five integer pairs of Warp in warp.h."""
    size, start, flip, origin, mode = tf.unstack(window)
    shape = tf.shape(frames)

    def pixel_middles(axis: int) -> tf.Tensor:
        indices = tf.range(size[axis])
        indices = start[axis] + tf.where(flip[axis] > 0, indices[::-1], indices)
        return tf.cast(indices, tf.float64) + 0.5

    # The (y, x) in the frame that each output pixel comes from.
    row, column = pixel_middles(0)[:, None, None], pixel_middles(1)[:, None]
    sources = matrix[:, 0] * row + matrix[:, 2] + matrix[:, 1] * column
    if matrix.shape[0] == 3:
        divisors = sources[..., 2:]
        outside = tf.constant(np.inf, tf.float64)
        sources = tf.where(tf.equal(divisors, 0), outside, sources[..., :2] / divisors)
    sources -= tf.cast(origin, tf.float64)
    frame_size = tf.cast(shape[-3:-1], tf.float64)
    inside = tf.reduce_all((sources >= 0) & (sources < frame_size), -1, keepdims=True)
    pixels = tf.reshape(frames, tf.concat([shape[:-3], [shape[-3] * shape[-2], shape[-1]]], 0))

    def clamp(positions: tf.Tensor) -> tf.Tensor:
        return tf.minimum(tf.maximum(positions, 0), frame_size - 1)

    def nearest(positions: tf.Tensor) -> tf.Tensor:
        indices = tf.cast(clamp(positions), tf.int32)
        flat_indices = indices[..., 0] * shape[-2] + indices[..., 1]
        return tf.gather(pixels, flat_indices, axis=frames.ndim - 3)

    def bilinear() -> tf.Tensor:
        positions = clamp(sources - 0.5)
        down, across = tf.split(tf.cast(positions % 1, tf.float32), 2, axis=-1)
        top_left, top_right, bottom_left, bottom_right = (
            tf.cast(nearest(positions // 1 + step), tf.float32) for step in np.ndindex(2, 2)
        )
        top = top_left + across * (top_right - top_left)
        bottom = bottom_left + across * (bottom_right - bottom_left)
        blend = top + down * (bottom - top)
        return tf.cast(blend if frames.dtype.is_floating else tf.floor(blend + 0.5), frames.dtype)

    is_bilinear = mode[0] > 0
    warped = tf.cond(is_bilinear, bilinear, lambda: nearest(sources))
    return tf.where(inside, warped, fill_pixel(frames, fill))


def fill_pixel(frames: tf.Tensor, fill: tf.Tensor | np.ndarray) -> tf.Tensor:
    """Makes a pixel for these frames of four values, the last of which serves further channels."""
    channels = tf.minimum(tf.range(tf.shape(frames)[-1]), FILL_CHANNELS - 1)
    return tf.cast(tf.gather(fill, channels), frames.dtype)
