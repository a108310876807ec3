"""What is worked out from a file, kept in the user's cache folder, which can be deleted any time.

Each entry is an .npz file. Its last array is the identity of the file that it was made from.
"""

import contextlib
import functools
import hashlib
import os
import time
import uuid
import warnings
import zipfile
from collections.abc import Callable, Iterable, Sequence
from typing import IO

import google_crc32c
import numpy as np

from tfext import storage

Arrays = dict[str, np.ndarray]

_VALUES = "values"
_STALE_SECONDS = 3600


def place(kind: str, path: str) -> str:
    users = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = os.environ.get("TFEXT_CACHE_DIR") or os.path.join(users, "tfext")
    name = hashlib.sha256(os.fsencode(f"{kind} {storage.real(path)}")).hexdigest()
    return os.path.join(folder, f"{name}.npz")


def arrays(
    kind: str,
    path: str,
    stat: storage.Stat,
    make: Callable[[], Arrays],
    others: Sequence[storage.Stat] = (),
) -> Arrays:
    """What `make` gives, made anew only once the file has changed, or any of the `others`."""
    return _made_once(place(kind, path), _identity(path, stat, others), make)


def of_content(kind: str, path: str, content: bytes, make: Callable[[], Arrays]) -> Arrays:
    """`arrays`, for a file whose bytes are at hand."""
    return _made_once(
        place(kind, path), np.array([len(content), google_crc32c.value(content)]), make
    )


def _made_once(where: str, identity: np.ndarray, make: Callable[[], Arrays]) -> Arrays:
    if (kept := _kept(where, identity)) is None:
        kept = made = make()
        try:
            _keep(where, identity, lambda *_: made)
        except OSError:
            warnings.warn(
                f"Cannot write to {os.path.dirname(where)}, so files are indexed anew each time. "
                "Set TFEXT_CACHE_DIR to a folder with room.",
                RuntimeWarning,
                stacklevel=1,
            )
    return kept


def of_files(kind: str, paths: Sequence[str], make: Callable[[], Arrays]) -> Arrays:
    """`arrays`, for what is made of many files."""
    if not paths:
        return make()
    stats = storage.overlapped(storage.stat, paths)
    return arrays(f"{kind} {digest(paths)}", paths[0], stats[0], make, others=stats)


def digest(names: Iterable[str | bytes]) -> str:
    return hashlib.sha256(b"\0".join(map(os.fsencode, names))).hexdigest()


def copied(
    kind: str, path: str, stat: storage.Stat, values: Iterable[bytes]
) -> tuple[str, np.ndarray]:
    """A local file that holds the values end to end, and their bounds in it."""
    where, identity = place(kind, path), _identity(path, stat)

    def copy(archive: zipfile.ZipFile, file: IO[bytes]) -> Arrays:
        with archive.open(_VALUES, "w", force_zip64=True) as member:
            return {"bounds": np.cumsum([file.tell(), *map(member.write, values)])}

    return where, (_kept(where, identity) or _keep(where, identity, copy))["bounds"]


def loaded(file: str | IO[bytes]) -> Arrays:
    """The arrays of an .npz file, or none if it is absent or damaged."""
    with contextlib.suppress(Exception), zipfile.ZipFile(file) as archive:  # Of a dozen kinds.
        names = (name for name in archive.namelist() if name != _VALUES)
        return {name[:-4]: _array(archive.open(name)) for name in names}
    return {}


def _array(member: IO[bytes]) -> np.ndarray:
    array = np.lib.format.read_array(member, allow_pickle=False)
    if member.read(1):  # Its checksum is compared only at its end.
        raise ValueError
    return array


def _identity(path: str, stat: storage.Stat, others: Sequence[storage.Stat] = ()) -> np.ndarray:
    # A disk's clock is coarse, and a server may tell no version at all.
    start = storage.read(path, 0, 4096) if stat.history else b""
    unknown = b"" if stat.stamp.version else uuid.uuid4().bytes
    return np.array(
        hashlib.sha256("".join(map(repr, [stat, *others])).encode() + start + unknown).hexdigest()
    )


def _kept(where: str, identity: np.ndarray) -> Arrays | None:
    kept = loaded(where)
    return kept if np.array_equal(kept.pop("identity", ""), identity) else None


def _keep(
    where: str, identity: np.ndarray, make: Callable[[zipfile.ZipFile, IO[bytes]], Arrays]
) -> Arrays:
    """The data may be private, so the cache is."""
    os.makedirs(os.path.dirname(where), 0o700, exist_ok=True)
    with (
        storage.staged([where], f".{uuid.uuid4().hex}") as (draft,),
        open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file,
        zipfile.ZipFile(file, "w") as archive,
    ):
        made = make(archive, file)
        for name, array in {**made, "identity": identity}.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
    _remove_stale_drafts(os.path.dirname(where))
    return made


@functools.cache
def _remove_stale_drafts(folder: str) -> None:
    for draft in (entry for entry in os.scandir(folder) if entry.name.endswith(".partial")):
        with contextlib.suppress(OSError):  # Another process was quicker.
            if time.time() - draft.stat().st_mtime > _STALE_SECONDS:
                os.remove(draft.path)
