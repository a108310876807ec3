"""Lays images out as models take them: channels first, or as patches.

Both functions can normalize a uint8 image in the same pass.
"""

from collections.abc import Sequence
from types import ModuleType

import tensorflow as tf

from tfext.kernels.library import kernels
from tfext.kernels.normalization import Normalization, normalization_table


def channels_first(
    images: tf.Tensor, normalization: Normalization | None, native: bool
) -> tf.Tensor:
    """Transposes ...xHxWxC to ...xCxHxW."""
    *leading, y, x, channel = range(images.shape.rank)
    order = [*leading, channel, y, x]
    compiled = kernels(native)
    if compiled is None:
        return tf.transpose(normalization(images) if normalization else images, order)
    shape = tf.shape(images)
    batch = tf.reshape(images, tf.concat([[tf.reduce_prod(shape[:y])], shape[y:]], 0))
    one_planar_patch = tf.concat([shape[y:channel], [1, 1, 1]], 0)
    planes = _cut_in_c(compiled, batch, one_planar_patch, normalization)
    planes = tf.reshape(planes, tf.gather(shape, order))
    return tf.ensure_shape(planes, [images.shape[axis] for axis in order])


def patches(
    image: tf.Tensor,
    normalization: Normalization | None,
    size: int,
    merge: int,
    planar: bool,
    copies: int,
    native: bool,
) -> tf.Tensor:
    """Cuts an image into square patches, and returns a row of values for each.

    Args:
      image: HxWxC, with sides that are multiples of `size * merge`.
      normalization: Applied to the values, if there is one.
      size: The side of a patch.
      merge: The patches of each square of `merge` x `merge` come one after the other.
      planar: Whether a patch's values are ordered CxHxW, and not HxWxC.
      copies: How often each plane is repeated, or the whole patch if it is not planar.
      native: Whether to use the C kernel.
    """
    height, _, channels = tf.unstack(tf.shape(image))
    if compiled := kernels(native):
        layout = [size, size, merge, int(planar), copies]
        values = _cut_in_c(compiled, image[None], layout, normalization)
    else:
        if normalization:
            image = normalization(image)
        # The axes are (square, patch in it, pixel in it) down, the same across, and the channel.
        split = [height // (size * merge), merge, size, -1, merge, size, channels]
        within_patch = [6, 2, 5] if planar else [2, 5, 6]
        values = tf.transpose(tf.reshape(image, split), [0, 3, 1, 4, *within_patch])
        repeated_length = size**2 * (1 if planar else channels)
        values = tf.tile(tf.reshape(values, [-1, repeated_length]), [1, copies])
    per_channel = size**2 * copies
    values = tf.reshape(values, [-1, per_channel * channels])
    known_length = None if image.shape[-1] is None else per_channel * image.shape[-1]
    return tf.ensure_shape(values, [None, known_length])


def _cut_in_c(
    compiled: ModuleType,
    images: tf.Tensor,
    layout: tf.Tensor | Sequence[int],
    normalization: Normalization | None,
) -> tf.Tensor:
    """Runs the kernel on NxHxWxC images. `layout` has the fields of PatchLayout in patches.c."""
    dtype_carrier = tf.zeros([0], tf.float32 if normalization else images.dtype)
    return compiled.tfext_patches(images, layout, normalization_table(normalization), dtype_carrier)
