"""Panoptic maps as runs of equal ids: finding the runs, and painting images from them."""

import dataclasses

import tensorflow as tf

from tfext.kernels.library import kernels


@dataclasses.dataclass(frozen=True)
class Runs:
    """Run r covers the pixels `bounds[r]` up to `bounds[r + 1]`, all in one row of NxHxW maps."""

    shape: tf.Tensor
    bounds: tf.Tensor
    segments: tf.Tensor  # For each run, an index into whatever is painted.


def find_runs(maps: tf.Tensor, native: bool) -> tf.Tensor:
    """Where each run starts in the flattened int32 NxHxW `maps`."""
    if compiled := kernels(native):
        return tf.ensure_shape(compiled.tfext_find_runs(maps), [None])
    changes = tf.not_equal(maps[..., 1:], maps[..., :-1])
    starts = tf.pad(changes, [[0, 0], [0, 0], [1, 0]], constant_values=True)
    return tf.cast(tf.where(tf.reshape(starts, [-1]))[:, 0], tf.int32)


def paint_values(runs: Runs, values: tf.Tensor, native: bool) -> tf.Tensor:
    """NxHxW: at each pixel, its segment's value."""
    if compiled := kernels(native):
        return compiled.tfext_paint_values(runs.shape, runs.bounds, runs.segments, values)
    return tf.gather(values, _segment_at_each_pixel(runs))


def paint_offsets(runs: Runs, points: tf.Tensor, native: bool) -> tf.Tensor:
    """NxHxWx2 float32: from each pixel to its segment's (y, x) point; 0 if that is negative."""
    if compiled := kernels(native):
        return compiled.tfext_paint_offsets(runs.shape, runs.bounds, runs.segments, points)
    targets = tf.gather(points, _segment_at_each_pixel(runs))
    pixels = _grid(runs.shape[1], runs.shape[2])
    return tf.cast(tf.where(targets < 0, 0, targets - pixels), tf.float32)


def stamp(shape: tf.Tensor, places: tf.Tensor, pattern: tf.Tensor, native: bool) -> tf.Tensor:
    """NxHxW float32: the maximum of 0 and a square pattern centred on each (n, y, x) place."""
    if compiled := kernels(native):
        return compiled.tfext_stamp(shape, places, pattern)
    side = pattern.shape[0]
    pixels = places[:, None, None] + tf.pad(_grid(side, side) - side // 2, [[0, 0], [0, 0], [1, 0]])
    inside = tf.reduce_all((pixels >= 0) & (pixels < shape), axis=-1)
    values = tf.broadcast_to(pattern, tf.shape(inside))
    return tf.tensor_scatter_nd_max(tf.zeros(shape), pixels[inside], values[inside])


def _segment_at_each_pixel(runs: Runs) -> tf.Tensor:
    starts = runs.bounds[:-1]
    marks = tf.scatter_nd(starts[:, None], tf.ones_like(starts), runs.bounds[-1:])
    return tf.reshape(tf.gather(runs.segments, tf.cumsum(marks) - 1), runs.shape)


def _grid(height: tf.Tensor, width: tf.Tensor) -> tf.Tensor:
    return tf.stack(tf.meshgrid(tf.range(height), tf.range(width), indexing="ij"), axis=-1)
