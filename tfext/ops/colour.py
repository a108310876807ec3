"""Colour ops, as Pillow defines them. A number is exact, and a pair is a uniform range."""

import dataclasses
import itertools
from typing import Any

import numpy as np
import tensorflow as tf

from tfext.common import arguments
from tfext.engine.colour import ColourOp
from tfext.engine.context import Context
from tfext.engine.fields import Example
from tfext.engine.op import built_in
from tfext.engine.program import RandomChoice, linear
from tfext.kernels.instructions import MAX_SIGMA, PILLOWS_LUMA, WIDTH, Code, step

Span = float | tuple[float, float]

_MAX_FACTOR = 1000
# By the name of what they change: the step, the values after its first, and that one's limits.
_STEPS: dict[str, tuple[Code, tuple[float, ...], float, float]] = {
    "brightness": (Code.BLEND, (), 0, _MAX_FACTOR),
    "contrast": (Code.CONTRAST, (), 0, _MAX_FACTOR),
    "saturation": (Code.SATURATION, PILLOWS_LUMA, 0, _MAX_FACTOR),
    "sharpness": (Code.SHARPNESS, (0.5,), 0, _MAX_FACTOR),
    "hue": (Code.HUE, (), -1, 1),
    "solarize": (Code.SOLARIZE, (), 0, 256),
    "blur": (Code.BLUR, (), 0, MAX_SIGMA),
}


def change(kind: str, amount: Any, name: str = "factor") -> np.ndarray:
    """One step, by an amount or a range of them."""
    code, rest, lowest, highest = _STEPS[kind]
    low, high = arguments.span(name, amount, lowest, highest)
    return linear(step(code, low, *rest), draw=[high - low])


@built_in
@dataclasses.dataclass(frozen=True)
class Brightness(ColourOp):
    """0 gives black, and 1 the image."""

    factor: Span
    p: float = 1

    def lottery(self) -> RandomChoice:
        return RandomChoice([[change("brightness", self.factor)]], self.p)


@built_in
@dataclasses.dataclass(frozen=True)
class Contrast(ColourOp):
    """0 gives the image's mean grey."""

    factor: Span
    p: float = 1

    def lottery(self) -> RandomChoice:
        return RandomChoice([[change("contrast", self.factor)]], self.p)


@built_in
@dataclasses.dataclass(frozen=True)
class Saturation(ColourOp):
    """0 gives each pixel's grey."""

    factor: Span
    p: float = 1

    def lottery(self) -> RandomChoice:
        return RandomChoice([[change("saturation", self.factor)]], self.p)


@built_in
@dataclasses.dataclass(frozen=True)
class Sharpness(ColourOp):
    """0 gives a smoothed image."""

    factor: Span
    p: float = 1

    def lottery(self) -> RandomChoice:
        return RandomChoice([[change("sharpness", self.factor)]], self.p)


@built_in
@dataclasses.dataclass(frozen=True)
class Hue(ColourOp):
    """Turns the colour wheel by a share of a full turn."""

    shift: Span
    p: float = 1

    def lottery(self) -> RandomChoice:
        return RandomChoice([[change("hue", self.shift, "shift")]], self.p)


@built_in
@dataclasses.dataclass(frozen=True)
class Solarize(ColourOp):
    """Inverts the levels from `threshold` up."""

    threshold: Span = 128
    p: float = 1

    def lottery(self) -> RandomChoice:
        outcome = change("solarize", self.threshold, "threshold")
        if 0 < np.max(self.threshold) < 1:
            raise ValueError(f"threshold is a level from 0 to 255, not a share: {self.threshold}.")
        return RandomChoice([[outcome]], self.p)


@built_in
@dataclasses.dataclass(frozen=True)
class Posterize(ColourOp):
    """Keeps so many of each level's highest bits."""

    bits: int | tuple[int, int]
    p: float = 1

    def lottery(self) -> RandomChoice:
        low, high = map(int, arguments.span("bits", self.bits, 0, 8, arguments.integer))
        return RandomChoice(
            [[linear(step(Code.POSTERIZE, b))] for b in range(low, high + 1)], self.p
        )


