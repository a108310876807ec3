"""Colour ops, as Pillow defines them.

In their arguments a number is exact, a pair is a uniform range, and `p` is the probability that the
op applies. Each only lists its instructions; engine/program.py explains how those run.
"""

import dataclasses
import itertools
from typing import Annotated

import numpy as np
import tensorflow as tf

from tfext.common.argument_types import (
    FloatOrRange,
    Interval,
    IntOrRange,
    Probability,
    Range,
    ends,
)
from tfext.engine.colour import ColourOp
from tfext.engine.context import Context
from tfext.engine.fields import Example
from tfext.engine.program import RandomChoice, template
from tfext.engine.registry import built_in
from tfext.kernels.instructions import MAX_SIGMA, PILLOWS_LUMA, WIDTH, Code, step

_MAX_FACTOR = 1000

Factor = Annotated[FloatOrRange, Interval(0, _MAX_FACTOR)]
_Pair = tuple[float, float]
# In the jitter ops, one number is the spread to either side, and a pair is the range itself.
FactorJitter = (
    Annotated[float, Range(0, _MAX_FACTOR - 1)] | Annotated[_Pair, Interval(0, _MAX_FACTOR)]
)
HueJitter = Annotated[float, Range(0, 0.5)] | Annotated[_Pair, Interval(-1, 1)]
HsvHueJitter = Annotated[float, Range(0, 0.5)] | Annotated[_Pair, Interval(-0.5, 0.5)]
HsvGainJitter = Annotated[float, Range(0, 1)] | Annotated[_Pair, Interval(0, 3)]

# For each adjustment: its instruction, and that instruction's values after the amount.
_ADJUSTMENTS: dict[str, tuple[Code, tuple[float, ...]]] = {
    "brightness": (Code.BLEND, ()),
    "contrast": (Code.CONTRAST, ()),
    "saturation": (Code.SATURATION, PILLOWS_LUMA),
    "sharpness": (Code.SHARPNESS, (0.5,)),
    "hue": (Code.HUE, ()),
    "solarize": (Code.SOLARIZE, ()),
    "blur": (Code.BLUR, ()),
}


def adjust(kind: str, amount: FloatOrRange) -> np.ndarray:
    """Returns the template of one adjustment, by an exact amount or by one drawn from a range."""
    code, other_values = _ADJUSTMENTS[kind]
    low, high = ends(amount)
    return template(step(code, low, *other_values), draw=[high - low])


def _sometimes(instruction: np.ndarray, p: float) -> RandomChoice:
    return RandomChoice([[instruction]], p)


@built_in
@dataclasses.dataclass(frozen=True)
class Brightness(ColourOp):
    """Makes the image darker or brighter.

    Args:
      factor: A number, or a range to draw from. 0 gives black, and 1 leaves the image as it is.
    """

    factor: Factor
    p: Probability = 1

    def random_choice(self) -> RandomChoice:
        return _sometimes(adjust("brightness", self.factor), self.p)


@built_in
@dataclasses.dataclass(frozen=True)
class Contrast(ColourOp):
    """Lowers or raises the contrast.

    Args:
      factor: A number, or a range to draw from. 0 gives the image's mean grey everywhere, and 1
        leaves the image as it is.
    """

    factor: Factor
    p: Probability = 1

    def random_choice(self) -> RandomChoice:
        return _sometimes(adjust("contrast", self.factor), self.p)


@built_in
@dataclasses.dataclass(frozen=True)
class Saturation(ColourOp):
    """Lowers or raises the saturation of the colours.

    Args:
      factor: A number, or a range to draw from. 0 gives a grey image, and 1 leaves the image as it
        is.
    """

    factor: Factor
    p: Probability = 1

    def random_choice(self) -> RandomChoice:
        return _sometimes(adjust("saturation", self.factor), self.p)


@built_in
@dataclasses.dataclass(frozen=True)
class Sharpness(ColourOp):
    """Smooths or sharpens the image.

    Args:
      factor: A number, or a range to draw from. 0 gives a smoothed image, 1 leaves the image as it
        is, and larger factors sharpen it.
    """

    factor: Factor
    p: Probability = 1

    def random_choice(self) -> RandomChoice:
        return _sometimes(adjust("sharpness", self.factor), self.p)


@built_in
@dataclasses.dataclass(frozen=True)
class Hue(ColourOp):
    """Shifts the hue around the colour wheel.

    Args:
      shift: The fraction of a full turn, from -1 to 1: a number, or a range to draw from.
    """

    shift: Annotated[FloatOrRange, Interval(-1, 1)]
    p: Probability = 1

    def random_choice(self) -> RandomChoice:
        return _sometimes(adjust("hue", self.shift), self.p)


@built_in
@dataclasses.dataclass(frozen=True)
class Solarize(ColourOp):
    """Inverts the pixel values at or above a threshold.

    Args:
      threshold: A pixel value on the scale of 0 to 255, or a range to draw from.
    """

    threshold: Annotated[FloatOrRange, Interval(0, 256)] = 128
    p: Probability = 1

    def check(self) -> None:
        if 0 < np.max(self.threshold) < 1:
            raise ValueError(
                f"threshold is a pixel value from 0 to 255, not a fraction: {self.threshold}."
            )

    def random_choice(self) -> RandomChoice:
        return _sometimes(adjust("solarize", self.threshold), self.p)


