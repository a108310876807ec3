"""`load`'s arguments that say which records a shard gets."""

import dataclasses
import functools
import warnings
from typing import Any

from tfext.common import arguments
from tfext.loader.batch_samplers import BatchSampler
from tfext.loader.samplers import (
    DistributedSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetSampler,
)
from tfext.sources.facts import NO_SEEKING
from tfext.sources.source import Source


@dataclasses.dataclass(frozen=True)
class Selection:
    """The sampler, and the share of its draws that one shard takes."""

    sampler: Any  # A Sampler or a BatchSampler.
    num_shards: int = 1
    shard_id: int = 0
    limit: int | None = None  # On the rows of each shard.
    wraps: bool = False  # Short shards repeat the first draws, as MindSpore's do.
    in_blocks: bool = False

    @classmethod
    def of(
        cls, shuffle: Any, sampler: Any, num_samples: Any, num_shards: Any, shard_id: Any
    ) -> "Selection":
        """From `load`'s arguments, which it checks."""
        if shuffle != "buffer" and not isinstance(shuffle, bool):
            kind = ValueError if isinstance(shuffle, str) else TypeError
            raise kind(f'shuffle must be False, True or "buffer", not {shuffle!r}.')
        if (num_shards is None) != (shard_id is None):
            raise ValueError(
                f"num_shards={num_shards} and shard_id={shard_id}: give both or neither."
            )
        if num_samples is not None:
            arguments.integer("num_samples", num_samples, 0)
        if sampler is not None and shuffle:
            raise ValueError(f"sampler={sampler} sets the order, so shuffle={shuffle!r} cannot.")

        if isinstance(sampler, DistributedSampler):
            if num_shards is not None:
                raise ValueError(f"sampler={sampler} shards, so num_shards={num_shards} cannot.")
            limit = min(filter(None, [num_samples, sampler.num_samples]), default=None)
            plain = cls.of(sampler.shuffle, None, limit, sampler.num_shards, sampler.shard_id)
            return dataclasses.replace(plain, wraps=True)
        if sampler is None:
            sampler = RandomSampler() if shuffle else SequentialSampler()
        elif isinstance(sampler, BatchSampler):
            if num_samples:
                raise ValueError(f"sampler={sampler} seats every record. Slice the source instead.")
        elif not isinstance(sampler, Sampler):
            if isinstance(sampler, str) or not hasattr(sampler, "__len__"):
                shown = arguments.short_repr(sampler)
                raise TypeError(f"sampler must be one of tfext.samplers or a list, not {shown}.")
            sampler = SubsetSampler(sampler)
        if num_shards is None:
            return cls(sampler, limit=num_samples, in_blocks=shuffle == "buffer")
        num_shards = arguments.integer("num_shards", num_shards, 1)
        shard_id = arguments.integer("shard_id", shard_id, 0, num_shards - 1)
        return cls(sampler, num_shards, shard_id, num_samples, in_blocks=shuffle == "buffer")

    @property
    def makes_batches(self) -> bool:
        return isinstance(self.sampler, BatchSampler)

    def fitted(self, source: Source) -> "Selection":
        """As this source can be read."""
        facts, kind = source.facts, type(self.sampler)
        if facts.records_in:
            if kind not in (RandomSampler, SequentialSampler):
                raise ValueError(f"The rows of {source!r} depend on the epoch. Sample its sources.")
            return dataclasses.replace(self, in_blocks=False)
        if facts.seeks or kind is SequentialSampler or self.in_blocks:
            return self
        if kind is not RandomSampler or self.sampler.replaces:
            raise ValueError(f"sampler={self.sampler} {NO_SEEKING}")
        _say_that_compressed_files_shuffle_through_a_buffer()
        return dataclasses.replace(self, in_blocks=True)


@functools.cache
def _say_that_compressed_files_shuffle_through_a_buffer() -> None:
    warnings.warn(
        "Compressed files cannot seek, so they are shuffled through a buffer. For an exact "
        "shuffle, write a plain copy with `tfext preprocess`.",
        stacklevel=1,
    )
