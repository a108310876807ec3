"""From an image to the form that a model takes: planes and patches."""

import dataclasses
import functools
from collections.abc import Collection
from typing import ClassVar

import tensorflow as tf

from tfext.common import arguments
from tfext.engine import fields
from tfext.engine.context import Context
from tfext.engine.fields import Example
from tfext.engine.lazy_image import LazyImage
from tfext.engine.op import FieldOp, built_in, path_name
from tfext.engine.passes import FusingOp, Phase
from tfext.engine.roles import Mask, Role
from tfext.kernels import patches
from tfext.kernels.library import kernels
from tfext.kernels.normalization import Normalization


@dataclasses.dataclass(frozen=True)
class _Layout(FieldOp):
    def may_move(self, key: str) -> bool:
        return self.aim is None or self.aim[1] == key

    def runs_as(self, native: bool) -> str:
        return path_name(kernels(native) is not None)

    def picture(self, example: Example, key: str, ranks: Collection[int]) -> LazyImage:
        picture = LazyImage.of(self.read(example, key))
        if picture.source.dtype == tf.string:
            raise ValueError(f'{self}: "{key}" is still encoded. Put decode before it.')
        if (shape := picture.source.shape).rank not in ranks:
            raise ValueError(f'{self}: "{key}" is {shape}, not (height, width, channels).')
        return picture


@dataclasses.dataclass(frozen=True)
class _Toning(_Layout, FusingOp):
    """Takes over the value range before it, so that the floats are written once."""

    phase: ClassVar[Phase] = Phase.LAYOUT

    def untoned(
        self, picture: LazyImage, context: Context
    ) -> tuple[tf.Tensor, Normalization | None]:
        plain = picture.replace(tone=None)
        if plain.dtype == tf.uint8 and not (picture.erasure or picture.mixing):
            return plain.made(context), picture.tone
        return picture.made(context), None


@built_in
@dataclasses.dataclass(frozen=True)
class ChannelsFirst(_Toning):
    """Puts the channels before the height and width. No later op takes the result for an image."""

    def may_move(self, key: str) -> bool:
        return False

    def describe(self, example: Example, context: Context) -> Example:
        for inkey, outkey in self.images_in(example, context):
            picture = self.picture(example, inkey, range(3 + context.batched, 7))
            planes = patches.channels_first(*self.untoned(picture, context), context.native)
            example = fields.put(example, outkey, planes)
            context.scene = context.scene.with_roles({outkey: Role()})
        return example


@built_in
@dataclasses.dataclass(frozen=True)
class Patches(_Toning):
    """Replaces `image` by a row of values for each patch, in reading order.

    Attributes:
      max_patches: Pads with zeros to so many rows. More patches are an error.
      merge: Keeps squares of so many patches a side together.
      channels_first: The order within a patch.
      frames: Repeats each channel so often, for a model whose patches also span time.
      mask_key: Where to put an int32 1 for each patch, and 0 for padding.
      positions_key: Where to put each patch's int32 (row, column).
      grid_key: Where to put the int64 (rows, columns), after a 1 for time if `frames` is given.
    """

    size: int
    max_patches: int | None = None
    merge: int = 1
    channels_first: bool = False
    frames: int | None = None
    mask_key: str | None = None
    positions_key: str | None = None
    grid_key: str | None = None
    takes_batches: ClassVar[bool] = False

    def check(self) -> None:
        super().check()
        for name, most in {"size": 1024, "merge": 64, "frames": 64, "max_patches": 2**20}.items():
            if getattr(self, name) is not None or name in ("size", "merge"):
                arguments.integer(name, getattr(self, name), 1, most)
        arguments.boolean("channels_first", self.channels_first)
        for key in self.writes():
            arguments.text("each key", key)

    def reads(self) -> Collection[str]:
        return self.in_and_out()[:1]

    def writes(self) -> Collection[str]:
        keys = self.in_and_out()[1], self.mask_key, self.positions_key, self.grid_key
        return [key for key in keys if key is not None]

    def describe(self, example: Example, context: Context) -> Example:
        (inkey, outkey), side = self.in_and_out(), self.size * self.merge
        image, tone = self.untoned(self.picture(example, inkey, [3]), context)
        size, subject = tf.shape(image)[:2], f'{self}: "{inkey}" '
        context.require(
            tf.reduce_all(tf.equal(size % side, 0) & (size > 0)),
            *(f"{subject}is ", size, f", which {side} does not divide. Resize or pad it first."),
        )
        if self.max_patches:
            count = tf.reduce_prod(size // self.size)
            context.require(count <= self.max_patches, f"{subject}has ", count, " patches.")
        context.scene = context.scene.with_roles({outkey: Role()})
        return fields.updated(
            example, context.unless_failed(functools.partial(self._made, image, tone))
        )

    def _made(self, image: tf.Tensor, tone: Normalization | None, context: Context) -> Example:
        grid, merge = tf.shape(image)[:2] // self.size, self.merge
        how = self.size, merge, self.channels_first, self.frames or 1
        square, within = _divmod(tf.range(tf.reduce_prod(grid)), merge**2)
        corners = tf.stack(_divmod(square, grid[1] // merge), axis=1) * merge
        rows = {
            self.in_and_out()[1]: patches.patches(image, tone, *how, context.native),
            self.mask_key: tf.ones_like(within),
            self.positions_key: corners + tf.stack(_divmod(within, merge), axis=1),
        }
        made = {key: self._padded(each, image.shape) for key, each in rows.items() if key}
        if self.grid_key:
            made[self.grid_key] = tf.pad(
                tf.cast(grid, tf.int64), [[int(bool(self.frames)), 0]], constant_values=1
            )
        return made

    def _padded(self, rows: tf.Tensor, shape: tf.TensorShape) -> tf.Tensor:
        count = (pixels := shape[:2].num_elements()) and pixels // self.size**2
        if self.max_patches:
            more = [[0, self.max_patches - tf.shape(rows)[0]], [0, 0]]
            rows, count = tf.pad(rows, more[: rows.shape.rank]), self.max_patches
        return tf.ensure_shape(rows, [count, *rows.shape[1:]])


@built_in
@dataclasses.dataclass(frozen=True)
class PixelMask(_Layout):
    """Adds an int64 map of ones, of the size of `image`. Later padding gives it zeros."""

    def may_move(self, key: str) -> bool:
        return False

    def runs_as(self, native: bool) -> str:
        return path_name(in_c=False)

    def reads(self) -> Collection[str]:
        return self.in_and_out()[:1]

    def writes(self) -> Collection[str]:
        return self.in_and_out(outkey="pixel_mask")[1:]

    def apply(self, example: Example, context: Context) -> Example:
        inkey, outkey = self.in_and_out(outkey="pixel_mask")
        image = self.picture(example, inkey, [3]).made(context)
        context.scene = context.scene.with_roles({outkey: Mask()})
        ones = tf.ensure_shape(tf.ones(tf.shape(image)[:2], tf.int64), image.shape[:2])
        return fields.put(example, outkey, ones)


def _divmod(values: tf.Tensor, divisor: tf.Tensor | int) -> tuple[tf.Tensor, tf.Tensor]:
    return values // divisor, values % divisor
