"""Reads many files, or ranges of files, at once.

Each function returns two string tensors: the contents, and a message for each. The message is empty
unless that read failed, and then says why. Nothing throws because of a file.
"""

import functools
import os
import socket
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfext import storage
from tfext.common.python_calls import call_python
from tfext.kernels.library import kernels
from tfext.kernels.ranges import Framing
from tfext.kernels.stock import reader as stock

# The Range of read.h that stands for a whole file, of any size and version.
_WHOLE_FILE = [0, -1, 0, 0, -1, 0]


class ReadOptions(NamedTuple):
    """Whether to read with the C kernel, and how many reads may be under way at once."""

    native: bool
    in_flight: int


class StampedFiles:
    """Reads ranges of files, and fails a read whose file has changed since it was stamped.

    Args:
      paths: Paths or URLs.
      stamps: The size and version of each file.
      packings: How each file is compressed, or "" if it is not.
    """

    def __init__(
        self, paths: Sequence[str], stamps: Sequence[storage.Stamp], packings: Sequence[str]
    ) -> None:
        addresses = [os.fsencode(storage.address(path)) for path in paths]
        with tf.init_scope():
            self._addresses = tf.constant(addresses, tf.string)
            self._stamps = tf.constant(np.array(stamps, np.int64).reshape(-1, 2))
            self._packings = tf.constant(packings, tf.string)

    def read(
        self, files: tf.Tensor, locations: tf.Tensor, framing: Framing, options: ReadOptions
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the content of each range, without its framing, and its message.

        Args:
          files: The index of each range's file.
          locations: An int64 row for each range: its start, its length with the framing, how many
            of those bytes come before the content, and the checksum that it must have.
          framing: What surrounds each content in its file.
          options: How to read.
        """
        ranges = tf.concat([locations, tf.gather(self._stamps, files)], axis=-1)
        paths = tf.gather(self._addresses, files)
        packings = tf.gather(self._packings, files)
        return _read(paths, packings, ranges, framing, options)


def read_files(
    paths: tf.Tensor, are_local: bool, options: ReadOptions
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the content of each whole file, and its message. The path "" is an empty file."""
    if are_local and not kernels(options.native):
        return stock.read_local_files(paths, options.in_flight)
    ranges = tf.ones_like(paths, tf.int64)[..., None] * _WHOLE_FILE
    return _read(paths, tf.zeros_like(paths), ranges, Framing.PLAIN, options)


def _read(
    paths: tf.Tensor, packings: tf.Tensor, ranges: tf.Tensor, framing: Framing, options: ReadOptions
) -> tuple[tf.Tensor, tf.Tensor]:
    if compiled := kernels(options.native):
        host, settings = socket.gethostname(), [int(framing), options.in_flight]
        contents, messages = compiled.tfext_read(paths, packings, ranges, host, settings)
    else:
        read = functools.partial(stock.read, framing=framing, in_flight=options.in_flight)
        contents, messages = call_python(read, [paths, packings, ranges], [tf.string, tf.string])
    contents.set_shape(paths.shape)
    messages.set_shape(paths.shape)
    return contents, messages
