"""An exact shuffle that needs no table and no buffer.

`permute` computes where any position of a random permutation goes, without the others. So a dataset
of any size is shuffled in constant memory, and a run can resume at any step.

A number is split into two digits of a base whose square covers the range. A Feistel network
permutes that square, and is applied again to whatever lands outside the range (cycle walking).
Users' stored step numbers depend on this order, so it must never change.
"""

import math

import numpy as np
import tensorflow as tf

from tfext.engine import seeds

_ROUNDS = 8
_MIN_BASE = 4  # A smaller one mixes poorly. The base is even: an odd one gives no odd permutation.


def permute(positions: tf.Tensor, size: int, key: tf.Tensor) -> tf.Tensor:
    """Returns the values at `positions` of the permutation of `range(size)` that `key` chooses."""
    base = max((math.isqrt(max(size - 1, 0)) + 2) // 2 * 2, _MIN_BASE)
    keys = tf.reshape(tf.convert_to_tensor(key, tf.int64), [1])
    sizes, bases = np.array([[max(size, 1)], [base]], np.int64)
    return _walk_into_range(positions, sizes, bases, keys)


def permute_each(positions: tf.Tensor, sizes: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
    """Like `permute`, with a size and a key for each position. The sizes must be below 2**52."""
    roots = tf.cast(tf.sqrt(tf.cast(sizes - 1, tf.float64)), tf.int64)
    return _walk_into_range(positions, sizes, tf.maximum((roots + 2) // 2 * 2, _MIN_BASE), keys)


@tf.function(autograph=False, input_signature=[tf.TensorSpec([None], tf.int64)] * 4)
def _walk_into_range(
    positions: tf.Tensor, sizes: tf.Tensor, bases: tf.Tensor, keys: tf.Tensor
) -> tf.Tensor:
    """The last three have a value for each position, or one for all."""
    round_keys = seeds.mix(keys[None], np.arange(_ROUNDS)[:, None])

    def one_round(number: tf.Tensor, left: tf.Tensor, right: tf.Tensor) -> tuple[tf.Tensor, ...]:
        noise = seeds.mix(tf.bitwise.bitwise_xor(right, round_keys[number])) % bases
        return number + 1, right, (left + noise) % bases

    def permute_pending(values: tf.Tensor, pending: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        first = 0, values // bases, values % bases
        _, left, right = tf.while_loop(lambda number, *_: number < _ROUNDS, one_round, first)
        values = tf.where(pending, left * bases + right, values)
        return values, values >= sizes

    start = positions, tf.ones_like(positions, tf.bool)
    return tf.while_loop(lambda _, pending: tf.reduce_any(pending), permute_pending, start)[0]
