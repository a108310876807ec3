"""Ops that `key=`, or `inkey=` and `outkey=`, can restrict to one field."""

import dataclasses
from collections.abc import Collection
from typing import ClassVar

import tensorflow as tf

from tfext.common.argument_types import Reads, Text, Writes
from tfext.engine import fields
from tfext.engine.context import Context
from tfext.engine.fields import Example, MissingKeyError, keys_present
from tfext.engine.op import Op, key_arguments
from tfext.engine.roles import Image


@dataclasses.dataclass(frozen=True, kw_only=True)
class FieldOp(Op):
    """An op that takes `key=` to work on one field in place, or `inkey=` and `outkey=`.

    Without them, it works on every field of the roles that it is for. If the class names a
    `default_inkey`, it works on that field instead.

    Attributes:
      default_inkey: The field that it reads if it is given no key, and does not go by role.
      default_outkey: The field that it writes, unless `key` or `outkey` is given. None stands for
        the one that it reads.
    """

    key: Text | None = None
    inkey: Text | None = None
    outkey: Text | None = None

    default_inkey: ClassVar[str | None] = None
    default_outkey: ClassVar[str | None] = "image"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.key and (self.inkey or self.outkey):
            raise ValueError(f"{self}: give key, or inkey and outkey, but not both.")

    @property
    def has_explicit_key(self) -> bool:
        """Whether it works on one named field, and not on every field of some roles."""
        return bool(self.key or self.inkey or self.outkey or self.default_inkey)

    @property
    def input_key(self) -> str:
        return self.key or self.inkey or self.default_inkey or "image"

    @property
    def output_key(self) -> str:
        return self.key or self.outkey or self.default_outkey or self.input_key

    def reads(self) -> Collection[str]:
        others = key_arguments(self, Reads) or []
        return [self.input_key, *others] if self.has_explicit_key else others

    def writes(self) -> Collection[str]:
        others = key_arguments(self, Writes) or []
        return [self.output_key, *others] if self.has_explicit_key else others

    def may_move(self, key: str) -> bool:
        return not self.has_explicit_key or self.output_key == key

    def needs_pixels(self, key: str) -> bool:
        return not self.has_explicit_key or super().needs_pixels(key)


@dataclasses.dataclass(frozen=True)
class ImageOp(FieldOp):
    """An op on every image of an example, with one seed for all. A subclass defines `transform`."""

    def transform(self, image: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """Returns the new image. `seed` is for TensorFlow's stateless random ops."""
        raise NotImplementedError(f"{type(self).__name__} must define transform(image, seed).")

    def apply(self, example: Example, context: Context) -> Example:
        seed = context.draw_seed()
        for inkey, outkey in image_keys(self, example, context):
            image = self.read(example, inkey)
            require_decoded(self, inkey, image.dtype, context)
            example = fields.put(example, outkey, self.transform(image, seed))
        return example


def image_keys(op: Op, example: Example, context: Context) -> list[tuple[str, str]]:
    """Returns the key of each image that an op works on, with the key of its result."""
    if isinstance(op, FieldOp) and op.has_explicit_key:
        op.read(example, op.input_key)
        return [(op.input_key, op.output_key)]
    images = context.roles_in(example, Image)
    if not images:
        raise no_image_error(op, example, context)
    return [(key, key) for key in images]


def require_decoded(op: Op, key: str, dtype: tf.DType, context: Context) -> None:
    """Raises if an image, which is of this dtype, is still an encoded file."""
    if dtype == tf.string:
        decode = "decode" if context.state[key].role else f'decode(key="{key}")'
        raise ValueError(f'{op}: "{key}" is still encoded. Put {decode} before it.')


def no_image_error(op: Op, example: Example, context: Context) -> MissingKeyError:
    """Returns the error for an op that finds no image to work on."""
    if "image" in example and context.state["image"].layout:
        return MissingKeyError(f'{op}: "image" is no longer laid out as one. Put this op earlier.')
    wanted = [key for key, role in context.state.roles.items() if isinstance(role, Image)]
    return MissingKeyError(
        f"{op}: there is no {' or '.join(wanted) or 'image'}. {keys_present(example)} "
        "Name yours with key=, images=, masks= or roles=. If a table's column has the images' "
        'paths, open it with tfext.Table(path, files={"image": "column"}).'
    )
