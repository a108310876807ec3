"""Decides where `tfext preprocess` writes each split, and what it may replace there.

`tfext/sources/tfrecord/output_folder.py` shows the layout.
"""

import contextlib
import dataclasses
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Self

import numpy as np

from tfext import storage
from tfext.sources import shards, splits
from tfext.sources.tfrecord import manifest, writing
from tfext.sources.tfrecord.framing import TFRECORD
from tfext.sources.tfrecord.records import SCHEMA_FILE

PREFIX = "part"
ADVICE = "Give --overwrite to replace it, or name another --output_dir."

# Not a slice or a sum such as "train[:10%]+test", and nothing that leads out of a folder.
_SPLIT_NAME = re.compile(r"[^./\[+][^/\[+]*")


@dataclasses.dataclass(frozen=True)
class Stored:
    """The output that lies directly in one folder, at the moment when it was looked at.

    Attributes:
      folder: The folder, which need not exist.
      shards: The paths of its shards.
      run: The run that its manifest describes, or {} if that is not known.
      is_present: Whether there is anything to lose. A manifest without shards is nothing.
    """

    folder: str
    shards: Sequence[str]
    run: manifest.RunDescription
    is_present: bool

    @classmethod
    def find(cls, folder: str) -> Self:
        """Looks at a folder."""
        # A run stores its manifest before its shards. So in this order, a shard of a run that has
        # just begun is never taken for an earlier run's.
        paths = writing.find_shards(folder, PREFIX)
        has_schema = storage.holds(folder, SCHEMA_FILE)
        run = {}
        with contextlib.suppress(ValueError):  # Damaged output can be replaced too.
            if stored := manifest.load_beside(os.path.join(folder, SCHEMA_FILE)):
                run = stored.run
        return cls(folder, paths, run, bool(paths) or (has_schema and not run))

    def describe_difference(self, run: manifest.RunDescription) -> str | None:
        """Returns how this output differs from that of `run`, or None if it does not."""
        if not self.run:
            return "other output"
        for key, value in run.items():
            if self.run.get(key, value) != value:
                return f"the output of a run whose {key} was {self.run[key]!r}, not {value!r}"
        return None


def choose_folders(root: str, names: Collection[str], is_whole: bool) -> dict[str, str]:
    """Returns the folder for each split.

    Args:
      root: The output folder.
      names: The splits to write. "" stands for data that is in no split.
      is_whole: Whether those are all of the dataset, and not one that --split has chosen.
    """
    if len(names) == 1:
        (name,) = names
        folder_name = os.path.basename(root.rstrip("/"))
        names_it = splits.canonical_name(folder_name) == splits.canonical_name(name)
        if not _SPLIT_NAME.fullmatch(name) or (names_it and not is_whole):
            return {name: root}

    # "val" goes where "validation" is, since `load` takes them for the same split.
    existing = storage.subfolders(root) if storage.is_folder(root) else []
    synonyms = {splits.canonical_name(name): name for name in existing if name not in names}
    folders = {}
    for name in names:
        if not _SPLIT_NAME.fullmatch(name):
            raise ValueError(
                f"The split {name!r} cannot be the name of a folder. Write each split by itself, "
                "with --split, and give this one an --output_dir of its own."
            )
        subfolder = name if name in existing else synonyms.pop(splits.canonical_name(name), name)
        folders[name] = os.path.join(root, subfolder)
    return folders


def find_displaced(root: str, folders: Collection[str], is_whole: bool) -> list[Stored]:
    """Returns the output in `root` that is not in `folders`, but cannot stay beside theirs.

    It would be loaded in place of the new output, or as a part of it. Raises ValueError if there is
    other data, which is never removed.
    """
    if not storage.is_folder(root):
        return []
    subfolders = storage.subfolders(root)
    _require_only_output(root, apart_from=subfolders)
    displaced = []
    if root not in folders:
        stored = Stored.find(root)
        if stored.is_present or stored.run:
            displaced.append(stored)
    for name in filter(shards.is_data_file, subfolders):
        folder = os.path.join(root, name)
        _require_only_output(folder)
        if folder in folders:
            continue
        stored = Stored.find(folder)
        is_split = stored.run.get("split") == splits.canonical_name(name)
        if stored.is_present and not is_split:
            raise ValueError(f"{root}: it holds other data, such as {name}. Name an empty folder.")
        if is_split and (is_whole or root in folders):
            displaced.append(stored)
    return displaced


def require_no_input(outputs: Iterable[Stored], input_files: Iterable[str]) -> None:
    """Raises ValueError if replacing these outputs would remove a file that is being read."""
    inputs = set(map(storage.real, input_files))
    for stored in outputs:
        if inputs.intersection(map(storage.real, stored.shards)):
            raise ValueError(
                f"{stored.folder}: the input is there, and would be overwritten. Name another "
                "folder."
            )


def has_other_records(paths: Sequence[str], checksums: np.ndarray) -> bool:
    """Returns whether these shards hold a record that has none of the checksums."""
    try:
        stored = [index.arrays["checks"] for index in TFRECORD.indexes(paths)]
    except ValueError:  # A file is damaged.
        return True
    return bool(stored) and not np.isin(np.concatenate(stored), checksums).all()


def store_side_files(folder: str, contents: Mapping[str, bytes], shard_id: int) -> None:
    """Stores the manifest and the schema, which all the shards' processes may do at once."""
    for name in (manifest.FILE, SCHEMA_FILE):
        storage.write(os.path.join(folder, name), contents[name], tag=f".{shard_id}")


def remove_side_files(folder: str) -> None:
    """Removes the schema, and then the manifest, which says till the end that shards are due."""
    for name in (SCHEMA_FILE, manifest.FILE):
        storage.remove(os.path.join(folder, name))


def remove_if_empty(folder: str) -> None:
    """Removes a local folder that holds nothing."""
    with contextlib.suppress(OSError):
        os.rmdir(folder)


def _require_only_output(folder: str, apart_from: Collection[str] = ()) -> None:
    """A folder is read whole, so other data in it would be taken for a part of the output."""
    for name in filter(shards.is_data_file, storage.children(folder)):
        if name not in apart_from and not writing.is_shard(name, PREFIX):
            raise ValueError(
                f"{folder}: it holds other data, such as {name}. Name an empty folder."
            )
