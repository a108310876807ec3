"""Oxford Flowers102."""

import hashlib
import os
from collections.abc import Iterator
from typing import Any, ClassVar

import tensorflow_datasets as tfds
from absl import logging

from tfext import storage
from tfext.common import archives
from tfext.flowers102 import layout, photos
from tfext.sources import tfds_builder

_BASE_URL = "https://www.robots.ox.ac.uk/~vgg/data/flowers/102/"
# No SHA-256 is published for this archive, so checksums.tsv cannot hold it.
_SEGMENTATIONS_MD5 = "51375996b6c4f367a4b9f4492d7ecef5"


class Flowers102(tfds_builder.Builder):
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
    def _segmentation(self) -> bool:
        return self.builder_config.name == "segmentation"

    def _info(self) -> tfds.core.DatasetInfo:
        features = {
            "image": tfds.features.Image(),
            "label": tfds.features.ClassLabel(names=layout.class_names()),
            "file_name": tfds.features.Text(),
        }
        if self._segmentation:
            features["segmentation"] = tfds.features.Image()
            features["mask"] = tfds.features.Image(shape=(None, None, 1), encoding_format="png")
        return self._describe(
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("image", "label"),
            homepage=_BASE_URL,
        )

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Any]:
        folder, entries = self._manual_files(dl_manager, layout.ARCHIVE_NAMES)
        absent = layout.Files(entries, folder).absent(self._segmentation)
        for done, name in enumerate(absent, start=1):
            path = self._download(dl_manager, _BASE_URL + name, folder, absent[done:])
            if name == layout.SEGMENTATIONS_ARCHIVE:
                _check_md5(path)
            if name.endswith(".mat"):  # TFDS stores a download under another name.
                entries.append(archives.Entry(name, os.fspath(path), (0, path.stat().length)))
            else:
                entries += archives.members(os.fspath(path), self._scratch)
        files = layout.Files(entries, folder)
        splits = files.photos(self._segmentation)
        files.require(photo for each in splits.values() for photo in each)
        if not files.are_official():
            counts = ", ".join(f"{split} {len(each):,}" for split, each in splits.items())
            logging.warning(
                "%s: these are not the official labels and splits: %s.", self.name, counts
            )
        return {split: self._generate_examples(each) for split, each in splits.items() if each}

    def is_input(self, path: str) -> bool:
        return layout.is_input(path)

    def _generate_examples(self, split: list[layout.Photo]) -> Iterator[tuple[str, dict[str, Any]]]:
        for example in storage.map_in_order(photos.example, split):
            yield example["file_name"].lower(), example


def _check_md5(path: Any) -> None:
    found = hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest()
    if found != _SEGMENTATIONS_MD5:
        raise ValueError(
            f"{path}: its MD5 is {found}, not {_SEGMENTATIONS_MD5}. Delete it and retry."
        )
