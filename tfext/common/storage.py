"""Files on disk or in any store that `tf.io.gfile` reads. A name is never taken as a pattern."""

import contextlib
import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

import tensorflow as tf

_STALE_SECONDS = 3600
_SHARD = re.compile(r"(.*)-(\d{5,})-of-(\d{5,})(\..*)?")


def is_remote(path: str) -> bool:
    return "://" in path


def is_stray(name: str) -> bool:
    """Whether it is something that a file manager or an archiver left."""
    return name.startswith(".") or name.lower() in (
        "__macosx",
        "thumbs.db",
        "desktop.ini",
        "@eadir",
    )


def open_file(path: str, mode: str = "rb") -> IO[bytes]:
    return tf.io.gfile.GFile(path, mode) if is_remote(path) else open(path, mode)


def read(path: str) -> bytes:
    with open_file(path) as file:
        return file.read()


def read_text(path: str) -> str:
    return as_text(read(path), path)


def as_text(content: bytes, name: str) -> str:
    """UTF-8, or UTF-16 if a byte order mark says so. Nothing else is guessed at."""
    try:
        return content.decode(
            "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
        )
    except UnicodeDecodeError as error:
        raise ValueError(f"{name}: not UTF-8 text ({error}). Save it as UTF-8.") from None


def is_folder(path: str) -> bool:
    return tf.io.gfile.isdir(path) if is_remote(path) else os.path.isdir(path)


def holds(folder: str, name: str) -> bool:
    return is_folder(folder) and tf.io.gfile.exists(os.path.join(folder, name))


def children(folder: str) -> list[str]:
    """The names in a folder, sorted, without the stray ones."""
    names = tf.io.gfile.listdir(folder) if is_remote(folder) else os.listdir(folder)
    return sorted(name.rstrip("/") for name in names if not is_stray(name))


def walk(folder: str, _above: tuple[str, ...] = ()) -> Iterator[str]:
    """Every file below a folder, in sorted order. Links are followed, but not round in circles."""
    real = folder if is_remote(folder) else os.path.realpath(folder)
    for name in () if real in _above else children(folder):
        path = os.path.join(folder, name)
        yield from walk(path, (*_above, real)) if is_folder(path) else [path]


def shard_name(prefix: str, index: int, count: int) -> str:
    return f"{prefix}-{index:05d}-of-{count:05d}.tfrecord"


def parse_shard_name(name: str) -> tuple[str, int, int] | None:
    """The prefix, index and count in a name such as train-00001-of-00010.tfrecord."""
    match = _SHARD.fullmatch(name)
    return (match[1], int(match[2]), int(match[3])) if match else None


@contextlib.contextmanager
def staged(paths: Sequence[str], tag: str = "") -> Iterator[list[str]]:
    """Hidden places to write `paths` at. They get their names only once all are written.

    A killed run's leftovers are overwritten by the next. Writers that may race each pass a `tag`.
    """
    hidden = [os.path.join(d, f".{name}{tag}.partial") for d, name in map(os.path.split, paths)]
    try:
        yield hidden
        for draft, path in zip(hidden, paths):
            tf.io.gfile.rename(draft, path, overwrite=True)
    finally:
        for draft in filter(tf.io.gfile.exists, hidden):
            tf.io.gfile.remove(draft)


def remove_stale_drafts(path: str) -> None:
    """Once a local file is whole, removes other writers' drafts of it, and old ones beside it."""
    folder, name = os.path.split(path)
    for draft in (entry for entry in os.scandir(folder) if entry.name.endswith(".partial")):
        with contextlib.suppress(OSError):  # Another process was quicker.
            is_old = time.time() - draft.stat().st_mtime > _STALE_SECONDS
            if is_old or draft.name.startswith(f".{name}."):
                os.remove(draft.path)


def write(path: str, content: bytes) -> None:
    """Writes a file whole or not at all, and makes its folder."""
    tf.io.gfile.makedirs(os.path.dirname(path) or ".")
    with staged([path]) as (draft,), tf.io.gfile.GFile(draft, "wb") as file:
        file.write(content)


def write_records(path: str, records: Iterable[bytes]) -> int:
    """Writes a TFRecord file, and counts its records."""
    count = 0
    with tf.io.TFRecordWriter(path) as writer:
        for record in records:
            writer.write(record)
            count += 1
    return count


def remove_stale_shards(folder: str, prefix: str, count: int) -> None:
    """Removes the shards of an earlier run that had another number of them, and its drafts."""
    for name in tf.io.gfile.listdir(folder):
        shard = parse_shard_name(name.removeprefix(".") if name.endswith(".partial") else name)
        if shard and shard[0] == prefix and shard[2] != count and ".tfrecord" in name:
            with contextlib.suppress(tf.errors.NotFoundError):  # Another worker was quicker.
                tf.io.gfile.remove(os.path.join(folder, name))


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
