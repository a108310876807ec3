"""Flips, quarter turns and warps. A number is exact, and a pair is a uniform range."""

import dataclasses
import math
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from tfext.common import arguments
from tfext.engine.context import Context
from tfext.engine.op import built_in
from tfext.engine.passes import GeometricOp
from tfext.kernels.view import View, Warp

Span = float | tuple[float, float]


@dataclasses.dataclass(frozen=True)
class _Sometimes(GeometricOp):
    """Subclasses have the field `p`."""

    printed_by_position: ClassVar[int] = 0

    def check(self) -> None:
        super().check()
        arguments.number("p", vars(self)["p"], 0, 1)


@built_in
@dataclasses.dataclass(frozen=True)
class FlipLr(_Sometimes):
    """Mirrors left and right."""

    p: float = 0.5
    follows_warps: ClassVar[bool] = True

    def move(self, view: View, context: Context) -> View:
        return view.flip(_flips(context, (0, self.p)))


@built_in
@dataclasses.dataclass(frozen=True)
class FlipUd(_Sometimes):
    """Mirrors top and bottom."""

    p: float = 0.5
    follows_warps: ClassVar[bool] = True

    def move(self, view: View, context: Context) -> View:
        return view.flip(_flips(context, (self.p, 0)))


@built_in
@dataclasses.dataclass(frozen=True)
class Rot90(_Sometimes):
    """Quarter turns against the clock. A pair includes both its ends."""

    turns: int | tuple[int, int]
    p: float = 1

    def check(self) -> None:
        super().check()
        arguments.span("turns", self.turns, -1000, 1000, arguments.integer)

    def move(self, view: View, context: Context) -> View:
        low, high = arguments.span("turns", self.turns, -1000, 1000, arguments.integer)
        turns: Any = low % 4
        if low < high or self.p < 1:
            chance, draw = tf.unstack(context.draw_uniform(2))
            turns = (
                tf.where(chance < self.p, tf.cast(draw * (high - low + 1), tf.int32) + low, 0) % 4
            )
        return view.transpose(turns % 2 > 0).flip(
            tf.gather([[0, 0], [1, 0], [1, 1], [0, 1]], turns)
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Warping(_Sometimes):
    """It keeps the size. What comes from outside is `fill` in images, and in a mask its own."""

    fill: float | tuple[float, ...] = 0
    method: str = "bilinear"
    warps: ClassVar[bool] = True

    def check(self) -> None:
        super().check()
        arguments.one_of("method", self.method, ("bilinear", "nearest"))
        arguments.channelwise("fill", self.fill)
        if np.size(self.fill) > 4:
            raise ValueError(f"fill may have four channels at most, not {self.fill}.")

    def warped(self, view: View, matrix: tf.Tensor, chance: tf.Tensor) -> View:
        applies = vars(self)["p"] == 1 or chance < vars(self)["p"]
        return view.replace(warp=Warp(matrix, applies, self.method == "bilinear", self.fill))


@dataclasses.dataclass(frozen=True)
class _Affine(_Warping):
    def check(self) -> None:
        super().check()
        self._spans()

    def _spans(self) -> list[tuple[float, float]]:
        given = {"translate": 0, "scale": 1, "shear": 0} | vars(self)
        limits = {
            "degrees": (-3600, 3600),
            "translate": (-1, 1),
            "scale": (0.001, 1000),
            "shear": (-89, 89),
        }
        names = "degrees", "translate", "translate", "scale", "shear"
        return [arguments.span(name, given[name], *limits[name]) for name in names]

    def move(self, view: View, context: Context) -> View:
        low, high = np.transpose([(0, 1), *self._spans()])
        is_random = 0 < vars(self)["p"] < 1 or (low < high)[1:].any()
        draws = low + (high - low) * (
            context.draw_uniform(6) if is_random else tf.zeros(6, tf.float64)
        )
        chance, degrees, down, across, scale, shear = tf.unstack(draws)
        cos, sin = (f(degrees * (math.pi / 180)) / scale for f in (tf.cos, tf.sin))
        slant, size = tf.tan(shear * (math.pi / 180)), tf.cast(view.size, tf.float64)
        # From the output back: about the middle, undo the shift, the turn and then the shear.
        back = tf.stack([[cos, sin], [slant * cos - sin, slant * sin + cos]])
        shift = size / 2 - tf.linalg.matvec(back, size * (tf.stack([down, across]) + 0.5))
        return self.warped(view, tf.concat([back, shift[:, None]], axis=1), chance)


@built_in
@dataclasses.dataclass(frozen=True)
class Rotate(_Affine):
    """Turns about the middle, against the clock."""

    degrees: Span
    p: float = 1


@built_in
@dataclasses.dataclass(frozen=True)
class Affine(_Affine):
    """Shears along x by degrees, turns and scales about the middle, and shifts.

    `translate` is a share of each side, drawn anew for each.
    """

    degrees: Span = 0
    translate: Span = 0
    scale: Span = 1
    shear: Span = 0
    p: float = 1


@built_in
@dataclasses.dataclass(frozen=True)
class Perspective(_Warping):
    """torchvision's: each corner moves inwards, by up to `distortion` of half of each side."""

    distortion: float = 0.5
    p: float = 1

    def check(self) -> None:
        super().check()
        arguments.number("distortion", self.distortion, 0, 0.66)  # More could fold the image.

    def move(self, view: View, context: Context) -> View:
        chance, draws = tf.split(context.draw_uniform(9), [1, 8])
        corners, size = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]]), tf.cast(view.size, tf.float64)
        moved = corners + tf.reshape(draws, [4, 2]) * (0.5 - corners) * self.distortion
        matrix = _from_basis(corners * size) @ tf.linalg.inv(_from_basis(moved * size))
        return self.warped(view, matrix, chance[0])


def _from_basis(points: tf.Tensor) -> tf.Tensor:
    """The projective map that takes the three axes, and their sum, to four points."""
    first, last = tf.split(
        tf.transpose(tf.pad(points, [[0, 0], [0, 1]], constant_values=1)), [3, 1], 1
    )
    return first * tf.transpose(tf.linalg.solve(first, last))


def _flips(context: Context, chances: tuple[float, float]) -> tf.Tensor:
    if set(chances) <= {0, 1}:
        return tf.constant(list(map(int, chances)))
    limits = np.int64(np.multiply(chances, 2**52))
    return tf.cast(context.draw_seed() % 2**52 < limits, tf.int32)
