"""Ops that choose, copy, rename and join fields."""

import dataclasses
import warnings
from collections.abc import Collection, Mapping
from typing import ClassVar, Literal

import tensorflow as tf

from tfext.common.argument_types import InKey, InKeys, InOutKey, Integer, OutKey, Text
from tfext.engine import fields
from tfext.engine.context import Context
from tfext.engine.fields import Example
from tfext.engine.lazy_image import shape_of
from tfext.engine.objects import Boxes
from tfext.engine.op import Op, RoleOp, SelectingOp, runs_in_c_if_built
from tfext.engine.registry import built_in
from tfext.engine.roles import Image, Masks
from tfext.engine.state import FieldInfo, TraceState
from tfext.kernels.channels import join_channels


@built_in
class Keep(SelectingOp):
    """Keeps only the given fields, and removes all others.

    Args:
      *keys: The fields to keep. A missing field gets a warning, and it is an error if all of them
        are missing.

    Example:
      >>> import tfext
      >>> examples = tfext.load("samples/photos", preprocess="decode|keep('image', 'label')")
      >>> sorted(next(iter(examples)))
      ['image', 'label']
    """

    takes_batches: ClassVar[bool] = True

    def removes(self, key: str) -> bool:
        return not any(fields.within(key, kept) for kept in self.keys)

    def apply(self, example: Example, context: Context) -> Example:
        present = [key for key in self.keys if fields.has(example, key)]
        if not present:
            self.read(example, self.keys[0])
        for key in self.keys:
            if key not in present:  # big_vision's specs name keys that only some datasets have.
                message = f'{self}: there is no "{key}". {fields.keys_present(example)}'
                warnings.warn(message, stacklevel=1)
        return {key: fields.get(example, key) for key in present}


@built_in
class Drop(SelectingOp):
    """Removes the given fields.

    Args:
      *keys: The fields to remove. A missing field is an error.
    """

    takes_batches: ClassVar[bool] = True

    def removes(self, key: str) -> bool:
        return any(fields.within(key, dropped) for dropped in self.keys)

    def apply(self, example: Example, context: Context) -> Example:
        for key in self.keys:
            self.read(example, key)
        return fields.without(example, *self.keys)


@built_in
@dataclasses.dataclass(frozen=True)
class Copy(Op):
    """Copies a field to another key.

    The copy does not get the field's role, so later geometric ops leave it as it is.

    Args:
      inkey: The field to copy.
      outkey: The key of the copy.
    """

    inkey: InKey
    outkey: OutKey
    takes_batches: ClassVar[bool] = True

    def may_move(self, key: str) -> bool:
        return False

    def apply(self, example: Example, context: Context) -> Example:
        info = context.state[self.inkey]
        context.state = context.state.update(
            self.outkey,
            value_span=info.value_span,
            is_normalized=info.is_normalized,
            is_nonempty=info.is_nonempty,
            layout=info.layout,
            encodes=info.encodes,
            is_mixed=info.is_mixed,
        )
        return fields.put(example, self.outkey, self.read(example, self.inkey))


@built_in
@dataclasses.dataclass(frozen=True)
class Rename(Op):
    """Gives a field another key.

    Its role, its value range and its padding go with it. If the new key already has a role, the
    field takes that role instead.

    Args:
      inkey: The field's present key.
      outkey: Its new key.
    """

    inkey: InKey
    outkey: OutKey
    takes_batches: ClassVar[bool] = True

    def may_move(self, key: str) -> bool:
        return False

    def needs_pixels(self, key: str) -> bool:
        return fields.within(key, self.outkey)

    def apply(self, example: Example, context: Context) -> Example:
        field = self.read(example, self.inkey)
        suffixes = (
            [key for key, _ in fields.flatten(field, "/")] if isinstance(field, Mapping) else []
        )
        for suffix in ["", *suffixes]:
            context.state = _move_info(context.state, self.inkey + suffix, self.outkey + suffix)
        return fields.put(fields.without(example, self.inkey), self.outkey, field)


@built_in
@dataclasses.dataclass(frozen=True)
class PixelValues(Rename):
    """Renames `image` to `pixel_values`, as Hugging Face's models call it.

    An image of integers is an error, so a pipeline cannot lose its normalization unnoticed.
    """

    inkey: InKey = "image"
    outkey: OutKey = "pixel_values"
    takes_batches: ClassVar[bool] = True

    def apply(self, example: Example, context: Context) -> Example:
        dtype = self.read(example, self.inkey).dtype
        if not dtype.is_floating:
            raise ValueError(
                f'{self}: "{self.inkey}" is {dtype.name}, so no step has normalized it. To train, '
                "use tfext.pretrained(model, train=True, augment=...), which keeps that step. To "
                f"pass it on as it is, write {Rename(self.inkey, self.outkey)}."
            )
        return super().apply(example, context)


