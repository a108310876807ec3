"""Checks and opens JPEG and PNG files with Pillow, for the builders and converters.

They run outside the graph, and every error here names the file.
"""

import contextlib
import dataclasses
import io
import struct
from collections.abc import Iterator

from PIL import ExifTags, Image, ImageFile

from tfext.common.archives import Entry

_JPEG_END_MARKER = b"\xff\xd9"
_TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)  # The EXIF values that swap height and width.


@dataclasses.dataclass(frozen=True)
class Undecoded:
    """A complete JPEG or PNG file.

    Attributes:
      data: The file's bytes.
      size: Its (height, width), once the EXIF orientation is applied.
      mode: Pillow's name for its channels, such as "RGB".
    """

    data: bytes
    size: tuple[int, int]
    mode: str


def read_whole(entry: Entry) -> Undecoded:
    """Reads an image file without decoding its pixels. Raises `ValueError` if it is truncated."""
    data = entry.read()
    with opened(entry, data) as image:
        width, height = image.size
        exif = Image.Exif()
        exif.load(image.info.get("exif", b""))  # getexif() would decode a PNG to look further.
        if image.format == "PNG":
            image.verify()
        else:
            # Pillow has read up to the first scan, and so past any thumbnail's end marker.
            assert image.fp is not None
            if data.find(_JPEG_END_MARKER, image.fp.tell()) < 0:
                raise EOFError("it has no end marker")
    if exif.get(ExifTags.Base.Orientation) in _TRANSPOSING_ORIENTATIONS:
        height, width = width, height
    return Undecoded(data, (height, width), image.mode)


@contextlib.contextmanager
def opened(entry: Entry, data: bytes) -> Iterator[ImageFile.ImageFile]:
    """Yields `data` as an image. Pillow's errors in the block become a `ValueError` on `entry`."""
    try:
        yield Image.open(io.BytesIO(data), formats=["JPEG", "PNG"])
    except Image.UnidentifiedImageError:
        cause = "not a JPEG or PNG image, or a truncated one" if data else "the file is empty"
        raise ValueError(f"{entry.path}: {cause}.") from None
    except (OSError, EOFError, SyntaxError, struct.error, Image.DecompressionBombError) as error:
        raise ValueError(f"{entry.path}: the image is truncated or damaged ({error}).") from None


def require_same_size(
    entry: Entry, size: tuple[int, ...], other: Entry, other_size: tuple[int, ...]
) -> None:
    """Raises `ValueError` unless two images, such as a frame and its map, have the same size.

    Each size starts with (height, width), so it may be an array's shape.
    """
    if size[:2] != other_size[:2]:
        raise ValueError(
            f"{entry.path}: its size is {size[0]}x{size[1]}, but that of {other.path} is "
            f"{other_size[0]}x{other_size[1]}."
        )
