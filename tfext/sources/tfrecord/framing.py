"""Walks a TFRecord file by its headers alone.

A record is its length (8 bytes), that length's checksum (4), the payload, and its checksum (4).
"""

import array
import gzip
import io
import struct
import zlib
from typing import IO, Any

import numpy as np
import tensorflow as tf

from tfext.common import storage

MAX_RECORD_BYTES = 2**31 - 1  # No protocol buffer is longer.
_HEADER, _FRAMING = 12, 16
_BLOCK = 2**20
_LENGTH = struct.Struct("<Q")


def scan(path: str) -> tuple[str, np.ndarray]:
    """The file's compression, and the offsets of its records followed by that of their end."""
    with storage.open_file(path) as file:
        compression = _compression(path, file.read(_HEADER))
        file.seek(0)
        stream: Any = file
        if compression:
            stream = (
                gzip.GzipFile(fileobj=file, mode="rb") if compression == "GZIP" else _Inflater(file)
            )
        try:
            return compression, _walk(path, stream)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(
                f"{path}: its {compression} data is truncated or damaged ({error})."
            ) from None


def _compression(path: str, start: bytes) -> str:
    # A plain file's first length may look like either magic number, so its checksum decides.
    if not start or (len(start) == _HEADER and _first_damaged(start, [0]) is None):
        return ""
    if start.startswith(b"\x1f\x8b"):
        return "GZIP"
    if len(start) > 1 and start[0] & 0x8F == 8 and int.from_bytes(start[:2], "big") % 31 == 0:
        return "ZLIB"
    raise ValueError(f"{path}: not a TFRecord file, or the length header of record 0 is damaged.")


def _walk(path: str, stream: IO[bytes]) -> np.ndarray:
    offsets = array.array("q")
    base, block, block_size = 0, b"", _BLOCK
    while more := stream.read(block_size):
        block += more
        starts, at, last = [], 0, len(block) - _HEADER
        while at <= last:
            starts.append(at)
            at += _LENGTH.unpack_from(block, at)[0] + _FRAMING
        if (damaged := _first_damaged(block, starts)) is not None:
            record = len(offsets) + damaged
            problem = (
                f"the length header of record {record} is damaged"
                if record
                else "not a TFRecord file"
            )
            raise ValueError(f"{path}: {problem}.")
        offsets.frombytes((np.array(starts, np.int64) + base).tobytes())

        length = at - starts[-1] - _FRAMING if starts else 0
        if length > MAX_RECORD_BYTES:
            raise ValueError(
                f"{path}: record {len(offsets) - 1} declares {length:,} bytes, but the limit is "
                f"{MAX_RECORD_BYTES:,}."
            )
        base += at
        if at > len(block) and not _reaches(stream, base):
            raise ValueError(f"{path}: the file is truncated, within record {len(offsets) - 1}.")
        block = block[at:]
        block_size = _HEADER if length > _BLOCK // 64 else _BLOCK  # Step over large records.
    if block:
        raise ValueError(f"{path}: the file is truncated, within record {len(offsets)}.")
    offsets.append(base)
    return np.frombuffer(offsets, np.int64)


def _reaches(stream: IO[bytes], offset: int) -> bool:
    """Moves on to `offset`, and tells whether the data goes that far."""
    try:
        stream.seek(offset - 1)
    except tf.errors.OutOfRangeError:
        return False
    return len(stream.read(1)) == 1


def _crc32c_table() -> np.ndarray:
    table = np.arange(256, dtype=np.uint32)
    for _ in range(8):
        table = table >> 1 ^ (table & 1) * np.uint32(0x82F63B78)
    return table


_CRC32C = _crc32c_table()


def _first_damaged(block: bytes, starts: list[int]) -> int | None:
    """Which of the headers at `starts` is the first to fail its checksum."""
    headers = np.frombuffer(block, np.uint8)[
        np.array(starts, np.int64)[:, None] + np.arange(_HEADER)
    ]
    crc = np.full(len(starts), 0xFFFFFFFF, np.uint32)
    for column in headers.T[:8]:
        crc = _CRC32C[(crc ^ column) & 0xFF] ^ crc >> 8
    masked = (~crc >> 15 | ~crc << 17) + np.uint32(0xA282EAD8)
    wrong = np.flatnonzero(masked != headers.view("<u4")[:, 2])
    return int(wrong[0]) if wrong.size else None


class _Inflater:
    """Reads and seeks forward in a zlib stream, for which Python has no file class."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._zlib, self._position = file, zlib.decompressobj(), 0

    def read(self, size: int) -> bytes:
        data = b""
        while not data and not self._zlib.eof:
            packed = self._zlib.unconsumed_tail or self._file.read(io.DEFAULT_BUFFER_SIZE * 8)
            data = self._zlib.decompress(packed, size)
            if not packed and not data:
                raise EOFError("it ends early")
        self._position += len(data)
        return data

    def seek(self, offset: int) -> None:
        while self._position < offset and self.read(min(offset - self._position, _BLOCK)):
            pass
