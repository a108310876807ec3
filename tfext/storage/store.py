"""What every kind of storage can do."""

import abc
from typing import NamedTuple


class StoreError(OSError):
    """The store is at fault, and not one record, so it is never skipped."""


class Stamp(NamedTuple):
    """What each read compares, to notice that a file has changed. A version of 0 is any."""

    size: int
    version: int

    def verify(self, path: str, now: "Stamp") -> None:
        if self.size != now.size or self.version not in (0, now.version):
            raise StoreError(f"{path}: the file has changed since it was opened")


class Stat(NamedTuple):
    stamp: Stamp
    history: tuple[int, ...] = ()  # More that changes with the file, but may also without it.


class Child(NamedTuple):
    name: str
    is_folder: bool
    is_link: bool = False


class Store(abc.ABC):
    @abc.abstractmethod
    def stat(self, path: str) -> Stat | None:
        """None if no file is there."""

    @abc.abstractmethod
    def is_folder(self, path: str) -> bool: ...

    @abc.abstractmethod
    def entries(self, folder: str) -> list[Child]: ...

    @abc.abstractmethod
    def read(self, path: str, start: int, length: int, stamp: Stamp | None) -> bytes:
        """So many bytes, or for a length of -1 the whole file."""

    @abc.abstractmethod
    def put(self, draft: str, path: str) -> None:
        """Gives a local file's content this name, whole or not at all."""

    @abc.abstractmethod
    def remove(self, path: str) -> None: ...
