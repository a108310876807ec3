"""Ops that choose, copy and join fields."""

import dataclasses
import functools
import warnings
from collections.abc import Collection
from typing import Any

import tensorflow as tf

from tfext.common import arguments
from tfext.engine import fields
from tfext.engine.context import Context
from tfext.engine.fields import Example
from tfext.engine.objects import Boxes
from tfext.engine.op import Batchable, Op, as_source, built_in, path_name, spec_name
from tfext.kernels.channels import join_channels
from tfext.kernels.library import kernels


@dataclasses.dataclass(frozen=True, init=False)
class _Selection(Batchable):
    keys: tuple[str, ...]

    def __init__(self, *keys: str) -> None:
        object.__setattr__(self, "keys", keys)
        self.__post_init__()

    def __str__(self) -> str:
        return f"{spec_name(type(self))}({', '.join(map(as_source, self.keys))})"

    def check(self) -> None:
        if not self.keys:
            raise ValueError("name at least one key.")
        for key in self.keys:
            arguments.text("each key", key)

    def reads(self) -> Collection[str]:
        return ()

    def writes(self) -> Collection[str]:
        return ()


@built_in
class Keep(_Selection):
    """Keeps only the named fields."""

    def apply_over(self, example: Example, context: Context, axes: int) -> Example:
        if not (present := [key for key in self.keys if fields.get(example, key) is not None]):
            self.read(example, self.keys[0])
        for key in sorted(set(self.keys) - set(present)):  # big_vision's specs rely on this.
            warnings.warn(
                f'{self}: there is no "{key}". {fields.keys_present(example)}', stacklevel=1
            )
        return {key: fields.get(example, key) for key in present}

    def discards_field(self, key: str) -> bool:
        return not any(fields.within(key, kept) for kept in self.keys)


@built_in
class Drop(_Selection):
    """Removes the named fields."""

    def apply_over(self, example: Example, context: Context, axes: int) -> Example:
        for key in self.keys:
            self.read(example, key)
        return functools.reduce(fields.without, self.keys, example)

    def discards_field(self, key: str) -> bool:
        return any(fields.within(key, dropped) for dropped in self.keys)


@built_in
@dataclasses.dataclass(frozen=True)
class Copy(Batchable):
    """Puts a field under a second key as well."""

    inkey: str
    outkey: str

    def check(self) -> None:
        arguments.text("inkey", self.inkey)
        arguments.text("outkey", self.outkey)

    def reads(self) -> Collection[str]:
        return [self.inkey]

    def writes(self) -> Collection[str]:
        return [self.outkey]

    def apply_over(self, example: Example, context: Context, axes: int) -> Example:
        spans = {key: span for key, span in context.scene.spans.items() if key != self.outkey}
        context.scene = context.scene.replace(spans=spans)
        return fields.put(example, self.outkey, self.read(example, self.inkey))


@built_in
@dataclasses.dataclass(frozen=True)
class Concat(Batchable):
    """Joins fields along an axis, into `outkey` or else into the first of them."""

    inkeys: tuple[str, ...]
    outkey: str | None = None
    axis: int = -1

    def check(self) -> None:
        if not isinstance(self.inkeys, tuple) or not self.inkeys:
            raise TypeError(f"inkeys must be a list of keys, not {self.inkeys!r}.")
        for key in (*self.inkeys, self.outkey or ""):
            arguments.text("each key", key)
        arguments.integer("axis", self.axis)

    def reads(self) -> Collection[str]:
        return self.inkeys

    def writes(self) -> Collection[str]:
        return [self.outkey or self.inkeys[0]]

    def apply_over(self, example: Example, context: Context, axes: int) -> Example:
        parts = [self.read(example, key) for key in self.inkeys]
        rank = (parts[0].shape.rank or 0) - axes
        if (
            len({(part.dtype, part.shape.rank) for part in parts}) > 1
            or not -rank <= self.axis < rank
        ):
            found = ", ".join(f"{part.dtype.name} {part.shape[axes:]}" for part in parts)
            raise ValueError(f"{self}: the fields need one dtype and rank, and that axis: {found}.")
        axis = axes + self.axis % rank
        others = [each for each in range(axes, axes + rank) if each != axis]
        if any(part.shape[each] is None for part in parts for each in others):
            sides = tf.stack([tf.gather(tf.shape(part), others) for part in parts])
            agree = tf.reduce_all(tf.equal(sides, sides[0]))
            context.require(agree, f"{self}: the fields differ in size along another axis.")

        def joined(context: Context) -> tf.Tensor:
            is_last = axis == axes + rank - 1
            return join_channels(parts, context.native) if is_last else tf.concat(parts, axis)

        return fields.put(example, self.outkey or self.inkeys[0], context.unless_failed(joined))

    def runs_as(self, native: bool) -> str:
        return path_name(kernels(native) is not None)


