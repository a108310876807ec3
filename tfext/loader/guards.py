"""Finds the record that code has thrown on, since a graph has no try and catch.

The record then has a problem like any other. But where the user's own error is to be raised, the
record is named and the code is run on it again with no guard.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfext.common import datasets, tf_internals
from tfext.common.datasets import Dataset
from tfext.engine.checks import THROWN, join
from tfext.engine.fields import Example
from tfext.loader.problems import log
from tfext.loader.rows import Row
from tfext.sources.source import Source

_PIECE_BYTES, _MAX_PIECE = 2**20, 256


def chunk(
    read: Callable[[tf.Tensor], Any], row: Row, source: Source, skips: bool
) -> tuple[Example, Row]:
    """`read` gives the fields of a vector of records, and a verdict on each."""
    read = tf.function(read, [tf.TensorSpec([None], tf.int64)], autograph=False)
    result, survived = datasets.by_rows(read, row.record)
    if not skips:

        def again() -> Any:
            return _again(source, row.record[tf.argmax(~survived)], read, row.record)

        result = tf.cond(tf.reduce_all(survived), lambda: result, again)
        survived = tf.ones_like(survived)
    stored, (sound, note) = result
    note = tf.where(survived, note, f"{type(source).__name__}.read {THROWN}.")
    return stored, row._replace(ok=row.ok & survived & sound, message=note)


def examples(
    rows: Dataset,
    make: Callable[..., Any],
    hazards: list[str],
    source: Source,
    skips: bool,
    workers: int,
) -> Dataset:
    """`rows.map(make)`, in pieces that are each made on one thread."""
    size = int(min(_PIECE_BYTES // max(source.facts.record_bytes, 1) + 1, _MAX_PIECE))
    reason, (specs, row_specs) = " Or: ".join(dict.fromkeys(hazards)), rows.map(make).element_spec

    def failed(stored: Example, row: Row) -> tuple[Any, Row]:
        if not skips and THROWN in reason:
            return _again(source, row.record, make, stored, row)
        shapes = tuple(tf.ones(spec.shape, tf.int32) for spec in row_specs.shapes)
        row = row._replace(ok=tf.constant(False), message=tf.where(row.ok, reason, row.message))
        return tf.nest.map_structure(datasets.blank, specs), row._replace(shapes=shapes)

    def piece(*columns: Any) -> Dataset:
        own, count = Dataset.zip(columns), tf.constant(size, tf.int64)

        def filled(places: Dataset, survivors: Any) -> Dataset:
            survived = Dataset.from_tensor_slices(tf.cast(datasets.marked(places, count), tf.int64))
            lost = Dataset.zip(own, survived).filter(lambda _, survived: survived == 0)
            stand_ins = lost.map(lambda each, _: failed(*each))
            return Dataset.choose_from_datasets([stand_ins, Dataset.zip(survivors)], survived)

        made = own.map(make)
        careful = datasets.numbered_survivors(made, count).window(size + 1).flat_map(filled)
        if skips:
            return careful
        # Where a failure ends the run, it is rare enough to make the piece a second time.
        whole = made.window(size).ignore_errors().map(lambda *all: Dataset.zip(all))
        return whole.concatenate(Dataset.from_tensors(careful)).take(1).flat_map(lambda each: each)

    if workers == 1:
        return rows.window(size).flat_map(piece)
    # A block that is longer than any piece finds each one's end in its own turn.
    return tf_internals.interleave(rows.window(size), piece, workers, size + 1)


def _again(source: Source, record: tf.Tensor, code: Callable[..., Any], *inputs: Any) -> Any:
    with tf.control_dependencies(
        [log(join("tfext: an error in ", source.name(record[None])[0], "\n"))]
    ):
        return code(*inputs)
