"""Reads a chunk whose records belong to several sources.

Each source reads its own records, and only if it has any. Their rows are then put back in the
chunk's order. Sources whose rows have the same form share one slot of the result, so a row does
not grow with the number of sources. In the other slots, a row holds a filler.
"""

import collections
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeVar

import tensorflow as tf

from tfext.common.datasets import zeros_for
from tfext.engine import fields
from tfext.engine.checks import Checks, Status
from tfext.engine.fields import Example
from tfext.sources.reading import ReadContext, unfinished
from tfext.sources.source import Source

Result = TypeVar("Result")


class _SourceRows(NamedTuple):
    """What one source read of a chunk. Every tensor has a row for each of its records."""

    positions: tf.Tensor  # In the chunk.
    rows: Example
    failed: tf.Tensor
    messages: tf.Tensor


class MultiReader:
    """Gives `name`, `read` and `example` for records that are numbered within several sources.

    A record's choice is the position of its source in `sources`, as an int32.
    """

    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources = sources

    def name(self, choices: tf.Tensor, records: tf.Tensor) -> tf.Tensor:
        if len(self._sources) == 1:
            return self._sources[0].name(records)
        positions = self._positions_by_source(choices)
        names = [
            source.name(tf.gather(records, source_positions))
            for source, source_positions in zip(self._sources, positions)
        ]
        return tf.ensure_shape(tf.dynamic_stitch(positions, names), records.shape)

    def read(self, choices: tf.Tensor, records: tf.Tensor, context: ReadContext) -> Example:
        """Returns the slots, under unfinished keys that `example` understands."""
        if len(self._sources) == 1:
            return {_slot_key([0]): self._sources[0].read(records, context)}
        results = [
            _read_if_present(source, positions, records, context)
            for source, positions in zip(self._sources, self._positions_by_source(choices))
        ]
        members_by_form = collections.defaultdict(list)
        for choice, result in enumerate(results):
            members_by_form[_row_form(result.rows) or choice].append(choice)

        slots = {}
        for members in members_by_form.values():
            slot = _in_chunk_order([results[choice] for choice in members], tf.size(records))
            slots[_slot_key(members)] = slot.rows
            context.adopt(Status(~slot.failed, slot.messages))
        return slots

    def example(
        self,
        choice: tf.Tensor,
        row: Example,
        context: Checks,
        finish: Callable[[Source, Example, Checks], Example],
    ) -> Example:
        """Returns `finish(source, its row, context)` for the source that `choice` selects."""
        rows = {member: slot for key, slot in row.items() for member in _slot_members(key)}
        if len(self._sources) == 1:
            return finish(self._sources[0], rows[0], context)

        def branch(member: int) -> tuple[Example, Status]:
            inner = context.fork()
            return finish(self._sources[member], dict(rows[member]), inner), inner.status()

        example, status = _switch(choice, [functools.partial(branch, m) for m in sorted(rows)])
        context.adopt(status)
        return example

    def _positions_by_source(self, choices: tf.Tensor) -> list[tf.Tensor]:
        return tf.dynamic_partition(tf.range(tf.size(choices)), choices, len(self._sources))


def _slot_key(members: Sequence[int]) -> str:
    """Returns a slot's key. It lists the slot's sources, since `example` gets only the row."""
    return unfinished(",".join(map(str, members)))


def _slot_members(key: str) -> list[int]:
    return [int(member) for member in key.removesuffix(unfinished("")).split(",")]


def _read_if_present(
    source: Source, positions: tf.Tensor, records: tf.Tensor, context: ReadContext
) -> _SourceRows:
    """Reads the records at `positions`. Without any, gives one filler row past the chunk's end."""
    specs = []

    def read() -> _SourceRows:
        inner = context.fork()
        rows = source.read(tf.gather(records, positions), inner)
        ok, messages = (tf.broadcast_to(part, tf.shape(positions)) for part in inner.status())
        result = _SourceRows(positions, rows, ~ok, messages)
        specs.append(tf.nest.map_structure(tf.type_spec_from_value, result))
        return result

    def filler() -> _SourceRows:
        # Branches are traced in order, so `read` has shown its specs by now.
        return tf.nest.map_structure(zeros_for, specs[-1])._replace(
            positions=tf.size(records)[None]
        )

    return _switch(tf.cast(tf.size(positions) == 0, tf.int32), [read, filler])


def _row_form(rows: Example) -> Hashable | None:
    """Returns a value that is equal for rows that can be concatenated, or None if none can."""
    form = []
    for key, field in fields.flatten(rows):
        for leaf in tf.nest.flatten(field):
            is_ragged = isinstance(leaf, tf.RaggedTensor)
            if is_ragged and (leaf.ragged_rank > 1 or leaf.uniform_row_length is not None):
                return None
            inner_shape = leaf.shape[2:] if is_ragged else leaf.shape[1:]
            if not inner_shape.is_fully_defined():
                return None
            form.append((key, is_ragged, leaf.dtype, tuple(inner_shape)))
    return str(tf.nest.map_structure(lambda _: None, rows)), tuple(form)


def _in_chunk_order(results: Sequence[_SourceRows], chunk_size: tf.Tensor) -> _SourceRows:
    """Returns a row for every position of the chunk. Those that no result has get a filler."""
    joined = results[0]
    if len(results) > 1:
        joined = tf.nest.map_structure(lambda *parts: tf.concat(parts, axis=0), *results)
    # For each position: which joined row belongs there, counted from 1, or 0 for none.
    numbers = tf.range(tf.size(joined.positions)) + 1
    row_numbers = tf.scatter_nd(joined.positions[:, None], numbers, [chunk_size + 1])[:-1]

    def reorder(rows: tf.Tensor | tf.RaggedTensor) -> tf.Tensor | tf.RaggedTensor:
        if isinstance(rows, tf.RaggedTensor):  # Any row will do as a filler.
            return tf.gather(rows, tf.maximum(row_numbers - 1, 0))
        return tf.gather(tf.concat([tf.zeros_like(rows[:1]), rows], axis=0), row_numbers)

    return tf.nest.map_structure(reorder, joined)


def _switch(choice: tf.Tensor, branches: Sequence[Callable[[], Result]]) -> Result:
    """`tf.switch_case`, in a form that spends no time on the branches that are not taken.

    TensorFlow normally inlines every branch, and visits each of their nodes to mark it as dead.
    It keeps them as functions in a graph that is meant for its single-threaded executor.
    """

    def with_default_executor(branch: Callable[[], Result]) -> Result:
        with tf.experimental.function_executor_type(""):
            return branch()

    with tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR"):
        return tf.switch_case(
            choice, [functools.partial(with_default_executor, branch) for branch in branches]
        )
