"""Runs a list of steps on one example, under the context that its caller has made."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from tfext.engine import fields, image_lists
from tfext.engine.checks import may_throw
from tfext.engine.context import Context, RefusedDrawError
from tfext.engine.fields import Example, MissingKeyError, keys_present
from tfext.engine.images import could_be_batch
from tfext.engine.op import CompositeOp, Op
from tfext.engine.passes import Pass
from tfext.engine.roles import Declaration
from tfext.engine.seeds import SEED
from tfext.engine.standalone import call_function
from tfext.engine.steps import Step, check_order, fuse, may_be_written


@dataclasses.dataclass(frozen=True)
class StepList:
    """Steps, with the arguments that they run under. `Pipeline` documents them."""

    steps: tuple[Step, ...]
    declaration: Declaration
    native: bool
    batched: bool | None = None
    keys: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        check_order(self.steps)

    def __str__(self) -> str:
        return "|".join(map(name_of, self.steps))


def run(pipeline: StepList, example: Example, context: Context) -> Example:
    """Applies a whole pipeline to one example."""
    with inside(pipeline, example, context) as example:
        return run_steps(pipeline.steps, example, context)


@contextlib.contextmanager
def inside(pipeline: StepList, example: Example, context: Context) -> Iterator[Example]:
    """Like `enter`, but the pipeline's roles and its `native` hold only until the block ends."""
    outer_roles, outer_native = context.state.roles, context.native
    yield enter(pipeline, example, context)
    context.state = context.state.with_declared_roles(outer_roles)
    context.native = outer_native


def enter(pipeline: StepList, example: Example, context: Context) -> Example:
    """Puts the pipeline's roles and its `native` into the context, and returns its steps' input."""
    example = image_lists.with_absent_lists(example, pipeline.declaration, pipeline.steps)
    for declared_key, role in pipeline.declaration.roles:
        for key in (declared_key, *role.linked_keys):
            if not fields.has(example, key) and not may_be_written(key, pipeline.steps):
                raise MissingKeyError(f'"{key}" is declared, but absent. {keys_present(example)}')
    context.state = context.state.with_declaration(pipeline.declaration)
    context.native = context.native and pipeline.native
    is_under_load = context.record is not None
    if (
        pipeline.batched
        and is_under_load
        and could_be_batch(pipeline.steps, example, context.state)
    ):
        raise ValueError(
            "tfext.load gives a pipeline single examples, and these are clips. Leave out "
            "batched=True, or map the pipeline over the dataset that load returns."
        )
    return image_lists.with_lists(example, context)


def run_steps(steps: Sequence[Step], example: Example, context: Context) -> Example:
    """Fuses the steps and applies them. Failures are left in the context."""
    outer_later_steps = context.later_steps
    waiting = fuse(steps)
    while waiting:
        for_each_image, waiting = image_lists.split_steps(waiting, example, context.state)
        if for_each_image:
            context.later_steps = (*waiting, *outer_later_steps)
            example = image_lists.run_on_each_image(run_steps, for_each_image, example, context)
            continue
        step, *waiting = waiting
        context.later_steps = (*waiting, *outer_later_steps)
        try:
            result = _run_step(step, example, context)
        except RefusedDrawError as error:
            error.step = error.step or name_of(step)
            raise
        if not isinstance(step, Pass | CompositeOp | StepList):  # These keep the state true.
            context.state = context.state.forget_values(_replaced_keys(example, result))
        example = image_lists.with_lists(result, context)
    context.later_steps = outer_later_steps
    return example


def name_of(step: Step) -> str:
    """Returns how messages name a step."""
    return str(step) if isinstance(step, Op | StepList) else getattr(step, "__name__", repr(step))


def _run_step(step: Step, example: Example, context: Context) -> Example:
    if isinstance(step, StepList):
        return run(step, example, context)

    def apply(context: Context) -> Example:
        if isinstance(step, Op):
            return step.apply(example, context)
        return _run_function(step, example, context)

    if not may_throw(step):
        return apply(context)
    context.expect_errors_from(name_of(step))
    return context.unless_failed(apply)  # It must not raise over an example that has failed.


def _run_function(function: Step, example: Example, context: Context) -> Example:
    result = call_function(function, example, context)
    if not isinstance(result, Mapping):
        raise TypeError(f"{name_of(function)} must return a dict, not {type(result).__name__}.")
    result = dict(result)
    if context.seed is not None:
        context.seed = result.pop(SEED, context.next_seed())
        context.draws = 1  # The function may have drawn from that seed, and left it as it was.
    context.state = context.state.with_inputs(_without_keys_of(example, result))
    return result


def _without_keys_of(before: Example, after: Example) -> Example:
    return {key: field for key, field in after.items() if key not in before}


def _replaced_keys(before: Example, after: Example) -> list[str]:
    """Returns the keys of the fields in `after` whose tensors are new."""
    old_ids = {id(field) for _, field in fields.flatten(before)}
    return [key for key, field in fields.flatten(after) if id(field) not in old_ids]
