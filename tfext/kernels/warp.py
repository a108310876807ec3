"""Makes the pixels of a view that has a warp, for an image or for each frame of a clip."""

from collections.abc import Callable

import tensorflow as tf

from tfext.kernels.instructions import expand_fill
from tfext.kernels.library import kernels
from tfext.kernels.render import set_rendered_shape
from tfext.kernels.stock import warp as stock
from tfext.kernels.view import View

# The dtypes that the C can interpolate, and those that it can copy (FRAME_TYPES in augment.h).
_BILINEAR_DTYPES = (tf.uint8, tf.float32)
_NEAREST_DTYPES = (
    *_BILINEAR_DTYPES,
    tf.bool,
    tf.int8,
    tf.uint16,
    tf.int16,
    tf.uint32,
    tf.int32,
    tf.int64,
)


def render_warp(render: Callable[[View], tf.Tensor], view: View, native: bool) -> tf.Tensor:
    """Renders the steps before a view's warp, and then the warp with the steps after it.

    Args:
      render: Makes the pixels of a view that has no warp. It is asked only for what the warp reads.
      view: A view with a warp.
      native: Whether to use the C kernel.
    """
    warp = view.warp
    assert warp
    before = view.without_warp()
    origin: tf.Tensor | list[int] = [0, 0]
    if needed := warp.needed_window():
        origin, needed_size = needed
        before = before.crop(origin, needed_size)
    frames = render(before)

    after = warp.after or View.whole(view.size)
    flips = [0, 0] if after.flip_before is None else after.flip_before
    is_bilinear = tf.cast(tf.logical_and(warp.bilinear, warp.applies), tf.int32)
    mode = [is_bilinear, int(warp.is_projective)]
    window = tf.stack([view.size, after.window_start, flips, origin, mode])  # Warp in warp.h.
    matrix = warp.full_matrix() if warp.is_projective else warp.full_matrix()[:2]

    supported_dtypes = _BILINEAR_DTYPES if warp.bilinear else _NEAREST_DTYPES
    compiled = kernels(native and frames.dtype in supported_dtypes)
    run = compiled.tfext_warp if compiled else stock.warp
    warped = run(frames, matrix, window, expand_fill(warp.fill))
    set_rendered_shape(warped, view, frames.shape[-1], frames.shape[:-3])
    return warped
