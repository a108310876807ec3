"""What `load` does to each chunk, to each example, and to each batch."""

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from tfext import ops
from tfext.common import arguments
from tfext.engine import fields, plan
from tfext.engine.checks import Status, may_throw, raise_unless
from tfext.engine.context import Context, Partners
from tfext.engine.fields import Example
from tfext.engine.op import ClosingOp
from tfext.engine.pipeline import Pipeline, name_of, pipeline, run
from tfext.engine.roles import Image, Mask
from tfext.engine.seeds import SEED
from tfext.engine.state import TraceState
from tfext.loader import batching, guards
from tfext.loader.rows import Row
from tfext.sources.reading import ReadContext, require_finished
from tfext.sources.source import Source

_DRAWING_OPS = re.compile("Random|Rng|Multinomial|TruncatedNormal|SampleDistorted")


class Stage:
    """What is done to each example, up to its next meeting with others."""

    def __init__(self, make: Callable[[Any, Row, list[str]], tuple[Any, Row]]) -> None:
        self.hazards: list[str] = []  # Once it is traced: what may throw, and so needs a guard.
        self.make = tf.function(lambda given, row: make(given, row, self.hazards), autograph=False)


class Maker:
    """The last two attributes are known once its stages are traced.

    Attributes:
      first: The stage that takes what was read.
      after_joins: For each joining op, how many examples it takes, and the stage that it starts.
      is_idle: Whether it leaves rows as they are, and so need not be run.
      tail: The steps that wait for the batch.
    """

    is_idle: bool
    tail: Pipeline | None = None

    def __init__(
        self, source: Source, preprocess: Any, batched: bool, native: bool | None, in_runs: bool
    ) -> None:
        self.source, self.batched, self._may_use_c = source, batched, native is not False
        self._only_decodes = isinstance(preprocess, str) and preprocess == "decode"
        if isinstance(preprocess, str | ops.Op | list | tuple):
            preprocess = pipeline(preprocess)
        if preprocess is not None and not callable(preprocess):
            shown = arguments.short_repr(preprocess)
            raise TypeError(f"preprocess must be a spec, a function or None, not {shown}.")
        self.fills, self._closing = plan.batch_fills([preprocess]), list[ClosingOp]()
        self._joins: list[int] = []
        if batched and isinstance(preprocess, Pipeline):
            self._closing = [step for step in preprocess.steps if isinstance(step, ClosingOp)]
            others = plan.expanded(preprocess.steps[: len(preprocess.steps) - len(self._closing)])
            preprocess, self._joins = (
                dataclasses.replace(preprocess, steps=others),
                plan.join_places(others),
            )
        self._preprocess = preprocess
        # A program that asks for no kernel may hand its graph to a process that has none.
        is_stock = isinstance(preprocess, Pipeline) and not preprocess.native
        reads_natively = not is_stock if native is None else native
        self._reading = ReadContext(reads_natively, facts=source.facts, in_runs=in_runs)
        self._graphs: list[tf.Graph] = []  # Those that may hold the user's code.
        self.first = Stage(self._example)
        self.after_joins = [
            (preprocess.steps[place].count, Stage(functools.partial(self._joined, place)))
            for place in self._joins
        ]

    def read(self, row: Row, in_flight: int, skips: bool) -> tuple[Example, Row]:
        if may_throw(self.source):
            read = functools.partial(self._own_read, in_flight=in_flight)
            return guards.chunk(read, row, self.source, skips)
        reading = self._reading.fork(in_flight=in_flight)
        return self.source.read(row.record, reading), row.after(reading)

    def batch(self, batch: Any, row: Row, has_fillers: bool) -> tuple[Any, Row]:
        batch, row = batching.unpadded(batch, row, self.fills, self.source)
        if has_fillers:
            batch, row = batching.chosen((batch, row), row.valid)
        if self.tail is None:
            return batch, row
        self._graphs.append(tf.compat.v1.get_default_graph())
        wanted = row.valid & row.ok
        context = Context(self._may_use_c, True, seed=row.seed, wanted=wanted, scene=self._scene)
        return run(self.tail, batch, context, is_start=False), row.after(context)

    def closed(self, batch: Any, valid: tf.Tensor | None, row: Row) -> Any:
        """After the ops that end the pipeline. Once examples are skipped, `row` may have more."""
        for op in self._closing:
            records = row.record[row.ok] if valid is None else row.record
            counted = tf.ones_like(records, tf.bool) if valid is None else valid
            batch = op.close(batch, counted, functools.partial(self.source.name, records))
        return batch

    def with_mixed_target(self, keys: Any, as_supervised: Any) -> Any:
        """Mixed images go with the mixed labels, which stand in for the source's own."""
        steps = self._preprocess.steps if keys and isinstance(self._preprocess, Pipeline) else ()
        for mixup in (step for step in steps if isinstance(step, ops.Mixup)):
            made_from = [
                s.key for s in steps if isinstance(s, ops.Onehot) and s.key_result == mixup.key
            ]
            if as_supervised is True and keys[1] in made_from:
                keys = keys[0], mixup.key, *keys[2:]
            if mixup.key not in tf.nest.flatten(keys[1]) and keys[1] != keys[0]:
                raise ValueError(
                    f'{mixup} mixes "{mixup.key}", and not the target {keys[1]!r}. Give '
                    f"as_supervised={(keys[0], mixup.key)}."
                )
        return keys

    def stateful_draw(self) -> str | None:
        """A random op in the user's code that no seed governs."""
        graphs = [graph.as_graph_def() for graph in self._graphs]
        bodies = [g.node for g in graphs] + [f.node_def for g in graphs for f in g.library.function]
        names = sorted({node.op for body in bodies for node in body})
        return next((op for op in names if _DRAWING_OPS.search(op) and "Stateless" not in op), None)

    def _own_read(self, records: tf.Tensor, in_flight: int) -> tuple[Example, Status]:
        self._graphs.append(tf.compat.v1.get_default_graph())
        reading = self._reading.fork(in_flight=in_flight)
        reading.require(records >= 0, "")  # So that the verdict has a row for each.
        stored = self.source.read(records, reading)
        leaves = tf.nest.flatten(stored)
        rule = f"{type(self.source).__name__}.read must give a dict of tensors with a row a record"
        if not isinstance(stored, dict) or not all(
            tf.is_tensor(x) and x.shape.rank != 0 for x in leaves
        ):
            raise TypeError(f"{rule}, not {stored!r:.300}.")
        lengths = tf.stack([tf.cast(tf.shape(leaf)[0], tf.int32) for leaf in leaves])
        raise_unless(tf.reduce_all(lengths == tf.size(records)), lambda: f"{rule}.")
        return stored, reading.status()

    def _context(self, row: Row, scene: TraceState, hazards: list[str]) -> Context:
        context = Context(self._may_use_c, hazards=hazards, seed=row.seed, scene=scene)
        context.visit = row.record, row.epoch
        context.name = lambda: self.source.name(row.record[None])[0]
        context.adopt(Status(row.ok, row.message))
        return context

    def _example(self, stored: Example, row: Row, hazards: list[str]) -> tuple[Any, Row]:
        source, scene = (
            self.source,
            TraceState(self.source.roles, encoded_images=self.source.facts.encoded_images),
        )
        context = self._context(row, scene, hazards)
        example, adopted, context.native = stored, len(context.conditions), self._reading.native
        if type(source).example is not Source.example:
            example = context.unless_failed(lambda inner: source.example(dict(stored), inner))
            if may_throw(source) and not fields.is_same(example, stored):
                context.note_foreign(f"{type(source).__name__}.example")
        require_finished(example, source)
        context.native, context.scene = self._may_use_c, scene.replace(given=frozenset(example))
        example = self._preprocessed(example, context)
        example, row = self._handed_on(example, row, context, is_last=not self._joins)
        self.is_idle = fields.is_same(example, stored) and not hazards
        self.is_idle &= len(context.conditions) == adopted and not self._joins
        self.is_idle &= all(map(batching.is_static, tf.nest.flatten(example))) or not self.batched
        return example, row

    def _joined(self, place: int, met: Any, row: Row, hazards: list[str]) -> tuple[Any, Row]:
        (own, *others), is_alone = met
        context = self._context(row, self._scene, hazards)
        context.company = Partners(self._preprocess.steps[place], others, is_alone)
        example = context.unless_failed(functools.partial(self._from_step, place, own))
        return self._handed_on(example, row, context, is_last=place == self._joins[-1])

    def _handed_on(
        self, example: Any, row: Row, context: Context, is_last: bool
    ) -> tuple[Any, Row]:
        for op in self._closing if is_last else ():
            example = op.prepare(example, context)
        self._scene = context.scene.replace(later=())
        self._graphs += [tf.compat.v1.get_default_graph()] * bool(context.hazards)
        shapes = batching.varying_shapes(example) if self.batched and is_last else ()
        seed, verdict = context.next_seed(), context.status()
        return example, Row(row.record, row.epoch, seed, row.valid, *verdict, shapes)

    def _preprocessed(self, example: Example, context: Context) -> Any:
        steps = self._preprocess
        has_pictures = context.roles_in(example, Image | Mask) or context.scene.encoded_images
        if steps is None or (self._only_decodes and not has_pictures):
            return example
        if isinstance(steps, Pipeline):
            return (
                self._from_step(0, example, context)
                if self.batched
                else run(steps, example, context)
            )
        context.note_foreign(name_of(steps))
        result = context.unless_failed(lambda inner: inner.call(steps, example))
        if isinstance(result, Mapping):
            return {key: value for key, value in result.items() if key != SEED}
        return tuple(result) if isinstance(result, list) else result

    def _from_step(self, start: int, example: Example, context: Context) -> Example:
        """Up to the next join, or else to the steps that wait for the batch."""
        steps = self._preprocess.steps

        def ran(start: int, stop: int) -> Example:
            scene = {"later": steps[stop:], "declaration": self._preprocess.declaration}
            context.scene = context.scene.replace(**scene)
            part = dataclasses.replace(self._preprocess, steps=steps[start:stop])
            return run(part, example, context, is_start=not start and not context.company)

        for join in (place for place in self._joins if place > start or not context.company):
            return steps[join].prepare(ran(start, join), context)
        can, must = plan.batch_starts(steps)
        if self._closing and must < len(steps):
            raise ValueError(f"{self._closing[0]} cannot follow {steps[must]}.")
        example = ran(start, can := must if self._closing else can)
        if can < must and not all(map(batching.is_static, tf.nest.flatten(example))):
            example, can = ran(can, must), must  # They may drop or reshape what cannot be batched.
        self.tail = (
            dataclasses.replace(self._preprocess, steps=steps[can:]) if steps[can:] else None
        )
        return example
