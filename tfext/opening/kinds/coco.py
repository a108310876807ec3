"""COCO's annotations: a JSON file, or a folder that holds one and its images."""

import functools
import os
import re
from collections.abc import Collection

from tfext import storage
from tfext.opening.dataset_path import starts_as_json_rows
from tfext.opening.kind import Kind, is_image_file, is_shard_file
from tfext.sources import pairing, splits
from tfext.sources.detection import coco_index, object_table
from tfext.sources.detection.coco import Coco
from tfext.sources.source import Source

# Either list may come first, and be longer than the part of the file that is looked at.
_LISTS_AND_THEIR_KEYS = (
    (re.compile(r'"images"\s*:\s*\['), '"file_name"'),
    (re.compile(r'"annotations"\s*:\s*\['), '"image_id"'),
)
_MAX_FILES_SNIFFED = 16
_ADVICE = "name its images' folder, with tfext.Coco or --images."


class CocoKind(Kind):
    """A JSON file that is no table, or a folder with one annotation file and its images.

    Roboflow puts the file among the images. CVAT and the official tree have it in annotations/.
    """

    name = "coco"
    description = "COCO's annotations, for tfext.Coco"
    flags = ("images",)
    finds_split_folders = True

    def find_files(self) -> list[str]:
        place = self.place
        if not place.is_folder:
            return [] if place.is_json_table else place.files_ending(".json")
        # A split's folder with its own annotation file is recognised by itself.
        split_folders = splits.find_split_folders(place.subfolders).values()
        names = [name for name in self._coco_files if name.partition("/")[0] not in split_folders]
        if self.hints.images or self.hints.kind:
            return names
        if len(names) != 1 or len(split_folders) > 1:
            return []
        top_json_files = [name for name in place.top_files if name.lower().endswith(".json")]
        return names if names == top_json_files or self._has_all_images(names[0]) else []

    def find_annotations(self) -> list[str]:
        return self._coco_files if self.place.is_folder else []

    def includes(self, name: str) -> bool:
        return is_image_file(name)

    def find_splits(self) -> Collection[str]:
        """A folder's one split is in the name of its file or of its subfolder, if anywhere."""
        if len(self.files) > 1:
            raise ValueError(
                f"{self.path}: it has several annotation files: {', '.join(self.files)}. Name one."
            )
        if not self.place.is_folder:
            return [""]
        split_folders = splits.find_split_folders(self.place.subfolders)
        return split_folders if len(split_folders) == 1 else splits.group_files(self.files)

    def open_split(self, split: str) -> Source:
        path = self.place.join(self.files[0])
        if not self.hints.images and not self.place.is_folder:
            (path, *_) = storage.expand([path], lambda name: True)
            if _starts_as_coco(path):
                raise ValueError(f"{path}: it holds COCO's annotations, so {_ADVICE}")
            raise ValueError(
                f"{path}: it does not start as a list of rows, with [, or as JSON Lines. If it is "
                f"one row, use tfext.Table. If it is COCO's, {_ADVICE}"
            )
        images = self.hints.images or self._join(self._find_images(path))
        return Coco(path, images, masks=self.hints.draws_object_masks)

    @functools.cached_property
    def _coco_files(self) -> list[str]:
        """The folder's annotation files. JSON files that are named like an image come last."""
        names = self.place.files_ending(".json")
        image_stems = set(map(pairing.base_stem, self._images)) if names else set()
        if not image_stems and len(names) > 1 and not (self.hints.images or self.hints.kind):
            # The JSON files beside shards are not worth a read each.
            names = [name for name in names if "annotation" in name.lower()]
        names.sort(key=lambda name: (pairing.base_stem(name) in image_stems, name.count("/")))
        names = names[:_MAX_FILES_SNIFFED]
        are_coco = storage.overlapped(_starts_as_coco, list(map(self.place.join, names)))
        return sorted(name for name, is_coco in zip(names, are_coco) if is_coco)

    @functools.cached_property
    def _images(self) -> list[str]:
        return list(filter(is_image_file, self.place.files))

    def _has_all_images(self, name: str) -> bool:
        """Returns whether it is clear where the file's images are, and there are none elsewhere."""
        if not self._images:  # If there is nothing else, opening it says what is missing.
            return not any(map(is_shard_file, self.place.files))
        try:
            folder = self._find_images(self.place.join(name))
        except ValueError:
            return False
        return all(image.startswith(os.path.join(folder, "")) for image in self._images)

    def _find_images(self, path: str) -> str:
        """Returns the subfolder with the annotation file's first image, or "" for the folder."""
        names = object_table.unpack_strings(coco_index.load(path, masks=False), "file_name")
        if not len(names):
            raise ValueError(f'{path}: its list of "images" is empty. Export it again.')
        first_image = os.fsdecode(names[0])
        if storage.holds(self.path, first_image):
            return ""
        folders = set(self.place.subfolders)
        for image in self._images:  # CVAT's are as deep as images/default/.
            if image.endswith(f"/{first_image}"):
                folders.add(image.removesuffix(f"/{first_image}"))
        found = [name for name in sorted(folders) if storage.holds(self._join(name), first_image)]
        if not found:
            raise ValueError(
                f"{path}: its image {first_image} is neither beside it nor in a subfolder. Export "
                f"it again with its images, or {_ADVICE}"
            )
        if len(found) > 1:
            raise ValueError(
                f"{path}: its image {first_image} is in both {found[0]} and {found[1]}, so "
                f"{_ADVICE}"
            )
        return found[0]

    def _join(self, subfolder: str) -> str:
        return self.place.join(subfolder) if subfolder else self.path


def _starts_as_coco(path: str) -> bool:
    text = storage.start_of(path)
    if starts_as_json_rows(text):
        return False
    return any(key in text and start.search(text) for start, key in _LISTS_AND_THEIR_KEYS)
