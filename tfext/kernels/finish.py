"""Normalizes, erases and mixes a batch of images or clips, and writes each value only once."""

import numpy as np
import tensorflow as tf

from tfext.kernels.library import kernels
from tfext.kernels.normalization import Normalization, normalization_table
from tfext.kernels.stock import finish as stock
from tfext.kernels.stock.finish import Erasure, Mixing

__all__ = ["Erasure", "Mixing", "finish"]


def finish(
    images: tf.Tensor,
    normalization: Normalization | None,
    erasure: Erasure | None,
    mixing: Mixing | None,
    native: bool,
) -> tf.Tensor:
    """Applies those of the three steps that are given, in this order, to a batch.

    If the erasure has a single box and no batch axis, `images` is a single example.
    """
    if erasure and erasure.boxes.shape.rank == 1:
        batched = Erasure(erasure.boxes[None], erasure.offsets[None], erasure.values)
        return finish(images[None], normalization, batched, mixing, native)[0]
    compiled = kernels(native and images.dtype in (tf.uint8, tf.float32))
    if compiled is None:
        return stock.finish(images, normalization, erasure, mixing)

    # The rows are the structs Erasure and Mixing of finish.c. An empty input turns a step off.
    empty = np.zeros([0], np.int32)
    erasure_rows = tf.concat([erasure.boxes, erasure.offsets[:, None]], 1) if erasure else empty
    mixing_rows = tf.concat([mixing.partners[:, None], mixing.boxes], 1) if mixing else empty
    output_dtype = tf.float32 if normalization else images.dtype
    finished = compiled.tfext_finish(
        images,
        normalization_table(normalization),
        erasure_rows,
        tf.cast(erasure.values if erasure else empty, output_dtype),
        mixing_rows,
        mixing.fractions if mixing else [],
    )
    finished.set_shape(images.shape)
    return finished
