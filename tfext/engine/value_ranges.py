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
from tfext.kernels.canvas import Canvas

UINT8_SPAN = 255
NORMALIZED_SPAN = 4  # About how far values spread once they are divided by their deviation.

# A 16-bit file may hold 10 or 12 bits, so this span says only that they are more than 8.
_UINT16_SPAN = 65_535
INTEGER_SPANS = {tf.uint8: UINT8_SPAN, tf.uint16: _UINT16_SPAN}
_MAX_OVERSHOOT = 80  # How far a bicubic or Lanczos resize may take floats beyond 0 and 255.
_OTHER_UNIT = 20  # Spans that differ by more than this factor are in different units.


def differ(span: float, other: float) -> bool:
    """Whether two spans are too far apart to be in the same unit."""
    return max(span, other) > _OTHER_UNIT * min(span, other)


def record_integer_spans(example: Example, context: Context) -> None:
    """Records the span of each integer image, so that it stays known if the image becomes float."""
    for key in context.roles_in(example, Image):
        dtype = LazyImage.of(fields.get(example, key)).dtype
        if dtype in INTEGER_SPANS:
            span = INTEGER_SPANS[dtype]
            context.state = context.state.update(key, value_span=span, is_normalized=False)


def require_span(op: Op, key: str, image: LazyImage, span: float, context: Context) -> None:
    """Refuses the image at `key` unless its values cover about `span`, as `op` expects."""
    source = image.source
    known_span = INTEGER_SPANS.get(source.dtype, context.state[key].value_span)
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
            ~_look_normalized(_stored_values(image), context.batch_axes),
            f'{op} takes pixel values from 0 to 255, but "{key}" has fractions that go up to 1, or '
            "is normalized. Put value_range(0, 255, in_max=1) before it, or normalize last.",
        )


def find_white(op: Op, key: str, image: LazyImage, context: Context) -> float:
    """Returns the value of white in the image at `key`, in which black must be 0.

    If neither its dtype nor an earlier op tells, that is 255, and an example whose values leave
    any doubt of it fails.
    """
    info = context.state[key]
    if image.source.dtype in INTEGER_SPANS:
        return INTEGER_SPANS[image.source.dtype]
    if info.is_normalized or info.value_span == 0:
        raise ValueError(
            f'{op}: "{key}" is normalized already, so that its values no longer run from 0 to a '
            "known white. Leave out one of the two steps."
        )
    if info.value_span is not None:
        return info.value_span

    values = tf.cast(_stored_values(image), tf.float32)
    axes = tf.range(context.batch_axes, tf.rank(values))
    low, high = (
        tf.ensure_shape(reduce(values, axes), values.shape[: context.batch_axes])
        for reduce in (tf.reduce_min, tf.reduce_max)
    )
    is_black = tf.equal(low, 0) & tf.equal(high, 0)
    fits = (low >= -_MAX_OVERSHOOT) & (high <= UINT8_SPAN + _MAX_OVERSHOOT)
    context.require(
        is_black | (fits & (high >= NORMALIZED_SPAN)),
        f'{op}: the range of "{key}" is not known, and its values, from ',
        low,
        " to ",
        high,
        ", do not look like 0 to 255. If it is not normalized already, state its range first: "
        "value_range(0, 1, in_max=1) for 0 to 1.",
    )
    return UINT8_SPAN


def _stored_values(image: LazyImage) -> tf.Tensor:
    """Returns the values of an image that is not a file, without rendering it."""
    if isinstance(image.source, Canvas):
        return tf.concat([tf.reshape(part, [-1]) for part in image.source.parts], axis=0)
    return image.source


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
