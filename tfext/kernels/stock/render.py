"""Renders a view step by step."""

import tensorflow as tf

from tfext.kernels.tone import Tone
from tfext.kernels.view import Filter, View, is_transposed, reversed_axes

# The whole window is resized before any of it is cut away, and as float32.
MAX_RESIZED_PIXELS = 2**28


def render(image: tf.Tensor, view: View, padding: tf.Tensor, tone: Tone | None) -> tf.Tensor:
    assert view.filter is not None
    if (turn := view.turn()) is not None:
        axes = tf.where(is_transposed(turn), [1, 0, 2], [0, 1, 2])
        image = tf.ensure_shape(tf.transpose(image, axes), [None, None, image.shape[-1]])
        image = tf.reverse(image, tf.where(reversed_axes(turn))[:, 0])
    image = _flip(_cut(image, *view.window()), view.flip_before)
    if view.scaled is not view.window_size:
        image = _resize(image, view.scaled, view.filter)
    low, high = view.shown()
    if view.size is not view.scaled:
        image = _cut(image, low, tf.maximum(low, high))
    if tone:
        image = tone(image)
    if view.unpadded is not None:
        before = tf.minimum(low - view.corner, view.size)
        margins = tf.stack([before, view.size - before - tf.shape(image)[:2]], axis=1)
        margins = tf.pad(margins, [[0, 1], [0, 0]])
        inside = tf.pad(tf.ones(tf.shape(image)[:2], tf.bool)[..., None], margins)
        image = tf.where(inside, tf.pad(image, margins), padding)
    return _flip(image, view.flip_after)


def _cut(image: tf.Tensor, low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
    return tf.ensure_shape(tf.strided_slice(image, low, high), [None, None, image.shape[-1]])


def _flip(image: tf.Tensor, flip: tf.Tensor | None) -> tf.Tensor:
    return image if flip is None else tf.reverse(image, tf.where(flip)[:, 0])


def _resize(image: tf.Tensor, size: tf.Tensor, filter: Filter) -> tf.Tensor:
    if filter.method == "nearest":
        # Resizing the pixels' numbers serves every dtype.
        height, width, channels = tf.unstack(tf.shape(image))
        numbers = tf.reshape(tf.range(height * width), [height, width, 1])
        picked = _resize_in_tensorflow(numbers, size, filter)[..., 0]
        return tf.gather(tf.reshape(image, [height * width, channels]), picked)
    resized = _resize_in_tensorflow(tf.cast(image, tf.float32), size, filter)
    if image.dtype.is_floating:
        return tf.cast(resized, image.dtype)
    return tf.saturate_cast(tf.round(resized), image.dtype)


def _resize_in_tensorflow(image: tf.Tensor, size: tf.Tensor, filter: Filter) -> tf.Tensor:
    if filter.align_corners:
        return tf.compat.v1.image.resize(image, size, filter.method, align_corners=True)
    return tf.image.resize(image, size, filter.method, antialias=filter.antialias)
