"""Calls from a graph into Python, for work whose library has no TensorFlow form."""

from collections.abc import Callable, Sequence

import tensorflow as tf


def call_python(
    function: Callable[..., object],
    inputs: Sequence[tf.Tensor],
    dtypes: tf.DType | Sequence[tf.DType],
) -> tf.Tensor:
    """`tf.numpy_function` for a pure function. It returns a list of tensors for a list of dtypes.

    The op is marked stateless, because a stateful one would stop an iterator from being saved.
    """
    return tf.numpy_function(function, inputs, dtypes, stateful=False)
