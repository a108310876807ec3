"""Reads many stretches of files at once. One that cannot be read gets a note that says why."""

import os
import socket
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfext.common import storage
from tfext.kernels.library import kernels
from tfext.kernels.stock import reader as stock


class Reader:
    """Reads by offset, from files that must stay as they are now."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.paths = tf.constant(list(map(os.fsencode, paths)), tf.string)
        self._is_remote = any(map(storage.is_remote, paths))
        stats = [] if self._is_remote else map(os.stat, paths)
        stamps = np.array([(stat.st_size, stat.st_mtime_ns) for stat in stats], np.int64)
        self._stamps = tf.constant(stamps.reshape(-1, 2))

    def records(
        self, files: tf.Tensor, stretches: tf.Tensor, native: bool
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The payloads and notes of TFRecords, each at a (start, length) in one of the files."""
        paths = tf.gather(self.paths, files)
        if self._is_remote or not kernels(native):
            return stock.records(paths, stretches, buffers=self._is_remote)
        return _read(paths, stretches, tf.gather(self._stamps, files), framed=True)


def whole_files(paths: tf.Tensor, native: bool) -> tuple[tf.Tensor, tf.Tensor]:
    """The contents and notes of files, which for `native` must be local. "" is an empty one."""
    if not kernels(native):
        return stock.whole_files(paths)
    each = tf.ones_like(paths, tf.int64)[:, None]
    return _read(paths, each * [0, -1], each * [-1, 0], framed=False)


def _read(
    paths: tf.Tensor, stretches: tf.Tensor, stamps: tf.Tensor, framed: bool
) -> tuple[tf.Tensor, tf.Tensor]:
    compiled = kernels(True)
    assert compiled is not None
    contents, notes = compiled.tfext_read(paths, stretches, stamps, socket.gethostname(), framed)
    contents.set_shape(paths.shape)
    notes.set_shape(paths.shape)
    return contents, notes
