"""Writes shards of TFRecords, each with its index beside it."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence

import tensorflow as tf

from tfext import storage
from tfext.sources import index, shards
from tfext.sources.tfrecord.framing import TFRECORD


def write_shards(
    paths: Sequence[str],
    contents: Iterable[Iterable[bytes]],
    others: Mapping[str, bytes] | None = None,
    tag: str = "",
    before_renaming: Callable[[], None] = lambda: None,
) -> int:
    """Counts the records. No file gets its name before all are written, `others` too."""
    targets, count = [*paths, *map(index.place, paths), *(others or {})], 0
    with storage.staged(targets, tag) as drafts:
        for draft, index_draft, records in zip(
            drafts[: len(paths)], drafts[len(paths) :], contents
        ):
            count += write_records(draft, records)
            _write(index_draft, TFRECORD.serialized(draft))
        for draft, content in zip(drafts[2 * len(paths) :], (others or {}).values()):
            _write(draft, content)
        before_renaming()
    return count


def write_records(path: str, records: Iterable[bytes]) -> int:
    count = 0
    with tf.io.TFRecordWriter(path) as writer:
        for record in records:
            writer.write(record)
            count += 1
    return count


def remove_stale_shards(folder: str, prefix: str, count: int) -> None:
    """Removes the shards of an earlier run that had another number of them, and its drafts."""
    for name in storage.children(folder, strays=True):
        shard = shards.parse(name.removeprefix(".") if name.endswith(".partial") else name)
        if shard and shard[0] == prefix and shard[2] != count and ".tfrecord" in name:
            storage.remove(path := os.path.join(folder, name))
            storage.remove(index.place(path))


def _write(path: str, content: bytes) -> None:
    with open(path, "wb") as file:
        file.write(content)
