"""An object's polygons or runs of pixels: packed as bytes, and drawn as a mask."""

import array
import importlib
import itertools
import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

_RUNS = b"R"  # Starts an outline that is JSON of runs. Polygons start with b"P".


def mask_tools() -> Any:
    try:
        return importlib.import_module("pycocotools.mask")
    except ImportError:
        raise ImportError(
            "The masks of objects need pycocotools: pip install 'tfext[coco]'."
        ) from None


def box_around(outline: Any) -> list[float]:
    if isinstance(outline, dict):
        tools, is_plain = mask_tools(), isinstance(outline["counts"], list)
        return tools.toBbox(
            tools.frPyObjects(outline, *outline["size"]) if is_plain else outline
        ).tolist()
    points = np.reshape(list(itertools.chain(*outline)) or [0, 0], (-1, 2))
    return [*points.min(axis=0), *np.ptp(points, axis=0)]


def packed(outline: Any) -> bytes:
    if isinstance(outline, dict):
        return _RUNS + json.dumps(outline).encode()
    numbers = array.array("d", [len(outline), *map(len, outline)])
    for polygon in outline:
        numbers.extend(polygon)
    if not math.isfinite(sum(numbers)):
        raise ValueError("its segmentation holds a NaN")
    return b"P" + numbers.tobytes()


def drawn(outlines: Sequence[bytes], size: list[int], scale: np.ndarray) -> np.ndarray:
    """A mask for each. `scale` takes a polygon's (x, y) to pixels."""
    tools, masks = mask_tools(), np.zeros([len(outlines), *size], np.uint8)
    for mask, outline in zip(masks, outlines):
        if outline.startswith(_RUNS):
            runs = json.loads(outline[1:])
            is_plain = isinstance(runs["counts"], list)
            mask[:] = tools.decode(tools.frPyObjects(runs, *size) if is_plain else runs)
        elif polygons := [
            np.multiply(each, np.resize(scale, len(each))).tolist()
            for each in _polygons(outline[1:])
        ]:
            mask[:] = tools.decode(tools.merge(tools.frPyObjects(polygons, *size)))
    return masks


def _polygons(packed: bytes) -> list[list[float]]:
    count, *numbers = np.frombuffer(packed).tolist() or [0]
    bounds = np.cumsum([count, *numbers[: int(count)]]).astype(int).tolist()
    return [numbers[start:end] for start, end in itertools.pairwise(bounds) if end - start >= 6]
