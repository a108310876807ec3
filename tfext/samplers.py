"""Samplers say which records `tfext.load` reads, and in what order.

Pass one as `load(..., sampler=...)`. Most take the arguments of MindSpore's sampler of the same
name. To write your own, subclass `Sampler`.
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
