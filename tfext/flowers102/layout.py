"""The files of Flowers102, wherever they lie among others."""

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

CONTENTS = "jpg/, imagelabels.mat and setid.mat, and segmim/ for segmentation"
PHOTOS_ARCHIVE, SEGMENTATIONS_ARCHIVE = "102flowers.tgz", "102segmentations.tgz"
LABELS_FILE, SPLITS_FILE = "imagelabels.mat", "setid.mat"
ARCHIVE_NAMES = ("102flowers", "102segmentations")
_SPLIT_VARIABLES = {"train": "trnid", "validation": "valid", "test": "tstid"}
_PICTURE = re.compile(r"(image|segmim)_(\d+)\.jpe?g")
_OFFICIAL = "84308480ff194275"  # How the SHA-256 of Oxford's labels and splits starts.


def is_input(path: str) -> bool:
    name = os.path.basename(path).lower()
    is_loose = name in (LABELS_FILE, SPLITS_FILE) or bool(_PICTURE.fullmatch(name))
    return is_loose or is_named(path, ARCHIVE_NAMES)


def class_names() -> list[str]:
    return Path(__file__).with_name("class_names.txt").read_text(encoding="utf-8").splitlines()


@dataclasses.dataclass(frozen=True)
class Photo:
    label: int
    image: Entry
    segmentation: Entry | None

    @property
    def entries(self) -> list[Entry]:
        return [self.image, self.segmentation] if self.segmentation else [self.image]


class Files:
    """Looks files up by name. An unpacked file goes before the same one in an archive."""

    def __init__(self, entries: Iterable[Entry], root: str) -> None:
        self._root = root
        self._found: dict[str, Entry] = {}
        for entry in sorted(
            entries, key=lambda entry: (entry.archive is not None, len(entry.parts))
        ):
            name = entry.parts[-1].lower()
            if match := _PICTURE.fullmatch(name):
                name = _picture_name(match[1], int(match[2]))
            self._found.setdefault(name, entry)
        self._present = set(self._found.values())

    def absent(self, segmentation: bool) -> list[str]:
        """The official downloads of which nothing is here."""
        kinds = {match[1] for match in map(_PICTURE.fullmatch, self._found) if match}
        has = {
            PHOTOS_ARCHIVE: "image" in kinds,
            SEGMENTATIONS_ARCHIVE: "segmim" in kinds or not segmentation,
            LABELS_FILE: LABELS_FILE in self._found,
            SPLITS_FILE: SPLITS_FILE in self._found,
        }
        return [name for name, present in has.items() if not present]

    def photos(self, segmentation: bool) -> dict[str, list[Photo]]:
        """Each split's photos, in the order of setid.mat, whether or not their files are here."""
        if absent := self.absent(segmentation):
            folders = {PHOTOS_ARCHIVE: "jpg/", SEGMENTATIONS_ARCHIVE: "segmim/"}
            names = ", ".join(folders.get(name, name) for name in absent)
            raise ValueError(f"{self._root}: it lacks {names}. It should hold {CONTENTS}.")
        labels = self._numbers(LABELS_FILE, "labels", len(class_names()))
        return {
            split: [
                Photo(
                    labels[id - 1] - 1,
                    self._picture("jpg", "image", id),
                    self._picture("segmim", "segmim", id) if segmentation else None,
                )
                for id in self._numbers(SPLITS_FILE, variable, len(labels))
            ]
            for split, variable in _SPLIT_VARIABLES.items()
        }

    def are_official(self) -> bool:
        labels = self._numbers(LABELS_FILE, "labels", len(class_names()))
        ids = (
            sorted(self._numbers(SPLITS_FILE, v, len(labels))) for v in _SPLIT_VARIABLES.values()
        )
        return hashlib.sha256(str([labels, *ids]).encode()).hexdigest().startswith(_OFFICIAL)

    def missing(self, photos: Iterable[Photo]) -> list[str]:
        entries = [
            entry for photo in photos for entry in photo.entries if entry not in self._present
        ]
        return [
            f"{entry.path}: the file is missing, but {SPLITS_FILE} lists it." for entry in entries
        ]

    def require(self, photos: Iterable[Photo]) -> None:
        if missing := self.missing(photos):
            raise ValueError(missing[0] + f" So are {len(missing) - 1} more." * (len(missing) > 1))

    def _picture(self, folder: str, kind: str, id: int) -> Entry:
        name = _picture_name(kind, id)
        return self._found.get(name) or Entry(os.path.join(self._root, folder, name))

    def _numbers(self, name: str, variable: str, highest: int) -> list[int]:
        entry = self._found[name]
        content = io.BytesIO(entry.read())
        try:
            numbers = np.ravel(scipy.io.loadmat(content)[variable]).astype(np.int64)
        except Exception as error:  # SciPy raises a dozen kinds on a damaged file.
            raise ValueError(
                f'{entry.path}: not a MATLAB file with "{variable}" ({error!r}).'
            ) from None
        if (wrong := numbers[(numbers < 1) | (numbers > highest)]).size:
            raise ValueError(
                f'{entry.path}: "{variable}" holds {wrong[0]}, not from 1 to {highest}.'
            )
        return numbers.tolist()


def _picture_name(kind: str, id: int) -> str:
    return f"{kind}_{id:05d}.jpg"
