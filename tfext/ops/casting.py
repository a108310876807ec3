"""`cast`, which changes a field's dtype and refuses to change its meaning.

`tf.cast` turns 256 into the uint8 0, and 0.9 into the integer 0, without a word. Here a value that
the new dtype cannot hold fails its example.
"""

import dataclasses
from typing import ClassVar, Literal

import tensorflow as tf

from tfext.engine import fields, value_ranges
from tfext.engine.context import Context
from tfext.engine.field_op import FieldOp, image_keys, require_decoded
from tfext.engine.fields import Example, Field
from tfext.engine.lazy_image import LazyImage, render
from tfext.engine.op import RUNS_ON_STOCK_OPS
from tfext.engine.passes import FusingOp, Phase
from tfext.engine.registry import built_in
from tfext.engine.roles import Image

# fmt: off
DTypeName = Literal[
    "bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64",
    "float16", "bfloat16", "float32", "float64",
]
# fmt: on

# For each float type, the number up to which it holds every integer.
_EXACT_INTEGERS = {tf.bfloat16: 2**8, tf.float16: 2**11, tf.float32: 2**24, tf.float64: 2**53}


@built_in
@dataclasses.dataclass(frozen=True)
class Cast(FusingOp, FieldOp):
    """Converts the image, or another field, to a new dtype without scaling it.

    It converts every image, unless `key` names one field. Floats and images are rounded to the
    nearest value of the new dtype, and "bool" gives whether a value is not 0. Any other change to a
    value is an error: a value that is out of range, a fraction in a field that is not an image, or
    an integer id that a float would round.

    Args:
      dtype: The new dtype, such as "float16" or "int32".

    Example:
      >>> import numpy as np
      >>> import tfext
      >>> tfext.pipeline("normalize|cast('float16')")(np.zeros((8, 8, 3), np.uint8)).dtype
      tf.float16
    """

    dtype: DTypeName
    phase: ClassVar[Phase] = Phase.LAYOUT  # It needs the pixels, so it ends a pass.
    takes_batches: ClassVar[bool] = True
    default_outkey: ClassVar[str | None] = None

    def __post_init__(self) -> None:
        if not isinstance(self.dtype, str):  # Such as tf.float16 or np.uint8.
            object.__setattr__(self, "dtype", tf.as_dtype(self.dtype).name)
        super().__post_init__()

    def needs_pixels(self, key: str) -> bool:
        return FieldOp.needs_pixels(self, key)

    def runs_as(self, native: bool) -> str:
        return RUNS_ON_STOCK_OPS

    def describe(self, example: Example, context: Context) -> Example:
        for inkey, outkey in self._keys(example, context):
            field = render(fields.get(example, inkey), context)
            info = context.state[inkey]
            is_image = isinstance(info.role, Image) or info.layout is not None
            if not isinstance(field, tf.Tensor | tf.RaggedTensor):
                raise ValueError(f'{self}: "{inkey}" is not a dense or ragged tensor.')
            if is_image:
                require_decoded(self, inkey, field.dtype, context)
                self._require_same_unit(inkey, field, context)
            elif field.dtype == tf.string:
                raise ValueError(f'{self}: "{inkey}" is string, not a number.')

            converted = self._convert(inkey, field, is_image, context)
            example = fields.put(example, outkey, converted)
            is_bool = self.dtype == "bool"
            context.state = context.state.update(
                outkey,
                value_span=None if is_bool else info.value_span,
                is_normalized=info.is_normalized,
                layout=info.layout,
            )
        return example

    def _keys(self, example: Example, context: Context) -> list[tuple[str, str]]:
        """Like `image_keys`, with the images that have become planes or patches."""
        laid_out = [key for key, _ in fields.flatten(example) if context.state[key].layout]
        if self.has_explicit_key or not laid_out:
            return image_keys(self, example, context)
        return [(key, key) for key in dict.fromkeys([*context.roles_in(example, Image), *laid_out])]

    def _require_same_unit(self, key: str, image: Field, context: Context) -> None:
        """Refuses to round small fractions away, or to give a dtype that implies another range."""
        dtype, info = tf.as_dtype(self.dtype), context.state[key]
        if not dtype.is_integer or dtype == image.dtype:
            return
        span = value_ranges.INTEGER_SPANS.get(image.dtype, info.value_span)
        wanted_span = value_ranges.INTEGER_SPANS.get(dtype)
        if span is None:
            if isinstance(image, tf.Tensor):
                pixels = LazyImage(image)
                value_ranges.require_span(self, key, pixels, value_ranges.UINT8_SPAN, context)
            return
        if wanted_span is None:
            is_right = span * 2 > value_ranges.UINT8_SPAN
        else:
            is_right = span == wanted_span and not info.is_normalized
        if not is_right:
            white = wanted_span or value_ranges.UINT8_SPAN
            found = "is normalized" if info.is_normalized else f"runs from 0 to {span:g}"
            raise ValueError(
                f'{self} does not scale, and "{key}" {found}. Put a value_range that gives 0 to '
                f"{white} before it."
            )

    def _convert(self, key: str, field: Field, is_image: bool, context: Context) -> Field:
        dtype = tf.as_dtype(self.dtype)
        if field.dtype == dtype:
            return field
        if is_image and field.dtype.is_floating and dtype.is_integer:
            field = tf.round(field)
        converted = tf.cast(field, dtype)

        span = context.state[key].value_span
        is_small_image = is_image and span is not None and span <= value_ranges.UINT8_SPAN
        if not _holds_all(dtype, field.dtype) and not (is_small_image and dtype.is_floating):
            fits = tf.ragged.map_flat_values(_is_kept, field, converted, is_image)
            axes = list(range(context.batch_axes, field.shape.rank))
            advice = "Choose another type."
            if is_image and dtype.is_integer:
                advice = "Put value_range with clip_values=True before it, or choose another type."
            context.require(
                tf.reduce_all(fits, axes) if axes else fits,
                f'{self}: "{key}" has a value that {self.dtype} cannot hold. {advice}',
            )
        return converted


def _holds_all(new: tf.DType, old: tf.DType) -> bool:
    """Whether every value of `old` can be converted to `new`, so that none has to be checked."""
    if new.is_bool or old.is_bool:
        return True
    if old.is_floating:
        return new.is_floating and float(new.max) >= float(old.max)
    if new.is_floating:
        return old.max <= _EXACT_INTEGERS[new]
    return new.min <= old.min and old.max <= new.max


def _is_kept(values: tf.Tensor, converted: tf.Tensor, is_image: bool) -> tf.Tensor:
    """Returns, for each value, whether the conversion has kept it or has only rounded a float."""
    if converted.dtype.is_floating and (values.dtype.is_floating or is_image):
        return tf.math.is_finite(converted) | ~tf.math.is_finite(tf.cast(values, tf.float64))
    comes_back = tf.equal(tf.cast(converted, values.dtype), values)
    # A value that wraps around comes back too, but with another size in between.
    return comes_back & tf.equal(tf.cast(converted, tf.float64), tf.cast(values, tf.float64))
