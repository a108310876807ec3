"""A sequence of steps as one function.

pp = tfext.pipeline("decode|inception_crop(224)|flip_lr|value_range(-1, 1)")
ds.map(pp)
print(pp.explain())
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfext import _arguments
from tfext.ops import faults, spec
from tfext.ops.base import Context, Example, MissingKey, Op, keys_present
from tfext.ops.fusion import Pass, fuse
from tfext.ops.geometry import GeometricOp
from tfext.ops.panoptic import PanopticTargets
from tfext.ops.roles import Roles
from tfext.ops.seeds import SEED

Step = Callable[[Example], Example]


def pipeline(
    steps: str | Step | Iterable[str | Step],
    *,
    images: Iterable[str] | None = None,
    masks: Mapping[str, float] | None = None,
    native: bool = True,
) -> "Pipeline":
    """Composes steps into one map function.

    Args:
      steps: A spec, or a list of ops, specs, pipelines and plain functions.
      images: The image fields. By default `image` and `prev_image`, where present.
      masks: Each mask field and the value that pads it. By default `mask`, `segmentation`,
        `panoptic` and `prev_panoptic`, where present.
      native: False keeps to stock TensorFlow ops, so the graph runs where tfext is not installed.
    """
    roles, native = Roles.declare(images, masks), _arguments.boolean("native", native)
    flat: list[Step] = []
    for step in steps if isinstance(steps, Iterable) and not isinstance(steps, str) else [steps]:
        if isinstance(step, str):
            flat += spec.parse(step)
        elif isinstance(step, Pipeline) and step._roles in (roles, Roles()):
            flat += step.steps
            native = native and step._native
        elif callable(step) and not isinstance(step, type):
            flat.append(step)
        else:
            raise TypeError(f"A step must be a spec, an op or a function, not {step!r}.")
    return Pipeline(tuple(flat), roles, native)


@dataclasses.dataclass(frozen=True)
class Pipeline:
    """A function from example dict to example dict, made by `tfext.pipeline`."""

    steps: tuple[Step, ...]
    _roles: Roles
    _native: bool

    def __post_init__(self) -> None:
        for before, step in itertools.combinations(self.steps, 2):
            if isinstance(before, PanopticTargets) and isinstance(step, GeometricOp):
                raise ValueError(f"{step} would leave the targets behind. Put it before {before}.")

    @tf.autograph.experimental.do_not_convert
    def __call__(self, example: Mapping[str, Any]) -> Example:
        if not isinstance(example, Mapping):
            raise TypeError(f"A pipeline takes a dict of tensors, not {type(example).__name__}.")
        for key in self._roles.declared():
            if key not in example and not any(_writes(step, key) for step in self.steps):
                raise MissingKey(f'"{key}" is declared, but absent. {keys_present(example)}')
        return self._run(example, batched=False)

    def __str__(self) -> str:
        return "|".join(map(_name, self.steps))

    def __repr__(self) -> str:
        return f"<tfext pipeline {self}>"

    def explain(self) -> str:
        """A line for each stage: which steps are fused in it, and on which path it runs."""
        lines = []
        for number, stage in enumerate(fuse(self.steps), start=1):
            path = stage._path(self._native) if isinstance(stage, Op) else "your function"
            lines.append(f"{number}. {_name(stage)}\n   {path}")
        return "\n".join(lines)

    def _split_for_batching(self) -> tuple["Pipeline", "Pipeline"]:
        """The steps that need single examples, and the last ones, which can take a batch.

        Those last ones make the large float32 outputs, which are then written once and not copied.
        """
        cut = len(self.steps)
        while cut and getattr(self.steps[cut - 1], "_batchable", False):
            cut -= 1
        head, tail = self.steps[:cut], self.steps[cut:]
        return dataclasses.replace(self, steps=head), dataclasses.replace(self, steps=tail)

    def _run(self, example: Mapping[str, Any], batched: bool) -> Example:
        fields = {key: _as_tensor(value) for key, value in example.items()}
        seed = _checked_seed(fields.pop(SEED), batched) if SEED in fields else None
        context = Context(self._roles, self._native, seed, batched, frozenset(fields))
        name = faults.provenance().name
        with faults.knowing(name=_file_name(fields) if name is None else name):
            for stage in fuse(self.steps):
                fields = _run_stage(stage, fields, context)
        return fields if seed is None else {**fields, SEED: context._seed}


def _run_stage(stage: Step | Pass, example: Example, context: Context) -> Example:
    if isinstance(stage, Op):
        return stage.apply(example, context)

    def call(fields: Example) -> Any:
        return stage(dict(fields))

    seed = {} if context._seed is None else {SEED: context._seed}
    # tf.function gives the user's code AutoGraph, as `Dataset.map` would.
    result = (call if tf.executing_eagerly() else tf.function(call))({**example, **seed})
    if not isinstance(result, Mapping):
        raise TypeError(f"{_name(stage)} must return a dict, not {type(result).__name__}.")
    result = dict(result)
    if seed:  # The function may have drawn from the seed and left it as it was.
        context._seed = result.pop(SEED, context._seed)
        if not isinstance(stage, Pipeline):
            context.draw_seed()
    return result


def _name(step: Step) -> str:
    return str(step) if isinstance(step, Op | Pipeline) else getattr(step, "__name__", repr(step))


def _writes(step: Step, key: str) -> bool:
    """Whether a step may make the field `key`."""
    return not isinstance(step, Op) or getattr(step, "outkey", None) == key


def _as_tensor(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic | bytes | str | int | float | list):
        return tf.convert_to_tensor(value)
    return value


def _checked_seed(seed: Any, batched: bool) -> tf.Tensor:
    seed = tf.convert_to_tensor(seed)
    if seed.shape[batched:] != [2] or not seed.dtype.is_integer:
        raise ValueError(f"{SEED} must be two integers, not {seed.dtype.name} {seed.shape}.")
    return tf.cast(seed, tf.int64)


def _file_name(example: Example) -> tf.Tensor | None:
    name = example.get("file_name")
    return name if isinstance(name, tf.Tensor) and name.dtype == tf.string else None
