"""`load` in the form that PyTorch's loops expect: a length, an epoch at a time, and a state.

`EpochLoader` cuts one endless stream of `load` into epochs, and counts the batches that it hands
out. Since the order is a pure function, that count is its whole state: to go anywhere else, it
calls `load` again with `start_epoch` and `start_step`. `tfext.torch.DataLoader` is built on it.
"""

import functools
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

import tensorflow as tf

from tfext.common import arguments, forking
from tfext.common.datasets import Tensors
from tfext.engine import seeds
from tfext.loader.batch_samplers import BatchSampler, BudgetSampler
from tfext.loader.layouts import Shard
from tfext.loader.load import count_batches, load
from tfext.loader.samplers import DistributedSampler
from tfext.loader.selection import Selection
from tfext.opening import find
from tfext.opening.find import SourceLike, Split
from tfext.sources.source import Source

_Remainder = Literal["keep", "drop", "pad"]

# The arguments of `load` that the loader sets itself, with what a user does instead.
_OWN_ARGUMENTS = {
    "epochs": "Each loop over it is one epoch.",
    "start_epoch": "Call set_epoch.",
    "start_step": "Call load_state_dict.",
    "input_context": "Give num_shards and shard_id.",
}


class _Start(NamedTuple):
    """Where a stream of batches begins."""

    shard: Shard
    epoch: int
    step: int


