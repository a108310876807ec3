"""Renders a view of an image, and the change of values that follows it."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfext.kernels.library import kernels
from tfext.kernels.view import Filter, View, is_transposed, reversed_axes

Channelwise = float | Sequence[float]

# In the order of Filter in taps.h.
_FILTERS = (
    Filter("nearest"),
    Filter("nearest", align_corners=True),
    Filter("bilinear"),
    Filter("bilinear", align_corners=True),
    Filter("bilinear", antialias=True),
    Filter("bicubic"),
    Filter("bicubic", antialias=True),
    Filter("area"),
)


@dataclasses.dataclass(frozen=True)
class Tone:
    """The float32 value `(x - shift) / divisor * factor + bias`, clipped."""

    shift: Channelwise = 0.0
    divisor: Channelwise = 1.0
    factor: float = 1.0
    bias: float = 0.0
    low: float = -math.inf
    high: float = math.inf

    def table(self) -> np.ndarray:
        """A row for each field, and a column for each channel or one for all."""
        rows = np.broadcast_arrays(*map(np.atleast_1d, dataclasses.astuple(self)))
        return np.array(rows, np.float32)

    def __call__(self, values: tf.Tensor) -> tf.Tensor:
        shift, divisor, factor, bias, low, high = self.table()
        # A plain division is optimised into a multiplication, which changes the last bit.
        values = tf.math.divide_no_nan(tf.cast(values, tf.float32) - shift, divisor) * factor + bias
        if math.isinf(self.low) and math.isinf(self.high):
            return values
        return tf.minimum(tf.maximum(values, low), high)


def runs_in_c(filter: Filter | None, native: bool) -> bool:
    return (filter is None or filter in _FILTERS) and kernels(native) is not None


def render(
    image: tf.Tensor, view: View, fill: Channelwise, tone: Tone | None, native: bool
) -> tf.Tensor:
    """Shows an HxWxC image through `view`. Padding is `fill`, which is toned like any pixel."""
    view = view.completed()
    assert view.filter is not None
    padding = tone(tf.constant(fill, tf.float32)) if tone else _constant(fill, image.dtype)
    computes = tone is not None or view.filter.method != "nearest"
    compiled = kernels(native) if runs_in_c(view.filter, native) else None
    if compiled and (image.dtype in (tf.uint8, tf.float32) or not computes):
        table = tone.table() if tone else np.zeros([0], np.float32)
        rendered = compiled.tfext_render(image, _pack(view), padding, table)
    else:
        rendered = _render_with_stock_ops(image, view, padding, tone)
    size = tf.get_static_value(view.size)
    rendered.set_shape([*((None, None) if size is None else size), image.shape[-1]])
    return rendered


def apply_tone(values: tf.Tensor, tone: Tone, native: bool) -> tf.Tensor:
    """Tones an image, a batch of them, or any other tensor whose last axis is its channels."""
    if kernels(native) is None or values.shape.rank < 3:
        return tone(values)
    shape = tf.shape(values)
    rows = tf.reshape(values, [-1, shape[-2], shape[-1]])
    toned = render(rows, View.whole(tf.shape(rows)[:2]), 0, tone, native)
    return tf.ensure_shape(tf.reshape(toned, shape), values.shape)


def _constant(value: Channelwise, dtype: tf.DType) -> tf.Tensor:
    return tf.constant(np.asarray(value).astype(dtype.as_numpy_dtype))


def _pack(view: View) -> tf.Tensor:
    """The View struct of render.c."""
    flips = [0 if flip is None else flip for flip in (view.flip_before, view.flip_after)]
    orientation = 1 if view.orientation is None else view.orientation
    geometry = [view.window_start, view.window_size, view.scaled, *view.shown()]
    return tf.stack(
        [*geometry, view.corner, view.size, flips, [orientation, _FILTERS.index(view.filter)]]
    )


def _render_with_stock_ops(
    image: tf.Tensor, view: View, padding: tf.Tensor, tone: Tone | None
) -> tf.Tensor:
    assert view.filter is not None
    if view.orientation is not None:
        axes = tf.where(is_transposed(view.orientation), [1, 0, 2], [0, 1, 2])
        image = tf.ensure_shape(tf.transpose(image, axes), [None, None, image.shape[-1]])
        image = tf.reverse(image, tf.where(reversed_axes(view.orientation))[:, 0])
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
        inside = tf.pad(tf.ones_like(image[..., :1], tf.bool), margins)
        image = tf.where(inside, tf.pad(image, margins), padding)
    return _flip(image, view.flip_after)


def _cut(image: tf.Tensor, low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
    return tf.ensure_shape(tf.strided_slice(image, low, high), [None, None, image.shape[-1]])


def _flip(image: tf.Tensor, flip: tf.Tensor | None) -> tf.Tensor:
    return image if flip is None else tf.reverse(image, tf.ones([flip], tf.int32))


def _resize(image: tf.Tensor, size: tf.Tensor, filter: Filter) -> tf.Tensor:
    if filter.method == "nearest":
        # Resizing the pixels' numbers serves every dtype.
        numbers = tf.reshape(tf.range(tf.size(image[..., 0])), tf.shape(image[..., :1]))
        picked = _resize_in_tensorflow(numbers, size, filter)[..., 0]
        return tf.gather(tf.reshape(image, [-1, tf.shape(image)[-1]]), picked)
    resized = _resize_in_tensorflow(tf.cast(image, tf.float32), size, filter)
    if image.dtype.is_floating:
        return tf.cast(resized, image.dtype)
    return tf.saturate_cast(tf.round(resized), image.dtype)


def _resize_in_tensorflow(image: tf.Tensor, size: tf.Tensor, filter: Filter) -> tf.Tensor:
    if filter.align_corners:
        return tf.compat.v1.image.resize(image, size, filter.method, align_corners=True)
    return tf.image.resize(image, size, filter.method, antialias=filter.antialias)
