"""Reads one file: as bytes, as text, or through a file object."""

import codecs
import io
from typing import IO, TYPE_CHECKING

from tfext.storage.listing import stat
from tfext.storage.store import Stamp
from tfext.storage.stores import store_of
from tfext.storage.threads import raise_if_cancelled

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

BLOCK = 2**22  # So many bytes take about as long to arrive as a request takes to be answered.
_SNIFFED_BYTES = 2**20


def read(path: str, start: int = 0, length: int = -1, stamp: Stamp | None = None) -> bytes:
    """Reads a whole file, or `length` bytes from `start`.

    With a `stamp`, it raises `StoreError` if the file no longer matches that.
    """
    raise_if_cancelled()
    return store_of(path).read(path, start, length, stamp)


def read_text(path: str) -> str:
    """Reads a whole file, and decodes it with `as_text`."""
    return as_text(read(path), path)


def start_of(path: str) -> str:
    """Returns the ASCII characters in a file's first MiB, by which to recognise its format.

    It works for UTF-16 too, whose NUL bytes are dropped, and never fails on other encodings.
    """
    with open_file(path) as file:
        return file.read(_SNIFFED_BYTES).replace(b"\0", b"").decode("ascii", "ignore")


def as_text(content: bytes, name: str) -> str:
    """Decodes UTF-8, or UTF-16 after a byte order mark. Other bytes raise an error with `name`."""
    is_utf16 = content[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    try:
        return content.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{name}: not UTF-8 text ({error}). Save it as UTF-8.") from None


def open_file(path: str, stamp: Stamp | None = None, block: int = 2**13) -> IO[bytes]:
    """Opens a seekable binary file. It holds no descriptor, and so need not be closed.

    Args:
      path: The file.
      stamp: Reads raise `StoreError` once the file no longer matches it. By default, its stamp now.
      block: The size of the buffer, and so the least that is asked of the store at a time.
    """
    return io.BufferedReader(_RawFile(path, stamp or stat(path).stamp), block)


class _RawFile(io.RawIOBase):
    """An unbuffered file that turns each read into a request for a range."""

    def __init__(self, path: str, stamp: Stamp) -> None:
        self._path = path
        self._stamp = stamp
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._stamp.size}
        position = origins[whence] + offset
        if position < 0:
            raise OSError(f"{self._path}: it is shorter than its contents say.")
        self._position = position
        return position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        content = self._read_next(len(view))
        view[: len(content)] = content
        return len(content)

    def readall(self) -> bytes:
        return self._read_next(self._stamp.size)

    def _read_next(self, max_length: int) -> bytes:
        length = min(max_length, self._stamp.size - self._position)
        if length <= 0:
            return b""
        content = read(self._path, self._position, length, self._stamp)
        self._position += len(content)
        return content
