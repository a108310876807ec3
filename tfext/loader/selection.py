"""Checks and combines those arguments of `load` that say which records a shard gets."""

import dataclasses
import functools
import warnings
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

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

# What `load` takes as its `sampler`.
SamplerLike: TypeAlias = Sampler | BatchSampler | DistributedSampler | Sequence[int] | np.ndarray


@dataclasses.dataclass(frozen=True)
class Selection:
    """A sampler, and the part of its order that one shard takes.

    Attributes:
      sampler: Gives the order of all shards together.
      num_shards: How many shards there are.
      shard_id: Which of them this is.
      limit: The most rows in an epoch of each shard. None or 0 means no limit.
      is_sharded: Whether the user asked for shards, even for a single one.
      wraps: Whether short shards repeat the order's first records, to be as long as the others.
      in_blocks: Whether the block shuffle stands in for the sampler's own order.
    """

    sampler: Sampler | BatchSampler
    num_shards: int = 1
    shard_id: int = 0
    limit: int | None = None
    is_sharded: bool = False
    wraps: bool = False
    in_blocks: bool = False

    @classmethod
    def of(
        cls,
        shuffle: bool | str,
        sampler: SamplerLike | None,
        num_samples: int | None,
        num_shards: int | None,
        shard_id: int | None,
    ) -> "Selection":
        """Returns the selection for these arguments of `load`. Raises if any is wrong."""
        if shuffle != "buffer" and not isinstance(shuffle, bool):
            error_type = ValueError if isinstance(shuffle, str) else TypeError
            raise error_type(f'shuffle must be False, True or "buffer", not {shuffle!r}.')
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
            limits = [limit for limit in (num_samples, sampler.num_samples) if limit]
            limit = min(limits, default=None)
            selection = cls.of(sampler.shuffle, None, limit, sampler.num_shards, sampler.shard_id)
            return dataclasses.replace(selection, wraps=True)
        if isinstance(sampler, BatchSampler) and num_samples:
            raise ValueError(
                f"sampler={sampler} puts every record in a batch, so num_samples={num_samples} "
                "cannot apply. Slice the source instead."
            )

        selection = cls(
            _as_sampler(sampler, bool(shuffle)), limit=num_samples, in_blocks=shuffle == "buffer"
        )
        if num_shards is None:
            return selection
        num_shards = arguments.integer("num_shards", num_shards, 1)
        shard_id = arguments.integer("shard_id", shard_id, 0, num_shards - 1)
        return dataclasses.replace(
            selection, num_shards=num_shards, shard_id=shard_id, is_sharded=True
        )

    @property
    def has_num_samples(self) -> bool:
        """Whether the user gave a number of samples, to `load` or to the sampler."""
        return bool(self.limit or (isinstance(self.sampler, Sampler) and self.sampler.num_samples))

    def adapt_to(self, source: Source) -> "Selection":
        """Returns the selection with the kind of shuffle that `source` allows.

        Raises if the source cannot be read in the sampler's order.
        """
        facts, sampler = source.facts, self.sampler
        if facts.records_in:
            # A mix has other records in each epoch, so a sampler cannot pick particular ones.
            treats_all_alike = isinstance(sampler, RandomSampler | SequentialSampler)
            if not treats_all_alike and not _is_plain_shuffle(sampler, len(source)):
                raise ValueError(f"The rows of {source!r} depend on the epoch. Sample its sources.")
            return dataclasses.replace(self, in_blocks=False)
        if facts.seeks or self.in_blocks or isinstance(sampler, SequentialSampler):
            return self
        if not _is_plain_shuffle(sampler, len(source)):
            raise ValueError(f"sampler={sampler} {NO_SEEKING}")
        _warn_once_of_the_block_shuffle()
        return dataclasses.replace(self, in_blocks=True)


def _as_sampler(
    sampler: Sampler | BatchSampler | Sequence[int] | np.ndarray | None, shuffle: bool
) -> Sampler | BatchSampler:
    if sampler is None:
        return RandomSampler() if shuffle else SequentialSampler()
    if isinstance(sampler, Sampler | BatchSampler):
        return sampler
    if isinstance(sampler, str) or not hasattr(sampler, "__len__"):
        given = arguments.short_repr(sampler)
        raise TypeError(f"sampler must be one of tfext.samplers or a list, not {given}.")
    return SubsetSampler(sampler)


def _is_plain_shuffle(sampler: Sampler | BatchSampler, size: int) -> bool:
    """Returns whether the sampler draws evenly from all records, and none of them twice."""
    if not isinstance(sampler, Sampler):
        return False
    pool = sampler.pool(size)
    if pool is None or pool.length != size or pool.weights is not None:
        return False
    return not sampler.may_repeat


@functools.cache
def _warn_once_of_the_block_shuffle() -> None:
    warnings.warn(
        "Compressed files cannot seek, so they are shuffled through a buffer. For an exact "
        "shuffle, write a plain copy with `tfext preprocess`.",
        stacklevel=1,
    )
