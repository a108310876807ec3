"""Works out, once, what `load` does to each example and to each batch.

Some of that only shows when the steps are traced: whether any code in them may raise, whether the
examples have one shape, and what the ops record about each field. So `make_plan` traces each stage
here, in order, and returns it all as a frozen `Plan`. The chain only calls the traced functions.

For "decode|resize(640)|mosaic(1280)|flip_lr|pad_objects(50)|value_range" with a batch size:

    stages[0]     the source's `example`, then decode|resize(640)
    stages[1]     mosaic(1280)|flip_lr|pad_objects(50), on an example and its three partners
    collate       Stack, for every field
    batch_stage   value_range

For "decode|inception_crop(224)|value_range", no step needs an example's pixels:

    stages[0]     reads the file's header, and draws the crop
    batch_stage   decodes, resizes and normalizes each image, straight into the batch
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import tensorflow as tf

from tfext.common import arguments, tf_internals
from tfext.common.datasets import Specs, Tensors
from tfext.engine import fields
from tfext.engine.checks import Status, may_throw
from tfext.engine.collation import Collate
from tfext.engine.context import Context, Partners
from tfext.engine.deferring import render_uneven_lists, run_deferring
from tfext.engine.fields import Example
from tfext.engine.image_lists import refuse_lists, with_lists
from tfext.engine.joining import JoiningOp
from tfext.engine.op import Op
from tfext.engine.pipeline import Pipeline, Steps, pipeline
from tfext.engine.running import enter, name_of, run_steps
from tfext.engine.seeds import SEED
from tfext.engine.standalone import call_function
from tfext.engine.state import FieldInfo, TraceState
from tfext.engine.steps import Step, expand, split_for_batching
from tfext.kernels.batch import Recipe
from tfext.kernels.library import codecs
from tfext.loader import batching, partners, rendering
from tfext.loader.rows import Row
from tfext.sources.reading import require_finished
from tfext.sources.source import Source, deferring_example

# A pipeline, or a function of the user's that may return any structure, or None for no work.
Preprocess: TypeAlias = Pipeline | Callable[[Example], Tensors] | None


@dataclasses.dataclass(frozen=True)
class Stage:
    """A traced function from (input, row) to (output, row).

    Attributes:
      function: It passes a failed example on, and marks one that fails in it.
      hazards: The messages for code in it that may raise. If there are any, it needs a guard.
      num_examples: For a stage that starts with a join, how many examples its input has.
    """

    function: tf.types.experimental.ConcreteFunction
    hazards: tuple[str, ...]
    num_examples: int | None = None

    def __call__(self, value: Tensors, row: Row) -> tuple[Tensors, Row]:
        return self.function(value, row)

    @property
    def output_spec(self) -> tuple[Example, Row]:
        """The structure of its result, with a spec in place of each tensor."""
        return tf.nest.map_structure(tf.type_spec_from_value, self.function.structured_outputs)


@dataclasses.dataclass(frozen=True)
class Plan:
    """What `load` does between reading and dealing with errors.

    Attributes:
      stages: The work on each example, cut before each joining op. Empty if there is none at all.
      collate: The rule by which each field is batched.
      batch_stage: The work on each stacked batch, if there is any: it renders deferred images,
        collates, and runs the last steps.
      fields: What is known about each field of the output.
    """

    stages: tuple[Stage, ...]
    collate: Mapping[str, Collate]
    batch_stage: Stage | None
    fields: Mapping[str, FieldInfo]

    @property
    def output_rules(self) -> dict[str, Collate]:
        """`collate` by the keys of the output, which the batch stage may have renamed."""
        return {key: info.batch_rule for key, info in self.fields.items()}


def as_preprocess(preprocess: Steps | None) -> Preprocess:
    """Checks that argument of `load`, and makes a pipeline of a spec, an op or a list."""
    if isinstance(preprocess, str | Op | list | tuple):
        return pipeline(preprocess)
    if preprocess is None or callable(preprocess):
        return preprocess
    given = arguments.short_repr(preprocess)
    raise TypeError(f"preprocess must be a spec, a function or None, not {given}.")


def make_plan(
    source: Source,
    preprocess: Preprocess,
    chunk_spec: tuple[Specs, Row],
    *,
    batched: bool,
    native: bool = True,
    source_native: bool = True,
    render_calls: int = 1,
) -> Plan:
    """Traces all the work on the records of `source`.

    Args:
      source: Its `example` starts the first stage.
      preprocess: What follows that.
      chunk_spec: The spec of the (stored fields, rows) that are read.
      batched: Whether the examples are going to be batched.
      native: Whether `preprocess` may use tfext's C kernels.
      source_native: Whether the source may.
      render_calls: How many threads may share the rendering of one batch.
    """
    if isinstance(preprocess, Pipeline):
        native = native and preprocess.native
    tracer = _Tracer(source, preprocess, batched, native, source_native)
    first, *others = _cut_at_joins(preprocess, batched)

    record_spec = _as_arguments(tf_internals.unbatched_spec(chunk_spec))
    stage, findings = _trace(functools.partial(tracer.first_stage, first), record_spec)
    stages = [] if findings.is_identity else [stage]
    for segment in others:
        count = segment.join.count
        example_spec, row_spec = stage.output_spec
        input_spec = partners.spec_with_partners(example_spec, count), row_spec
        work = functools.partial(tracer.joining_stage, segment, findings.state)
        stage, findings = _trace(work, input_spec, num_examples=count)
        stages.append(stage)

    example_spec, row_spec = stage.output_spec
    collate = {key: i.batch_rule for key, i in _infos_of(example_spec, findings.state).items()}
    batch_stage = None
    if findings.batch_steps or findings.recipes or findings.needs_collating:
        batch_spec = tf_internals.batched_spec((example_spec, row_spec))
        work = functools.partial(tracer.batch_stage, findings, collate, render_calls)
        batch_stage, findings = _trace(work, batch_spec)
    output_spec, _ = (batch_stage or stage).output_spec
    return Plan(tuple(stages), collate, batch_stage, _infos_of(output_spec, findings.state))


class _Segment(NamedTuple):
    """The steps of one stage, and all those after them."""

    steps: tuple[Step, ...]
    later_steps: tuple[Step, ...]  # Empty, or starting with the next joining op.

    @property
    def join(self) -> JoiningOp:
        """The op that starts every segment but the first."""
        assert isinstance(self.steps[0], JoiningOp)
        return self.steps[0]


class _Findings(NamedTuple):
    """What tracing a stage has shown, beside its tensors."""

    state: TraceState
    hazards: Sequence[str]
    batch_steps: tuple[Step, ...] = ()  # The last steps of the pipeline, left for the batch.
    recipes: Mapping[str, Recipe] = {}  # Of the images that are left for the batch.
    needs_collating: bool = False  # Whether stacking the examples is not enough.
    is_identity: bool = False  # Whether it changes nothing, and so need not be run.


_Traced: TypeAlias = tuple[tuple[Tensors, Row], _Findings]


@dataclasses.dataclass(frozen=True)
class _Tracer:
    """The three kinds of stage. Each method is the body of a function that is traced once."""

    source: Source
    preprocess: Preprocess
    batched: bool
    native: bool
    source_native: bool

    def first_stage(self, segment: _Segment, stored: Example, row: Row) -> _Traced:
        """Makes an example of a stored record, and runs the steps up to the first join."""
        roles, encoded_images = self.source.roles, self.source.facts.encoded_images
        context = self._context(row, TraceState.at_start({}, roles, encoded_images))
        inherited_conditions = context.num_conditions

        context.native = self.source_native
        example = self._finish_record(stored, self._defers(segment), context)
        context.native = self.native
        context.state = TraceState.at_start(example, roles, encoded_images)

        output: Tensors = example
        batch_steps: tuple[Step, ...] = ()
        if isinstance(self.preprocess, Pipeline):
            example = enter(self.preprocess, example, context)
            output, batch_steps = self._run_segment(segment, example, context)
        elif self.preprocess is not None:
            output = _run_function(self.preprocess, example, context)
        else:
            output = with_lists(example, context)

        has_work = context.hazards or context.num_conditions > inherited_conditions
        needs_shapes = self.batched and not batching.has_static_shapes(output)
        changes_nothing = fields.is_same(output, stored) and not has_work
        is_identity = changes_nothing and not needs_shapes and not segment.later_steps
        outputs, findings = self._end_stage(output, row, batch_steps, segment, context)
        return outputs, findings._replace(is_identity=is_identity)

    def joining_stage(
        self, segment: _Segment, state: TraceState, gathered: partners.WithPartners, row: Row
    ) -> _Traced:
        """Joins an example with its partners, and runs the steps up to the next join."""
        example, *others = gathered.examples
        context = self._context(row, state)
        context.partners = Partners(segment.join, others, gathered.is_alone)
        output, batch_steps = context.unless_failed(
            lambda inner: self._run_segment(segment, example, inner)
        )
        return self._end_stage(output, row, batch_steps, segment, context)

    def batch_stage(
        self, found: _Findings, rules: batching.Rules, render_calls: int, batch: Example, rows: Row
    ) -> _Traced:
        """Renders and collates a stacked batch, and runs the last steps on it."""
        context = Context(
            self.native, batched=True, seed=rows.seed, state=found.state, valid_before=rows.valid
        )
        if found.recipes:
            context.adopt(Status(rows.ok, rows.message))  # So that no failed row is rendered.
            batch = rendering.restore_recipes(batch, found.recipes, render_calls)
        if found.needs_collating:
            # The images come first, as a row whose file is damaged must not widen any field.
            batch, shapes = rendering.render_images(batch, rules, context)
            rendered_rows = rows._replace(ok=rows.ok & context.ok)
            batch, _ = batching.collate(batch, rendered_rows, rules, self.source, shapes)
        # Images that are still deferred take on a value range or layout from these steps.
        batch = run_deferring(found.batch_steps, batch, context)
        batch, _ = rendering.render_images(batch, {}, context)
        rows = rows._replace(shapes=()).with_problems_of(context)
        return (batch, rows), _Findings(context.state, context.hazards)

    def _defers(self, segment: _Segment) -> bool:
        """Whether a segment's images may wait for their batch. Those of a partner may not."""
        is_last = self.batched and not segment.later_steps
        return is_last and isinstance(self.preprocess, Pipeline) and bool(codecs(self.native))

    def _context(self, row: Row, state: TraceState) -> Context:
        context = Context(
            self.native,
            in_loader=True,
            name=lambda: self.source.name(row.record[None])[0],
            seed=row.seed,
            state=state,
            record=row.record,
            epoch=row.epoch,
            will_be_batched=self.batched,
        )
        context.adopt(Status(row.ok, row.message))
        return context

    def _finish_record(self, stored: Example, defers: bool, context: Context) -> Example:
        source, example = self.source, stored
        finish = deferring_example(source) if defers else source.example
        if type(source).example is not Source.example:
            example = context.unless_failed(lambda inner: finish(dict(stored), inner))
            if may_throw(source) and not fields.is_same(example, stored):
                context.expect_errors_from(f"{type(source).__name__}.example")
        require_finished(example, source)
        return example

    def _run_segment(
        self, segment: _Segment, example: Example, context: Context
    ) -> tuple[Example, tuple[Step, ...]]:
        """Returns the example, and those steps of the segment that are left for the batch."""
        if not self.batched:
            return run_steps(segment.steps, example, context), ()
        if segment.later_steps:
            context.later_steps = segment.later_steps
            example = run_steps(segment.steps, example, context)
            next_join = segment.later_steps[0]
            assert isinstance(next_join, JoiningOp)
            refuse_lists(next_join, example, context.state)
            return next_join.check_partner(example, context), ()

        on_examples, either, on_batches = split_for_batching(segment.steps)
        run = run_deferring if self._defers(segment) else run_steps
        context.later_steps = either + on_batches
        example = run(on_examples, example, context)
        if batching.has_static_shapes(example) and not _is_reshaped_by_collation(
            example, context.state
        ):
            return example, either + on_batches
        # These may yet drop or reshape the fields that could not be stacked as they are.
        context.later_steps = on_batches
        example = render_uneven_lists(run(either, example, context), context)
        if on_batches:
            refuse_lists(on_batches[0], example, context.state)
        if on_batches and _is_reshaped_by_collation(example, context.state):
            raise ValueError(f"{on_batches[0]} needs a dense row for each example, in every field.")
        return example, on_batches

    def _end_stage(
        self,
        output: Tensors,
        row: Row,
        batch_steps: tuple[Step, ...],
        segment: _Segment,
        context: Context,
    ) -> _Traced:
        """Returns what a stage on examples gives, with the row that goes on beside it."""
        ok, message = context.status()
        row = row._replace(seed=context.next_seed(), ok=ok, message=message)
        if not self.batched or segment.later_steps:
            return (output, row), _Findings(context.state, context.hazards)
        output, recipes = rendering.take_recipes(output)
        row = row._replace(shapes=batching.varying_shapes(output))
        images_vary = not all(recipe.output_shape.is_fully_defined() for recipe in recipes.values())
        needs_collating = (
            bool(row.shapes) or images_vary or _is_reshaped_by_collation(output, context.state)
        )
        findings = _Findings(context.state, context.hazards, batch_steps, recipes, needs_collating)
        return (output, row), findings


