"""Images and their segmentation masks, paired by file name."""

import collections
import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import tensorflow as tf
from PIL import Image

from tfext import storage
from tfext.common import arguments
from tfext.kernels import pillow
from tfext.sources import image_formats, pairing, splits
from tfext.sources.listed import Listed, strings
from tfext.sources.unpaired import allow


class _MaskNaming(NamedTuple):
    """How the lowercase names of images and masks end, before the extension."""

    image_suffix: str
    mask_suffixes: Sequence[str]  # In order of preference.
    # Matches the suffix of a mask, and those of the other annotations that may come with one.
    annotation_suffix: re.Pattern[str]


# Cityscapes' suffixes, then ADE20K's, then others in common use.
_DEFAULT_NAMING = _MaskNaming(
    image_suffix="_leftimg8bit",
    mask_suffixes=(
        "_gtfine_labelids",
        "_gtcoarse_labelids",
        "_gtfine_labeltrainids",
        "_gtcoarse_labeltrainids",
        "_seg",
        "_mask",
        "",
    ),
    annotation_suffix=re.compile(r"(_gt(fine|coarse)_\w+|_parts_\d+|_seg|_mask)$"),
)


class MaskFolder(Listed):
    """Reads images with their segmentation masks, and pairs them by file name.

    Each example has `image`, `mask` and `file_name`. Both folders may have subfolders, and they may
    be the same folder.

    Example:
      >>> import tfext
      >>> pairs = tfext.MaskFolder("samples/voc/JPEGImages", "samples/voc/SegmentationClass")
      >>> sorted(next(iter(tfext.load(pairs))))
      ['file_name', 'image', 'mask']

    Args:
      images: The folder of the images.
      masks: The folder of the masks.
      suffixes: The last part of an image's name and of its mask's name, before the extension. For
        1_sat.jpg and 1_mask.png, pass ("_sat", "_mask"). By default the names are the same, or have
        the suffixes of ADE20K or Cityscapes, or the mask's name ends in "_mask".
      unpaired: What to do with an image that has no mask, and with a mask that has no image.
        "error" raises, and `tfext check` lists each such file. "drop" leaves them out, which the
        official VOC dataset needs.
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
        image_root = self._root = arguments.path("images", images)
        mask_root = arguments.path("masks", masks)
        image_names = _list_images(image_root)
        mask_names = _list_images(mask_root)
        splits.require_one(image_root, splits.find_split_folders(storage.subfolders(image_root)))
        naming = _parse_suffixes(suffixes)
        if storage.real(image_root) == storage.real(mask_root):
            image_names, mask_names = _separate_images_and_masks(mask_names, naming)

        pairs = _pair(image_names, mask_names, mask_root, naming)
        mask_by_image = pairs.partner_by_file
        if not mask_by_image:
            raise ValueError(
                f"No image in {image_root} ({', '.join(image_names[:1])}) has a mask of its name "
                f"in {mask_root} ({', '.join(mask_names[:1])}). If their names end differently, "
                "give suffixes=."
            )
        problems = [
            f"{os.path.join(image_root, name)}: it has no mask." for name in pairs.lone_files
        ]
        for name in _masks_without_image(pairs, naming):
            problems.append(f"{os.path.join(mask_root, name)}: it has no image.")
        allow(unpaired, problems)

        image_paths = [os.path.join(image_root, name) for name in mask_by_image]
        mask_paths = [os.path.join(mask_root, name) for name in mask_by_image.values()]
        mask_spec = tf.TensorSpec([None, None, _static_channels(mask_paths[0])], tf.int32)
        super().__init__(
            {"file_name": strings(mask_by_image)},
            {"image": image_paths, "mask": mask_paths},
            supervised_keys=("image", "mask"),
            encoded_images={"mask": mask_spec},
        )

    def __repr__(self) -> str:
        return f"<tfext.MaskFolder {self._root}>"


def _list_images(root: str) -> list[str]:
    storage.require_folder(root)
    return image_formats.filter_images(root, storage.below(root))


def _parse_suffixes(suffixes: Sequence[str] | None) -> _MaskNaming:
    if suffixes is None:
        return _DEFAULT_NAMING
    if isinstance(suffixes, str) or len(suffixes) != 2:
        raise ValueError(f"suffixes must be an image's and a mask's, not {suffixes!r}.")
    image_suffix, mask_suffix = (
        arguments.text("each of suffixes", suffix).lower() for suffix in suffixes
    )
    return _MaskNaming(image_suffix, [mask_suffix], re.compile(f"{re.escape(mask_suffix)}$"))


def _separate_images_and_masks(
    names: Sequence[str], naming: _MaskNaming
) -> tuple[list[str], list[str]]:
    """Divides the files of a folder that holds both into the images and the masks."""
    masks = {name for name in names if naming.annotation_suffix.search(_lowercase_stem(name))}
    if len(masks) == len(names) and naming.image_suffix:  # An empty mask suffix matches all.
        masks = {name for name in names if not _lowercase_stem(name).endswith(naming.image_suffix)}
    if len(masks) in (0, len(names)):  # No suffix tells them apart, as with a.jpg and a.png.
        masks = {name for name in names if name.lower().endswith(".png")}
    return [name for name in names if name not in masks], [name for name in names if name in masks]


def _pair(
    images: Sequence[str], masks: Sequence[str], mask_root: str, naming: _MaskNaming
) -> pairing.Pairs:
    """Finds the mask of each image.

    A mask at the same relative path is preferred. Otherwise the base name is enough, if no other
    image has it and one of the two files is merely nested less deeply.
    """
    base_name_counts = collections.Counter(pairing.base_stem(image).lower() for image in images)

    def in_any_folder(stem: str) -> str:
        return "/" + os.path.basename(stem)  # No relative path starts so.

    def wanted(image: str) -> Iterator[str]:
        full_stem = _lowercase_stem(image)
        bare_stem = full_stem.removesuffix(naming.image_suffix)
        stems = [bare_stem, full_stem]
        if base_name_counts[os.path.basename(full_stem)] == 1:
            stems.append(in_any_folder(bare_stem))
        return (stem + suffix for stem in stems for suffix in naming.mask_suffixes)

    def offered(mask: str) -> list[str]:
        stem = _lowercase_stem(mask)
        return [stem, in_any_folder(stem)]

    return pairing.pair(
        images,
        masks,
        wanted=wanted,
        offered=offered,
        accepts=_folders_agree,
        partners_root=mask_root,
    )


def _folders_agree(image: str, mask: str) -> bool:
    """Returns whether all the folders in one relative path are in the other too."""
    image_folders = set(image.lower().split(os.sep)[:-1])
    mask_folders = set(mask.lower().split(os.sep)[:-1])
    return image_folders <= mask_folders or mask_folders <= image_folders


def _masks_without_image(pairs: pairing.Pairs, naming: _MaskNaming) -> list[str]:
    """Returns the unpaired masks, but not extras of a paired one such as x_gtFine_color.png."""

    def bare_stem(mask: str) -> str:
        return naming.annotation_suffix.sub("", _lowercase_stem(mask))

    paired_stems = {bare_stem(mask) for mask in pairs.partner_by_file.values()}
    return [mask for mask in pairs.lone_partners if bare_stem(mask) not in paired_stems]


def _static_channels(mask_path: str) -> int | None:
    """Returns 1 if the mask has one channel, so that cropped masks have a static shape."""
    try:
        with storage.open_file(mask_path) as file:
            bands = Image.open(file, "r", pillow.formats()).getbands()
    except OSError:  # A bad file is reported when its record is read.
        return None
    return 1 if len(bands) == 1 else None


def _lowercase_stem(name: str) -> str:
    return pairing.stem(name).lower()
