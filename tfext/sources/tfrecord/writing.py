"""Writes shards of TFRecords, each with its index beside it.

Several files cannot be replaced in one step, and a writer may be killed between any two. So it
works in this order:

1. `draft_shards` writes all the new shards under hidden names. The old ones still load.
2. `remove_shards` removes all the old shards, once `require_drafts` has seen the new ones.
3. `Drafts.publish` gives the new ones their names.

Old and new shards are then never there together. Each name says how many there should be, as in
train-00003-of-00010.tfrecord, so `load` refuses a set of which some are missing.
"""

import contextlib
import dataclasses
import os
import pathlib
import uuid
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from tfext import storage
from tfext.sources import index, shards
from tfext.sources.tfrecord.framing import TFRECORD
from tfext.storage.writing import DRAFT_EXTENSION, drafts_for


@dataclasses.dataclass(frozen=True)
class Drafts:
    """Complete shards and indexes in local files, which do not have their names yet.

    Attributes:
      paths: Where the shards belong.
      shard_files: The draft of each shard.
      index_files: The draft of each shard's index.
      checksums: The checksum of each record.
    """

    paths: Sequence[str]
    shard_files: Sequence[str]
    index_files: Sequence[str]
    checksums: np.ndarray

    def publish(self) -> None:
        """Renames or uploads the files. The indexes go first, so that no shard has an old one."""
        storage.upload(self.index_files, list(map(index.index_path, self.paths)))
        storage.upload(self.shard_files, self.paths)


@contextlib.contextmanager
def draft_shards(paths: Sequence[str], contents: Iterable[Iterable[bytes]]) -> Iterator[Drafts]:
    """Writes the drafts of shards in one folder. Those still unpublished go when the block ends.

    Args:
      paths: The shards to write, with names that `shards.name` gave.
      contents: The serialized records of each shard.
    """
    _remove_abandoned_drafts(paths)
    index_names = [f"{path}.index" for path in paths]
    # With drafts of its own, a process can never publish what another has half written.
    with drafts_for([*paths, *index_names], tag=f".{uuid.uuid4().hex}") as files:
        shard_files, index_files = files[: len(paths)], files[len(paths) :]
        checksums = []
        for shard_file, index_file, records in zip(shard_files, index_files, contents):
            write_records(shard_file, records)
            pathlib.Path(index_file).write_bytes(TFRECORD.serialize_index(shard_file))
            with np.load(index_file) as arrays:
                checksums.append(arrays["checks"])
        drafts = Drafts(paths, shard_files, index_files, np.concatenate(checksums))
        require_drafts([drafts])
        yield drafts


def require_drafts(all_drafts: Iterable[Drafts]) -> None:
    """Raises ValueError if a draft is gone, so that no old shard is removed in vain."""
    for drafts in all_drafts:
        if not all(map(os.path.exists, [*drafts.shard_files, *drafts.index_files])):
            raise ValueError(
                f"{os.path.dirname(drafts.paths[0])}: this run's unfinished files were removed, "
                "as happens when another run starts to write the same shards. Let that one "
                "finish, or run this one again."
            )


def write_records(path: str, records: Iterable[bytes]) -> None:
    """Writes one TFRecord file."""
    with tf.io.TFRecordWriter(path) as writer:
        for record in records:
            writer.write(record)


def is_shard(name: str, prefix: str) -> bool:
    """Returns whether `shards.name` gives this very name to a shard with that prefix."""
    parts = shards.parse(name)
    return parts is not None and parts[0] == prefix and shards.name(*parts) == name


def find_shards(folder: str, prefix: str) -> list[str]:
    """Returns the paths of the shards with that prefix in a folder, which need not exist."""
    names = storage.children(folder) if storage.is_folder(folder) else []
    return [os.path.join(folder, name) for name in names if is_shard(name, prefix)]


def remove_shards(paths: Sequence[str]) -> None:
    """Removes shards. Their indexes go first, since no later run could find those alone."""
    storage.overlapped(storage.remove, map(index.index_path, paths))
    storage.overlapped(storage.remove, paths)


def _remove_abandoned_drafts(paths: Sequence[str]) -> None:
    """Removes what killed runs have left, but not the drafts of this set's other shards.

    A live run's drafts look the same, and are removed too. It then stops at `require_drafts`.
    """
    folder = os.path.dirname(paths[0])
    if not os.path.isdir(folder):
        return
    own_shards = {shards.parse(os.path.basename(path)) for path in paths}
    prefix, _, count = next(filter(None, own_shards))
    for name in os.listdir(folder):
        is_draft = name.startswith(".") and name.endswith(DRAFT_EXTENSION)
        shard = shards.parse(name[1:]) if is_draft else None
        if shard and shard[0] == prefix and (shard in own_shards or shard[2] != count):
            storage.remove(os.path.join(folder, name))
