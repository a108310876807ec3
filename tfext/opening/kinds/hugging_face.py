"""The folders that Hugging Face's `datasets` writes, with `push_to_hub` and `save_to_disk`."""

import dataclasses
import functools
from collections.abc import Collection
from typing import NoReturn

from tfext import storage
from tfext.opening.kind import Kind, ShardsKind, is_example_file
from tfext.opening.kinds.table import TableKind
from tfext.opening.kinds.tar import TarKind
from tfext.sources import shards, splits
from tfext.sources.source import Source
from tfext.sources.tar.webdataset import is_tar


class RepositoryKind(Kind):
    """The root of a repository, whose Parquet or tar shards are in the subfolder of a config.

    The default config is in data/, and each other one in a folder of its name. The shards have
    their split in their names, or lie in a folder for each split, as in default/train/0000.parquet.
    """

    name = "hub"
    description = "a subfolder of Parquet or tar shards, for tfext.Table or tfext.Tar"
    flags = ("files",)

    def find_files(self) -> list[str]:
        tables = self.place.files_ending(".parquet")
        if in_configs := list(filter(_is_in_config, tables)):
            return in_configs + list(filter(_is_in_split_folder, tables))
        return self._find_other_layouts() if self.place.subfolders else []

    def find_splits(self) -> Collection[str]:
        return self._split_folders or self._shards_in(self._config).find_splits()

    def open_split(self, split: str) -> Source:
        if not self._split_folders:
            return self._shards_in(self._config).open_split(split)
        folder = f"{self._config}/{split}"
        return self._shards_in(folder).open_files(self.place.join(folder))

    @functools.cached_property
    def _config(self) -> str:
        configs = sorted({name.partition("/")[0] for name in self.files})
        if len(configs) > 1:
            raise ValueError(
                f"{self.path}: it has shards in several subfolders: {', '.join(configs)}. "
                "Name one of them."
            )
        return configs[0]

    @functools.cached_property
    def _split_folders(self) -> list[str]:
        config = self.place.join(self._config)
        nested = [name for name in self.files if name.count("/") == 2]
        if 0 < len(nested) < len(self.files):
            raise ValueError(
                f"{config}: some shards lie directly in it, and others in a folder, such as "
                f"{nested[0]}. Name the files of one split."
            )
        return storage.subfolders(config) if nested else []

    def _find_other_layouts(self) -> list[str]:
        """Tars and folders of splits count only if there is nothing else: they may be a backup."""
        names = []
        for name in filter(_may_be_data, self.place.files):
            if not _is_shard_of_config(name):
                return []
            names.append(name)
        layouts = {(name.count("/"), is_tar(name)) for name in names}
        folders = [name.split("/")[1] for name in names if name.count("/") == 2]
        are_splits = not folders or splits.find_split_folders(folders)
        return names if len(layouts) == 1 and are_splits else []

    def _shards_in(self, folder: str) -> ShardsKind:
        kind = TarKind if is_tar(self.files[0]) else TableKind
        return kind(dataclasses.replace(self.place, path=self.place.join(folder)))


def _is_in_config(name: str) -> bool:
    return name.count("/") == 1 and (name.startswith("data/") or shards.parse(name) is not None)


def _is_in_split_folder(name: str) -> bool:
    parts = name.split("/")
    return len(parts) == 3 and bool(splits.find_split_folders([parts[1]]))


def _may_be_data(name: str) -> bool:
    """Notes do not count, nor does an image at the top, which the README may show."""
    return shards.is_data_file(name) and ("/" in name or not is_example_file(name))


def _is_shard_of_config(name: str) -> bool:
    config, *rest = name.split("/")
    is_table = shards.extension(name) == ".parquet"
    if not rest or splits.find_split_folders([config]) or not (is_table or is_tar(name)):
        return False
    return len(rest) == 2 or (len(rest) == 1 and _is_in_config(name))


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
