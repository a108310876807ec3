"""Ops that choose, copy and join fields."""

import dataclasses
from typing import ClassVar

import tensorflow as tf

from tfext import _arguments
from tfext.kernels.channels import join_channels
from tfext.kernels.library import kernels
from tfext.ops.base import Context, Example, Op, as_source, path_name, register, spec_name


@dataclasses.dataclass(frozen=True, init=False)
class _Selection(Op):
    keys: tuple[str, ...]
    _batchable: ClassVar[bool] = True

    def __init__(self, *keys: str) -> None:
        object.__setattr__(self, "keys", keys)
        self.__post_init__()

    def __str__(self) -> str:
        return f"{spec_name(type(self))}({', '.join(map(as_source, self.keys))})"

    def check(self) -> None:
        if not self.keys:
            raise ValueError("name at least one key.")
        for key in self.keys:
            _arguments.text("each key", key)

    def _chosen(self, example: Example) -> Example:
        return {key: self.read(example, key) for key in self.keys}


@register
class Keep(_Selection):
    """Keeps only the named fields."""

    def apply(self, example: Example, context: Context) -> Example:
        return self._chosen(example)


@register
class Drop(_Selection):
    """Removes the named fields."""

    def apply(self, example: Example, context: Context) -> Example:
        unwanted = self._chosen(example)
        return {key: value for key, value in example.items() if key not in unwanted}


@register
@dataclasses.dataclass(frozen=True)
class Copy(Op):
    """Puts a field under a second key as well."""

    inkey: str
    outkey: str
    _batchable: ClassVar[bool] = True

    def check(self) -> None:
        _arguments.text("inkey", self.inkey)
        _arguments.text("outkey", self.outkey)

    def apply(self, example: Example, context: Context) -> Example:
        return {**example, self.outkey: self.read(example, self.inkey)}


@register
@dataclasses.dataclass(frozen=True)
class Concat(Op):
    """Joins fields along their last axis, into `outkey` or else into the first of them."""

    inkeys: tuple[str, ...]
    outkey: str | None = None
    _batchable: ClassVar[bool] = True

    def check(self) -> None:
        if not isinstance(self.inkeys, tuple) or not self.inkeys:
            raise TypeError(f"inkeys must be a list of keys, not {self.inkeys!r}.")
        for key in (*self.inkeys, self.outkey or ""):
            _arguments.text("each key", key)

    def apply(self, example: Example, context: Context) -> Example:
        parts = [self.read(example, key) for key in self.inkeys]
        kinds = {(part.dtype, part.shape.rank) for part in parts}
        if len(kinds) > 1 or parts[0].shape.rank == context._batched:
            found = ", ".join(f"{part.dtype.name} {part.shape}" for part in parts)
            raise ValueError(f"{self}: the fields need one dtype and one rank above 0: {found}.")
        joined = join_channels(parts, context._native)
        return {**example, self.outkey or self.inkeys[0]: joined}

    def _path(self, native: bool) -> str:
        return path_name(kernels(native) is not None)


@register
@dataclasses.dataclass(frozen=True)
class SizeOf(Op):
    """Notes the (height, width) that a decoded field has now."""

    inkey: str
    outkey: str

    def check(self) -> None:
        _arguments.text("inkey", self.inkey)
        _arguments.text("outkey", self.outkey)

    def apply(self, example: Example, context: Context) -> Example:
        field = self.read(example, self.inkey)
        if field.shape.rank not in (2, 3):
            raise ValueError(f'{self}: "{self.inkey}" has shape {field.shape}. Decode it first.')
        return {**example, self.outkey: tf.shape(field)[:2]}
