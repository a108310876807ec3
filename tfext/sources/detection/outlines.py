"""An object's outline, as polygons or a run-length encoding (RLE), in COCO's forms.

Outlines are packed into bytes to be held in an object table, and are drawn as masks only when an
example is read. RLEs and drawing need pycocotools; a polygon's box does not.
"""

import array
import importlib
import itertools
import json
import math
import types
from collections.abc import Sequence
from typing import TypedDict

import numpy as np

Polygons = Sequence[Sequence[float]]  # Each polygon is x0, y0, x1, y1, ...


class Rle(TypedDict):
    """A mask as the lengths of its runs of 0 and 1: a list, or compressed into a string."""

    size: list[int]
    counts: list[int] | str


# The first byte of a packed outline.
_RLE_TAG = b"R"  # JSON follows.
_POLYGONS_TAG = b"P"  # float64s follow: the number of polygons, their lengths, their coordinates.
_MIN_POLYGON_COORDINATES = 6  # Fewer than three corners enclose nothing.


def import_pycocotools() -> types.ModuleType:
    """Returns `pycocotools.mask`, or raises an error that says how to install it."""
    try:
        return importlib.import_module("pycocotools.mask")
    except ImportError:
        raise ImportError(
            "The masks of objects need pycocotools: pip install 'tfext[coco]'."
        ) from None


def bounding_box(outline: Polygons | Rle) -> list[float]:
    """Returns the outline's [x, y, width, height], which is all zeros for an empty one."""
    if isinstance(outline, dict):
        return import_pycocotools().toBbox(_compress(outline, outline["size"])).tolist()
    coordinates = list(itertools.chain(*outline)) or [0, 0]
    points = np.reshape(coordinates, (-1, 2))
    return [*points.min(axis=0), *np.ptp(points, axis=0)]


def rotated_hull(box: Sequence[float], degrees: float) -> Sequence[float]:
    """Returns the upright box around [x, y, width, height], once that is rotated on its centre."""
    if not degrees:
        return box
    x, y, width, height = box
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    new_width, new_height = width * cos + height * sin, width * sin + height * cos
    return [x + (width - new_width) / 2, y + (height - new_height) / 2, new_width, new_height]


def rectangle(left: float, top: float, right: float, bottom: float) -> list[float]:
    """Returns the polygon with these sides."""
    return [left, top, right, top, right, bottom, left, bottom]


def polygons_of_mask(mask: np.ndarray, left: int, top: int) -> list[list[float]]:
    """Returns polygons that cover exactly the true pixels of a mask whose corner is (left, top).

    There is a rectangle for each run of pixels in a row.
    """
    steps = np.diff(np.pad(mask.astype(np.int8), [(0, 0), (1, 1)]))
    rows, starts = np.nonzero(steps > 0)
    _, ends = np.nonzero(steps < 0)
    runs = zip((rows + top).tolist(), (starts + left).tolist(), (ends + left).tolist())
    return [rectangle(start, row, end, row + 1) for row, start, end in runs]


def pack(outline: Polygons | Rle) -> bytes:
    """Returns the outline in the compact form that `draw_masks` takes."""
    if isinstance(outline, dict):
        return _RLE_TAG + json.dumps(outline).encode()
    numbers = array.array("d", [len(outline), *map(len, outline)])
    for polygon in outline:
        numbers.extend(polygon)
    if not math.isfinite(sum(numbers)):
        raise ValueError("its segmentation holds a NaN")
    return _POLYGONS_TAG + numbers.tobytes()


def draw_masks(packed_outlines: Sequence[bytes], size: list[int], scale: np.ndarray) -> np.ndarray:
    """Returns uint8 masks of shape [objects, height, width].

    Args:
      packed_outlines: What `pack` gave for each object, or b"" for an empty mask.
      size: The image's [height, width].
      scale: The factors that turn a polygon's (x, y) into pixels.
    """
    coco_mask = import_pycocotools()
    masks = np.zeros([len(packed_outlines), *size], np.uint8)
    for mask, outline in zip(masks, packed_outlines):
        tag, content = outline[:1], outline[1:]
        if tag == _RLE_TAG:
            mask[:] = coco_mask.decode(_compress(json.loads(content), size))
            continue
        polygons = [
            np.multiply(polygon, np.resize(scale, len(polygon))).tolist()
            for polygon in _unpack_polygons(content)
        ]
        if polygons:
            mask[:] = coco_mask.decode(coco_mask.merge(coco_mask.frPyObjects(polygons, *size)))
    return masks


def _compress(rle: Rle, size: Sequence[int]) -> Rle:
    """Returns the RLE with its counts as a string, which is what pycocotools works on."""
    if isinstance(rle["counts"], list):
        return import_pycocotools().frPyObjects(rle, *size)
    return rle


def _unpack_polygons(content: bytes) -> list[list[float]]:
    if not content:
        return []
    count, *numbers = np.frombuffer(content, np.float64).tolist()
    lengths = numbers[: int(count)]
    bounds = np.cumsum([count, *lengths]).astype(int).tolist()
    return [
        numbers[start:end]
        for start, end in itertools.pairwise(bounds)
        if end - start >= _MIN_POLYGON_COORDINATES
    ]
