"""Plain images: a folder of them, or for `tfext check` a single one."""

import re

from tfext import storage
from tfext.opening.kind import Checker, Kind, Sources, is_image_file
from tfext.sources import image_formats
from tfext.sources.folder import Folder, is_metadata_file
from tfext.sources.frame_folder import FrameFolder
from tfext.sources.mask_folder import MaskFolder
from tfext.sources.source import Source

_MAX_FILES_SNIFFED = 16  # How many files may be opened to see whether they are images.
_SHARD_NAME = re.compile(r"(?i)\.tfrec|\.tar\b|\.tgz$|-\d+-of-\d+")


class FolderKind(Kind):
    """Images at any depth, with their captions or metadata."""

    name = "folder"
    description = "images, for tfext.Folder"
    noun = "images"

    def find_files(self) -> list[str]:
        images = list(filter(is_image_file, self.place.files))
        if len(images) > 1 or not self.place.is_folder:
            return images
        # The listing is only a sample, so it cannot tell that there are no more.
        names = storage.below(self.path)
        return list(filter(is_image_file, names)) or self._sniff(names)

    def includes(self, name: str) -> bool:
        return is_metadata_file(name)

    def is_requested(self) -> bool:
        return bool(self.hints.metadata) or self.hints.has_mask_folder

    def open(self) -> Sources:
        if not self.place.is_folder and image_formats.is_array(self.path):
            raise ValueError(
                f"{self.path}: it is one array. Name a folder of them, or load it into a dict."
            )
        if not self.place.is_folder:
            raise ValueError(f"{self.path}: images are read by their folder. Name that.")
        return self._open_without_splits(self._open_folder)

    def check(self, checker: Checker) -> None:
        if not self.place.is_folder and image_formats.is_image(self.path):
            checker.check_image(self.path)
        else:
            super().check(checker)

    def _open_folder(self) -> Source:
        hints = self.hints
        if hints.masks:
            return MaskFolder(self.path, hints.masks, unpaired=hints.unpaired)
        if hints.clip:  # The images are the frames of videos.
            return FrameFolder(self.path)
        return Folder(self.path, metadata=hints.metadata, unpaired=hints.unpaired)

    def _sniff(self, names: list[str]) -> list[str]:
        """Returns those of the first few files that are images by their content."""
        candidates = [name for name in names if not _SHARD_NAME.search(name)]
        return image_formats.filter_images(self.path, candidates[:_MAX_FILES_SNIFFED])
