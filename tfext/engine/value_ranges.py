"""Checks that an image's values are in the range that an op expects.

Normalizing twice, or giving floats from 0 to 1 to an op that takes 0 to 255, raises no error by
itself; it only ruins the training. So each image has a *span*, the width of its range of values,
which is known from its dtype or from the op that normalized it. Where it is not known, the values
themselves are looked at as the graph runs.
"""

import tensorflow as tf

from tfext.engine import fields
from tfext.engine.context import Context
from tfext.engine.fields import Example
from tfext.engine.lazy_image import LazyImage
from tfext.engine.op import Op
from tfext.engine.roles import Image

UINT8_SPAN = 255
NORMALIZED_SPAN = 4  # About how far values spread once they are divided by their deviation.

# A 16-bit file may hold 10 or 12 bits, so this span says only that they are more than 8.
_UINT16_SPAN = 65_535
_INTEGER_SPANS = {tf.uint8: UINT8_SPAN, tf.uint16: _UINT16_SPAN}
_OTHER_UNIT = 20  # Spans that differ by more than this factor are in different units.


def differ(span: float, other: float) -> bool:
    """Whether two spans are too far apart to be in the same unit."""
    return max(span, other) > _OTHER_UNIT * min(span, other)


def record_integer_spans(example: Example, context: Context) -> None:
    """Records the span of each integer image, so that it stays known if the image becomes float."""
    for key in context.roles_in(example, Image):
        dtype = LazyImage.of(fields.get(example, key)).dtype
        if dtype in _INTEGER_SPANS:
            context.state = context.state.update(key, value_span=_INTEGER_SPANS[dtype])


def require_span(op: Op, key: str, image: LazyImage, span: float, context: Context) -> None:
    """Refuses the image at `key` unless its values cover about `span`, as `op` expects."""
    source = image.source
    known_span = _INTEGER_SPANS.get(source.dtype, context.state[key].value_span)
    if known_span == _UINT16_SPAN:
        # A mean and a deviation of 8-bit values imply a span of twice 255 at most.
        if span <= 2 * UINT8_SPAN:
            raise ValueError(
                f'{op} takes values that span about {span:g}, but "{key}" is uint16. Put '
                "value_range(0, 255, in_max=65535) first, or give it numbers in that unit."
            )
    elif known_span is not None:
        if differ(known_span, span):
            raise ValueError(
                f'{op} takes values that span about {span:g}, but those of "{key}" span '
                f"{known_span:g}. Give it numbers in that unit, or change the range before it."
            )
    elif source.dtype.is_floating and not differ(span, UINT8_SPAN):
        context.require(
            ~_look_normalized(source, context.batch_axes),
            f'{op} takes pixel values from 0 to 255, but "{key}" has fractions that go up to 1, or '
            "is normalized. Put value_range(0, 255, in_max=1) before it, or normalize last.",
        )


def _look_normalized(pixels: tf.Tensor, batch_axes: int) -> tf.Tensor:
    """Whether floats lie from 0 to 1, or closely around 0; on a batch, for each image."""
    axes = tf.range(batch_axes, tf.rank(pixels))
    highest = tf.reduce_max(pixels, axes)
    is_small = highest < NORMALIZED_SPAN

    def look_closer() -> tf.Tensor:
        # An image that is merely dark has no fractions.
        has_fractions = tf.reduce_any(tf.not_equal(pixels, tf.round(pixels)), axes)
        is_centred = is_small & (tf.reduce_min(pixels, axes) < 0)
        return has_fractions & ((highest <= 1) | is_centred)

    result = tf.cond(tf.reduce_any(is_small), look_closer, lambda: is_small)
    return tf.ensure_shape(result, pixels.shape[:batch_axes])
