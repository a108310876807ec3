"""Runs a program of colour steps and warps one step at a time, with the arithmetic of the C.

Each colour step takes `pixels`, a float32 TxHxWxC clip of whole numbers from 0 to 255, and
`values`, the numbers after its code. `Code` in instructions.py says what they mean.
"""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from tfext.kernels.instructions import FILL_CHANNELS, PILLOWS_LUMA, Code
from tfext.kernels.stock import warp

_ColourStep = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
_SIXTH = 4096.0  # HSV counts a hue in so many parts of a sixth of the circle, as colour.c does.


def augment(frames: tf.Tensor, program: tf.Tensor, tables: tf.Tensor) -> tf.Tensor:
    """The fallback of TfextAugment."""
    colour_steps = dict(_COLOUR_STEPS)
    colour_steps[Code.TABLE] = functools.partial(_look_up, tables=tables)

    def run_step(clip: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
        values = step[1:]

        def run(code: Code) -> tf.Tensor:
            if code is Code.NOTHING:
                return clip
            if code is Code.CUTOUT:
                return _cut_out(clip, values)
            if code is Code.WARP:
                return _warp(clip, values)
            pixels = tf.floor(tf.clip_by_value(tf.cast(clip, tf.float32), 0, 255) + 0.5)
            return tf.cast(colour_steps[code](pixels, tf.cast(values, tf.float32)), clip.dtype)

        branches = [functools.partial(run, code) for code in Code]
        return tf.ensure_shape(tf.switch_case(tf.cast(step[0], tf.int32), branches), clip.shape)

    is_clip = frames.shape.rank == 4
    clip = tf.foldl(run_step, tf.convert_to_tensor(program), frames if is_clip else frames[None])
    return clip if is_clip else clip[0]


def _blend(base: tf.Tensor | int, pixels: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    """Goes `factor` of the way from `base` to the pixels, and truncates as Pillow does."""
    return tf.floor(tf.clip_by_value(base + factor * (pixels - base), 0, 255))


def _split_rgb(pixels: tf.Tensor) -> list[tf.Tensor]:
    return [pixels[..., channel : channel + 1] for channel in range(3)]


def _to_grey(pixels: tf.Tensor, weights: tf.Tensor | Sequence[float]) -> tf.Tensor:
    red, green, blue = _split_rgb(pixels)
    return tf.floor(red * weights[0] + green * weights[1] + blue * weights[2] + weights[3])


def _if_rgb(
    pixels: tf.Tensor,
    for_rgb: Callable[[], tf.Tensor],
    for_grey: Callable[[], tf.Tensor] | None = None,
) -> tf.Tensor:
    """Branches on the number of channels. By default grey pixels stay as they are."""
    for_grey = for_grey or (lambda: pixels)
    if pixels.shape[-1] is not None:
        return for_rgb() if pixels.shape[-1] == 3 else for_grey()
    return tf.cond(tf.equal(tf.shape(pixels)[-1], 3), for_rgb, for_grey)


def _blend_with_constant(pixels: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    return _blend(tf.floor(tf.minimum(values[1], 255)), pixels, values[0])


def _solarize(pixels: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    return tf.where(pixels < values[0], pixels, 255 - pixels)


def _solarize_add(pixels: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    return tf.where(pixels < 128, tf.minimum(pixels + values[0], 255), pixels)


def _posterize(pixels: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    spacing_by_bits = np.float32(2 ** np.arange(8, -1, -1))
    return pixels - pixels % tf.gather(spacing_by_bits, tf.cast(values[0], tf.int32))


def _autocontrast(pixels: tf.Tensor, _: tf.Tensor) -> tf.Tensor:
    pixels = tf.cast(pixels, tf.float64)
    low = tf.reduce_min(pixels, [1, 2], keepdims=True)
    high = tf.reduce_max(pixels, [1, 2], keepdims=True)
    scale = tf.math.divide_no_nan(tf.constant(255, tf.float64), high - low)
    stretched = tf.floor(tf.clip_by_value(pixels * scale + -low * scale, 0, 255))
    return tf.where(high > low, stretched, pixels)


def _equalize(pixels: tf.Tensor, _: tf.Tensor) -> tf.Tensor:
    # Each channel of each frame has its own 256 bins, in one long histogram.
    frames, height, width, channels = tf.unstack(tf.shape(pixels))
    planes = tf.reshape(tf.range(frames * channels), [frames, 1, 1, channels])
    bins = planes * 256 + tf.cast(pixels, tf.int32)
    counts = tf.math.bincount(tf.reshape(bins, [-1]), minlength=frames * channels * 256)
    brightest_counts = tf.gather(counts, tf.reduce_max(bins, [1, 2]))
    steps = tf.reshape(height * width - brightest_counts, [-1, 1]) // 255
    darker_counts = tf.cumsum(tf.reshape(counts, [-1, 256]), 1, exclusive=True)
    equalized = (darker_counts + steps // 2) // tf.maximum(steps, 1)
    tables = tf.where(steps > 0, tf.minimum(equalized, 255), tf.range(256))
    return tf.gather(tf.reshape(tables, [-1]), bins)


def _look_up(pixels: tf.Tensor, values: tf.Tensor, tables: tf.Tensor) -> tf.Tensor:
    indices = tf.range(tf.shape(pixels)[-1]) * 256 + tf.cast(pixels, tf.int32)
    return tf.gather(tf.reshape(tables[tf.cast(values[0], tf.int32)], [-1]), indices)


def _contrast(pixels: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    grey = tf.cast(_if_rgb(pixels, lambda: _to_grey(pixels, PILLOWS_LUMA)), tf.float64)
    mean = tf.floor(tf.reduce_mean(grey, [1, 2], keepdims=True) + 0.5)
    return _blend(tf.cast(mean, tf.float32), pixels, values[0])


def _saturation(pixels: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    return _if_rgb(pixels, lambda: _blend(_to_grey(pixels, values[1:5]), pixels, values[0]))


def _to_hue_top_chroma(pixels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Returns the hue, the largest channel, and the chroma, which is the largest less the least.

    The hue is in sixths of the circle times the chroma, so it is a whole number.
    """
    red, green, blue = _split_rgb(pixels)
    top = tf.reduce_max(pixels, -1, keepdims=True)
    chroma = top - tf.reduce_min(pixels, -1, keepdims=True)
    hue = tf.where(tf.equal(top, green), blue - red + 2 * chroma, red - green + 4 * chroma)
    hue = tf.where(tf.equal(top, red), green - blue, hue)
    return hue % tf.maximum(6 * chroma, 1), top, chroma


def _below_top(hue: tf.Tensor, chroma: tf.Tensor | float) -> tf.Tensor:
    """Returns how far red, green and blue lie below the largest of them, for such a hue."""
    hues = (hue + chroma * tf.constant([5.0, 3.0, 1.0])) % tf.maximum(6 * chroma, 1)
    limits = chroma + 0 * hues  # `clip_by_value` wants them in the shape of the values.
    return tf.clip_by_value(tf.minimum(hues, 4 * chroma - hues), 0, limits)


def _hue(pixels: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    def for_rgb() -> tf.Tensor:
        hue, top, chroma = _to_hue_top_chroma(pixels)
        shift = tf.where(values[0] < 0, values[0] + 1, values[0])
        return top - _below_top(hue + tf.floor(6 * shift * chroma + 0.5), chroma)

    return _if_rgb(pixels, for_rgb)


def _hsv(pixels: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    def for_rgb() -> tf.Tensor:
        value_factor, hue_shift, saturation_factor = values[0], values[1], values[2]
        hue, old_top, old_chroma = _to_hue_top_chroma(pixels)
        hue = tf.floor(tf.math.divide_no_nan(hue * _SIXTH, old_chroma))
        hue += tf.floor(6 * _SIXTH * (hue_shift + 4) + 0.5)  # Four circles make it positive.
        # The new top and chroma are in quarters of a pixel value.
        top = tf.minimum(tf.floor(old_top * (4 * value_factor) + 0.5), 4 * 255)
        chroma = tf.math.divide_no_nan(top * old_chroma * saturation_factor, old_top)
        chroma = tf.minimum(tf.floor(chroma + 0.5), top)
        return (top + 2 - chroma * _below_top(hue, _SIXTH) // _SIXTH) // 4

    return _if_rgb(pixels, for_rgb, lambda: _blend(0, pixels, values[0]))


def _sharpness(pixels: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    # Pillow smooths with 3x3 ones that have a 5 in the middle, and leaves the outermost pixels.
    sums = _convolve(_convolve(pixels, tf.ones([3]), 1), tf.ones([3]), 2) + 4 * pixels
    sharp = _blend(tf.floor(sums * np.float32(1 / 13) + values[1]), pixels, values[0])
    y, x = (tf.range(tf.shape(pixels)[axis]) for axis in (1, 2))
    is_inner = ((y > 0) & (y < y[-1]))[:, None] & (x > 0) & (x < x[-1])
    return tf.where(is_inner[..., None], sharp, pixels)


def _blur(pixels: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    sigma = values[0]
    radius = tf.floor(3.5 * sigma + 0.5)
    weights = tf.exp(-0.5 * tf.math.divide_no_nan(tf.range(-radius, radius + 1), sigma) ** 2)
    weights /= tf.reduce_sum(weights)
    return tf.round(_convolve(_convolve(pixels, weights, 1), weights, 2))


def _convolve(pixels: tf.Tensor, weights: tf.Tensor, axis: int) -> tf.Tensor:
    """Filters along one axis. Beyond its ends the image is reflected."""
    size, radius = tf.shape(pixels)[axis], tf.size(weights) // 2
    indices = tf.range(-radius, size + radius) % (2 * size)
    padded = tf.gather(pixels, tf.minimum(indices, 2 * size - 1 - indices), axis=axis)
    kernel = tf.reshape(weights, [-1, 1, 1, 1] if axis == 1 else [1, -1, 1, 1])
    kernel = tf.tile(kernel, [1, 1, tf.shape(pixels)[-1], 1])
    return tf.nn.depthwise_conv2d(padded, kernel, [1, 1, 1, 1], "VALID")


def _cut_out(clip: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    top, left, bottom, right = (values[index] for index in range(4))
    y, x = (tf.cast(tf.range(tf.shape(clip)[axis]), tf.float64) + 0.5 for axis in (1, 2))
    inside = ((y > top) & (y <= bottom))[:, None] & (x > left) & (x <= right)
    return tf.where(inside[..., None], warp.fill_pixel(clip, values[-FILL_CHANNELS:]), clip)


def _warp(clip: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    matrix = tf.reshape(values[:6], [2, 3])
    is_bilinear = tf.cast(values[6] > 0, tf.int32)
    whole_frame = tf.stack([tf.shape(clip)[1:3], [0, 0], [0, 0], [0, 0], [is_bilinear, 0]])
    return warp.warp(clip, matrix, whole_frame, values[-FILL_CHANNELS:])


_COLOUR_STEPS: dict[Code, _ColourStep] = {
    Code.BLEND: _blend_with_constant,
    Code.SOLARIZE: _solarize,
    Code.SOLARIZE_ADD: _solarize_add,
    Code.POSTERIZE: _posterize,
    Code.AUTOCONTRAST: _autocontrast,
    Code.EQUALIZE: _equalize,
    Code.CONTRAST: _contrast,
    Code.SATURATION: _saturation,
    Code.HUE: _hue,
    Code.SHARPNESS: _sharpness,
    Code.BLUR: _blur,
    Code.HSV: _hsv,
}
