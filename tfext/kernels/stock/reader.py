"""Reads without the C kernel. TensorFlow has no op for a range, so ranges are read in Python."""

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
    """Returns the CRC-32C of the data, masked as TFRecord stores it."""
    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32


def read(
    paths: np.ndarray, packings: np.ndarray, rows: np.ndarray, framing: Framing, in_flight: int
) -> tuple[np.ndarray, np.ndarray]:
    """The fallback of TfextRead. `rows` has the fields of read.h's Range for each path."""
    rows = rows.reshape(paths.size, -1)
    fetched = ranges.fetched(paths.flat, packings.flat, rows, in_flight)
    contents, messages = [], []
    for result, (_, length, head, check, *_) in zip(fetched, rows.tolist()):
        if isinstance(result, bytes):
            result = _remove_framing(result, framing, length, head, check)
        if isinstance(result, bytes):
            contents.append(result)
            messages.append(b"")
        else:
            contents.append(b"")
            messages.append(result.encode(errors="replace"))
    shape = paths.shape
    return np.array(contents, object).reshape(shape), np.array(messages, object).reshape(shape)


def read_local_files(paths: tf.Tensor, in_flight: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Reads whole files with no Python in the graph. Returns their contents and messages."""

    def read_one(path: tf.Tensor) -> tf.Tensor:
        return tf.cond(tf.equal(path, ""), lambda: path, lambda: tf.io.read_file(path))

    def read_all(paths: tf.Tensor) -> tf.Tensor:
        return tf.map_fn(read_one, paths, parallel_iterations=in_flight)

    contents, ok = datasets.try_rows(read_all, tf.reshape(paths, [-1]))
    messages = tf.where(ok, "", "is missing or unreadable")
    return tf.reshape(contents, tf.shape(paths)), tf.reshape(messages, tf.shape(paths))


def _remove_framing(
    data: bytes, framing: Framing, length: int, head: int, check: int
) -> bytes | str:
    """Returns the content of a range once it is checked, or a message that says what is wrong."""
    if framing is Framing.PLAIN or not length:
        return data
    if len(data) != length:
        return _STALE
    if framing is Framing.MEMBER:
        return data[head:] if checksum(data[: head + CHECKED_CONTENT]) == check else _STALE
    # A record is its length, that length's checksum, the payload, and the payload's checksum.
    payload = data[head:-4]
    if struct.unpack_from("<QI", data) != (len(payload), checksum(data[:8])):
        return _STALE
    stored_checksum = int.from_bytes(data[-4:], "little")
    if stored_checksum != checksum(payload):
        return CORRUPT
    return payload if stored_checksum == check else _STALE
