"""Reads without the kernel. TensorFlow has no op for a range, so those are read in Python."""

import struct

import google_crc32c
import numpy as np
import tensorflow as tf

from tfext.common import datasets
from tfext.kernels import ranges
from tfext.kernels.ranges import CHECKED_CONTENT, UNSKIPPABLE, Framing

CORRUPT = "is corrupt (it fails its checksum)"
_STALE = f"does not fit its index: the file has changed. Run `tfext index` on it. {UNSKIPPABLE}"


def checksum(data: bytes) -> int:
    """CRC-32C, masked as TFRecord stores it."""
    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32


def read(
    paths: np.ndarray, packings: np.ndarray, places: np.ndarray, framing: Framing, in_flight: int
) -> tuple[np.ndarray, np.ndarray]:
    places = places.reshape(paths.size, -1)
    results = ranges.fetched(paths.flat, packings.flat, places, in_flight)
    results = [
        _unframed(data, framing, *place[1:4]) for data, place in zip(results, places.tolist())
    ]
    contents = [each if isinstance(each, bytes) else b"" for each in results]
    notes = [b"" if isinstance(each, bytes) else each.encode(errors="replace") for each in results]
    return np.array(contents, object).reshape(paths.shape), np.array(notes, object).reshape(
        paths.shape
    )


def local_files(paths: tf.Tensor, in_flight: int) -> tuple[tf.Tensor, tf.Tensor]:
    def read_one(path: tf.Tensor) -> tf.Tensor:
        return tf.cond(tf.equal(path, ""), lambda: path, lambda: tf.io.read_file(path))

    def read_all(paths: tf.Tensor) -> tf.Tensor:
        return tf.map_fn(read_one, paths, parallel_iterations=in_flight)

    contents, survived = datasets.by_rows(read_all, tf.reshape(paths, [-1]))
    notes = tf.where(survived, "", "is missing or unreadable")
    return tf.reshape(contents, tf.shape(paths)), tf.reshape(notes, tf.shape(paths))


def _unframed(
    data: bytes | str, framing: Framing, length: int, head: int, check: int
) -> bytes | str:
    if isinstance(data, str) or framing is Framing.PLAIN or not length:
        return data
    if len(data) != length:
        return _STALE
    if framing is Framing.MEMBER:
        return data[head:] if checksum(data[: head + CHECKED_CONTENT]) == check else _STALE
    if struct.unpack_from("<QI", data) != (len(payload := data[head:-4]), checksum(data[:8])):
        return _STALE
    if (stored := int.from_bytes(data[-4:], "little")) != checksum(payload):
        return CORRUPT
    return payload if stored == check else _STALE
