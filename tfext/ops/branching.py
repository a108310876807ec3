"""Ops that hold specs of their own: a choice among them, and several views of one image."""

import dataclasses
import functools
import math
from collections.abc import Collection
from typing import Any

import tensorflow as tf

from tfext.common import arguments
from tfext.engine import plan, seeds, uses
from tfext.engine.alignment import check_nothing_is_left_behind
from tfext.engine.context import Context
from tfext.engine.fields import Example
from tfext.engine.lazy_image import LazyImage
from tfext.engine.op import Op, as_source, built_in
from tfext.engine.passes import FusingOp, Phase
from tfext.engine.pipeline import Pipeline, pipeline, run
from tfext.engine.roles import Declaration, Image, Role
from tfext.ops.decode import Decode


@built_in
@dataclasses.dataclass(frozen=True, init=False)
class OneOf(Op):
    """Runs one of the specs, each as often as another. An empty one does nothing."""

    specs: tuple[str, ...]

    def __init__(self, *specs: str) -> None:
        object.__setattr__(self, "specs", tuple(map(_as_spec, specs)))
        self.__post_init__()

    def __str__(self) -> str:
        return f"one_of({', '.join(map(as_source, self.specs))})"

    def check(self) -> None:
        if not self._pipelines:
            raise ValueError("give at least one spec.")

    def holds_steps(self) -> tuple[Any, ...]:
        return tuple(step for each in self._pipelines for step in each.steps)

    def reads(self) -> Collection[str] | None:
        return uses.joined(step.reads() for step in self.holds_steps())

    def writes(self) -> Collection[str] | None:
        return uses.joined(step.writes() for step in self.holds_steps())

    def apply(self, example: Example, context: Context) -> Example:
        return context.unless_failed(functools.partial(self._chosen, example))

    @functools.cached_property
    def _pipelines(self) -> list[Pipeline]:
        return list(map(_for_one_example, self.specs))

    def _chosen(self, example: Example, context: Context) -> Example:
        word, seed = tf.split(context.draw_words(3), [1, 2])
        kinds, scenes = [], []

        def branch(steps: Pipeline) -> Any:
            inner = context.fork(seed=seed, draws=0)
            declared = dataclasses.replace(steps, declaration=context.scene.declaration)
            result = run(declared, example, inner, is_start=False)
            scenes.append(inner.scene)
            kinds.append(tf.nest.map_structure(lambda field: field.dtype.name, result))
            if kinds[-1] != kinds[0]:
                raise ValueError(f"{self}: each spec must give the same fields and types: {kinds}.")
            return result, inner.status()

        branches = [functools.partial(branch, steps) for steps in self._pipelines]
        result, verdict = tf.switch_case(seeds.below(word[0], len(branches)), branches)
        for scene in scenes:
            context.scene = context.scene.with_roles(scene.added_roles).with_spans(scene.spans)
            context.scene = context.scene.replace(moved=context.scene.moved | scene.moved)
        if not tf.executing_eagerly():  # There, it has been raised already.
            context.adopt(verdict)
        return result


