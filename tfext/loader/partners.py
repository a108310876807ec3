"""Brings each example together with others of its batch, for an op such as mosaic.

No pixel is copied for this. Each example is wrapped in a scalar that holds it by reference, those
scalars are batched and gathered, and each is unwrapped again where it is needed.
"""

from typing import NamedTuple, cast

import tensorflow as tf

from tfext.common import tf_internals
from tfext.common.datasets import Dataset
from tfext.engine import seeds
from tfext.engine.fields import Example
from tfext.loader.rows import Row


class WithPartners(NamedTuple):
    """An example with its partners."""

    examples: tuple[Example, ...]  # Its own comes first.
    is_alone: tf.Tensor  # Whether the batch has no other good example, so these are its own copies.


def spec_with_partners(example_spec: Example, count: int) -> WithPartners:
    """Returns the spec of a `WithPartners` of `count` such examples."""
    return WithPartners((example_spec,) * count, tf.TensorSpec([], tf.bool))


def gather_partners(examples: Dataset, batch_size: int, count: int) -> Dataset:
    """Turns a dataset of (example, row) into one of (`WithPartners` of `count` examples, row)."""
    example_spec, _ = examples.element_spec

    def wrap(example: Example, row: Row) -> tuple[tf.Tensor, Row]:
        return tf_internals.wrap(example), row

    def gather(wrapped: tf.Tensor, rows: Row) -> tuple[tf.Tensor, tf.Tensor, Row]:
        words = seeds.words(rows.seed, [(0, 0)])[:, 0]  # This takes one draw of each row's seed.
        indices = _choose_partners(rows.valid, words, count)
        is_alone = tf.reduce_all(indices == indices[:, :1], axis=1)
        return (
            tf.gather(wrapped, indices),
            is_alone,
            rows._replace(seed=seeds.advanced(rows.seed, 1)),
        )

    def unwrap(wrapped: tf.Tensor, is_alone: tf.Tensor, row: Row) -> tuple[WithPartners, Row]:
        unwrapped = [tf_internals.unwrap(one, example_spec) for one in tf.unstack(wrapped, count)]
        return WithPartners(cast(tuple[Example, ...], tuple(unwrapped)), is_alone), row

    return examples.map(wrap).batch(batch_size).map(gather).unbatch().map(unwrap)


def _choose_partners(is_usable: tf.Tensor, words: tf.Tensor, count: int) -> tf.Tensor:
    """Returns `count` indices for each row of a batch, the first of which is its own.

    The usable rows are put in a ring, in a random order, and each takes those that follow it. So
    every one of them is a partner equally often.
    """
    rows = tf.range(tf.size(words))
    num_usable = tf.math.count_nonzero(is_usable, dtype=tf.int32)
    ring = tf.argsort(tf.where(is_usable, words % 2**62, 2**62), stable=True)  # The others go last.
    positions = tf.math.invert_permutation(ring)[:, None] + tf.range(1, count)
    followers = tf.gather(ring, positions % tf.maximum(num_usable, 1))
    return tf.concat([rows[:, None], tf.where(num_usable > 0, followers, rows[:, None])], axis=1)
