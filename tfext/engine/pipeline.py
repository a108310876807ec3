"""A sequence of steps as one function.

pp = tfext.pipeline("decode|inception_crop(224)|flip_lr|value_range(-1, 1)")
ds.map(pp)
print(pp.explain())
"""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import tensorflow as tf

from tfext.common import arguments
from tfext.engine import fields, plan, spec, uses
from tfext.engine.checks import may_throw
from tfext.engine.context import Context, run_alone
from tfext.engine.fields import Example, MissingKeyError, keys_present
from tfext.engine.op import Batchable, Op
from tfext.engine.plan import Step
from tfext.engine.roles import Declaration, Role
from tfext.engine.seeds import SEED


def pipeline(
    steps: str | Step | Iterable[str | Step],
    *,
    images: Iterable[str] | None = None,
    masks: Mapping[str, float] | None = None,
    native: bool = True,
    roles: Mapping[str, Role] | None = None,
) -> "Pipeline":
    """Composes steps into one map function.

    Args:
      steps: A spec, or a list of ops, specs, pipelines and plain functions.
      images: The image fields, in place of the defaults and the source's.
      masks: Likewise each mask field, and the value that pads it.
      native: False keeps to stock TensorFlow ops, so the graph runs where tfext is not installed.
      roles: One of `tfext.roles` for each field that needs another, or has none.
    """
    declaration, native = Declaration.of(images, masks, roles), arguments.boolean("native", native)
    flat: list[Step] = []
    for step in steps if isinstance(steps, Iterable) and not isinstance(steps, str) else [steps]:
        if isinstance(step, str):
            flat += spec.parse(step)
        elif isinstance(step, Pipeline) and step.declaration in (declaration, Declaration()):
            flat += step.steps
            native = native and step.native
        elif callable(step) and not isinstance(step, type):
            flat.append(step)
        else:
            shown = arguments.short_repr(step)
            raise TypeError(f"A step must be a spec, an op or a function, not {shown}.")
    return Pipeline(tuple(flat), declaration, native)


@dataclasses.dataclass(frozen=True)
class Pipeline:
    """A function from example dict to example dict, made by `tfext.pipeline`."""

    steps: tuple[Step, ...]
    declaration: Declaration
    native: bool

    def __post_init__(self) -> None:
        for earlier, step in itertools.combinations(self.steps, 2):
            for later in [step, *(step.holds_steps() if isinstance(step, Op) else ())]:
                if isinstance(earlier, Op):
                    earlier.check_before(later)
        plan.batch_starts(self.steps)

    @tf.autograph.experimental.do_not_convert
    def __call__(self, example: Mapping[str, Any]) -> Example:
        can, must = plan.batch_starts(self.steps)
        batched = must < len(self.steps)
        if batched and can:
            raise ValueError(
                f"{self.steps[must]} needs a batch, and {name_of(self.steps[can - 1])} single "
                "examples. Give the pipeline to tfext.load with a batch_size, or map its two parts "
                "before and after batch()."
            )
        return run_alone(self._applied, example, batched)

    def _applied(self, example: Example, context: Context) -> Example:
        files: Any = example.get("image")
        is_vector = tf.is_tensor(files) and files.dtype == tf.string and files.shape.rank == 1
        if is_vector and len(example) == 1 and not context.batched and self._serves_batches:
            return context.each(lambda inner, file: run(self, {"image": file}, inner), files)
        return run(self, example, context)

    @functools.cached_property
    def _serves_batches(self) -> bool:
        """Whether it is stock, draws nothing and gives one size. A clip is then just a batch."""
        if self.native or any(map(may_throw, self.steps)):
            return False
        context = Context(native=False)
        trial = tf.function(lambda file: run(self, {"image": file}, context), autograph=False)
        made = trial.get_concrete_function(tf.TensorSpec([], tf.string)).outputs
        return not context.draws and all(each.shape.is_fully_defined() for each in made)

    def __str__(self) -> str:
        return "|".join(map(name_of, self.steps))

    def __repr__(self) -> str:
        return f"<tfext pipeline {self}>"

    def explain(self, batched: bool = False) -> str:
        """A line for each stage: which steps are fused in it, and on which path it runs.

        Args:
          batched: As it runs under `tfext.load` with a batch size, and not in a bare `map`.
        """
        can, must = plan.batch_starts(steps := plan.expanded(self.steps))
        cut, lines = can if batched else must, list[str]()
        for part, note in [(steps[:cut], ""), (steps[cut:], "; on whole batches")]:
            for stage in plan.fuse(part):
                path = stage.runs_as(self.native) if isinstance(stage, Op) else "your function"
                lines.append(f"{len(lines) + 1}. {name_of(stage)}\n   {path}{note}")
        if waiting := "|".join(map(name_of, steps[can:cut])):
            lines.append(
                f"Under load with a batch_size, {waiting} is split off and runs on batches."
            )
        return "\n".join(lines)


def run(steps: Pipeline, example: Example, context: Context, is_start: bool = True) -> Example:
    """Applies a pipeline or a later part of one, and leaves its problems in the context."""
    declared = [key for own, role in steps.declaration.roles for key in (own, *role.companions)]
    for key in declared if is_start else ():
        if fields.get(example, key) is None and not uses.may_be_written(key, steps.steps):
            raise MissingKeyError(f'"{key}" is declared, but absent. {keys_present(example)}')
    outer, native, stages = context.scene, context.native, plan.fuse(steps.steps)
    context.native = native and steps.native
    for done, stage in enumerate(stages, start=1):
        later = *stages[done:], *outer.later
        context.scene = context.scene.replace(declaration=steps.declaration, later=later)
        example = _run_stage(stage, example, context)
    context.scene = context.scene.replace(declaration=outer.declaration, later=outer.later)
    context.native = native
    return example


def name_of(step: Step) -> str:
    return str(step) if isinstance(step, Op | Pipeline) else getattr(step, "__name__", repr(step))


def _run_stage(stage: Any, example: Example, context: Context) -> Example:
    if isinstance(stage, Pipeline):
        return run(stage, example, context)

    def apply(context: Context) -> Example:
        if not isinstance(stage, Op):
            return _call(stage, example, context)
        if context.batched and isinstance(stage, Batchable):
            return stage.apply_over(example, context, 1)
        return stage.apply(example, context)

    if not may_throw(stage):
        return apply(context)
    context.note_foreign(name_of(stage))
    context.scene = context.scene.replace(spans={})
    return context.unless_failed(apply)


def _call(function: Step, example: Example, context: Context) -> Example:
    result = context.call(function, example)
    if not isinstance(result, Mapping):
        raise TypeError(f"{name_of(function)} must return a dict, not {type(result).__name__}.")
    result = dict(result)
    if context.seed is not None:  # The function may have drawn from it, and left it as it was.
        context.seed, context.draws = result.pop(SEED, context.next_seed()), 1
    return result
