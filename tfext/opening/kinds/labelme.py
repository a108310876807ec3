"""LabelMe's folders, which have a JSON file for each image."""

from tfext.opening.kind import Kind, is_image_file
from tfext.sources import pairing
from tfext.sources.detection import labelme
from tfext.sources.source import Source

# What TFDS and tfext write beside their shards. They are not worth a read each.
_METADATA_FILES = {
    "dataset_info.json",
    "features.json",
    "metadata.json",
    "schema.json",
    "tfext.json",
}


class LabelMeKind(Kind):
    """JSON files of shapes, with their images beside or within them."""

    name = "labelme"
    description = "LabelMe's JSON files, for tfext.LabelMe"

    def find_files(self) -> list[str]:
        json_files = [
            name for name in self.place.files_ending(".json") if name not in _METADATA_FILES
        ]
        if not self.place.is_folder or not labelme.has_annotations(self.path, json_files):
            return []
        # A JSON file that is named like no image may be something else, such as notes.
        image_stems = {pairing.stem(name) for name in self.place.files if is_image_file(name)}
        return [name for name in json_files if pairing.stem(name) in image_stems] or json_files

    def includes(self, name: str) -> bool:
        return is_image_file(name)

    def open_split(self, split: str) -> Source:
        masks = self.hints.draws_object_masks
        return labelme.LabelMe(self.path, masks=masks, unpaired=self.hints.unpaired)
