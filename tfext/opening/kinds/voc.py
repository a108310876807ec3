"""PASCAL VOC: its XML files of boxes, or else its masks."""

from tfext.opening.kind import Kind, Sources, is_image_file
from tfext.sources.detection import voc
from tfext.sources.mask_folder import MaskFolder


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

    def open(self) -> Sources:
        return self._open_named_splits(
            voc.splits_in(self.path),
            lambda split: voc.Voc(self.path, split, unpaired=self.hints.unpaired),
        )


class VocMasksKind(Kind):
    """The folders JPEGImages and SegmentationClass."""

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

    def open(self) -> Sources:
        images, masks = map(self.place.join, self._images_and_masks())
        # VOC has masks for only some of its images.
        return self._open_without_splits(lambda: MaskFolder(images, masks, unpaired="drop"))

    def _images_and_masks(self) -> list[str]:
        subfolders = {name.lower(): name for name in self.place.subfolders}
        return [subfolders[key] for key in ("jpegimages", "segmentationclass") if key in subfolders]
