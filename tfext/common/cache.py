"""Keeps what is slow to compute from a file, such as its index, in the user's cache folder.

    index = cache.arrays("tar 1", path, storage.stat(path), lambda: {"offsets": scan(path)})

An entry is an .npz file, named after a `kind` and the file's path. The kind must hold everything
else that the value depends on, including a version of its format. The entry's last array is a
fingerprint of the file, so a stale or damaged entry is computed again, and the folder can be
deleted at any time.
"""

import contextlib
import functools
import hashlib
import os
import time
import uuid
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO

import google_crc32c
import numpy as np

from tfext import storage

Arrays = dict[str, np.ndarray]

_FINGERPRINT = "identity"  # The name of an entry's last array.
_VALUES = "values"  # The name of the member that `copied` writes, which is no array.
_FINGERPRINTED_BYTES = 4096
_STALE_DRAFT_SECONDS = 3600
_COPY_FORMAT = " copy 3"  # It is part of a copy's fingerprint, so that an older one is replaced.


def place(kind: str, path: str) -> str:
    """Returns the path of the cache's entry for a file, whether or not it exists."""
    cache_home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = os.environ.get("TFEXT_CACHE_DIR") or os.path.join(cache_home, "tfext")
    name = hashlib.sha256(os.fsencode(f"{kind} {storage.real(path)}")).hexdigest()
    return os.path.join(folder, f"{name}.npz")


def arrays(
    kind: str,
    path: str,
    stat: storage.Stat,
    make: Callable[[], Arrays],
    others: Sequence[storage.Stat] = (),
) -> Arrays:
    """Returns `make()`, from the cache unless the file has changed.

    Args:
      kind: What is computed.
      path: The file that it is computed from.
      stat: That file's, taken before `make` reads it.
      make: Computes the arrays.
      others: The stats of other files that the arrays depend on.
    """
    return _load_or_compute(place(kind, path), _fingerprint(path, stat, others), make)


def of_content(kind: str, path: str, content: bytes, make: Callable[[], Arrays]) -> Arrays:
    """Like `arrays`, for a file that has been read already. Its checksum reveals a change."""
    fingerprint = np.array([len(content), google_crc32c.value(content)])
    return _load_or_compute(place(kind, path), fingerprint, make)


def of_files(kind: str, paths: Sequence[str], make: Callable[[], Arrays]) -> Arrays:
    """Like `arrays`, for what is computed from many files."""
    if not paths:
        return make()
    stats = storage.overlapped(storage.stat, paths)
    return arrays(f"{kind} {digest(paths)}", paths[0], stats[0], make, others=stats)


def digest(names: Iterable[str | bytes]) -> str:
    """Returns a hash of many names, to make them part of a `kind`."""
    return hashlib.sha256(b"\0".join(map(os.fsencode, names))).hexdigest()


def copied(
    kind: str, path: str, stat: storage.Stat, write: Callable[[IO[bytes], int], Arrays]
) -> tuple[str, Arrays]:
    """Keeps a large copy of part of a file in the cache, where it can be read in any order.

    Args:
      kind: What is copied.
      path: The file that it is copied from.
      stat: That file's, taken before `write` reads it.
      write: Is called unless the cache has a current and intact copy. It takes a file to write to,
        and the offset at which its bytes will lie, and returns arrays that describe them.

    Returns:
      The copy's path, and those arrays.
    """
    entry = place(kind, path)
    fingerprint = np.char.add(_fingerprint(path, stat), _COPY_FORMAT)
    cached = _load_if_current(entry, fingerprint)
    if cached is not None and _remember_check(entry, lambda: _is_intact(entry)):
        return entry, cached
    with _create_entry(entry) as (archive, file):
        with archive.open(_VALUES, "w", force_zip64=True) as member:
            description = write(member, file.tell())
        _write_arrays(archive, description, fingerprint)
    _remember_check(entry, lambda: True)
    return entry, description


