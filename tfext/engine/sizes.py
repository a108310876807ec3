"""Image sizes as arguments of ops, and arithmetic on sizes that several ops share.

A size is (height, width). As an argument it may also be one int, for a square.
"""

import math
from collections.abc import Callable, Sequence
from typing import Annotated

import numpy as np
import tensorflow as tf

from tfext.common import argument_types, tf_internals
from tfext.common.argument_types import Constraint, NotEmpty, Range

MAX_SIDE = 65_535
MAX_OUTPUT_PIXELS = 2**28  # No op enlarges or pads an image beyond this.


class _WithinPixelLimit(Constraint):
    def check(self, name: str, value: int | tuple[int, int]) -> None:
        if math.prod(height_and_width(value)) > MAX_OUTPUT_PIXELS:
            raise ValueError(
                f"{name}={value} has more than the limit of {MAX_OUTPUT_PIXELS:,} pixels."
            )


Side = Annotated[int, Range(1, MAX_SIDE)]
Size = Annotated[Side | tuple[Side, Side], _WithinPixelLimit()]
Sizes = Annotated[tuple[Size, ...], NotEmpty()]


def height_and_width(size: int | tuple[int, int]) -> tuple[int, int]:
    height, width = np.broadcast_to(size, 2).tolist()
    return height, width


def check_size(name: str, size: int | tuple[int, int]) -> tuple[int, int]:
    """Validates a size that is not an op's argument, and returns it as (height, width)."""
    argument_types.validate(name, size, Size)
    return height_and_width(size)


def size_table(sizes: Sequence[int | tuple[int, int]]) -> np.ndarray:
    """Returns an int32 (height, width) row for each size."""
    return np.array([height_and_width(size) for size in sizes], np.int32)


def exact_divide(dividend: tf.Tensor | float, divisor: tf.Tensor | float) -> tf.Tensor:
    """Divides as Python does, to the last bit.

    TensorFlow may optimise `/` into a multiplication, which can round a size the other way.
    """
    return tf.math.divide_no_nan(dividend, divisor)


def nearest_shape(
    sizes: tf.Tensor | np.ndarray, shapes: Sequence[int | tuple[int, int]]
) -> tf.Tensor:
    """For one size or each of many, returns the index of the shape nearest in aspect ratio."""
    argument_types.validate("shapes", argument_types.as_literal(shapes), Sizes)
    # Height times the shape's width, and width times its height: equal if the ratios are.
    crossed = tf.cast(sizes, tf.float64)[..., None, :] * size_table(shapes)[:, ::-1].astype(float)
    mismatch = exact_divide(tf.reduce_max(crossed, -1), tf.reduce_min(crossed, -1))
    return tf.argmin(mismatch, axis=-1)


def fold_if_constant(function: Callable[[tf.Tensor], tf.Tensor], size: tf.Tensor) -> tf.Tensor:
    """Returns `function(size)`, as a constant if `size` is one, so static shapes stay static."""
    result = function(size)
    return result if tf.get_static_value(size) is None else tf_internals.fold_constant(result)
