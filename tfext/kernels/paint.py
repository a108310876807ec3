"""Panoptic maps as runs of equal ids: finding the runs, and painting images from them."""

from typing import Any, NamedTuple

import tensorflow as tf

from tfext.kernels.library import kernels
from tfext.kernels.stock import paint as stock


class Runs(NamedTuple):
    """Run r covers the pixels `bounds[r]` up to `bounds[r + 1]`, all in one row of NxHxW maps."""

    shape: tf.Tensor
    bounds: tf.Tensor
    segments: tf.Tensor  # For each run, an index into whatever is painted.


def find_runs(maps: tf.Tensor, native: bool) -> tf.Tensor:
    """Where each run starts in the flattened int32 NxHxW `maps`."""
    return tf.ensure_shape(_kernel("find_runs", native)(maps), [None])


def paint_values(runs: Runs, values: tf.Tensor, native: bool) -> tf.Tensor:
    """NxHxW: at each pixel, its segment's value."""
    return _kernel("paint_values", native)(*runs, values)


def paint_offsets(runs: Runs, points: tf.Tensor, native: bool) -> tf.Tensor:
    """NxHxWx2 float32: from each pixel to its segment's (y, x) point; 0 if that is negative."""
    return _kernel("paint_offsets", native)(*runs, points)


def stamp(shape: tf.Tensor, places: tf.Tensor, pattern: tf.Tensor, native: bool) -> tf.Tensor:
    """NxHxW float32: the maximum of 0 and a square pattern centred on each (n, y, x) place."""
    return _kernel("stamp", native)(shape, places, pattern)


def _kernel(name: str, native: bool) -> Any:
    compiled = kernels(native)
    return getattr(compiled, f"tfext_{name}") if compiled else getattr(stock, name)
