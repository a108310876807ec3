"""Samplers that make whole batches, for records that vary in shape or in length.

A batch sampler sorts the records into groups whose members are interchangeable, such as the images
of one aspect ratio. It then plans one epoch as a table of slots, and each slot asks for any record
of one group. Every epoch uses the same table: `slots.py` deals each group's records onto its slots
in a new order, and shuffles the steps. So the number of steps is known in advance, and the order is
a pure function of the seed and the epoch.
"""

import abc
import bisect
import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tfext.common import arguments
from tfext.engine import seeds
from tfext.engine.sizes import Size, nearest_shape
from tfext.loader.samplers import checked_vector
from tfext.sources.source import Source

EMPTY = -1  # In the place of a group, for a slot that holds no record.
_MAX_COST_RATIO = 1.02  # Between two records of one group.
_MIN_COST_FRACTION = 1e-9  # Of the budget. Cheaper records, and free ones, are all one group.


class SlotTable(NamedTuple):
    """The batches of one epoch, on all shards.

    Attributes:
      groups: The group of each record. Groups are numbered from 0.
      slots: For each (step, shard, row), a group or EMPTY. A batch's empty slots come last. A group
        has at most as many slots as records.
    """

    groups: np.ndarray
    slots: np.ndarray


class BatchSampler(abc.ABC):
    """The base of samplers that decide which records may be in one batch."""

    shuffle: bool

    @abc.abstractmethod
    def make_slot_table(
        self, source: Source, batch_size: int, num_shards: int, remainder: str, seed: int
    ) -> SlotTable:
        """Plans an epoch's batches for `load`. Raises if the sampler does not fit its arguments."""


@dataclasses.dataclass(frozen=True, eq=False)
class BucketSampler(BatchSampler):
    """Makes batches whose records are all in the same bucket, such as images of one shape.

    Each record comes once in an epoch, and `start_step` resumes exactly. All shards take the same
    number of steps, and have the same bucket at each step. `remainder` in `load` applies to the
    last records of each bucket. With "keep", a bucket that is too small to give every shard a
    record is an error.

    Example:
      >>> import tfext
      >>> sampler = tfext.samplers.BucketSampler([0, 1, 0, 1], shuffle=False)
      >>> batches = tfext.load({"x": [0, 1, 2, 3]}, sampler=sampler, batch_size=2)
      >>> [batch["x"].numpy().tolist() for batch in batches]
      [[0, 2], [1, 3]]

    Attributes:
      buckets: The bucket of each record, as an int.
      shuffle: Whether the records and the batches come in a new random order in each epoch.
    """

    buckets: Sequence[int] | np.ndarray = dataclasses.field(repr=False)
    shuffle: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "buckets", checked_vector("buckets", self.buckets, np.int64))
        arguments.boolean("shuffle", self.shuffle)

    @classmethod
    def by_aspect(
        cls, sizes: npt.ArrayLike, shapes: Sequence[Size], shuffle: bool = True
    ) -> "BucketSampler":
        """Returns a sampler that groups images by the shape that `resize_to_bucket` gives them.

        Args:
          sizes: The (height, width) of each record's image, as `source.sizes()` returns them.
          shapes: The same shapes that you pass to `resize_to_bucket`.
          shuffle: Whether the records and the batches come in a new random order in each epoch.
        """
        if np.shape(sizes)[1:] != (2,):
            raise ValueError(f"sizes must be rows of (height, width), not {np.shape(sizes)}.")
        distinct_sizes, size_indices = np.unique(np.asarray(sizes), axis=0, return_inverse=True)
        distinct_buckets = nearest_shape(distinct_sizes, shapes).numpy()
        return cls(distinct_buckets[size_indices.ravel()], shuffle)

    def make_slot_table(
        self, source: Source, batch_size: int, num_shards: int, remainder: str, seed: int
    ) -> SlotTable:
        _require_one_per_record("buckets", len(self.buckets), source)
        buckets, groups, counts = np.unique(self.buckets, return_inverse=True, return_counts=True)
        step_groups: list[int] = []
        step_sizes: list[int] = []
        for group, count in enumerate(counts.tolist()):
            sizes = _step_sizes(count, batch_size, num_shards, remainder)
            if remainder == "keep" and min(sizes) < num_shards:
                raise ValueError(
                    f"{self}: the {count} records of bucket {buckets[group]} leave one of "
                    f'{num_shards} shards with an empty batch. Use remainder="pad" or "drop".'
                )
            step_groups += [group] * len(sizes)
            step_sizes += sizes
        # A step's records go to the shards in turn, so a short step is spread evenly.
        fill_order = np.arange(batch_size) * num_shards + np.arange(num_shards)[:, None]
        is_filled = fill_order < np.array(step_sizes, np.int64)[:, None, None]
        slots = np.where(is_filled, np.array(step_groups, np.int64)[:, None, None], EMPTY)
        return SlotTable(groups, slots)


def _step_sizes(count: int, batch_size: int, num_shards: int, remainder: str) -> list[int]:
    """Cuts a bucket of `count` records into steps, and returns their sizes over all shards."""
    full_steps, rest = divmod(count, batch_size * num_shards)
    sizes = [batch_size * num_shards] * full_steps
    if not rest or remainder == "drop":
        return sizes
    if remainder == "keep" and sizes and rest < num_shards:
        # The last step borrows from the one before it, so that no shard's batch is empty.
        sizes[-1] -= num_shards - rest
        rest = num_shards
    return [*sizes, rest]


