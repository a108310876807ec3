"""Reads many ranges of files at once. One that cannot be read gets a note that says why."""

import functools
import os
import socket
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfext import storage
from tfext.common.python_calls import call_python
from tfext.kernels.library import kernels
from tfext.kernels.ranges import Framing
from tfext.kernels.stock import reader as stock


class ReadOptions(NamedTuple):
    native: bool
    in_flight: int


class StampedFiles:
    """Files that must stay as they were when they were stamped."""

    def __init__(
        self, paths: Sequence[str], stamps: Sequence[storage.Stamp], packings: Sequence[str]
    ) -> None:
        with tf.init_scope():
            self._addresses = tf.constant(
                [os.fsencode(storage.address(p)) for p in paths], tf.string
            )
            self._stamps = tf.constant(np.array(stamps, np.int64).reshape(-1, 2))
            self._packings = tf.constant(packings, tf.string)

    def read(
        self, files: tf.Tensor, places: tf.Tensor, framing: Framing, effort: ReadOptions
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The contents and notes of ranges. A place is (start, length, head, check)."""
        ranges = tf.concat([places, tf.gather(self._stamps, files)], axis=-1)
        paths, packings = tf.gather(self._addresses, files), tf.gather(self._packings, files)
        return _read(paths, packings, ranges, framing, effort)


def read_files(
    paths: tf.Tensor, are_local: bool, effort: ReadOptions
) -> tuple[tf.Tensor, tf.Tensor]:
    """The contents and notes of files. "" is an empty one."""
    if are_local and not kernels(effort.native):
        return stock.local_files(paths, effort.in_flight)
    ranges = tf.ones_like(paths, tf.int64)[..., None] * [0, -1, 0, 0, -1, 0]
    return _read(paths, tf.zeros_like(paths), ranges, Framing.PLAIN, effort)


def _read(
    paths: tf.Tensor, packings: tf.Tensor, ranges: tf.Tensor, framing: Framing, effort: ReadOptions
) -> tuple[tf.Tensor, tf.Tensor]:
    results: Any
    if compiled := kernels(effort.native):
        options = [int(framing), effort.in_flight]
        results = compiled.tfext_read(paths, packings, ranges, socket.gethostname(), options)
    else:
        read = functools.partial(stock.read, framing=framing, in_flight=effort.in_flight)
        results = call_python(read, [paths, packings, ranges], [tf.string] * 2)
    for result in results:
        result.set_shape(paths.shape)
    return results[0], results[1]
