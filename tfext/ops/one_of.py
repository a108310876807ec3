"""A random choice among several specs."""

import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import tensorflow as tf

from tfext.common.argument_types import NotEmpty
from tfext.engine import fields, seeds, spec, value_ranges
from tfext.engine.checks import Status
from tfext.engine.collation import Pad, Stack
from tfext.engine.context import Context
from tfext.engine.fields import Example
from tfext.engine.op import CompositeOp, Op, as_source
from tfext.engine.pipeline import Pipeline
from tfext.engine.registry import built_in
from tfext.engine.running import run_steps
from tfext.engine.state import FieldInfo, TraceState
from tfext.engine.steps import check_order, split_for_batching

# The attributes of a FieldInfo that later steps act on, and so all branches must agree on.
_MUST_AGREE = {
    "role": "role",
    "layout": "layout",
    "object_fill": "padding",
    "min_visible": "min_visible",
}


class _Outcome(NamedTuple):
    """What one branch gives, as far as it is known without running the graph."""

    dtypes: dict[str, str]
    state: TraceState


@built_in
@dataclasses.dataclass(frozen=True, init=False)
class OneOf(CompositeOp):
    """Runs one of several specs, chosen at random for each example.

    Later steps cannot tell which spec has run. So all of them must produce the same fields, with
    the same dtypes, roles and value ranges.

    Args:
      *specs: The specs, which are all equally likely. An empty spec does nothing.

    Example:
      >>> import numpy as np
      >>> import tfext
      >>> pp = tfext.pipeline("one_of('gaussian_blur((0.1, 2))', 'grayscale|solarize', '')")
      >>> pp(np.zeros((32, 32, 3), np.uint8)).shape
      TensorShape([32, 32, 3])
    """

    specs: Annotated[tuple[str, ...], NotEmpty()]

    def __init__(self, *specs: str | Op | Pipeline) -> None:
        object.__setattr__(self, "specs", tuple(map(as_spec, specs)))
        self.__post_init__()

    def check(self) -> None:
        self.parts()

    def parts(self) -> tuple[Op, ...]:
        return tuple(op for branch in self._branches for op in branch)

    def apply(self, example: Example, context: Context) -> Example:
        return context.unless_failed(lambda inner: self._run_one(example, inner))

    def __str__(self) -> str:
        return f"one_of({', '.join(map(as_source, self.specs))})"

    @functools.cached_property
    def _branches(self) -> list[list[Op]]:
        return [parse_for_one_example(text) for text in self.specs]

    def _run_one(self, example: Example, context: Context) -> Example:
        word, seed = tf.split(context.draw_words(3), [1, 2])
        index = seeds.below(word[0], len(self.specs))
        outcomes: list[_Outcome] = []

        def run_branch(ops: Sequence[Op]) -> tuple[Example, Status]:
            inner = context.fork(seed=seed, draws=0)
            result = run_steps(ops, example, inner)
            dtypes = {key: field.dtype.name for key, field in fields.flatten(result)}
            outcomes.append(_Outcome(dtypes, inner.state))
            if dtypes != outcomes[0].dtypes:
                both = [outcomes[0].dtypes, dtypes]
                raise ValueError(f"{self}: each spec must give the same fields and types: {both}.")
            return result, inner.status()

        branches = [functools.partial(run_branch, ops) for ops in self._branches]
        if tf.executing_eagerly():
            result, _ = branches.pop(int(index))()  # This raises its failure or warns by itself.
            # A graph traces every branch. To be compared here too, the others have to run.
            for branch in branches:
                with (
                    contextlib.suppress(tf.errors.OpError),
                    warnings.catch_warnings(action="ignore"),
                ):
                    branch()
        else:
            result, status = tf.switch_case(index, branches)
            context.adopt(status)

        keys = dict.fromkeys([*result, *outcomes[0].dtypes])
        context.state = context.state.with_infos(
            {key: self._merge(key, [outcome.state[key] for outcome in outcomes]) for key in keys}
        )
        return result

    def _merge(self, key: str, infos: Sequence[FieldInfo]) -> FieldInfo:
        """Returns what holds for a field whichever branch has run. Raises if they disagree."""

        def disagreement(subject: str, one: object, other: object) -> ValueError:
            return ValueError(
                f'{self}: the branches disagree about the {subject} of "{key}": {one} in one, but '
                f"{other} in another. Move that step out of one_of, or end each spec with it."
            )

        first = infos[0]
        for info in infos[1:]:
            for attribute, subject in _MUST_AGREE.items():
                if getattr(info, attribute) != getattr(first, attribute):
                    raise disagreement(subject, getattr(first, attribute), getattr(info, attribute))

        spans = [info.value_span for info in infos if info.value_span is not None]
        if spans and value_ranges.differ(min(spans), max(spans)):
            raise disagreement("values", f"a span of {min(spans):g}", f"{max(spans):g}")
        rules = list(dict.fromkeys(info.collate for info in infos))
        if any(isinstance(rule, Pad) for rule in rules):  # Padding does no harm to the others.
            rules = [rule for rule in rules if not isinstance(rule, Stack)]
        if len(rules) > 1:
            raise disagreement("batching", *rules[:2])

        return first.replace(
            value_span=max(spans) if len(spans) == len(infos) else None,
            is_normalized=len(set(spans)) > 1 or any(info.is_normalized for info in infos),
            collate=rules[0],
            role_set_by_op=any(info.role_set_by_op for info in infos),
            is_input=any(info.is_input for info in infos),
            is_checked=any(info.is_checked for info in infos),
            is_clipped=all(info.is_clipped for info in infos),
            is_nonempty=all(info.is_nonempty for info in infos),
        )


def as_spec(steps: str | Op | Pipeline) -> str:
    """Lets an op or a pipeline stand where a spec is wanted."""
    return str(steps) if isinstance(steps, Op | Pipeline) else steps


def parse_for_one_example(text: str) -> list[Op]:
    """Parses a spec that is an argument of another op, and so never gets a batch."""
    ops = spec.parse(text)
    check_order(ops)
    if split_for_batching(ops).on_batches:
        raise ValueError(f'"{text}" needs a batch, but would get one example.')
    return ops
