"""The index of a file of many records, which says where in the file each one lies.

An index is looked for beside its file, then in the cache, and is otherwise made by scanning the
file. `tfext index` stores one beside the file, so that no machine has to scan it again.

The index beside a file is an .npz file of the scan's arrays, with the file's size and the format's
name and version. It holds no time stamp, and so survives a copy. Instead it is compared with the
content: opening checks that the file ends as the index says, and each record is checked when it is
read.
"""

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
    """A file, its stamp when it was opened, and the arrays that its format's scan gives.

    `is_stored` says that the arrays came from beside the file. They may then be of an earlier
    version of it, so a value in them may be used only once its record has been checked.
    """

    path: str
    stamp: storage.Stamp
    arrays: Arrays
    is_stored: bool = False

    @property
    def packing(self) -> str:
        """The name of the file's compression, or "" for none."""
        return str(self.arrays["packing"])


@dataclasses.dataclass(frozen=True)
class Format:
    """A kind of file that can be indexed, such as TFRecord or tar.

    Attributes:
      name: The format and the version of its index. A stored index of another name is ignored.
      scan: Reads a file, and returns the arrays of its index. One of them is "packing".
      fits_end: Returns whether a file ends as its stored index says. A format needs it if records
        can be added without changing the file's size.
      cache_suffix: Follows `name` in the key in the cache, so that a scan which gave the same
        arrays, but checked less, is not reused.
    """

    name: str
    scan: Callable[[str, storage.Stamp], Arrays]
    fits_end: Callable[[Index], bool] = lambda index: True
    cache_suffix: str = ""

    def index(self, path: str) -> Index:
        """Returns a file's index: the one beside it, a cached one, or that of a new scan."""
        stat = storage.stat(path)
        if arrays := self._load_beside(path, stat.stamp.size):
            stored = Index(path, stat.stamp, arrays, is_stored=True)
            if self.fits_end(stored):
                return stored
        scan = functools.partial(self.scan, path, stat.stamp)
        arrays = cache.arrays(self.name + self.cache_suffix, path, stat, scan)
        return Index(path, stat.stamp, arrays)

    def indexes(self, paths: Sequence[str]) -> list[Index]:
        """Returns the indexes of several files, which are fetched or scanned side by side."""
        return storage.overlapped(self.index, paths)

    def serialize_index(self, path: str) -> bytes:
        """Scans a file, and returns the bytes of the index to store beside it."""
        stamp = storage.stat(path).stamp
        content = io.BytesIO()
        np.savez(content, **self.scan(path, stamp), size=stamp.size, format=self.name)  # type: ignore[arg-type]
        return content.getvalue()

    def store(self, paths: Sequence[str]) -> None:
        """Scans each file, and writes its index beside it."""

        def store_one(path: str) -> None:
            storage.write(index_path(path), self.serialize_index(path))

        storage.overlapped(store_one, paths)

    def _load_beside(self, path: str, size: int) -> Arrays | None:
        try:
            content = storage.read(index_path(path))
        except (FileNotFoundError, PermissionError):
            # A store may answer "denied" for what it lacks, and a signed URL opens no other file.
            return None
        arrays = cache.loaded(io.BytesIO(content))
        stored_format = str(arrays.pop("format", ""))
        stored_size = arrays.pop("size", -1)
        return arrays if stored_format == self.name and stored_size == size else None


def index_path(path: str) -> str:
    """Returns the path of the index beside a file.

    It is hidden, and lacks the file's name, so that no pattern for the data files matches it.
    """
    digest = hashlib.sha256(os.fsencode(storage.file_name(path))).hexdigest()
    return storage.beside(path, f".tfext-{digest[:24]}.index")


def files_of(indexes: Sequence[Index]) -> StampedFiles:
    """Returns the indexed files in the form in which a graph reads ranges of them."""
    return StampedFiles(
        [index.path for index in indexes],
        [index.stamp for index in indexes],
        [index.packing for index in indexes],
    )
