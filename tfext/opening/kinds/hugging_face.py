"""The folders that Hugging Face's `datasets` writes, with `push_to_hub` and `save_to_disk`."""

import dataclasses
import os
import re
from typing import NoReturn

from tfext.opening.kind import Kind, Sources
from tfext.opening.kinds.table import TableKind

# The default config is in data/, and each other one in a folder of its name.
_REPOSITORY_SHARD = re.compile(r"data/[^/]+\.parquet|[^/]+/[^/]+-\d+-of-\d+[^/]*\.parquet")


class RepositoryKind(Kind):
    """The root of a repository, whose Parquet shards are in a subfolder."""

    name = "hub"
    description = "a subfolder of Parquet shards, for tfext.Table"

    def find_files(self) -> list[str]:
        return list(filter(_REPOSITORY_SHARD.fullmatch, self.place.files_ending(".parquet")))

    def is_requested(self) -> bool:
        return bool(self.hints.files)

    def open(self) -> Sources:
        configs = sorted(set(map(os.path.dirname, self.files)))
        if len(configs) > 1:
            raise ValueError(
                f"{self.path}: it has Parquet shards in several subfolders: {', '.join(configs)}. "
                "Name one of them."
            )
        return TableKind(dataclasses.replace(self.place, path=self.place.join(configs[0]))).open()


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

    def open(self) -> NoReturn:
        raise ValueError(
            f"{self.path}: tfext does not read what it holds, which is Hugging Face's "
            "save_to_disk. Give load what datasets.load_from_disk gives."
        )