@built_in
@dataclasses.dataclass(frozen=True)
class SizeOf(Op):
    """Notes the (height, width) that a decoded field has now."""

    inkey: str
    outkey: str
    dtype: str = "int32"

    def check(self) -> None:
        arguments.one_of("dtype", self.dtype, ("int32", "int64"))
        arguments.text("inkey", self.inkey)
        arguments.text("outkey", self.outkey)

    def reads(self) -> Collection[str]:
        return [self.inkey]

    def writes(self) -> Collection[str]:
        return [self.outkey]

    def apply(self, example: Example, context: Context) -> Example:
        field = self.read(example, self.inkey)
        if field.shape.rank not in (2, 3):
            raise ValueError(f'{self}: "{self.inkey}" has shape {field.shape}. Decode it first.')
        return {**example, self.outkey: tf.shape(field, self.dtype)[:2]}


@built_in
@dataclasses.dataclass(frozen=True)
class PadBatch(Op):
    """Lets `load` batch a field whose shape varies, by padding it to the largest in each batch."""

    key: str
    fill: float = 0

    def check(self) -> None:
        arguments.text("key", self.key)
        arguments.number("fill", self.fill)

    def reads(self) -> Collection[str]:
        return [self.key]

    def writes(self) -> Collection[str]:
        return ()

    def apply(self, example: Example, context: Context) -> Example:
        self.read(example, self.key)
        return example

    def batch_fills(self) -> dict[str, float]:
        return {self.key: self.fill}


@built_in
@dataclasses.dataclass(frozen=True)
class Rename(Batchable):
    """Moves a field to another key. Its role goes with it, unless that key has one."""

    inkey: str
    outkey: str

    def check(self) -> None:
        arguments.text("inkey", self.inkey)
        arguments.text("outkey", self.outkey)

    def reads(self) -> Collection[str]:
        return [self.inkey]

    def writes(self) -> Collection[str]:
        return [self.outkey]

    def apply_over(self, example: Example, context: Context, axes: int) -> Example:
        field, scene = self.read(example, self.inkey), context.scene
        roles = {self.outkey: scene.roles[self.inkey]} if self.inkey in scene.roles else {}
        roles = {key: role for key, role in roles.items() if key not in scene.roles}
        for key, role in scene.roles.items():
            if isinstance(role, Boxes) and self.inkey in role.linked:
                roles[key] = dataclasses.replace(role, linked=(*role.linked, self.outkey))
        is_given = {self.inkey, self.inkey.partition("/")[0]} & scene.given
        given = scene.given | {self.outkey} if is_given else scene.given
        moved = scene.moved | {self.outkey} if self.inkey in scene.moved else scene.moved
        context.scene = scene.with_roles(roles).replace(given=given, moved=moved, spans={})
        return fields.put(fields.without(example, self.inkey), self.outkey, field)


@built_in
@dataclasses.dataclass(frozen=True)
class Flatten(Batchable):
    """Replaces nested dicts, or those under `keys`, by keys such as "objects/bbox"."""

    keys: tuple[str, ...] | None = None

    def check(self) -> None:
        if not isinstance(self.keys or (), tuple):
            raise TypeError(f"keys must be a list, not {self.keys!r}.")

    def reads(self) -> Collection[str]:
        return ()

    def writes(self) -> Collection[str]:
        return ()

    def apply_over(self, example: Example, context: Context, axes: int) -> Example:
        result: Example = {}
        for key, field in example.items():
            flat = (
                dict(fields.flatten({key: field})) if key in (self.keys or [key]) else {key: field}
            )
            if key in context.scene.given:
                context.scene = context.scene.replace(given=context.scene.given.union(flat))
            result |= flat
        return result


@built_in
@dataclasses.dataclass(frozen=True)
class Setdefault(Op):
    """Gives a field `value` where it is absent or empty."""

    key: str
    value: Any

    def check(self) -> None:
        arguments.text("key", self.key)
        tf.make_tensor_proto(self.value)

    def reads(self) -> Collection[str]:
        return [self.key]

    def writes(self) -> Collection[str]:
        return [self.key]

    def apply(self, example: Example, context: Context) -> Example:
        if (field := fields.get(example, self.key)) is None:
            return fields.put(example, self.key, tf.constant(self.value))
        default = tf.broadcast_to(
            tf.constant(self.value, field.dtype), [side or 1 for side in field.shape]
        )
        return fields.put(
            example, self.key, tf.cond(tf.size(field) > 0, lambda: field, lambda: default)
        )


@built_in
@dataclasses.dataclass(frozen=True)
class CocoCaptions(Op):
    """Copies the texts of TFDS's `coco_captions`."""

    outkey: str = "captions"

    def check(self) -> None:
        arguments.text("outkey", self.outkey)

    def reads(self) -> Collection[str]:
        return ["captions/text"]

    def writes(self) -> Collection[str]:
        return [self.outkey]

    def apply(self, example: Example, context: Context) -> Example:
        return {**example, self.outkey: self.read(example, "captions/text")}
