"""The rules by which one field of some examples becomes a field of their batch.

Each field has one rule, which is `Stack` unless an op such as `pad_batch` sets another:

    Stack       A new first axis. The shapes must be equal.
    Pad(fill)   A new first axis. The other axes are padded to the largest example.
    Ragged      A new first axis, and a ragged second one.
    Concat      No new axis: the examples' rows follow one another.
    Pack        As Concat, but padded to a fixed length, with segment ids and positions.

A field with an item for each image of a list has the rule `ConcatImages`, around one of those.

A rule works in two steps. `collate` always keeps one row for each example, so that the loader can
still drop or replace a failed one; `Concat` and `Pack` are ragged at that point. `finish` runs once
that is done, and gives the field its last form.
"""

import dataclasses
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import tensorflow as tf

from tfext.engine.checks import join, raise_unless
from tfext.engine.fields import Example, Field
from tfext.engine.lazy_image import can_hold

SEGMENT_IDS, POSITIONS = "segment_ids", "positions"  # The fields that `Pack` adds.

RecordNames = Callable[[], tf.Tensor]  # Makes the name of each example, for an error.


class StackedField(NamedTuple):
    """One field of all the examples of a batch, before its rule is applied."""

    key: str
    values: tf.Tensor  # Stacked, and padded with the rule's `fill` where the shapes differ.
    shapes: tf.Tensor  # The true shape of each example's field.
    ok: tf.Tensor  # False for a failed example, whose shape and values mean nothing.
    names: RecordNames

    def largest_shape(self) -> tf.Tensor:
        """Along each axis, the greatest length among the examples that have not failed."""
        stand_in = self.shapes[tf.argmax(self.ok)]
        return tf.reduce_max(tf.where(self.ok[:, None], self.shapes, stand_in), axis=0)

    def cut_to(self, shape: tf.Tensor) -> tf.Tensor:
        """Returns the values with this shape for each example. It copies only if it must cut."""
        size = tf.concat([[-1], shape], axis=0)
        return tf.ensure_shape(tf.slice(self.values, tf.zeros_like(size), size), self.values.shape)


@dataclasses.dataclass(frozen=True)
class Collate:
    """The base of the rules. A rule is a frozen dataclass, and a `CollatingOp` sets it on a field.

    Attributes:
      fill: What pads the smaller examples.
      changes_fixed_shapes: Whether `collate` changes a field even if all examples have one fixed
        shape. If not, such a field is simply stacked. If so, no step on batches may follow.
    """

    changes_fixed_shapes: ClassVar[bool] = False
    fill: float = dataclasses.field(default=0, kw_only=True)

    def padding_value(self, key: str, dtype: tf.DType) -> tf.Tensor:
        """Returns `fill` for the field of this key and dtype. Strings are always padded with ""."""
        if not self.fill or dtype == tf.string or (dtype == tf.bool and self.fill != 1):
            return tf.zeros([], dtype)
        if not can_hold(dtype, self.fill):
            raise ValueError(
                f'"{key}" is {dtype.name}, which cannot hold the fill {self.fill}. Give it '
                f'another, with pad_batch("{key}", fill).'
            )
        return tf.cast(self.fill, dtype)

    def collate(self, field: StackedField) -> Field:
        """Returns the field with one row for each example, and the same dtype.

        It may get its own result back, when batches are filled up after a failure.
        """
        raise NotImplementedError

    def finish(self, key: str, field: Field, valid: tf.Tensor, names: RecordNames) -> Example:
        """Returns the output fields. It runs last of all, after any steps on batches.

        `valid` is false for rows that pad the batch, or stand in for a failed example.
        """
        return {key: field}


