"""Finds the runs of equal ids in panoptic maps, and paints training targets from them.

A map has far fewer runs than pixels, so whatever is worked out for each run costs little.
"""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tfext.kernels.library import kernels
from tfext.kernels.stock import paint as stock


class Runs(NamedTuple):
    """A division of NxHxW maps into runs of pixels, each within one row.

    Attributes:
      shape: (N, H, W).
      bounds: Run `r` covers `bounds[r]` up to `bounds[r + 1]` of the flattened maps.
      segments: For each run, an index into the values or points that are painted.
    """

    shape: tf.Tensor
    bounds: tf.Tensor
    segments: tf.Tensor


def find_runs(maps: tf.Tensor, native: bool) -> tf.Tensor:
    """Returns the index at which each run starts in the flattened int32 NxHxW `maps`."""
    return tf.ensure_shape(_find_kernel("find_runs", native)(maps), [None])


def paint_values(runs: Runs, values: tf.Tensor, native: bool) -> tf.Tensor:
    """Returns NxHxW maps in which each pixel has its segment's value."""
    return _find_kernel("paint_values", native)(*runs, values)


def paint_offsets(runs: Runs, points: tf.Tensor, native: bool) -> tf.Tensor:
    """Returns the float32 NxHxWx2 offsets from each pixel to its segment's (y, x) point.

    A segment whose point is negative gets zeros.
    """
    return _find_kernel("paint_offsets", native)(*runs, points)


def stamp(shape: tf.Tensor, centres: tf.Tensor, pattern: tf.Tensor, native: bool) -> tf.Tensor:
    """Returns float32 NxHxW maps of zeros with a square pattern around each (n, y, x) centre.

    Where patterns overlap, the larger value is kept.
    """
    return _find_kernel("stamp", native)(shape, centres, pattern)


def _find_kernel(name: str, native: bool) -> Callable[..., tf.Tensor]:
    compiled = kernels(native)
    return getattr(compiled, f"tfext_{name}") if compiled else getattr(stock, name)
