"""A source that reads an unpacked Flowers102 folder in place, without a TFDS build."""

from collections.abc import Sequence

import tensorflow as tf

from tfext import storage
from tfext.common import archives
from tfext.flowers102 import layout
from tfext.sources.listed import Listed


class FlowersSource(Listed):
    """The photos of some splits, as `image` and a uint32 `label`, like MindSpore's dataset.

    Args:
      folder: The folder with jpg/, imagelabels.mat and setid.mat.
      splits: Any of "train", "validation" and "test". Their photos follow one another.
      segmentation: Whether to add the image from segmim/ as `segmentation`.
    """

    never_throws = True

    def __init__(self, folder: str, splits: Sequence[str], segmentation: bool) -> None:
        storage.require_folder(folder, f"It should hold {layout.EXPECTED_CONTENTS}.")
        index = layout.FlowersIndex(map(archives.Entry, storage.walk(folder)), folder)
        by_split = index.photos_by_split(segmentation)
        photos = [photo for split in splits for photo in by_split[split]]
        index.require_files(photos)

        paths = {"image": [photo.image.path for photo in photos]}
        if segmentation:
            paths["segmentation"] = [photo.entries[1].path for photo in photos]
        labels = tf.constant([photo.label for photo in photos], tf.uint32)
        image_specs = {key: tf.TensorSpec([None, None, 3], tf.uint8) for key in paths}
        super().__init__({"label": labels}, paths, encoded_images=image_specs)
        self.class_names = layout.read_class_names()
