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
        self._stamps = tf.constant(np.array(list(map(_stamp, paths)), np.int64).reshape(-1, 2))

    def records(
        self, files: tf.Tensor, stretches: tf.Tensor, native: bool
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The payloads and notes of TFRecords, each at a (start, length) in one of the files."""
        paths = tf.gather(self.paths, files)
        if self._is_remote or not kernels(native):
            return stock.records(paths, stretches, buffers=self._is_remote)
        return _read(paths, stretches, tf.gather(self._stamps, files), framed=True)

    def stretches(
        self, files: tf.Tensor, stretches: tf.Tensor, native: bool
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Likewise, for plain bytes."""
        paths, stamps = tf.gather(self.paths, files), tf.gather(self._stamps, files)
        if self._is_remote or not kernels(native):
            return stock.stretches(paths, stretches, stamps[:, 0])
        return _read(paths, stretches, stamps, framed=False)


def whole_files(paths: tf.Tensor, native: bool) -> tuple[tf.Tensor, tf.Tensor]:
    """The contents and notes of files, which for `native` must be local. "" is an empty one."""
    if not kernels(native):
        return stock.whole_files(paths)
    each = tf.ones_like(paths, tf.int64)[:, None]
    return _read(paths, each * [0, -1], each * [-1, 0], framed=False)


def _stamp(path: str) -> tuple[int, int]:
    if storage.is_remote(path):
        return tf.io.gfile.stat(path).length, 0
    stat = os.stat(path)
    return stat.st_size, stat.st_mtime_ns


def _read(
    paths: tf.Tensor, stretches: tf.Tensor, stamps: tf.Tensor, framed: bool
) -> tuple[tf.Tensor, tf.Tensor]:
    compiled = kernels(True)
    assert compiled is not None
    contents, notes = compiled.tfext_read(paths, stretches, stamps, socket.gethostname(), framed)
    contents.set_shape(paths.shape)
    notes.set_shape(paths.shape)
    return contents, notes
