"""Flips, quarter turns and warps.

In their arguments a number is exact, a pair is a uniform range, and `p` is the probability that the
op applies.
"""

import dataclasses
import math
from typing import Annotated, ClassVar, Literal

import numpy as np
import tensorflow as tf

from tfext.common.argument_types import (
    FloatOrRange,
    Interval,
    IntOrRange,
    PerChannel,
    Probability,
    Range,
    ends,
)
from tfext.engine.context import Context
from tfext.engine.passes import GeometricOp
from tfext.engine.registry import built_in
from tfext.kernels.view import View, Warp

Degrees = Annotated[FloatOrRange, Interval(-3600, 3600)]

_MAX_FILL_CHANNELS = 4
# The (y, x) flips for 0 to 3 quarter turns. An odd number of turns transposes first.
_FLIPS_OF_TURNS = [[0, 0], [1, 0], [1, 1], [0, 1]]


@built_in
@dataclasses.dataclass(frozen=True)
class FlipLr(GeometricOp):
    """Flips the image left to right, by default half of the time.

    Args:
      p: The probability of a flip. `flip_lr(1)` always flips.

    Example:
      >>> import numpy as np
      >>> import tfext
      >>> pp = tfext.pipeline("flip_lr(1)", roles={"boxes": tfext.roles.Boxes("xyxy")})
      >>> image = np.zeros((50, 100, 3), np.uint8)
      >>> pp({"image": image, "boxes": [[0.0, 10.0, 30.0, 40.0]]})["boxes"].numpy().tolist()
      [[70.0, 10.0, 100.0, 40.0]]
    """

    p: Probability = 0.5
    follows_warps: ClassVar[bool] = True
    printed_by_position: ClassVar[int] = 0

    def move(self, view: View, context: Context) -> View:
        return view.flip(_draw_flips((0, self.p), context))


@built_in
@dataclasses.dataclass(frozen=True)
class FlipUd(GeometricOp):
    """Flips the image upside down, by default half of the time.

    Args:
      p: The probability of a flip. `flip_ud(1)` always flips.
    """

    p: Probability = 0.5
    follows_warps: ClassVar[bool] = True
    printed_by_position: ClassVar[int] = 0

    def move(self, view: View, context: Context) -> View:
        return view.flip(_draw_flips((self.p, 0), context))


@built_in
@dataclasses.dataclass(frozen=True)
class Rot90(GeometricOp):
    """Rotates the image counter-clockwise by a multiple of 90 degrees.

    Args:
      turns: The number of quarter turns, or a range that includes both of its ends. `rot90((0, 3))`
        draws one of the four orientations.
    """

    turns: Annotated[IntOrRange, Interval(-1000, 1000)]
    p: Probability = 1

    def move(self, view: View, context: Context) -> View:
        low, high = ends(self.turns)
        turns = low
        if low < high or self.p < 1:
            chance, draw = tf.unstack(context.draw_uniform(2))
            turns = tf.where(chance < self.p, low + tf.cast(draw * (high - low + 1), tf.int32), 0)
        return view.transpose(turns % 2 > 0).flip(tf.gather(_FLIPS_OF_TURNS, turns % 4))


@dataclasses.dataclass(frozen=True, kw_only=True)
class WarpOp(GeometricOp):
    """An op that warps, and keeps the size.

    Args:
      fill: The value of the pixels that come from outside the image: one number, or one for each
        channel. A mask gets its own fill.
      method: The interpolation method for images: "bilinear" or "nearest".
    """

    fill: PerChannel = 0
    method: Literal["bilinear", "nearest"] = "bilinear"
    warps: ClassVar[bool] = True
    printed_by_position: ClassVar[int] = 0

    def check(self) -> None:
        if np.size(self.fill) > _MAX_FILL_CHANNELS:
            raise ValueError(f"fill may have four channels at most, not {self.fill}.")

    def _warp(
        self, view: View, matrix: tf.Tensor, applies: tf.Tensor | bool, axis_aligned: bool = False
    ) -> View:
        bilinear = self.method == "bilinear"
        return view.replace(
            warp=Warp(matrix, applies, bilinear, self.fill, axis_aligned=axis_aligned)
        )


@built_in
@dataclasses.dataclass(frozen=True)
class Rotate(WarpOp):
    """Rotates the image counter-clockwise about its centre, and keeps its size.

    Args:
      degrees: One exact angle, or a range to draw it from. Unlike in torchvision, `rotate(15)`
        always rotates by 15 degrees. For a random angle, write `rotate((-15, 15))`.

    Example:
      >>> import numpy as np
      >>> import tfext
      >>> white = np.full((64, 64, 3), 255, np.uint8)
      >>> rotated = tfext.pipeline("rotate((30, 60), fill=128)")(white).numpy()
      >>> rotated[0, 0].tolist(), rotated[32, 32].tolist()  # A corner, and the centre.
      ([128, 128, 128], [255, 255, 255])
    """

    degrees: Degrees
    p: Probability = 1

    def move(self, view: View, context: Context) -> View:
        return Affine(self.degrees, p=self.p, fill=self.fill, method=self.method).move(
            view, context
        )