@built_in
@dataclasses.dataclass(frozen=True)
class Posterize(ColourOp):
    """Keeps only the highest bits of each pixel value.

    Args:
      bits: How many bits to keep, from 0 to 8: a number, or a range that includes both of its ends.
    """

    bits: Annotated[IntOrRange, Interval(0, 8)]
    p: Probability = 1

    def random_choice(self) -> RandomChoice:
        low, high = ends(self.bits)
        options = [[template(step(Code.POSTERIZE, bits))] for bits in range(low, high + 1)]
        return RandomChoice(options, self.p)


@built_in
@dataclasses.dataclass(frozen=True)
class Autocontrast(ColourOp):
    """Stretches the values of each channel so that they span 0 to 255."""

    p: Probability = 1

    def random_choice(self) -> RandomChoice:
        return _sometimes(template(step(Code.AUTOCONTRAST)), self.p)


@built_in
@dataclasses.dataclass(frozen=True)
class Equalize(ColourOp):
    """Equalizes the histogram of each channel."""

    p: Probability = 1

    def random_choice(self) -> RandomChoice:
        return _sometimes(template(step(Code.EQUALIZE)), self.p)


@built_in
@dataclasses.dataclass(frozen=True)
class Invert(ColourOp):
    """Inverts the image, so that each pixel value v becomes 255 - v."""

    p: Probability = 1

    def random_choice(self) -> RandomChoice:
        return _sometimes(adjust("solarize", 0), self.p)


@built_in
@dataclasses.dataclass(frozen=True)
class Grayscale(ColourOp):
    """Converts the image to grey, and keeps its number of channels."""

    p: Probability = 1

    def random_choice(self) -> RandomChoice:
        return _sometimes(adjust("saturation", 0), self.p)


@built_in
@dataclasses.dataclass(frozen=True)
class GaussianBlur(ColourOp):
    """Blurs the image with a Gaussian filter.

    The image is reflected beyond its edges.

    Args:
      sigma: The standard deviation in pixels: a number, or a range to draw from.
    """

    sigma: Annotated[FloatOrRange, Interval(0, MAX_SIGMA)]
    p: Probability = 1

    def random_choice(self) -> RandomChoice:
        return _sometimes(adjust("blur", self.sigma), self.p)


@built_in
@dataclasses.dataclass(frozen=True)
class ColorJitter(ColourOp):
    """Changes the brightness, contrast, saturation and hue at random, as torchvision does.

    The four changes come in a random order. For each argument, one number is the spread to either
    side, so `brightness=0.4` draws a factor from 0.6 to 1.4. A pair is the range itself.

    Args:
      brightness, contrast, saturation: The spread of the factor around 1, or its range.
      hue: The spread of the shift around 0, or its range, as a fraction of a full turn. The spread
        can be up to 0.5.

    Example:
      >>> import numpy as np
      >>> import tfext
      >>> grey = np.full((32, 32, 3), 100, np.uint8)
      >>> jittered = tfext.pipeline("color_jitter(brightness=0.4)")(grey)
      >>> 60 <= int(jittered[0, 0, 0]) <= 140
      True
    """

    brightness: FactorJitter = 0
    contrast: FactorJitter = 0
    saturation: FactorJitter = 0
    hue: HueJitter = 0
    p: Probability = 1

    def random_choice(self) -> RandomChoice:
        factors = {
            "brightness": self.brightness,
            "contrast": self.contrast,
            "saturation": self.saturation,
        }
        steps = []
        for kind, jitter in factors.items():
            if jitter != 0:
                low, high = _jitter_range(jitter, middle=1)
                steps.append(adjust(kind, (max(low, 0), high)))
        if self.hue != 0:
            steps.append(adjust("hue", _jitter_range(self.hue, middle=0)))
        orders = itertools.permutations(steps or [template(step(Code.NOTHING))])
        return RandomChoice(list(orders), self.p)


@built_in
@dataclasses.dataclass(frozen=True)
class HsvJitter(ColourOp):
    """Changes the hue, saturation and value of HSV at random, as Ultralytics does.

    For each argument, one number is the spread to either side, and a pair is the range itself.

    Args:
      hue: The spread of the shift around 0, or its range, as a fraction of a full turn.
      saturation, value: The spread of the factor around 1, or its range.
    """

    hue: HsvHueJitter = 0.015
    saturation: HsvGainJitter = 0.7
    value: HsvGainJitter = 0.4
    p: Probability = 1

    def describe(self, example: Example, context: Context) -> Example:
        # A template has one random value and this instruction has three, so they are drawn here.
        chance, draws = tf.split(context.draw_uniform(4), [1, 3])
        ranges = [
            _jitter_range(self.value, middle=1),
            _jitter_range(self.hue, middle=0),
            _jitter_range(self.saturation, middle=1),
        ]
        low, high = np.transpose(np.array(ranges, np.float64))
        amounts = low + (high - low) * draws
        instructions = (step(Code.HSV) + tf.pad(amounts, [[1, WIDTH - 4]]))[None]
        if self.p < 1:  # An instruction of zeros does nothing.
            instructions *= tf.cast(chance < self.p, tf.float64)
        return self._extend_programs(lambda program: program.then(instructions), example, context)


def _jitter_range(jitter: FloatOrRange, middle: float) -> tuple[float, float]:
    return jitter if isinstance(jitter, tuple) else (middle - jitter, middle + jitter)
