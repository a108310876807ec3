"""The TFDS builder of Oxford Flowers102."""

import hashlib
import os
from collections.abc import Iterator
from typing import ClassVar

import tensorflow_datasets as tfds
from absl import logging
from etils import epath

from tfext import storage
from tfext.common import archives
from tfext.flowers102 import layout, photos
from tfext.sources import tfds_builder

_BASE_URL = "https://www.robots.ox.ac.uk/~vgg/data/flowers/102/"
# No SHA-256 is published for this archive, so checksums.tsv cannot hold it.
_SEGMENTATIONS_MD5 = "51375996b6c4f367a4b9f4492d7ecef5"

_KeyedExamples = Iterator[tuple[str, photos.FlowerExample]]


class Flowers102(tfds_builder.Builder):
    """Builds `flowers102`, the Oxford dataset of photos of 102 kinds of flower.

    The splits are `train`, `validation` and `test`. The official test split is six times as large
    as the training split. The examples are stored shuffled.

    Example:
      >>> import tfext.builders
      >>> [config.name for config in tfext.builders.Flowers102.BUILDER_CONFIGS]
      ['classification', 'segmentation']

    Args:
      data_dir: The folder where TFDS keeps datasets.
      config: "classification", the default, has `image` with the original bytes, `label` from 0 to
        101 with names, and `file_name`. "segmentation" adds the published `segmentation` image, and
        a `mask` of 0 and 1 with the shape HxWx1.

    **Input files.** They are 102flowers.tgz, 102segmentations.tgz, imagelabels.mat and setid.mat.
    `manual_dir` may hold them at any depth, packed or unpacked, and the builder downloads those
    that it lacks. Archives are read in place. Stray files such as .DS_Store, `._*`, Thumbs.db and
    notes are ignored. Files that are not the official set also build, with a warning.

    **The mask.** A published segmentation is not a mask. It is the photo as a lossy JPEG, with its
    background painted (0, 0, 254). `mask` is 1 where that image is at least as close to the photo
    as to that blue, by RGB distance, so blue flowers are kept. This rule is tested only on
    synthetic flowers, and not yet on the real segmim files.

    **Stale builds.** A build records its input. Loading it by name is an error if
    `--max_examples_per_split` cut it short, or if you pass a `manual_dir` whose files have other
    names or sizes. Builders from outside tfext record nothing, so give their shortened builds a
    separate `--data_dir`.
    """

    VERSION = tfds.core.Version("1.0.0")
    RELEASE_NOTES: ClassVar = {"1.0.0": "Initial release."}
    BUILDER_CONFIGS: ClassVar = [
        tfds.core.BuilderConfig("classification", description="Photos and labels."),
        tfds.core.BuilderConfig(
            "segmentation", description="Also the published segmentation image, and a mask."
        ),
    ]
    MANUAL_DOWNLOAD_INSTRUCTIONS = f"""
    Optional: what manual_dir lacks is downloaded from {_BASE_URL}. It may hold 102flowers.tgz,
    102segmentations.tgz, imagelabels.mat and setid.mat, with the archives packed or unpacked.
    """

    @property
    def _has_segmentation(self) -> bool:
        return self.builder_config.name == "segmentation"

    def _info(self) -> tfds.core.DatasetInfo:
        features = {
            "image": tfds.features.Image(),
            "label": tfds.features.ClassLabel(names=layout.read_class_names()),
            "file_name": tfds.features.Text(),
        }
        if self._has_segmentation:
            features["segmentation"] = tfds.features.Image()
            features["mask"] = tfds.features.Image(shape=(None, None, 1), encoding_format="png")
        return self._describe(
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("image", "label"),
            homepage=_BASE_URL,
        )

    def _split_generators(
        self, dl_manager: tfds.download.DownloadManager
    ) -> dict[str, _KeyedExamples]:
        index = self._find_files(dl_manager)
        splits = index.photos_by_split(self._has_segmentation)
        index.require_files(photo for split_photos in splits.values() for photo in split_photos)
        if not index.has_official_labels_and_splits():
            counts = ", ".join(f"{split} {len(splits[split]):,}" for split in splits)
            logging.warning(
                "%s: these are not the official labels and splits: %s.", self.name, counts
            )
        return {
            split: self._generate_examples(split_photos)
            for split, split_photos in splits.items()
            if split_photos
        }

    def is_input(self, path: str) -> bool:
        return layout.is_dataset_file(path)

    def _find_files(self, dl_manager: tfds.download.DownloadManager) -> layout.FlowersIndex:
        """Indexes the manual folder, and downloads the official files that it lacks."""
        folder, entries = self._manual_files(dl_manager, layout.ARCHIVE_NAMES)
        to_download = layout.FlowersIndex(entries, folder).missing_downloads(self._has_segmentation)
        while to_download:
            name = to_download.pop(0)
            path = self._download(dl_manager, _BASE_URL + name, folder, to_download)
            if name == layout.SEGMENTATIONS_ARCHIVE:
                _check_md5(path)
            if name.endswith(".mat"):
                # TFDS stores a download under another name. To keep the official one, treat the
                # download as an archive whose only member spans all of its bytes.
                entries.append(archives.Entry(name, os.fspath(path), (0, path.stat().length)))
            else:
                entries += archives.members(os.fspath(path), self._scratch)
        return layout.FlowersIndex(entries, folder)

    def _generate_examples(self, split_photos: list[layout.Photo]) -> _KeyedExamples:
        for example in storage.map_in_order(photos.read_example, split_photos):
            yield example["file_name"].lower(), example


def _check_md5(path: epath.Path) -> None:
    found = hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest()
    if found != _SEGMENTATIONS_MD5:
        raise ValueError(
            f"{path}: its MD5 is {found}, not {_SEGMENTATIONS_MD5}. Delete it and retry."
        )
