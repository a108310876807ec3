"""TFRecord files."""

import functools
from collections.abc import Sequence
from typing import cast

from tfext import storage
from tfext.opening.dataset_path import DatasetPath
from tfext.opening.kind import Checker, ShardsKind, Sources
from tfext.sources import shards, splits
from tfext.sources.source import Source
from tfext.sources.tfrecord import manifest, output_folder
from tfext.sources.tfrecord.framing import TFRECORD
from tfext.sources.tfrecord.records import SCHEMA_FILE, Records


class RecordsKind(ShardsKind):
    """TFRecord files, named by a file, a pattern or the folder that they are directly in.

    The output of `tfext preprocess` may also have a subfolder for each split, of any name.
    """

    name = "records"
    description = "TFRecord files, for tfext.Records"
    flags = ("schema",)

    @property
    def finds_split_folders(self) -> bool:  # type: ignore[override]
        return bool(self._split_folders) or manifest.FILE in self.place.top_files

    def find_files(self) -> list[str]:
        if self._split_folders:
            return [f"{split}/{manifest.FILE}" for split in self._split_folders]
        names = list(filter(shards.is_tfrecord, self.place.top_files))
        side_files = (SCHEMA_FILE, manifest.FILE) if self.place.is_folder else ()
        return names or [name for name in side_files if name in self.place.top_files]

    def open(self) -> Sources:
        if self._split_folders:
            return splits.open_splits(
                self._split_folders,
                self.place.split,
                self.path,
                lambda folder: cast(Source, self._in_subfolder(folder).open()),
            )
        self._require_finished()
        return super().open()

    def open_files(self, files: str | list[str]) -> Source:
        return Records(files, self._schema())

    def check(self, checker: Checker) -> None:
        """A file that cannot be indexed does not stop the others being read."""
        if self._split_folders:
            for split, folder in self._split_folders.items():
                with checker.reporting_errors(), checker.in_split(split):
                    self._in_subfolder(folder).check(checker)
            return
        self._require_finished()
        paths = storage.expand([self.path], self.is_shard)
        checker.count("files", len(paths))
        paths_by_split = splits.group_files(paths) if self.place.is_folder else {"": paths}

        # These raise if a shard is missing, or if a file belongs to no split.
        with checker.reporting_errors():
            if self.place.is_folder:
                splits.require_named(paths_by_split, self.path)
                shards.require_all(paths)
            else:
                shards.expand([self.path])

        for split, split_paths in paths_by_split.items():
            indexable = indexable_files(checker, split_paths)
            if indexable:
                noun = f"{split} records" if len(paths_by_split) > 1 else "records"
                with checker.reporting_errors():
                    checker.check_source(Records(indexable, self._schema(), capped=False), noun)

    @functools.cached_property
    def _split_folders(self) -> dict[str, str]:
        has_manifests = self.place.files_ending(f"/{manifest.FILE}")
        return output_folder.find_splits(self.path) if has_manifests else {}

    def _in_subfolder(self, folder: str) -> "RecordsKind":
        return RecordsKind(DatasetPath(folder, self.hints))

    def _require_finished(self) -> None:
        if self.place.is_folder:
            output_folder.require_finished(self.path)

    def _has_schema_file(self) -> bool:
        return self.place.is_folder and SCHEMA_FILE in self.place.top_files

    def _schema(self) -> str | None:
        if self.hints.schema:
            return self.hints.schema
        return self.place.join(SCHEMA_FILE) if self._has_schema_file() else None


def indexable_files(checker: Checker, paths: Sequence[str]) -> list[str]:
    """Returns the TFRecord files that can be indexed, and reports the errors of the others."""
    indexable = []
    for path in paths:
        with checker.reporting_errors():
            if TFRECORD.index(path) is not None:
                indexable.append(path)
    return indexable
