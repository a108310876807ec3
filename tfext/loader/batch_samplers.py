"""Samplers that make whole batches, of records that vary in shape or length.

Each lays out one epoch as a table of seats, each of which is for a class of interchangeable
records. An epoch deals the records of each class onto its seats, and shuffles the steps. So the
number of steps is known in advance, and the order is a pure function.
"""

import abc
import bisect
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfext.common import arguments
from tfext.engine import seeds
from tfext.loader.samplers import vector
from tfext.ops.budgets import nearest_shape
from tfext.ops.geometry import Size
from tfext.sources.source import Source

EMPTY = -1
_CLASS_RATIO = 1.02  # Costs within a class differ by less.


class BatchPlan(NamedTuple):
    classes: np.ndarray  # Of each record, from 0.
    seats: np.ndarray  # Steps x shards x rows: a class or EMPTY. A batch's empty seats come last.


class BatchSampler(abc.ABC):
    shuffle: bool

    @property
    def shuffles(self) -> bool:
        return self.shuffle

    @abc.abstractmethod
    def seating(
        self, source: Source, rows: int, shards: int, remainder: str, seed: int
    ) -> BatchPlan:
        """Raises if the sampler does not fit."""


@dataclasses.dataclass(frozen=True, eq=False)
class BucketSampler(BatchSampler):
    """Each step holds records of one bucket, on all shards. `remainder` is of each bucket.

    Attributes:
      buckets: An int for each record.
    """

    buckets: Sequence[int] = dataclasses.field(repr=False)
    shuffle: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "buckets", vector("buckets", self.buckets, np.int64))
        arguments.boolean("shuffle", self.shuffle)

    @classmethod
    def by_aspect(cls, sizes: Any, shapes: Sequence[Size], shuffle: bool = True) -> "BucketSampler":
        """The buckets that `resize_to_bucket(shapes)` puts images of these `sizes` in."""
        if np.shape(sizes)[1:] != (2,):
            raise ValueError(f"sizes must be rows of (height, width), not {np.shape(sizes)}.")
        distinct, places = np.unique(sizes, axis=0, return_inverse=True)
        listed = tuple(tuple(each) if np.ndim(each) else each for each in shapes)  # type: ignore[arg-type]
        return cls(nearest_shape(distinct, listed).numpy()[places.ravel()], shuffle)

    def seating(
        self, source: Source, rows: int, shards: int, remainder: str, seed: int
    ) -> BatchPlan:
        _require_one_each("buckets", self.buckets, source)
        buckets, classes, counts = np.unique(self.buckets, return_inverse=True, return_counts=True)
        steps = []
        for number, count in enumerate(counts.tolist()):
            full, rest = divmod(count, rows * shards)
            sizes = [rows * shards] * full + [rest] * (rest > 0 and remainder != "drop")
            if remainder == "keep" and len(sizes) > 1 and sizes[-1] < shards:
                sizes[-2:] = sum(sizes[-2:]) - shards, shards
            if remainder == "keep" and min(sizes) < shards:
                raise ValueError(
                    f"{self}: the {count} records of bucket {buckets[number]} leave one of "
                    f'{shards} shards with an empty batch. Use remainder="pad" or "drop".'
                )
            steps += [(number, size) for size in sizes]
        owners, filled = np.array(steps, np.int64).reshape(-1, 2).T[..., None, None]
        turns = np.arange(rows) * shards + np.arange(shards)[:, None]
        return BatchPlan(classes, np.where(turns < filled, owners, EMPTY))


@dataclasses.dataclass(frozen=True, eq=False)
class BudgetSampler(BatchSampler):
    """Fills each batch up to a total cost, with `batch_size` records at most.

    Attributes:
      costs: A number for each record, such as its patches or tokens.
      budget: For one shard's batch.
    """

    costs: Sequence[float] = dataclasses.field(repr=False)
    budget: float
    shuffle: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "costs", vector("costs", self.costs, np.float64))
        if not arguments.number("budget", self.budget, 0):
            raise ValueError("budget must be positive.")
        arguments.boolean("shuffle", self.shuffle)

    def seating(
        self, source: Source, rows: int, shards: int, remainder: str, seed: int
    ) -> BatchPlan:
        _require_one_each("costs", costs := np.asarray(self.costs), source)
        for record in np.flatnonzero(costs > self.budget)[:1]:
            name = source.name(tf.constant([record], tf.int64))[0].numpy().decode(errors="replace")
            raise ValueError(f"{name} costs {costs[record]:g}, over the budget of {self.budget:g}.")
        if remainder == "drop":
            raise ValueError(f'{self} makes batches of any size. Use remainder="keep" or "pad".')
        # Records of which another number fits in a batch are never of one class.
        shares = np.maximum(costs / self.budget, 1e-9)
        bins = np.floor(np.log(shares) / np.log(_CLASS_RATIO)) - np.floor(1 / shares)
        classes = np.unique(bins, return_inverse=True)[1]
        dearest = np.zeros(classes.max(initial=-1) + 1)
        np.maximum.at(dearest, classes, costs)
        arrivals = classes
        if self.shuffle:
            arrivals = classes[np.argsort(seeds.mix(seed, np.arange(len(costs))), kind="stable")]
        batches = list(_filled(arrivals.tolist(), dearest.tolist(), self.budget, rows))

        while len(batches) % shards:
            longest = max(batches, key=len)
            if len(longest) == 1 and remainder == "keep":
                raise ValueError(
                    f"{self}: {len(costs)} batches of one record cannot be shared out evenly "
                    f'among {shards} shards. Use remainder="pad".'
                )
            batches.append([longest.pop() for _ in range(len(longest) // 2)])
        lengths = np.fromiter(map(len, batches), np.int64)
        width = rows if remainder == "pad" else lengths.max(initial=1)
        seats = np.full((len(batches), width), EMPTY)
        seats[np.arange(width) < lengths[:, None]] = list(itertools.chain.from_iterable(batches))
        return BatchPlan(classes, seats.reshape(-1, shards, width))


def _filled(
    arrivals: list[int], costs: list[float], budget: float, rows: int
) -> Iterator[list[int]]:
    """Takes classes as they arrive, and then fills the gap with the dearest that fit."""
    left, early = np.bincount(arrivals).tolist() if arrivals else [], [0] * len(costs)
    stock = list(range(len(costs)))  # The classes of which any are left, from the cheapest.
    batch: list[int] = []
    room = budget

    def take(number: int) -> None:
        nonlocal room
        batch.append(number)
        room, left[number] = room - costs[number], left[number] - 1
        if not left[number]:
            stock.remove(number)

    for number in arrivals:
        while not early[number] and (costs[number] > room or len(batch) == rows):
            fitting = bisect.bisect_right(stock, room, key=costs.__getitem__)
            if fitting and len(batch) < rows:
                early[stock[fitting - 1]] += 1
                take(stock[fitting - 1])
            else:
                yield batch
                batch, room = [], budget
        if early[number]:
            early[number] -= 1
        else:
            take(number)
    yield from [batch] * bool(batch)


def _require_one_each(name: str, values: Any, source: Source) -> None:
    if len(values) != len(source):
        raise ValueError(f"There are {len(values):,} {name} for {len(source):,} records.")
