"""The folders that Hugging Face's `datasets` writes, with `push_to_hub` and `save_to_disk`."""

import dataclasses
import functools
import os
from collections.abc import Collection
from typing import NoReturn

from tfext.opening.kind import Kind
from tfext.opening.kinds.table import TableKind
from tfext.sources import shards
from tfext.sources.source import Source


class RepositoryKind(Kind):
    """The root of a repository, whose Parquet shards are in a subfolder."""

    name = "hub"
    description = "a subfolder of Parquet shards, for tfext.Table"
    flags = ("files",)

    def find_files(self) -> list[str]:
        """The default config is in data/, and each other one in a folder of its name."""
        return [
            name
            for name in self.place.files_ending(".parquet")
            if name.count("/") == 1 and (name.startswith("data/") or shards.parse(name))
        ]

    def find_splits(self) -> Collection[str]:
        return self._tables.find_splits()

    def open_split(self, split: str) -> Source:
        return self._tables.open_split(split)

    @functools.cached_property
    def _tables(self) -> TableKind:
        configs = sorted(set(map(os.path.dirname, self.files)))
        if len(configs) > 1:
            raise ValueError(
                f"{self.path}: it has Parquet shards in several subfolders: {', '.join(configs)}. "
                "Name one of them."
            )
        return TableKind(dataclasses.replace(self.place, path=self.place.join(configs[0])))


class SavedDatasetKind(Kind):
    """A folder of Arrow files. It is recognised only so that the error can say what to do."""

    name = "save_to_disk"
    description = "Hugging Face's save_to_disk, for datasets.load_from_disk"
    finds_split_folders = True

    def find_files(self) -> list[str]:
        names = self.place.top_files
        if not self.place.is_folder:
            return []
        if "dataset_dict.json" in names:
            return ["dataset_dict.json"]
        return [name for name in names if name.endswith(".arrow")] if "state.json" in names else []

    def find_splits(self) -> NoReturn:
        raise ValueError(
            f"{self.path}: tfext does not read what it holds, which is Hugging Face's "
            "save_to_disk. Give load what datasets.load_from_disk gives."
        )
