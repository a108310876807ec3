"""Gives the fields that have a row for each object one length."""

import dataclasses
from collections.abc import Collection

import tensorflow as tf

from tfext.common import arguments
from tfext.engine import fields
from tfext.engine.context import Context
from tfext.engine.fields import Example
from tfext.engine.objects import Boxes, Keypoints
from tfext.engine.op import Op, built_in
from tfext.engine.roles import Masks


@built_in
@dataclasses.dataclass(frozen=True)
class PadObjects(Op):
    """Pads boxes and their linked fields with zeros to `count` rows, and adds `objects_valid`.

    Without boxes it pads instance masks and keypoints. It warns where it has to cut.
    """

    count: int

    def check(self) -> None:
        arguments.integer("count", self.count, 1, 2**20)

    def reads(self) -> Collection[str]:
        return ()

    def writes(self) -> Collection[str]:
        return ["objects_valid"]

    def apply(self, example: Example, context: Context) -> Example:
        roles = context.roles_in(example, Boxes) or context.roles_in(example, Masks | Keypoints)
        keys = [key for own, role in roles.items() for key in (own, *role.companions)]
        rows = {key: field for key in keys if (field := fields.get(example, key)) is not None}
        if not rows:
            raise ValueError(
                f"{self}: no field has the role Boxes, Masks or Keypoints. Use roles=."
            )
        counts = {key: self._counts(field) for key, field in rows.items()}
        (first, count), *others = counts.items()
        for key, other in others:
            agree = tf.reduce_all(tf.equal(count, other))
            context.require(
                agree, f'{self}: "{first}" has ', count, f' rows, but "{key}" ', other, "."
            )
        most = tf.reduce_max(count)
        context.warn(most <= self.count, f"{self} leaves out some of the ", most, " objects.")
        for key, field in rows.items():
            example = fields.put(example, key, self._padded(field))
        return {**example, "objects_valid": tf.sequence_mask(count, self.count)}

    def _counts(self, rows: tf.Tensor | tf.RaggedTensor) -> tf.Tensor:
        """In a clip, where they are ragged, for each frame."""
        is_clip = isinstance(rows, tf.RaggedTensor)
        return tf.cast(rows.row_lengths(), tf.int32) if is_clip else tf.shape(rows)[0]

    def _padded(self, rows: tf.Tensor | tf.RaggedTensor) -> tf.Tensor:
        if isinstance(rows, tf.RaggedTensor):
            return rows.to_tensor(shape=[rows.shape[0], self.count, *rows.shape[2:]])
        kept = rows[: self.count]
        margins = [[0, self.count - tf.shape(kept)[0]], *[[0, 0]] * (rows.shape.rank - 1)]
        padded = tf.pad(kept, margins, constant_values=tf.zeros([], rows.dtype))
        return tf.ensure_shape(padded, [self.count, *rows.shape[1:]])
