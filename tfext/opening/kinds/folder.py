"""Plain images: a folder of them, or for `tfext check` a single one."""

import os

from tfext import storage
from tfext.opening.kind import Checker, Kind, is_image_file
from tfext.sources import image_formats, pairing, shards, splits
from tfext.sources.folder import Folder, is_metadata_file
from tfext.sources.frame_folder import FrameFolder
from tfext.sources.mask_folder import MaskFolder
from tfext.sources.source import Source
from tfext.sources.tar.webdataset import is_tar

_MAX_FILES_SNIFFED = 16  # How many files may be opened to see whether they are images.


class FolderKind(Kind):
    """Images at any depth, with their captions or metadata."""

    name = "folder"
    description = "images, for tfext.Folder"
    noun = "images"
    flags = ("metadata", "masks")

    def find_files(self) -> list[str]:
        images = list(filter(is_image_file, self.place.files))
        if len(images) > 1 or not self.place.is_folder:
            return images
        # The listing is only a sample, so it cannot tell that there are no more.
        names = storage.below(self.path)
        return list(filter(is_image_file, names)) or self._sniff(names)

    def includes(self, name: str) -> bool:
        return is_metadata_file(name)

    def has_labels(self) -> bool:
        """They may be subfolders of classes, captions or a table of metadata."""
        folders = {os.path.dirname(name) for name in self.files}
        has_classes = len(folders) > 1 and not splits.find_split_folders(self.place.subfolders)
        caption_stems = set(map(pairing.stem, self.place.files_ending(".txt")))
        has_captions = not caption_stems.isdisjoint(map(pairing.stem, self.files))
        return has_classes or has_captions or any(map(is_metadata_file, self.place.top_files))

    def open_split(self, split: str) -> Source:
        if not self.place.is_folder and image_formats.is_array(self.path):
            raise ValueError(
                f"{self.path}: it is one array. Name a folder of them, or load it into a dict."
            )
        if not self.place.is_folder:
            raise ValueError(f"{self.path}: images are read by their folder. Name that.")
        hints = self.hints
        if hints.masks == "true":
            raise ValueError(
                f"{self.path}: --masks=true draws the masks of objects, but it holds plain images. "
                "Give --masks the folder of their masks."
            )
        if hints.masks and hints.has_mask_folder:
            return MaskFolder(self.path, hints.masks, unpaired=hints.unpaired)
        if hints.clip:  # The images are the frames of videos.
            return FrameFolder(self.path)
        return Folder(self.path, metadata=hints.metadata, unpaired=hints.unpaired)

    def check(self, checker: Checker) -> None:
        if not self.place.is_folder and image_formats.is_image(self.path):
            checker.check_image(self.path)
        else:
            super().check(checker)

    def _sniff(self, names: list[str]) -> list[str]:
        """Returns those of the first few files that are images by their content."""
        candidates = [
            name
            for name in names
            if not (shards.is_tfrecord(name) or shards.parse(name) or is_tar(name))
        ]
        return image_formats.filter_images(self.path, candidates[:_MAX_FILES_SNIFFED])
