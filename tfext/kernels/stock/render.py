"""Renders a view step by step."""

import tensorflow as tf

from tfext.kernels.normalization import Normalization
from tfext.kernels.stock import taps
from tfext.kernels.view import TWO_PASS_METHODS, Filter, View, is_transposed, reversed_axes

# The whole window is resized before any of it is cut away, and as float32.
MAX_RESIZED_PIXELS = 2**28


def render(
    image: tf.Tensor, view: View, padding: tf.Tensor, tone: Normalization | None
) -> tf.Tensor:
    assert view.filter is not None
    clip = image if image.shape.rank == 4 else image[None]
    shape = [clip.shape[0], None, None, clip.shape[3]]
    if (turn := view.turn()) is not None:
        clip = tf.transpose(clip, tf.where(is_transposed(turn), [0, 2, 1, 3], [0, 1, 2, 3]))
        clip = _flip(tf.ensure_shape(clip, shape), reversed_axes(turn))
    clip = _flip(_cut(clip, *view.window()), view.flip_before)
    if view.scaled is not view.window_size:
        clip = _resize(clip, view.scaled, view.filter)
    low, high = view.shown()
    if view.size is not view.scaled:
        clip = _cut(clip, low, tf.maximum(low, high))
    if tone:
        clip = tone(clip)
    if view.unpadded is not None:
        before, size = tf.minimum(low - view.corner, view.size), tf.shape(clip)[1:3]
        margins = tf.stack([before, view.size - before - size], axis=1)
        inside = tf.expand_dims(tf.pad(tf.ones(size, tf.int32), margins), -1) > 0
        clip = tf.where(inside, tf.pad(clip, tf.pad(margins, [[1, 1], [0, 0]])), padding)
    clip = _flip(clip, view.flip_after)
    return clip if image.shape.rank == 4 else tf.squeeze(clip, 0)


def _cut(clip: tf.Tensor, low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
    return clip[:, low[0] : high[0], low[1] : high[1]]


def _flip(clip: tf.Tensor, axes: tf.Tensor | None) -> tf.Tensor:
    return clip if axes is None else tf.reverse(clip, tf.where(axes)[:, 0] + 1)


def _resize(clip: tf.Tensor, size: tf.Tensor, filter: Filter) -> tf.Tensor:
    if filter == Filter("nearest", "pillow"):
        for axis in (1, 2):
            clip = tf.gather(
                clip, taps.nearest_as_pillow(tf.shape(clip)[axis], size[axis - 1]), axis=axis
            )
        return clip
    if filter.method == "nearest" and clip.dtype in (tf.uint8, tf.float32) and clip.shape[-1]:
        return tf.cast(_resize_in_tensorflow(tf.cast(clip, tf.float32), size, filter), clip.dtype)
    if filter.method == "nearest":
        # Resizing the pixels' numbers serves every dtype.
        frames, height, width, channels = tf.unstack(tf.shape(clip))
        numbers = tf.reshape(tf.range(height * width), [height, width, 1])
        picked = _resize_in_tensorflow(numbers, size, filter)[..., 0]
        return tf.gather(tf.reshape(clip, [frames, height * width, channels]), picked, axis=1)
    if filter.antialias in TWO_PASS_METHODS:

        def in_passes(*axes: int) -> tf.Tensor:
            result = clip
            for axis in axes:  # They round a half up.
                result = _as(
                    clip.dtype, taps.resized(result, axis, size[axis - 1], filter) * (1 + 2**-21)
                )
            return result

        if filter.antialias == "torchvision":
            return in_passes(2, 1)
        rows, columns = tf.unstack(tf.shape(clip)[1:3] - size)
        return tf.cond(
            rows > tf.maximum(2 * columns, 0), lambda: in_passes(1, 2), lambda: in_passes(2, 1)
        )
    if taps.serves(filter):
        return _as(
            clip.dtype, taps.resized(taps.resized(clip, 1, size[0], filter), 2, size[1], filter)
        )
    return _as(clip.dtype, _resize_in_tensorflow(tf.cast(clip, tf.float32), size, filter))


def _as(dtype: tf.DType, values: tf.Tensor) -> tf.Tensor:
    if dtype.is_floating:
        return tf.cast(values, dtype)
    if dtype.size > 2:
        return tf.saturate_cast(tf.round(values), dtype)
    # TensorFlow Lite lacks the op with which that clips.
    return tf.cast(tf.minimum(tf.maximum(tf.round(values), dtype.min), dtype.max), dtype)


def _resize_in_tensorflow(image: tf.Tensor, size: tf.Tensor, filter: Filter) -> tf.Tensor:
    if filter.align_corners:
        return tf.compat.v1.image.resize(image, size, filter.method, align_corners=True)
    return tf.image.resize(image, size, filter.method, antialias=filter.antialias)