class EpochLoader:
    """Gives a new epoch of `load` in each loop, with the same number of steps for every shard.

    What the next loop gives depends on what happened last:

        a loop took its last batch    the next epoch
        a loop was left early         the next epoch, or an error if shuffled shards could disagree
        `set_epoch(n)`                epoch n, whole unless a state within it has just been loaded
        `load_state_dict`             the rest of the state's epoch, which may be no batch at all
    """

    def __init__(
        self,
        source: SourceLike,
        split: Split = None,
        *,
        data_dir: str | os.PathLike[str] | None = None,
        manual_dir: str | os.PathLike[str] | None = None,
        batch_size: int = 1,
        remainder: _Remainder | None = None,
        seed: int = 0,
        num_shards: int | None = None,
        shard_id: int | None = None,
        **load_arguments: Any,
    ) -> None:
        self._check_arguments(load_arguments)
        self.batch_size = arguments.integer("batch_size", batch_size, 1)
        self._open_source = functools.partial(
            find.source, source, split, data_dir=data_dir, manual_dir=manual_dir
        )
        self._seed = seeds.checked(seed)
        self._load_arguments = load_arguments
        selection = self._select(num_shards, shard_id)
        shard = Shard(selection.shard_id, selection.num_shards)
        self._given_shard = shard if selection.is_sharded else None
        skips = load_arguments.get("on_error") == "skip"
        self._remainder = _choose_remainder(remainder, selection, skips)
        self._shuffles = _shuffles(selection)
        self._lengths: dict[int, int] = {}  # By the number of shards.

        self._epoch, self._step = 0, 0
        self._has_begun = False  # Whether a loop has started since that position was set.

        len(self)  # An epoch that is empty, or uneven among the shards, is an error now.
        start = _Start(self._shard, epoch=0, step=0)
        stream = self._load(start)
        self.class_names: list[str] = stream.class_names
        # The stream that the next loop is expected to read, by its start. A new one takes up to a
        # second, so a loop that reaches the end of its epoch leaves its own here.
        self._next_stream: dict[_Start, Iterable[Tensors]] = {start: stream}

    @functools.cached_property
    def dataset(self) -> Source:
        """The source, with the records of all shards."""
        source = self._open_source()
        if not isinstance(source, Source):
            raise ValueError(f"A loader reads one split. Give split= one of {list(source)}.")
        return source

    @property
    def num_shards(self) -> int:
        """How many processes share the records."""
        return self._shard.num_shards

    @property
    def shard_id(self) -> int:
        """Which of the shards this process reads."""
        return self._shard.shard_id

    @property
    def epoch(self) -> int:
        """The epoch that is under way, or the next one once a loop has run to its end."""
        return self._epoch

    def __len__(self) -> int:
        """Returns the number of batches in a whole epoch, which is the same for every shard."""
        num_shards = self.num_shards
        if num_shards not in self._lengths:
            self._lengths[num_shards] = self._count_steps(num_shards)
        return self._lengths[num_shards]

    def __iter__(self) -> Iterator[Tensors]:
        # This body first runs when a batch is taken. Lightning sets the epoch only after `iter`.
        forking.require_not_forked_after_first_op()
        if self._has_begun:  # The last loop did not return here after its last batch.
            if self._shuffles and self.num_shards > 1 and self._step < len(self):
                raise RuntimeError(
                    "The last loop over this loader was left early. If only some processes did "
                    "that, they would now be in different epochs, and repeat or lose records. Call "
                    "set_epoch, or load_state_dict, on every process first."
                )
            self.set_epoch(self._epoch + 1)
        self._has_begun = True
        start, length = _Start(self._shard, self._epoch, self._step), len(self)
        if start.step < length:
            stream = self._start_stream(start)
            for step in range(start.step + 1, length + 1):
                batch = next(stream)
                self._epoch, self._step = start.epoch, step
                if step == length:  # Trainers count the steps, and never come back after the last.
                    self._next_stream = {_Start(start.shard, start.epoch + 1, step=0): stream}
                yield batch
        self.set_epoch(start.epoch + 1)

    def set_epoch(self, epoch: int) -> None:
        """Makes the next loop give `epoch`.

        If you have just loaded a state from that epoch, the loop still resumes at its step.
        """
        epoch = arguments.integer("epoch", epoch, 0)
        if self._has_begun or epoch != self._epoch:
            self._epoch, self._step, self._has_begun = epoch, 0, False

    def state_dict(self) -> dict[str, int]:
        """Returns the position after the last batch taken: a few integers, equal on all ranks."""
        return {"epoch": self._epoch, "step": self._step, **self._describe_order()}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Makes the next loop continue from `state`, which `state_dict` returned.

        The batches before that position are not read.

        Raises:
          ValueError: The state is from the middle of an epoch, and the seed, the batch size, or the
            number of shards, records or steps has changed since.
        """
        if missing := sorted(self.state_dict().keys() - state.keys()):
            raise ValueError(f"This is not what the loader's state_dict gave: it lacks {missing}.")
        epoch = arguments.integer("epoch", state["epoch"], 0)
        step = arguments.integer("step", state["step"], 0, state["steps_per_epoch"])
        if step == state["steps_per_epoch"]:
            step = len(self)
        elif step:
            for name, value in self._describe_order().items():
                if state[name] != value:
                    raise ValueError(
                        f"The state was saved with {name}={state[name]}, but this loader has "
                        f"{name}={value}, so the rest of epoch {epoch} would repeat some records "
                        "and lose others. Load it with the same arguments, once as many processes "
                        "have started, or start a whole epoch with set_epoch."
                    )
        self._epoch, self._step, self._has_begun = epoch, step, False

    def __getstate__(self) -> dict[str, object]:
        # A spawned process, as with Lightning's ddp_spawn, opens the source for itself.
        attributes = {**vars(self), "_next_stream": {}}
        attributes.pop("dataset", None)
        return attributes

    def _check_arguments(self, load_arguments: Mapping[str, object]) -> None:
        """Raises for an argument that `load` would take, but that does not fit a loader."""
        for name, advice in _OWN_ARGUMENTS.items():
            if name in load_arguments:
                raise TypeError(f"The loader takes no {name}. {advice}")
        if isinstance(load_arguments.get("sampler"), DistributedSampler):
            raise ValueError(
                "The loader takes its own shard, so a DistributedSampler would shard twice. Give "
                "shuffle= in its place, and to choose the shard, num_shards and shard_id."
            )

    def _find_default_shard(self) -> Shard:
        """Returns this process's shard, if the user gave none. It is asked anew for each loop."""
        return Shard(shard_id=0, num_shards=1)

    @property
    def _shard(self) -> Shard:
        return self._given_shard or self._find_default_shard()

    def _select(self, num_shards: int | None, shard_id: int | None) -> Selection:
        get = self._load_arguments.get
        return Selection.of(
            get("shuffle", False), get("sampler"), get("num_samples"), num_shards, shard_id
        )

    def _count_steps(self, num_shards: int) -> int:
        forking.require_not_forked_after_first_op()
        most, fewest = (
            count_batches(
                self.dataset,
                self._select(num_shards, shard_id),
                seed=self._seed,
                batch_size=self.batch_size,
                remainder=self._remainder,
            )
            for shard_id in (0, num_shards - 1)
        )
        if most != fewest:
            raise ValueError(
                f'remainder="keep" gives some of the {num_shards} shards {most} steps and others '
                f'{fewest}, so a process would wait for ever. Use remainder="drop" or "pad".'
            )
        return most

    def _describe_order(self) -> dict[str, int]:
        """Returns the numbers that must stay the same for a step to mean the same records."""
        return {
            "seed": self._seed,
            "num_shards": self.num_shards,
            "batch_size": self.batch_size,
            "num_records": len(self.dataset),
            "steps_per_epoch": len(self),
        }

    def _start_stream(self, start: _Start) -> Iterator[Tensors]:
        stream = self._next_stream.get(start)
        self._next_stream = {}
        return iter(self._load(start) if stream is None else stream)

    def _load(self, start: _Start) -> tf.data.Dataset:
        """Returns the endless stream of batches from this position on."""
        return load(
            self.dataset,
            batch_size=self.batch_size,
            remainder=self._remainder,
            seed=self._seed,
            num_shards=start.shard.num_shards,
            shard_id=start.shard.shard_id,
            epochs=-1,
            start_epoch=start.epoch,
            start_step=start.step,
            **self._load_arguments,
        )


def _choose_remainder(given: _Remainder | None, selection: Selection, skips: bool) -> _Remainder:
    if given is not None:
        arguments.one_of("remainder", given, ("keep", "drop", "pad"))
        if skips and given != "pad":
            raise ValueError(
                f'on_error="skip" with remainder="{given}" makes the number of steps unknown, and '
                'unequal among processes. Use remainder="pad".'
            )
        return given
    if isinstance(selection.sampler, BudgetSampler):
        if skips:
            raise ValueError(
                'on_error="skip" would pad each batch to batch_size, and so exceed the '
                "BudgetSampler's budget. Leave the bad records out first, as in "
                'source[good_records], or give remainder="pad" if such batches fit.'
            )
        return "keep"
    if skips or not _shuffles(selection):
        return "pad"
    # A batch sampler gives all shards as many steps, and "drop" would always lose a small bucket.
    return "keep" if isinstance(selection.sampler, BatchSampler) else "drop"


def _shuffles(selection: Selection) -> bool:
    sampler = selection.sampler
    return sampler.shuffle if isinstance(sampler, BatchSampler) else sampler.shuffles
