"""What a pipeline tells its ops while it runs on one example."""

import contextvars
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
import tensorflow as tf

from tfext.engine import fields, seeds
from tfext.engine.checks import Checks
from tfext.engine.fields import Example
from tfext.engine.roles import Role
from tfext.engine.seeds import SEED
from tfext.engine.state import TraceState
from tfext.storage.paths import SECRETS

VALID = "valid"  # The key of what tells rows of padding from the others.

# While a user's function is traced: the context that called it, and the function's graph.
_caller: contextvars.ContextVar[tuple["Context", tf.Graph] | None]
_caller = contextvars.ContextVar("caller", default=None)


class Partners(NamedTuple):
    op: Any
    partners: list[Example]
    is_alone: (
        tf.Tensor
    )  # Whether its batch has no other sound example, so that it is its own partner.


@dataclasses.dataclass
class Context(Checks):
    """Ops use `draw_seed`, `roles_in`, `require` and `native`, and on a batch `valid`."""

    seed: tf.Tensor | None = None
    draws: int = 0  # From that seed so far.
    wanted: Any = True  # In a batch, false for each row of padding.
    visit: tuple[tf.Tensor, tf.Tensor] | None = None  # Under `load`, the record and the epoch.
    company: Partners | None = None  # For the joining op that is next.
    scene: TraceState = dataclasses.field(default_factory=TraceState)
    _CARRIED: ClassVar[tuple[str, ...]] = ("seed", "draws", "scene")

    @property
    def valid(self) -> tf.Tensor:
        """For each row of a batch, whether it is neither padding nor an example that has failed."""
        return tf.logical_and(self.wanted, self.ok)

    def roles_in(self, example: Example, kind: Any = Role) -> dict[str, Any]:
        """The keys of the example's fields whose role is of this kind, each with that role."""
        chosen = {key: role for key, role in self.scene.roles.items() if isinstance(role, kind)}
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
    context = Context(True, batched, seed=seed, scene=TraceState(given=frozenset(given)))
    if seed is not None and (repeats := _earlier_draws(example)):
        context.seed = seeds.fold(*tf.unstack(seed, 2, axis=-1), len(repeats))
    if batched and (seed is None or seed.shape.rank == 1) and (rows := _rows(given)) is not None:
        context.seed = seeds.fold(
            *tf.unstack(seeds.fresh() if seed is None else context.seed), rows
        )
    context.wanted = given.get(VALID, True) if batched else True
    if isinstance(name := given.get("file_name"), tf.Tensor) and name.dtype == tf.string:
        context.name = lambda: tf.strings.regex_replace(name, SECRETS, r"\1\2")
    if caller := _caller.get():
        outer, graph = caller
        known = {name: getattr(outer.scene, name) for name in ("source_roles", "encoded_images")}
        context.scene = context.scene.replace(**known)
        # A tf.function of the user's own outlives this example, and so must not hold its name.
        if outer.name and graph is tf.compat.v1.get_default_graph():
            context.name = outer.name

    result = apply(given, context)
    if seed is None:
        return context.checked(result)
    if context.draws:
        _earlier_draws(example).append(True)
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


def _earlier_draws(example: Mapping[str, Any]) -> list[Any]:
    """One for each call that has drawn for these very tensors. A later call must draw otherwise."""
    if not tf.is_symbolic_tensor(seed := example[SEED]):
        return []
    inputs = [getattr(leaf, "name", None) for leaf in tf.nest.flatten(example)]
    return seed.graph.get_collection_ref(("tfext draws", id(seed.graph), *inputs))
