"""Samplers decide which records `tfext.load` reads, and in what order.

Pass one as `load(..., sampler=...)`. Most take the same arguments as MindSpore's sampler of the
same name. To write your own, subclass `Sampler`.

A sampler's `num_samples` can only shorten an epoch, unless the sampler draws with replacement. If a
record comes twice in an epoch, each copy gets its own random augmentation.
"""

from tfext.loader.batch_samplers import BucketSampler, BudgetSampler
from tfext.loader.samplers import (
    DistributedSampler,
    Pool,
    RandomSampler,
    RepeatedSampler,
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
    SubsetSampler,
    WeightedRandomSampler,
)

__all__ = [
    "BucketSampler",
    "BudgetSampler",
    "DistributedSampler",
    "Pool",
    "RandomSampler",
    "RepeatedSampler",
    "Sampler",
    "SequentialSampler",
    "SubsetRandomSampler",
    "SubsetSampler",
    "WeightedRandomSampler",
]
