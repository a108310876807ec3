"""Where each record of a TFRecord file starts, found once and kept in the user's cache folder.

A cache file is little-endian: the magic "TFEXTIDX", the format version (uint32), the compression
(uint32: none, GZIP, ZLIB), a SHA-256 of the file's identity, the offsets (int64), and a CRC-32 of
all that. One that does not match in any way is built again.
"""

import dataclasses
import struct
import zlib
from typing import Any

import numpy as np

from tfext.common import cache
from tfext.sources.tfrecord import framing

VERSION = 1
_HEAD = struct.Struct("<8sII32s")
_MAGIC = b"TFEXTIDX"
_COMPRESSIONS = ("", "GZIP", "ZLIB")


@dataclasses.dataclass(frozen=True)
class Index:
    compression: str
    offsets: np.ndarray  # Of each record, and then of their end.

    def __len__(self) -> int:
        return len(self.offsets) - 1


def index_of(path: str) -> Index:
    place, identity = cache_path(path), cache.identity(path)
    if (index := _read(place, identity)) is None:
        index = Index(*framing.scan(path))
        cache.keep(place, lambda file: file.writelines(_parts(identity, index)))
    return index


def cache_path(path: str) -> str:
    return cache.place("index", path)


def _read(place: str, identity: bytes) -> Index | None:
    try:
        with open(place, "rb") as file:
            magic, version, compression, known = _HEAD.unpack(file.read(_HEAD.size))
            if (magic, version, known) != (_MAGIC, VERSION, identity):
                return None
            file.seek(0)
            content = memoryview(file.read())
        offsets = np.frombuffer(content[_HEAD.size : -4], "<i8")
        intact = zlib.crc32(content[:-4]) == int.from_bytes(content[-4:], "little")
        return Index(_COMPRESSIONS[compression], offsets) if intact and offsets.size else None
    except (OSError, IndexError, ValueError, struct.error):
        return None


def _parts(identity: bytes, index: Index) -> list[Any]:
    head = _HEAD.pack(_MAGIC, VERSION, _COMPRESSIONS.index(index.compression), identity)
    body = index.offsets.astype("<i8", copy=False).data
    return [head, body, zlib.crc32(body, zlib.crc32(head)).to_bytes(4, "little")]