@built_in
@dataclasses.dataclass(frozen=True)
class Concat(Op):
    """Concatenates several fields along an axis.

    Args:
      inkeys: The fields to concatenate. They must have the same dtype and rank.
      outkey: The field to write. By default the result replaces the first of `inkeys`.
      axis: The axis of one example, not counting the batch axis.
    """

    inkeys: InKeys
    outkey: OutKey | None = None
    axis: Integer = -1
    takes_batches: ClassVar[bool] = True

    def writes(self) -> Collection[str]:
        return [self.outkey or self.inkeys[0]]

    def may_move(self, key: str) -> bool:
        return self.axis != -1 and key in self.writes()

    def runs_as(self, native: bool) -> str:
        return runs_in_c_if_built(native)

    def apply(self, example: Example, context: Context) -> Example:
        parts = [self.read(example, key) for key in self.inkeys]
        first_axis, end_axis = context.batch_axes, parts[0].shape.rank or 0
        rank = end_axis - first_axis  # Of one example's field.
        are_alike = len({(part.dtype, part.shape.rank) for part in parts}) == 1
        if not are_alike or not -rank <= self.axis < rank:
            found = ", ".join(f"{part.dtype.name} {part.shape[first_axis:]}" for part in parts)
            raise ValueError(f"{self}: the fields need one dtype and rank, and that axis: {found}.")
        axis = first_axis + self.axis % rank
        other_axes = [other for other in range(first_axis, end_axis) if other != axis]
        if any(part.shape[other] is None for part in parts for other in other_axes):
            lengths = tf.stack([tf.gather(tf.shape(part), other_axes) for part in parts])
            agree = tf.reduce_all(tf.equal(lengths, lengths[0]))
            context.require(agree, f"{self}: the fields differ in size along another axis.")

        def concat(context: Context) -> tf.Tensor:
            is_last_axis = axis == end_axis - 1
            return join_channels(parts, context.native) if is_last_axis else tf.concat(parts, axis)

        return fields.put(example, self.outkey or self.inkeys[0], context.unless_failed(concat))


@built_in
@dataclasses.dataclass(frozen=True)
class SizeOf(Op):
    """Records the (height, width) that an image, mask or clip has at this point.

    Args:
      inkey: The field to measure. It must be decoded.
      outkey: The field to write.
      dtype: "int32" or "int64".
    """

    inkey: InKey
    outkey: OutKey
    dtype: Literal["int32", "int64"] = "int32"

    def may_move(self, key: str) -> bool:
        return False

    def needs_pixels(self, key: str) -> bool:
        return fields.within(key, self.outkey)

    def apply(self, example: Example, context: Context) -> Example:
        field = self.read(example, self.inkey)
        start = self._height_axis(field, example, context)
        return {**example, self.outkey: tf.cast(shape_of(field)[start : start + 2], self.dtype)}

    def _height_axis(self, field: tf.Tensor, example: Example, context: Context) -> int:
        info, rank = context.state[self.inkey], field.shape.rank or 0
        if rank < 2:
            raise ValueError(f'{self}: "{self.inkey}" has shape {field.shape}. Decode it first.')
        if info.layout == "patches":
            raise ValueError(f'{self}: "{self.inkey}" is cut into patches. Put this op earlier.')
        images = [fields.get(example, key) for key in context.roles_in(example, Image)]
        is_stack_of_masks = info.role and isinstance(info.role.resolve(field, images), Masks)
        if rank == 2 or info.layout == "channels_first" or (rank == 3 and is_stack_of_masks):
            return rank - 2
        return rank - 3


@built_in
@dataclasses.dataclass(frozen=True)
class Flatten(RoleOp):
    """Replaces nested dicts with flat keys, such as "objects/bbox".

    Args:
      keys: The dicts to flatten. By default all of them are.
    """

    keys: tuple[Text, ...] | None = None
    takes_batches: ClassVar[bool] = True

    def apply(self, example: Example, context: Context) -> Example:
        result: Example = {}
        for key, field in example.items():
            if self.keys and key not in self.keys:
                result[key] = field
                continue
            for flat_key, value in fields.flatten({key: field}):
                result[flat_key] = value
                context.state = context.state.update(flat_key, is_input=context.state[key].is_input)
        return result


@built_in
@dataclasses.dataclass(frozen=True)
class Setdefault(Op):
    """Gives a field a default value if it is missing or empty.

    Args:
      key: The field.
      value: The default: a number, a string, or a list of them.
    """

    key: InOutKey
    value: object

    def check(self) -> None:
        tf.make_tensor_proto(self.value)  # This raises for what cannot be a tensor.

    def may_move(self, key: str) -> bool:
        return False

    def apply(self, example: Example, context: Context) -> Example:
        field = fields.get(example, self.key)
        if field is None:
            return fields.put(example, self.key, tf.constant(self.value))
        shape = [length or 1 for length in field.shape]
        default = tf.broadcast_to(tf.constant(self.value, field.dtype), shape)
        value = tf.cond(tf.size(field) > 0, lambda: field, lambda: default)
        return fields.put(example, self.key, value)


@built_in
@dataclasses.dataclass(frozen=True)
class CocoCaptions(Op):
    """Copies the caption texts of TFDS's `coco_captions` dataset to a field of their own.

    Args:
      outkey: The field to write.
    """

    outkey: OutKey = "captions"

    def reads(self) -> Collection[str]:
        return ["captions/text"]

    def apply(self, example: Example, context: Context) -> Example:
        return {**example, self.outkey: self.read(example, "captions/text")}


def _move_info(state: TraceState, old_key: str, new_key: str) -> TraceState:
    """Moves what is known about a field to its new key, and keeps it linked to its boxes."""
    info, replaced = state[old_key], state[new_key]
    if replaced.role is None:
        moved = info.replace(role_set_by_op=info.role is not None)
    else:
        moved = info.replace(role=replaced.role, role_set_by_op=replaced.role_set_by_op)
    # The old key keeps its role, for any field that is put there later.
    vacated = FieldInfo(role=info.role, role_set_by_op=info.role_set_by_op)
    state = state.with_infos({old_key: vacated, new_key: moved})
    for key, role in state.roles.items():
        if isinstance(role, Boxes) and old_key in role.linked:
            state = state.with_role(key, dataclasses.replace(role, linked=(*role.linked, new_key)))
    return state
