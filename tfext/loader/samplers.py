"""Samplers: pure functions from an epoch's key and a position in it to a record."""

import abc
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfext.common import arguments
from tfext.engine import seeds
from tfext.engine.permutation import permute


class Sampler(abc.ABC):
    """Says which record each position of an epoch gets. Subclasses define `length` and `records`.

    `size` is always the number of records in the source. Shards take every n-th position.
    """

    num_samples: int | None = None

    @abc.abstractmethod
    def length(self, size: int) -> int:
        """How many positions an epoch has. Raises if the sampler does not fit the source."""

    @abc.abstractmethod
    def records(self, size: int, key: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        """The int64 record for each of a vector of positions, as a pure function of them.

        `key` is a random int64 that holds for the epoch, or what `plan` has made of it.
        """

    def plan(self, size: int, key: tf.Tensor) -> tf.Tensor | None:
        """An int64 vector that is too dear to work out more than once an epoch, if there is any."""
        return None

    @property
    def shuffles(self) -> bool:
        return True

    @property
    def replaces(self) -> bool:
        """Whether draws are independent of each other."""
        return False

    @property
    def may_repeat(self) -> bool:
        """Whether a record may come twice in an epoch. Each time it then gets its own seed."""
        return True


class _BuiltIn(Sampler):
    def __post_init__(self) -> None:
        vars(self)["never_throws"] = type(self).records.__module__ == __name__
        if self.num_samples is not None:
            arguments.integer("num_samples", self.num_samples, 0)

    @property
    def may_repeat(self) -> bool:
        return self.replaces

    def _capped(self, available: int) -> int:
        # As in MindSpore, 0 stands for all.
        return min(available, self.num_samples or available)


@dataclasses.dataclass(frozen=True)
class SequentialSampler(_BuiltIn):
    """Records in stored order, from `start_index`."""

    start_index: int | None = None
    num_samples: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        arguments.integer("start_index", self.start_index or 0, 0)

    def length(self, size: int) -> int:
        if self.start_index and self.start_index >= size:
            raise ValueError(f"start_index={self.start_index} is outside the {size} records.")
        return self._capped(size - (self.start_index or 0))

    def records(self, size: int, key: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        return positions + (self.start_index or 0)

    @property
    def shuffles(self) -> bool:
        return False


@dataclasses.dataclass(frozen=True)
class RandomSampler(_BuiltIn):
    """A new permutation each epoch, or independent draws with `replacement`."""

    replacement: bool = False
    num_samples: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        arguments.boolean("replacement", self.replacement)

    def length(self, size: int) -> int:
        return (self.num_samples or size) if self.replacement and size else self._capped(size)

    def records(self, size: int, key: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        if self.replacement:
            return seeds.mix(key, positions) % max(size, 1)
        return permute(positions, size, key)

    @property
    def replaces(self) -> bool:
        return self.replacement


@dataclasses.dataclass(frozen=True)
class RepeatedSampler(_BuiltIn):
    """Repeated augmentation: a permutation in which each record comes `repeats` times in a row.

    Each copy gets its own random draws. Shards take every n-th, and so share the copies out.
    """

    repeats: int = 3
    num_samples: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        arguments.integer("repeats", self.repeats, 1, 2**20)

    def length(self, size: int) -> int:
        return self._capped(size * self.repeats)

    def records(self, size: int, key: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        return permute(positions // self.repeats, size, key)

    @property
    def may_repeat(self) -> bool:
        return True


@dataclasses.dataclass(frozen=True)
class DistributedSampler:
    """Every `num_shards`-th record of one shared order. Short shards wrap round to its start."""

    num_shards: int
    shard_id: int
    shuffle: bool = True
    num_samples: int | None = None  # For each shard.

    def __post_init__(self) -> None:
        arguments.integer("num_shards", self.num_shards, 1)
        arguments.integer("shard_id", self.shard_id, 0, self.num_shards - 1)
        arguments.boolean("shuffle", self.shuffle)
        arguments.integer("num_samples", self.num_samples or 0, 0)


@dataclasses.dataclass(frozen=True, eq=False)
class SubsetSampler(_BuiltIn):
    """The given records in the given order, duplicates and all."""

    indices: Sequence[int] = dataclasses.field(repr=False)
    num_samples: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "indices", vector("indices", self.indices, np.int64))

    def length(self, size: int) -> int:
        if len(self.indices) and (largest := np.max(self.indices)) >= size:
            raise ValueError(f"indices holds {largest}, which is outside the {size} records.")
        return self._capped(len(self.indices))

    def records(self, size: int, key: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        return tf.gather(self._table, positions)

    @property
    def shuffles(self) -> bool:
        return False

    @property
    def may_repeat(self) -> bool:
        return bool(np.any(np.bincount(self.indices) > 1))

    @functools.cached_property
    def _table(self) -> tf.Tensor:
        return captured(self.indices)


class SubsetRandomSampler(SubsetSampler):
    """The given records in a new order each epoch."""

    def records(self, size: int, key: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        return tf.gather(self._table, permute(positions, len(self.indices), key))

    @property
    def shuffles(self) -> bool:
        return True


@dataclasses.dataclass(frozen=True, eq=False)
class WeightedRandomSampler(_BuiltIn):
    """Draws record i in proportion to `weights[i]`; by default as often as there are records."""

    weights: Sequence[float] = dataclasses.field(repr=False)
    num_samples: int | None = None
    replacement: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        arguments.boolean("replacement", self.replacement)
        object.__setattr__(self, "weights", vector("weights", self.weights, np.float64))
        if not np.any(self.weights):
            raise ValueError("weights are all zero; at least one must be positive.")

    def length(self, size: int) -> int:
        if len(self.weights) > size:
            raise ValueError(f"There are {len(self.weights)} weights for {size} records.")
        if self.replacement:
            return self.num_samples or size
        return self._capped(int(np.count_nonzero(self.weights)))

    def plan(self, size: int, key: tf.Tensor) -> tf.Tensor | None:
        if self.replacement:
            return None
        # Each record waits an exponential time at its own rate; they come in order of arrival.
        candidates = np.flatnonzero(self.weights)
        rates, candidates = (
            captured(np.log(np.take(self.weights, candidates))),
            captured(candidates),
        )
        arrivals = tf.math.log(-tf.math.log(seeds.uniform(seeds.mix(key, candidates)))) - rates
        return tf.gather(candidates, tf.argsort(arrivals, stable=True))

    def records(self, size: int, key: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        if not self.replacement:
            return tf.gather(key, positions)
        draws = seeds.uniform(seeds.mix(key, positions))
        return tf.searchsorted(self._shares, draws, side="right", out_type=tf.int64)

    @property
    def replaces(self) -> bool:
        return self.replacement

    @functools.cached_property
    def _shares(self) -> tf.Tensor:
        totals = np.cumsum(np.divide(self.weights, np.max(self.weights)))
        return captured(totals / totals[-1])


def captured(values: Any) -> tf.Tensor:
    """A tensor that graphs refer to. An array would be copied into each, and at each rewrite."""
    with tf.init_scope():
        return tf.constant(values)


def vector(name: str, values: Any, dtype: type) -> np.ndarray:
    vector = np.array(values)
    kinds, noun = ("iu", "ints") if dtype is np.int64 else ("iuf", "numbers")
    if vector.ndim != 1 or (vector.size and vector.dtype.kind not in kinds):
        raise TypeError(f"{name} must be a list of {noun}, not {arguments.short_repr(values)}.")
    if (wrong := vector[~np.isfinite(vector) | (vector < 0)]).size:
        raise ValueError(f"{name} must be finite and not negative, but holds {wrong[0]}.")
    return vector.astype(dtype)
