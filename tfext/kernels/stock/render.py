"""Renders a view with stock ops, one step after the other. The helpers take TxHxWxC clips.

The ops are those that XLA and TensorFlow Lite have. Both need the axes of a flip or a transposition
to be constants, so those are folded while tracing.
"""

import tensorflow as tf

from tfext.common.tf_internals import fold_constant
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
    clip = _state_shape(_flip(clip, view.flip_after), view.size, image.shape[-1])
    return clip if image.shape.rank == 4 else tf.squeeze(clip, 0)


def _state_shape(clip: tf.Tensor, size: tf.Tensor, channels: int | None) -> tf.Tensor:
    """Puts the static sizes into the graph, where a converter finds them. `set_shape` does not."""
    shape, known_size = tf.shape(clip), tf.get_static_value(size)
    height, width = (shape[_Y], shape[_X]) if known_size is None else known_size.tolist()
    return tf.reshape(clip, [clip.shape[0] or shape[0], height, width, channels or shape[3]])


def _orient(clip: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    order = fold_constant(tf.where(is_transposed(orientation), [0, 2, 1, 3], [0, 1, 2, 3]))
    oriented = tf.transpose(clip, order)
    oriented.set_shape([clip.shape[0], None, None, clip.shape[3]])
    return _flip(oriented, reversed_axes(orientation))


def _crop(clip: tf.Tensor, low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
    """Fails if the crop does not fit, even under XLA and TensorFlow Lite, which drop the checks."""
    start = tf.minimum(tf.maximum(low, 0), tf.shape(clip)[1:3])
    size = tf.concat([[-1], high - low, [-1]], 0)
    cropped = tf.slice(clip, tf.concat([[0], start, [0]], 0), size)
    cropped.set_shape([clip.shape[0], None, None, clip.shape[3]])
    return cropped


def _flip(clip: tf.Tensor, axes: tf.Tensor | None) -> tf.Tensor:
    if axes is None:
        return clip
    flipped_axes = fold_constant(tf.where(axes)[:, 0] + 1)
    if flipped_axes.shape[0] == 0:  # TensorFlow Lite crashes if it is to reverse no axis.
        return clip
    return tf.reverse(clip, flipped_axes)


def _pad(clip: tf.Tensor, offset: tf.Tensor, size: tf.Tensor, fill: tf.Tensor) -> tf.Tensor:
    """Unlike `tf.pad`, this takes a fill for each channel, and TensorFlow Lite has it for uint8."""
    for axis in (_X, _Y):
        shape = tf.unstack(tf.shape(clip))
        margin = size[axis - 1] - shape[axis]
        before, after = (
            tf.broadcast_to(fill, [*shape[:axis], width, *shape[axis + 1 :]])
            for width in (offset[axis - 1], margin - offset[axis - 1])
        )
        clip = tf.concat([before, clip, after], axis)
    return clip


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
