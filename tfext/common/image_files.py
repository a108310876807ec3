"""Image files outside the graph, through Pillow: checking them cheaply, and decoding them."""

import contextlib
import dataclasses
import io
import struct
from collections.abc import Iterator
from typing import Any

from PIL import ExifTags, Image

from tfext.common.archives import Entry


@dataclasses.dataclass(frozen=True)
class Undecoded:
    """A whole JPEG or PNG file, not decoded."""

    data: bytes
    size: tuple[int, int]  # Upright, as (height, width).
    mode: str


def read_whole(entry: Entry) -> Undecoded:
    """Reads an image file, and refuses a truncated one, without decoding its pixels."""
    data = entry.read()
    with opened(entry, data) as image:
        size, mode, exif = (image.height, image.width), image.mode, Image.Exif()
        exif.load(image.info.get("exif", b""))  # getexif() would decode a PNG to look further.
        if image.format == "PNG":
            image.verify()
        elif data.find(b"\xff\xd9", image.fp.tell()) < 0:  # The header has been read, to the scan.
            raise EOFError("it has no end marker")
    turned = exif.get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    return Undecoded(data, (size[1], size[0]) if turned else size, mode)


@contextlib.contextmanager
def opened(entry: Entry, data: bytes) -> Iterator[Any]:
    """A Pillow image, for which any failure becomes a ValueError that names the file."""
    try:
        yield Image.open(io.BytesIO(data), formats=["JPEG", "PNG"])
    except Image.UnidentifiedImageError:
        cause = "the file is empty" if not data else "not a JPEG or PNG image, or a truncated one"
        raise ValueError(f"{entry.path}: {cause}.") from None
    except (OSError, EOFError, SyntaxError, struct.error, Image.DecompressionBombError) as error:
        raise ValueError(f"{entry.path}: the image is truncated or damaged ({error}).") from None


def require_same_size(
    entry: Entry, size: tuple[int, ...], other: Entry, wanted: tuple[int, ...]
) -> None:
    if size[:2] != wanted[:2]:
        raise ValueError(
            f"{entry.path}: its size is {size[0]}x{size[1]}, but that of {other.path} is "
            f"{wanted[0]}x{wanted[1]}."
        )
