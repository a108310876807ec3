"""Which files are images, and which images are maps."""

import os
import re

from PIL import Image

from tfext import storage

_READABLE = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".avif", ".gif", ".bmp"),
    *(".dib", ".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".j2k", ".tga", ".pcx"),
    ".qoi",
)
_UNREADABLE = (
    *(".heic", ".heif", ".jxl", ".exr", ".hdr", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf"),
    *(".dcm", ".psd"),
)
_NEVER = (
    *(".txt", ".json", ".jsonl", ".xml", ".csv", ".tsv", ".md", ".yaml", ".npy", ".npz", ".mat"),
    *(".pkl", ".pt", ".parquet", ".tar", ".mp4", ".bak", "~"),
)
_BY_CONTENT = "JPEG", "PNG", "WEBP", "GIF", "TIFF"
_MAP_NAME = re.compile("mask|seg|label|annotation", re.IGNORECASE)


def is_image(name: str) -> bool:
    return name.lower().endswith(_READABLE)


def is_unreadable(name: str) -> bool:
    return name.lower().endswith(_UNREADABLE)


def is_any_image(path: str) -> bool:
    """By its extension, or where that says nothing by its first bytes."""
    if is_image(path) or is_unreadable(path) or path.lower().endswith(_NEVER):
        return not path.lower().endswith(_NEVER)
    Image.init()
    with storage.open_file(path) as file:
        start = file.read(16)
    return any(accepts and accepts(start) for _, accepts in (Image.OPEN[f] for f in _BY_CONTENT))


def among(root: str, names: list[str]) -> list[str]:
    odd = [name for name in names if not is_image(name) and not name.lower().endswith(_NEVER)]
    found = storage.overlapped(is_any_image, [os.path.join(root, name) for name in odd])
    others = {name for name, is_one in zip(odd, found) if is_one}
    return [name for name in names if is_image(name) or name in others]


def names_a_map(key: str) -> bool:
    return bool(_MAP_NAME.search(key))
