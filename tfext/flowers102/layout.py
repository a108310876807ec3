"""Finds the files of Flowers102 by name, in any folders or archives, and lists its photos."""

import dataclasses
import hashlib
import io
import os
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import scipy.io

from tfext.common.archives import Entry, is_named

EXPECTED_CONTENTS = "jpg/, imagelabels.mat and setid.mat, and segmim/ for segmentation"

# The four official downloads.
PHOTOS_ARCHIVE = "102flowers.tgz"
SEGMENTATIONS_ARCHIVE = "102segmentations.tgz"
LABELS_FILE = "imagelabels.mat"
SPLITS_FILE = "setid.mat"
ARCHIVE_NAMES = ("102flowers", "102segmentations")

# For each split, the MATLAB variable in setid.mat that lists its photos' ids. They count from 1.
_SPLIT_VARIABLES = {"train": "trnid", "validation": "valid", "test": "tstid"}
_IMAGE_NAME = re.compile(r"(?P<prefix>image|segmim)_(?P<id>\d+)\.jpe?g")
# How the SHA-256 of Oxford's labels and splits starts. See `has_official_labels_and_splits`.
_OFFICIAL_HASH_PREFIX = "84308480ff194275"


def is_dataset_file(path: str) -> bool:
    """Returns whether a file has the name of one of the dataset's files or archives."""
    name = os.path.basename(path).lower()
    if name in (LABELS_FILE, SPLITS_FILE) or _IMAGE_NAME.fullmatch(name):
        return True
    return is_named(path, ARCHIVE_NAMES)


def read_class_names() -> list[str]:
    """Returns the names of the 102 classes, in label order."""
    return Path(__file__).with_name("class_names.txt").read_text(encoding="utf-8").splitlines()


@dataclasses.dataclass(frozen=True)
class Photo:
    """A photo's label, which counts from 0, its file, and its segmentation image if wanted."""

    label: int
    image: Entry
    segmentation: Entry | None

    @property
    def entries(self) -> list[Entry]:
        """Its one or two files."""
        return [self.image, self.segmentation] if self.segmentation else [self.image]


class FlowersIndex:
    """Looks up the dataset's files by name, whatever folders they are in.

    Of several files with one name, an unpacked one is preferred, and then the least deeply nested.

    Args:
      entries: The files to search.
      root: The folder that they were found in, for error messages.
    """

    def __init__(self, entries: Iterable[Entry], root: str) -> None:
        self._root = root
        self._by_name: dict[str, Entry] = {}
        preferred_first = sorted(
            entries, key=lambda entry: (entry.archive is not None, len(entry.parts))
        )
        for entry in preferred_first:
            name = entry.parts[-1].lower()
            if match := _IMAGE_NAME.fullmatch(name):
                name = _official_image_name(match["prefix"], int(match["id"]))
            self._by_name.setdefault(name, entry)
        self._present = set(self._by_name.values())

    def missing_downloads(self, segmentation: bool) -> list[str]:
        """Returns the names of the official downloads of which no file was found."""
        matches = [_IMAGE_NAME.fullmatch(name) for name in self._by_name]
        prefixes = {match["prefix"] for match in matches if match}
        missing = []
        if "image" not in prefixes:
            missing.append(PHOTOS_ARCHIVE)
        if segmentation and "segmim" not in prefixes:
            missing.append(SEGMENTATIONS_ARCHIVE)
        return missing + [name for name in (LABELS_FILE, SPLITS_FILE) if name not in self._by_name]

    def photos_by_split(self, segmentation: bool) -> dict[str, list[Photo]]:
        """Returns each split's photos in the order of setid.mat, even those that lack a file."""
        missing = self.missing_downloads(segmentation)
        if missing:
            folders = {PHOTOS_ARCHIVE: "jpg/", SEGMENTATIONS_ARCHIVE: "segmim/"}
            names = ", ".join(folders.get(name, name) for name in missing)
            raise ValueError(f"{self._root}: it lacks {names}. It should hold {EXPECTED_CONTENTS}.")
        labels = self._read_labels()

        def photo(id: int) -> Photo:
            return Photo(
                label=labels[id - 1] - 1,  # In MATLAB, both ids and labels count from 1.
                image=self._find_image("jpg", "image", id),
                segmentation=self._find_image("segmim", "segmim", id) if segmentation else None,
            )

        ids_by_split = self._read_splits(num_photos=len(labels))
        return {split: [photo(id) for id in ids] for split, ids in ids_by_split.items()}

    def has_official_labels_and_splits(self) -> bool:
        """Returns whether the two MATLAB files say the same as Oxford's."""
        labels = self._read_labels()
        splits = [sorted(ids) for ids in self._read_splits(num_photos=len(labels)).values()]
        digest = hashlib.sha256(str([labels, *splits]).encode()).hexdigest()
        return digest.startswith(_OFFICIAL_HASH_PREFIX)

    def missing_file_messages(self, photos: Iterable[Photo]) -> list[str]:
        """Returns an error message for each file of these photos that was not found."""
        return [
            f"{entry.path}: the file is missing, but {SPLITS_FILE} lists it."
            for photo in photos
            for entry in photo.entries
            if entry not in self._present
        ]

    def require_files(self, photos: Iterable[Photo]) -> None:
        """Raises a ValueError if any file of these photos was not found."""
        messages = self.missing_file_messages(photos)
        if len(messages) == 1:
            raise ValueError(messages[0])
        if messages:
            raise ValueError(f"{messages[0]} So are {len(messages) - 1} more.")

    def _find_image(self, folder: str, prefix: str, id: int) -> Entry:
        """Returns the file, or an entry for where it belongs if it was not found."""
        name = _official_image_name(prefix, id)
        return self._by_name.get(name) or Entry(os.path.join(self._root, folder, name))

    def _read_labels(self) -> list[int]:
        return self._read_variable(LABELS_FILE, "labels", max_value=len(read_class_names()))

    def _read_splits(self, num_photos: int) -> dict[str, list[int]]:
        return {
            split: self._read_variable(SPLITS_FILE, variable, max_value=num_photos)
            for split, variable in _SPLIT_VARIABLES.items()
        }

    def _read_variable(self, file_name: str, variable: str, max_value: int) -> list[int]:
        """Reads a vector from a MATLAB file, and checks that it is from 1 to `max_value`."""
        entry = self._by_name[file_name]
        content = io.BytesIO(entry.read())
        try:
            values = np.ravel(scipy.io.loadmat(content)[variable]).astype(np.int64)
        except Exception as error:  # SciPy raises a dozen types of error on a damaged file.
            raise ValueError(
                f'{entry.path}: not a MATLAB file with "{variable}" ({error!r}).'
            ) from None
        out_of_range = values[(values < 1) | (values > max_value)]
        if out_of_range.size:
            raise ValueError(
                f'{entry.path}: "{variable}" holds {out_of_range[0]}, not from 1 to {max_value}.'
            )
        return values.tolist()


def _official_image_name(prefix: str, id: int) -> str:
    return f"{prefix}_{id:05d}.jpg"
