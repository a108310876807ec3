"""STEP's panoptic PNGs: red is the class, and 256 x green + blue the instance."""

import io
import os
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from tfext.common import arguments, image_files, storage
from tfext.common.archives import Entry
from tfext.kernels import codecs, library
from tfext.kernels.decoding import Decoding
from tfext.step.benchmarks import DIVISOR, VOID_CLASS
from tfext.step.layout import Frame


def read_panoptic_png(path: str | os.PathLike[str]) -> np.ndarray:
    """The map as HxW int32 ids: class x 1000 + instance."""
    return read_map(Entry(arguments.path("path", path)))


def write_panoptic_png(path: str | os.PathLike[str], panoptic: Any) -> None:
    """Writes HxW or HxWx1 ids, class x 1000 + instance, as STEP's benchmarks take them."""
    path, ids = arguments.path("path", path), np.asarray(panoptic)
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
    storage.write(path, png.getvalue())


def read_map(entry: Entry, num_classes: int | None = None) -> np.ndarray:
    """With `num_classes`, it refuses a class that is neither below that nor void."""
    data = entry.read()
    with image_files.opened(entry, data) as image:
        if image.format != "PNG" or image.mode not in ("RGB", "RGBA", "P") or data[24] == 16:
            raise ValueError(
                f"{entry.path}: a map must be an 8-bit colour PNG, with the class in red and the "
                f"instance in green and blue. This is a {image.format} in mode {image.mode}."
            )
        classes, instances, lengths = _runs(_colours(data, image))
    if (largest := instances.max()) >= DIVISOR:
        raise ValueError(
            f"{entry.path}: instance id {largest} does not fit below the divisor {DIVISOR}."
        )
    if num_classes and (wrong := classes[(classes >= num_classes) & (classes != VOID_CLASS)]).size:
        raise ValueError(
            f"{entry.path}: unknown class {wrong[0]}. The classes are 0 to {num_classes - 1}, and "
            f"{VOID_CLASS} for void."
        )
    return np.repeat(classes * DIVISOR + instances, lengths).reshape(image.height, image.width)


def _colours(data: bytes, image: Image.Image) -> np.ndarray:
    """RGBA. Pillow says what is wrong with a file, and is what serves without the kernel."""
    if library.codecs(native=True) and tf.executing_eagerly():
        decoding = Decoding(max_pixels=2**62, channels=4)
        header = codecs.inspect(data, decoding, native=True)
        pixels, sound, _ = codecs.decode(data, header, decoding, None, None, native=True)
        if sound:
            return np.asarray(pixels)
    return np.asarray(image.convert("RGBA"))


def _runs(colours: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The class, instance and length of each run of one colour. A map has few of them."""
    words = colours.view(np.uint32).ravel()
    starts = np.concatenate([[0], np.flatnonzero(words[1:] != words[:-1]) + 1])
    red, green, blue, _ = colours.reshape(-1, 4)[starts].T.astype(np.int32)
    return red, 256 * green + blue, np.diff(starts, append=len(words))


def read_frame(
    frame: Frame, num_classes: int | None = None
) -> tuple[image_files.Picture, np.ndarray | None]:
    """A frame's file and, unless its split is unlabelled, its map; both checked."""
    picture = image_files.read_whole(frame.image)
    if frame.wanted_map is None:
        return picture, None
    if frame.map is None:
        raise ValueError(
            f"{frame.wanted_map}: the map is missing, for the frame {frame.image.path}."
        )
    ids = read_map(frame.map, num_classes)
    image_files.require_same_size(frame.map, ids.shape, frame.image, picture.size)
    return picture, ids
