"""Indexes of files, kept in the user's cache folder, which can be deleted at any time."""

import contextlib
import hashlib
import os
import uuid
import warnings
import zipfile
from collections.abc import Callable
from typing import IO, Any

import numpy as np
import tensorflow as tf

from tfext.common import storage

Arrays = dict[str, np.ndarray]


def place(kind: str, path: str) -> str:
    """Where the index of this kind is kept for a file."""
    users = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = os.environ.get("TFEXT_CACHE_DIR") or os.path.join(users, "tfext")
    name = os.fsencode(path if storage.is_remote(path) else os.path.realpath(path))
    return os.path.join(folder, kind, hashlib.sha256(name).hexdigest())


def identity(path: str) -> bytes:
    """Changes when the file does. A copy can keep its size and mtime, but not its ctime."""
    if storage.is_remote(path):
        remote = tf.io.gfile.stat(path)
        facts = [remote.length, remote.mtime_nsec]
    else:
        local = os.stat(path)
        facts = [local.st_size, local.st_mtime_ns, local.st_ctime_ns, local.st_ino]
    with storage.open_file(path) as file:
        return hashlib.sha256(repr(facts).encode() + file.read(4096)).digest()


def arrays(kind: str, path: str, make: Callable[[str], Arrays]) -> Arrays:
    """What `make` gives for a file, made anew only once that has changed."""
    where, stamp = place(kind, path), np.frombuffer(identity(path), np.uint8)
    with contextlib.suppress(OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile):
        kept = dict(np.load(where))
        if np.array_equal(kept.pop("identity"), stamp):
            return kept
    made: dict[str, Any] = make(path)
    keep(where, lambda file: np.savez(file, identity=stamp, **made))
    return made


def keep(place: str, write: Callable[[IO[bytes]], Any]) -> None:
    """Writes an index whole or not at all. Without room for it, that is only a warning."""
    try:
        os.makedirs(os.path.dirname(place), exist_ok=True)
        with storage.staged([place], f".{uuid.uuid4().hex}") as (draft,), open(draft, "wb") as file:
            write(file)
        storage.remove_stale_drafts(place)
    except (FileNotFoundError, tf.errors.NotFoundError):
        pass  # Another process was quicker, and took the draft away.
    except (OSError, tf.errors.OpError):
        warnings.warn(
            f"Cannot write to {os.path.dirname(place)}, so files are indexed anew each time. "
            "Set TFEXT_CACHE_DIR to a folder with room.",
            RuntimeWarning,
            stacklevel=1,
        )
