"""Whether an image's values are in the unit that an op takes."""

from typing import Any

import tensorflow as tf

from tfext.engine.context import Context
from tfext.engine.lazy_image import LazyImage
from tfext.engine.op import Op

LEVELS = 255
_OTHER_UNIT = 20  # Spans that differ by such a factor are not of one unit.


def differ(span: float, other: float) -> bool:
    return max(span, other) > _OTHER_UNIT * min(span, other)


def require(op: Op, key: str, picture: LazyImage, span: float, context: Context) -> None:
    """`op` takes values that cover about `span`. Floats of no known unit are looked at."""
    source = picture.source
    known = LEVELS if source.dtype == tf.uint8 else context.scene.spans.get(key)
    if source.dtype == tf.uint16 and span == LEVELS:
        raise ValueError(
            f'{op} takes levels from 0 to 255, but "{key}" is uint16. Give value_range an in_max.'
        )
    if known is not None and differ(known, span):
        raise ValueError(
            f'{op} takes values that span about {span:g}, but those of "{key}" span {known:g}. '
            "Give it numbers in that unit, or change the value range before it."
        )
    if known is None and source.dtype.is_floating and not differ(span, LEVELS):
        context.require(
            ~_are_shares(source, context.batched),
            f'{op} takes levels from 0 to 255, but "{key}" has fractions that go up to 1, or are '
            "normalised. Put value_range(0, 255, in_max=1) before it, or normalise last.",
        )


def _are_shares(pixels: Any, batched: bool) -> tf.Tensor:
    axes = tf.range(int(batched), tf.rank(pixels))
    top = tf.reduce_max(pixels, axes)

    def look_closer() -> tf.Tensor:
        has_fractions = tf.reduce_any(pixels != tf.round(pixels), axes)
        return has_fractions & ((top <= 1) | ((top < 4) & (tf.reduce_min(pixels, axes) < 0)))

    found = tf.cond(tf.reduce_any(top < 4), look_closer, lambda: top < 4)
    return tf.ensure_shape(found, pixels.shape[: int(batched)])
