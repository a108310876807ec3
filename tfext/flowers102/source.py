"""The extracted Flowers102 folder, read with no build."""

from collections.abc import Sequence

import tensorflow as tf

from tfext import storage
from tfext.common import archives
from tfext.flowers102 import layout
from tfext.sources.listed import Listed


class FlowersSource(Listed):
    """With MindSpore's keys and dtypes."""

    never_throws = True

    def __init__(self, folder: str, splits: Sequence[str], segmentation: bool) -> None:
        storage.require_folder(folder, f"It should hold {layout.CONTENTS}.")
        files = layout.Files(map(archives.Entry, storage.walk(folder)), folder)
        by_split = files.photos(segmentation)
        photos = [photo for split in splits for photo in by_split[split]]
        files.require(photos)

        paths = {"image": [photo.image.path for photo in photos]}
        if segmentation:
            paths["segmentation"] = [photo.entries[1].path for photo in photos]
        labels = tf.constant([photo.label for photo in photos], tf.uint32)
        pictures = {key: tf.TensorSpec([None, None, 3], tf.uint8) for key in paths}
        super().__init__({"label": labels}, paths, encoded_images=pictures)
        self.class_names = layout.class_names()
