"""Where the records of a file lie: from the index beside it, from the cache, or by a scan.

The index beside a file is an .npz file of what the scan gives, with the file's size and the
format's name and version. Reading checks each record against it, so it need hold no time.
"""

import contextlib
import dataclasses
import functools
import hashlib
import io
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tfext import storage
from tfext.common import cache
from tfext.common.cache import Arrays
from tfext.kernels.reader import StampedFiles


class Index(NamedTuple):
    path: str
    stamp: storage.Stamp
    arrays: Arrays

    @property
    def packing(self) -> str:
        return str(self.arrays["packing"])


@dataclasses.dataclass(frozen=True)
class Format:
    name: str  # With its version.
    scan: Callable[[str, storage.Stamp], Arrays]

    def index(self, path: str) -> Index:
        stat = storage.stat(path)
        arrays = self._beside(path, stat.stamp.size) or cache.arrays(
            self.name, path, stat, functools.partial(self.scan, path, stat.stamp)
        )
        return Index(path, stat.stamp, arrays)

    def indexes(self, paths: Sequence[str]) -> list[Index]:
        return storage.overlapped(self.index, paths)

    def serialized(self, path: str) -> bytes:
        """The index to store beside a file, by a new scan."""
        stamp, content = storage.stat(path).stamp, io.BytesIO()
        np.savez(content, **self.scan(path, stamp), size=stamp.size, format=self.name)  # type: ignore[arg-type]
        return content.getvalue()

    def store(self, paths: Sequence[str]) -> None:
        storage.overlapped(lambda path: storage.write(place(path), self.serialized(path)), paths)

    def _beside(self, path: str, size: int) -> Arrays | None:
        # A store may refuse what it lacks, and a signed URL opens no other file.
        with contextlib.suppress(FileNotFoundError, PermissionError):
            kept = cache.loaded(io.BytesIO(storage.read(place(path))))
            if (str(kept.pop("format", "")), kept.pop("size", -1)) == (self.name, size):
                return kept
        return None


def place(path: str) -> str:
    """Hidden, and without the file's name in it, so that no pattern for the files matches it."""
    digest = hashlib.sha256(os.fsencode(storage.file_name(path))).hexdigest()
    return storage.beside(path, f".tfext-{digest[:24]}.index")


def files_of(indexes: Sequence[Index]) -> StampedFiles:
    return StampedFiles(
        *([getattr(i, name) for i in indexes] for name in ("path", "stamp", "packing"))
    )
