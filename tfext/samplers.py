"""Which records `tfext.load` reads, and in what order. Most take MindSpore's arguments."""

from tfext.loader.batch_samplers import BucketSampler, BudgetSampler
from tfext.loader.samplers import (
    DistributedSampler,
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
    "RandomSampler",
    "RepeatedSampler",
    "Sampler",
    "SequentialSampler",
    "SubsetRandomSampler",
    "SubsetSampler",
    "WeightedRandomSampler",
]
