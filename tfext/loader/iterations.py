"""Which pass over a dataset an iterator is, for `epochs=None`.

The only state that tf.data keeps from one iterator to the next, and saves in checkpoints, is the
generator that seeds each iterator of a random dataset. Its numbers are known in advance, so they
tell the pass.
"""

import dataclasses
import functools
from typing import Any

import numpy as np
import tensorflow as tf

from tfext.common.datasets import Dataset, from_variant

_KNOWN_PASSES = 2**15  # Later ones are told apart by their random numbers alone.
_SECOND_SEED = 1  # Two zeros would ask for the system's entropy.


@dataclasses.dataclass
class Iterations:
    seed: int
    start_epoch: int

    @functools.cached_property
    def _numbers(self) -> Dataset:
        numbers = tf.raw_ops.RandomDatasetV2(  # `Dataset.random` would mix in the global seed.
            seed=self.seed,
            seed2=_SECOND_SEED,
            seed_generator=tf.raw_ops.DummySeedGenerator(),
            rerandomize_each_iteration=True,
            output_types=[tf.int64],
            output_shapes=[[]],
        )
        return from_variant(numbers, tf.TensorSpec([], tf.int64))

    def anchor(self) -> Dataset:
        """To be kept open to the pass's end: a checkpoint holds the generator only while one is.

        So with `epoch`, each pass starts two iterators.
        """
        return _once_read(self._numbers)

    def epoch(self) -> Dataset:
        """The pass's epoch and that one's random key, over and over."""
        firsts = tf.constant(_first_numbers(self.seed, np.arange(2 * _KNOWN_PASSES))[:, :2])
        epochs = self.start_epoch + np.arange(_KNOWN_PASSES)
        keys = tf.constant(_first_numbers(self.seed, epochs)[:, 0])

        def looked_up(numbers: tf.Tensor) -> Dataset:
            matches = tf.reduce_all(firsts == numbers, axis=1)
            count = tf.argmax(matches) // 2
            known = tf.stack([self.start_epoch + count, tf.gather(keys, count)])
            return Dataset.from_tensors(tf.where(tf.reduce_any(matches), known, numbers)).repeat()

        return _once_read(self._numbers.batch(2, drop_remainder=True).take(1).flat_map(looked_up))


def _once_read(endless: Dataset) -> Dataset:
    """An iterator that is never read is no pass. Keras makes one of those after each epoch."""
    return Dataset.range(tf.int64.max).flat_map(lambda _: endless)


def _first_numbers(seed: int, iterators: np.ndarray) -> np.ndarray:
    """Of each of those iterators, which takes the generator's next two numbers as its seeds."""
    blocks = _philox([iterators // 2, 0, _SECOND_SEED, 0], [seed % 2**32, seed % 2**64 >> 32])
    first, second = np.where(iterators % 2, blocks[2:], blocks[:2])
    return _philox([0, 0, second, 0], [first, 0]).T.astype(np.int64)


def _philox(counter: list, key: list) -> np.ndarray:
    """Philox4x32-10 (Salmon et al., 2011), which is TensorFlow's generator."""
    words: list[Any] = [np.asarray(word).astype(np.uint64) for word in (*counter, *key)]
    a, b, c, d, low, high = words
    for _ in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = second >> 32 ^ b ^ low, second % 2**32, first >> 32 ^ d ^ high, first % 2**32
        low, high = (low + 0x9E3779B9) % 2**32, (high + 0xBB67AE85) % 2**32
    return np.stack([a, b, c, d])
