"""PASCAL VOC: its XML files of boxes, or else its masks."""

import functools
import os
import warnings
from collections.abc import Collection

import numpy as np

from tfext.opening.kind import Kind, is_image_file
from tfext.sources import pairing, unpaired
from tfext.sources.detection import voc, voc_layout
from tfext.sources.mask_folder import MaskFolder
from tfext.sources.source import Source


class VocKind(Kind):
    """Images with an XML file each. A VOC root's masks count among its images."""

    name = "voc"
    description = "VOC's XML files, for tfext.Voc"
    finds_split_folders = True

    def find_files(self) -> list[str]:
        xml_files = self.place.files_ending(".xml")
        if self.place.is_folder and xml_files and voc.has_annotations(self.path, self.place.files):
            return xml_files
        return []

    def includes(self, name: str) -> bool:
        return is_image_file(name)

    def find_splits(self) -> Collection[str]:
        return voc.splits_in(self.path)

    def open_split(self, split: str) -> Source:
        return voc.Voc(self.path, split or None, unpaired=self.hints.unpaired)


class VocMasksKind(Kind):
    """The folders JPEGImages and SegmentationClass, with the splits of ImageSets/Segmentation."""

    name = "voc_masks"
    description = "VOC's masks, for tfext.MaskFolder"
    noun = "images"

    def find_files(self) -> list[str]:
        folders = self._images_and_masks()
        if len(folders) != 2:
            return []
        prefixes = tuple(f"{folder}/" for folder in folders)
        files = [name for name in self.place.files if name.startswith(prefixes)]
        return list(filter(is_image_file, files))

    def includes(self, name: str) -> bool:
        return is_image_file(name)

    def find_splits(self) -> Collection[str]:
        return self._stems_by_split or [""]

    def open_split(self, split: str) -> Source:
        source, problems = self._all_pairs
        if split:
            stems = [pairing.stem(os.fsdecode(name)) for name in source.column("file_name")]
            listed = self._stems_by_split[split]
            problems = problems + [
                f"{self.path}: its split {split} lists {stem}, which lacks its image or its mask."
                for stem in sorted(listed.difference(stems))
            ]
            if unlisted := set(stems).difference(*self._stems_by_split.values()):
                warnings.warn(
                    f"{self.path}: masks that ImageSets/Segmentation does not list are left out, "
                    f"such as that of {min(unlisted)}. tfext.MaskFolder reads them all.",
                    stacklevel=1,
                )
            source = source[np.array([stem in listed for stem in stems])]
        unpaired.allow(self.hints.unpaired, problems)
        return source

    @functools.cached_property
    def _all_pairs(self) -> tuple[Source, list[str]]:
        """The images that have masks, and a problem for each mask that has no image."""
        images, masks = map(self.place.join, self._images_and_masks())
        try:
            return MaskFolder(images, masks), []
        except unpaired.UnpairedError as error:  # VOC has masks for only some of its images.
            problems = [problem for problem in error.problems if problem.startswith(masks)]
            return MaskFolder(images, masks, unpaired="drop"), problems

    @functools.cached_property
    def _stems_by_split(self) -> dict[str, set[str]]:
        stems_by_split = {}
        for name in self.place.files_ending(".txt"):
            if os.path.dirname(name).lower() == "imagesets/segmentation":
                location = voc_layout.VocSplit(self.path, list_files=(self.place.join(name),))
                if stems := voc_layout.read_stems(location):
                    stems_by_split[pairing.base_stem(name).lower()] = set(stems)
        return stems_by_split

    def _images_and_masks(self) -> list[str]:
        subfolders = {name.lower(): name for name in self.place.subfolders}
        return [subfolders[key] for key in ("jpegimages", "segmentationclass") if key in subfolders]
