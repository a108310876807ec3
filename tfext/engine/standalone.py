"""Runs ops that are called directly, as in `dataset.map(pipeline)`, and not by `tfext.load`.

There is no loader to provide a seed or to deal with a bad example. So the seed comes from the
example's `_seed`, if it has one, and the first failure is raised.

A user's function within a pipeline may itself call a pipeline. That inner call is standalone too,
but it should still know the source's roles and the record's name. `call_function` passes them on.
"""

import contextvars
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

import numpy as np
import tensorflow as tf

from tfext.common import tf_internals
from tfext.engine import seeds
from tfext.engine.context import VALID, Context
from tfext.engine.fields import Example
from tfext.engine.seeds import SEED
from tfext.engine.state import TraceState
from tfext.storage.paths import SECRETS

Result = TypeVar("Result")


class _Caller(NamedTuple):
    """Who is calling the user's function that is being traced, and that function's graph."""

    context: Context
    graph: tf.Graph


_caller: contextvars.ContextVar[_Caller | None] = contextvars.ContextVar("caller", default=None)


def call_function(
    function: Callable[[Example], Result], example: Example, context: Context
) -> Result:
    """Calls a user's function on a copy of the example, which has the next seed as `_seed`."""

    def call(given: Example) -> Result:
        token = _caller.set(_Caller(context, tf_internals.current_graph()))
        try:
            return function(dict(given))
        finally:
            _caller.reset(token)

    if context.seed is not None:
        example = {**example, SEED: context.next_seed()}
    if tf.executing_eagerly():
        return call(example)
    return tf.function(call)(example)  # This gives the user's code AutoGraph, as `map` would.


def run_standalone(
    apply: Callable[[Example, Context], Example], example: Mapping[str, object], batched: bool
) -> Example:
    """Returns `apply(example, context)`, or raises its first failure.

    If the example has a `_seed`, the result has the next one, so that later ops draw anew.
    """
    if not isinstance(example, Mapping):
        raise TypeError(f"A pipeline takes a dict of tensors, not {type(example).__name__}.")
    tensors = _convert_to_tensors(example)
    given_seed = _check_seed(tensors.pop(SEED), batched) if SEED in tensors else None
    context = _make_context(tensors, batched)
    context.seed = given_seed
    if given_seed is not None and (earlier_calls := tf_internals.earlier_calls(example)):
        # Two calls on one example, as for two views of an image, must not draw the same.
        context.seed = seeds.fold(*tf.unstack(given_seed, 2, axis=-1), earlier_calls)
    if batched:
        context.seed = _seed_for_each_row(context.seed, tensors)

    result = apply(tensors, context)
    if given_seed is None:
        return context.checked(result)
    if context.draws:
        tf_internals.count_call(example)
    next_seed = context.next_seed()
    if next_seed.shape.rank > given_seed.shape.rank:  # The batch came with one seed for all rows.
        next_seed = next_seed[0]
    return context.checked({**result, SEED: next_seed})


def _make_context(example: Example, batched: bool) -> Context:
    context = Context(native=True, batched=batched, state=TraceState.at_start(example))
    if batched:
        context.valid_before = example.get(VALID, True)
    file_name = example.get("file_name")
    if isinstance(file_name, tf.Tensor) and file_name.dtype == tf.string:
        context.name = lambda: tf.strings.regex_replace(file_name, SECRETS, r"\1\2")
    caller = _caller.get()
    if caller is not None:
        outer = caller.context
        context.state = TraceState.at_start(
            example, outer.state.source_roles, outer.state.encoded_images
        )
        # A tf.function of the user's own outlives this example, and so must not hold its name.
        if outer.name and caller.graph is tf_internals.current_graph():
            context.name = outer.name
    return context


def _seed_for_each_row(seed: tf.Tensor | None, batch: Example) -> tf.Tensor | None:
    leaves = [leaf for leaf in tf.nest.flatten(batch) if leaf.shape.rank]
    if not leaves or (seed is not None and seed.shape.rank != 1):
        return seed
    rows = tf.range(tf.shape(leaves[0], tf.int64)[0])
    return seeds.fold(*tf.unstack(seeds.fresh() if seed is None else seed), rows)


def _convert_to_tensors(example: Mapping[str, object]) -> Example:
    result: Example = {}
    for key, value in example.items():
        if isinstance(value, np.ndarray | np.generic | bytes | str | int | float | list):
            result[key] = tf.convert_to_tensor(value)
        elif isinstance(value, Mapping):
            result[key] = _convert_to_tensors(value)
        else:
            result[key] = value
    return result


def _check_seed(value: object, batched: bool) -> tf.Tensor:
    seed = tf.convert_to_tensor(value)
    shape_of_one = seed.shape[-1:] if batched else seed.shape
    if shape_of_one != [2] or not seed.dtype.is_integer:
        raise ValueError(f"{SEED} must be two integers, not {seed.dtype.name} {seed.shape}.")
    return tf.cast(seed, tf.int64)
