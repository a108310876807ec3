"""Describes the final change of an image's pixel values, which makes them float32."""

import dataclasses
import math

import numpy as np
import tensorflow as tf

from tfext.kernels.view import Channelwise


@dataclasses.dataclass(frozen=True)
class Normalization:
    """Maps x to the float32 `(x - shift) / divisor * factor + bias`, clipped to `low` and `high`.

    `shift` and `divisor` may have a value for each channel. The default only casts.
    """

    shift: Channelwise = 0.0
    divisor: Channelwise = 1.0
    factor: float = 1.0
    bias: float = 0.0
    low: float = -math.inf
    high: float = math.inf

    def table(self) -> np.ndarray:
        """Returns a row for each of the six fields, with a column for each channel or just one."""
        rows = np.broadcast_arrays(*map(np.atleast_1d, dataclasses.astuple(self)))
        return np.array(rows, np.float32)

    def __call__(self, values: tf.Tensor) -> tf.Tensor:
        """Normalizes with stock ops, to the same bits as the C kernels."""
        table = self.table()
        shift, divisor, factor, bias, low, high = table if table.shape[1] > 1 else table[:, 0]
        # A plain division is optimised into a multiplication, which changes the last bit.
        values = tf.math.divide_no_nan(tf.cast(values, tf.float32) - shift, divisor) * factor + bias
        if math.isinf(self.low) and math.isinf(self.high):
            return values
        return tf.minimum(tf.maximum(values, low), high)


def normalization_table(normalization: Normalization | None) -> np.ndarray:
    """Returns a normalization as the C kernels take it. An empty table stands for none."""
    return normalization.table() if normalization else np.zeros([0], np.float32)
