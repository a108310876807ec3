"""Images and their masks, paired by name."""

import collections
import os
import re
from collections.abc import Sequence

import tensorflow as tf
from PIL import Image

from tfext import storage
from tfext.common import arguments
from tfext.kernels import pillow
from tfext.sources import splits
from tfext.sources.image_formats import among
from tfext.sources.listed import Listed, strings
from tfext.sources.unpaired import allow

_IMAGE_SUFFIX = "_leftimg8bit"
# In order of preference: Cityscapes', ADE20K's, and others' in common use.
_MASK_SUFFIXES: tuple[str, ...] = (
    *(f"_gt{kind}_{ids}" for ids in ("labelids", "labeltrainids") for kind in ("fine", "coarse")),
    *("_seg", "_mask", ""),
)
_OTHER_MAPS = re.compile(r"(_gt(fine|coarse)_\w+|_parts_\d+|_seg|_mask)$")


class MaskFolder(Listed):
    """Gives `image`, `mask` and `file_name`. The two folders may be nested, or be one.

    Args:
      images: The folder of the images.
      masks: That of their masks.
      suffixes: How an image's name and its mask's end, before the extension, as ("_sat", "_mask").
        By default those of VOC, ADE20K and Cityscapes.
      unpaired: For a file without its partner: "error" or "drop".
    """

    never_throws = True

    def __init__(
        self,
        images: str | os.PathLike[str],
        masks: str | os.PathLike[str],
        *,
        suffixes: Sequence[str] | None = None,
        unpaired: str = "error",
    ) -> None:
        self._root, mask_root = arguments.path("images", images), arguments.path("masks", masks)
        pictures, maps = _pictures_in(self._root), _pictures_in(mask_root)
        splits.require_one(self._root, splits.of_folders(storage.subfolders(self._root)))
        own, ends, other_maps = _IMAGE_SUFFIX, _MASK_SUFFIXES, _OTHER_MAPS
        if suffixes is not None:
            if isinstance(suffixes, str) or len(suffixes) != 2:
                raise ValueError(f"suffixes must be an image's and a mask's, not {suffixes!r}.")
            own, end = (arguments.text("each of suffixes", each).lower() for each in suffixes)
            ends, other_maps = (end,), re.compile(f"{re.escape(end)}$")
        if storage.real(self._root) == storage.real(mask_root):
            is_map = {name: bool(other_maps.search(_stem(name))) for name in maps}
            if all(is_map.values()) and own:
                is_map = {name: not _stem(name).endswith(own) for name in maps}
            if len(set(is_map.values())) == 1:
                is_map = {name: name.lower().endswith(".png") for name in maps}
            pictures, maps = [n for n in maps if not is_map[n]], [n for n in maps if is_map[n]]
        pairs = _paired(pictures, maps, mask_root, own, ends)
        if not pairs:
            raise ValueError(
                f"No image in {self._root} ({', '.join(pictures[:1])}) has a mask of its name in "
                f"{mask_root} ({', '.join(maps[:1])}). For other endings, give suffixes=."
            )
        used = {other_maps.sub("", _stem(name)) for name in pairs.values()}
        lone = [
            f"{os.path.join(self._root, n)}: it has no mask." for n in pictures if n not in pairs
        ]
        unused = [name for name in maps if other_maps.sub("", _stem(name)) not in used]
        allow(unpaired, lone + [f"{os.path.join(mask_root, n)}: it has no image." for n in unused])

        files = {
            "image": [os.path.join(self._root, name) for name in pairs],
            "mask": [os.path.join(mask_root, name) for name in pairs.values()],
        }
        super().__init__(
            {"file_name": strings(list(pairs))},
            files,
            supervised_keys=("image", "mask"),
            encoded_images={
                "mask": tf.TensorSpec([None, None, _channels(files["mask"][0])], tf.int32)
            },
        )

    def __repr__(self) -> str:
        return f"<tfext.MaskFolder {self._root}>"


def _pictures_in(root: str) -> list[str]:
    storage.require_folder(root)
    prefix = os.path.join(root, "")
    return among(root, [path.removeprefix(prefix) for path in storage.walk(root)])


def _stem(name: str) -> str:
    return os.path.splitext(name)[0].lower()


def _paired(
    pictures: list[str], maps: list[str], mask_root: str, own: str, ends: Sequence[str]
) -> dict[str, str]:
    """By their paths below the folders, or by their names if one is only nested less deeply."""
    by_path, by_name = collections.defaultdict(list), collections.defaultdict(list)
    for name in maps:
        by_path[_stem(name)].append(name)
        by_name[os.path.basename(_stem(name))].append(name)
    namesakes = collections.Counter(os.path.basename(_stem(name)) for name in pictures)
    pairs = {}
    for picture in pictures:
        stem = _stem(picture).removesuffix(own)
        tries = [by_path.get(each + end) for each in (stem, _stem(picture)) for end in ends]
        if namesakes[os.path.basename(_stem(picture))] == 1:
            named = (by_name.get(os.path.basename(stem) + end, ()) for end in ends)
            tries += [[name for name in each if _lie_alike(picture, name)] for each in named]
        if found := next(filter(None, tries), None):
            if len(found) > 1:
                raise ValueError(
                    f"{mask_root}: both {found[0]} and {found[1]} may be {picture}'s mask."
                )
            pairs[picture] = found[0]
    return pairs


def _lie_alike(picture: str, mask: str) -> bool:
    one, other = (set(name.lower().split(os.sep)[:-1]) for name in (picture, mask))
    return one <= other or other <= one


def _channels(path: str) -> int | None:
    """1 if the file holds ids, so that masks have a static shape once they are cropped."""
    try:
        with storage.open_file(path) as file:
            return 1 if len(Image.open(file, "r", pillow.formats()).getbands()) == 1 else None
    except OSError:  # It is named when it is read.
        return None
