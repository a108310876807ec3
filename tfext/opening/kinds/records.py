"""TFRecord files."""

from collections.abc import Sequence

from tfext import storage
from tfext.opening.kind import Checker, ShardsKind
from tfext.sources import shards, splits
from tfext.sources.source import Source
from tfext.sources.tfrecord.framing import TFRECORD
from tfext.sources.tfrecord.records import SCHEMA_FILE, Records


class RecordsKind(ShardsKind):
    """TFRecord files, named by a file, a pattern or the folder that they are directly in."""

    name = "records"
    description = "TFRecord files, for tfext.Records"
    flags = ("schema",)

    def find_files(self) -> list[str]:
        names = list(filter(shards.is_tfrecord, self.place.top_files))
        return names or ([SCHEMA_FILE] if self._has_schema_file() else [])

    def open_files(self, files: str | list[str]) -> Source:
        return Records(files, self._schema())

    def check(self, checker: Checker) -> None:
        """A file that cannot be indexed does not stop the others being read."""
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
