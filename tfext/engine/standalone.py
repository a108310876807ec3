"""Runs steps that are called directly, as in `dataset.map(pipeline)`, and not by `tfext.load`.

There is no loader to provide a seed or to deal with a bad example. So the seed comes from the
example's `_seed`, if it has one, and the first failure is raised.

A user's function within a pipeline may itself call a pipeline. That inner call is standalone too,
but it should still know the source's roles and the record's name. `call_function` passes them on.
"""

import contextvars
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeVar

import tensorflow as tf

from tfext.common import tf_internals
from tfext.engine import fields, seeds
from tfext.engine.context import VALID, Context
from tfext.engine.fields import Example, Field
from tfext.engine.seeds import SEED
from tfext.engine.state import TraceState
from tfext.storage.paths import SECRETS

Result = TypeVar("Result")


class _Caller(NamedTuple):
    """Who is calling the user's function that is being traced."""

    context: Context
    graph: tf.Graph  # The function's own.
    seed: tf.Tensor | None  # The `_seed` that the function was given.
    numbers: Iterator[int]  # One for each seed that is derived from that.


_caller: contextvars.ContextVar[_Caller | None] = contextvars.ContextVar("caller", default=None)


def call_function(
    function: Callable[[Example], Result], example: Example, context: Context
) -> Result:
    """Calls a user's function on a copy of the example, which has the next seed as `_seed`."""

    def call(given: Example) -> Result:
        # Negative numbers keep these seeds apart from those of rows, and of repeated calls.
        numbers = itertools.count(-1, -1)
        token = _caller.set(
            _Caller(context, tf_internals.current_graph(), given.get(SEED), numbers)
        )
        try:
            return function(dict(given))
        finally:
            _caller.reset(token)

    if context.seed is not None:
        example = {**example, SEED: context.next_seed()}
    if tf.executing_eagerly():
        return call(example)
    try:
        return tf.function(call)(example)  # This gives the user's code AutoGraph, as `map` would.
    except Exception as error:
        original = tf_internals.with_original_type(error)
        _add_advice(original, function)
        if original is error:
            raise
    raise original


def _add_advice(error: BaseException, function: object) -> None:
    """Explains the two usual reasons why a user's function cannot be traced as a step."""
    library = str(getattr(function, "__module__", "")).partition(".")[0]
    if library in ("keras", "tensorflow"):
        error.add_note(
            "A step gets the whole example, as a dict. To apply a function f to its image, write "
            'lambda example: {**example, "image": f(example["image"])}.'
        )
    elif "symbolic" in str(error).lower():
        error.add_note(
            "A step is traced into a TensorFlow graph, where tensors have no values yet. To use "
            "NumPy, Pillow or OpenCV, wrap a function(example, rng) in tfext.numpy_step."
        )


def outer_context() -> Context | None:
    """Returns the context of the user's function that is running as a step, if one is."""
    caller = _caller.get()
    return None if caller is None else caller.context


def seed_from_caller(batched: bool) -> tf.Tensor | None:
    """Returns a new seed for a tuple or an image within a user's function, which can carry none."""
    caller = _caller.get()
    if caller is None or caller.seed is None or caller.graph is not tf_internals.current_graph():
        return None
    seed = seeds.fold(*tf.unstack(caller.seed, 2, axis=-1), next(caller.numbers))
    return seed[0] if seed.shape.rank == 2 and not batched else seed


def start_state(example: Example) -> TraceState:
    """Returns what is known about an example, with what a calling function knows of its source."""
    outer = outer_context()
    if outer is None:
        return TraceState.at_start(example)
    return TraceState.at_start(example, outer.state.source_roles, outer.state.encoded_images)


def run_standalone(
    apply: Callable[[Example, Context], Example],
    example: Example,
    batched: bool,
    advice: Mapping[str, str],
) -> Example:
    """Returns `apply(example, context)`, or raises its first failure.

    If the example has a `_seed`, the result has the next one, so that later ops draw anew.
    """
    tensors = dict(example)
    given_seed = _check_seed(tensors.pop(SEED), batched) if SEED in tensors else None
    context = make_context(tensors, batched)
    context.seed, context.advice = given_seed, advice
    if given_seed is not None and (earlier_calls := tf_internals.earlier_calls(example)):
        # Two calls on one example, as for two views of an image, must not draw the same.
        context.seed = seeds.fold(*tf.unstack(given_seed, 2, axis=-1), earlier_calls)
    if batched and context.seed is not None and context.seed.shape.rank == 1:
        context.seed = seeds.for_rows(context.seed, context.batch_size)

    result = apply(tensors, context)
    if given_seed is None:
        return context.checked(result)
    if context.draws:
        tf_internals.count_call(example)
    next_seed = context.next_seed()
    if next_seed.shape.rank > given_seed.shape.rank:  # The batch came with one seed for all rows.
        next_seed = tf.concat([next_seed, given_seed[None]], 0)[0]  # It may have no rows.
    return context.checked({**result, SEED: next_seed})


def make_context(example: Example, batched: bool) -> Context:
    """Returns a context with no seed, whose errors name the file, and in a batch the row."""
    context = Context(native=True, batched=batched, state=start_state(example))
    file_name = fields.get(example, "file_name")
    has_file_name = isinstance(file_name, tf.Tensor) and file_name.dtype == tf.string
    if has_file_name:
        context.name = lambda: tf.strings.regex_replace(file_name, SECRETS, r"\1\2")
    if batched:
        context.valid_before = example.get(VALID, True)
        with_rows = [x for x in tf.nest.flatten(example) if tf.is_tensor(x) and x.shape.rank != 0]
        context.batch_size = first_length(with_rows[0]) if with_rows else tf.constant(1)
        file_names = context.name if has_file_name and file_name.shape.rank == 1 else None
        context.name = lambda: _name_rows(context.batch_size, file_names)
    caller = _caller.get()
    # A tf.function of the user's own outlives this example, and so must not hold its name.
    if caller and caller.context.name and caller.graph is tf_internals.current_graph():
        outer_name = caller.context.name
        if not batched:
            context.name = outer_name
        elif not caller.context.batched:
            context.name = lambda: _name_rows(context.batch_size, outer_name)
    return context


def first_length(field: Field) -> tf.Tensor:
    """Returns the length of a dense, ragged or sparse field's first axis."""
    if field.shape.rank and field.shape[0] is not None:
        return tf.constant(field.shape[0])
    return field.nrows(tf.int32) if isinstance(field, tf.RaggedTensor) else tf.shape(field)[0]


def _name_rows(count: tf.Tensor, file_names: Callable[[], tf.Tensor] | None) -> tf.Tensor:
    rows = tf.strings.join(["row ", tf.strings.as_string(tf.range(count))])
    return rows if file_names is None else tf.strings.join([rows, ", ", file_names()])


def _check_seed(value: object, batched: bool) -> tf.Tensor:
    seed = tf.convert_to_tensor(value)
    has_rows = seed.shape.rank == 2 and seed.shape[1:] == [2]
    if (seed.shape != [2] and not (has_rows and batched)) or not seed.dtype.is_integer:
        advice = " For a batch, give tfext.pipeline batched=True." if has_rows else ""
        raise ValueError(
            f"{SEED} must be two integers, not {seed.dtype.name} {seed.shape}.{advice}"
        )
    return tf.cast(seed, tf.int64)
