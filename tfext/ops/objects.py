"""Lets the fields that have a row for each object be batched: padded, or ragged."""

import dataclasses
import functools
from collections.abc import Callable, Collection
from typing import Any

import tensorflow as tf

from tfext.common import arguments
from tfext.engine import fields
from tfext.engine.context import Context
from tfext.engine.fields import Example
from tfext.engine.objects import OBJECTS_VALID, Boxes, Keypoints, object_rows, padded
from tfext.engine.op import ClosingOp, Op, built_in
from tfext.engine.roles import Masks

_ASIDE = "ragged objects"  # Under this key they wait for the batch, which pads them.


@built_in
@dataclasses.dataclass(frozen=True)
class PadObjects(Op):
    """Pads boxes and their linked fields to `count` rows, and adds `objects_valid`.

    Without boxes it pads instance masks and keypoints. Later geometric ops keep the padding.

    Attributes:
      cut: Whether to leave out the objects beyond `count`, which are otherwise an error.
      fill: What pads labels: each linked vector of signed integers. Or a dict of fills by key.
    """

    count: int
    cut: bool = False
    fill: Any = 0

    def check(self) -> None:
        arguments.integer("count", self.count, 1, 2**20)
        arguments.boolean("cut", self.cut)
        if not isinstance(self.fill, tuple):
            arguments.integer("fill", self.fill)

    def reads(self) -> Collection[str]:
        return ()

    def writes(self) -> Collection[str]:
        return [OBJECTS_VALID]

    def apply(self, example: Example, context: Context) -> Example:
        roles = context.roles_in(example, Boxes) or context.roles_in(example, Masks | Keypoints)
        rows = _rows(self, example, context)
        counts = {key: self._counts(field) for key, field in rows.items()}
        (first, count), *others = counts.items()
        for key, other in others:
            agree = tf.reduce_all(tf.equal(count, other))
            context.require(
                agree, f'{self}: "{first}" has ', count, f' rows, but "{key}" ', other, "."
            )
        if (valid := example.get(OBJECTS_VALID)) is not None:  # They are padded already.
            count = tf.math.count_nonzero(valid, -1, dtype=tf.int32)
        if not self.cut:
            most = tf.reduce_max(count)
            problem = " objects. Give it a larger count, or cut=True to leave out the rest."
            context.require(most <= self.count, f"{self}: there are ", most, problem)
        fills = self._fills(rows, roles)
        context.scene = context.scene.replace(object_fills=fills)
        for key, field in rows.items():
            example = fields.put(example, key, padded(field, self.count, fills.get(key)))
        return {**example, OBJECTS_VALID: tf.sequence_mask(count, self.count)}

    def _fills(self, rows: Example, roles: Collection[str]) -> dict[str, Any]:
        if isinstance(self.fill, tuple):
            for key, _ in self.fill:
                self.read(rows, key)
            return dict(self.fill)
        is_label = {
            key: field.dtype.is_integer and not field.dtype.is_unsigned and key not in roles
            for key, field in rows.items()
            if field.shape.rank == 1 + isinstance(field, tf.RaggedTensor)
        }
        return {key: self.fill for key in is_label if is_label[key]}

    def _counts(self, rows: tf.Tensor | tf.RaggedTensor) -> tf.Tensor:
        """In a clip, where they are ragged, for each frame."""
        is_clip = isinstance(rows, tf.RaggedTensor)
        return tf.cast(rows.row_lengths(), tf.int32) if is_clip else tf.shape(rows)[0]


@built_in
@dataclasses.dataclass(frozen=True)
class RaggedObjects(ClosingOp):
    """Lets `load` batch boxes and their linked fields as ragged tensors."""

    def reads(self) -> Collection[str]:
        return ()

    def writes(self) -> Collection[str]:
        return ()

    def batch_fills(self) -> dict[str, float]:
        return {_ASIDE: 0}

    def prepare(self, example: Example, context: Context) -> Example:
        rows = _rows(self, example, context)
        if OBJECTS_VALID in example or not all(isinstance(f, tf.Tensor) for f in rows.values()):
            raise ValueError(f"{self}: the objects are padded or ragged already.")
        aside = {key: {"rows": field, "count": tf.shape(field)[0]} for key, field in rows.items()}
        return {**functools.reduce(fields.without, rows, example), _ASIDE: aside}

    def close(self, batch: Example, valid: tf.Tensor, names: Callable[[], tf.Tensor]) -> Example:
        ragged = {
            key: tf.RaggedTensor.from_tensor(each["rows"], tf.cast(each["count"], tf.int64))
            for key, each in batch[_ASIDE].items()
        }
        return fields.updated(fields.without(batch, _ASIDE), ragged)


def _rows(op: Op, example: Example, context: Context) -> Example:
    if not (rows := object_rows(example, context)):
        raise ValueError(f"{op}: no field has the role Boxes, Masks or Keypoints. Use roles=.")
    return rows
