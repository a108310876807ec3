"""Ops that lay the examples of a batch end to end."""

import dataclasses
from collections.abc import Callable, Collection
from typing import Any

import tensorflow as tf

from tfext.common import arguments
from tfext.engine import fields
from tfext.engine.checks import join, raise_unless
from tfext.engine.context import Context
from tfext.engine.fields import Example
from tfext.engine.op import ClosingOp, built_in


@dataclasses.dataclass(frozen=True)
class _EndToEnd(ClosingOp):
    keys: str | tuple[str, ...]

    def check(self) -> None:
        if not self._keys:
            raise ValueError("name at least one key.")
        for key in self._keys:
            arguments.text("each key", key)

    def reads(self) -> Collection[str]:
        return self._keys

    def batch_fills(self) -> dict[str, float]:
        return dict.fromkeys([*self._keys, self._counted], 0)

    def prepare(self, example: Example, context: Context) -> Example:
        """Adds a bool for each row of the fields, which tells it from the batch's padding."""
        given = [self.read(example, key) for key in self.reads()]
        if not all(field.shape.rank and field.dtype != tf.string for field in given):
            raise ValueError(f"{self}: each field must have rows of numbers.")
        lengths = tf.stack([tf.shape(field)[0] for field in given])
        context.require(
            tf.reduce_all(tf.equal(lengths, lengths[0])), f"{self}: their rows are ", lengths, "."
        )
        return {**example, self._counted: self._rows_that_count(given, lengths[0])}

    def _rows_that_count(self, given: list[tf.Tensor], length: tf.Tensor) -> tf.Tensor:
        return tf.ones([length], tf.bool)

    def _joined(self, batch: Example, counted: tf.Tensor, change: Callable[..., Any]) -> Example:
        places = tf.where(counted)
        joined = {key: change(tf.gather_nd(fields.get(batch, key), places)) for key in self._keys}
        return fields.updated(fields.without(batch, self._counted), joined)

    @property
    def _keys(self) -> tuple[str, ...]:
        return self.keys if isinstance(self.keys, tuple) else (self.keys,)

    @property
    def _counted(self) -> str:
        return f"rows of {self._keys[0]}".replace("/", " ")


@built_in
@dataclasses.dataclass(frozen=True)
class ConcatBatch(_EndToEnd):
    """Lets `load` batch these fields by joining their rows, with no new axis."""

    def writes(self) -> Collection[str]:
        return ()

    def apply(self, example: Example, context: Context) -> Example:
        for key in self._keys:
            self.read(example, key)
        return example

    def close(self, batch: Example, valid: tf.Tensor, names: Callable[[], tf.Tensor]) -> Example:
        return self._joined(batch, batch[self._counted], lambda rows: rows)


@built_in
@dataclasses.dataclass(frozen=True)
class Pack(_EndToEnd):
    """Joins the rows of these fields, over a whole batch, and pads them with zeros to `length`.

    It adds `segment_ids`, which is 1 for the batch's first example and 0 for padding, and
    `positions`, which starts at 0 in each. More rows than `length` are an error.

    Attributes:
      mask_key: A field that is 0 for each row to leave out, such as a tokenizer's padding.
    """

    length: int
    mask_key: str | None = None

    def check(self) -> None:
        super().check()
        arguments.integer("length", self.length, 1, 2**24)
        arguments.text("mask_key", self.mask_key or "")

    def reads(self) -> Collection[str]:
        return [*self._keys, *filter(None, [self.mask_key])]

    def writes(self) -> Collection[str]:
        return ["segment_ids", "positions"]

    def prepare(self, example: Example, context: Context) -> Example:
        for key in set(self.writes()) & set(example):
            raise ValueError(f'{self} would overwrite "{key}". Rename that.')
        example = super().prepare(example, context)
        is_spent = self.mask_key and self.mask_key not in self._keys
        return fields.without(example, self.mask_key or "") if is_spent else example

    def close(self, batch: Example, valid: tf.Tensor, names: Callable[[], tf.Tensor]) -> Example:
        counted = batch[self._counted] & valid[:, None]
        ones = tf.cast(counted, tf.int32)
        totals = tf.cumsum(tf.reduce_sum(ones, axis=1))

        def message() -> tf.Tensor:
            culprit = tf.argmax(totals > self.length)
            advice = " rows. Use a BudgetSampler with the true costs, or a greater length."
            return join(
                names()[culprit], f": {self}: with it the batch has ", totals[culprit], advice
            )

        with tf.control_dependencies([raise_unless(totals[-1] <= self.length, message)]):
            room = tf.identity(self.length - totals[-1])

        def padded(rows: tf.Tensor) -> tf.Tensor:
            margins = [[0, room], *[[0, 0]] * (rows.shape.rank - 1)]
            return tf.ensure_shape(tf.pad(rows, margins), [self.length, *rows.shape[1:]])

        return self._joined(batch, counted, padded) | {
            "segment_ids": padded(tf.cast(tf.where(counted)[:, 0], tf.int32) + 1),
            "positions": padded(tf.boolean_mask(tf.cumsum(ones, 1, exclusive=True), counted)),
        }

    def _rows_that_count(self, given: list[tf.Tensor], length: tf.Tensor) -> tf.Tensor:
        if not self.mask_key:
            return super()._rows_that_count(given, length)
        if given[-1].shape.rank != 1:
            raise ValueError(
                f'{self}: "{self.mask_key}" has shape {given[-1].shape}, not one axis.'
            )
        return tf.cast(given[-1], tf.bool)
