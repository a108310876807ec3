"""What a pipeline tells its ops while it runs on one example."""

import contextvars
import dataclasses
import warnings
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from tfext.engine import fields, seeds
from tfext.engine.checks import Checks
from tfext.engine.fields import Example
from tfext.engine.roles import Declaration, Role
from tfext.engine.seeds import SEED

VALID = "valid"  # The key of what tells rows of padding from the others.

# While a user's function is traced: the context that called it, and the function's graph.
_caller: contextvars.ContextVar[tuple["Context", tf.Graph] | None]
_caller = contextvars.ContextVar("caller", default=None)


@dataclasses.dataclass
class Context(Checks):
    """Ops use `draw_seed`, `roles_in`, `require` and `native`, and on a batch `valid`."""

    seed: tf.Tensor | None = None
    draws: int = 0  # From that seed so far.
    declaration: Declaration = dataclasses.field(default_factory=Declaration)
    source_roles: Mapping[str, Role] = dataclasses.field(default_factory=dict)
    # The fields that the source leaves encoded, and what each decodes to. None if it cannot tell.
    pictures: Mapping[str, tf.TensorSpec] | None = None
    given: frozenset[str] = frozenset()  # The keys of the input, as against those that ops made.
    later: tuple[Any, ...] = ()  # The steps after this one.
    wanted: Any = True  # In a batch, false for each row of padding.
    batch_fills: dict[str, float] = dataclasses.field(default_factory=dict)  # From `pad_batch`.
    added_roles: dict[str, Role] = dataclasses.field(default_factory=dict)  # By ops, as they go.
    in_view: Example = dataclasses.field(default_factory=dict)  # What a geometric op is moving.
    _CARRIED: ClassVar[tuple[str, ...]] = ("_logs", "seed", "draws")

    @property
    def roles(self) -> dict[str, Role]:
        return self.declaration.over(self.source_roles) | self.added_roles

    @property
    def valid(self) -> tf.Tensor:
        """For each row of a batch, whether it is neither padding nor an example that has failed."""
        return tf.logical_and(self.wanted, self.sound)

    def roles_in(self, example: Example, kind: Any = Role) -> dict[str, Any]:
        """The keys of the example's fields whose role is of this kind, each with that role."""
        chosen = {key: role for key, role in self.roles.items() if isinstance(role, kind)}
        return {key: role for key, role in chosen.items() if fields.get(example, key) is not None}

    def draw_seed(self) -> tf.Tensor:
        """A new seed for TensorFlow's stateless random ops, split from the example's."""
        return self.draw_words(2)

    def draw_words(self, count: int) -> tf.Tensor:
        seed, number = self.reserve_draw()
        return seeds.words(seed, [(number, word) for word in range(count)])

    def draw_uniform(self, count: int) -> tf.Tensor:
        """So many float64 between 0 and 1; on a batch, for each row."""
        return seeds.uniform(self.draw_words(count))

    def reserve_draw(self) -> tuple[tf.Tensor, int]:
        """A seed and the number of a draw from it, for `seeds.words` to make with others."""
        self.seed = seeds.fresh() if self.seed is None else self.seed
        self.draws += 1
        return self.seed, self.draws - 1

    def next_seed(self) -> tf.Tensor:
        """For whatever goes on from here."""
        return seeds.advanced(self.seed, self.draws)

    def call(self, function: Callable[[Example], Any], example: Example) -> Any:
        """Calls a user's function, within which pipelines then know the source's fields."""

        def with_caller(given: Example) -> Any:
            token = _caller.set((self, tf.compat.v1.get_default_graph()))
            try:
                return function(dict(given))
            finally:
                _caller.reset(token)

        example = example if self.seed is None else {**example, SEED: self.next_seed()}
        # tf.function gives the user's code AutoGraph, as `Dataset.map` would.
        return (with_caller if tf.executing_eagerly() else tf.function(with_caller))(example)


def run_alone(
    apply: Callable[[Example, Context], Example], example: Any, batched: bool = False
) -> Example:
    """Applies ops outside `load`, and so raises their first problem."""
    if not isinstance(example, Mapping):
        raise TypeError(f"A pipeline takes a dict of tensors, not {type(example).__name__}.")
    given = _as_tensors(example)
    seed = _checked_seed(given.pop(SEED), batched) if SEED in given else None
    context = Context(True, batched, seed=seed, given=frozenset(given))
    if batched and (seed is None or seed.shape.rank == 1) and (rows := _rows(given)) is not None:
        context.seed = seeds.fold(*tf.unstack(seeds.fresh() if seed is None else seed), rows)
    context.wanted = given.get(VALID, True) if batched else True
    if isinstance(name := given.get("file_name"), tf.Tensor) and name.dtype == tf.string:
        context.name = lambda: name
    if caller := _caller.get():
        outer, graph = caller
        context.source_roles, context.pictures = outer.source_roles, outer.pictures
        # A tf.function of the user's own outlives this example, and so must not hold its name.
        if outer.name and graph is tf.compat.v1.get_default_graph():
            context.name = outer.name

    result = apply(given, context)
    if seed is None:
        return context.checked(result)
    if context.draws:
        _warn_if_drawn_before(example)
    last = context.next_seed()
    return context.checked({**result, SEED: last[0] if last.shape.rank > seed.shape.rank else last})


def _rows(batch: Example) -> tf.Tensor | None:
    leaf = next((leaf for leaf in tf.nest.flatten(batch) if leaf.shape.rank), None)
    return None if leaf is None else tf.range(tf.shape(leaf, tf.int64)[0])


def _as_tensors(example: Mapping[str, Any]) -> Example:
    def converted(value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic | bytes | str | int | float | list):
            return tf.convert_to_tensor(value)
        return _as_tensors(value) if isinstance(value, Mapping) else value

    return {key: converted(value) for key, value in example.items()}


def _checked_seed(seed: Any, batched: bool) -> tf.Tensor:
    seed = tf.convert_to_tensor(seed)
    if seed.shape[batched * -1 :] != [2] or not seed.dtype.is_integer:
        raise ValueError(f"{SEED} must be two integers, not {seed.dtype.name} {seed.shape}.")
    return tf.cast(seed, tf.int64)


def _warn_if_drawn_before(example: Mapping[str, Any]) -> None:
    if not tf.is_symbolic_tensor(seed := example[SEED]):
        return
    draws = seed.graph.get_collection_ref("tfext_draws")
    inputs = [getattr(leaf, "name", None) for leaf in tf.nest.flatten(example)]
    if (draw := repr(inputs)) in draws:
        warnings.warn(
            f"Random ops run twice on one example with one {SEED}, so they draw the same both "
            f"times. Use the op views(...), or give the second call the {SEED} that the first "
            "returns.",
            stacklevel=4,
        )
    draws.append(draw)
