"""The programs of colour steps and warps that `augment` runs: float64, a row for each step."""

import enum
from typing import Any

import numpy as np

WIDTH = 12  # A code, and its values.
MAX_SIGMA = 100
PILLOWS_LUMA = (19595 / 2**16, 38470 / 2**16, 7471 / 2**16, 0.5)


class Code(enum.IntEnum):
    """In the order of augment.h. Colour steps work on whole levels, and truncate as Pillow does."""

    NOTHING = 0
    BLEND = 1  # (factor, level): from that level, made whole and 255 at most, to the pixel.
    SOLARIZE = 2  # (threshold)
    SOLARIZE_ADD = 3  # (amount): added to levels below 128.
    POSTERIZE = 4  # (bits)
    AUTOCONTRAST = 5
    EQUALIZE = 6
    TABLE = 7  # (which of the tables)
    CONTRAST = 8  # (factor)
    SATURATION = 9  # (factor, and grey's weights of red, green, blue and 1)
    HUE = 10  # (turns)
    SHARPNESS = 11  # (factor, what is added to the smoothed pixel before it is truncated)
    BLUR = 12  # (sigma)
    CUTOUT = 13  # (top, left, bottom, right), with a fill.
    WARP = 14  # (2x3 matrix from output to input in (y, x), whether bilinear), with a fill.
    HSV = 15  # (the value's factor, the hue's turns, the saturation's factor)


class Term(enum.IntEnum):
    """What a step's values may be multiples of."""

    ONE = 0
    DRAW = 1  # Uniform from 0 to 1.
    HEIGHT = 2
    WIDTH = 3
    AREA = 4
    Y = 5  # Of a random pixel.
    X = 6
    TALL = 7  # The height as a share of 224 pixels, and 1 at most.
    WIDE = 8


def step(code: Code, *values: float, fill: Any = 0) -> np.ndarray:
    """The last four values are the fill's channels, of which the last serves for any more."""
    return np.array([code, *values, *[0] * (WIDTH - 5 - len(values)), *four(fill)], np.float64)


def four(fill: Any) -> np.ndarray:
    return np.pad(np.ravel(fill).astype(np.float64), (0, 4 - np.size(fill)), "edge")
