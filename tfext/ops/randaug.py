"""RandAugment in the styles of big_vision, timm and torchvision.

Each style is a generator of its equally likely outcomes, as templates for engine/program.py. The
numbers in them are those of the library, quirks included.
"""

import dataclasses
import functools
import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, ClassVar, Literal

import numpy as np
import tensorflow as tf

from tfext.common import arguments
from tfext.common.argument_types import Probability, Range
from tfext.engine import moving
from tfext.engine.colour import ColourOp
from tfext.engine.context import Context
from tfext.engine.fields import Example
from tfext.engine.program import Draw, RandomChoice, decide, template
from tfext.engine.registry import built_in
from tfext.engine.roles import Image
from tfext.kernels.instructions import Code, step
from tfext.kernels.view import Warp
from tfext.ops.colour import adjust

_TIMM_QUANTILES = 16  # These stand for its normally distributed magnitude.
_NUDGE = 1e-4  # Decides a sample that falls right between two pixels, as the library rounds it.
_GREY = 128

_MakeWarp = Callable[..., np.ndarray]  # `_warp`, with a style's own fill and filter.


@built_in
@dataclasses.dataclass(frozen=True)
class Randaug(ColourOp):
    """Applies RandAugment, in the style of big_vision, timm or torchvision.

    Its rotations, shears and shifts also move masks, boxes and keypoints. Like the colour ops, it
    takes pixel values from 0 to 255. The styles differ as the libraries do:

    - "big_vision" has 16 ops, and always applies the one that it draws. A magnitude of 10 rotates
      by 30 degrees, or shifts by 100 pixels. The shifts and the cutout shrink along a side that is
      shorter than 224 pixels.
    - "timm" has the 15 ops of `rand-m9-mstd0.5-inc1`, and applies the one that it draws half of the
      time. The magnitude is out of 10, and is jittered among 16 values. Its warps are bilinear.
    - "torchvision" has 14 ops, and always applies the one that it draws. The magnitude is a whole
      number that picks one of 31 bins.

    Args:
      num_layers: How many ops to draw for each image.
      magnitude: The strength of the ops, from 0 to 30.
      style: "big_vision", "timm" or "torchvision".
      p: The probability that the image is augmented at all.

    Example:
      >>> import tfext
      >>> spec = "decode|inception_crop(64)|randaug(2, 9, style='timm')|normalize"
      >>> batches = tfext.load("samples/photos", preprocess=spec, batch_size=8)
      >>> next(iter(batches))["image"].shape
      TensorShape([8, 64, 64, 3])
    """

    num_layers: Annotated[int, Range(0, 100)] = 2
    magnitude: Annotated[float, Range(0, 30)] = 10
    style: Literal["big_vision", "timm", "torchvision"] = "big_vision"
    p: Probability = 1
    printed_by_position: ClassVar[int] = 2

    def check(self) -> None:
        if self.style == "torchvision":
            arguments.integer("magnitude", self.magnitude)

    def may_move(self, key: str) -> bool:
        return self.num_layers > 0

    def describe(self, example: Example, context: Context) -> Example:
        if not self.num_layers:
            return self._extend_programs(lambda program: program, example, context)
        moves = moving.find_moves(self, example, context)
        view = moving.start_view(self, moves, example, context)
        layer_p = 0.5 if self.style == "timm" else 1
        choice = RandomChoice(_outcomes(self.style, self.magnitude), layer_p)
        draws = [Draw(choice, *context.reserve_draw()) for _ in range(self.num_layers)]
        instructions = decide(draws, view.size, context.native)
        if self.p < 1:  # An instruction of zeros does nothing.
            instructions *= tf.cast(context.draw_uniform(1) < self.p, tf.float64)

        # The program warps the images. The other fields follow each layer that is a warp.
        others = [move for move in moves if not isinstance(move.role, Image)]
        if others:
            for instruction in tf.unstack(instructions):
                is_warp = tf.equal(instruction[0], Code.WARP)
                warped = view.replace(warp=Warp(tf.reshape(instruction[1:7], [2, 3]), is_warp))
                example = moving.move_fields(self, others, warped, example, context)
        return self._extend_programs(lambda program: program.then(instructions), example, context)


@functools.cache
def _outcomes(style: str, magnitude: float) -> np.ndarray:
    """Returns a style's options, each of one instruction, for both directions of its signed ops."""
    generate = {"big_vision": _big_vision, "timm": _timm, "torchvision": _torchvision}[style]
    return np.array([[outcome] for sign in (1, -1) for outcome in generate(magnitude, sign)])


