"""Works out what a view leaves of boxes and points, once its crops, padding and warp are applied.

A box is given by its low and its high corner, each a float32 (y, x). These functions are the bodies
of the `View` methods that have their names.
"""

from typing import TYPE_CHECKING

import tensorflow as tf

from tfext.kernels import quadrilaterals

if TYPE_CHECKING:
    from tfext.kernels.view import View, Warp


def move_boxes(view: "View", low: tf.Tensor, high: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Moves boxes, and clips them to the view.

    A warp makes a box a quadrilateral, and the result is its clipped hull, as in torchvision. But a
    hull can cover a corner of the view that the object misses. So if less than a pixel of the
    quadrilateral is in view, the result is the box around that part, which may be empty.
    """
    low, high, _ = _clip_before_warp(view, low, high)
    if not view.warp:
        return low, high
    was_visible = tf.reduce_all(high > low, axis=-1, keepdims=True)
    corners, size = _warp_corners(view.warp, low, high), tf.cast(view.size, tf.float32)
    hull_low, hull_high, _ = _clip_hull(corners, 0.0, size)

    def hull_if_visible() -> tuple[tf.Tensor, tf.Tensor]:
        inner_low, inner_high = quadrilaterals.clipped_bounds(corners, size)
        is_visible = tf.reduce_all(inner_high - inner_low >= 1, axis=-1, keepdims=True)
        return (
            tf.where(is_visible, hull_low, inner_low),
            tf.where(is_visible, hull_high, inner_high),
        )

    low, high = view.warp.choose(
        if_axis_aligned=lambda: (hull_low, hull_high), otherwise=hull_if_visible
    )
    return low, tf.where(was_visible, high, low)


def visible_fractions(view: "View", low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
    """Returns the fraction of each box's area that is still in view."""
    low, high, fraction = _clip_before_warp(view, low, high)
    if not view.warp:
        return fraction
    corners, size = _warp_corners(view.warp, low, high), tf.cast(view.size, tf.float32)
    return fraction * view.warp.choose(
        if_axis_aligned=lambda: _clip_hull(corners, 0.0, size)[2],
        otherwise=lambda: quadrilaterals.fraction_inside(corners, size),
    )


def contains(view: "View", points: tf.Tensor) -> tf.Tensor:
    """Tells whether each (y, x) point of the original image is still in view."""
    unwarped = view.without_warp()
    moved = unwarped.points(points)
    low, high = _content_corners(unwarped)
    inside = (moved >= low) & (moved <= high)
    if view.warp:
        moved = view.warp.points(moved)
        inside &= (moved >= 0) & (moved <= tf.cast(view.size, tf.float32))
    return tf.reduce_all(inside, axis=-1)


def flip_points(points: tf.Tensor, size: tf.Tensor, axes: tf.Tensor | None) -> tf.Tensor:
    """Flips points within an image of this size, along each of the (y, x) `axes` that is 1."""
    return points if axes is None else tf.where(axes > 0, size - points, points)


def clamp(values: tf.Tensor, low: tf.Tensor | float, high: tf.Tensor) -> tf.Tensor:
    return tf.minimum(tf.maximum(values, low), high)


def _warp_corners(warp: "Warp", low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
    """Returns where the four corners of each box end up, in order along a new first axis."""
    top_right = tf.where([True, False], low, high)
    bottom_left = tf.where([True, False], high, low)
    return warp.points(tf.stack([low, top_right, high, bottom_left]))


def _content_corners(view: "View") -> tuple[tf.Tensor | float, tf.Tensor]:
    """Returns the corners of the output's part that is not padding, for a view with no warp."""
    size = tf.cast(view.size, tf.float32)
    if view.unpadded is None:
        return 0.0, size
    low, high = view.shown_corners()
    corners = tf.cast(tf.stack([low, tf.maximum(low, high)]) - view.corner, tf.float32)
    return _clip_hull(flip_points(corners, size, view.flip_after), 0.0, size)[:2]


def _clip_before_warp(
    view: "View", low: tf.Tensor, high: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    unwarped = view.without_warp()
    return _clip_hull(unwarped.points(tf.stack([low, high])), *_content_corners(unwarped))


def _clip_hull(
    points: tf.Tensor, low: tf.Tensor | float, high: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Clips the box around the points along the first axis to these limits.

    Returns:
      The low and the high corner of what is left, and the fraction of the area that this is.
    """
    hull_low, hull_high = tf.reduce_min(points, axis=0), tf.reduce_max(points, axis=0)
    kept_low, kept_high = clamp(hull_low, low, high), clamp(hull_high, low, high)
    side_fractions = tf.math.divide_no_nan(kept_high - kept_low, hull_high - hull_low)
    return kept_low, kept_high, tf.reduce_prod(side_fractions, -1)
