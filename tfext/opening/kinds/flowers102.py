"""Oxford's Flowers102, as it is downloaded."""

import os
import tempfile

from tfext.common import archives
from tfext.flowers102 import layout, photos
from tfext.flowers102.source import FlowersSource
from tfext.opening.kind import Checker, Kind, is_image_file
from tfext.sources.source import Source


class FlowersKind(Kind):
    """Its files may lie at any depth. `tfext check` also reads those that are still in archives."""

    name = "flowers102"
    description = "Flowers102, for tfext.load"

    def find_files(self) -> list[str]:
        names = self.place.files_ending(".mat") if self.place.is_folder else []
        own_names = (layout.LABELS_FILE, layout.SPLITS_FILE)
        return [name for name in names if os.path.basename(name).lower() in own_names]

    def includes(self, name: str) -> bool:
        return is_image_file(name) or archives.is_named(name, layout.ARCHIVE_NAMES)

    def find_splits(self) -> list[str]:
        return ["train", "validation", "test"]

    def open_split(self, split: str) -> Source:
        return FlowersSource(self.path, [split], segmentation=False)

    def check(self, checker: Checker) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            entries = archives.scan(self.path, layout.ARCHIVE_NAMES, scratch)
            index = layout.FlowersIndex(entries, self.path)
            missing = index.missing_downloads(segmentation=True)
            has_segmentation = layout.SEGMENTATIONS_ARCHIVE not in missing
            for split, listed in index.photos_by_split(has_segmentation).items():
                for problem in index.missing_file_messages(listed):
                    checker.report(problem)
                present = [photo for photo in listed if not index.missing_file_messages([photo])]
                checker.check_items(photos.read_example, present, f"{split} photos")
