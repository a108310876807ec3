"""Resizes along one axis, as native/taps.c does, with only ops that TensorFlow Lite has.

A tap is one source pixel that contributes to an output pixel, together with its weight.
"""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfext.kernels.view import Filter


def _triangle(x: tf.Tensor) -> tf.Tensor:
    return tf.maximum(1 - tf.abs(x), 0)


def _keys_cubic(x: tf.Tensor) -> tf.Tensor:
    x = tf.minimum(tf.abs(x), 2)
    return tf.where(x >= 1, ((-0.5 * x + 2.5) * x - 4) * x + 2, (1.5 * x - 2.5) * x * x + 1)


def _sinc(x: tf.Tensor) -> tf.Tensor:
    x = tf.maximum(tf.abs(x), 1e-6) * np.pi
    return tf.sin(x) / x


def _lanczos(x: tf.Tensor) -> tf.Tensor:
    return tf.where(tf.abs(x) < 3, _sinc(x) * _sinc(x / 3), 0)


def _hamming(x: tf.Tensor) -> tf.Tensor:
    return tf.where(tf.abs(x) < 1, _sinc(x) * (0.54 + 0.46 * tf.cos(x * np.pi)), 0)


def _box(x: tf.Tensor) -> tf.Tensor:
    return tf.cast((x > -0.5) & (x <= 0.5), x.dtype)


# By method: the weight as a function of the distance, and the distance from which it is 0.
_WEIGHT_FUNCTIONS: dict[str, tuple[Callable[[tf.Tensor], tf.Tensor], float]] = {
    "bilinear": (_triangle, 1),
    "bicubic": (_keys_cubic, 2),
    "lanczos3": (_lanczos, 3),
    "hamming": (_hamming, 1),
    "box": (_box, 0.5),
}


def supports(filter: Filter) -> bool:
    """Tells whether `resize_axis` is to be used for this filter."""
    if filter.method == "bilinear" and not filter.antialias:
        return False  # TensorFlow Lite has an op for it.
    return filter.method == "area" or filter.method in _WEIGHT_FUNCTIONS


def resize_axis(clip: tf.Tensor, axis: int, size: tf.Tensor, filter: Filter) -> tf.Tensor:
    """Returns a TxHxWxC clip as float32, with `size` pixels along one axis."""
    indices, weights = _find_taps(tf.shape(clip)[axis], size, filter)
    later_axes = [1] * (3 - axis)
    shape = tf.concat([tf.shape(weights), later_axes], 0)
    weights = tf.reshape(tf.cast(weights, tf.float32), shape)
    values = tf.cast(tf.gather(clip, indices, axis=axis), tf.float32)
    if clip.dtype.is_floating:  # A weight of 0 would spread a NaN.
        values = tf.where(tf.equal(weights, 0), 0.0, values)
    return tf.reduce_sum(values * weights, axis + 1)


def pillow_nearest_indices(length: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """Returns the `size` pixels out of `length` that Pillow's nearest-neighbour resize picks."""
    # Pillow adds up its steps, and the rounding of that sum decides each tie.
    step = length / size
    positions = tf.cumsum(tf.concat([[step / 2], tf.fill([size - 1], step)], 0))
    return tf.minimum(tf.cast(positions, tf.int32), length - 1)


def _find_taps(length: tf.Tensor, size: tf.Tensor, filter: Filter) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns a row of source indices and a row of weights for each of `size` output pixels."""
    is_box, is_area = filter.method == "box", filter.method == "area"
    dtype = tf.float64 if is_box else tf.float32  # A box's ties must fall as Pillow's do.
    scale = tf.math.divide_no_nan(tf.cast(length, dtype), tf.cast(size, dtype))
    pixels = tf.expand_dims(tf.cast(tf.range(size), dtype), 1)
    centres = (pixels + 0.5) * scale - 0.5
    if filter == Filter("bicubic"):  # TensorFlow looks these weights up in steps of 1/1024.
        centres = tf.round(centres * 1024) / 1024
    stretch = tf.maximum(scale, 1) if filter.antialias else 1
    radius = (scale + 1) / 2 if is_area else _WEIGHT_FUNCTIONS[filter.method][1] * stretch
    extra_taps = 1 if is_box else 0  # A box still has weight at its very edge.
    count = tf.cast(tf.math.ceil(tf.cast(2 * radius, dtype)), tf.int32) + extra_taps
    sources = tf.floor(centres - radius) + tf.cast(tf.range(1, count + 1), dtype)
    if is_area:
        start, end = pixels * scale, (pixels + 1) * scale
        weights = tf.maximum(tf.minimum(sources + 1, end) - tf.maximum(sources, start), 0)
    else:
        weight_at, _ = _WEIGHT_FUNCTIONS[filter.method]
        weights = weight_at((sources - centres) / stretch)
    indices = tf.cast(sources, tf.int32)
    weights *= tf.cast((indices >= 0) & (indices < length), dtype)
    weights /= tf.reduce_sum(weights, axis=1, keepdims=True)
    return tf.minimum(tf.maximum(indices, 0), length - 1), weights
