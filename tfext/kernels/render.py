"""Makes the pixels of a view of an image, and normalizes them in the same pass."""

from collections.abc import Iterable

import numpy as np
import tensorflow as tf

from tfext.kernels.library import kernels
from tfext.kernels.normalization import Normalization, normalization_table
from tfext.kernels.stock import render as stock
from tfext.kernels.view import TWO_PASS_METHODS, Filter, View

# The filters that the C has, in the order of Filter in taps.h.
_FILTERS = (
    Filter("nearest"),
    Filter("nearest", align_corners=True),
    Filter("bilinear"),
    Filter("bilinear", align_corners=True),
    Filter("bilinear", antialias=True),
    Filter("bicubic"),
    Filter("bicubic", antialias=True),
    Filter("area"),
    *(Filter(method, antialias="pillow") for method in TWO_PASS_METHODS["pillow"]),
    *(Filter(method, antialias="torchvision") for method in TWO_PASS_METHODS["torchvision"]),
)
PACKED_SIZE_ROW = 6  # Which pair of `pack_view`'s result is the output's size.


def runs_in_c(
    filter: Filter | None, dtype: tf.DType, normalization: Normalization | None, native: bool
) -> bool:
    """Tells whether `render` would use the C kernel, which only computes on uint8 and float32."""
    filter = filter or Filter()
    only_copies = normalization is None and filter.method == "nearest"
    is_supported = filter in _FILTERS and (only_copies or dtype in (tf.uint8, tf.float32))
    return is_supported and kernels(native) is not None


def render(
    image: tf.Tensor, view: View, normalization: Normalization | None, native: bool
) -> tf.Tensor:
    """Returns what a view with no warp shows of an HxWxC image, or of each frame of a clip.

    Padding is normalized like any other pixel.
    """
    padding = padding_value(view, image.dtype, normalization)
    compiled = kernels(native)
    if compiled and runs_in_c(view.filter, image.dtype, normalization, native):
        table = normalization_table(normalization)
        rendered = compiled.tfext_render(image, pack_view(view), padding, table)
    else:
        rendered = stock.render(image, view.with_resize(), padding, normalization)
    set_rendered_shape(rendered, view, image.shape[-1], image.shape[:-3])
    return rendered


def normalize(values: tf.Tensor, normalization: Normalization, native: bool) -> tf.Tensor:
    """Normalizes an image, a batch of them, or any other tensor whose last axis is its channels."""
    if kernels(native) is None or (values.shape.rank or 0) < 3:
        return normalization(values)
    shape = tf.shape(values)
    tall_image = tf.reshape(values, [tf.reduce_prod(shape[:-2]), shape[-2], shape[-1]])
    normalized = render(tall_image, View.whole(tf.shape(tall_image)[:2]), normalization, native)
    return tf.ensure_shape(tf.reshape(normalized, shape), values.shape)


def pack_view(view: View) -> tf.Tensor:
    """Returns a view as ten int32 pairs, which are the struct View of render.h."""
    view = view.with_resize()
    orientation = view.total_orientation()
    shown_low, shown_high = view.shown_corners()
    pairs = [
        view.window_start,
        view.window_size,
        view.scaled,
        shown_low,
        shown_high,
        view.corner,
        view.size,
        [0, 0] if view.flip_before is None else view.flip_before,
        [0, 0] if view.flip_after is None else view.flip_after,
        [1 if orientation is None else orientation, _FILTERS.index(view.filter)],
    ]
    return tf.stack(pairs)


def padding_value(view: View, dtype: tf.DType, normalization: Normalization | None) -> tf.Tensor:
    """Returns the view's fill as it appears in the output of an image of this dtype."""
    if normalization:
        return normalization(tf.constant(view.fill, tf.float32))
    return tf.constant(np.asarray(view.fill).astype(dtype.as_numpy_dtype))


def set_rendered_shape(
    rendered: tf.Tensor, view: View, channels: int | None, leading: Iterable[int | None] = ()
) -> None:
    """Gives a kernel's output its static shape, with the view's size if that is known."""
    size = tf.get_static_value(view.size)
    height, width = (None, None) if size is None else size
    rendered.set_shape([*leading, height, width, channels])
