"""Reads the crop that a container asks for: MP4's clean aperture, or Matroska's PixelCrop.

FFmpeg's decoders leave this crop to their caller, and PyAV does not pass it on. So the few bytes
are found here. Both formats are trees of sized elements, which MP4 calls boxes. As in the `ffmpeg`
command, a crop that does not fit in the frame is ignored.
"""

import io
import itertools
import math
import struct
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from typing import IO, NamedTuple

_SAMPLE_ENTRY_BYTES = 78  # The fixed fields of a video's sample entry, which its boxes follow.
_CLEAN_APERTURE = struct.Struct(">8i")  # Width, height, and the centre's offsets, as fractions.

# The IDs of Matroska's elements.
_SEGMENT = b"\x18\x53\x80\x67"
_TRACKS = b"\x16\x54\xae\x6b"
_TRACK_ENTRY = b"\xae"
_VIDEO = b"\xe0"
_PIXEL_CROPS = {
    b"\x54\xbb": "top",
    b"\x54\xaa": "bottom",
    b"\x54\xcc": "left",
    b"\x54\xdd": "right",
}
_MAX_INTEGER_BYTES = 8


class Crop(NamedTuple):
    """How many pixels to take off each side of a stored frame."""

    top: int = 0
    bottom: int = 0
    left: int = 0
    right: int = 0


class _Element(NamedTuple):
    """An element's type, and where its content lies in the file."""

    kind: bytes
    start: int
    end: int


def read_crop(file: IO[bytes], format_name: str, stream_index: int, size: tuple[int, int]) -> Crop:
    """Returns the crop of one stream, whose frames have this (height, width).

    `format_name` is FFmpeg's name for the container. It numbers streams in the order of the tracks.
    """
    whole_file = _Element(b"", 0, file.seek(0, io.SEEK_END))
    crop = Crop()
    if format_name.startswith("mov"):
        crop = _read_clean_aperture(file, whole_file, stream_index, size)
    elif format_name.startswith("matroska"):
        crop = _read_pixel_crop(file, whole_file, stream_index)
    height, width = size
    fits = min(crop) >= 0 and crop.top + crop.bottom < height and crop.left + crop.right < width
    return crop if fits else Crop()


def _read_clean_aperture(
    file: IO[bytes], whole_file: _Element, track_index: int, size: tuple[int, int]
) -> Crop:
    movie = _first(_find(file, _read_box, [whole_file], b"moov"))
    track = _first(_find(file, _read_box, movie, b"trak"), skip=track_index)
    for description in _find(file, _read_box, track, b"mdia", b"minf", b"stbl", b"stsd"):
        entry = _read_box(file, description.start + 8)  # After a version and a count.
        boxes = entry._replace(start=entry.start + _SAMPLE_ENTRY_BYTES)
        for aperture in _find(file, _read_box, [boxes], b"clap"):
            file.seek(aperture.start)
            content = file.read(_CLEAN_APERTURE.size).ljust(_CLEAN_APERTURE.size, b"\0")
            numbers = _CLEAN_APERTURE.unpack(content)
            if min(numbers[1::2]) > 0:
                width, height, x_offset, y_offset = map(Fraction, numbers[::2], numbers[1::2])
                return Crop(
                    *_margins(size[0], height, y_offset), *_margins(size[1], width, x_offset)
                )
    return Crop()


def _margins(side: int, aperture: Fraction, offset: Fraction) -> tuple[int, int]:
    """Returns the pixels before and after an aperture that lies `offset` from the centre."""
    first = (side - aperture) / 2 + offset
    last = first + aperture - 1
    return math.trunc(first), side - 1 - math.trunc(last)


def _read_pixel_crop(file: IO[bytes], whole_file: _Element, track_index: int) -> Crop:
    tracks = _first(_find(file, _read_ebml_element, [whole_file], _SEGMENT, _TRACKS))
    track = _first(_find(file, _read_ebml_element, tracks, _TRACK_ENTRY), skip=track_index)
    sides = {}
    for kind, side in _PIXEL_CROPS.items():
        for element in _find(file, _read_ebml_element, track, _VIDEO, kind):
            file.seek(element.start)
            length = min(element.end - element.start, _MAX_INTEGER_BYTES)
            sides[side] = int.from_bytes(file.read(length))
    return Crop(**sides)


def _find(
    file: IO[bytes],
    read_element: Callable[[IO[bytes], int], _Element],
    parents: Iterable[_Element],
    *path: bytes,
) -> Iterator[_Element]:
    """Yields the elements below `parents` that a path of types leads to."""
    if not path:
        yield from parents
        return
    for parent in parents:
        position = parent.start
        while position < parent.end:
            child = read_element(file, position)
            if child.end < child.start or child.end <= position:  # It is damaged.
                break
            if child.kind == path[0]:
                # A live Matroska stream gives its segment the largest possible size.
                clipped = child._replace(end=min(child.end, parent.end))
                yield from _find(file, read_element, [clipped], *path[1:])
            position = child.end


def _first(elements: Iterator[_Element], skip: int = 0) -> list[_Element]:
    """Returns one element, or none if there are too few. The rest of the file is not read."""
    return list(itertools.islice(elements, skip, skip + 1))


def _read_box(file: IO[bytes], position: int) -> _Element:
    file.seek(position)
    size = int.from_bytes(file.read(4))
    kind = file.read(4)
    if size == 1:  # The real size follows, in 64 bits.
        size = int.from_bytes(file.read(8))
    start = file.tell()
    end = position + size if size else file.seek(0, io.SEEK_END)
    return _Element(kind, start, end)


def _read_ebml_element(file: IO[bytes], position: int) -> _Element:
    file.seek(position)
    kind = _read_variable_bytes(file)
    size_bytes = _read_variable_bytes(file)
    size = int.from_bytes(size_bytes) % 2 ** (7 * len(size_bytes))  # Without its length marker.
    return _Element(kind, file.tell(), file.tell() + size)


def _read_variable_bytes(file: IO[bytes]) -> bytes:
    """Reads one of EBML's numbers. Each leading zero bit stands for one more byte."""
    first = file.read(1)
    return first + file.read(8 - int.from_bytes(first).bit_length())
