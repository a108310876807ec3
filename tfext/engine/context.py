"""The context that every op is handed beside the example."""

import dataclasses
from collections.abc import Callable
from types import UnionType
from typing import NamedTuple, Self, TypeVar, overload

import tensorflow as tf

from tfext.engine import fields, seeds
from tfext.engine.checks import Checks
from tfext.engine.fields import Example
from tfext.engine.roles import Role
from tfext.engine.state import TraceState

Result = TypeVar("Result")
SomeRole = TypeVar("SomeRole", bound=Role)

VALID = "valid"  # The key of the field that is false for rows which only pad a batch.


class RefusedDrawError(Exception):
    """An op has asked for random numbers, where its context `refuses_draws`.

    Whoever has set that catches this error, so a user never sees it.
    """

    step: str | None = None  # The name of the step that was running.


class Partners(NamedTuple):
    """The other examples that the loader has gathered for a joining op."""

    op: object
    examples: list[Example]
    is_alone: tf.Tensor  # Whether the batch has no other good example, so these are its own copies.


@dataclasses.dataclass
class Context(Checks):
    """What a pipeline hands to an op, beside the example.

    An op calls `draw_seed()` for randomness, `roles_in(example, kind)` to find its fields, and
    `require(condition, *message)` to fail the example.

    Attributes:
      native: Whether tfext's C kernels may be used.
      batched: Whether the op is given a whole batch.
    """

    # The example's seed; on a batch, one for each row. None until it is needed, if none was given.
    seed: tf.Tensor | None = None
    draws: int = 0  # How many draws have been taken from that seed.
    state: TraceState = dataclasses.field(default_factory=TraceState.at_start)
    later_steps: tuple[Callable[..., object], ...] = ()  # Those after the one that is running.

    # What only a call outside the loader sets.
    batch_size: tf.Tensor | None = None  # How many rows a batch has.
    may_be_batch: bool = False  # Whether nothing has told yet that this is one example.
    refuses_draws: bool = False

    # What only the loader can tell.
    record: tf.Tensor | None = None
    epoch: tf.Tensor | None = None
    will_be_batched: bool = False
    partners: Partners | None = None
    valid_before: tf.Tensor | bool = True  # On a batch: `valid` before any of its ops had run.

    @property
    def batch_axes(self) -> int:
        """How many leading axes of each field count examples: 1 on a batch, and otherwise 0."""
        return int(self.batched)

    @property
    def valid(self) -> tf.Tensor:
        """For each row of a batch, whether it is neither padding nor an example that has failed."""
        return tf.logical_and(self.valid_before, self.ok)

    def row_names(self) -> tf.Tensor:
        """Returns how errors name each row of a batch, outside the loader."""
        assert self.name is not None
        return self.name()

    @overload
    def roles_in(self, example: Example, kind: type[SomeRole]) -> dict[str, SomeRole]: ...
    @overload
    def roles_in(self, example: Example, kind: UnionType = ...) -> dict[str, Role]: ...
    def roles_in(self, example: Example, kind: type | UnionType = Role) -> dict:
        """Returns the key and role of each field in `example` whose role is of the class `kind`."""
        return {
            key: role
            for key, role in self.state.roles.items()
            if isinstance(role, kind) and fields.has(example, key)
        }

    def draw_seed(self) -> tf.Tensor:
        """Returns a new seed for TensorFlow's stateless random ops, derived from the example's."""
        return self.draw_words(2)

    def draw_words(self, count: int) -> tf.Tensor:
        """Returns `count` random int64 values; on a batch, for each row."""
        seed, draw = self.reserve_draw()
        return seeds.words(seed, [(draw, word) for word in range(count)])

    def draw_uniform(self, count: int) -> tf.Tensor:
        """Returns `count` float64 values between 0 and 1; on a batch, for each row."""
        return seeds.uniform(self.draw_words(count))

    def reserve_draw(self, is_needed: bool = True) -> tuple[tf.Tensor, int]:
        """Returns the seed and the number of the next draw, to be hashed later with others.

        A draw that decides nothing needs no seed. It still takes its number, if there is one.
        """
        if self.refuses_draws and is_needed:
            raise RefusedDrawError
        if self.seed is None and not is_needed:
            return tf.zeros([2], tf.int64), 0
        if self.seed is None and self.batched:
            self.seed = seeds.for_rows(seeds.fresh(), self.batch_size)
        elif self.seed is None:
            self.seed = seeds.fresh()
        self.draws += 1
        return self.seed, self.draws - 1

    def next_seed(self) -> tf.Tensor:
        """Returns the seed for whatever comes after the draws so far."""
        return seeds.advanced(self.seed, self.draws)

    def unless_failed(self, function: Callable[[Self], Result]) -> Result:
        # The branch runs on a fork, whose draws and state must hold for the ops after it.
        def run(inner: Self) -> tuple[Result, tf.Tensor | None, int, TraceState]:
            result = function(inner)
            return result, inner.seed, inner.draws, inner.state

        result, self.seed, self.draws, self.state = super().unless_failed(run)
        return result
