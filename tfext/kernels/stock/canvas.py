"""Pastes images on a canvas with stock ops."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf


def paste(
    corners: tf.Tensor, size: tf.Tensor, fill: np.ndarray, parts: Sequence[tf.Tensor]
) -> tf.Tensor:
    """The fallback of TfextPaste. Each part is cut to what falls on the canvas."""
    canvas = fill
    for corner, part in zip(tf.unstack(corners), parts):
        covers = []  # Which of the canvas's rows, and then which of its columns.
        for axis in (0, 1):
            indices = tf.range(size[axis]) - corner[axis]
            is_inside = (indices >= 0) & (indices < tf.shape(part)[axis - 3])
            part = tf.gather(part, tf.where(is_inside, indices, 0), axis=part.ndim - 3 + axis)
            covers.append(is_inside)
        rows, columns = covers
        canvas = tf.where((rows[:, None] & columns)[..., None], part, canvas)
    return canvas
