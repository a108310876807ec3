"""Reads a dataset's files, whether they lie in folders or in the archives that they came in.

An archive's members are read in place. None is extracted under its own name, so a name such as
`../../x` cannot write anywhere.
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
from tfext.storage.reading import BLOCK

_EXTENSIONS = (".zip", ".tar", ".tgz", ".gz")
_ZIP_MAGIC = b"PK"
_GZIP_MAGIC = b"\x1f\x8b"
_DAMAGE_ERRORS = (EOFError, gzip.BadGzipFile, tarfile.TarError, zipfile.BadZipFile, zlib.error)


@dataclasses.dataclass(frozen=True)
class Entry:
    """One file, in a folder or in an archive.

    Attributes:
      path: Its name for the user. For a member it continues past the archive: `a.zip/b/c.png`.
      archive: The zip or uncompressed tar to read it from, or None for a file in a folder.
      member: Its name in a zip, or its (offset, size) in a tar.
    """

    path: str
    archive: str | None = None
    member: str | tuple[int, int] | None = None

    @property
    def parts(self) -> list[str]:
        """The parts of its path. A zip that was made on Windows may have backslashes."""
        return self.path.replace("\\", "/").split("/")

    def read(self) -> bytes:
        if self.archive is None:
            return storage.read(self.path)
        if isinstance(self.member, tuple):
            offset, size = self.member
            return storage.read(self.archive, offset, size)
        try:
            return _open_zip(self.archive).read(str(self.member))
        except _DAMAGE_ERRORS as error:
            raise ValueError(f"{self.path}: damaged in its archive ({error}).") from None


def scan(root: str, archive_names: Sequence[str], scratch: str) -> Iterator[Entry]:
    """Yields the files below a folder, with some archives replaced by their members.

    Args:
      root: The folder, or a single archive of any name.
      archive_names: The archives to look into, by the start of their names.
      scratch: A local folder, as for `members`.
    """
    if storage.is_folder(root):
        files = storage.walk(root)
    else:
        files = [root]
        archive_names = [""]
    for path in files:
        if is_named(path, archive_names):
            yield from members(path, scratch)
        else:
            yield Entry(path)


def is_named(path: str, archive_names: Sequence[str]) -> bool:
    """Tells whether `path` is an archive whose name starts with one of these, in any case."""
    name = os.path.basename(path).lower()
    prefixes = tuple(prefix.lower() for prefix in archive_names)
    return name.endswith(_EXTENSIONS) and name.startswith(prefixes)


def members(archive: str, scratch: str) -> list[Entry]:
    """Returns the files in a zip or a tar, without stray ones such as those in `__MACOSX`.

    A gzipped tar cannot seek, so it is decompressed into the local folder `scratch`, which must
    last as long as the entries are read.
    """
    magic = storage.read(archive, 0, 2)
    try:
        if magic == _ZIP_MAGIC:
            entries = _list_zip(archive)
        elif magic == _GZIP_MAGIC:
            entries = _list_tar(archive, _decompress(archive, scratch))
        else:
            entries = _list_tar(archive, archive)
    except _DAMAGE_ERRORS as error:
        raise ValueError(f"{archive}: not a whole archive ({error}). Download it again.") from None
    return [entry for entry in entries if not _is_stray_member(entry.path.removeprefix(archive))]


def _is_stray_member(name: str) -> bool:
    return any(storage.is_stray(part) for part in name.split("/") if part != ".")


def _list_zip(archive: str) -> list[Entry]:
    names = [info.filename for info in _open_zip(archive).infolist() if not info.is_dir()]
    return [Entry(f"{archive}/{name}", archive, name) for name in names]


def _list_tar(archive: str, uncompressed: str) -> list[Entry]:
    with storage.open_file(uncompressed) as file, tarfile.open(fileobj=file, mode="r:") as tar:
        # Of two members with one name, the later one counts.
        ranges = {info.name: (info.offset_data, info.size) for info in tar if info.isfile()}
    return [Entry(f"{archive}/{name}", uncompressed, member) for name, member in ranges.items()]


def _decompress(archive: str, scratch: str) -> str:
    """Writes a gzip file's content to a new file in `scratch`, and returns its path."""
    path = os.path.join(scratch, f"{uuid.uuid4().hex}.tar")
    with storage.open_file(archive, block=BLOCK) as compressed, open(path, "wb") as output:
        shutil.copyfileobj(gzip.GzipFile(fileobj=compressed, mode="rb"), output, 2**20)
    return path


def _open_zip(path: str) -> zipfile.ZipFile:
    return _open_zip_once(path, storage.stat(path).stamp, os.getpid())


@functools.lru_cache(maxsize=4)
def _open_zip_once(path: str, stamp: storage.Stamp, process_id: int) -> zipfile.ZipFile:
    """Listing a large zip is slow, so it stays open. Threads may share it, but not processes."""
    return zipfile.ZipFile(storage.open_file(path, stamp))
