"""The extracted Flowers102 folder, read with no build."""

import os
from collections.abc import Sequence

import tensorflow as tf

from tfext import _archives, _files
from tfext.data.source import Source
from tfext.flowers102 import layout
from tfext.ops.base import Example


class FlowersSource(Source):
    """With MindSpore's keys and dtypes."""

    def __init__(self, folder: str, splits: Sequence[str], segmentation: bool) -> None:
        if not _files.is_folder(folder):
            raise ValueError(
                f"{folder}: there is no such folder. It should hold {layout.CONTENTS}."
            )
        files = layout.Files(map(_archives.Entry, _files.walk(folder)), folder)
        by_split = files.photos(segmentation)
        photos = [photo for split in splits for photo in by_split[split]]
        files.require(photos)

        self.class_names, self._length = layout.class_names(), len(photos)
        self._labels = tf.constant([photo.label for photo in photos], tf.uint32)
        paths = {"image": [photo.image for photo in photos]}
        if segmentation:
            paths["segmentation"] = [photo.segmentation for photo in photos if photo.segmentation]
        self._paths = {
            k: tf.constant([os.fsencode(e.path) for e in v], tf.string) for k, v in paths.items()
        }
        self.pictures = {key: tf.TensorSpec([None, None, 3], tf.uint8) for key in paths}

    def __len__(self) -> int:
        return self._length

    def name(self, record: tf.Tensor) -> tf.Tensor:
        return self._paths["image"][record]

    def parse(self, fetched: tf.Tensor) -> Example:
        pictures = {key: tf.io.read_file(paths[fetched]) for key, paths in self._paths.items()}
        return {**pictures, "label": self._labels[fetched]}
