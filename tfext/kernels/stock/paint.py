"""Finds and paints the runs of panoptic maps with stock ops. ../paint.py explains each function."""

import tensorflow as tf


def find_runs(maps: tf.Tensor) -> tf.Tensor:
    changes = tf.not_equal(maps[..., 1:], maps[..., :-1])
    is_start = tf.pad(changes, [[0, 0], [0, 0], [1, 0]], constant_values=True)
    return tf.cast(tf.where(tf.reshape(is_start, [-1]))[:, 0], tf.int32)


def paint_values(
    shape: tf.Tensor, bounds: tf.Tensor, segments: tf.Tensor, values: tf.Tensor
) -> tf.Tensor:
    starts = bounds[:-1]
    is_start = tf.scatter_nd(starts[:, None], tf.ones_like(starts), bounds[-1:])
    run_of_pixel = tf.cumsum(is_start) - 1
    return tf.gather(values, tf.reshape(tf.gather(segments, run_of_pixel), shape))


def paint_offsets(
    shape: tf.Tensor, bounds: tf.Tensor, segments: tf.Tensor, points: tf.Tensor
) -> tf.Tensor:
    targets = paint_values(shape, bounds, segments, points)
    return tf.cast(tf.where(targets < 0, 0, targets - _grid(shape[1], shape[2])), tf.float32)


def stamp(shape: tf.Tensor, centres: tf.Tensor, pattern: tf.Tensor) -> tf.Tensor:
    side = pattern.shape[0]
    offsets = tf.pad(_grid(side, side) - side // 2, [[0, 0], [0, 0], [1, 0]])  # (0, dy, dx)
    pixels = centres[:, None, None] + offsets
    inside = tf.reduce_all((pixels >= 0) & (pixels < shape), axis=-1)
    values = tf.broadcast_to(pattern, tf.shape(inside))
    return tf.tensor_scatter_nd_max(tf.zeros(shape), pixels[inside], values[inside])


def _grid(height: tf.Tensor | int, width: tf.Tensor | int) -> tf.Tensor:
    """Returns the (y, x) of each pixel, as HxWx2."""
    return tf.stack(tf.meshgrid(tf.range(height), tf.range(width), indexing="ij"), axis=-1)
