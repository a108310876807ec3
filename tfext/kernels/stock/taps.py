"""The twin of taps.c: filters in such plain ops that TensorFlow Lite has them all."""

from collections.abc import Callable
from typing import Any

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


# With each one's radius.
_KERNELS: dict[str, tuple[Callable[[tf.Tensor], tf.Tensor], float]] = {
    "bilinear": (_triangle, 1),
    "bicubic": (_keys_cubic, 2),
    "lanczos3": (_lanczos, 3),
    "hamming": (_hamming, 1),
    "box": (_box, 0.5),
}


def serves(filter: Filter) -> bool:
    """TensorFlow Lite has plain bilinear resizing itself."""
    is_own = filter.method == "bilinear" and not filter.antialias
    return filter.method in (*_KERNELS, "area") and not is_own


def resized(clip: tf.Tensor, axis: int, size: Any, filter: Filter) -> tf.Tensor:
    """A TxHxWxC clip as float32, with `size` pixels along one axis."""
    places, weights = _taps(tf.shape(clip)[axis], size, filter)
    shape = tf.concat([tf.shape(weights), [1] * (3 - axis)], 0)
    weights = tf.reshape(tf.cast(weights, tf.float32), shape)
    values = tf.cast(tf.gather(clip, places, axis=axis), tf.float32)
    if clip.dtype.is_floating:  # A weight of 0 would spread a NaN.
        values = tf.where(tf.equal(weights, 0), 0.0, values)
    return tf.reduce_sum(values * weights, axis + 1)


def nearest_as_pillow(length: tf.Tensor, size: Any) -> tf.Tensor:
    """It adds up its steps, whose rounding settles each tie."""
    step = length / size
    return tf.minimum(
        tf.cast(tf.cumsum(tf.concat([[step / 2], tf.fill([size - 1], step)], 0)), tf.int32),
        length - 1,
    )


def _taps(length: tf.Tensor, size: Any, filter: Filter) -> tuple[tf.Tensor, tf.Tensor]:
    """For each pixel of the result, a row of the source's pixels and one of their weights."""
    real = tf.float64 if filter.method == "box" else tf.float32  # Its ties have to fall right.
    scale = tf.math.divide_no_nan(tf.cast(length, real), tf.cast(size, real))
    pixels = tf.expand_dims(tf.cast(tf.range(size), real), 1)
    centres, stretch = (pixels + 0.5) * scale - 0.5, tf.maximum(scale, 1) if filter.antialias else 1
    if filter == Filter("bicubic"):  # TensorFlow looks these weights up in steps of 1/1024.
        centres = tf.round(centres * 1024) / 1024
    reach = (scale + 1) / 2 if filter.method == "area" else _KERNELS[filter.method][1] * stretch
    count = tf.cast(tf.math.ceil(tf.cast(2 * reach, real)), tf.int32) + (filter.method == "box")
    places = tf.floor(centres - reach) + tf.cast(tf.range(1, count + 1), real)
    if filter.method == "area":
        covered = tf.minimum(places + 1, (pixels + 1) * scale) - tf.maximum(places, pixels * scale)
        weights = tf.maximum(covered, 0)
    else:
        weights = _KERNELS[filter.method][0]((places - centres) / stretch)
    places = tf.cast(places, tf.int32)
    weights *= tf.cast((places >= 0) & (places < length), real)
    weights /= tf.reduce_sum(weights, axis=1, keepdims=True)
    return tf.minimum(tf.maximum(places, 0), length - 1), weights
