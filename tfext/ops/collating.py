"""Ops that let `load` batch fields whose shape varies. engine/collation.py has their rules."""

import dataclasses
from collections.abc import Collection
from typing import Annotated

import tensorflow as tf

from tfext.common.argument_types import InKey, InKeys, Number, Range
from tfext.engine import collation, fields
from tfext.engine.context import Context
from tfext.engine.fields import Example
from tfext.engine.image_lists import refuse_lists
from tfext.engine.lazy_image import shape_of
from tfext.engine.objects import OBJECTS_VALID
from tfext.engine.op import CollatingOp, Op, RoleOp
from tfext.engine.registry import built_in
from tfext.engine.roles import Mask, Role
from tfext.kernels.batch import DeferredImage
from tfext.ops.boxes import require_object_rows


@built_in
@dataclasses.dataclass(frozen=True)
class PadBatch(CollatingOp):
    """Lets `load` batch a field whose shape varies, by padding it to the largest in each batch.

    The padding is added during batching, after any value range, wherever this op stands in the
    pipeline. Strings are padded with "", and bools with False unless `fill` is 1. The images of a
    list are padded to the largest of the batch.

    Args:
      key: The field to pad. If it is a dict, all its fields are padded.
      fill: The value to pad with, in the unit of the output. The default is a mask's own fill, or
        else 0.

    Example:
      >>> import tfext
      >>> rows = [{"tokens": [1, 2, 3]}, {"tokens": [4]}]
      >>> (batch,) = tfext.load(rows, preprocess="pad_batch('tokens', -1)", batch_size=2)
      >>> batch["tokens"].numpy().tolist()
      [[1, 2, 3], [4, -1, -1]]
    """

    key: InKey
    fill: Number | None = None

    def check_before(self, later: object) -> None:
        """Any step may follow."""

    def needs_pixels(self, key: str) -> bool:
        return False

    def apply(self, example: Example, context: Context) -> Example:
        nested = fields.flatten({self.key: self.read(example, self.key)})
        for key in [self.key, *(key for key, _ in nested)]:
            role = context.state[key].role
            default = role.fill if isinstance(role, Mask) else 0
            rule = collation.Pad(fill=default if self.fill is None else self.fill)
            self.set_rule([key], rule, context)
        return example


@built_in
@dataclasses.dataclass(frozen=True)
class RaggedObjects(CollatingOp, RoleOp):
    """Lets `load` batch boxes and their linked fields as ragged tensors.

    It needs `tfext.load` with a batch size. It ends a pipeline: only other ops that set how a field
    is batched may follow it.
    """

    def apply(self, example: Example, context: Context) -> Example:
        _require_batching(self, context)
        rows = require_object_rows(self, example, context)
        are_dense = all(isinstance(field, tf.Tensor) for field in rows.values())
        if OBJECTS_VALID in example or not are_dense:
            raise ValueError(f"{self}: the objects are padded or ragged already.")
        self.set_rule(rows, collation.Ragged(), context)
        return example


@built_in
@dataclasses.dataclass(frozen=True)
class ConcatBatch(CollatingOp):
    """Lets `load` batch fields by joining their rows, with no new axis.

    It ends a pipeline: only other ops that set how a field is batched may follow it. For a list of
    images, it joins the rows of all the images, such as their patches, and does so also without a
    batch.

    Args:
      keys: One key, or the keys of several fields with equal numbers of rows.
    """

    keys: InKey | InKeys

    def needs_pixels(self, key: str) -> bool:
        return False

    def apply(self, example: Example, context: Context) -> Example:
        keys = tf.nest.flatten(self.keys)
        given = [self.read(example, key) for key in keys]
        lists = [key for key in keys if context.state[key].is_per_image]
        for key in lists:
            if self.read(example, key).shape.rank < 2:
                raise ValueError(f'{self}: each image of "{key}" must have rows of numbers.')
        if context.will_be_batched:
            _require_equal_rows(
                self, [f for key, f in zip(keys, given) if key not in lists], context
            )
            self.set_rule(keys, collation.Concat(), context)
            return example
        for key in lists:
            context.state = context.state.with_role(key, Role()).update(key, is_in_list=False)
            example = fields.put(example, key, collation.join_rows(self.read(example, key)))
        return example


@built_in
@dataclasses.dataclass(frozen=True)
class Pack(CollatingOp):
    """Joins the rows of some fields over a whole batch, and pads them with zeros to `length`.

    Each of `keys` gets the shape (`length`, ...), with the examples' rows one after another. Any
    other field is batched as usual, with a row for each example. The op never truncates: more rows
    than `length` are an error that names the record.

    It adds `segment_ids`, which numbers the examples from 1 and is 0 for padding, and `positions`,
    which starts at 0 in each example. It needs `tfext.load` with a batch size, and ends a pipeline.

    Args:
      keys: One key, or the keys of several fields with equal numbers of rows.
      length: The number of rows in the result.
      mask_key: A field that is 0 for each row to leave out, such as a tokenizer's padding.
    """

    keys: InKey | InKeys
    length: Annotated[int, Range(1, 2**24)]
    mask_key: InKey | None = None

    def writes(self) -> Collection[str]:
        return [collation.SEGMENT_IDS, collation.POSITIONS]

    def needs_pixels(self, key: str) -> bool:
        return self.mask_key is not None and super().needs_pixels(key)

    def check_before(self, later: object) -> None:
        super().check_before(later)
        if isinstance(later, Pack):
            raise ValueError(f"{later} would overwrite the segment_ids of {self}. Use one pack.")

    def apply(self, example: Example, context: Context) -> Example:
        _require_batching(self, context)
        for key in self.writes():
            if key in example:
                raise ValueError(f'{self} would overwrite "{key}". Rename that.')
        rows = {key: self.read(example, key) for key in tf.nest.flatten(self.keys)}
        refuse_lists(self, rows, context.state)
        self.set_rule(rows, collation.Pack(self.length, str(self)), context)
        if not self.mask_key:
            _require_equal_rows(self, list(rows.values()), context)
            return example

        mask = self.read(example, self.mask_key)
        _require_equal_rows(self, [*rows.values(), mask], context)
        if mask.shape.rank != 1:
            raise ValueError(f'{self}: "{self.mask_key}" has shape {mask.shape}, not one axis.')

        def drop_masked_rows(_: Context) -> Example:
            kept = tf.where(tf.cast(mask, tf.bool))[:, 0]
            return {key: tf.gather(field, kept) for key, field in rows.items()}

        example = fields.without(example, self.mask_key) if self.mask_key not in rows else example
        return fields.updated(example, context.unless_failed(drop_masked_rows))


def _require_batching(op: Op, context: Context) -> None:
    if not context.will_be_batched:
        raise ValueError(f"{op} needs a batch. Give it to tfext.load, with a batch_size.")


def _require_equal_rows(op: Op, given: list[tf.Tensor], context: Context) -> None:
    for field in given:
        is_dense = isinstance(field, tf.Tensor | DeferredImage)
        if not is_dense or not field.shape.rank or field.dtype == tf.string:
            raise ValueError(f"{op}: each field must have rows of numbers.")
    if not given:
        return
    lengths = tf.stack([shape_of(field)[0] for field in given])
    context.require(
        tf.reduce_all(tf.equal(lengths, lengths[0])), f"{op}: their rows are ", lengths, "."
    )
