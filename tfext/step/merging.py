"""Merges Panoptic-DeepLab's three outputs into a panoptic map, in stock TensorFlow ops."""

from collections.abc import Iterable

import numpy as np
import tensorflow as tf

from tfext.common import arguments
from tfext.engine.checks import join, raise_unless
from tfext.engine.panoptic_ids import DIVISOR, VOID_CLASS

_INPUT_RULE = (
    "merge_panoptic takes one frame: HxW classes or HxWxC logits, HxW centers, HxWx2 offsets"
)


@tf.autograph.experimental.do_not_convert
def merge_panoptic(
    semantic: tf.Tensor | np.ndarray,
    centers: tf.Tensor | np.ndarray,
    offsets: tf.Tensor | np.ndarray,
    things: Iterable[int],
    *,
    center_threshold: float = 0.1,
    nms_kernel: int = 13,
    keep_k_centers: int = 200,
    stuff_area_limit: int = 0,
    void_label: int = VOID_CLASS,
    divisor: int = DIVISOR,
) -> tf.Tensor:
    """Turns a model's outputs for one frame into a panoptic map, as DeepLab2 does.

    Each pixel of a thing joins the centre that is nearest to where its offset points. Each instance
    then takes the class that most of its pixels have. If there is no centre at all, things become
    void. The function works eagerly and in a graph. Its defaults are DeepLab2's for KITTI-STEP.

    Args:
      semantic: HxW integer classes, or HxWxC logits.
      centers: The HxW or HxWx1 heatmap of instance centres.
      offsets: The HxWx2 offsets from each pixel to its centre, as (y, x).
      things: The classes that have instances.
      center_threshold: The heatmap value that a centre must exceed.
      nms_kernel: The side of the square in which a centre must have the highest value.
      keep_k_centers: If there are more than k centres, only those that score above the k-th best
        are kept. 0 keeps all.
      stuff_area_limit: A stuff class with fewer pixels than this becomes void.
      void_label: The class of void pixels.
      divisor: The number that an id's class is multiplied by.

    Returns:
      HxW int32 ids: class x `divisor` + instance.

    Example:
      >>> import numpy as np
      >>> import tfext
      >>> classes = [[13, 13, 0, 13]]  # A frame of one row, with two cars on a road.
      >>> centres = [[0.9, 0.0, 0.0, 0.8]]
      >>> offsets = np.zeros((1, 4, 2))
      >>> ids = tfext.step.merge_panoptic(classes, centres, offsets, things=[13], nms_kernel=3)
      >>> ids.numpy().tolist()
      [[13001, 13001, 0, 13002]]
    """
    thing_classes = np.array(
        [arguments.integer("each of things", thing, 0) for thing in things], np.int32
    )
    arguments.number("center_threshold", center_threshold)
    arguments.integer("nms_kernel", nms_kernel, 1, 2**16)
    arguments.integer("keep_k_centers", keep_k_centers, 0)
    arguments.integer("stuff_area_limit", stuff_area_limit, 0)
    max_class = 2**31 // arguments.integer("divisor", divisor, 2, 2**30) - 1  # Ids are int32.
    void_id = arguments.integer("void_label", void_label, 0, max_class) * divisor
    class_map, heatmap, offsets = _convert_and_check(semantic, centers, offsets)
    centres = _find_centres(heatmap, center_threshold, nms_kernel, keep_k_centers)

    # First give stuff its ids, and make everything else void.
    size = tf.shape(class_map)
    classes = tf.reshape(class_map, [-1])
    class_areas = tf.math.bincount(classes)
    num_classes = tf.size(class_areas)
    all_classes = tf.range(num_classes)
    is_thing = tf.reduce_any(tf.equal(all_classes[:, None], thing_classes), axis=1)
    id_of_class = tf.where(
        is_thing | (class_areas < stuff_area_limit), void_id, all_classes * divisor
    )
    ids = tf.gather(id_of_class, classes)

    # Then group the pixels of things by centre, and write their ids over the void.
    gets_instances = is_thing & (tf.size(centres) > 0)
    thing_pixels = tf.cast(tf.where(tf.gather(gets_instances, classes))[:, 0], tf.int32)
    thing_offsets = tf.gather(tf.reshape(offsets, [-1, 2]), thing_pixels)
    offset_y, offset_x = tf.unstack(thing_offsets, 2, axis=1)
    target_y = tf.cast(thing_pixels // size[1], tf.float32) + offset_y
    target_x = tf.cast(thing_pixels % size[1], tf.float32) + offset_x
    nearest = _nearest_centre(centres, target_y, target_x)
    thing_ids = _assign_ids(nearest, tf.gather(classes, thing_pixels), num_classes, divisor)
    ids = tf.tensor_scatter_nd_update(ids, thing_pixels[:, None], thing_ids)
    return tf.ensure_shape(tf.reshape(ids, size), heatmap.shape)


def _convert_and_check(
    semantic: tf.Tensor | np.ndarray,
    centers: tf.Tensor | np.ndarray,
    offsets: tf.Tensor | np.ndarray,
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Returns HxW int32 classes, an HxW float32 heatmap and HxWx2 float32 offsets, of one size."""
    inputs = [tf.convert_to_tensor(value) for value in (semantic, centers, offsets)]
    classes, heatmap, vectors = inputs
    if classes.dtype.is_floating and classes.shape.rank == 3:
        classes = tf.argmax(classes, -1, tf.int32)
    classes = _drop_single_channel(classes)
    heatmap = _drop_single_channel(heatmap)

    ranks = [tensor.shape.rank for tensor in (classes, heatmap, vectors)]
    if ranks != [2, 2, 3] or vectors.shape[2] not in (2, None) or not classes.dtype.is_integer:
        given = ", ".join(f"{tensor.dtype.name} {tensor.shape}" for tensor in inputs)
        raise ValueError(f"{_INPUT_RULE}, not {given}.")

    sizes = [tf.shape(tensor)[:2] for tensor in (classes, heatmap, vectors)]
    size_check = raise_unless(
        tf.reduce_all(tf.equal(sizes, sizes[0])),
        lambda: join(
            f"{_INPUT_RULE}, of one size. They are ", sizes[0], ", ", sizes[1], ", ", sizes[2], "."
        ),
    )
    with tf.control_dependencies([size_check]):
        classes = tf.identity(tf.cast(classes, tf.int32))
    return classes, tf.cast(heatmap, tf.float32), tf.cast(vectors, tf.float32)


def _drop_single_channel(tensor: tf.Tensor) -> tf.Tensor:
    if tensor.shape.rank == 3 and tensor.shape[2] == 1:
        return tensor[..., 0]
    return tensor


def _find_centres(heatmap: tf.Tensor, threshold: float, window: int, keep_k: int) -> tf.Tensor:
    """Returns the float32 (y, x) of the heatmap's local maxima, in row-major order."""
    # A maximum filter. Doubling its reach in each pass takes far fewer passes than pooling does.
    padding = [(window - 1) // 2, window // 2]
    local_max = tf.pad(heatmap, [padding, padding])
    reach = 1
    while reach < window:
        shift = min(reach, window - reach)
        local_max = tf.maximum(local_max[:-shift], local_max[shift:])
        local_max = tf.maximum(local_max[:, :-shift], local_max[:, shift:])
        reach += shift

    # With the next float above the threshold, one comparison tests both conditions.
    min_score = np.nextafter(np.float32(max(threshold, 0)), np.float32(np.inf))
    centres = tf.where(heatmap >= tf.maximum(local_max, min_score))
    if keep_k:
        scores = tf.gather_nd(heatmap, centres)
        best = tf.math.top_k(tf.pad(scores, [[0, keep_k + 1]]), keep_k + 1).values
        has_too_many = best[keep_k] > 0
        centres = centres[scores > tf.where(has_too_many, best[keep_k - 1], 0)]
    return tf.cast(centres, tf.float32)


def _nearest_centre(centres: tf.Tensor, y: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """Returns the index of the centre that is nearest to each (y, x).

    It compares one centre at a time, so that memory does not grow with the number of centres.
    """

    def compare(
        index: tf.Tensor, nearest: tf.Tensor, min_distance: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        centre_y, centre_x = tf.unstack(centres[index], 2)
        distance = tf.sqrt(
            tf.math.squared_difference(y, centre_y) + tf.math.squared_difference(x, centre_x)
        )
        nearest = tf.where(distance < min_distance, index, nearest)
        return index + 1, nearest, tf.minimum(distance, min_distance)

    initial = (tf.constant(0), tf.zeros_like(y, tf.int32), tf.fill(tf.shape(y), np.inf))
    _, nearest, _ = tf.while_loop(lambda index, *_: index < tf.shape(centres)[0], compare, initial)
    return nearest


def _assign_ids(
    centre_indices: tf.Tensor, classes: tf.Tensor, num_classes: tf.Tensor, divisor: int
) -> tf.Tensor:
    """Returns each pixel's id, given its centre and its class.

    The pixels of one centre form an instance, whose class is decided by their majority. Within a
    class, instances are numbered from 1 in the order that they first appear.
    """
    used_centres, instance_of_pixel = tf.unique(centre_indices)
    num_instances = tf.size(used_centres)
    votes = tf.math.unsorted_segment_sum(
        tf.ones_like(classes),
        instance_of_pixel * num_classes + classes,
        num_instances * num_classes,
    )
    instance_classes = tf.argmax(tf.reshape(votes, [num_instances, num_classes]), 1, tf.int32)
    running_counts = tf.cumsum(tf.one_hot(instance_classes, num_classes, 1, 0))
    instance_numbers = tf.gather(running_counts, instance_classes, batch_dims=1)
    count_check = raise_unless(
        tf.reduce_all(instance_numbers < divisor),
        lambda: join(
            f"merge_panoptic: a class has {divisor} instances or more. Lower keep_k_centers."
        ),
    )
    with tf.control_dependencies([count_check]):
        return tf.gather(instance_classes * divisor + instance_numbers, instance_of_pixel)
