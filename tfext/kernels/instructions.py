"""The format of the programs of colour steps and warps that augment.py runs.

A program is a float64 matrix with a row for each step: a `Code`, seven values, and the four
channels of a fill colour. Since it is data, a random choice of steps needs no branch in the graph.
"""

import enum

import numpy as np

from tfext.kernels.view import Channelwise

WIDTH = 12  # The length of a step's row.
FILL_CHANNELS = 4
MAX_SIGMA = 100  # The limit of `Code.BLUR`.
# The weights of red, green, blue and 1 with which Pillow makes grey.
PILLOWS_LUMA = (19595 / 2**16, 38470 / 2**16, 7471 / 2**16, 0.5)


class Code(enum.IntEnum):
    """What a step does, numbered as in augment.h. The comments list each step's values.

    Colour steps work on whole pixel values from 0 to 255, and truncate as Pillow does.
    """

    NOTHING = 0
    BLEND = 1  # (factor, base): base + factor * (pixel - base). The base is truncated to a byte.
    SOLARIZE = 2  # (threshold)
    SOLARIZE_ADD = 3  # (amount): added to pixel values below 128.
    POSTERIZE = 4  # (bits to keep)
    AUTOCONTRAST = 5
    EQUALIZE = 6
    TABLE = 7  # (index of the lookup table)
    CONTRAST = 8  # (factor)
    SATURATION = 9  # (factor, and grey's weights of red, green, blue and 1)
    HUE = 10  # (shift, as a fraction of the colour circle)
    SHARPNESS = 11  # (factor, what is added to the smoothed pixel before it is truncated)
    BLUR = 12  # (sigma)
    CUTOUT = 13  # (top, left, bottom, right), with a fill.
    WARP = 14  # (2x3 matrix from output to input in (y, x), whether bilinear), with a fill.
    HSV = 15  # (the value's factor, the hue's shift, the saturation's factor)


class Term(enum.IntEnum):
    """The quantities of which a randomly drawn step's values are weighted sums."""

    ONE = 0
    DRAW = 1  # Uniform from 0 to 1.
    HEIGHT = 2
    WIDTH = 3
    AREA = 4
    Y = 5  # The row of a random pixel.
    X = 6  # Its column.
    TALL = 7  # min(height / 224, 1)
    WIDE = 8  # min(width / 224, 1)


def step(code: Code, *values: float, fill: Channelwise = 0) -> np.ndarray:
    """Returns one row of a program."""
    unused = [0] * (WIDTH - 1 - len(values) - FILL_CHANNELS)
    return np.array([code, *values, *unused, *expand_fill(fill)], np.float64)


def expand_fill(fill: Channelwise) -> np.ndarray:
    """Repeats a fill's last channel until it has four, as the kernels take it."""
    return np.pad(np.ravel(fill).astype(np.float64), (0, FILL_CHANNELS - np.size(fill)), "edge")
