"""Ops for segmentation masks that hold class numbers."""

import dataclasses
from collections.abc import Sequence
from typing import Annotated, ClassVar

import numpy as np
import tensorflow as tf

from tfext.common.argument_types import Int32, NotEmpty, Probability, Range
from tfext.engine import fields
from tfext.engine.context import Context
from tfext.engine.field_op import FieldOp
from tfext.engine.fields import Example
from tfext.engine.lazy_image import can_hold
from tfext.engine.passes import FusingOp, GeometricOp
from tfext.engine.registry import built_in
from tfext.engine.roles import Mask
from tfext.engine.sizes import Size, height_and_width
from tfext.kernels.view import View
from tfext.ops.crops import crop_margin, random_offset
from tfext.ops.decode import PixelValue
from tfext.ops.mosaic import MosaicFrame

_TRIES = 10
_OldId = Annotated[int, Range(-(2**22), 2**22)]  # The lookup table has a row for each.


@built_in
@dataclasses.dataclass(frozen=True)
class Remap(FieldOp):
    """Replaces the class ids of a mask with other ids.

    It changes `mask`, unless `key` names another field of integers, such as "label".

    Args:
      table: A dict from old id to new id, so `{7: 0, 8: 1}` turns 7 into 0. Or a list in which item
        i is the new id for i, so `[7, 8, 11]` turns 0 into 7.
      default: The new id for every id that is not in the table. By default those stay as they are.

    Example:
      >>> import tfext
      >>> pp = tfext.pipeline("remap({7: 0, 8: 1}, default=255)")
      >>> pp({"mask": [[7, 8, 9]]})["mask"].numpy().tolist()
      [[0, 1, 255]]
    """

    table: Annotated[tuple[Int32 | tuple[_OldId, Int32], ...], NotEmpty()]
    default: Int32 | None = None
    default_inkey: ClassVar[str] = "mask"
    default_outkey: ClassVar[None] = None

    def check(self) -> None:
        if len({isinstance(item, tuple) for item in self.table}) > 1:
            raise TypeError(f"table must be a dict or a list of ids, not {self.table!r}.")

    def apply(self, example: Example, context: Context) -> Example:
        values = read_integers(self, example)
        is_dict = isinstance(self.table[0], tuple)
        old, new = np.array(self.table if is_dict else list(enumerate(self.table))).T
        dtype = values.dtype if can_hold(values.dtype, [*new, self.default or 0]) else tf.int32

        # The table has one more id at each end, which stands for all those beyond.
        ids = np.arange(old.min() - 1, old.max() + 2)
        table = ids.copy() if self.default is None else np.full_like(ids, self.default)
        table[old - ids[0]] = new
        values = tf.cast(values, tf.int64)
        clipped = tf.clip_by_value(values, ids[0], ids[-1])
        result = tf.gather(table, clipped - ids[0])
        if self.default is None:
            result += values - clipped  # This restores the ids beyond the table.
        return fields.put(example, self.output_key, tf.cast(result, dtype))


@built_in
@dataclasses.dataclass(frozen=True)
class ColorsToIds(FieldOp):
    """Turns an RGB mask into a mask of class ids.

    It changes `mask`, unless `key` names another field. The result is int32, with the shape HxWx1.

    Args:
      colors: The (red, green, blue) of each class. A colour's id is its index in this list.
      default: The id for every other colour. By default another colour is an error.
    """

    colors: Annotated[tuple[tuple[PixelValue, PixelValue, PixelValue], ...], NotEmpty()]
    default: Int32 | None = None
    default_inkey: ClassVar[str] = "mask"
    default_outkey: ClassVar[None] = None

    def check(self) -> None:
        if len(set(self.colors)) < len(self.colors):
            raise ValueError("colors must be a list of different (red, green, blue).")

    def apply(self, example: Example, context: Context) -> Example:
        values = read_integers(self, example)
        is_rgb = tf.shape(values)[-1] >= 3 if (values.shape.rank or 0) >= 3 else False
        context.require(
            is_rgb, f'{self}: "{self.input_key}" is not RGB. A palette PNG gives its ids as it is.'
        )
        ids = context.unless_failed(lambda inner: self._look_up(values, inner))
        return fields.put(example, self.output_key, ids)

    def _look_up(self, values: tf.Tensor, context: Context) -> tf.Tensor:
        # Each colour is packed into one number, and found by a binary search.
        weights = np.array([2**16, 2**8, 1], np.int32)
        listed = np.array(self.colors, np.int32) @ weights
        order = np.argsort(listed).astype(np.int32)
        colours = tf.cast(tf.reshape(values[..., :3], [-1, 3]), tf.int32)
        packed = tf.linalg.matvec(colours, weights)
        ids = tf.gather(order, tf.searchsorted(listed[order][:-1], packed))
        is_listed = tf.equal(tf.gather(listed, ids), packed)
        if self.default is None:
            first_unlisted = tf.strings.as_string(colours[tf.argmax(~is_listed)])
            context.require(
                tf.reduce_all(is_listed),
                f'{self}: "{self.input_key}" has the unlisted colour (',
                tf.strings.reduce_join(first_unlisted, separator=", "),
                ").",
            )
        ids = tf.reshape(tf.where(is_listed, ids, self.default or 0), tf.shape(values)[:-1])
        return tf.ensure_shape(ids, values.shape[:-1])[..., None]


