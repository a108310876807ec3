"""Clips convex quadrilaterals, such as boxes after a rotation, to the rectangle of a view.

`corners` is always float32 4x...x2: the (y, x) corners of each quadrilateral, in order around it.
The rectangle runs from (0, 0) to `size`. No polygon is ever built, so all shapes stay fixed.
"""

import numpy as np
import tensorflow as tf


def clipped_bounds(corners: tf.Tensor, size: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the low and high corner of the box around the part that is in the rectangle.

    The two are equal where a quadrilateral misses the rectangle.
    """
    starts, ends = _edges(corners)
    size = tf.cast(size, tf.float64)
    # The rectangle is where two strips cross. For a convex shape, the range of y in the rectangle
    # is its range in the strip 0 <= x <= width, clamped to the height. The same goes for x.
    meets_strip = (tf.minimum(starts, ends) <= size) & (tf.maximum(starts, ends) >= 0)
    # With the last axis reversed, y is paired with the strip of x, and x with the strip of y.
    meets_strip = meets_strip[..., ::-1]
    extremes = _interpolate(starts, ends, _crossings(starts, ends, size)[..., ::-1])
    low = tf.reduce_min(tf.where(meets_strip, extremes, np.inf), axis=[0, 1])
    high = tf.reduce_max(tf.where(meets_strip, extremes, -np.inf), axis=[0, 1])
    low, high = _clamp(low, size), _clamp(high, size)
    is_visible = tf.reduce_all(high > low, axis=-1, keepdims=True)
    return tf.cast(low, tf.float32), tf.cast(tf.where(is_visible, high, low), tf.float32)


def fraction_inside(corners: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """Returns the fraction of each area that is in the rectangle, or 0 where there is no area."""
    starts, ends = _edges(corners)
    size = tf.cast(size, tf.float64)
    # Clamping each point of an outline to the rectangle gives an outline of the part inside it.
    # A clamped edge bends only where it crosses the line of a side, so it is cut at those points.
    cuts = tf.concat(tf.unstack(_crossings(starts, ends, size), 2), axis=-1)
    cuts = tf.concat([tf.zeros_like(cuts[..., :1]), cuts, tf.ones_like(cuts[..., :1])], axis=-1)
    points = _interpolate(starts[..., None, :], ends[..., None, :], tf.sort(cuts)[..., None])
    points = _clamp(points, size)
    inside = tf.reduce_sum(_area_under(points[..., :-1, :], points[..., 1:, :]), axis=[0, -1])
    whole = tf.reduce_sum(_area_under(starts, ends), axis=0)
    return tf.cast(_clamp(tf.math.divide_no_nan(inside, whole), 1), tf.float32)


def _edges(corners: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the start and the end of each edge, as float64."""
    starts = tf.cast(corners, tf.float64)
    return starts, tf.gather(starts, [1, 2, 3, 0])


def _crossings(starts: tf.Tensor, ends: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """Returns how far along each edge, from 0 to 1, each coordinate comes closest to 0 and `size`.

    A new first axis holds those two limits. A coordinate that never changes gives 0.
    """
    distances = tf.stack([-starts, size - starts])
    return _clamp(tf.math.divide_no_nan(distances, ends - starts), 1)


def _interpolate(starts: tf.Tensor, ends: tf.Tensor, fractions: tf.Tensor) -> tf.Tensor:
    # This form is exact at 0 and at 1, so a corner inside the rectangle keeps all its bits.
    return starts * (1 - fractions) + ends * fractions


def _area_under(starts: tf.Tensor, ends: tf.Tensor) -> tf.Tensor:
    """Returns the signed area between each line segment and y = 0."""
    return (starts[..., 0] + ends[..., 0]) / 2 * (ends[..., 1] - starts[..., 1])


def _clamp(values: tf.Tensor, limit: tf.Tensor | float) -> tf.Tensor:
    return tf.minimum(tf.maximum(values, 0), limit)
