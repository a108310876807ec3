"""Image files and zlib streams: decodes no more of them than is needed."""

import numpy as np
import tensorflow as tf

from tfext.kernels import render
from tfext.kernels.decoding import Decoded, Decoding, Header
from tfext.kernels.library import codecs
from tfext.kernels.normalization import Normalization
from tfext.kernels.stock import codecs as stock
from tfext.kernels.view import View, reversed_axes, swap_if


def inspect(data: tf.Tensor, decoding: Decoding, native: bool) -> Header:
    compiled = codecs(native)
    if compiled is None:
        return stock.inspect(data, decoding)
    header = Header(*compiled.tfext_inspect(data, decoding.max_pixels, decoding.exif))
    for value, shape in zip(header, [[2], [], [], [], []]):
        value.set_shape(shape)
    return header


def decode(
    data: tf.Tensor,
    header: Header,
    decoding: Decoding,
    view: View | None,
    tone: Normalization | None,
    native: bool,
) -> Decoded:
    """The upright image of a file whose header is sound, or a view of it."""
    compiled = codecs(native)
    view = (view or View.whole(header.size)).replace(orientation=header.orientation)
    size = header.size if view.transposed is None else swap_if(view.transposed, header.size)
    reduction = None
    if decoding.downscale and view.filter:
        view, size, reduction = _reduced(view, size, header.reducible)
    if compiled is None:
        return Decoded(render.render(stock.pixels(data, decoding, reduction), view, tone, native))

    def run(view: View, tone: Normalization | None) -> Decoded:
        flags = decoding.channels, decoding.stored, decoding.dtype == tf.uint16
        backdrop = decoding.background is not None, *(decoding.background or (0, 0, 0))
        options = [*map(int, flags), 1 if reduction is None else reduction, *map(int, backdrop)]
        options.append(int(not decoding.precise))
        padding = render.padding_of(view, decoding.dtype, tone)
        pixels, *verdict = compiled.tfext_decode(
            data, render.packed(view), options, padding, render.table_of(tone)
        )
        return _decoded(render.shaped(pixels, view, decoding.channels or None), *verdict)

    if render.runs_in_c(view.filter, decoding.dtype, tone, native):
        return run(view, tone)
    cut = View.whole(size).crop(view.window_start, view.window_size)
    window = run(cut.replace(orientation=view.turn()), None)
    rest = view.replace(window_start=tf.zeros([2], tf.int32), orientation=None, transposed=None)
    return window._replace(values=render.render(window.values, rest, tone, native))


def inflate(data: tf.Tensor, shape: tf.Tensor, dtype: tf.DType, native: bool) -> Decoded:
    """The little-endian tensor in a zlib stream."""
    if compiled := codecs(native):
        like = np.zeros([0], dtype.as_numpy_dtype)
        return _decoded(*compiled.tfext_inflate(data, tf.cast(shape, tf.int64), like))
    values = tf.io.decode_raw(tf.io.decode_compressed(data, "ZLIB"), dtype)
    return Decoded(tf.reshape(values, shape))


def _decoded(values: tf.Tensor, ok: tf.Tensor, message: tf.Tensor) -> Decoded:
    ok.set_shape([])
    message.set_shape([])
    return Decoded(values, ok, message)


def _reduced(
    view: View, size: tf.Tensor, reducible: tf.Tensor
) -> tuple[View, tf.Tensor, tf.Tensor]:
    """The view and size of the image as libjpeg shrinks it, and by what factor."""
    spare = tf.reduce_min(view.window_size // view.scaled)
    reduction = tf.reduce_max(
        tf.where((spare >= stock.REDUCTIONS) & reducible, stock.REDUCTIONS, 1)
    )
    reduced = -(-size // reduction)
    # The last stored pixel may stand for fewer than the rest. Reversed, it comes first.
    shift = tf.where(reversed_axes(view.turn()), reduced * reduction - size, 0)
    low, high = tf.unstack((tf.stack(view.window()) + shift + reduction // 2) // reduction)
    return view.replace(window_start=low, window_size=high - low), reduced, reduction