def _remember_check(entry: str, check: Callable[[], bool]) -> bool:
    """Returns `check()`, which reads a whole copy, and so runs only if that has been touched."""
    result = arrays("check", entry, storage.stat(entry), lambda: {"ok": np.array(check())})
    return bool(result["ok"])


def _is_intact(entry: str) -> bool:
    try:
        with zipfile.ZipFile(entry) as archive:
            return archive.testzip() is None
    except Exception:  # zipfile raises a dozen kinds on a damaged file.
        return False


def loaded(file: str | IO[bytes]) -> Arrays:
    """Returns the arrays of an .npz file, or an empty dict if it is absent or damaged."""
    try:
        with zipfile.ZipFile(file) as archive:
            return {
                name.removesuffix(".npy"): _read_array(archive.open(name))
                for name in archive.namelist()
                if name != _VALUES
            }
    except Exception:  # zipfile and NumPy raise a dozen kinds on a damaged file.
        return {}


def _read_array(member: IO[bytes]) -> np.ndarray:
    array = np.lib.format.read_array(member, allow_pickle=False)
    if member.read(1):  # zipfile compares a member's checksum only at its end.
        raise ValueError("There are bytes after the array.")
    return array


def _fingerprint(path: str, stat: storage.Stat, others: Sequence[storage.Stat] = ()) -> np.ndarray:
    description = "".join(map(repr, [stat, *others])).encode()
    is_on_disk = bool(stat.history)
    if is_on_disk:  # Its clock is coarse, so a quick rewrite may keep the same times.
        description += storage.read(path, 0, _FINGERPRINTED_BYTES)
    has_versions = all(file.stamp.version for file in [stat, *others])
    if not has_versions:  # The server states none, so no entry can be trusted.
        description += uuid.uuid4().bytes
    return np.array(hashlib.sha256(description).hexdigest())


def _load_if_current(entry: str, fingerprint: np.ndarray) -> Arrays | None:
    cached = loaded(entry)
    is_current = np.array_equal(cached.pop(_FINGERPRINT, ""), fingerprint)
    return cached if is_current else None


def _load_or_compute(entry: str, fingerprint: np.ndarray, make: Callable[[], Arrays]) -> Arrays:
    cached = _load_if_current(entry, fingerprint)
    if cached is not None:
        return cached
    computed = make()
    try:
        with _create_entry(entry) as (archive, _):
            _write_arrays(archive, computed, fingerprint)
    except OSError:
        warnings.warn(
            f"Cannot write to {os.path.dirname(entry)}, so files are indexed anew each time. "
            "Set TFEXT_CACHE_DIR to a folder with room.",
            RuntimeWarning,
            stacklevel=1,
        )
    return computed


@contextlib.contextmanager
def _create_entry(entry: str) -> Iterator[tuple[zipfile.ZipFile, IO[bytes]]]:
    """Yields a new zip and its file. The data may be private, so only the user can read them."""
    folder = os.path.dirname(entry)
    os.makedirs(folder, 0o700, exist_ok=True)
    with (
        storage.staged([entry], tag=f".{uuid.uuid4().hex}") as (draft,),
        open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file,
        zipfile.ZipFile(file, "w") as archive,
    ):
        yield archive, file
    _remove_stale_drafts(folder)


def _write_arrays(archive: zipfile.ZipFile, contents: Arrays, fingerprint: np.ndarray) -> None:
    for name, array in {**contents, _FINGERPRINT: fingerprint}.items():
        with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
            np.lib.format.write_array(member, array, allow_pickle=False)


@functools.cache
def _remove_stale_drafts(folder: str) -> None:
    """Removes, once in each process, the drafts that killed processes have left."""
    drafts = [file for file in os.scandir(folder) if file.name.endswith(".partial")]
    for draft in drafts:
        with contextlib.suppress(OSError):  # Another process was quicker.
            if time.time() - draft.stat().st_mtime > _STALE_DRAFT_SECONDS:
                os.remove(draft.path)