class Stack(Collate):
    """Stacks the examples, whose shapes must be equal."""

    def collate(self, field: StackedField) -> tf.Tensor:
        first = tf.argmax(field.ok)
        shape = field.shapes[first]
        differs = field.ok & tf.reduce_any(field.shapes != shape, axis=1)

        def message() -> tf.Tensor:
            other, names = tf.argmax(differs), field.names()
            differs_in_rows_only = tf.reduce_all(field.shapes[other, 1:] == shape[1:])
            for_objects = (
                "If it has a row for each object, end the spec with pad_objects(100) or "
                "ragged_objects. Otherwise resize it, "
            )
            for_images = "Give it a fixed size with a resize or a crop, "
            otherwise = f'pad it with pad_batch("{field.key}"), or leave it out with keep or drop.'
            return join(
                join(f'"{field.key}" is ', shape, " in ", names[first]),
                join(", but ", field.shapes[other], " in ", names[other]),
                ", so it cannot be batched. ",
                tf.where(differs_in_rows_only, for_objects + otherwise, for_images + otherwise),
            )

        with tf.control_dependencies([raise_unless(~tf.reduce_any(differs), message)]):
            return field.cut_to(shape)


class Pad(Collate):
    """Stacks the examples, padded with `fill` to the largest in the batch."""

    def collate(self, field: StackedField) -> tf.Tensor:
        return field.cut_to(field.largest_shape())


class Ragged(Collate):
    """Makes a ragged tensor, in which each example keeps its own number of rows."""

    changes_fixed_shapes: ClassVar[bool] = True

    def collate(self, field: StackedField) -> tf.RaggedTensor:
        lengths = tf.cast(field.shapes[:, 0], tf.int64)
        return tf.RaggedTensor.from_tensor(field.cut_to(field.largest_shape()), lengths)


class Concat(Ragged):
    """Lays the rows of all examples end to end, so that they match the other fields' examples."""

    def finish(self, key: str, field: Field, valid: tf.Tensor, names: RecordNames) -> Example:
        return {key: field.values}


@dataclasses.dataclass(frozen=True)
class ConcatImages(Ragged):
    """Lays the lists of all examples end to end, as if each image were an example of the batch.

    Attributes:
      item_rule: The rule for those images. Under `Stack`, images of varying size stay ragged.
    """

    item_rule: Collate

    def finish(self, key: str, field: Field, valid: tf.Tensor, names: RecordNames) -> Example:
        images = field.values
        if isinstance(self.item_rule, Concat):
            images = join_rows(images)
        elif isinstance(self.item_rule, Pad) and isinstance(images, tf.RaggedTensor):
            images = images.to_tensor(self.item_rule.padding_value(key, images.dtype))
        return {key: images}


def join_rows(items: Field) -> Field:
    """Merges the first two axes, without a copy."""
    if isinstance(items, tf.RaggedTensor):
        return items.values
    return tf.reshape(items, [-1, *items.shape[2:]])


@dataclasses.dataclass(frozen=True)
class Pack(Ragged):
    """Lays the rows of all valid examples end to end, and pads them with zeros to `length`."""

    length: int
    op_name: str  # For errors.

    def finish(self, key: str, field: Field, valid: tf.Tensor, names: RecordNames) -> Example:
        lengths = tf.where(valid, field.row_lengths(), 0)
        totals = tf.cumsum(lengths)

        def message() -> tf.Tensor:
            first_over = tf.argmax(totals > self.length)
            return join(
                names()[first_over],
                f": {self.op_name}: with it the batch has ",
                totals[first_over],
                " rows. Use a BudgetSampler with the true costs, or a greater length.",
            )

        with tf.control_dependencies([raise_unless(totals[-1] <= self.length, message)]):
            missing = tf.cast(self.length - totals[-1], tf.int32)

        def pad(rows: tf.Tensor) -> tf.Tensor:
            margins = [[0, missing]] + [[0, 0] for _ in rows.shape[1:]]
            return tf.ensure_shape(tf.pad(rows, margins), [self.length, *rows.shape[1:]])

        positions = tf.ragged.range(lengths)
        examples = positions.value_rowids()
        rows = tf.gather(field.values, tf.gather(field.row_starts(), examples) + positions.values)
        return {
            key: pad(rows),
            SEGMENT_IDS: pad(tf.cast(examples + 1, tf.int32)),
            POSITIONS: pad(tf.cast(positions.values, tf.int32)),
        }
