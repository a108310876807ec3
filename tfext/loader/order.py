"""Which record, with which seed, goes in each row of each epoch of one shard."""

import dataclasses
import functools
from typing import Any

import tensorflow as tf

from tfext.common import arguments, datasets
from tfext.common.datasets import Dataset
from tfext.engine import seeds
from tfext.engine.checks import may_throw, raise_unless
from tfext.engine.permutation import permute
from tfext.loader.rows import Row
from tfext.loader.samplers import (
    DistributedSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetSampler,
)


@dataclasses.dataclass(frozen=True)
class Selection:
    """The sampler, and the share of its draws that one shard takes."""

    sampler: Sampler
    num_shards: int = 1
    shard_id: int = 0
    limit: int | None = None  # On the rows of each shard.
    wraps: bool = False  # Short shards repeat the first draws, as MindSpore's do.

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
        elif not isinstance(sampler, Sampler):
            if isinstance(sampler, str) or not hasattr(sampler, "__len__"):
                shown = arguments.shown(sampler)
                raise TypeError(f"sampler must be one of tfext.samplers or a list, not {shown}.")
            sampler = SubsetSampler(sampler)
        if num_shards is None:
            return cls(sampler, limit=num_samples)
        num_shards = arguments.integer("num_shards", num_shards, 1)
        return cls(
            sampler,
            num_shards,
            arguments.integer("shard_id", shard_id, 0, num_shards - 1),
            num_samples,
        )


