"""Joins images along their channels."""

from collections.abc import Sequence

import tensorflow as tf

from tfext.kernels.library import kernels

_MAX_PARTS = 16  # MAX_INPUTS in kernel.h.


def join_channels(parts: Sequence[tf.Tensor], native: bool) -> tf.Tensor:
    """`tf.concat(parts, axis=-1)`."""
    compiled = kernels(native)
    pixels = parts[0].shape[-3:-1]
    fits = (
        len(pixels) == 2
        and pixels.is_fully_defined()
        and all(
            part.dtype == tf.float32 and part.shape[-3:-1] == pixels and part.shape[-1]
            for part in parts
        )
    )
    if not (compiled and fits and len(parts) <= _MAX_PARTS):
        return tf.concat(parts, axis=-1)
    joined = compiled.tfext_join_channels([tf.reshape(p, [-1, p.shape[-1]]) for p in parts])
    channels = sum(part.shape[-1] for part in parts)
    joined = tf.reshape(joined, tf.concat([tf.shape(parts[0])[:-1], [channels]], axis=0))
    return tf.ensure_shape(joined, parts[0].shape[:-1].concatenate([channels]))
