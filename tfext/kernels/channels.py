"""Concatenates images along their channels."""

from collections.abc import Sequence

import tensorflow as tf

from tfext.kernels.library import kernels

_MAX_PARTS = 16  # MAX_INPUTS in kernel.h.


def join_channels(parts: Sequence[tf.Tensor], native: bool) -> tf.Tensor:
    """Returns `tf.concat(parts, axis=-1)`, faster where they are float32 images of a known size."""
    compiled = kernels(native)
    if compiled is None or not _kernel_accepts(parts):
        return tf.concat(parts, axis=-1)
    joined = compiled.tfext_join_channels([tf.reshape(p, [-1, p.shape[-1]]) for p in parts])
    channels = sum(part.shape[-1] for part in parts)
    joined = tf.reshape(joined, tf.concat([tf.shape(parts[0])[:-1], [channels]], axis=0))
    return tf.ensure_shape(joined, parts[0].shape[:-1].concatenate([channels]))


def _kernel_accepts(parts: Sequence[tf.Tensor]) -> bool:
    size = parts[0].shape[-3:-1]
    if len(parts) > _MAX_PARTS or len(size) != 2 or not size.is_fully_defined():
        return False
    return all(
        part.dtype == tf.float32 and part.shape[-3:-1] == size and part.shape[-1] for part in parts
    )
