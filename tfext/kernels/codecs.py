"""Decodes image files and zlib streams, and no more of an image than its view needs.

The C decoders report a damaged file in their outputs. TensorFlow's, which stand in for them, throw.
"""

from types import ModuleType

import numpy as np
import tensorflow as tf

from tfext.kernels import render
from tfext.kernels.decoding import Decoded, Decoding, Header
from tfext.kernels.exif import reversed_axes, swap_if
from tfext.kernels.library import codecs
from tfext.kernels.normalization import Normalization, normalization_table
from tfext.kernels.stock import codecs as stock
from tfext.kernels.view import View


def inspect(data: tf.Tensor, decoding: Decoding, native: bool) -> Header:
    """Reads the header of the image file whose bytes are `data`."""
    compiled = codecs(native)
    if compiled is None:
        return stock.inspect(data, decoding)
    header = Header(*compiled.tfext_inspect(data, decoding.max_pixels, decoding.exif))
    header.size.set_shape([2])
    for scalar in (header.orientation, header.reducible, header.ok, header.message):
        scalar.set_shape([])
    return header


def decode(
    data: tf.Tensor,
    header: Header,
    decoding: Decoding,
    view: View | None,
    normalization: Normalization | None,
    native: bool,
) -> Decoded:
    """Decodes an image file whose header is ok.

    Args:
      data: The file's bytes.
      header: What `inspect` found in them.
      decoding: The options.
      view: What to show of the upright image, with no warp. None shows all of it.
      normalization: Applied to the result, if there is one.
      native: Whether to use the C kernels.
    """
    view, size, reduction = view_of_file(header, decoding, view)
    compiled = codecs(native)
    if compiled is None:
        pixels = stock.decode(data, decoding, reduction)
        return Decoded(render.render(pixels, view, normalization, native))
    if render.runs_in_c(view.filter, decoding.dtype, normalization, native):
        return _decode_in_c(compiled, data, decoding, reduction, view, normalization)

    # The C lacks this filter or dtype, so it decodes the window and stock ops do the rest.
    window_view = View.whole(size).crop(view.window_start, view.window_size)
    window_view = window_view.replace(orientation=view.total_orientation())
    window = _decode_in_c(compiled, data, decoding, reduction, window_view, None)
    rest = view.replace(window_start=tf.zeros([2], tf.int32), orientation=None, transposed=None)
    return window._replace(values=render.render(window.values, rest, normalization, native))


def view_of_file(
    header: Header, decoding: Decoding, view: View | None
) -> tuple[View, tf.Tensor, tf.Tensor | None]:
    """Turns a view of the upright image into one of what the decoder gives.

    Returns:
      That view, the size of the image that it is of, and the factor by which the decoder is to
      shrink the file, if it may.
    """
    view = (view or View.whole(header.size)).replace(orientation=header.orientation)
    size = header.size if view.transposed is None else swap_if(view.transposed, header.size)
    if decoding.downscale and view.filter:
        return _reduce(view, size, header.reducible)
    return view, size, None


def pack_options(decoding: Decoding, reduction: tf.Tensor | None = None) -> list[tf.Tensor | int]:
    """Returns the struct DecodeOptions of codecs.h."""
    return [
        int(decoding.channels),
        int(decoding.stored),
        int(decoding.dtype == tf.uint16),
        1 if reduction is None else reduction,
        int(decoding.background is not None),
        *map(int, decoding.background or (0, 0, 0)),
        int(not decoding.precise),
    ]


def inflate(data: tf.Tensor, shape: tf.Tensor, dtype: tf.DType, native: bool) -> Decoded:
    """Decompresses a zlib stream into a little-endian tensor of this shape and dtype."""
    if compiled := codecs(native):
        dtype_carrier = np.zeros([0], dtype.as_numpy_dtype)
        return _as_decoded(*compiled.tfext_inflate(data, tf.cast(shape, tf.int64), dtype_carrier))
    values = tf.io.decode_raw(tf.io.decode_compressed(data, "ZLIB"), dtype)
    return Decoded(tf.reshape(values, shape))


def _decode_in_c(
    compiled: ModuleType,
    data: tf.Tensor,
    decoding: Decoding,
    reduction: tf.Tensor | None,
    view: View,
    normalization: Normalization | None,
) -> Decoded:
    options = pack_options(decoding, reduction)
    padding = render.padding_value(view, decoding.dtype, normalization)
    pixels, ok, message = compiled.tfext_decode(
        data, render.pack_view(view), options, padding, normalization_table(normalization)
    )
    render.set_rendered_shape(pixels, view, decoding.channels or None)
    return _as_decoded(pixels, ok, message)


def _as_decoded(values: tf.Tensor, ok: tf.Tensor, message: tf.Tensor) -> Decoded:
    ok.set_shape([])
    message.set_shape([])
    return Decoded(values, ok, message)


def _reduce(view: View, size: tf.Tensor, reducible: tf.Tensor) -> tuple[View, tf.Tensor, tf.Tensor]:
    """Picks the largest factor by which libjpeg can shrink the image without a need to enlarge it.

    Returns:
      The same view of the smaller image, that image's size, and the factor.
    """
    largest = tf.reduce_min(view.window_size // view.scaled)
    is_allowed = (largest >= stock.REDUCTIONS) & reducible
    reduction = tf.reduce_max(tf.where(is_allowed, stock.REDUCTIONS, 1))
    reduced_size = -(-size // reduction)  # Rounded up.
    # The last stored pixel may stand for fewer than the rest. On a reversed axis it comes first.
    shift = tf.where(reversed_axes(view.total_orientation()), reduced_size * reduction - size, 0)
    low, high = tf.unstack((tf.stack(view.window_corners()) + shift + reduction // 2) // reduction)
    return view.replace(window_start=low, window_size=high - low), reduced_size, reduction
