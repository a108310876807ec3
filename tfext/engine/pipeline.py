"""A list of steps as one function from example to example.

pp = tfext.pipeline("decode|inception_crop(224)|flip_lr|value_range(-1, 1)")
ds.map(pp)
print(pp.explain())
"""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import tensorflow as tf

from tfext.common import arguments
from tfext.engine import fields, spec
from tfext.engine.checks import may_throw
from tfext.engine.context import Context
from tfext.engine.fields import Example, MissingKeyError, keys_present
from tfext.engine.op import CompositeOp, Op
from tfext.engine.passes import Pass
from tfext.engine.roles import Declaration, Role
from tfext.engine.seeds import SEED
from tfext.engine.standalone import call_function, run_standalone
from tfext.engine.steps import Step, check_order, expand, fuse, may_be_written, split_for_batching

Steps: TypeAlias = str | Step | Iterable[str | Step]


def pipeline(
    steps: Steps,
    *,
    images: Iterable[str] | None = None,
    masks: Mapping[str, float] | None = None,
    native: bool = True,
    roles: Mapping[str, Role] | None = None,
) -> "Pipeline":
    """Composes steps into one function from example dict to example dict.

    The result runs eagerly, in `Dataset.map`, or as the `preprocess` of `tfext.load`.

    Args:
      steps: A spec such as "decode|resize(224)", or a list of ops, specs, pipelines and functions.
      images: The keys of the image fields, in place of the defaults and the source's.
      masks: Likewise the keys of the mask fields, each with the value that pads it.
      native: False keeps to stock TensorFlow ops, so the graph runs where tfext is not installed.
      roles: One of `tfext.roles` for each field that has no role, or needs another.
    """
    declaration = Declaration.from_arguments(images, masks, roles)
    native = arguments.boolean("native", native)
    if isinstance(steps, str) or not isinstance(steps, Iterable):
        steps = [steps]
    flat_steps: list[Step] = []
    for step in steps:
        if isinstance(step, str):
            flat_steps += spec.parse(step)
        elif isinstance(step, Pipeline) and step.declaration in (declaration, Declaration()):
            flat_steps += step.steps  # One with roles of its own stays nested, to keep them apart.
            native = native and step.native
        elif callable(step) and not isinstance(step, type):
            flat_steps.append(step)
        else:
            raise TypeError(
                f"A step must be a spec, an op or a function, not {arguments.short_repr(step)}."
            )
    return Pipeline(tuple(flat_steps), declaration, native)


@dataclasses.dataclass(frozen=True)
class Pipeline:
    """A function from example dict to example dict. `tfext.pipeline` makes one.

    Attributes:
      steps: Its ops and functions, in order.
      declaration: The roles that it was given.
      native: Whether it may use tfext's C kernels.
    """

    steps: tuple[Step, ...]
    declaration: Declaration
    native: bool

    def __post_init__(self) -> None:
        check_order(self.steps)

    @tf.autograph.experimental.do_not_convert
    def __call__(self, example: Mapping[str, object]) -> Example:
        """Applies the steps to one example; or to a batch, if one of them needs that."""
        split = split_for_batching(self.steps)
        if split.on_batches and split.on_examples:
            raise ValueError(
                f"{split.on_batches[0]} needs a batch, and {name_of(split.on_examples[-1])} single "
                "examples. Give the pipeline to tfext.load with a batch_size, or map its two parts "
                "before and after batch()."
            )
        return run_standalone(self._apply, example, batched=bool(split.on_batches))

    def explain(self, batched: bool = False) -> str:
        """Returns a text that shows which steps are fused, and whether they run in C.

        Args:
          batched: Shows how it runs under `tfext.load` with a batch size, and not in a bare `map`.
            If a field's shape still varies, the steps that take either run on single examples.
        """
        on_examples, either, on_batches = split_for_batching(expand(self.steps))
        if batched:
            on_batches = either + on_batches
        else:
            on_examples += either
        lines: list[str] = []
        for part, remark in [(on_examples, ""), (on_batches, "; on whole batches")]:
            for step in fuse(part):
                how = step.runs_as(self.native) if isinstance(step, Op) else "your function"
                lines.append(f"{len(lines) + 1}. {name_of(step)}\n   {how}{remark}")
        if either and not batched:
            names = "|".join(map(name_of, either))
            lines.append(f"Under load with a batch_size, {names} is split off and runs on batches.")
        return "\n".join(lines)

    def __str__(self) -> str:
        return "|".join(map(name_of, self.steps))

    def __repr__(self) -> str:
        return f"<tfext pipeline {self}>"

    def _apply(self, example: Example, context: Context) -> Example:
        files = example.get("image")
        is_only_files = len(example) == 1 and _is_string_vector(files)
        if is_only_files and not context.batched and self._serves_batches_of_files:
            return context.map(lambda inner, file: run(self, {"image": file}, inner), files)
        return run(self, example, context)

    @functools.cached_property
    def _serves_batches_of_files(self) -> bool:
        """Whether a vector of files may be taken for a batch, as a served model gets it.

        It would otherwise be the frames of a clip. The two differ only in that a batch may have
        files of different sizes, provided that the steps draw nothing and give one size.
        """
        are_known = all(isinstance(step, Op) and step.reads() is not None for step in self.steps)
        if self.native or not are_known:
            return False
        context = Context(native=False)
        trial = tf.function(lambda file: run(self, {"image": file}, context), autograph=False)
        outputs = trial.get_concrete_function(tf.TensorSpec([], tf.string)).outputs
        return not context.draws and all(output.shape.is_fully_defined() for output in outputs)


def run(pipeline: Pipeline, example: Example, context: Context) -> Example:
    """Applies a whole pipeline. Its roles and its `native` hold until it ends."""
    outer_roles, outer_native = context.state.roles, context.native
    enter(pipeline, example, context)
    example = run_steps(pipeline.steps, example, context)
    context.state = context.state.with_declared_roles(outer_roles)
    context.native = outer_native
    return example


def enter(pipeline: Pipeline, example: Example, context: Context) -> None:
    """Puts the pipeline's roles and its `native` into the context, for its steps to run under."""
    for declared_key, role in pipeline.declaration.roles:
        for key in (declared_key, *role.linked_keys):
            if not fields.has(example, key) and not may_be_written(key, pipeline.steps):
                raise MissingKeyError(f'"{key}" is declared, but absent. {keys_present(example)}')
    context.state = context.state.with_declaration(pipeline.declaration)
    context.native = context.native and pipeline.native


def run_steps(steps: Sequence[Step], example: Example, context: Context) -> Example:
    """Fuses the steps and applies them. Failures are left in the context."""
    outer_later_steps = context.later_steps
    fused = fuse(steps)
    for index, step in enumerate(fused):
        context.later_steps = (*fused[index + 1 :], *outer_later_steps)
        result = _run_step(step, example, context)
        if not isinstance(step, Pass | CompositeOp | Pipeline):  # These keep the state true.
            context.state = context.state.forget_values(_replaced_keys(example, result))
        example = result
    context.later_steps = outer_later_steps
    return example


def name_of(step: Step) -> str:
    """Returns how messages name a step."""
    return str(step) if isinstance(step, Op | Pipeline) else getattr(step, "__name__", repr(step))


def _run_step(step: Step, example: Example, context: Context) -> Example:
    if isinstance(step, Pipeline):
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


def _is_string_vector(field: object) -> bool:
    return isinstance(field, tf.Tensor) and field.dtype == tf.string and field.shape.rank == 1
