"""Finds and paints the runs of panoptic maps. Each function takes what its kernel does."""

import tensorflow as tf


def find_runs(maps: tf.Tensor) -> tf.Tensor:
    changes = tf.not_equal(maps[..., 1:], maps[..., :-1])
    starts = tf.pad(changes, [[0, 0], [0, 0], [1, 0]], constant_values=True)
    return tf.cast(tf.where(tf.reshape(starts, [-1]))[:, 0], tf.int32)


def paint_values(
    shape: tf.Tensor, bounds: tf.Tensor, segments: tf.Tensor, values: tf.Tensor
) -> tf.Tensor:
    starts = bounds[:-1]
    marks = tf.scatter_nd(starts[:, None], tf.ones_like(starts), bounds[-1:])
    return tf.gather(values, tf.reshape(tf.gather(segments, tf.cumsum(marks) - 1), shape))


def paint_offsets(
    shape: tf.Tensor, bounds: tf.Tensor, segments: tf.Tensor, points: tf.Tensor
) -> tf.Tensor:
    targets = paint_values(shape, bounds, segments, points)
    return tf.cast(tf.where(targets < 0, 0, targets - _grid(shape[1], shape[2])), tf.float32)


def stamp(shape: tf.Tensor, places: tf.Tensor, pattern: tf.Tensor) -> tf.Tensor:
    side = pattern.shape[0]
    pixels = places[:, None, None] + tf.pad(_grid(side, side) - side // 2, [[0, 0], [0, 0], [1, 0]])
    inside = tf.reduce_all((pixels >= 0) & (pixels < shape), axis=-1)
    values = tf.broadcast_to(pattern, tf.shape(inside))
    return tf.tensor_scatter_nd_max(tf.zeros(shape), pixels[inside], values[inside])


def _grid(height: tf.Tensor, width: tf.Tensor) -> tf.Tensor:
    return tf.stack(tf.meshgrid(tf.range(height), tf.range(width), indexing="ij"), axis=-1)
