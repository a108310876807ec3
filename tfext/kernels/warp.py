"""Runs a view's warp, on an image or on each frame of a clip."""

from collections.abc import Callable

import tensorflow as tf

from tfext.kernels.instructions import four
from tfext.kernels.library import kernels
from tfext.kernels.render import shaped
from tfext.kernels.stock import warp as stock
from tfext.kernels.view import View

_IN_C = "bool uint8 int8 uint16 int16 uint32 int32 int64 float32".split()  # noqa: SIM905


def render_warp(show: Callable[[View], tf.Tensor], view: View, native: bool) -> tf.Tensor:
    """`show` renders a view that has no warp. It is asked for no more than is needed."""
    warp = view.warp
    assert warp
    plain, part = view.unwarped(), warp.reads()
    frames, after = show(plain.crop(*part) if part else plain), warp.after or View.whole(view.size)
    flips = [0, 0] if after.flip_before is None else after.flip_before
    manner = [tf.cast(tf.logical_and(warp.bilinear, warp.applies), tf.int32), +warp.is_projective]
    window = tf.stack([view.size, after.window_start, flips, part[0] if part else [0, 0], manner])
    fits = frames.dtype in (tf.uint8, tf.float32) or (
        not warp.bilinear and frames.dtype.name in _IN_C
    )
    compiled = kernels(native and fits)
    matrix = warp.square if warp.is_projective else warp.square[:2]
    result = (compiled.tfext_warp if compiled else stock.warp)(
        frames, matrix, window, four(warp.fill)
    )
    return shaped(result, view, frames.shape[-1], frames.shape[:-3])