@dataclasses.dataclass(frozen=True, eq=False)
class BudgetSampler(BatchSampler):
    """Fills each batch up to a total cost, such as a number of tokens.

    `batch_size` in `load` is the most records that a batch may have. Each record comes once in an
    epoch, all shards take the same number of steps, and `start_step` resumes exactly. On average,
    batches use over 85% of the budget, unless `batch_size` or the costs themselves prevent that. A
    record that costs more than the budget is an error that names it.

    Every batch takes as many reads as the largest batch, or with `remainder="pad"` as many as
    `batch_size`. So do not set `batch_size` far above the number of records that fit.

    Example:
      >>> import tfext
      >>> costs = [6, 4, 5, 5]
      >>> sampler = tfext.samplers.BudgetSampler(costs, budget=10, shuffle=False)
      >>> batches = tfext.load({"cost": costs}, sampler=sampler, batch_size=4)
      >>> [batch["cost"].numpy().tolist() for batch in batches]
      [[6, 4], [5, 5]]

    Attributes:
      costs: The cost of each record, such as its number of patches or tokens.
      budget: The highest total cost of one shard's batch.
      shuffle: Whether to shuffle in each epoch. Records of about equal cost then swap batches, and
        the batches come in a new order.
    """

    costs: Sequence[float] | np.ndarray = dataclasses.field(repr=False)
    budget: float
    shuffle: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "costs", checked_vector("costs", self.costs, np.float64))
        if not arguments.number("budget", self.budget, 0):
            raise ValueError("budget must be positive.")
        arguments.boolean("shuffle", self.shuffle)

    def make_slot_table(
        self, source: Source, batch_size: int, num_shards: int, remainder: str, seed: int
    ) -> SlotTable:
        costs = np.asarray(self.costs)
        _require_one_per_record("costs", len(costs), source)
        self._require_within_budget(costs, source)
        if remainder == "drop":
            raise ValueError(f'{self} makes batches of any size. Use remainder="keep" or "pad".')

        groups = self._group_by_cost(costs)
        # Any record of a group may take its slots, so each slot is charged the highest cost.
        group_costs = np.zeros(groups.max(initial=-1) + 1)
        np.maximum.at(group_costs, groups, costs)
        queue = groups
        if self.shuffle:
            queue = groups[np.argsort(seeds.mix(seed, np.arange(len(costs))), kind="stable")]
        batches = _fill_batches(queue.tolist(), group_costs.tolist(), self.budget, batch_size)

        # Every shard needs a batch at every step, so the longest batches are halved until it has.
        while len(batches) % num_shards:
            longest = max(batches, key=len)
            if len(longest) == 1 and remainder == "keep":
                raise ValueError(
                    f"{self}: {len(costs)} batches of one record cannot be shared out evenly "
                    f'among {num_shards} shards. Use remainder="pad".'
                )
            batches.append([longest.pop() for _ in range(len(longest) // 2)])

        lengths = np.fromiter(map(len, batches), np.int64)
        width = batch_size if remainder == "pad" else lengths.max(initial=1)
        slots = np.full((len(batches), width), EMPTY)
        slots[np.arange(width) < lengths[:, None]] = list(itertools.chain.from_iterable(batches))
        return SlotTable(groups, slots.reshape(-1, num_shards, width))

    def _require_within_budget(self, costs: np.ndarray, source: Source) -> None:
        too_expensive = np.flatnonzero(costs > self.budget)
        if too_expensive.size:
            record = too_expensive[0]
            name = source.name(tf.constant([record], tf.int64))[0].numpy().decode(errors="replace")
            raise ValueError(f"{name} costs {costs[record]:g}, over the budget of {self.budget:g}.")

    def _group_by_cost(self, costs: np.ndarray) -> np.ndarray:
        """Returns a group for each record. The groups are numbered from the cheapest."""
        fractions = np.maximum(costs / self.budget, _MIN_COST_FRACTION)
        cost_bins = np.floor(np.log(fractions) / np.log(_MAX_COST_RATIO))
        # If 4 of one record fit in a batch and only 3 of another, one group would waste a quarter.
        copies_that_fit = np.floor(1 / fractions)
        return np.unique(cost_bins - copies_that_fit, return_inverse=True)[1]


def _fill_batches(
    queue: list[int], costs: list[float], budget: float, batch_size: int
) -> list[list[int]]:
    """Packs a queue of records into batches. Each record is given, and returned, as its group.

    Records are taken in the queue's order. When the next does not fit, the gap is filled with the
    most expensive ones that do, from further back in the queue. `costs` has each group's cost, and
    must ascend.
    """
    remaining = np.bincount(queue).tolist() if queue else []
    available_groups = list(range(len(costs)))  # Those with records left, from the cheapest.
    taken_early = [0] * len(costs)  # To fill a gap, before their turn in the queue.
    batches: list[list[int]] = []
    batch: list[int] = []
    budget_left = budget

    def take(group: int) -> None:
        nonlocal budget_left
        batch.append(group)
        budget_left -= costs[group]
        remaining[group] -= 1
        if not remaining[group]:
            available_groups.remove(group)

    for group in queue:
        while not taken_early[group]:
            is_full = len(batch) == batch_size
            if costs[group] <= budget_left and not is_full:
                break
            affordable = bisect.bisect_right(available_groups, budget_left, key=costs.__getitem__)
            if affordable and not is_full:
                gap_filler = available_groups[affordable - 1]
                taken_early[gap_filler] += 1
                take(gap_filler)
            else:
                batches.append(batch)
                batch = []
                budget_left = budget
        if taken_early[group]:
            taken_early[group] -= 1
        else:
            take(group)
    if batch:
        batches.append(batch)
    return batches


def _require_one_per_record(name: str, count: int, source: Source) -> None:
    if count != len(source):
        raise ValueError(f"There are {count:,} {name} for {len(source):,} records.")
