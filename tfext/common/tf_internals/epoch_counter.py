"""Tells an iterator which pass over its dataset it is, for `epochs=None`.

The problem: each new iterator must be the next epoch, and a checkpoint of an iterator must restore
that count. A variable would do neither in a serialized dataset. The only state that tf.data itself
keeps from one iterator to the next, and saves in checkpoints, is the generator that seeds the
iterators of a random dataset.

The method: that generator is deterministic, so NumPy can predict the first numbers that each
iterator will give. An iterator reads its first two numbers, and finds them in the table of
predictions. Their index tells the pass.

It assumes of `RandomDatasetV2` with `rerandomize_each_iteration` that:

- Its generator is Philox4x32-10, with `seed` as the key and `seed2` as the counter's upper half.
  The global seed plays no part.
- Each new iterator takes that generator's next two 32-bit numbers as its own `seed` and `seed2`,
  and gives the numbers of a Philox generator that is seeded with them in the same way.
- A checkpoint saves the generator's position, but only through an iterator that is open.

If a prediction fails, every pass still has a new random order. But the order for a seed changes,
`start_epoch` has no effect, and sources that depend on the epoch's number get a random one.
"""

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tfext.common.datasets import Dataset, from_variant

_PREDICTED_PASSES = 2**15  # Later passes use their random numbers as the epoch's number and key.
_ITERATORS_PER_PASS = 2  # One for `anchor` and one for `epoch`.
_SEED2 = 1  # With two seeds of zero, TensorFlow would use the system's entropy.

# The constants of Philox4x32-10 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3").
_PHILOX_ROUNDS = 10
_PHILOX_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_PHILOX_KEY_STEPS = 0x9E3779B9, 0xBB67AE85


class EpochCounter:
    """Counts the passes over a dataset, from `start_epoch`.

    The dataset must read both `epoch()` and `anchor()` of one counter, once in each pass:

        counter = EpochCounter(seed=0, start_epoch=0)
        dataset = with_length(Dataset.zip(steps, counter.epoch()), len(steps), counter.anchor())
    """

    def __init__(self, seed: int, start_epoch: int) -> None:
        self._seed = seed
        self._start_epoch = start_epoch
        variant = tf.raw_ops.RandomDatasetV2(  # `Dataset.random` would mix in the global seed.
            seed=seed,
            seed2=_SEED2,
            seed_generator=tf.raw_ops.DummySeedGenerator(),
            rerandomize_each_iteration=True,
            output_types=[tf.int64],
            output_shapes=[[]],
        )
        self._random_numbers = from_variant(variant, tf.TensorSpec([], tf.int64))

    def anchor(self) -> Dataset:
        """Returns an endless dataset that must stay open until the pass's last element is taken.

        A checkpoint holds the count only while an iterator of the random dataset is open. The one
        in `epoch` cannot serve: it is closed as soon as it has told the pass.
        """
        return _open_on_first_read(self._random_numbers)

    def epoch(self) -> Dataset:
        """Returns an endless dataset of one int64 pair: the pass's epoch, and a random key for it.

        The key depends only on the seed and the epoch. Orders for a seed depend on it, so it must
        never change.
        """
        iterators = np.arange(_ITERATORS_PER_PASS * _PREDICTED_PASSES)
        predictions = tf.constant(_predict_numbers(self._seed, iterators)[:, :2])
        epochs = self._start_epoch + np.arange(_PREDICTED_PASSES)
        keys = tf.constant(_predict_numbers(self._seed, epochs)[:, 0])

        def repeat_epoch(first_numbers: tf.Tensor) -> Dataset:
            matches = tf.reduce_all(predictions == first_numbers, axis=1)
            passes = tf.argmax(matches) // _ITERATORS_PER_PASS
            epoch_and_key = tf.stack([self._start_epoch + passes, tf.gather(keys, passes)])
            epoch_and_key = tf.where(tf.reduce_any(matches), epoch_and_key, first_numbers)
            return Dataset.from_tensors(epoch_and_key).repeat()

        first_numbers = self._random_numbers.batch(2, drop_remainder=True).take(1)
        return _open_on_first_read(first_numbers.flat_map(repeat_epoch))


def _open_on_first_read(endless: Dataset) -> Dataset:
    """Delays the iterator of an endless dataset until an element is asked for.

    An iterator that is never read must not count as a pass. Keras makes one after each epoch.
    """
    return Dataset.range(tf.int64.max).flat_map(lambda _: endless)


def _predict_numbers(seed: int, iterators: np.ndarray) -> np.ndarray:
    """Returns a row with the first four numbers of each of these iterators, counted from 0."""
    # One block of Philox has four numbers, and so seeds two iterators.
    key = [seed % 2**32, (seed % 2**64) >> 32]
    blocks = _philox([iterators // 2, 0, _SEED2, 0], key)
    iterator_seed, iterator_seed2 = np.where(iterators % 2, blocks[2:], blocks[:2])
    return _philox([0, 0, iterator_seed2, 0], [iterator_seed, 0]).T.astype(np.int64)


def _philox(counter: Sequence[npt.ArrayLike], key: Sequence[npt.ArrayLike]) -> np.ndarray:
    """Returns the four 32-bit words of a block, from four of a counter and two of a key.

    Each word may be a vector, for many blocks at once.
    """
    a, b, c, d = map(_as_uint64, counter)
    key_low, key_high = map(_as_uint64, key)
    for _ in range(_PHILOX_ROUNDS):
        product_a = a * _PHILOX_MULTIPLIERS[0]
        product_c = c * _PHILOX_MULTIPLIERS[1]
        a = (product_c >> 32) ^ b ^ key_low
        b = product_c % 2**32
        c = (product_a >> 32) ^ d ^ key_high
        d = product_a % 2**32
        key_low = (key_low + _PHILOX_KEY_STEPS[0]) % 2**32
        key_high = (key_high + _PHILOX_KEY_STEPS[1]) % 2**32
    return np.stack([a, b, c, d])


def _as_uint64(word: npt.ArrayLike) -> np.ndarray:
    """Widens a 32-bit word, so that the product of two fits."""
    return np.asarray(word).astype(np.uint64)
