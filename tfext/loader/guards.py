"""Finds the record on which some code has raised, although a graph has no try and catch.

tfext's own code reports a problem as a value. A user's function, or one of TensorFlow's decoders,
raises instead, and the error does not say which record it was. A guard runs such code under
`ignore_errors`, and finds the gap that a failed element leaves. It fills the gap with zeros and a
failed row, and the record then has a problem like any other.

The error's own message is lost that way. So if it is the user's, and is not to be skipped, the
guard logs the record's name and runs the code on it again, unguarded.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager

import tensorflow as tf

from tfext.common import datasets, tf_internals
from tfext.common.datasets import Dataset, Tensors
from tfext.engine.checks import USER_CODE_RAISED, Status, join
from tfext.engine.fields import Example
from tfext.loader.errors import log
from tfext.loader.plan import Stage
from tfext.loader.rows import Row
from tfext.sources.source import Source

# A guard has a cost for each use, so one serves a group of examples. It holds all their results.
_GROUP_BYTES = 2**20
_MAX_GROUP_SIZE = 256


def read_guarded(
    read: Callable[[tf.Tensor], tuple[Example, Status]], rows: Row, source: Source, skips: bool
) -> tuple[Example, Row]:
    """Returns a chunk's fields and rows, where `read(records)` may raise."""
    read = tf.function(read, [tf.TensorSpec([None], tf.int64)], autograph=False)
    result, survived = datasets.try_rows(read, rows.record)
    if not skips:

        def raise_again() -> tuple[Example, Status]:
            with _after_logging(source, rows.record[tf.argmax(~survived)]):
                return read(rows.record)

        result = tf.cond(tf.reduce_all(survived), lambda: result, raise_again)
        survived = tf.ones_like(survived)  # If it does not raise the second time, all is well.
    stored, (ok, message) = result
    message = tf.where(survived, message, f"{type(source).__name__}.read {USER_CODE_RAISED}.")
    return stored, rows._replace(ok=rows.ok & survived & ok, message=message)


def map_guarded(
    inputs: Dataset, stage: Stage, source: Source, skips: bool, workers: int
) -> Dataset:
    """Returns `inputs.map(stage)`, for a stage that may raise. Each group runs on one thread."""
    group_size = int(min(_GROUP_BYTES // max(source.facts.record_bytes, 1) + 1, _MAX_GROUP_SIZE))
    reason = " Or: ".join(stage.hazards)

    def stand_in(value: Tensors, row: Row) -> tuple[Tensors, Row]:
        """Returns what takes the place of an element on which the stage has raised."""
        if not skips and USER_CODE_RAISED in reason:
            with _after_logging(source, row.record):
                return stage(value, row)
        output_spec, row_spec = stage.output_spec
        failed_row = row._replace(
            ok=tf.constant(False),
            message=tf.where(row.ok, reason, row.message),
            shapes=tuple(tf.ones(spec.shape, tf.int32) for spec in row_spec.shapes),
        )
        return tf.nest.map_structure(datasets.zeros_for, output_spec), failed_row

    def map_group(*window: Dataset) -> Dataset:
        """Maps one group. Suppose that it is a, b, c, and that the stage raises on b:

        numbered    (0, A), (2, C), and an end marker, for which the window has one more place
        survived    1, 0, 1
        the result  A, stand_in(b), C
        """
        group = Dataset.zip(window)
        outputs = group.map(stage.__call__)
        count = tf.constant(group_size, tf.int64)

        def fill_gaps(indices: Dataset, survivors: Tensors) -> Dataset:
            survived = Dataset.from_tensor_slices(
                tf.cast(datasets.index_mask(indices, count), tf.int64)
            )
            lost = Dataset.zip(group, survived).filter(lambda _, survived: survived == 0)
            stand_ins = lost.map(lambda element, _: stand_in(*element))
            return Dataset.choose_from_datasets([stand_ins, Dataset.zip(survivors)], survived)

        numbered = datasets.numbered_survivors(outputs, count)
        with_gaps_filled = numbered.window(group_size + 1).flat_map(fill_gaps)
        if skips:
            return with_gaps_filled
        # A failure ends the run, so it is rare. It is faster to try the whole group first, and to
        # run it a second time if that raises.
        whole = outputs.window(group_size).ignore_errors().map(lambda *parts: Dataset.zip(parts))
        attempts = whole.concatenate(Dataset.from_tensors(with_gaps_filled))
        return attempts.take(1).flat_map(lambda first_success: first_success)

    groups = inputs.window(group_size)
    if workers == 1:
        return groups.flat_map(map_group)
    # With a block that is longer than a group, this gives whole groups, in order.
    return tf_internals.interleave(groups, map_group, workers, group_size + 1)


def _after_logging(source: Source, record: tf.Tensor) -> AbstractContextManager[None]:
    """Returns a scope whose ops run only after the record's name has gone to stderr."""
    name = source.name(record[None])[0]
    return tf.control_dependencies([log(join("tfext: an error in ", name, "\n"))])
