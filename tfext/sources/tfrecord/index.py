"""Where each record of a TFRecord file starts, found once and kept in the user's cache folder.

A cache file is little-endian: the magic "TFEXTIDX", the format version (uint32), the compression
(uint32: none, GZIP, ZLIB), a SHA-256 of the file's identity, the offsets (int64), and a CRC-32 of
all that. One that does not match in any way is built again.
"""

import dataclasses
import hashlib
import os
import struct
import uuid
import warnings
import zlib

import numpy as np
import tensorflow as tf

from tfext.common import storage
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
    cache, identity = cache_path(path), _identity(path)
    index = _read(cache, identity)
    if index is None:
        index = Index(*framing.scan(path))
        try:
            _write(cache, identity, index)
        except (OSError, tf.errors.OpError):
            if _read(cache, identity):  # Another process was quicker, and took the draft away.
                return index
            warnings.warn(
                f"Cannot write to {os.path.dirname(cache)}, so files are indexed anew each time. "
                "Set TFEXT_CACHE_DIR to a folder with room.",
                RuntimeWarning,
                stacklevel=1,
            )
    return index


def cache_path(path: str) -> str:
    users = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = os.environ.get("TFEXT_CACHE_DIR") or os.path.join(users, "tfext")
    name = os.fsencode(path if storage.is_remote(path) else os.path.realpath(path))
    return os.path.join(folder, "index", hashlib.sha256(name).hexdigest())


def _identity(path: str) -> bytes:
    """Changes when the file does. A copy can keep its size and mtime, but not its ctime."""
    if storage.is_remote(path):
        remote = tf.io.gfile.stat(path)
        facts = [remote.length, remote.mtime_nsec]
    else:
        local = os.stat(path)
        facts = [local.st_size, local.st_mtime_ns, local.st_ctime_ns, local.st_ino]
    with storage.open_file(path) as file:
        return hashlib.sha256(repr(facts).encode() + file.read(4096)).digest()


def _read(cache: str, identity: bytes) -> Index | None:
    try:
        with open(cache, "rb") as file:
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


def _write(cache: str, identity: bytes, index: Index) -> None:
    head = _HEAD.pack(_MAGIC, VERSION, _COMPRESSIONS.index(index.compression), identity)
    body = index.offsets.astype("<i8", copy=False).data
    os.makedirs(os.path.dirname(cache), exist_ok=True)
    with storage.staged([cache], tag=f".{uuid.uuid4().hex}") as (draft,), open(draft, "wb") as file:
        file.writelines([head, body, zlib.crc32(body, zlib.crc32(head)).to_bytes(4, "little")])
    storage.remove_stale_drafts(cache)
