"""RandAugment in three styles. Each is a table of its equally likely outcomes."""

import dataclasses
import functools
import math
import statistics
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from tfext.common import arguments
from tfext.engine import passes
from tfext.engine.colour import ColourOp
from tfext.engine.context import Context
from tfext.engine.fields import Example
from tfext.engine.op import built_in
from tfext.engine.program import Drawn, RandomChoice, drawn_steps, linear
from tfext.engine.roles import Image
from tfext.kernels.instructions import Code, step
from tfext.kernels.view import Warp
from tfext.ops.colour import change

_TIMM_LEVELS = 16  # Quantiles that stand for its normally jittered magnitude.
_NUDGE = 1e-4  # Settles a pixel that falls right between two, as the peer's rounding does.


@built_in
@dataclasses.dataclass(frozen=True)
class Randaug(ColourOp):
    """Applies `num_layers` ops, each drawn from the style's list. Its warps move masks too."""

    num_layers: int = 2
    magnitude: float = 10
    style: str = "big_vision"
    p: float = 1
    printed_by_position: ClassVar[int] = 2

    def lottery(self) -> RandomChoice:
        arguments.integer("num_layers", self.num_layers, 0, 100)
        arguments.one_of("style", self.style, _STYLES)
        check = arguments.integer if self.style == "torchvision" else arguments.number
        check("magnitude", self.magnitude, 0, 30)
        return RandomChoice(
            _outcomes(self.style, self.magnitude), 0.5 if self.style == "timm" else 1
        )

    def may_move(self, key: str) -> bool:
        return self.num_layers > 0

    def describe(self, example: Example, context: Context) -> Example:
        if not self.num_layers:
            return self.with_steps(lambda program: program, example, context)
        moved = self.moved_in(example, context)
        view = passes.whole_view(self, moved, example, context)
        draws = [Drawn(self.lottery(), *context.reserve_draw()) for _ in range(self.num_layers)]
        steps = drawn_steps(draws, view.size, context.native)
        if self.p < 1:
            steps *= tf.cast(context.draw_uniform(1) < self.p, tf.float64)
        others = [each for each in moved if not isinstance(each[2], Image)]
        for layer in tf.unstack(steps) if others else ():
            warp = Warp(tf.reshape(layer[1:7], [2, 3]), tf.equal(layer[0], Code.WARP))
            example = passes.move(self, others, view.replace(warp=warp), example, context)
        return self.with_steps(lambda program: program.then(steps), example, context)


@functools.cache
def _outcomes(style: str, magnitude: float) -> np.ndarray:
    return np.array([[outcome] for sign in (1, -1) for outcome in _STYLES[style](magnitude, sign)])


def _big_vision(magnitude: float, sign: int) -> Iterator[np.ndarray]:
    strength = magnitude / 10
    factor, shear, shift = 0.1 + 1.8 * strength, sign * 0.3 * strength, sign * 100 * strength
    warp = functools.partial(_warp, fill=128)
    bits, reach = int(4 * strength), int(40 * strength)
    yield from map(_fixed, [Code.AUTOCONTRAST, Code.EQUALIZE])
    yield change("solarize", 0)
    # It works in uint8, where a threshold wraps round and a shift is of 7 bits at most.
    yield change("solarize", int(256 * strength) % 256)
    yield _fixed(Code.POSTERIZE, bits if 1 <= bits <= 8 else 1)
    yield _fixed(Code.SOLARIZE_ADD, int(110 * strength))
    yield change("brightness", factor)
    yield linear(step(Code.BLEND, factor), area=[0, 1 / 256])  # Its contrast.
    yield _fixed(Code.SATURATION, factor, *np.multiply([0.2989, 0.587, 0.114], 255.5 / 255))
    yield _fixed(Code.SHARPNESS, factor, _NUDGE)
    # Its cutout and shifts are in pixels, and meant for 224 of them. On fewer they shrink.
    around = {"tall": [-reach, 0, reach, 0], "wide": [0, -reach, 0, reach]}
    yield linear(step(Code.CUTOUT, fill=128), y=[1, 0, 1, 0], x=[0, 1, 0, 1], **around)
    yield _rotation(sign * 30 * strength, warp)
    yield warp([1, 0, 0, shear, 1, _NUDGE - shear / 2])  # It shears about the first pixel's middle.
    yield warp([1, shear, _NUDGE - shear / 2, 0, 1, 0])
    yield warp([1, 0, 0, 0, 1, _NUDGE], wide=[0, 0, 0, 0, 0, shift])
    yield warp([1, 0, _NUDGE, 0, 1, 0], tall=[0, 0, shift])


def _timm(magnitude: float, sign: int) -> Iterator[np.ndarray]:
    warp = functools.partial(_warp, fill=128, bilinear=True)
    for quantile in (np.arange(_TIMM_LEVELS) + 0.5) / _TIMM_LEVELS:
        strength = min(max(statistics.NormalDist(magnitude, 0.5).inv_cdf(quantile) / 10, 0), 1)
        yield from map(_fixed, [Code.AUTOCONTRAST, Code.EQUALIZE])
        yield change("solarize", 0)
        yield change("solarize", 256 - int(256 * strength))
        yield _fixed(Code.POSTERIZE, 4 - int(4 * strength))
        yield _fixed(Code.SOLARIZE_ADD, int(110 * strength))
        yield from _signed(sign * strength, sign * 0.45 * strength, 0, warp)


def _torchvision(magnitude: float, sign: int) -> Iterator[np.ndarray]:
    strength = magnitude / 30
    yield from map(_fixed, [Code.NOTHING, Code.AUTOCONTRAST, Code.EQUALIZE])
    yield change("solarize", 255 * (1 - strength))
    yield _fixed(Code.POSTERIZE, round(8 - 4 * strength))
    truncating = sign * (_NUDGE - 0.5)  # It shifts by whole pixels.
    yield from _signed(sign * strength, sign * 150 / 331 * strength, truncating, _warp)


def _signed(strength: float, share: float, pixels: float, warp: Any) -> Iterator[np.ndarray]:
    """The ops that timm and torchvision have alike. They shift by a share of a side, and pixels."""
    for kind in ("brightness", "contrast", "saturation", "sharpness"):
        yield change(kind, 1 + 0.9 * strength)
    yield _rotation(30 * strength, warp)
    yield warp([1, 0, 0, 0.3 * strength, 1, 0])
    yield warp([1, 0.3 * strength, 0, 0, 1, 0])
    yield warp([1, 0, 0, 0, 1, pixels], width=[0, 0, 0, 0, 0, share])
    yield warp([1, 0, pixels, 0, 1, 0], height=[0, 0, share])


def _fixed(code: Code, *values: float) -> np.ndarray:
    return linear(step(code, *values))


def _warp(matrix: list[float], fill: int = 0, bilinear: bool = False, **slopes: Any) -> np.ndarray:
    return linear(step(Code.WARP, *matrix, bilinear, fill=fill), **slopes)


def _rotation(degrees: float, warp: Any) -> np.ndarray:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    about_the_middle = {
        "height": [0, 0, (1 - cos) / 2, 0, 0, sin / 2],
        "width": [0, 0, -sin / 2, 0, 0, (1 - cos) / 2],
    }
    return warp([cos, sin, 0, -sin, cos, 0], **about_the_middle)


_STYLES: dict[str, Callable[[float, int], Iterator[np.ndarray]]] = {
    "big_vision": _big_vision,
    "timm": _timm,
    "torchvision": _torchvision,
}
