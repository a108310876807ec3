"""Brings each example together with others of its batch, and copies no pixel to do so."""

from typing import Any

import tensorflow as tf

from tfext.common.datasets import Dataset
from tfext.engine import seeds
from tfext.loader.rows import Row


def met(examples: Dataset, size: int, count: int) -> Dataset:
    """For each row: so many examples, its own first, and whether it has no partner but itself."""
    specs = examples.element_spec[0]
    parts = tf.nest.flatten(specs, expand_composites=True)

    # An optional holds tensors by reference, and optionals of any shapes can be batched.
    def wrapped(example: Any, row: Row) -> tuple[tf.Tensor, Row]:
        return tf.raw_ops.OptionalFromValue(components=tf.nest.flatten(example, True)), row

    def unwrapped(optional: tf.Tensor) -> Any:
        types, shapes = zip(*((part.dtype, part.shape) for part in parts))
        made = tf.raw_ops.OptionalGetValue(
            optional=optional, output_types=types, output_shapes=shapes
        )
        return tf.nest.pack_sequence_as(specs, made, expand_composites=True)

    def seated(optionals: tf.Tensor, row: Row) -> Any:
        places = _places(row.valid & row.ok, seeds.words(row.seed, [(0, 0)])[:, 0], count)
        is_alone = tf.reduce_all(places == places[:, :1], axis=1)
        return (
            tf.gather(optionals, places),
            is_alone,
            row._replace(seed=seeds.advanced(row.seed, 1)),
        )

    def opened(optionals: tf.Tensor, is_alone: tf.Tensor, row: Row) -> Any:
        return (tuple(map(unwrapped, tf.unstack(optionals, count))), is_alone), row

    return examples.map(wrapped).batch(size).map(seated).unbatch().map(opened)


def _places(is_fit: tf.Tensor, lots: tf.Tensor, count: int) -> tf.Tensor:
    """The fit rows sit in a random ring, so each is a partner as often as another."""
    own, fit = tf.range(tf.size(lots)), tf.math.count_nonzero(is_fit, dtype=tf.int32)
    ring = tf.argsort(tf.where(is_fit, lots % 2**62, 2**62), stable=True)
    seats = tf.math.invert_permutation(ring)[:, None] + tf.range(1, count)
    others = tf.where(fit > 0, tf.gather(ring, seats % tf.maximum(fit, 1)), own[:, None])
    return tf.concat([own[:, None], others], axis=1)
