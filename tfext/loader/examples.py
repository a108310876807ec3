"""What `load` does to each example before batching, and to each batch after it."""

import dataclasses
import re
import warnings
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfext import ops
from tfext.common import arguments
from tfext.engine import plan
from tfext.engine.checks import Verdict, may_throw
from tfext.engine.context import Context
from tfext.engine.fields import Example
from tfext.engine.pipeline import Pipeline, name_of, pipeline, run
from tfext.engine.roles import Image, Mask
from tfext.engine.seeds import SEED
from tfext.loader import batching
from tfext.loader.rows import Row
from tfext.sources.source import Source

_DRAWING_OPS = re.compile("Random|Rng|Multinomial|TruncatedNormal|SampleDistorted")


class Maker:
    """Turns a source's rows into examples. The attributes are known once `example` is traced.

    Attributes:
      context: The one that it was traced in, with what may throw.
      is_idle: Whether it leaves rows as they are, and so need not be run.
      tail: The steps that wait for the batch.
    """

    context: Context
    is_idle: bool
    tail: Pipeline | None = None

    def __init__(self, source: Source, preprocess: Any, batched: bool, native: bool | None) -> None:
        self._source, self._batched, self._may_use_c = source, batched, native is not False
        self._only_decodes = isinstance(preprocess, str) and preprocess == "decode"
        if isinstance(preprocess, str | ops.Op | list | tuple):
            preprocess = pipeline(preprocess)
        if preprocess is not None and not callable(preprocess):
            shown = arguments.shown(preprocess)
            raise TypeError(f"preprocess must be a spec, a function or None, not {shown}.")
        self._preprocess = preprocess
        # A program that asks for no kernel may hand its graph to a process that has none.
        is_native = isinstance(preprocess, Pipeline) and preprocess.native
        self.reads_natively = is_native if native is None else native
        self.example = tf.function(self._example, autograph=False)

    def batch(self, batch: Any, row: Row) -> tuple[Any, Row]:
        batch, row = batching.unpadded(batch, row, self.context.batch_fills, self._source)
        if self.tail is None:
            return batch, row
        context = self._context(row, self._may_use_c)
        context.batched, context.wanted = True, row.valid & row.sound
        context.added_roles = dict(self.context.added_roles)
        return run(self.tail, batch, context, is_start=False), row.after(context)

    def warn_of_stateful_draws(self) -> None:
        graph = self._graph.as_graph_def()
        nodes = [*graph.node, *(node for f in graph.library.function for node in f.node_def)]
        for op in sorted({node.op for node in nodes}):
            if _DRAWING_OPS.search(op) and not op.startswith("Stateless"):
                return warnings.warn(
                    f"{', '.join(self.context.foreign)} has a stateful random op ({op}), which "
                    "neither seed nor start_step governs, so a resumed run will differ. Use "
                    f'tf.random.stateless_* with example["{SEED}"].',
                    stacklevel=1,
                )

    def _example(self, stored: Example, row: Row) -> tuple[Any, Row]:
        self._graph = tf.compat.v1.get_default_graph()
        source, context = self._source, self._context(row, self.reads_natively)
        context.name = lambda: source.name(row.record[None])[0]
        context.adopt(Verdict(row.sound, row.note))
        example = stored
        if source.finishes_rows:
            context.foreign += [f"{type(source).__name__}.example"] * may_throw(source)
            example = context.unless_failed(lambda inner: source.example(stored, inner))
        context.native, context.given = self._may_use_c, frozenset(example)
        example = self._preprocessed(example, context)

        self.context = context
        self.is_idle = _same(example, stored) and not (context.foreign or context.hazards)
        shapes = batching.varying_shapes(example) if self._batched else ()
        return example, Row(row.record, context.next_seed(), row.valid, *context.verdict(), shapes)

    def _context(self, row: Row, native: bool) -> Context:
        source = self._source
        return Context(
            native, seed=row.seed, source_roles=source.roles, pictures=source.picture_specs
        )

    def _preprocessed(self, example: Example, context: Context) -> Any:
        steps = self._preprocess
        has_pictures = context.roles_in(example, Image | Mask) or context.pictures
        if steps is None or (self._only_decodes and not has_pictures):
            return example
        if not isinstance(steps, Pipeline):
            context.foreign.append(name_of(steps))
            result = context.unless_failed(lambda inner: inner.call(steps, example))
            if isinstance(result, Mapping):
                return {key: value for key, value in result.items() if key != SEED}
            return tuple(result) if isinstance(result, list) else result

        def part(start: int, stop: int | None = None) -> Pipeline:
            return dataclasses.replace(steps, steps=steps.steps[start:stop])

        can, must = plan.batch_starts(steps.steps)
        if not self._batched:
            return run(steps, example, context)
        context.later = steps.steps[can:]
        example = run(part(0, can), example, context)
        if not all(map(batching.is_static, tf.nest.flatten(example))):
            # They may drop or reshape what cannot be batched.
            context.later = steps.steps[must:]
            example, can = run(part(can, must), example, context, is_start=False), must
        self.tail = part(can) if can < len(steps.steps) else None
        return example


def _same(example: Any, stored: Example) -> bool:
    if not isinstance(example, Mapping) or example.keys() != stored.keys():
        return False
    return all(example[key] is field and batching.is_static(field) for key, field in stored.items())
