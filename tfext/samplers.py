"""Which records `tfext.load` reads, and in what order. Arguments are MindSpore's."""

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
    "DistributedSampler",
    "RandomSampler",
    "RepeatedSampler",
    "Sampler",
    "SequentialSampler",
    "SubsetRandomSampler",
    "SubsetSampler",
    "WeightedRandomSampler",
]
