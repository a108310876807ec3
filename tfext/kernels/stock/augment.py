"""Runs a program step by step, with the arithmetic of augment.c."""

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from tfext.kernels.instructions import PILLOWS_LUMA, Code
from tfext.kernels.stock import warp


def augment(frames: tf.Tensor, program: tf.Tensor, tables: tf.Tensor) -> tf.Tensor:
    clip = frames if frames.shape.rank == 4 else frames[None]

    def run(clip: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
        values = step[1:]

        def in_levels(change: Any) -> tf.Tensor:
            levels = tf.floor(tf.clip_by_value(tf.cast(clip, tf.float32), 0, 255) + 0.5)
            extra = [tables] if change is _table else []
            return tf.cast(change(levels, tf.cast(values, tf.float32), *extra), clip.dtype)

        branches: dict[int, Any] = {c: functools.partial(in_levels, f) for c, f in _COLOURS.items()}
        branches[Code.CUTOUT] = lambda: _cut_out(clip, values)
        branches[Code.WARP] = lambda: _warp(clip, values)
        chosen = [branches.get(code, lambda: clip) for code in Code]
        return tf.ensure_shape(tf.switch_case(tf.cast(step[0], tf.int32), chosen), clip.shape)

    clip = tf.foldl(run, tf.convert_to_tensor(program), clip)
    return clip if frames.shape.rank == 4 else clip[0]


def _blended(base: Any, levels: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    return tf.floor(tf.clip_by_value(base + factor * (levels - base), 0, 255))


def _grey(levels: tf.Tensor, weights: Any) -> tf.Tensor:
    red, green, blue = (levels[..., k : k + 1] for k in range(3))
    return tf.floor(red * weights[0] + green * weights[1] + blue * weights[2] + weights[3])


def _if_rgb(levels: tf.Tensor, change: Any, of_grey: Any = None) -> tf.Tensor:
    of_grey = of_grey or (lambda: levels)
    if levels.shape[-1] is not None:
        return change() if levels.shape[-1] == 3 else of_grey()
    return tf.cond(tf.equal(tf.shape(levels)[-1], 3), change, of_grey)


def _posterize(levels: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    unit = tf.gather(np.float32(2 ** np.arange(8, -1, -1)), tf.cast(values[0], tf.int32))
    return levels - levels % unit


def _autocontrast(levels: tf.Tensor, _: tf.Tensor) -> tf.Tensor:
    wide = tf.cast(levels, tf.float64)
    low, high = (pick(wide, [1, 2], keepdims=True) for pick in (tf.reduce_min, tf.reduce_max))
    scale = tf.math.divide_no_nan(tf.constant(255, tf.float64), high - low)
    stretched = tf.floor(tf.clip_by_value(wide * scale + -low * scale, 0, 255))
    return tf.where(high > low, stretched, wide)


def _equalize(levels: tf.Tensor, _: tf.Tensor) -> tf.Tensor:
    frames, height, width, channels = tf.unstack(tf.shape(levels))
    planes = tf.reshape(tf.range(frames * channels), [frames, 1, 1, channels])
    places = planes * 256 + tf.cast(levels, tf.int32)
    counts = tf.math.bincount(tf.reshape(places, [-1]), minlength=frames * channels * 256)
    counts, last = tf.reshape(counts, [-1, 256]), tf.reduce_max(places, [1, 2])
    steps = tf.reshape(height * width - tf.gather(tf.reshape(counts, [-1]), last), [-1, 1]) // 255
    spread = (tf.cumsum(counts, 1, exclusive=True) + steps // 2) // tf.maximum(steps, 1)
    tables = tf.where(steps > 0, tf.minimum(spread, 255), tf.range(256))
    return tf.gather(tf.reshape(tables, [-1]), places)


def _table(levels: tf.Tensor, values: tf.Tensor, tables: tf.Tensor) -> tf.Tensor:
    places = tf.range(tf.shape(levels)[-1]) * 256 + tf.cast(levels, tf.int32)
    return tf.gather(tf.reshape(tables[tf.cast(values[0], tf.int32)], [-1]), places)


def _contrast(levels: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    grey = tf.cast(_if_rgb(levels, lambda: _grey(levels, PILLOWS_LUMA)), tf.float64)
    mean = tf.floor(tf.reduce_mean(grey, [1, 2], keepdims=True) + 0.5)
    return _blended(tf.cast(mean, tf.float32), levels, values[0])


def _shade(levels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The hue in sixths of a turn times the chroma, the top level, and the chroma."""
    red, green, blue = (levels[..., k : k + 1] for k in range(3))
    top = tf.reduce_max(levels, -1, keepdims=True)
    chroma = top - tf.reduce_min(levels, -1, keepdims=True)
    hue = tf.where(tf.equal(top, green), blue - red + 2 * chroma, red - green + 4 * chroma)
    return tf.where(tf.equal(top, red), green - blue, hue) % tf.maximum(6 * chroma, 1), top, chroma


def _drops(hue: tf.Tensor, chroma: Any) -> tf.Tensor:
    hues = (hue + chroma * tf.constant([5.0, 3.0, 1.0])) % tf.maximum(6 * chroma, 1)
    return tf.clip_by_value(tf.minimum(hues, 4 * chroma - hues), 0, chroma + 0 * hues)


def _hue(levels: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    hue, top, chroma = _shade(levels)
    hue += tf.floor(6 * tf.where(values[0] < 0, values[0] + 1, values[0]) * chroma + 0.5)
    return top - _drops(hue, chroma)


def _hsv(levels: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    def scaled() -> tf.Tensor:
        (hue, own, chroma), sixth = _shade(levels), 4096.0
        hue = tf.floor(tf.math.divide_no_nan(hue * sixth, chroma))
        hue += tf.floor(6 * sixth * (values[1] + 4) + 0.5)
        top = tf.minimum(tf.floor(own * (4 * values[0]) + 0.5), 4 * 255)
        depth = tf.floor(tf.math.divide_no_nan(top * chroma * values[2], own) + 0.5)
        return (top + 2 - tf.minimum(depth, top) * _drops(hue, sixth) // sixth) // 4

    return _if_rgb(levels, scaled, lambda: _blended(0, levels, values[0]))


def _sharpness(levels: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    sums = _filtered(_filtered(levels, tf.ones([3]), 1), tf.ones([3]), 2) + 4 * levels
    sharp = _blended(tf.floor(sums * np.float32(1 / 13) + values[1]), levels, values[0])
    y, x = (tf.range(tf.shape(levels)[axis]) for axis in (1, 2))
    inner = ((y > 0) & (y < y[-1]))[:, None] & (x > 0) & (x < x[-1])
    return tf.where(inner[..., None], sharp, levels)


def _blur(levels: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    radius = tf.floor(3.5 * values[0] + 0.5)
    bell = tf.exp(-0.5 * tf.math.divide_no_nan(tf.range(-radius, radius + 1), values[0]) ** 2)
    bell /= tf.reduce_sum(bell)
    return tf.round(_filtered(_filtered(levels, bell, 1), bell, 2))


def _filtered(levels: tf.Tensor, weights: tf.Tensor, axis: int) -> tf.Tensor:
    """Along one axis, beyond whose ends the image is mirrored."""
    size, radius = tf.shape(levels)[axis], tf.size(weights) // 2
    places = tf.range(-radius, size + radius) % (2 * size)
    padded = tf.gather(levels, tf.minimum(places, 2 * size - 1 - places), axis=axis)
    kernel = tf.reshape(weights, [-1, 1, 1, 1] if axis == 1 else [1, -1, 1, 1])
    kernel = tf.tile(kernel, [1, 1, tf.shape(levels)[-1], 1])
    return tf.nn.depthwise_conv2d(padded, kernel, [1, 1, 1, 1], "VALID")


def _cut_out(clip: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    y, x = (tf.cast(tf.range(tf.shape(clip)[axis]), tf.float64) + 0.5 for axis in (1, 2))
    inside = ((y > values[0]) & (y <= values[2]))[:, None] & (x > values[1]) & (x <= values[3])
    return tf.where(inside[..., None], warp.pixel_of(clip, values[7:]), clip)


def _warp(clip: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    window = [tf.shape(clip)[1:3], *[[0, 0]] * 3, [tf.cast(values[6] > 0, tf.int32), 0]]
    return warp.warp(clip, tf.reshape(values[:6], [2, 3]), tf.stack(window), values[7:])


_COLOURS = {
    Code.BLEND: lambda x, v: _blended(tf.floor(tf.minimum(v[1], 255)), x, v[0]),
    Code.SOLARIZE: lambda x, v: tf.where(x < v[0], x, 255 - x),
    Code.SOLARIZE_ADD: lambda x, v: tf.where(x < 128, tf.minimum(x + v[0], 255), x),
    Code.POSTERIZE: _posterize,
    Code.AUTOCONTRAST: _autocontrast,
    Code.EQUALIZE: _equalize,
    Code.TABLE: _table,
    Code.CONTRAST: _contrast,
    Code.SATURATION: lambda x, v: _if_rgb(x, lambda: _blended(_grey(x, v[1:5]), x, v[0])),
    Code.HUE: lambda x, v: _if_rgb(x, lambda: _hue(x, v)),
    Code.SHARPNESS: _sharpness,
    Code.BLUR: _blur,
    Code.HSV: _hsv,
}
