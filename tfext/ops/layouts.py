"""Ops that lay an image out as a model takes it: channels reversed or first, or as patches."""

import dataclasses
from collections.abc import Collection
from typing import Annotated, ClassVar

import tensorflow as tf

from tfext.common.argument_types import Flag, OutKey, Range
from tfext.engine import fields
from tfext.engine.context import Context
from tfext.engine.field_op import FieldOp, image_keys, require_decoded
from tfext.engine.fields import Example
from tfext.engine.lazy_image import LazyImage
from tfext.engine.op import Op
from tfext.engine.passes import FusingOp, Phase
from tfext.engine.registry import built_in
from tfext.engine.roles import Mask, Role
from tfext.kernels.batch import DeferredImage
from tfext.kernels.layout import Layout

_MAX_RANK = 6  # A batch of views of clips.


@built_in
@dataclasses.dataclass(frozen=True)
class ReverseChannels(FieldOp):
    """Reverses the order of each image's channels, from RGB to BGR or back."""

    takes_batches: ClassVar[bool] = True

    def apply(self, example: Example, context: Context) -> Example:
        for inkey, outkey in image_keys(self, example, context):
            ranks = range(3 + context.batch_axes, _MAX_RANK + 1)
            image = _read_image(self, example, inkey, ranks, context).render(context)
            example = fields.put(example, outkey, tf.reverse(image, [-1]))
        return example


@built_in
@dataclasses.dataclass(frozen=True)
class ChannelsFirst(FusingOp, FieldOp):
    """Puts the channels before the height and width, as PyTorch's models take them.

    Put it after all other work on the image. A geometric or colour op after it is an error.

    Example:
      >>> import numpy as np
      >>> import tfext
      >>> image = np.zeros((48, 64, 3), np.uint8)
      >>> tfext.pipeline("value_range(0, 1)|channels_first")(image).shape
      TensorShape([3, 48, 64])
    """

    phase: ClassVar[Phase] = Phase.LAYOUT
    takes_batches: ClassVar[bool] = True

    def describe(self, example: Example, context: Context) -> Example:
        for inkey, outkey in image_keys(self, example, context):
            ranks = range(3 + context.batch_axes, _MAX_RANK + 1)
            image = _read_image(self, example, inkey, ranks, context)
            example = fields.put(example, outkey, image.replace(layout=Layout(planar=True)))
            state = context.state.with_role(outkey, Role())
            context.state = state.update(outkey, layout="channels_first")
        return example


