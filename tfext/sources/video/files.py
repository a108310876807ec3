"""Opens a video and gets its timeline. A small file is read whole, and may be read ahead."""

import contextlib
import functools
import io
import os
import threading
from typing import IO

import numpy as np

from tfext import storage
from tfext.common import cache
from tfext.sources.video.timeline import Timeline, scan

# A file up to this size is read whole. A larger one is read in blocks, only where needed.
MAX_WHOLE_BYTES = 2**23
_BLOCK_BYTES = 2**20
_RECENT_DOWNLOADS = 8  # So at most 64 MiB are kept.
_CACHE_KIND = "video 2"  # With the version of `Timeline.to_arrays`.


class _Download:
    """The bytes of a URL, which the first thread to ask fetches while the others wait."""

    def __init__(self, address: str, stamp: storage.Stamp) -> None:
        self._path = storage.as_path(address)
        self._stamp = stamp
        self._lock = threading.Lock()
        self._content: bytes | None = None

    def read(self) -> bytes:
        with self._lock:
            if self._content is None:
                self._content = storage.read(self._path, 0, self._stamp.size, self._stamp)
            return self._content


# The clips of one video may be read in several chunks. The stamp tells its versions apart.
_recent_download = functools.lru_cache(_RECENT_DOWNLOADS)(_Download)


def prefetch(addresses: np.ndarray, max_bytes: float, in_flight: int) -> np.ndarray:
    """Returns the bytes of each file, and none for one that is larger or cannot be read.

    `open_path` opens those later, so an error is met again and reported there.
    """

    def read_if_small(address: bytes) -> bytes:
        with contextlib.suppress(OSError, ValueError):
            path = _to_path(address)
            stamp = storage.stat(path).stamp
            if stamp.size <= min(max_bytes, MAX_WHOLE_BYTES):
                return _read_whole(path, stamp)
        return b""

    distinct = list(dict.fromkeys(addresses))
    contents = dict(zip(distinct, storage.overlapped(read_if_small, distinct, in_flight)))
    return np.array([contents[address] for address in addresses], object)


def open_path(address: bytes) -> tuple[IO[bytes], Timeline]:
    """Returns the video at a path or URL, and its timeline from the cache or from a new scan."""
    path = _to_path(address)
    stat = storage.stat(path)
    if stat.stamp.size <= MAX_WHOLE_BYTES:
        return open_content(address, _read_whole(path, stat.stamp))
    file = storage.open_file(path, stat.stamp, _BLOCK_BYTES)
    arrays = cache.arrays(_CACHE_KIND, path, stat, lambda: scan(file).to_arrays())
    return file, Timeline.from_arrays(arrays)


def open_content(name: bytes, content: bytes) -> tuple[IO[bytes], Timeline]:
    """`open_path` for a video whose bytes are at hand. The cache knows it by `name`."""
    file = io.BytesIO(content)
    arrays = cache.of_content(
        _CACHE_KIND, os.fsdecode(name), content, lambda: scan(file).to_arrays()
    )
    return file, Timeline.from_arrays(arrays)


def _to_path(address: bytes) -> str:
    path = os.fsdecode(address)
    return storage.as_path(path) if storage.is_url(path) else path


def _read_whole(path: str, stamp: storage.Stamp) -> bytes:
    if not stamp.size:
        return b""
    if storage.is_url(path):
        return _recent_download(storage.address(path), stamp).read()
    return storage.read(path, 0, stamp.size, stamp)
