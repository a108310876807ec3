"""Randomness as a pure function: each random number is a hash of what it may depend on.

An example's seed is a hash of (seed, epoch, record). Its first op takes draw 0 of that seed, the
next draw 1, and so on. No generator holds any state, so results do not depend on threads, batches
or shards, and a resumed run draws what an unbroken one would.

A *word* is a random int64, and a *seed* is two of them.
"""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from tfext.common import arguments, tf_internals
from tfext.common.datasets import Tensors

Integers: TypeAlias = tf.Tensor | np.ndarray | Sequence[int] | int

SEED = "_seed"  # The key under which an example carries its seed outside the loader.

# What each draw, and each word within a draw, adds to a seed before it is hashed. Both are huge and
# odd, so that no number of draws takes one example's seed to another's.
_PER_DRAW, _PER_WORD = 0x9E3779B97F4A7C15, 0x632BE59BD9B4E019
_PER_IMAGE = 0x2545F4914F6CDD1D  # Likewise for each image of a list.


def with_seeds(dataset: tf.data.Dataset, seed: int) -> tf.data.Dataset:
    """Gives each element a seed, so that the random ops in a later `map` are reproducible.

    Without it, random ops give new results for every example, epoch and run, and ignore
    TensorFlow's global seed. Under `tf.config.experimental.enable_op_determinism()` they require
    it.

    The seed depends on `seed` and on the element's position. So call this after `repeat()`, or
    every epoch gets the same results. It works before or after `batch()`: a batch gets one seed,
    from which a pipeline derives a seed for each row. In a graph, two calls of a pipeline on the
    same example give different results, so you can make two views of an image.

    A dict gets the field `_seed`, which each pipeline passes on to the next. A tuple or a single
    tensor gets a last item that holds the seed. The next pipeline removes that item, so that its
    result can go to Keras's `fit`. For tuples, put all random steps into one pipeline, or call
    `with_seeds` again with another seed.

    Args:
      dataset: A dataset of dicts, tuples or tensors.
      seed: An integer.

    Example:
      >>> import numpy as np
      >>> import tensorflow as tf
      >>> import tfext
      >>> images = tf.data.Dataset.from_tensors(tf.random.uniform((64, 64, 3), maxval=255))
      >>> crops = tfext.with_seeds(images.repeat(4), seed=0).map(tfext.pipeline("random_crop(8)"))
      >>> np.array_equal(list(crops), list(crops))
      True
    """
    seed = checked(seed)
    if tf_internals.is_resumed(dataset):
        raise ValueError(
            "with_seeds counts from 0, so after start_step its draws would differ. Put the random "
            f"steps in load's preprocess, where each example has a {SEED}."
        )

    @tf.autograph.experimental.do_not_convert
    def add_seed(position: tf.Tensor, element: Tensors) -> Tensors:
        seeded = {SEED: fold(seed, position)}
        if isinstance(element, Mapping):
            return {**element, **seeded}
        if "image" in getattr(element, "_fields", ()):
            raise TypeError("A named tuple has no place for a seed. Map it to a dict first.")
        items, _ = split_off_seed(element if isinstance(element, tuple) else (element,))
        return (*items, seeded)

    return dataset.enumerate().map(add_seed)


def split_off_seed(items: tuple) -> tuple[tuple, Mapping[str, tf.Tensor]]:
    """Returns a tuple's own items, and the one that `with_seeds` has added, or an empty dict."""
    if len(items) > 1 and isinstance(items[-1], Mapping) and set(items[-1]) == {SEED}:
        return items[:-1], items[-1]
    return items, {}


def checked(seed: object) -> int:
    """Validates a user's `seed` argument."""
    return arguments.integer("seed", seed, -(2**63), 2**63 - 1)


def mix(*values: Integers) -> tf.Tensor:
    """Hashes int64 values, which broadcast, into one word. FarmHash never changes."""
    tensors = [tf.convert_to_tensor(value, tf.int64) for value in values]
    if len(tensors) > 1:
        zeros = sum(map(tf.zeros_like, tensors))  # Adding these broadcasts them to one shape.
        tensors = [tensor + zeros for tensor in tensors]
    return _hash_last_axis(tf.stack(tensors, axis=-1))


def fold(*values: Integers) -> tf.Tensor:
    """Hashes int64 values, which broadcast, into a seed: int64 with a last axis of 2."""
    return mix(mix(*values)[..., None], [0, 1])


def for_rows(seed: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """Returns a seed for each row of a batch that has only one."""
    return fold(*tf.unstack(seed), tf.range(tf.cast(count, tf.int64)))


def for_image(seed: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    """Returns the seed for one image of a list. The first draws what a single image would."""
    return seed + tf.cast(index, tf.int64) * _PER_IMAGE


def advanced(seed: tf.Tensor, draws: int) -> tf.Tensor:
    """Returns the seed whose draw 0 is draw number `draws` of this one."""
    return seed + _wrap_to_int64(draws * _PER_DRAW) if draws else seed


def words(seed: tf.Tensor, ids: Sequence[tuple[int, int]]) -> tf.Tensor:
    """Returns a word for each (draw, word within that draw), of one seed or each of a batch."""
    offsets = []
    for draw, word in ids:
        start = (draw + 1) * _PER_DRAW
        offsets.append([_wrap_to_int64(start + word * _PER_WORD), _wrap_to_int64(start)])
    seeds = seed if seed.shape.rank == 1 else seed[:, None]
    return _hash_last_axis(seeds + np.array(offsets, np.int64))


def fresh() -> tf.Tensor:
    """Returns a seed that is new on each run. The raw op ignores TensorFlow's global seed."""
    if tf_internals.is_op_determinism_enabled():
        raise ValueError(
            f'Under enable_op_determinism(), a random step needs the example\'s "{SEED}", for '
            "TensorFlow's global seed plays no part. Map it over tfext.with_seeds(dataset, seed), "
            "or give it to tfext.load."
        )
    low, high = tf.constant(0, tf.int64), tf.constant(tf.int64.max, tf.int64)
    return tf.raw_ops.RandomUniformInt(shape=[2], minval=low, maxval=high)


def below(words: tf.Tensor, limit: Integers) -> tf.Tensor:
    """Turns each word into a uniform int32 from 0 to `limit - 1`."""
    return tf.cast(words % tf.cast(limit, tf.int64), tf.int32)


def uniform(words: tf.Tensor) -> tf.Tensor:
    """Turns each word into a uniform float64 strictly between 0 and 1."""
    return (tf.cast(words % 2**52, tf.float64) + 0.5) * 2**-52


def _wrap_to_int64(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


def _hash_last_axis(values: tf.Tensor) -> tf.Tensor:
    if values.shape.rank == 2:
        return tf.bitcast(tf.fingerprint(values), tf.int64)
    digests = tf.fingerprint(tf.reshape(values, [-1, values.shape[-1]]))
    shape = values.shape[:-1] if values.shape.is_fully_defined() else tf.shape(values)[:-1]
    return tf.ensure_shape(tf.reshape(tf.bitcast(digests, tf.int64), shape), values.shape[:-1])
