"""WebDataset's tar files."""

import functools
import os

from tfext.opening.kind import ShardsKind
from tfext.sources.source import Source
from tfext.sources.tar.webdataset import Tar, is_tar


class TarKind(ShardsKind):
    """Tar files, named by a file, a pattern or the folder that they are directly in."""

    name = "tar"
    description = "tar files, for tfext.Tar"

    def find_files(self) -> list[str]:
        return list(filter(is_tar, self.place.top_files))

    def includes(self, name: str) -> bool:
        return name in self._parquet_names

    def open_files(self, files: str | list[str]) -> Source:
        return Tar(files, unpaired=self.hints.unpaired)

    def is_shard(self, name: str) -> bool:
        return is_tar(name)

    @functools.cached_property
    def _parquet_names(self) -> set[str]:
        """img2dataset writes each shard's metadata again beside it, as 00000.parquet."""
        return {f"{os.path.splitext(name)[0]}.parquet" for name in self.files}
