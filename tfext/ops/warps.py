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
    """Flips left and right."""

    p: Probability = 0.5
    follows_warps: ClassVar[bool] = True
    printed_by_position: ClassVar[int] = 0

    def move(self, view: View, context: Context) -> View:
        return view.flip(_draw_flips((0, self.p), context))


@built_in
@dataclasses.dataclass(frozen=True)
class FlipUd(GeometricOp):
    """Flips top and bottom."""

    p: Probability = 0.5
    follows_warps: ClassVar[bool] = True
    printed_by_position: ClassVar[int] = 0

    def move(self, view: View, context: Context) -> View:
        return view.flip(_draw_flips((self.p, 0), context))


@built_in
@dataclasses.dataclass(frozen=True)
class Rot90(GeometricOp):
    """Rotates counter-clockwise by quarter turns. A range of `turns` includes both its ends."""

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

    Attributes:
      fill: What comes in from outside an image. A mask has its own fill.
      method: "bilinear" or "nearest", for images.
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
    """Rotates counter-clockwise about the centre, keeping the size."""

    degrees: Degrees
    p: Probability = 1

    def move(self, view: View, context: Context) -> View:
        return Affine(self.degrees, p=self.p, fill=self.fill, method=self.method).move(
            view, context
        )


@built_in
@dataclasses.dataclass(frozen=True)
class Affine(WarpOp):
    """Shears, rotates and scales about the centre, and then shifts. It keeps the size.

    Attributes:
      degrees: The rotation, counter-clockwise.
      translate: The shift, as a fraction of each side. A range is drawn anew for each axis.
      scale: The factor by which things grow.
      shear: In degrees, along x.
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
    """torchvision's RandomPerspective: each corner moves inwards by a random amount.

    That is at most `distortion` times half of each side. Over 0.66, the image could fold.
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
