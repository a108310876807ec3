"""Renders a view with stock ops, one step after the other. The helpers take TxHxWxC clips."""

import tensorflow as tf

from tfext.kernels.exif import is_transposed, reversed_axes
from tfext.kernels.normalization import Normalization
from tfext.kernels.stock import taps
from tfext.kernels.view import TWO_PASS_METHODS, Filter, View

# There is a limit because the whole window is resized, as float32, before any of it is cut away.
MAX_RESIZED_PIXELS = 2**28
_Y, _X = 1, 2  # The axes of a clip.
# Pillow and torchvision round a half up, and `tf.round` to even. This factor tips halves upwards.
_HALF_UP = 1 + 2**-21


def render(
    image: tf.Tensor, view: View, padding: tf.Tensor, normalization: Normalization | None
) -> tf.Tensor:
    """The fallback of TfextRender. The view's resize must be set, as by `View.with_resize`."""
    assert view.filter is not None
    clip = image if image.shape.rank == 4 else image[None]
    orientation = view.total_orientation()
    if orientation is not None:
        clip = _orient(clip, orientation)
    clip = _flip(_crop(clip, *view.window_corners()), view.flip_before)
    # A step that the view never took has left the very same tensor in both fields.
    if view.scaled is not view.window_size:
        clip = _resize(clip, view.scaled, view.filter)
    low, high = view.shown_corners()
    if view.size is not view.scaled:
        clip = _crop(clip, low, tf.maximum(low, high))
    if normalization:
        clip = normalization(clip)
    if view.unpadded is not None:
        clip = _pad(clip, tf.minimum(low - view.corner, view.size), view.size, padding)
    clip = _flip(clip, view.flip_after)
    return clip if image.shape.rank == 4 else tf.squeeze(clip, 0)


def _orient(clip: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    shape = [clip.shape[0], None, None, clip.shape[3]]
    clip = tf.transpose(clip, tf.where(is_transposed(orientation), [0, 2, 1, 3], [0, 1, 2, 3]))
    return _flip(tf.ensure_shape(clip, shape), reversed_axes(orientation))


def _crop(clip: tf.Tensor, low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
    return clip[:, low[0] : high[0], low[1] : high[1]]


def _flip(clip: tf.Tensor, axes: tf.Tensor | None) -> tf.Tensor:
    return clip if axes is None else tf.reverse(clip, tf.where(axes)[:, 0] + 1)


def _pad(clip: tf.Tensor, offset: tf.Tensor, size: tf.Tensor, fill: tf.Tensor) -> tf.Tensor:
    """Unlike `tf.pad`, this takes a fill for each channel."""
    clip_size = tf.shape(clip)[1:3]
    margins = tf.stack([offset, size - offset - clip_size], axis=1)
    inside = tf.expand_dims(tf.pad(tf.ones(clip_size, tf.int32), margins), -1) > 0
    return tf.where(inside, tf.pad(clip, tf.pad(margins, [[1, 1], [0, 0]])), fill)


def _resize(clip: tf.Tensor, size: tf.Tensor, filter: Filter) -> tf.Tensor:
    if filter.method == "nearest":
        return _resize_nearest(clip, size, filter)
    if filter.antialias in TWO_PASS_METHODS:
        return _resize_in_two_passes(clip, size, filter)
    if taps.supports(filter):
        resized = taps.resize_axis(clip, _Y, size[0], filter)
        resized = taps.resize_axis(resized, _X, size[1], filter)
    else:
        resized = _resize_in_tensorflow(tf.cast(clip, tf.float32), size, filter)
    return _round_to(clip.dtype, resized)


def _resize_nearest(clip: tf.Tensor, size: tf.Tensor, filter: Filter) -> tf.Tensor:
    if filter == Filter("nearest", "pillow"):
        for axis in (_Y, _X):
            indices = taps.pillow_nearest_indices(tf.shape(clip)[axis], size[axis - 1])
            clip = tf.gather(clip, indices, axis=axis)
        return clip
    if clip.dtype in (tf.uint8, tf.float32) and clip.shape[-1]:
        return tf.cast(_resize_in_tensorflow(tf.cast(clip, tf.float32), size, filter), clip.dtype)
    # Resizing an image of the pixels' indices works for every dtype.
    frames, height, width, channels = tf.unstack(tf.shape(clip))
    indices = tf.reshape(tf.range(height * width), [height, width, 1])
    indices = _resize_in_tensorflow(indices, size, filter)[..., 0]
    return tf.gather(tf.reshape(clip, [frames, height * width, channels]), indices, axis=1)


def _resize_in_two_passes(clip: tf.Tensor, size: tf.Tensor, filter: Filter) -> tf.Tensor:
    """Resizes as Pillow or torchvision does, which round after each axis."""

    def in_order(*axes: int) -> tf.Tensor:
        result = clip
        for axis in axes:
            resized = taps.resize_axis(result, axis, size[axis - 1], filter)
            result = _round_to(clip.dtype, resized * _HALF_UP)
        return result

    if filter.antialias == "torchvision":
        return in_order(_X, _Y)
    # Pillow starts with y if the image loses far more rows than columns.
    lost_rows, lost_columns = tf.unstack(tf.shape(clip)[1:3] - size)
    y_first = lost_rows > tf.maximum(2 * lost_columns, 0)
    return tf.cond(y_first, lambda: in_order(_Y, _X), lambda: in_order(_X, _Y))


def _round_to(dtype: tf.DType, values: tf.Tensor) -> tf.Tensor:
    """Casts float32, with rounding and clipping for an integer dtype."""
    if dtype.is_floating:
        return tf.cast(values, dtype)
    if dtype.size > 2:
        return tf.saturate_cast(tf.round(values), dtype)
    # TensorFlow Lite lacks the op with which `saturate_cast` clips.
    return tf.cast(tf.minimum(tf.maximum(tf.round(values), dtype.min), dtype.max), dtype)


def _resize_in_tensorflow(image: tf.Tensor, size: tf.Tensor, filter: Filter) -> tf.Tensor:
    if filter.align_corners:
        return tf.compat.v1.image.resize(image, size, filter.method, align_corners=True)
    return tf.image.resize(image, size, filter.method, antialias=filter.antialias)
