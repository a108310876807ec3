"""Randomness as a pure function: each draw is hashed from what it depends on."""

import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfext.common import arguments

SEED = "_seed"
# Vast and odd, so that no count of draws takes one seed to another.
_PER_DRAW, _PER_WORD = 0x9E3779B97F4A7C15, 0x632BE59BD9B4E019
RESUMED: weakref.WeakSet[tf.data.Dataset] = weakref.WeakSet()  # Those with a start_step.


def with_seeds(dataset: tf.data.Dataset, seed: int) -> tf.data.Dataset:
    """Gives each example a `_seed` from `seed` and its position, so that random ops repeat.

    Call it after `repeat()` for other draws in each epoch.
    """
    seed = checked(seed)
    if not isinstance(dataset.element_spec, Mapping):
        raise TypeError(f"with_seeds needs a dataset of dicts, not of {dataset.element_spec}.")
    if _is_resumed(dataset):
        raise ValueError(
            "with_seeds counts from 0, so after start_step its draws would differ. Put the random "
            f"steps in load's preprocess, where each example has a {SEED}."
        )

    @tf.autograph.experimental.do_not_convert
    def add_seed(position: tf.Tensor, example: Mapping[str, Any]) -> dict[str, Any]:
        return {**example, SEED: fold(seed, position)}

    return dataset.enumerate().map(add_seed)


def checked(seed: Any) -> int:
    return arguments.integer("seed", seed, -(2**63), 2**63 - 1)


def mix(*words: Any) -> tf.Tensor:
    """One int64 hashed from int64 `words`, which broadcast. FarmHash fingerprints never change."""
    tensors = [tf.convert_to_tensor(word, tf.int64) for word in words]
    if len(tensors) > 1:
        zeros = sum(map(tf.zeros_like, tensors))
        tensors = [tensor + zeros for tensor in tensors]
    return _hash_last_axis(tf.stack(tensors, axis=-1))


def fold(*words: Any) -> tf.Tensor:
    """A seed, int64 [..., 2], that depends on every one of `words`."""
    return mix(mix(*words)[..., None], [0, 1])


def advanced(seed: tf.Tensor, draws: int) -> tf.Tensor:
    """The seed whose first draw is the one after so many of this one's."""
    return seed + _wrapped(draws * _PER_DRAW) if draws else seed


def words(seed: tf.Tensor, places: Sequence[tuple[int, int]]) -> tf.Tensor:
    """A hashed int64 for each (number of a draw, word within it), of a seed or each of a batch."""
    offsets = [
        [_wrapped((draw + 1) * _PER_DRAW + word * _PER_WORD), _wrapped((draw + 1) * _PER_DRAW)]
        for draw, word in places
    ]
    return _hash_last_axis(
        (seed if seed.shape.rank == 1 else seed[:, None]) + np.array(offsets, np.int64)
    )


def fresh() -> tf.Tensor:
    """A seed from the system's entropy. The raw op leaves TensorFlow's global seed out of it."""
    limits = tf.constant(0, tf.int64), tf.constant(tf.int64.max, tf.int64)
    return tf.raw_ops.RandomUniformInt(shape=[2], minval=limits[0], maxval=limits[1])


def below(words: tf.Tensor, limit: Any) -> tf.Tensor:
    """A uniform int32 from 0 to `limit - 1` for each hashed word."""
    return tf.cast(words % tf.cast(limit, tf.int64), tf.int32)


def uniform(words: tf.Tensor) -> tf.Tensor:
    """A uniform float64 strictly between 0 and 1 for each hashed word."""
    return (tf.cast(words % 2**52, tf.float64) + 0.5) * 2**-52


def _is_resumed(dataset: tf.data.Dataset) -> bool:
    return dataset in RESUMED or any(map(_is_resumed, dataset._inputs()))  # noqa: SLF001


def _wrapped(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


def _hash_last_axis(words: tf.Tensor) -> tf.Tensor:
    if words.shape.rank == 2:
        return tf.bitcast(tf.fingerprint(words), tf.int64)
    digests = tf.fingerprint(tf.reshape(words, [-1, words.shape[-1]]))
    shape = words.shape[:-1] if words.shape.is_fully_defined() else tf.shape(words)[:-1]
    return tf.ensure_shape(tf.reshape(tf.bitcast(digests, tf.int64), shape), words.shape[:-1])
