"""The twin of lottery.c."""

import numpy as np
import tensorflow as tf


def draw_steps(
    words: tf.Tensor, forms: np.ndarray, choices: np.ndarray, size: tf.Tensor
) -> tf.Tensor:
    chance, pick, draw, y, x = tf.split((tf.cast(words % 2**52, tf.float64) + 0.5) * 2**-52, 5)
    first, count, stride, p = choices.T
    rows = tf.where(chance < p, tf.cast(first + tf.floor(pick * count) * stride, tf.int32), 0)
    ones = np.ones(len(choices))
    height, width = tf.unstack(tf.cast(size, tf.float64)[:, None] * ones, 2)
    terms = [ones, draw, height, width, height * width, tf.floor(y * height), tf.floor(x * width)]
    terms += [tf.minimum(side / 224, 1) for side in (height, width)]
    return tf.reduce_sum(tf.gather(forms, rows) * tf.stack(terms, axis=1)[:, None], axis=2)
