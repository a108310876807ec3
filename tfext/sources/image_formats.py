"""Tells which files are images, by their extensions or else by their first bytes."""

import os
import re
from collections.abc import Sequence

from PIL import Image

from tfext import storage

# fmt: off
_DECODABLE_EXTENSIONS = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".avif", ".gif", ".bmp",
    ".dib", ".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".j2k", ".tga", ".pcx", ".qoi",
)
# Images that tfext cannot decode. They are listed so that they are not left out in silence.
_UNDECODABLE_EXTENSIONS = (
    ".heic", ".heif", ".jxl", ".exr", ".hdr", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf",
    ".dcm", ".psd",
)
# Files that often lie among images, and are not worth opening to see what they are.
_NON_IMAGE_SUFFIXES = (
    ".txt", ".json", ".jsonl", ".xml", ".csv", ".tsv", ".md", ".yaml", ".npy", ".npz", ".mat",
    ".pkl", ".pt", ".parquet", ".tar", ".mp4", ".bak", "~",
)
# fmt: on

# The formats that are recognised by their first bytes, under Pillow's names.
_SNIFFED_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "TIFF")
_SIGNATURE_BYTES = 16
_LABEL_MAP_KEY = re.compile("mask|seg|label|annotation", re.IGNORECASE)


def is_image(name: str) -> bool:
    """Returns whether the extension is that of an image which tfext can decode."""
    return name.lower().endswith(_DECODABLE_EXTENSIONS)


def is_undecodable_image(name: str) -> bool:
    """Returns whether the extension is that of an image which tfext cannot decode, such as HEIC."""
    return name.lower().endswith(_UNDECODABLE_EXTENSIONS)


def is_array(name: str) -> bool:
    """Returns whether the extension is that of a NumPy array, which `array_files` reads."""
    return name.lower().endswith(".npy")


def has_known_extension(name: str) -> bool:
    """Returns whether the extension is an image's, or that of a file that often lies among them."""
    return is_image(name) or is_undecodable_image(name) or _is_known_non_image(name)


def is_any_image(path: str) -> bool:
    """Returns whether a file is an image, decodable or not.

    The file is opened only if its extension does not tell.
    """
    if _is_known_non_image(path):
        return False
    return is_image(path) or is_undecodable_image(path) or _has_image_signature(path)


def filter_images(root: str, names: Sequence[str]) -> list[str]:
    """Returns, in their order, those `names` of files below `root` that are images of any kind."""
    uncertain = [name for name in names if not is_image(name) and not _is_known_non_image(name)]
    answers = storage.overlapped(is_any_image, [os.path.join(root, name) for name in uncertain])
    other_images = {name for name, answer in zip(uncertain, answers) if answer}
    return [name for name in names if is_image(name) or name in other_images]


def is_label_map_key(key: str) -> bool:
    """Returns whether a field's key, such as "mask", suggests an image of labels and no photo."""
    return bool(_LABEL_MAP_KEY.search(key))


def _is_known_non_image(name: str) -> bool:
    return name.lower().endswith(_NON_IMAGE_SUFFIXES)


def _has_image_signature(path: str) -> bool:
    Image.init()
    with storage.open_file(path) as file:
        signature = file.read(_SIGNATURE_BYTES)
    for image_format in _SNIFFED_FORMATS:
        _, accepts = Image.OPEN[image_format]
        if accepts and accepts(signature):
            return True
    return False
