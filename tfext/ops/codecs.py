"""Drives TensorFlow's decoders to give Pillow's pixels, and no more of them than needed."""

import functools
import struct
import zlib
from typing import Any

import numpy as np
import tensorflow as tf

from tfext.kernels.render import render
from tfext.kernels.view import View, reversed_axes, swap_if_transposed
from tfext.ops import faults, headers
from tfext.ops.headers import Format, Header, out_of_line

# libjpeg treats a window's edge as the image's edge when it upsamples colour, so windows are wider.
_MARGIN = 4
_REDUCTIONS = (1, 2, 4, 8)
_PALETTE_COLOUR_TYPE = 3


class Encoded:
    """An image file whose header has been read and found sound."""

    def __init__(self, data: tf.Tensor, subject: str, max_pixels: int) -> None:
        self._subject = subject
        self._plain = headers.is_plain_jpeg(data)
        header: Header = faults.explained(
            lambda data, plain: tf.cond(
                plain, lambda: headers.plain_jpeg_header(data), lambda: headers.read_header(data)
            ),
            (data, self._plain),
            f"{subject} is truncated or has a damaged header.",
        )
        size = tf.ensure_shape(header.size, [2])
        small = tf.reduce_prod(tf.cast(size, tf.int64)) <= max_pixels
        self._data, size = faults.require(
            small & tf.equal(header.problem, ""),
            (data, size),
            f"{subject} ",
            lambda: tf.where(
                tf.not_equal(header.problem, ""),
                header.problem,
                faults.join("declares ", size, f" pixels, more than max_pixels={max_pixels}"),
            ),
            ".",
        )
        self._header = header._replace(size=size)

    def stored_values(self, spec: tf.TensorSpec) -> tf.Tensor:
        """The numbers in the file, with no colour converted: a palette PNG gives its indices."""
        format = faults.require(
            tf.not_equal(self._header.format, Format.GIF),
            self._header.format,
            f"{self._subject} is a GIF, whose indices TensorFlow cannot give. Save it as a PNG.",
        )
        values = self._decode(functools.partial(_stored_values, dtype=spec.dtype), format)
        if spec.shape[-1] is not None:  # A grey file may stand for a picture of three channels.
            channels = tf.shape(values)[2]
            wanted = tf.minimum(tf.range(spec.shape[-1]), channels - 1)
            fits = tf.equal(channels, spec.shape[-1])
            values = tf.cond(fits, lambda: values, lambda: tf.gather(values, wanted, axis=2))
        return tf.ensure_shape(values, [None, None, spec.shape[-1]])

    def _decode(self, decoder: Any, *arguments: Any) -> Any:
        message = f"{self._subject} is truncated or damaged, and cannot be decoded."
        return faults.explained(decoder, (self._data, *arguments), message)


