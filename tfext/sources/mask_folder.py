"""Pictures and their masks, paired by name."""

import collections
import os
import re
import warnings

import tensorflow as tf
from PIL import Image

from tfext import storage
from tfext.common import arguments
from tfext.kernels import pillow
from tfext.sources.folder import is_picture
from tfext.sources.listed import Listed, strings

_IMAGE_SUFFIX = re.compile(r"_leftimg8bit$")
# In order of preference: Cityscapes', ADE20K's, and others' in common use.
_MASK_SUFFIXES = (
    *(f"_gt{kind}_{ids}" for ids in ("labelids", "labeltrainids") for kind in ("fine", "coarse")),
    *("_seg", "_mask", ""),
)
_OTHER_MAPS = re.compile(r".*(_gt(fine|coarse)_\w+|_parts_\d+|_seg|_mask)")


class MaskFolder(Listed):
    """Gives `image`, `mask` and `file_name`. The two folders may be nested, or be one."""

    never_throws = True

    def __init__(self, images: str | os.PathLike[str], masks: str | os.PathLike[str]) -> None:
        self._root, mask_root = arguments.path("images", images), arguments.path("masks", masks)
        pictures, maps = _pictures_in(self._root), _pictures_in(mask_root)
        if storage.real(self._root) == storage.real(mask_root):
            is_map = {n: _OTHER_MAPS.fullmatch(_stem(n)) for n in maps}
            if not any(is_map.values()):
                is_map = {n: re.search(r"(?i)\.png$", n) for n in maps}
            pictures, maps = [n for n in maps if not is_map[n]], [n for n in maps if is_map[n]]
        pairs = _paired(pictures, maps, mask_root)
        if not pairs:
            raise ValueError(
                f"No picture in {self._root} ({', '.join(pictures[:1])}) has a mask of its name in "
                f"{mask_root} ({', '.join(maps[:1])})."
            )
        used = {_subject(name) for name in pairs.values()}
        unpaired = [
            f"{os.path.join(self._root, n)}: it has no mask." for n in pictures if n not in pairs
        ]
        lone = [n for n in maps if _subject(n) not in used]
        unpaired += [f"{os.path.join(mask_root, n)}: it has no picture." for n in lone]
        if unpaired:
            first = " ".join(dict.fromkeys([unpaired[0], unpaired[-1]]))
            warnings.warn(f"{len(unpaired):,} files are left out. {first}", stacklevel=2)

        files = {
            "image": [os.path.join(self._root, name) for name in pairs],
            "mask": [os.path.join(mask_root, name) for name in pairs.values()],
        }
        super().__init__(
            {"file_name": strings(list(pairs))},
            files,
            supervised_keys=("image", "mask"),
            pictures={"mask": tf.TensorSpec([None, None, _channels(files["mask"][0])], tf.int32)},
            problems=unpaired,
        )

    def __repr__(self) -> str:
        return f"<tfext.MaskFolder {self._root}>"


def _pictures_in(root: str) -> list[str]:
    storage.require_folder(root)
    prefix = os.path.join(root, "")
    return [path.removeprefix(prefix) for path in storage.walk(root) if is_picture(path)]


def _stem(name: str) -> str:
    return os.path.splitext(name)[0].lower()


def _subject(mask: str) -> str:
    """The stem of the picture that a map is of."""
    return re.sub(r"(_gt(fine|coarse)_\w+|_parts_\d+|_seg|_mask)$", "", _stem(mask))


def _paired(pictures: list[str], maps: list[str], mask_root: str) -> dict[str, str]:
    """By their paths below the folders, or where the nesting differs by their names alone."""
    by_path, by_name = collections.defaultdict(list), collections.defaultdict(list)
    for name in maps:
        by_path[_stem(name)].append(name)
        by_name[os.path.basename(_stem(name))].append(name)
    namesakes = collections.Counter(os.path.basename(_stem(name)) for name in pictures)
    pairs = {}
    for picture in pictures:
        stem = _IMAGE_SUFFIX.sub("", _stem(picture))
        tries = [
            by_path.get(each + end) for each in (stem, _stem(picture)) for end in _MASK_SUFFIXES
        ]
        if namesakes[os.path.basename(_stem(picture))] == 1:
            tries += [by_name.get(os.path.basename(stem) + end) for end in _MASK_SUFFIXES]
        if found := next(filter(None, tries), None):
            if len(found) > 1:
                raise ValueError(
                    f"{mask_root}: both {found[0]} and {found[1]} may be {picture}'s mask."
                )
            pairs[picture] = found[0]
    return pairs


def _channels(path: str) -> int | None:
    """1 if the file holds ids, so that masks have a static shape once they are cropped."""
    try:
        with storage.open_file(path) as file:
            return 1 if len(Image.open(file, "r", pillow.formats()).getbands()) == 1 else None
    except OSError:  # It is named when it is read.
        return None