@built_in
@dataclasses.dataclass(frozen=True, init=False)
class Views(Op):
    """Replaces `image` by a field for each name: `count` stacked results of its spec.

    The image is decoded once, and each view has its own draws. Any other field that a spec makes
    is stacked too, under the view's name, an underscore and its own.
    """

    views: tuple[tuple[str, tuple[int, str]], ...]

    def __init__(self, /, **views: tuple[int, str]) -> None:
        object.__setattr__(self, "views", views)
        self.__post_init__()

    def __str__(self) -> str:
        named = (
            f"{name}=({count}, {as_source(_as_spec(spec))})" for name, (count, spec) in self.views
        )
        return f"views({', '.join(named)})"

    def check(self) -> None:
        if not self.views:
            raise ValueError('name at least one, as in views(crops=(2, "inception_crop(224)")).')
        for name, view in self.views:
            if not isinstance(view, tuple) or len(view) != 2:
                raise TypeError(f"{name} must be (count, spec), not {arguments.short_repr(view)}.")
            arguments.integer(f"the count of {name}", view[0], 1, 1000)
        self.holds_steps()

    def holds_steps(self) -> tuple[Any, ...]:
        return tuple(step for each in self._pipelines for step in each.steps)

    def reads(self) -> Collection[str]:
        return ["image"]

    def writes(self) -> Collection[str] | None:
        inner = uses.joined(step.writes() for step in self.holds_steps())
        return None if inner != set() else [name for name, _ in self.views]

    def stands_for(self) -> tuple[Op, ...]:
        """A value range that ends a spec comes after the views, where it can wait for the batch."""
        views, tones = dict(self.views), list[Any]()
        for (name, (count, _)), each in zip(self.views, self._pipelines):
            *before, last = each.steps or [None]
            if _phase(last) == Phase.TONE and all(_phase(op) < Phase.TONE for op in before):
                views[name] = count, "|".join(map(str, before))
                tones.append(dataclasses.replace(last, key=name))  # type: ignore[type-var]
        return (Views(**views), *tones) if tones else (self,)

    def apply(self, example: Example, context: Context) -> Example:
        image = self.read(Decode(key="image").apply(example, context), "image")
        if self.may_move("image"):
            self._refuse_what_would_not_follow(example, image, context)
        context.scene = context.scene.with_roles({name: Image() for name, _ in self.views})
        size = LazyImage(image).size  # Checked once here, so that a view need not branch.
        context.require(tf.reduce_min(size) > 0, f'{self}: "image" is ', size, ", and so empty.")
        made = context.unless_failed(functools.partial(self._made, image, size))
        return {key: field for key, field in example.items() if key != "image"} | made

    @functools.cached_property
    def _pipelines(self) -> list[Pipeline]:
        return [_for_one_example(_as_spec(spec)) for _, (_, spec) in self.views]

    def _refuse_what_would_not_follow(self, example: Example, image: Any, context: Context) -> None:
        for key, role in context.roles_in(example).items():
            stays = isinstance(role, Image) or type(role) is Role
            if not stays and not uses.is_discarded(key, context.scene.later):
                raise ValueError(
                    f'{self} would leave "{key}" behind. Drop it, or declare it as '
                    "tfext.roles.Role() if it is to stay."
                )
        check_nothing_is_left_behind(self, example, tf.shape(image)[-3:-1], context)

    def _made(self, image: tf.Tensor, size: tf.Tensor, context: Context) -> Example:
        def view(steps: Pipeline, inner: Context, seed: tf.Tensor) -> Example:
            inner.seed, inner.draws = seed, 0
            inner.scene = inner.scene.replace(
                later=(), source_roles={}, given=frozenset(), measured=(image, size)
            )
            result = run(
                dataclasses.replace(steps, declaration=Declaration()), {"image": image}, inner
            )
            if not result["image"].shape[-3:-1].is_fully_defined():
                raise ValueError(f'{self}: "{steps}" must give one size, so that its views stack.')
            return result

        made: Example = {}
        for (name, (count, _)), steps in zip(self.views, self._pipelines):
            draws = tf.reshape(context.draw_words(2 * count), [count, 2])
            stacked = context.each(functools.partial(view, steps), draws)
            made |= {name if k == "image" else f"{name}_{k}": v for k, v in stacked.items()}
        return made


def _phase(step: Any) -> float:
    return step.phase if isinstance(step, FusingOp) and step.aim is None else math.inf


def _as_spec(spec: Any) -> str:
    return str(spec) if isinstance(spec, Op | Pipeline) else spec


def _for_one_example(spec: str) -> Pipeline:
    steps = pipeline(arguments.text("each spec", spec))
    if plan.batch_starts(steps.steps)[1] < len(steps.steps):
        raise ValueError(f'"{spec}" needs a batch, but would get one example.')
    return steps
