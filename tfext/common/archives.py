"""A dataset's files, in folders or in the archives that they were downloaded in.

Members are read in place and never unpacked by name, so none can be written anywhere.
"""

import dataclasses
import functools
import gzip
import os
import shutil
import tarfile
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Sequence

from tfext import storage

_SUFFIXES = (".zip", ".tar", ".tgz", ".gz")
_DAMAGE = (EOFError, gzip.BadGzipFile, tarfile.TarError, zipfile.BadZipFile, zlib.error)


@dataclasses.dataclass(frozen=True)
class Entry:
    """One file. Its `path` goes on through the archive that holds it, if one does."""

    path: str
    archive: str | None = None
    member: str | tuple[int, int] | None = None  # A zip's name for it, or its place in a tar.

    @property
    def parts(self) -> list[str]:
        return self.path.replace("\\", "/").split("/")

    def read(self) -> bytes:
        if self.archive is None:
            return storage.read(self.path)
        if isinstance(self.member, tuple):
            return storage.read(self.archive, *self.member)
        try:
            return _zip(self.archive).read(str(self.member))
        except _DAMAGE as error:
            raise ValueError(f"{self.path}: damaged in its archive ({error}).") from None


def scan(root: str, archive_names: Sequence[str], scratch: str) -> Iterator[Entry]:
    """The files below `root`, and those in the archives there whose names start as given."""
    for path in storage.walk(root) if storage.is_folder(root) else [root]:
        if is_named(path, [""] if path == root else archive_names):
            yield from members(path, scratch)
        else:
            yield Entry(path)


def is_named(path: str, archive_names: Sequence[str]) -> bool:
    name = os.path.basename(path).lower()
    return name.endswith(_SUFFIXES) and name.startswith(tuple(map(str.lower, archive_names)))


def members(archive: str, scratch: str) -> list[Entry]:
    """The files in a zip or a tar. A gzipped tar cannot seek, so it is inflated into `scratch`."""
    magic = storage.read(archive, 0, 2)
    try:
        if magic == b"PK":
            names = [info.filename for info in _zip(archive).infolist() if not info.is_dir()]
            entries = [Entry(f"{archive}/{name}", archive, name) for name in names]
        else:
            plain = _inflate(archive, scratch) if magic == b"\x1f\x8b" else archive
            with storage.open_file(plain) as file, tarfile.open(fileobj=file, mode="r:") as tar:
                places = {info.name: (info.offset_data, info.size) for info in tar if info.isfile()}
            entries = [Entry(f"{archive}/{name}", plain, place) for name, place in places.items()]
    except _DAMAGE as error:
        raise ValueError(f"{archive}: not a whole archive ({error}). Download it again.") from None

    def is_wanted(entry: Entry) -> bool:
        inside = entry.path[len(archive) :].split("/")
        return not any(storage.is_stray(part) for part in inside if part != ".")

    return list(filter(is_wanted, entries))


def _inflate(archive: str, scratch: str) -> str:
    plain = os.path.join(scratch, f"{uuid.uuid4().hex}.tar")
    with storage.open_file(archive, block=2**22) as packed, open(plain, "wb") as out:
        shutil.copyfileobj(gzip.GzipFile(fileobj=packed, mode="rb"), out, 2**20)
    return plain


def _zip(path: str) -> zipfile.ZipFile:
    return _open_zip(path, storage.stat(path).stamp, os.getpid())


@functools.lru_cache(maxsize=4)
def _open_zip(path: str, stamp: storage.Stamp, process: int) -> zipfile.ZipFile:
    """Listing a large zip is slow, so it stays open. Threads may share it, processes may not."""
    return zipfile.ZipFile(storage.open_file(path, stamp))
