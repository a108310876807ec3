"""An exact shuffle that needs no table."""

import math

import numpy as np
import tensorflow as tf

from tfext.engine import seeds

_ROUNDS = 8


def permute(positions: tf.Tensor, size: int, key: tf.Tensor) -> tf.Tensor:
    """Where the permutation of `range(size)` that `key` chooses takes a vector of `positions`.

    A Feistel network permutes a square that covers the range, and is applied again to whatever
    lands outside. Stored step numbers depend on this order, so it must never change.
    """
    # An odd side would allow only even permutations, and a tiny one mixes poorly.
    side = max(4, (math.isqrt(max(size - 1, 0)) + 2) // 2 * 2)
    return _walk_into_range(positions, max(size, 1), side, key)


@tf.function(
    autograph=False, input_signature=[tf.TensorSpec(s, tf.int64) for s in ([None], [], [], [])]
)
def _walk_into_range(
    positions: tf.Tensor, size: tf.Tensor, side: tf.Tensor, key: tf.Tensor
) -> tf.Tensor:
    round_keys = seeds.mix(key, np.arange(_ROUNDS))

    def one_round(number: tf.Tensor, left: tf.Tensor, right: tf.Tensor) -> tuple[tf.Tensor, ...]:
        noise = seeds.mix(tf.bitwise.bitwise_xor(right, round_keys[number])) % side
        return number + 1, right, (left + noise) % side

    def step(values: tf.Tensor, pending: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        halves = 0, values // side, values % side
        _, left, right = tf.while_loop(lambda number, *_: number < _ROUNDS, one_round, halves)
        values = tf.where(pending, left * side + right, values)
        return values, values >= size

    start = positions, tf.ones_like(positions, tf.bool)
    return tf.while_loop(lambda _, pending: tf.reduce_any(pending), step, start)[0]
