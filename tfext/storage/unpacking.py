"""Reads compressed files by offsets in their uncompressed bytes.

Such a file can be decompressed only from its start. So each `read` leaves its stream paused, and a
later `read` further on in the same file resumes it. Reading in order then takes one pass.
"""

import collections
import lzma
import os
import threading
from typing import IO, cast

import pyarrow as pa

from tfext.storage.reading import BLOCK, open_file
from tfext.storage.store import Stamp, StoreError

_MAGICS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zstd"}
_STEP = 2**20  # How many bytes are decompressed at a time.
_LOOK_BACK = 2**16  # How many bytes before the position are kept, so that a short seek is cheap.
_MAX_PAUSED_STREAMS = 32


def packing_of(start: bytes) -> str:
    """Returns the compression that a file's first bytes show, or "" for none."""
    if _is_zlib_header(start):
        return "gzip"  # Its decoder takes zlib too.
    for magic, packing in _MAGICS.items():
        if start.startswith(magic):
            return packing
    return ""


def _is_zlib_header(start: bytes) -> bool:
    """RFC 1950: method 8 with a window of at most 32 KiB, in two bytes that divide by 31."""
    return len(start) >= 2 and start[0] & 0x8F == 8 and int.from_bytes(start[:2]) % 31 == 0


class _Unpacked:
    """A file object for the uncompressed bytes of a file. A long seek backwards starts it again.

    Attributes:
      buffer_start: The offset of the first byte that it can give without starting again.
    """

    def __init__(self, path: str, stamp: Stamp, packing: str) -> None:
        self.path = path
        self.stamp = stamp
        self.packing = packing
        self._position = 0
        self._rewind()

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int) -> None:
        if offset < self.buffer_start:
            self._rewind()
        self._position = offset

    def read(self, size: int) -> bytes:
        self._fill_buffer(end=self._position + size)
        offset = self._position - self.buffer_start
        content = bytes(memoryview(self._buffer)[offset : offset + size])
        self._position += len(content)
        return content

    def _rewind(self) -> None:
        file = open_file(self.path, self.stamp, BLOCK)
        if self.packing == "xz":  # Arrow has no decoder for it.
            self._decompressor = lzma.LZMAFile(file)  # noqa: SIM115 (it holds no descriptor)
        else:
            self._decompressor = pa.input_stream(file, self.packing)
        self._buffer = bytearray()
        self.buffer_start = 0

    def _fill_buffer(self, end: int) -> None:
        """Decompresses up to `end` or the end of the file, and drops what lies far behind."""
        while self._buffer_end() < end:
            block = self._decompress_block()
            if not block:
                return
            keep_from = min(self._position, self._buffer_end()) - _LOOK_BACK
            if keep_from > self.buffer_start:
                del self._buffer[: keep_from - self.buffer_start]
                self.buffer_start = keep_from
            self._buffer += block

    def _buffer_end(self) -> int:
        return self.buffer_start + len(self._buffer)

    def _decompress_block(self) -> bytes:
        try:
            return self._decompressor.read(_STEP)
        except (EOFError, OSError, lzma.LZMAError, pa.ArrowException) as error:
            is_from_the_store = isinstance(error, StoreError) or getattr(error, "errno", None)
            if is_from_the_store:
                raise
            raise ValueError(
                f"{self.path}: its {self.packing} data is truncated or damaged ({error})."
            ) from None


def open_unpacked(path: str, stamp: Stamp, packing: str, block: int = BLOCK) -> IO[bytes]:
    """Opens a file, compressed or not, to `read`, `seek` and `tell` in its uncompressed bytes.

    `packing` is from `packing_of`. `block` is the buffer's size for a file with no compression.
    """
    if not packing:
        return open_file(path, stamp, block)
    return cast(IO[bytes], _Unpacked(path, stamp, packing))  # tarfile needs no other methods.


def read(path: str, stamp: Stamp, packing: str, spans: list[tuple[int, int]]) -> list[bytes]:
    """Reads some (start, length) of a compressed file, which must be sorted by their start."""
    paused = _paused_streams.take(path, stamp, packing, offset=spans[0][0])
    stream = paused or _Unpacked(path, stamp, packing)
    contents = []
    for start, length in spans:
        stream.seek(start)
        contents.append(stream.read(length))
    # The stream's buffer may be from an earlier epoch, so ask the store whether the file changed.
    open_file(path, stamp, block=1).read(1)
    _paused_streams.add(stream)
    return contents


class _PausedStreams:
    """The streams that reads have used last. A stream is taken out while a thread uses it."""

    def __init__(self) -> None:
        self.reset()
        os.register_at_fork(after_in_child=self.reset)  # Another thread may have held the lock.

    def reset(self) -> None:
        self._streams: collections.deque[_Unpacked] = collections.deque(maxlen=_MAX_PAUSED_STREAMS)
        self._lock = threading.Lock()

    def add(self, stream: _Unpacked) -> None:
        with self._lock:
            self._streams.append(stream)

    def take(self, path: str, stamp: Stamp, packing: str, offset: int) -> _Unpacked | None:
        """Removes and returns the file's stream that is nearest before `offset`, if any."""
        with self._lock:
            usable = [
                stream
                for stream in self._streams
                if (stream.path, stream.stamp, stream.packing) == (path, stamp, packing)
                and stream.buffer_start <= offset
            ]
            if not usable:
                return None
            nearest = max(usable, key=lambda stream: stream.buffer_start)
            self._streams.remove(nearest)
            return nearest


_paused_streams = _PausedStreams()
