"""Compressed files, read by their unpacked offsets. Only reading on is cheap."""

import collections
import lzma
import threading
from typing import Any

import pyarrow as pa

from tfext.storage.reading import BLOCK, open_file
from tfext.storage.store import Stamp, StoreError

_MAGICS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zstd"}
_STEP, _LOOK_BACK = 2**20, 2**16
_MAX_PAUSED = 32


def packing_of(start: bytes) -> str:
    """The compression that a file's first bytes show, or "" for none."""
    if len(start) > 1 and start[0] & 0x8F == 8 and int.from_bytes(start[:2]) % 31 == 0:
        return "gzip"  # Its decoder takes zlib too.
    return next((name for magic, name in _MAGICS.items() if start.startswith(magic)), "")


def open_unpacked(path: str, stamp: Stamp, packing: str, block: int = BLOCK) -> Any:
    return _Unpacked(path, stamp, packing) if packing else open_file(path, stamp, block)


def read(path: str, stamp: Stamp, packing: str, spans: list[tuple[int, int]]) -> list[bytes]:
    """Some (start, length) in rising order. It goes on from where an earlier call has stopped."""
    key = path, stamp, packing
    with _lock:
        behind = [each for each in _paused if each.key == key and each.start <= spans[0][0]]
        if stream := max(behind, key=lambda each: each.start, default=None):
            _paused.remove(stream)
    stream, contents = stream or _Unpacked(*key), []
    for start, length in spans:
        stream.seek(start)
        contents.append(stream.read(length))
    stream.verify()
    with _lock:
        _paused.append(stream)
    return contents


class _Unpacked:
    def __init__(self, path: str, stamp: Stamp, packing: str) -> None:
        self.key, self._position = (path, stamp, packing), 0
        self._rewind()

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int) -> None:
        if offset < self.start:
            self._rewind()
        self._position = offset

    def read(self, size: int) -> bytes:
        while (end := self.start + len(self._held)) < self._position + size:
            if not (more := self._more()):
                break
            passed = max(min(self._position, end) - _LOOK_BACK - self.start, 0)
            del self._held[:passed]
            self._held += more
            self.start += passed
        first = self._position - self.start
        content = bytes(memoryview(self._held)[first : first + size])
        self._position += len(content)
        return content

    def verify(self) -> None:
        """What is held may be from an earlier epoch."""
        path, stamp, _ = self.key
        open_file(path, stamp, 1).read(1)

    def _rewind(self) -> None:
        path, stamp, packing = self.key
        file = open_file(path, stamp, BLOCK)
        unpack = lzma.LZMAFile if packing == "xz" else lambda f: pa.input_stream(f, packing)
        self._stream = unpack(file)
        self.start, self._held = 0, bytearray()

    def _more(self) -> bytes:
        path, _, packing = self.key
        try:
            return self._stream.read(_STEP)
        except (EOFError, OSError, lzma.LZMAError, pa.ArrowException) as error:
            if isinstance(error, StoreError) or getattr(error, "errno", None):
                raise
            problem = f"its {packing} data is truncated or damaged ({error})"
            raise ValueError(f"{path}: {problem}.") from None


_paused: collections.deque[_Unpacked] = collections.deque(maxlen=_MAX_PAUSED)
_lock = threading.Lock()