def _trace(
    work: Callable[[Tensors, Row], _Traced],
    input_spec: Specs,
    num_examples: int | None = None,
) -> tuple[Stage, _Findings]:
    """Traces `work`. A traced function can return only tensors, so its findings come separately."""
    found = []

    def stage(value: Tensors, row: Row) -> tuple[Tensors, Row]:
        outputs, findings = work(value, row)
        found.append(findings)
        return outputs

    function = tf.function(stage, autograph=False).get_concrete_function(*input_spec)
    return Stage(function, tuple(dict.fromkeys(found[-1].hazards)), num_examples), found[-1]


def _cut_at_joins(preprocess: Preprocess, batched: bool) -> list[_Segment]:
    """Returns at least one segment. Without batches there are no partners, and a join says so."""
    steps = expand(preprocess.steps) if isinstance(preprocess, Pipeline) else ()
    joins = [index for index, step in enumerate(steps) if batched and isinstance(step, JoiningOp)]
    starts, ends = [0, *joins], [*joins, len(steps)]
    return [_Segment(steps[start:end], steps[end:]) for start, end in zip(starts, ends)]


def _run_function(function: Step, example: Example, context: Context) -> Tensors:
    """Runs a function that is all of `preprocess`, and so may return what `Dataset.map` allows."""
    context.expect_errors_from(name_of(function))
    result = context.unless_failed(lambda inner: call_function(function, example, inner))
    if isinstance(result, Mapping):
        return {key: value for key, value in result.items() if key != SEED}
    return tuple(result) if isinstance(result, list) else result


def _infos_of(output: Specs | Tensors, state: TraceState) -> dict[str, FieldInfo]:
    if not isinstance(output, Mapping):
        return {}
    return {key: state[key] for key, _ in fields.flatten(output)}


def _is_reshaped_by_collation(example: Tensors, state: TraceState) -> bool:
    return any(info.batch_rule.changes_fixed_shapes for info in _infos_of(example, state).values())


def _as_arguments(specs: Specs) -> Specs:
    """One row of a ragged tensor with one ragged axis has a ragged spec, but arrives dense."""

    def as_argument(spec: tf.TypeSpec) -> tf.TypeSpec:
        is_dense = isinstance(spec, tf.RaggedTensorSpec) and spec.ragged_rank == 0
        return tf.TensorSpec(spec.shape, spec.dtype) if is_dense else spec

    return tf.nest.map_structure(as_argument, specs)
