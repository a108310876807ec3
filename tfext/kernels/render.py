"""Renders a view of an image, and the change of values that follows it."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfext.kernels.library import kernels
from tfext.kernels.normalization import Normalization
from tfext.kernels.stock import render as stock
from tfext.kernels.view import TWO_PASS_METHODS, Filter, View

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
    *(Filter(method, peer) for peer, methods in TWO_PASS_METHODS.items() for method in methods),
)


def runs_in_c(
    filter: Filter | None, dtype: tf.DType, tone: Normalization | None, native: bool
) -> bool:
    filter = filter or Filter()
    copies = tone is None and filter.method == "nearest"
    fits = filter in _FILTERS and (copies or dtype in (tf.uint8, tf.float32))
    return fits and kernels(native) is not None


def render(image: tf.Tensor, view: View, tone: Normalization | None, native: bool) -> tf.Tensor:
    """Shows an image, or each frame of a clip, through `view`. Padding is toned like any pixel."""
    compiled, padding = kernels(native), padding_of(view, image.dtype, tone)
    if compiled and runs_in_c(view.filter, image.dtype, tone, native):
        rendered = compiled.tfext_render(image, packed(view), padding, table_of(tone))
    else:
        rendered = stock.render(image, view.completed(), padding, tone)
    return shaped(rendered, view, image.shape[-1], image.shape[:-3])


def normalize(values: tf.Tensor, tone: Normalization, native: bool) -> tf.Tensor:
    """Tones an image, a batch of them, or any other tensor whose last axis is its channels."""
    if kernels(native) is None or (values.shape.rank or 0) < 3:
        return tone(values)
    shape = tf.shape(values)
    rows = tf.reshape(values, [tf.reduce_prod(shape[:-2]), shape[-2], shape[-1]])
    toned = render(rows, View.whole(tf.shape(rows)[:2]), tone, native)
    return tf.ensure_shape(tf.reshape(toned, shape), values.shape)


def packed(view: View) -> tf.Tensor:
    """The View struct of render.h."""
    view = view.completed()
    flips = [[0, 0] if flip is None else flip for flip in (view.flip_before, view.flip_after)]
    turn = 1 if (turn := view.turn()) is None else turn
    geometry = [view.window_start, view.window_size, view.scaled, *view.shown()]
    return tf.stack(
        [*geometry, view.corner, view.size, *flips, [turn, _FILTERS.index(view.filter)]]
    )


def padding_of(view: View, dtype: tf.DType, tone: Normalization | None) -> tf.Tensor:
    if tone:
        return tone(tf.constant(view.fill, tf.float32))
    return tf.constant(np.asarray(view.fill).astype(dtype.as_numpy_dtype))


def table_of(tone: Normalization | None) -> np.ndarray:
    return tone.table() if tone else np.zeros([0], np.float32)


def shaped(rendered: tf.Tensor, view: View, channels: int | None, leading: Any = ()) -> tf.Tensor:
    size = tf.get_static_value(view.size)
    rendered.set_shape([*leading, *((None, None) if size is None else size), channels])
    return rendered
