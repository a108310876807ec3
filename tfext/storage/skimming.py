"""Reads a file from start to end with little transfer, for a reader that skips most of it.

A scan of a tar file wants each header, and none of the image that follows. Requests start small, so
that they fetch little more than the header. They double for as long as the reader skips only a
little, so a file of small members takes about as few requests as a plain download.
"""

from typing import IO, cast

from tfext.storage.reading import BLOCK, read
from tfext.storage.store import Stamp

_FIRST_REQUEST_BYTES = 2**13  # Enough for a caption, a label, and the headers around them.
_MIN_SKIPPED_BYTES = 2**14  # Skipping less would not pay for another request.
_LOOK_BACK_BYTES = 2**12  # A reader may go back to the start of a header that it has just parsed.


def open_for_skimming(path: str, stamp: Stamp) -> IO[bytes]:
    """Opens a file to `read`, `seek` and `tell`, which is all that tarfile needs."""
    return cast(IO[bytes], _SkimmedFile(path, stamp))


class _SkimmedFile:
    def __init__(self, path: str, stamp: Stamp) -> None:
        self._path = path
        self._stamp = stamp
        self._position = 0
        self._buffer = b""
        self._buffer_start = 0
        self._request_bytes = _FIRST_REQUEST_BYTES

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int) -> None:
        self._position = offset

    def read(self, size: int) -> bytes:
        start, end = self._position, min(self._position + size, self._stamp.size)
        if start >= end:
            return b""
        if start < self._buffer_start or end > self._buffer_start + len(self._buffer):
            self._fetch(start, end)
        self._position = end
        return self._buffer[start - self._buffer_start : end - self._buffer_start]

    def _fetch(self, start: int, end: int) -> None:
        """Makes the buffer hold this range, and some of what follows."""
        buffer_end = self._buffer_start + len(self._buffer)
        is_near = self._buffer_start <= start < buffer_end + _MIN_SKIPPED_BYTES
        if self._buffer and is_near:
            keep_from = max(min(start, buffer_end) - _LOOK_BACK_BYTES, self._buffer_start)
            kept = self._buffer[keep_from - self._buffer_start :]
            offset = buffer_end
            self._request_bytes = min(2 * self._request_bytes, BLOCK)
        else:
            kept = b""
            offset = start
            self._request_bytes = _FIRST_REQUEST_BYTES
        stop = min(max(end, start + self._request_bytes), self._stamp.size)
        self._buffer = kept + read(self._path, offset, stop - offset, self._stamp)
        self._buffer_start = offset - len(kept)
