"""Turns random integers into the steps of a program, with stock ops."""

import numpy as np
import tensorflow as tf

_RANDOM_BITS = 52  # As many as a float64 has after its point.
_REFERENCE_SIDE = 224  # Of `Term.TALL` and `Term.WIDE`.


def draw_steps(
    words: tf.Tensor, forms: np.ndarray, choices: np.ndarray, size: tf.Tensor
) -> tf.Tensor:
    """The fallback of TfextDrawSteps. `draw_steps` in ../augment.py explains the arguments."""
    uniform = (tf.cast(words % 2**_RANDOM_BITS, tf.float64) + 0.5) * 2**-_RANDOM_BITS
    chance, pick, draw, y, x = tf.split(uniform, 5)
    first, count, stride, probability = choices.T
    picked_forms = tf.cast(first + tf.floor(pick * count) * stride, tf.int32)
    chosen_forms = tf.where(chance < probability, picked_forms, 0)
    ones = np.ones(len(choices))
    height, width = tf.unstack(tf.cast(size, tf.float64)[:, None] * ones, 2)
    terms = [  # In the order of `Term`.
        ones,
        draw,
        height,
        width,
        height * width,
        tf.floor(y * height),
        tf.floor(x * width),
        tf.minimum(height / _REFERENCE_SIDE, 1),
        tf.minimum(width / _REFERENCE_SIDE, 1),
    ]
    return tf.reduce_sum(tf.gather(forms, chosen_forms) * tf.stack(terms, axis=1)[:, None], axis=2)
