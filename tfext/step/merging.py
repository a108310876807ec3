"""From Panoptic-DeepLab's three outputs to ids, in stock TensorFlow ops."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from tfext.common import arguments
from tfext.engine.checks import join, raise_unless
from tfext.ops.panoptic import DIVISOR, VOID_CLASS


@tf.autograph.experimental.do_not_convert
def merge_panoptic(
    semantic: Any,
    centers: Any,
    offsets: Any,
    things: Iterable[int],
    *,
    center_threshold: float = 0.1,
    nms_kernel: int = 13,
    keep_k_centers: int = 200,
    stuff_area_limit: int = 0,
    void_label: int = VOID_CLASS,
    divisor: int = DIVISOR,
) -> tf.Tensor:
    """One frame's HxW int32 ids, as DeepLab2 makes them. The defaults are its own for KITTI.

    Each pixel of a thing joins the centre nearest to where it points, and each instance takes the
    class that most of its pixels have. Without any centre, things are void.

    Args:
      semantic: HxW integer classes, or HxWxC logits.
      centers: The HxW or HxWx1 heatmap.
      offsets: HxWx2, from each pixel to its centre, as (y, x).
      things: The classes that have instances.
      center_threshold: A centre must be above this.
      nms_kernel: And the highest in a square of this side.
      keep_k_centers: Of more centres than this, only those above the k-th count. 0 keeps all.
      stuff_area_limit: A stuff class with fewer pixels becomes void.
      void_label: The class for that.
      divisor: Ids are class x `divisor` + instance.
    """
    tracked = np.array(
        [arguments.integer("each of things", thing, 0) for thing in things], np.int32
    )
    arguments.number("center_threshold", center_threshold)
    arguments.integer("nms_kernel", nms_kernel, 1, 2**16)
    arguments.integer("keep_k_centers", keep_k_centers, 0)
    arguments.integer("stuff_area_limit", stuff_area_limit, 0)
    highest = 2**31 // arguments.integer("divisor", divisor, 2, 2**30) - 1
    void = arguments.integer("void_label", void_label, 0, highest) * divisor
    classes, heatmap, offsets = _checked(semantic, centers, offsets)
    points = _peaks(heatmap, center_threshold, nms_kernel, keep_k_centers)

    shape, classes = tf.shape(classes), tf.reshape(classes, [-1])
    areas = tf.math.bincount(classes)
    numbers = tf.range(tf.size(areas))
    is_thing = tf.reduce_any(tf.equal(numbers[:, None], tracked), axis=1)
    ids = tf.gather(
        tf.where(is_thing | (areas < stuff_area_limit), void, numbers * divisor), classes
    )

    pixels = tf.cast(tf.where(tf.gather(is_thing & (tf.size(points) > 0), classes))[:, 0], tf.int32)
    moves = tf.unstack(tf.gather(tf.reshape(offsets, [-1, 2]), pixels), 2, axis=1)
    places = pixels // shape[1], pixels % shape[1]
    owners = _nearest(points, *(tf.cast(p, tf.float32) + m for p, m in zip(places, moves)))
    instances = _numbered(owners, tf.gather(classes, pixels), tf.size(areas), divisor)
    ids = tf.reshape(tf.tensor_scatter_nd_update(ids, pixels[:, None], instances), shape)
    return tf.ensure_shape(ids, heatmap.shape)


def _checked(semantic: Any, centers: Any, offsets: Any) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    given = semantic, centers, offsets = [
        tf.convert_to_tensor(x) for x in (semantic, centers, offsets)
    ]
    if semantic.dtype.is_floating and semantic.shape.rank == 3:
        semantic = tf.argmax(semantic, -1, tf.int32)
    maps = [x[..., 0] if x.shape.rank == 3 and x.shape[2] == 1 else x for x in (semantic, centers)]
    rule = "merge_panoptic takes one frame: HxW classes or HxWxC logits, HxW centers, HxWx2 offsets"
    ranks = [x.shape.rank for x in (*maps, offsets)]
    if ranks != [2, 2, 3] or offsets.shape[2] not in (2, None) or not semantic.dtype.is_integer:
        raise ValueError(f"{rule}, not {', '.join(f'{x.dtype.name} {x.shape}' for x in given)}.")
    sizes = [tf.shape(x)[:2] for x in (*maps, offsets)]
    agree = raise_unless(
        tf.reduce_all(tf.equal(sizes, sizes[0])),
        lambda: join(
            f"{rule}, of one size. They are ", sizes[0], ", ", sizes[1], ", ", sizes[2], "."
        ),
    )
    with tf.control_dependencies([agree]):
        classes = tf.identity(tf.cast(maps[0], tf.int32))
    return classes, tf.cast(maps[1], tf.float32), tf.cast(offsets, tf.float32)


def _peaks(heatmap: tf.Tensor, threshold: float, window: int, most: int) -> tf.Tensor:
    """Their (y, x), in the order of the pixels."""
    highest = tf.pad(heatmap, [[(window - 1) // 2, window // 2]] * 2)
    covered = 1
    while covered < window:  # Doubling the reach takes far fewer passes than pooling does.
        step = min(covered, window - covered)
        highest = tf.maximum(highest[:-step], highest[step:])
        highest = tf.maximum(highest[:, :-step], highest[:, step:])
        covered += step
    floor = np.nextafter(np.float32(max(threshold, 0)), np.float32(np.inf))
    points = tf.where(heatmap >= tf.maximum(highest, floor))
    if most:
        scores = tf.gather_nd(heatmap, points)
        best = tf.math.top_k(tf.pad(scores, [[0, most + 1]]), most + 1).values
        points = points[scores > tf.where(best[most] > 0, best[most - 1], 0)]
    return tf.cast(points, tf.float32)


def _nearest(points: tf.Tensor, y: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """A point at a time, so that memory does not grow with their number."""

    def compare(number: tf.Tensor, nearest: tf.Tensor, least: tf.Tensor) -> Any:
        squares = map(tf.math.squared_difference, (y, x), tf.unstack(points[number], 2))
        distance = tf.sqrt(tf.add(*squares))
        return number + 1, tf.where(distance < least, number, nearest), tf.minimum(distance, least)

    start = tf.constant(0), tf.zeros_like(y, tf.int32), tf.fill(tf.shape(y), np.inf)
    return tf.while_loop(lambda number, *_: number < tf.shape(points)[0], compare, start)[1]


def _numbered(owners: tf.Tensor, classes: tf.Tensor, count: tf.Tensor, divisor: int) -> tf.Tensor:
    """Each pixel's id. Within its class, instances count from 1 in the order that they appear."""
    distinct, instances = tf.unique(owners)
    cells = tf.size(distinct) * count
    votes = tf.math.unsorted_segment_sum(tf.ones_like(classes), instances * count + classes, cells)
    winners = tf.argmax(tf.reshape(votes, [tf.size(distinct), count]), 1, tf.int32)
    ranks = tf.gather(tf.cumsum(tf.one_hot(winners, count, 1, 0)), winners, batch_dims=1)
    fits = raise_unless(
        tf.reduce_all(ranks < divisor),
        lambda: join(
            f"merge_panoptic: a class has {divisor} instances or more. Lower keep_k_centers."
        ),
    )
    with tf.control_dependencies([fits]):
        return tf.gather(winners * divisor + ranks, instances)
