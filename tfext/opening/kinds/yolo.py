"""YOLO's exports: a data.yaml, or a folder with images and their label files."""

from collections.abc import Collection

from tfext.opening.kind import Kind, is_image_file
from tfext.sources.detection import yolo_layout
from tfext.sources.detection.yolo import Yolo
from tfext.sources.source import Source


class YoloKind(Kind):
    """Images with a text file of boxes each."""

    name = "yolo"
    description = "YOLO's labels, for tfext.Yolo"
    finds_split_folders = True

    def find_files(self) -> list[str]:
        if not self.place.is_folder:
            return self.place.files_ending(".yaml", ".yml")
        text_files = self.place.files_ending(".txt")
        if text_files and yolo_layout.has_labels(self.path, self.place.files):
            return text_files
        return []

    def includes(self, name: str) -> bool:
        return is_image_file(name)

    def find_splits(self) -> Collection[str]:
        return yolo_layout.YoloLayout(self.path).split_entries

    def open_split(self, split: str) -> Source:
        masks = self.hints.draws_object_masks
        return Yolo(self.path, split or None, masks=masks, unpaired=self.hints.unpaired)
