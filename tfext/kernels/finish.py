"""Tones, erases and mixes a batch of images or clips in one pass."""

import numpy as np
import tensorflow as tf

from tfext.kernels.library import kernels
from tfext.kernels.normalization import Normalization
from tfext.kernels.render import table_of
from tfext.kernels.stock import finish as stock
from tfext.kernels.stock.finish import Erasure, Mixing

__all__ = ["Erasure", "Mixing", "finish"]


def finish(
    images: tf.Tensor,
    tone: Normalization | None,
    erasure: Erasure | None,
    mixing: Mixing | None,
    native: bool,
) -> tf.Tensor:
    """An erasure with a single box takes a single example."""
    if erasure and erasure.boxes.shape.rank == 1:
        batched = Erasure(erasure.boxes[None], erasure.offsets[None], erasure.values)
        return finish(images[None], tone, batched, mixing, native)[0]
    compiled = kernels(native and images.dtype in (tf.uint8, tf.float32))
    if compiled is None:
        return stock.finish(images, tone, erasure, mixing)
    nothing = np.zeros([0], np.int32)
    values = tf.cast(erasure.values if erasure else nothing, tf.float32 if tone else images.dtype)
    finished = compiled.tfext_finish(
        images,
        table_of(tone),
        tf.concat([erasure.boxes, erasure.offsets[:, None]], 1) if erasure else nothing,
        values,
        tf.concat([mixing.partners[:, None], mixing.boxes], 1) if mixing else nothing,
        mixing.shares if mixing else [],
    )
    finished.set_shape(images.shape)
    return finished
