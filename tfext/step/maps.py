"""STEP's panoptic PNGs: red is the class, and 256 x green + blue the instance."""

import io
import os
from typing import Any

import numpy as np
from PIL import Image

from tfext import _arguments, _files, _pictures
from tfext._archives import Entry
from tfext.step.benchmarks import DIVISOR, VOID_CLASS
from tfext.step.layout import Frame


def read_panoptic_png(path: str | os.PathLike[str]) -> np.ndarray:
    """The map as HxW int32 ids: class x 1000 + instance."""
    return read_map(Entry(_arguments.path("path", path)))


def write_panoptic_png(path: str | os.PathLike[str], panoptic: Any) -> None:
    """Writes HxW or HxWx1 ids, class x 1000 + instance, as STEP's benchmarks take them."""
    path, ids = _arguments.path("path", path), np.asarray(panoptic)
    ids = ids[..., 0] if ids.ndim == 3 and ids.shape[2] == 1 else ids
    if ids.ndim != 2 or not ids.size or ids.dtype.kind not in "iu":
        raise ValueError(f"{path}: panoptic must be integer HxW, not {ids.dtype} {ids.shape}.")
    classes, instances = np.divmod(ids.astype(np.int64), DIVISOR)
    if (wrong := ids[(classes < 0) | (classes > 255)]).size:
        raise ValueError(f"{path}: the id {wrong[0]} has no class from 0 to 255.")
    png = io.BytesIO()
    Image.fromarray(np.dstack([classes, *np.divmod(instances, 256)]).astype(np.uint8)).save(
        png, "PNG"
    )
    _files.write(path, png.getvalue())


def read_map(entry: Entry, num_classes: int | None = None) -> np.ndarray:
    """With `num_classes`, it refuses a class that is neither below that nor void."""
    data = entry.read()
    with _pictures.opened(entry, data) as image:
        if image.format != "PNG" or image.mode not in ("RGB", "RGBA", "P") or data[24] == 16:
            raise ValueError(
                f"{entry.path}: a map must be an 8-bit colour PNG, with the class in red and the "
                f"instance in green and blue. This is a {image.format} in mode {image.mode}."
            )
        packed = (image if image.mode == "RGB" else image.convert("RGB")).tobytes("raw", "BGRX")
    # Each pixel is now the word class x 65536 + instance. No class reaches the divisor, so the
    # largest half of a word tells whether an instance does.
    if (largest := np.frombuffer(packed, "<u2").max()) >= DIVISOR:
        raise ValueError(
            f"{entry.path}: instance id {largest} does not fit below the divisor {DIVISOR}."
        )
    words = np.frombuffer(packed, "<i4").reshape(image.height, image.width)
    ids = words >> 16
    if num_classes and (wrong := ids[(ids >= num_classes) & (ids != VOID_CLASS)]).size:
        raise ValueError(
            f"{entry.path}: unknown class {wrong[0]}. The classes are 0 to {num_classes - 1}, and "
            f"{VOID_CLASS} for void."
        )
    ids *= DIVISOR - 2**16
    ids += words
    return ids


def read_frame(
    frame: Frame, num_classes: int | None = None
) -> tuple[_pictures.Picture, np.ndarray | None]:
    """A frame's file and, unless its split is unlabelled, its map; both checked."""
    picture = _pictures.read_whole(frame.image)
    if frame.wanted_map is None:
        return picture, None
    if frame.map is None:
        raise ValueError(
            f"{frame.wanted_map}: the map is missing, for the frame {frame.image.path}."
        )
    ids = read_map(frame.map, num_classes)
    _pictures.require_same_size(frame.map, ids.shape, frame.image, picture.size)
    return picture, ids
