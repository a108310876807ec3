"""Reads one file."""

import io
from typing import IO, Any

from tfext.storage.listing import stat
from tfext.storage.store import Stamp
from tfext.storage.stores import store_of

BLOCK = 2**22  # So many bytes take about as long to arrive as a request takes to be answered.


def read(path: str, start: int = 0, length: int = -1, stamp: Stamp | None = None) -> bytes:
    return store_of(path).read(path, start, length, stamp)


def read_text(path: str) -> str:
    return as_text(read(path), path)


def start_of(path: str) -> str:
    """The ASCII in its first MiB, whatever its encoding, by which to tell what it is."""
    with open_file(path) as file:
        return file.read(2**20).replace(b"\0", b"").decode("ascii", "ignore")


def as_text(content: bytes, name: str) -> str:
    """UTF-8, or UTF-16 if a byte order mark says so. Nothing else is guessed at."""
    is_wide = content[:2] in (b"\xff\xfe", b"\xfe\xff")
    try:
        return content.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{name}: not UTF-8 text ({error}). Save it as UTF-8.") from None


def open_file(path: str, stamp: Stamp | None = None, block: int = 2**13) -> IO[bytes]:
    """A file that can seek, holds no descriptor, and raises once it has changed."""
    return io.BufferedReader(_File(path, stamp or stat(path).stamp), block)


class _File(io.RawIOBase):
    def __init__(self, path: str, stamp: Stamp) -> None:
        self._path, self._stamp, self._position = path, stamp, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._stamp.size)[whence]
        if position < 0:
            raise OSError(f"{self._path}: it is shorter than its contents say.")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        content = self._next(len(buffer))
        buffer[: len(content)] = content
        return len(content)

    def readall(self) -> bytes:
        return self._next(self._stamp.size)

    def _next(self, length: int) -> bytes:
        length = min(length, self._stamp.size - self._position)
        content = read(self._path, self._position, length, self._stamp) if length > 0 else b""
        self._position += len(content)
        return content