@built_in
@dataclasses.dataclass(frozen=True)
class ClassBalancedCrop(GeometricOp):
    """Crops at a random position where no single class fills too much of the mask.

    It tries ten random crops, and takes the first that is within `max_ratio`. If there is none, it
    takes the most balanced one.

    Args:
      size: One int for a square, or (height, width).
      max_ratio: The largest fraction of the crop that one class may fill.
      ignore: A label whose pixels are not counted. Padding is not counted either.
    """

    size: Size
    max_ratio: Probability = 0.75
    ignore: Int32 = 255

    def can_follow(self, earlier: Sequence[FusingOp]) -> bool:
        # It looks at the mask, which a mosaic has not drawn until its pass has ended.
        return super().can_follow(earlier) and not any(
            isinstance(op, MosaicFrame) for op in earlier
        )

    def move_for_example(self, example: Example, view: View, context: Context) -> View:
        keys = [key for key, role in context.roles_in(example).items() if type(role) is Mask]
        if not keys:
            raise ValueError(f"{self}: there is no mask. {fields.keys_present(example)}")
        margin = crop_margin(self, self.size, view, context)
        offsets = random_offset(tf.reshape(context.draw_words(2 * _TRIES), [_TRIES, 2]), margin)

        def choose_offset(context: Context) -> tf.Tensor:
            mask = tf.cast(fields.get(example, keys[0]), tf.int32)
            mask = Mask(self.ignore).move(mask, view, context)
            return offsets[self._best_try(mask if mask.shape.rank == 2 else mask[..., 0], offsets)]

        return view.crop(context.unless_failed(choose_offset), height_and_width(self.size))

    def _best_try(self, mask: tf.Tensor, offsets: tf.Tensor) -> tf.Tensor:
        height, width = height_and_width(self.size)

        def is_still_searching(index: tf.Tensor, best: tf.Tensor, lowest: tf.Tensor) -> tf.Tensor:
            return (index < _TRIES) & (lowest > self.max_ratio)

        def try_next(index: tf.Tensor, best: tf.Tensor, lowest: tf.Tensor) -> tuple[tf.Tensor, ...]:
            y, x = tf.unstack(offsets[index])
            crop = tf.reshape(mask[..., y : y + height, x : x + width], [-1])
            ids, _, counts = tf.unique_with_counts(crop)
            counts = tf.cast(counts[tf.not_equal(ids, self.ignore)], tf.float32)
            ratio = tf.where(tf.size(counts) > 0, tf.reduce_max(counts) / tf.reduce_sum(counts), 1)
            return index + 1, tf.where(ratio < lowest, index, best), tf.minimum(ratio, lowest)

        above_any_ratio = 2.0
        return tf.while_loop(is_still_searching, try_next, (tf.constant(0), 0, above_any_ratio))[1]


def read_integers(op: FieldOp, example: Example) -> tf.Tensor:
    """Returns the field that the op reads, which must hold integers."""
    values = op.read(example, op.input_key)
    if not values.dtype.is_integer:
        raise ValueError(
            f'{op}: "{op.input_key}" is {values.dtype.name}, not integer. Decode it first.'
        )
    return values
