"""Tables: CSV, TSV, JSON, JSONL and Parquet files."""

import re

from tfext import storage
from tfext.opening.dataset_path import starts_as_json_rows
from tfext.opening.kind import ShardsKind, is_example_file, is_shard_file
from tfext.sources import shards, splits
from tfext.sources.source import Source
from tfext.sources.table.arrow import EXTENSIONS
from tfext.sources.table.rows import Table

_CAPTIONS_FILE = re.compile(r"(?i)captions\.(txt|json)")  # As Flickr8k and Flickr30k have.


class TableKind(ShardsKind):
    """Tables, named by a file, a pattern or the folder that they are directly in."""

    name = "table"
    description = "tables, for tfext.Table or the metadata= of tfext.Folder"
    flags = ("files", "images")

    def find_files(self) -> list[str]:
        if self.place.is_json_table:
            return self.place.files
        return [*filter(_is_table, self.place.top_files), *self._find_json_tables()]

    def find_annotations(self) -> list[str]:
        """Files such as captions.txt, and beside the folders of splits annotations/train.csv."""
        place = self.place
        names = [name for name in place.top_files if _CAPTIONS_FILE.fullmatch(name)]
        if splits.find_split_folders(place.subfolders):
            names += [name for name in place.files if _is_table(name) and name.count("/") == 1]
        return names

    def has_labels(self) -> bool:
        return False  # Another claim to its CSV files is no clutter.

    def is_requested(self) -> bool:
        return bool(self.hints.files)  # --images may as well be meant for a COCO file beside it.

    def is_shard(self, name: str) -> bool:
        return is_shard_file(name) or (name.lower().endswith(".json") and name in self.files)

    def open_files(self, files: str | list[str]) -> Source:
        path_columns = {}
        for assignment in (self.hints.files or "").split(","):
            if assignment:
                key, _, column = assignment.rpartition("=")
                path_columns[key or "image"] = column
        return Table(files, files=path_columns or None, root=self.hints.images)

    def _find_json_tables(self) -> list[str]:
        """Returns a folder's .json files of rows. Beside data of other formats, they are notes."""
        place = self.place
        names = [name for name in place.top_files if name.lower().endswith(".json")]
        if not place.is_folder or not names:
            return []
        if not (self.hints.kind or self.hints.files):
            extensions = set(map(shards.extension, filter(is_shard_file, place.files)))
            if extensions - {".jsonl", ".ndjson"} or sum(map(is_example_file, place.files)) > 1:
                return []
        are_rows = storage.overlapped(
            lambda name: starts_as_json_rows(storage.start_of(place.join(name))), names
        )
        return [name for name, is_rows in zip(names, are_rows) if is_rows]


def _is_table(name: str) -> bool:
    return shards.extension(name) in EXTENSIONS