def _big_vision(magnitude: float, sign: int) -> Iterator[np.ndarray]:
    strength = magnitude / 10
    factor = 0.1 + 1.8 * strength
    yield _fixed(Code.AUTOCONTRAST)
    yield _fixed(Code.EQUALIZE)
    yield adjust("solarize", 0)  # Invert.
    # It computes in uint8, where a threshold wraps round and a shift is of 7 bits at most.
    yield adjust("solarize", int(256 * strength) % 256)
    bits = int(4 * strength)
    yield _fixed(Code.POSTERIZE, bits if 1 <= bits <= 8 else 1)
    yield _fixed(Code.SOLARIZE_ADD, int(110 * strength))
    yield adjust("brightness", factor)
    # Its contrast blends with the number of pixels over 256, where the mean was meant.
    yield template(step(Code.BLEND, factor), area=[0, 1 / 256])
    yield _fixed(Code.SATURATION, factor, *np.multiply([0.2989, 0.587, 0.114], 255.5 / 255))
    yield _fixed(Code.SHARPNESS, factor, _NUDGE)

    # Its cutout and shifts are in pixels, and meant for sides of 224. On shorter ones they shrink.
    radius = int(40 * strength)
    yield template(
        step(Code.CUTOUT, fill=_GREY),
        y=[1, 0, 1, 0],
        x=[0, 1, 0, 1],
        tall=[-radius, 0, radius, 0],
        wide=[0, -radius, 0, radius],
    )
    warp = functools.partial(_warp, fill=_GREY)
    shear, shift = sign * 0.3 * strength, sign * 100 * strength
    yield _rotation(sign * 30 * strength, warp)
    yield warp([1, 0, 0, shear, 1, _NUDGE - shear / 2])  # It shears about the first pixel's middle.
    yield warp([1, shear, _NUDGE - shear / 2, 0, 1, 0])
    yield warp([1, 0, 0, 0, 1, _NUDGE], wide=[0, 0, 0, 0, 0, shift])
    yield warp([1, 0, _NUDGE, 0, 1, 0], tall=[0, 0, shift])


def _timm(magnitude: float, sign: int) -> Iterator[np.ndarray]:
    warp = functools.partial(_warp, fill=_GREY, bilinear=True)
    for quantile in (np.arange(_TIMM_QUANTILES) + 0.5) / _TIMM_QUANTILES:
        strength = min(max(statistics.NormalDist(magnitude, 0.5).inv_cdf(quantile) / 10, 0), 1)
        yield _fixed(Code.AUTOCONTRAST)
        yield _fixed(Code.EQUALIZE)
        yield adjust("solarize", 0)  # Invert.
        yield adjust("solarize", 256 - int(256 * strength))
        yield _fixed(Code.POSTERIZE, 4 - int(4 * strength))
        yield _fixed(Code.SOLARIZE_ADD, int(110 * strength))
        yield from _signed_ops(sign * strength, sign * 0.45 * strength, 0, warp)


def _torchvision(magnitude: float, sign: int) -> Iterator[np.ndarray]:
    strength = magnitude / 30
    yield _fixed(Code.NOTHING)
    yield _fixed(Code.AUTOCONTRAST)
    yield _fixed(Code.EQUALIZE)
    yield adjust("solarize", 255 * (1 - strength))
    yield _fixed(Code.POSTERIZE, round(8 - 4 * strength))
    truncation = sign * (_NUDGE - 0.5)  # It shifts by whole pixels.
    yield from _signed_ops(sign * strength, sign * 150 / 331 * strength, truncation, _warp)


def _signed_ops(
    strength: float, shift_fraction: float, shift_pixels: float, warp: _MakeWarp
) -> Iterator[np.ndarray]:
    """The ops that timm and torchvision share. A shift is a fraction of a side plus pixels."""
    for kind in ("brightness", "contrast", "saturation", "sharpness"):
        yield adjust(kind, 1 + 0.9 * strength)
    yield _rotation(30 * strength, warp)
    yield warp([1, 0, 0, 0.3 * strength, 1, 0])
    yield warp([1, 0.3 * strength, 0, 0, 1, 0])
    yield warp([1, 0, 0, 0, 1, shift_pixels], width=[0, 0, 0, 0, 0, shift_fraction])
    yield warp([1, 0, shift_pixels, 0, 1, 0], height=[0, 0, shift_fraction])


def _fixed(code: Code, *values: float) -> np.ndarray:
    return template(step(code, *values))


def _warp(
    matrix: Sequence[float], fill: int = 0, bilinear: bool = False, **slopes: Sequence[float]
) -> np.ndarray:
    """`matrix` is 2x3, row by row, from a (y, x) of the output to where it is taken from."""
    return template(step(Code.WARP, *matrix, bilinear, fill=fill), **slopes)


def _rotation(degrees: float, warp: _MakeWarp) -> np.ndarray:
    """A rotation about the centre, whose offsets therefore grow with the image's sides."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return warp(
        [cos, sin, 0, -sin, cos, 0],
        height=[0, 0, (1 - cos) / 2, 0, 0, sin / 2],
        width=[0, 0, -sin / 2, 0, 0, (1 - cos) / 2],
    )
