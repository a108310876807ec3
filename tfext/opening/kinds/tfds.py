"""The folder of a finished TFDS build, or a folder with builds below it."""

import functools
import os
from collections.abc import Sequence

from tfext import storage
from tfext.opening.kind import Checker, Kind, Sources
from tfext.opening.kinds.records import indexable_files
from tfext.sources import provenance

INFO_FILE = "dataset_info.json"


class TfdsKind(Kind):
    """One build can be opened. `tfext check` also takes a data_dir, and checks all its builds."""

    name = "tfds"
    description = "a TFDS build, for tfext.load"

    def find_files(self) -> list[str]:
        if self.place.is_folder:
            return _find_info_files(self.place.files)
        # A web server lists no folders, so a URL that could be one, such as .../1.0.0, is asked.
        has_extension = "." in self.place.files[0].lstrip("0123456789.")
        if not storage.is_url(self.path) or has_extension or "{" in self.path:
            return []
        return [INFO_FILE] if storage.exists(storage.join(self.path, INFO_FILE)) else []

    def includes(self, name: str) -> bool:
        return name.startswith(self._own_prefixes)

    def open(self) -> Sources:
        if INFO_FILE not in self.files:
            build = self.place.join(os.path.dirname(self.files[0]))
            raise ValueError(
                f"{self.path}: it holds TFDS builds. Name one's own folder, such as {build}, or "
                "give its name and data_dir."
            )
        return self._open_build(self.path)

    def check(self, checker: Checker) -> None:
        if INFO_FILE in self.files:
            builds = [self.path]
        else:  # The listing is only a sample.
            builds = list(map(os.path.dirname, _find_info_files(storage.walk(self.path))))
        for build in builds:
            with checker.reporting_errors():
                provenance.require(build, lambda: "")
            with checker.reporting_errors():
                sources = self._open_build(build)
                assert isinstance(sources, dict), "A TFDS build opens as a dict of its splits."
                for split, source in sources.items():
                    files = source.facts.files
                    if len(indexable_files(checker, files)) == len(files):
                        checker.check_source(source, f"{split} records")

    def _open_build(self, folder: str) -> Sources:
        from tfext.opening import tfds_builds  # TFDS takes a second to import.

        return tfds_builds.open_folder(folder, self.place.split)

    @functools.cached_property
    def _own_prefixes(self) -> tuple[str, ...]:
        """The builds' folders, and the one in which TFDS unpacks what they are built from."""
        return ("downloads/", *(name.removesuffix(INFO_FILE) for name in self.files))


def _find_info_files(names: Sequence[str]) -> list[str]:
    """Hugging Face writes a file of this name too, but with no features.json or TFRecords."""
    info_files = [name for name in names if name.endswith(INFO_FILE)]
    if not info_files:
        return []
    builds = {
        os.path.join(os.path.dirname(name), INFO_FILE)
        for name in names
        if name.endswith("features.json") or ".tfrecord" in name
    }
    return [name for name in info_files if name in builds]
