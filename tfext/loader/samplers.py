"""Samplers: pure functions from an epoch's random key and a position in the epoch to a record.

`tfext.samplers` exports them. Those that make whole batches are in `batch_samplers.py`.
"""

import abc
import dataclasses
import functools
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tfext.common import arguments
from tfext.engine import seeds
from tfext.engine.permutation import permute

_MAX_REPEATS = 2**20


@dataclasses.dataclass(frozen=True, eq=False)
class Pool:
    """The records that a sampler draws from without replacement. `Sampler.pool` returns it.

    Attributes:
      length: The length of an epoch that draws everything. `Sampler.records` must accept all these
        positions, even if `Sampler.length` is less.
      repeats: The number of consecutive positions with the same record. They are drawn together.
      weights: How likely each record of the source is to be drawn. None means equally likely.
    """

    length: int
    repeats: int = 1
    weights: np.ndarray | None = None


class Sampler(abc.ABC):
    """The base class of samplers, which map each position in an epoch to a record.

    Define `length` and `records`. In every method, `size` is the number of records in the source.
    With n shards, each shard takes every n-th position.

    Example:
      >>> import tfext
      >>> class Backwards(tfext.samplers.Sampler):
      ...     def length(self, size):
      ...         return size
      ...     def records(self, size, key, positions):
      ...         return size - 1 - positions
      >>> [int(row["x"]) for row in tfext.load({"x": [0, 1, 2]}, sampler=Backwards())]
      [2, 1, 0]
    """

    # The limit on an epoch's length that the user asked for, if any. `length` has to apply it.
    num_samples: int | None = None
    # A class that sets this promises int64 records within the source, so they go unchecked.
    never_throws: ClassVar[bool] = False

    @abc.abstractmethod
    def length(self, size: int) -> int:
        """Returns an epoch's length for `size` records. Raises if the sampler does not fit them."""

    @abc.abstractmethod
    def records(self, size: int, key: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        """Returns the int64 record at each position. It must depend only on its arguments.

        Args:
          size: The number of records in the source.
          key: The epoch's random int64, or what `plan` returned for it.
          positions: An int64 vector of positions in the epoch.
        """

    def plan(self, size: int, key: tf.Tensor) -> tf.Tensor | None:
        """Returns an int64 vector that is computed once an epoch from `size` and `key`, or None.

        `records` is called every few batches, and gets this vector in place of `key`.
        """
        return None

    def pool(self, size: int) -> Pool | None:
        """Returns a `Pool` if the sampler draws at random from `size` records without replacement.

        With shards and `epochs=None`, workers may be in different epochs, and their random orders
        would overlap. So `load` divides the pool among the shards once, and each draws from its own
        part. The default, None, leaves the order unchanged. For compressed files, the block shuffle
        replaces a uniform draw from all the records.
        """
        return None

    @property
    def shuffles(self) -> bool:
        """Whether the order is random. If so, a `Mix` also shuffles within each of its sources."""
        return True

    @property
    def may_repeat(self) -> bool:
        """Whether a record may come twice in an epoch. If so, each copy gets its own seed."""
        return True


@dataclasses.dataclass(frozen=True)
class SequentialSampler(Sampler):
    """Reads the records in their stored order.

    Attributes:
      start_index: The first record to read. The default is 0.
      num_samples: The most records in an epoch. None or 0 means all.
    """

    start_index: int | None = None
    num_samples: int | None = None
    never_throws: ClassVar[bool] = True

    def __post_init__(self) -> None:
        _check_num_samples(self.num_samples)
        arguments.integer("start_index", self.start_index or 0, 0)

    def length(self, size: int) -> int:
        if self.start_index and self.start_index >= size:
            raise ValueError(f"start_index={self.start_index} is outside the {size} records.")
        return _limit(size - (self.start_index or 0), self.num_samples)

    def records(self, size: int, key: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        return positions + (self.start_index or 0)

    @property
    def shuffles(self) -> bool:
        return False

    @property
    def may_repeat(self) -> bool:
        return False


@dataclasses.dataclass(frozen=True)
class RandomSampler(Sampler):
    """Reads the records in a new random order in each epoch.

    Attributes:
      replacement: Whether to draw each record independently, so that some repeat.
      num_samples: The number of records in an epoch. None or 0 means the size of the source, which
        is also the limit without replacement.
    """

    replacement: bool = False
    num_samples: int | None = None
    never_throws: ClassVar[bool] = True

    def __post_init__(self) -> None:
        _check_num_samples(self.num_samples)
        arguments.boolean("replacement", self.replacement)

    def length(self, size: int) -> int:
        if self.replacement and size:
            return self.num_samples or size
        return _limit(size, self.num_samples)

    def records(self, size: int, key: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        if self.replacement:
            return seeds.mix(key, positions) % max(size, 1)
        return permute(positions, size, key)

    def pool(self, size: int) -> Pool | None:
        return None if self.replacement else Pool(size)

    @property
    def may_repeat(self) -> bool:
        return self.replacement


@dataclasses.dataclass(frozen=True)
class RepeatedSampler(Sampler):
    """Reads each record several times in a row, in a random order, for repeated augmentation.

    Each copy gets its own random augmentation. Consecutive copies go to different shards.

    Attributes:
      repeats: The number of copies of each record.
      num_samples: The most copies in an epoch. None or 0 means all.
    """

    repeats: int = 3
    num_samples: int | None = None
    never_throws: ClassVar[bool] = True

    def __post_init__(self) -> None:
        _check_num_samples(self.num_samples)
        arguments.integer("repeats", self.repeats, 1, _MAX_REPEATS)

    def length(self, size: int) -> int:
        return _limit(size * self.repeats, self.num_samples)

    def records(self, size: int, key: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        return permute(positions // self.repeats, size, key)

    def pool(self, size: int) -> Pool | None:
        return Pool(size * self.repeats, repeats=self.repeats)


@dataclasses.dataclass(frozen=True)
class DistributedSampler:
    """Reads one shard: every `num_shards`-th record of an order that is the same for all shards.

    Unlike with `num_shards` in `load`, all shards have the same length. A short shard repeats
    records from the start of the order, as in MindSpore.

    Attributes:
      num_shards: The number of workers that divide the records among them.
      shard_id: The number of this worker, from 0.
      shuffle: Whether the order is random.
      num_samples: The most records in an epoch of each shard. None or 0 means all.
    """

    num_shards: int
    shard_id: int
    shuffle: bool = True
    num_samples: int | None = None

    def __post_init__(self) -> None:
        arguments.integer("num_shards", self.num_shards, 1)
        arguments.integer("shard_id", self.shard_id, 0, self.num_shards - 1)
        arguments.boolean("shuffle", self.shuffle)
        arguments.integer("num_samples", self.num_samples or 0, 0)


@dataclasses.dataclass(frozen=True, eq=False)
class SubsetSampler(Sampler):
    """Reads the listed records in the listed order. Passing a list as `sampler` does the same.

    Attributes:
      indices: The record numbers. They may repeat.
      num_samples: The most records in an epoch. None or 0 means all.
    """

    indices: Sequence[int] | np.ndarray = dataclasses.field(repr=False)
    num_samples: int | None = None
    never_throws: ClassVar[bool] = True

    def __post_init__(self) -> None:
        _check_num_samples(self.num_samples)
        object.__setattr__(self, "indices", checked_vector("indices", self.indices, np.int64))

    def length(self, size: int) -> int:
        largest = np.max(self.indices, initial=-1)
        if largest >= size:
            raise ValueError(f"indices holds {largest}, which is outside the {size} records.")
        return _limit(len(self.indices), self.num_samples)

    def records(self, size: int, key: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        return tf.gather(self._indices_tensor, positions)

    @property
    def shuffles(self) -> bool:
        return False

    @property
    def may_repeat(self) -> bool:
        return bool(np.any(np.bincount(self.indices) > 1))

    @functools.cached_property
    def _indices_tensor(self) -> tf.Tensor:
        return eager_constant(self.indices)


class SubsetRandomSampler(SubsetSampler):
    """Reads the listed records in a new random order in each epoch.

    Attributes:
      indices: The record numbers. They may repeat.
      num_samples: The most records in an epoch. None or 0 means all.
    """

    never_throws: ClassVar[bool] = True

    def records(self, size: int, key: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        return super().records(size, key, permute(positions, len(self.indices), key))

    def pool(self, size: int) -> Pool | None:
        return Pool(len(self.indices))

    @property
    def shuffles(self) -> bool:
        return True


@dataclasses.dataclass(frozen=True, eq=False)
class WeightedRandomSampler(Sampler):
    """Draws each record with a probability that is proportional to its weight.

    Attributes:
      weights: A weight for every record of the source. A record of weight 0 is never drawn.
      num_samples: The number of records in an epoch. None or 0 means the size of the source.
        Without replacement, the limit is the number of positive weights.
      replacement: Whether a record may be drawn again within an epoch.
    """

    weights: Sequence[float] | np.ndarray = dataclasses.field(repr=False)
    num_samples: int | None = None
    replacement: bool = True
    never_throws: ClassVar[bool] = True

    def __post_init__(self) -> None:
        _check_num_samples(self.num_samples)
        arguments.boolean("replacement", self.replacement)
        object.__setattr__(self, "weights", checked_vector("weights", self.weights, np.float64))
        if not np.any(self.weights):
            raise ValueError("weights are all zero; at least one must be positive.")

    def length(self, size: int) -> int:
        if len(self.weights) != size:
            raise ValueError(
                f"There are {len(self.weights)} weights for {size} records. Give one for each "
                "record, with 0 for any to leave out. For weights of classes, give "
                'weights=np.take(class_weights, source.column("label")).'
            )
        if self.replacement:
            return self.num_samples or size
        return _limit(int(np.count_nonzero(self.weights)), self.num_samples)

    def plan(self, size: int, key: tf.Tensor) -> tf.Tensor | None:
        if self.replacement:
            return None
        candidates, log_weights = self._candidates_and_log_weights
        return tf.gather(candidates, weighted_order(log_weights, seeds.mix(key, candidates)))

    def records(self, size: int, key: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        if not self.replacement:
            return tf.gather(key, positions)  # Here `key` is the plan: all records, in order.
        fractions = seeds.uniform(seeds.mix(key, positions))
        return tf.searchsorted(self._cumulative_weights, fractions, "right", out_type=tf.int64)

    def pool(self, size: int) -> Pool | None:
        if self.replacement:
            return None
        return Pool(int(np.count_nonzero(self.weights)), weights=np.asarray(self.weights))

    @property
    def may_repeat(self) -> bool:
        return self.replacement

    @functools.cached_property
    def _candidates_and_log_weights(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The records that have a positive weight, and the logarithms of those weights."""
        candidates = np.flatnonzero(self.weights)
        return eager_constant(candidates), eager_constant(np.log(np.take(self.weights, candidates)))

    @functools.cached_property
    def _cumulative_weights(self) -> tf.Tensor:
        """The running sum of the weights, scaled to end at 1."""
        totals = np.cumsum(np.divide(self.weights, np.max(self.weights)))  # It cannot overflow.
        return eager_constant(totals / totals[-1])


def weighted_order(log_weights: tf.Tensor, hashes: tf.Tensor) -> tf.Tensor:
    """Returns the indices of some items in the order of a weighted draw without replacement.

    Each item waits for an exponential time, at a rate that is its weight, and the items come in the
    order of their arrival. `hashes` has a random int64 for each.
    """
    log_arrival_times = tf.math.log(-tf.math.log(seeds.uniform(hashes))) - log_weights
    return tf.argsort(log_arrival_times, stable=True)


def eager_constant(values: npt.ArrayLike) -> tf.Tensor:
    """Returns an eager tensor, even while a function is being traced.

    Graphs refer to such a tensor. An array would be copied into each graph, and at each rewrite.
    """
    with tf.init_scope():
        return tf.constant(values)


def checked_vector(name: str, values: object, dtype: type[np.int64 | np.float64]) -> np.ndarray:
    """Returns the argument `name` as a new vector. It must list finite numbers, none negative."""
    vector = np.array(values)
    if dtype is np.int64:
        allowed_kinds, noun = "iu", "ints"
    else:
        allowed_kinds, noun = "iuf", "numbers"
    if vector.ndim != 1 or (vector.size and vector.dtype.kind not in allowed_kinds):
        raise TypeError(f"{name} must be a list of {noun}, not {arguments.short_repr(values)}.")
    wrong = vector[~np.isfinite(vector) | (vector < 0)]
    if wrong.size:
        raise ValueError(f"{name} must be finite and not negative, but holds {wrong[0]}.")
    return vector.astype(dtype)


def _check_num_samples(num_samples: object) -> None:
    if num_samples is not None:
        arguments.integer("num_samples", num_samples, 0)


def _limit(available: int, num_samples: int | None) -> int:
    # As in MindSpore, 0 stands for all.
    return min(available, num_samples or available)
