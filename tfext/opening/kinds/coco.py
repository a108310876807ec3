"""COCO's annotations: a JSON file, or a folder that holds one and its images."""

import os
import re

from tfext import storage
from tfext.opening.kind import Kind, Sources, is_image_file
from tfext.sources.detection import coco_index, object_table
from tfext.sources.detection.coco import Coco
from tfext.sources.source import Source

_COCO_START = re.compile(r'(?s)"images"\s*:\s*\[.*"file_name"')


class CocoKind(Kind):
    """A JSON file that is not a list of rows, or a folder's only one, as Roboflow exports it."""

    name = "coco"
    description = "COCO's annotations, for tfext.Coco"

    def find_files(self) -> list[str]:
        names = [name for name in self.place.top_files if name.lower().endswith(".json")]
        if len(names) != 1:
            return []
        if not self.place.is_folder:
            return [] if self.place.is_json_list else names
        return names if _COCO_START.search(storage.start_of(self.place.join(names[0]))) else []

    def includes(self, name: str) -> bool:
        return is_image_file(name)

    def is_requested(self) -> bool:
        return bool(self.hints.images)

    def open(self) -> Sources:
        return self._open_without_splits(self._open_file)

    def _open_file(self) -> Source:
        path = self.place.join(self.files[0])
        if not self.hints.images and not self.place.is_folder:
            raise ValueError(
                f"{path}: it does not start as a list of rows, with [. If it is COCO's, name its "
                "images' folder, with tfext.Coco or --images."
            )
        images = self.hints.images or self._find_images(path)
        return Coco(path, images, masks=self.hints.draws_object_masks)

    def _find_images(self, path: str) -> str:
        """Returns the folder or subfolder that holds the first image of the annotation file."""
        table = coco_index.load(path, masks=False)
        first_image = os.fsdecode(object_table.unpack_strings(table, "file_name")[0])
        for folder in (self.path, *map(self.place.join, self.place.subfolders)):
            if storage.holds(folder, first_image):
                return folder
        raise ValueError(
            f"{path}: its image {first_image} is neither beside it nor in a subfolder. Export it "
            "again with its images, or name its images' folder, with tfext.Coco or --images."
        )
