"""Writes shards of TFRecords, each with its index beside it."""

import os
import pathlib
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
    """Writes shards and their indexes, and returns the number of records in all of them.

    Every file is written as a draft, and none gets its name before all are complete.

    Args:
      paths: The shards to write.
      contents: The serialized records of each shard.
      others: More files to write with them: their bytes, by path.
      tag: Goes in the drafts' names, to keep apart the processes that share a folder.
      before_renaming: Is called once the drafts are complete.
    """
    others = others or {}
    targets = [*paths, *map(index.index_path, paths), *others]
    count = 0
    with storage.staged(targets, tag) as drafts:
        draft_of = dict(zip(targets, drafts))
        for path, records in zip(paths, contents):
            count += write_records(draft_of[path], records)
            index_bytes = TFRECORD.serialize_index(draft_of[path])
            pathlib.Path(draft_of[index.index_path(path)]).write_bytes(index_bytes)
        for path, content in others.items():
            pathlib.Path(draft_of[path]).write_bytes(content)
        before_renaming()
    return count


def write_records(path: str, records: Iterable[bytes]) -> int:
    """Writes one TFRecord file, and returns its number of records."""
    count = 0
    with tf.io.TFRecordWriter(path) as writer:
        for record in records:
            writer.write(record)
            count += 1
    return count


def remove_stale_shards(folder: str, prefix: str, count: int) -> None:
    """Removes the shards, indexes and drafts of an earlier run with another number of shards."""
    for name in storage.children(folder, strays=True):
        is_draft = name.endswith(".partial")
        shard = shards.parse(name.removeprefix(".") if is_draft else name)
        if shard is None or ".tfrecord" not in name:
            continue
        shard_prefix, _, shard_count = shard
        if shard_prefix == prefix and shard_count != count:
            path = os.path.join(folder, name)
            storage.remove(path)
            storage.remove(index.index_path(path))