class EncodedImage(Encoded):
    """An image that is decoded once it is known which part of it will be seen."""

    def __init__(
        self,
        data: tf.Tensor,
        subject: str,
        max_pixels: int,
        channels: int,
        exif: bool,
        downscale: bool,
    ) -> None:
        super().__init__(data, subject, max_pixels)
        self._channels, self._downscale = channels, downscale
        self._orientation = self._header.orientation if exif else tf.constant(1)
        self.size = swap_if_transposed(self._header.size, self._orientation)
        self.shape = tf.TensorShape([None, None, channels or None])

    def upright(self, native: bool) -> tf.Tensor:
        pixels, view = self.pixels_for(View.whole(self.size), exactly=False)
        turned = tf.not_equal(self._orientation, 1)
        return tf.cond(turned, lambda: render(pixels, view, 0, None, native), lambda: pixels)

    def pixels_for(self, view: View, exactly: bool) -> tuple[tf.Tensor, View]:
        """Stored pixels and a view of them that shows the same as `view` of the upright image.

        They cover its whole window, or `exactly` what the C kernel reads of it.
        """
        size, reduction = self.size, tf.constant(1)
        if self._downscale and view.filter:
            view, size, reduction = self._reduced(view)
        low, high = view.footprint() if exactly else view.window()
        low = tf.maximum(low - _MARGIN, 0)
        extent = tf.maximum(tf.minimum(high + _MARGIN, size) - low, 1)

        def decode(data: Any, plain: Any, low: Any, extent: Any, *rest: Any) -> Any:
            def plain_jpeg() -> tuple[tf.Tensor, tf.Tensor]:
                reduce = rest[-1] if self._downscale else None
                return _jpeg_window(data, low, extent, reduce), low

            def other() -> tuple[tf.Tensor, tf.Tensor]:
                return _window_or_whole(data, low, extent, *rest, alpha=self._channels in (0, 4))

            return tf.cond(plain, plain_jpeg, other)

        pixels, origin = self._decode(
            decode,
            self._plain,
            low,
            extent,
            self._header.format,
            size,
            self._orientation,
            reduction,
        )
        pixels = tf.ensure_shape(self._with_channels(pixels), self.shape)
        start = view.window_start - origin
        return pixels, view.replace(window_start=start, orientation=self._orientation)

    def _reduced(self, view: View) -> tuple[View, tf.Tensor, tf.Tensor]:
        """The view and size of the image as libjpeg shrinks it, and by what factor."""
        spare = tf.reduce_min(view.window_size // view.scaled)
        allowed = (spare >= _REDUCTIONS) & tf.equal(self._header.format, Format.JPEG)
        reduction = tf.reduce_max(tf.where(allowed, _REDUCTIONS, 1))
        size = -(-self.size // reduction)
        # The last stored pixel may stand for fewer than the rest. Reversed, it comes first.
        shift = tf.where(reversed_axes(self._orientation), size * reduction - self.size, 0)
        low, high = tf.unstack((tf.stack(view.window()) + shift + reduction // 2) // reduction)
        return view.replace(window_start=low, window_size=high - low), size, reduction

    def _with_channels(self, pixels: tf.Tensor) -> tf.Tensor:
        """From RGB or RGBA to what was asked for."""
        if self._channels == 3:
            return pixels
        if self._channels == 1:  # Pillow's weights and rounding.
            luma = tf.reduce_sum(tf.cast(pixels, tf.int32) * [19595, 38470, 7471], 2, keepdims=True)
            return tf.cast((luma + 2**15) // 2**16, tf.uint8)
        if self._channels == 4:
            return _opaque(pixels)
        return pixels[..., : _stored_channels(self._data, self._header.format)]


def _opaque(pixels: tf.Tensor) -> tf.Tensor:
    return tf.pad(pixels, [[0, 0], [0, 0], [0, 4 - tf.shape(pixels)[2]]], constant_values=255)


@out_of_line
def _stored_channels(data: tf.Tensor, format: tf.Tensor) -> tf.Tensor:
    """1 for grey, 4 where there may be alpha, and otherwise 3."""
    by_colour_type = [1, 3, 3, 3, 4, 3, 4]
    readers = [
        lambda: tf.minimum(tf.image.extract_jpeg_shape(data)[2], 3),
        lambda: tf.gather(
            by_colour_type, tf.minimum(headers.png_depth_and_colour_type(data)[1], 6)
        ),
        lambda: tf.constant(4),
    ]
    return tf.switch_case(tf.minimum(format, 2), readers)


def _jpeg_window(data: Any, low: Any, extent: Any, reduction: tf.Tensor | None) -> tf.Tensor:
    def decode(ratio: int) -> tf.Tensor:
        window = tf.concat([low, extent], axis=0)
        return tf.io.decode_and_crop_jpeg(data, window, 3, ratio, dct_method="INTEGER_ACCURATE")

    if reduction is None:
        return decode(1)
    branches = [functools.partial(decode, ratio) for ratio in _REDUCTIONS]
    return tf.switch_case(tf.gather([0, 0, 1, 1, 2, 2, 2, 2, 3], reduction), branches)


@out_of_line
def _window_or_whole(
    data: tf.Tensor,
    low: tf.Tensor,
    extent: tf.Tensor,
    format: tf.Tensor,
    size: tf.Tensor,
    orientation: tf.Tensor,
    reduction: tf.Tensor,
    alpha: bool,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Pixels that cover an upright window, and where in the upright image they start."""
    whole = tf.zeros([2], tf.int32)

    def jpeg() -> tuple[tf.Tensor, tf.Tensor]:
        # A window misses a cut that lies below it. Without an end marker last, only decoding
        # everything tells a truncated file from one with more after the marker.
        ends = tf.equal(tf.strings.substr(data, -2, 2), headers.JPEG_END)
        start, length = tf.where(ends, low, whole), tf.where(ends, extent, size)
        stored = tf.where(reversed_axes(orientation), size - start - length, start)
        window = swap_if_transposed(tf.stack([stored, length]), orientation)
        return _jpeg_window(data, window[0], window[1], reduction), start

    def png() -> tuple[tf.Tensor, tf.Tensor]:
        return tf.io.decode_png(data, 4 if alpha else 3), whole

    def other() -> tuple[tf.Tensor, tf.Tensor]:
        pixels = tf.io.decode_image(data, expand_animations=False)
        return tf.ensure_shape(pixels, [None] * 3)[..., : 4 if alpha else 3], whole

    return tf.switch_case(tf.minimum(format, 2), [jpeg, png, other])


@out_of_line
def _stored_values(data: tf.Tensor, format: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    decoders = [
        lambda: tf.cast(tf.io.decode_jpeg(data, dct_method="INTEGER_ACCURATE"), dtype),
        lambda: _stored_png_values(data, dtype),
        lambda: tf.cast(tf.io.decode_image(data, expand_animations=False), dtype),
    ]
    return tf.switch_case(tf.minimum(format, 2), decoders)


def _stored_png_values(data: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    depth, colour_type = headers.png_depth_and_colour_type(data)
    has_palette = tf.equal(colour_type, _PALETTE_COLOUR_TYPE)
    # Only the header and the pixels are kept, with a palette whose colour n is (n, n, n).
    palette = b"PLTE" + np.arange(256, dtype=np.uint8).repeat(3).tobytes()
    chunk = struct.pack(">I", 768) + palette + struct.pack(">I", zlib.crc32(palette))
    data = (
        tf.strings.substr(data, 0, 33)
        + tf.where(has_palette, chunk, b"")
        + headers.png_pixels(data)
    )

    def narrow() -> tf.Tensor:  # TensorFlow stretches 1, 2 and 4 bits over 0 to 255.
        return tf.io.decode_png(data) // tf.cast(255 // (2**depth - 1), tf.uint8)

    readers = [
        (has_palette, lambda: tf.io.decode_png(data, 3)[..., :1]),
        (tf.equal(depth, 16), lambda: tf.io.decode_png(data, dtype=tf.uint16)),
        (tf.equal(depth, 8), lambda: tf.io.decode_png(data)),
        (tf.constant(True), narrow),
    ]
    choice = tf.cast(tf.where([applies for applies, _ in readers])[0, 0], tf.int32)
    return tf.switch_case(choice, [lambda read=read: tf.cast(read(), dtype) for _, read in readers])
