"""The operations that every kind of storage provides, and the values that they return."""

import abc
import functools
import hashlib
from typing import NamedTuple

_VERSION_BYTES = 7  # So that a version fits in an int64.


class StoreError(OSError):
    """A failure of the store, and not of one record. `on_error="skip"` never skips it."""


class AccessDeniedError(StoreError, PermissionError):
    """HTTP 401 or 403. A bucket also gives it for an absent object, to a user who may not list."""


class Stamp(NamedTuple):
    """A file's size and version, which each read compares to notice that the file has changed.

    The version is a disk's modification time, or a hash of a server's ETag or date. It is 0 where
    it is unknown, and then matches any version.
    """

    size: int
    version: int

    @classmethod
    @functools.lru_cache(maxsize=4096)  # Each range of a file comes with the same.
    def from_tag(cls, size: int, tag: str | None) -> "Stamp":
        """Returns the stamp of a remote file. `tag` is its ETag or date, if it has either."""
        if not tag:
            return cls(size, 0)
        return cls(size, int.from_bytes(hashlib.sha256(tag.encode()).digest()[:_VERSION_BYTES]))

    def verify(self, path: str, current: "Stamp") -> None:
        """Raises `StoreError` if `current`, the file's stamp now, does not match this one."""
        if self.size != current.size or self.version not in (0, current.version):
            raise StoreError(f"{path}: the file has changed since it was opened")


class Stat(NamedTuple):
    """What is known of a file without reading it.

    Attributes:
      stamp: Its size and version.
      history: On a disk, its ctime and inode. They reveal a replacement that kept the stamp, but
        also change after a `chmod`, so they invalidate cache entries and never fail a read.
    """

    stamp: Stamp
    history: tuple[int, ...] = ()


class Child(NamedTuple):
    """A file or folder in a folder's listing."""

    name: str
    is_folder: bool
    is_link: bool = False


class Store(abc.ABC):
    """One kind of storage. Its methods take full paths, and any thread may call them."""

    @abc.abstractmethod
    def stat(self, path: str) -> Stat | None:
        """Returns None if nothing is there, or a folder."""

    @abc.abstractmethod
    def is_folder(self, path: str) -> bool: ...

    @abc.abstractmethod
    def list_folder(self, folder: str) -> list[Child]:
        """Returns the files and folders directly in `folder`, in any order."""

    @abc.abstractmethod
    def read(self, path: str, start: int, length: int, stamp: Stamp | None) -> bytes:
        """Reads `length` bytes, or for -1 the whole file, and verifies `stamp` if there is one."""

    @abc.abstractmethod
    def put(self, draft: str, path: str) -> None:
        """Stores the local file `draft` at `path`, completely or not at all. It may be moved."""

    @abc.abstractmethod
    def remove(self, path: str) -> None: ...