@dataclasses.dataclass(frozen=True)
class Order:
    selection: Selection
    size: int  # Of the source.
    seed: int
    batch_size: int  # 1 where there are no batches.
    remainder: str
    epochs: int | None
    start_step: int
    records_in: Any = None  # For a source whose records vary by epoch, its method of this name.

    def __post_init__(self) -> None:
        if self.start_step and self.epochs is None:
            raise ValueError("start_step needs epochs: a number of them, or -1 for no end.")
        if self.epochs not in (None, -1) and self.start_step > self.epochs * self.steps:
            raise ValueError(
                f"start_step={self.start_step} is past the end: {self.epochs} epochs have "
                f"{self.epochs * self.steps} steps."
            )

    @functools.cached_property
    def draws(self) -> int:
        """An epoch's draws, over all shards."""
        return self.selection.sampler.length(self.size)

    def dealt(self, shard_id: int) -> int:
        """How many draws go to a shard."""
        return len(
            range(0 if self.selection.wraps else shard_id, self.draws, self.selection.num_shards)
        )

    def valid_rows(self, shard_id: int) -> int:
        return min(self.dealt(shard_id), self.selection.limit or self.draws)

    @property
    def rows(self) -> int:
        """This shard's rows in an epoch, with any padding."""
        if self.remainder == "drop":  # The last shard is never longer than another.
            return (
                self.valid_rows(self.selection.num_shards - 1) // self.batch_size * self.batch_size
            )
        if self.remainder == "pad":
            return _ceil(self.valid_rows(0), self.batch_size) * self.batch_size
        return self.valid_rows(self.selection.shard_id)

    @property
    def steps(self) -> int:
        """In an epoch."""
        return _ceil(self.rows, self.batch_size)

    @property
    def length(self) -> int:
        if self.epochs == -1:
            return tf.data.INFINITE_CARDINALITY if self.steps else 0
        return (1 if self.epochs is None else self.epochs) * self.steps - self.start_step

    @property
    def start(self) -> tuple[int, int]:
        """The epoch and the row that `start_step` stands for."""
        epoch, step = divmod(self.start_step, max(self.steps, 1))
        return epoch, step * self.batch_size

    @property
    def keeps_its_rows(self) -> bool:
        """Whether a shard has the same rows in each epoch, as workers that may be in different
        epochs need. Independent draws cannot collide, so they are always made anew.
        """
        sharded = self.selection.num_shards > 1
        return self.epochs is None and sharded and not self.selection.sampler.replaces

    def sampler_key(self, epoch: tf.Tensor) -> tf.Tensor:
        return seeds.mix(self.seed, 0 if self.keeps_its_rows else epoch)

    def shard_key(self, epoch: tf.Tensor) -> tf.Tensor:
        return seeds.mix(self.seed, epoch, self.selection.shard_id)

    def first_row(self, epoch: tf.Tensor) -> tf.Tensor:
        return tf.cast(epoch == self.start[0], tf.int64) * self.start[1]

    def epoch_numbers(self, parts: int, first_part: int = 0) -> Dataset:
        """(epoch, part) for each of the `parts` that every epoch is cut into.

        Its source is a range, which the tf.data service can divide among its workers.
        """
        if self.epochs is None:
            epoch = datasets.new_number_each_iteration(self.seed)
            same_epoch = epoch.flat_map(lambda number: Dataset.from_tensors(number).repeat())
            return Dataset.zip(same_epoch, Dataset.range(parts))
        end = tf.int64.max if self.epochs == -1 else self.epochs * parts
        numbers = Dataset.range(self.start[0] * parts + first_part, end if self.rows else 0)
        return numbers.map(lambda number: (number // max(parts, 1), number % max(parts, 1)))

    def chunks(self, chunk_size: int) -> Dataset:
        """(rows,) in chunks that end with their epoch."""
        sampler = self.selection.sampler

        def plan(epoch: tf.Tensor) -> tf.Tensor | None:
            return sampler.plan(self.size, self.sampler_key(epoch))

        def with_plan(memo: tuple[tf.Tensor, tf.Tensor], place: tuple[tf.Tensor, tf.Tensor]) -> Any:
            (memo_epoch, key), (epoch, chunk) = memo, place
            is_fresh = (epoch == memo_epoch) & (tf.size(key) > 0)
            key = tf.cond(is_fresh, lambda: key, lambda: plan(epoch))
            return (epoch, key), (epoch, chunk, key)

        def draw(epoch: tf.Tensor, chunk: tf.Tensor, key: tf.Tensor | None = None) -> tuple[Row]:
            low = tf.maximum(chunk * chunk_size, self.first_row(epoch))
            rows = tf.range(low, tf.minimum((chunk + 1) * chunk_size, self.rows))
            return (self._draw(epoch, self.sampler_key(epoch) if key is None else key, rows),)

        places = self.epoch_numbers(_ceil(self.rows, chunk_size), self.start[1] // chunk_size)
        if (
            Dataset.range(1).map(lambda epoch: (epoch, plan(epoch))).element_spec[1].value_type
            is tf.Tensor
        ):
            places = places.scan((tf.constant(0, tf.int64), tf.zeros([0], tf.int64)), with_plan)
        return places.map(draw)

    def rows_of(self, epoch: tf.Tensor, rows: tf.Tensor, records: tf.Tensor, draws: Any = 0) -> Row:
        valid = rows < self.valid_rows(self.selection.shard_id)
        seed = seeds.fold(self.seed, epoch, records, draws)
        return Row(records, seed, valid, tf.ones_like(valid), tf.fill(tf.shape(valid), ""))

    def _draw(self, epoch: tf.Tensor, key: tf.Tensor, rows: tf.Tensor) -> Row:
        selection, sampler = self.selection, self.selection.sampler
        dealt = max(self.dealt(selection.shard_id), 1)
        turns = rows % dealt  # Padding repeats the first rows.
        if self.keeps_its_rows and sampler.shuffles:
            turns = permute(turns, dealt, self.shard_key(epoch))
        draws = (turns * selection.num_shards + selection.shard_id) % max(self.draws, 1)
        records = tf.reshape(
            tf.cast(sampler.records(self.size, key, draws), tf.int64), tf.shape(rows)
        )
        if may_throw(sampler):
            inside = tf.reduce_all((records >= 0) & (records < self.size))
            raise_unless(inside, lambda: f"{sampler} gives a record outside the {self.size}.")
        row = self.rows_of(epoch, rows, records, draws if sampler.may_repeat else 0)
        if self.records_in is None:
            return row
        count = epoch if self.epochs is not None else datasets.count_of_iteration(epoch, self.seed)
        return row._replace(
            record=self.records_in(count, records, self.seed if sampler.shuffles else None)
        )


def _ceil(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