@built_in
@dataclasses.dataclass(frozen=True)
class Affine(WarpOp):
    """Shears, rotates, scales and shifts the image, and keeps its size.

    The first three happen about the image's centre, and the shift comes last. Each argument is one
    exact number, or a range to draw from.

    Args:
      degrees: The angle of the rotation, counter-clockwise.
      translate: The shift, as a fraction of the height and of the width. 0.1 always shifts by a
        tenth of each. With (-0.1, 0.1), each axis draws its own shift.
      scale: The zoom factor. Above 1, objects get larger.
      shear: The angle of the shear along the x axis, in degrees.

    Example:
      >>> import numpy as np
      >>> import tfext
      >>> pp = tfext.pipeline("affine((-10, 10), translate=(-0.1, 0.1), scale=(0.8, 1.2))")
      >>> pp(np.zeros((48, 64, 3), np.uint8)).shape
      TensorShape([48, 64, 3])
    """

    degrees: Degrees = 0
    translate: Annotated[FloatOrRange, Interval(-1, 1)] = 0
    scale: Annotated[FloatOrRange, Interval(0.001, 1000)] = 1
    shear: Annotated[FloatOrRange, Interval(-89, 89)] = 0
    p: Probability = 1

    def move(self, view: View, context: Context) -> View:
        arguments = [self.degrees, self.translate, self.translate, self.scale, self.shear]
        low, high = np.array([(0, 1), *map(ends, arguments)], np.float64).T
        is_random = 0 < self.p < 1 or (low < high)[1:].any()
        draws = context.draw_uniform(len(low)) if is_random else tf.zeros(len(low), tf.float64)
        chance, degrees, shift_y, shift_x, scale, shear = tf.unstack(low + (high - low) * draws)

        # The matrix leads from the output back: it undoes the shift, the rotation, then the shear.
        angle, slant = degrees * (math.pi / 180), tf.tan(shear * (math.pi / 180))
        cos, sin = tf.cos(angle) / scale, tf.sin(angle) / scale
        linear = tf.stack([[cos, sin], [slant * cos - sin, slant * sin + cos]])
        size = tf.cast(view.size, tf.float64)
        shifted_centre = size * (tf.stack([shift_y, shift_x]) + 0.5)
        offset = size / 2 - tf.linalg.matvec(linear, shifted_centre)
        matrix = tf.concat([linear, offset[:, None]], axis=1)
        applies = True if self.p == 1 else chance < self.p
        axis_aligned = ends(self.degrees) == ends(self.shear) == (0, 0)
        return self._warp(view, matrix, applies, axis_aligned)


@built_in
@dataclasses.dataclass(frozen=True)
class Perspective(WarpOp):
    """Warps the image by a random perspective, as torchvision's `RandomPerspective` does.

    Each corner moves inwards by a random amount, and the image keeps its size. A field with the
    role `tfext.roles.Flow` cannot follow this op.

    Args:
      distortion: How far a corner can move, as a fraction of half the height and half the width.
        The limit is 0.66, above which the image could fold over.
    """

    distortion: Annotated[float, Range(0, 0.66)] = 0.5
    p: Probability = 1

    def move(self, view: View, context: Context) -> View:
        chance, draws = tf.split(context.draw_uniform(9), [1, 8])
        corners, size = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]]), tf.cast(view.size, tf.float64)
        moved = corners + tf.reshape(draws, [4, 2]) * (0.5 - corners) * self.distortion
        matrix = _basis_to(corners * size) @ tf.linalg.inv(_basis_to(moved * size))
        return self._warp(view, matrix, True if self.p == 1 else chance[0] < self.p)


def _basis_to(points: tf.Tensor) -> tf.Tensor:
    """Returns the projective map that takes the three axes, and their sum, to four points."""
    homogeneous = tf.transpose(tf.pad(points, [[0, 0], [0, 1]], constant_values=1))
    first_three, fourth = tf.split(homogeneous, [3, 1], axis=1)
    return first_three * tf.transpose(tf.linalg.solve(first_three, fourth))


def _draw_flips(probabilities: tuple[float, float], context: Context) -> tf.Tensor:
    """Returns 1 for each of (y, x) that is flipped. It draws nothing if both are certain."""
    if set(probabilities) <= {0, 1}:
        return tf.constant([int(probability) for probability in probabilities])
    limits = np.int64(np.multiply(probabilities, 2**52))
    return tf.cast(context.draw_seed() % 2**52 < limits, tf.int32)
