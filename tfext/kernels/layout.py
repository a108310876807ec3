"""Lays images out as models take them: channels first, or as patches."""

import dataclasses
from types import ModuleType

import tensorflow as tf

from tfext.kernels.library import kernels
from tfext.kernels.normalization import Normalization, normalization_table


@dataclasses.dataclass(frozen=True)
class Layout:
    """The order of an image's values. The default is (height, width, channels).

    Attributes:
      planar: Whether the channels come first, in the image or in each patch.
      patch_size: The side of a square patch. The image then becomes a row of values for each.
      merge: The patches of each square of `merge` x `merge` come one after the other.
      copies: How often each plane of a patch is repeated, or the whole patch if it is not planar.
      max_patches: Rows of zeros are added up to this many.
    """

    planar: bool = False
    patch_size: int | None = None
    merge: int = 1
    copies: int = 1
    max_patches: int | None = None

    def pack(self, height: tf.Tensor | int = 0, width: tf.Tensor | int = 0) -> list:
        """Returns the struct PatchLayout of layout.h, for an image of this size."""
        sides = [self.patch_size] * 2 if self.patch_size else [height, width]
        return [*sides, self.merge, int(self.planar), self.copies]

    def arrange(self, shape: list) -> list:
        """Returns the shape that (..., height, width, channels) gets. None is an unknown length."""
        *leading, height, width, channels = shape
        if not self.patch_size:
            return [*leading, channels, height, width] if self.planar else shape
        count, patch_pixels = self.max_patches, self.patch_size**2
        if count is None and height is not None and width is not None:
            count = height * width // patch_pixels
        return [count, None if channels is None else channels * patch_pixels * self.copies]


def lay_out(
    images: tf.Tensor, layout: Layout, normalization: Normalization | None, native: bool
) -> tf.Tensor:
    """Rearranges an image, and normalizes it in the same pass if it is uint8.

    For patches, the sides must be multiples of `patch_size * merge`. Without patches there may be
    any leading axes.
    """
    compiled = kernels(native)
    if compiled is None:
        images = normalization(images) if normalization else images
        if not layout.patch_size:  # With no reshape, TensorFlow Lite can tell the result's shape.
            return tf.transpose(images, layout.arrange(list(range(images.shape.rank))))
        values = _cut_with_stock_ops(images, layout.patch_size, layout)
    else:
        values = _lay_out_in_c(compiled, images, layout, normalization)
    shape = dataclasses.replace(layout, max_patches=None).arrange(tf.unstack(tf.shape(images)))
    values = tf.reshape(values, shape)
    if layout.max_patches:
        values = tf.pad(values, [[0, layout.max_patches - shape[0]], [0, 0]])
    return tf.ensure_shape(values, layout.arrange(images.shape.as_list()))


def _lay_out_in_c(
    compiled: ModuleType, images: tf.Tensor, layout: Layout, normalization: Normalization | None
) -> tf.Tensor:
    *leading, height, width, channels = tf.unstack(tf.shape(images))
    batch = tf.reshape(images, [tf.reduce_prod([1, *leading]), height, width, channels])
    dtype_carrier = tf.zeros([0], tf.float32 if normalization else images.dtype)
    table = normalization_table(normalization)
    return compiled.tfext_patches(batch, layout.pack(height, width), table, dtype_carrier)


def _cut_with_stock_ops(images: tf.Tensor, size: int, layout: Layout) -> tf.Tensor:
    merge = layout.merge
    height, _, channels = tf.unstack(tf.shape(images))
    # The axes are (square, patch in it, pixel in it) down, the same across, and the channel.
    split = [height // (size * merge), merge, size, -1, merge, size, channels]
    within_patch = [6, 2, 5] if layout.planar else [2, 5, 6]
    values = tf.transpose(tf.reshape(images, split), [0, 3, 1, 4, *within_patch])
    repeated_length = size**2 * (1 if layout.planar else channels)
    return tf.tile(tf.reshape(values, [-1, repeated_length]), [1, layout.copies])