@built_in
@dataclasses.dataclass(frozen=True)
class Patches(FusingOp, FieldOp):
    """Replaces `image` by a row of values for each square patch, in reading order.

    The image's height and width must be multiples of `size` times `merge`, so resize or pad it
    first.

    Args:
      size: The side of a patch, in pixels.
      max_patches: Pads the result with zeros to this many rows. More patches are an error.
      merge: Keeps the patches of each `merge` x `merge` square together, as Qwen2-VL needs.
      channels_first: Whether the values within a patch come channel by channel, and not pixel by
        pixel.
      frames: Repeats each channel this often, for a model whose patches also span time.
      mask_key: The key of a new int32 field with a 1 for each patch, and a 0 for padding.
      positions_key: The key of a new int32 field with each patch's (row, column).
      grid_key: The key of a new int64 field with the (rows, columns) of patches. If `frames` is
        given, it starts with a 1 for time.

    Example:
      >>> import numpy as np
      >>> import tfext
      >>> pp = tfext.pipeline("patches(16, grid_key='grid')")
      >>> result = pp({"image": np.zeros((32, 48, 3), np.uint8)})
      >>> result["image"].shape, result["grid"].numpy().tolist()
      (TensorShape([6, 768]), [2, 3])
    """

    size: Annotated[int, Range(1, 1024)]
    max_patches: Annotated[int, Range(1, 2**20)] | None = None
    merge: Annotated[int, Range(1, 64)] = 1
    channels_first: Flag = False
    frames: Annotated[int, Range(1, 64)] | None = None
    mask_key: OutKey | None = None
    positions_key: OutKey | None = None
    grid_key: OutKey | None = None
    phase: ClassVar[Phase] = Phase.LAYOUT
    default_inkey: ClassVar[str] = "image"

    def may_move(self, key: str) -> bool:
        return key == self.output_key

    def describe(self, example: Example, context: Context) -> Example:
        image = _read_image(self, example, self.input_key, [3], context)
        size, side = image.size, self.size * self.merge
        subject = f'{self}: "{self.input_key}"'
        context.require(
            tf.reduce_all(tf.equal(size % side, 0) & (size > 0)),
            f"{subject} is ",
            size,
            f", which {side} does not divide. Resize or pad it first.",
        )
        if self.max_patches:
            count = tf.reduce_prod(size // self.size)
            context.require(count <= self.max_patches, f"{subject} has ", count, " patches.")
        state = context.state.with_role(self.output_key, Role())
        context.state = state.update(self.output_key, layout="patches")
        layout = Layout(
            self.channels_first, self.size, self.merge, self.frames or 1, self.max_patches
        )
        known_count, _ = layout.arrange(list(image.shape))
        outputs = context.unless_failed(lambda _: self._index(size // self.size, known_count))
        return fields.updated(example, {self.output_key: image.replace(layout=layout), **outputs})

    def _index(self, grid: tf.Tensor, known_count: int | None) -> Example:
        """Returns the fields that say where the patches are."""
        outputs = {}
        if self.mask_key:
            outputs[self.mask_key] = tf.ones([tf.reduce_prod(grid)], tf.int32)
        if self.positions_key:
            outputs[self.positions_key] = self._positions(grid)
        outputs = {key: self._pad(rows, known_count) for key, rows in outputs.items()}
        if self.grid_key:
            grid = tf.concat([[1], grid], axis=0) if self.frames else grid
            outputs[self.grid_key] = tf.cast(grid, tf.int64)
        return outputs

    def _positions(self, grid: tf.Tensor) -> tf.Tensor:
        """Returns each patch's (row, column). The patches of one merged square come together."""
        index, merge = tf.range(tf.reduce_prod(grid)), self.merge
        square, within = index // merge**2, index % merge**2
        squares_per_row = grid[1] // merge
        rows = square // squares_per_row * merge + within // merge
        columns = square % squares_per_row * merge + within % merge
        return tf.stack([rows, columns], axis=1)

    def _pad(self, rows: tf.Tensor, known_count: int | None) -> tf.Tensor:
        if self.max_patches:
            margins = [[0, self.max_patches - tf.shape(rows)[0]]] + [[0, 0] for _ in rows.shape[1:]]
            rows = tf.pad(rows, margins)
        return tf.ensure_shape(rows, [known_count, *rows.shape[1:]])


@built_in
@dataclasses.dataclass(frozen=True)
class PixelMask(FieldOp):
    """Adds `pixel_mask`, an int64 map of ones with the image's height and width.

    Later padding fills it with zeros, so that a model can tell the image from its padding.
    """

    default_inkey: ClassVar[str] = "image"
    default_outkey: ClassVar[str] = "pixel_mask"

    def needs_pixels(self, key: str) -> bool:
        return key == self.output_key

    def apply(self, example: Example, context: Context) -> Example:
        image = _read_image(self, example, self.input_key, [3], context).source
        context.state = context.state.with_role(self.output_key, Mask())
        if isinstance(image, DeferredImage):
            return fields.put(example, self.output_key, image.mask_of_ones())
        ones = tf.ensure_shape(tf.ones(tf.shape(image)[:2], tf.int64), image.shape[:2])
        return fields.put(example, self.output_key, ones)


def _read_image(
    op: Op, example: Example, key: str, ranks: Collection[int], context: Context
) -> LazyImage:
    image = LazyImage.of(op.read(example, key))
    require_decoded(op, key, image.source.dtype, context)
    if context.state[key].layout:
        raise ValueError(f'{op}: "{key}" is no longer laid out as an image. Put this op earlier.')
    if image.source.shape.rank not in ranks:
        raise ValueError(f'{op}: "{key}" is {image.source.shape}, not (height, width, channels).')
    return image
