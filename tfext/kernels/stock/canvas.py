"""Pastes images on a canvas, as paste.c does."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf


def paste(corners: tf.Tensor, size: tf.Tensor, fill: Any, parts: Sequence[tf.Tensor]) -> tf.Tensor:
    canvas = fill
    for corner, part in zip(tf.unstack(corners), parts):
        inside = []
        for axis in (0, 1):
            places, length = tf.range(size[axis]) - corner[axis], tf.shape(part)[axis - 3]
            inside.append((places >= 0) & (places < length))
            part = tf.gather(part, tf.where(inside[-1], places, 0), axis=part.ndim - 3 + axis)
        canvas = tf.where((inside[0][:, None] & inside[1])[..., None], part, canvas)
    return canvas