@built_in
@dataclasses.dataclass(frozen=True)
class Autocontrast(ColourOp):
    """Stretches each channel over all levels."""

    p: float = 1

    def lottery(self) -> RandomChoice:
        return RandomChoice([[linear(step(Code.AUTOCONTRAST))]], self.p)


@built_in
@dataclasses.dataclass(frozen=True)
class Equalize(ColourOp):
    """Flattens each channel's histogram."""

    p: float = 1

    def lottery(self) -> RandomChoice:
        return RandomChoice([[linear(step(Code.EQUALIZE))]], self.p)


@built_in
@dataclasses.dataclass(frozen=True)
class Invert(ColourOp):
    p: float = 1

    def lottery(self) -> RandomChoice:
        return RandomChoice([[change("solarize", 0)]], self.p)


@built_in
@dataclasses.dataclass(frozen=True)
class Grayscale(ColourOp):
    """It keeps the number of channels."""

    p: float = 1

    def lottery(self) -> RandomChoice:
        return RandomChoice([[change("saturation", 0)]], self.p)


@built_in
@dataclasses.dataclass(frozen=True)
class GaussianBlur(ColourOp):
    """`sigma` is in pixels. The image is mirrored beyond its edges."""

    sigma: Span
    p: float = 1

    def lottery(self) -> RandomChoice:
        return RandomChoice([[change("blur", self.sigma, "sigma")]], self.p)


@built_in
@dataclasses.dataclass(frozen=True)
class ColorJitter(ColourOp):
    """torchvision's: a number is the spread to either side, and the order is random."""

    brightness: Span = 0
    contrast: Span = 0
    saturation: Span = 0
    hue: Span = 0
    p: float = 1

    def lottery(self) -> RandomChoice:
        steps = []
        for kind in ("brightness", "contrast", "saturation", "hue"):
            ends, limit = getattr(self, kind), 0.5 if kind == "hue" else _MAX_FACTOR - 1
            if not isinstance(ends, tuple):
                spread = arguments.number(kind, ends, 0, limit)
                ends = (-spread, spread) if kind == "hue" else (max(1 - spread, 0), 1 + spread)
            steps += [change(kind, ends, kind)] * (getattr(self, kind) != 0)
        return RandomChoice(
            list(itertools.permutations(steps or [linear(step(Code.NOTHING))])), self.p
        )


@built_in
@dataclasses.dataclass(frozen=True)
class HsvJitter(ColourOp):
    """Ultralytics': shifts the hue by a share of a turn, and scales HSV's other two.

    A number is the spread to either side, and a pair the range of the shift or the factor.
    """

    hue: Span = 0.015
    saturation: Span = 0.7
    value: Span = 0.4
    p: float = 1

    def check(self) -> None:
        super().check()
        self._spans()

    def describe(self, example: Example, context: Context) -> Example:
        chance, draws = tf.split(context.draw_uniform(4), [1, 3])
        low, high = np.transpose(self._spans())
        values = tf.pad(low + (high - low) * draws, [[1, WIDTH - 4]]) + step(Code.HSV)
        steps = values[None] if self.p == 1 else values[None] * tf.cast(chance < self.p, tf.float64)
        return self.with_steps(lambda program: program.then(steps), example, context)

    def _spans(self) -> list[tuple[float, float]]:
        spans = []
        for name, middle, reach, most in [
            ("value", 1, 1, 3),
            ("hue", 0, 0.5, 0.5),
            ("saturation", 1, 1, 3),
        ]:
            if not isinstance(ends := getattr(self, name), tuple):
                ends = middle - arguments.number(name, ends, 0, reach), middle + ends
            spans.append(arguments.span(name, ends, middle - reach, most))
        return spans
