"""Plain images: a folder of them, a pattern, or for `tfext check` a single one."""

import functools
import os
import re
from collections.abc import Collection

from tfext import storage
from tfext.opening.kind import Checker, Kind, is_image_file, is_shard_file
from tfext.sources import image_formats, image_patterns, pairing, shards, splits
from tfext.sources.folder import Folder, is_metadata_file
from tfext.sources.frame_folder import FrameFolder
from tfext.sources.mask_folder import MaskFolder
from tfext.sources.source import Source
from tfext.sources.tar.webdataset import is_tar

_MAX_FILES_SNIFFED = 16  # How many files may be opened to see whether they are images.
# The last part of a pattern that does not fix the extension, as in "*", "a.*" and "*.{jpg,png}".
_OPEN_EXTENSION = re.compile(r"[^.]*|.*\.[^.]*[*?\[{][^.]*")


class FolderKind(Kind):
    """Images at any depth, with their captions or metadata."""

    name = "folder"
    description = "images, for tfext.Folder"
    noun = "images"
    flags = ("metadata", "masks")

    def find_files(self) -> list[str]:
        images = list(filter(is_image_file, self.place.files))
        if not self.place.is_folder:
            return images or (self.place.files if self._matches_only_images() else [])
        if len(images) > 1:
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

    def find_splits(self) -> Collection[str]:
        return self._matches_by_split if self._is_pattern else [""]

    def open_split(self, split: str) -> Source:
        if self._is_pattern:
            return self._open_matches(self._matches_by_split[split])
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
        is_one_file = not self.place.is_folder and not self._is_pattern
        if is_one_file and image_formats.is_image(self.path):
            checker.check_image(self.path)
        else:
            super().check(checker)

    @functools.cached_property
    def _is_pattern(self) -> bool:
        return image_patterns.is_pattern(self.path)

    @functools.cached_property
    def _matches(self) -> image_patterns.Matches:
        return image_patterns.match(self.path)

    @functools.cached_property
    def _matches_by_split(self) -> dict[str, image_patterns.Matches]:
        return self._matches.by_split()

    def _matches_only_images(self) -> bool:
        """Returns whether a pattern such as "photos/*/*" matches images, and no other data."""
        if not _OPEN_EXTENSION.fullmatch(os.path.basename(self.path)) or not self._is_pattern:
            return False
        # Braces alone name numbered shards, whose thousands would each be looked up twice.
        if not re.search(r"[*?\[]", self.path):
            return False
        try:
            names = self._matches.names
        except ValueError:  # It matches nothing, and may be a TFDS name such as "mnist:3.*.*".
            return False
        other_data = [name for name in names if is_shard_file(name) and not self.includes(name)]
        return any(map(is_image_file, names)) and not other_data

    def _open_matches(self, matches: image_patterns.Matches) -> Source:
        if self.hints.masks not in (None, "false") or self.hints.clip:
            raise ValueError(f"{self.path}: --masks and --clip need a folder, and not a pattern.")
        return image_patterns.open_matches(matches, self.hints.metadata, self.hints.unpaired)

    def _sniff(self, names: list[str]) -> list[str]:
        """Returns those of the first few files that are images by their content."""
        candidates = [
            name
            for name in names
            if not (shards.is_tfrecord(name) or shards.parse(name) or is_tar(name))
        ]
        return image_formats.filter_images(self.path, candidates[:_MAX_FILES_SNIFFED])
