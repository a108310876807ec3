"""From a chunk of rows to examples or batches, each beside what is known of it."""

import dataclasses
from typing import Any

import tensorflow as tf

from tfext.common import datasets
from tfext.common.datasets import Dataset
from tfext.engine.checks import Checks, Verdict, may_throw, raise_unless
from tfext.engine.fields import Example
from tfext.loader import batching, problems
from tfext.loader.examples import Maker
from tfext.loader.rows import Row
from tfext.sources.source import Source, piece_size


@dataclasses.dataclass
class Reader:
    source: Source
    maker: Maker
    skips: bool

    def __post_init__(self) -> None:
        self._read = tf.function(self._read_piece, autograph=False)

    def trace(self, chunks: Dataset) -> None:
        """Fills in what the maker knows only once it has seen a row."""
        chunks.map(self._read).unbatch().map(self.maker.example)

    def elements(
        self, chunk: tuple[Any, ...], size: int, batch_size: int | None, threads: int
    ) -> Dataset:
        """A chunk has up to `size` rows, and in a stream their payloads."""
        maker, piece = self.maker, piece_size(self.source)
        if maker.is_idle and batch_size:
            return Dataset.from_tensors(self._read(*chunk)).rebatch(batch_size)
        if size <= piece:
            examples = Dataset.from_tensor_slices(self._read(*chunk))
        else:
            examples = Dataset.from_tensors(chunk).rebatch(piece).map(self._read).unbatch()
        if not maker.is_idle:
            examples = self._made(examples, tf.size(chunk[0].record, tf.int64), threads)
        return (
            batching.stacked(examples, batch_size, maker.context.batch_fills)
            if batch_size
            else examples
        )

    def _read_piece(self, row: Row, payloads: tf.Tensor | None = None) -> tuple[Example, Row]:
        if may_throw(self.source):
            return self._read_guarded(row)
        checks = Checks(self.maker.reads_natively, batched=True)
        if payloads is None:
            return self.source.read(row.record, checks), row.after(checks)
        return self.source.parse(payloads, checks), row.after(checks)

    def _read_guarded(self, row: Row) -> tuple[Example, Row]:
        source, name = self.source, f"{type(self.source).__name__}.read"

        def read(records: tf.Tensor) -> tuple[Example, Verdict]:
            checks = Checks(self.maker.reads_natively, batched=True)
            checks.require(records >= 0, "")  # So that the verdict has a row for each.
            return _checked(source.read(records, checks), records, name), checks.verdict()

        (stored, verdict), survived = datasets.by_rows(read, row.record)
        if not self.skips:
            culprit = row.record[tf.argmax(~survived)][None]

            def again() -> tuple[Example, Verdict]:
                return problems.in_its_own_words(source, culprit, read, row.record)

            stored, verdict = tf.cond(tf.reduce_all(survived), lambda: (stored, verdict), again)
            return stored, row._replace(**verdict._asdict())
        note = tf.where(survived, verdict.note, problems.thrown_by([name], []))
        return stored, row._replace(sound=survived & verdict.sound, note=note)

    def _made(self, rows: Dataset, count: tf.Tensor, threads: int) -> Dataset:
        """The examples. Where one may throw, the gaps that it leaves are found and filled."""
        make, context = self.maker.example, self.maker.context
        made = rows.map(make, threads if threads > 1 else None)
        if not (context.hazards or context.foreign):
            return made
        specs, reason = made.element_spec, problems.thrown_by(context.foreign, context.hazards)

        def failed(stored: Example, row: Row) -> tuple[Any, Row]:
            if context.foreign and not self.skips:
                return problems.in_its_own_words(self.source, row.record[None], make, stored, row)
            example = tf.nest.map_structure(datasets.blank, specs[0])
            shapes = tf.nest.map_structure(
                lambda spec: tf.ones(spec.shape, tf.int32), specs[1].shapes
            )
            note = tf.where(row.sound, reason, row.note)
            return example, row._replace(sound=tf.constant(False), note=note, shapes=shapes)

        def filled(places: Dataset, survivors: Any) -> Dataset:
            survived = datasets.marked(places, count)
            marked = Dataset.zip(rows, Dataset.from_tensor_slices(survived))
            lost = marked.filter(lambda _, survived: ~survived).map(lambda each, _: each)
            stand_ins = lost.map(failed)
            if context.foreign and self.skips:  # TensorFlow logs the first error's own words.
                logged = lost.take(1).map(make).ignore_errors(log_warning=True).skip(1)
                stand_ins = logged.concatenate(stand_ins)
            choices = Dataset.from_tensor_slices(tf.cast(survived, tf.int64))
            return Dataset.choose_from_datasets([stand_ins, Dataset.zip(survivors)], choices)

        return datasets.numbered_survivors(made, count).window(count + 1).flat_map(filled)


def _checked(stored: Any, records: tf.Tensor, name: str) -> Example:
    leaves = tf.nest.flatten(stored)
    rule = f"{name} must give a dict of tensors, each with a row for every record"
    if not isinstance(stored, dict) or not all(
        tf.is_tensor(x) and x.shape.rank != 0 for x in leaves
    ):
        raise TypeError(f"{rule}, not {stored!r:.300}.")
    lengths = tf.stack([tf.cast(tf.shape(leaf)[0], tf.int32) for leaf in leaves])
    raise_unless(tf.reduce_all(lengths == tf.size(records)), lambda: f"{rule}.")
    return stored
