"""STEP's panoptic PNGs: red is the class, and 256 x green + blue the instance."""

import io
import os
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from tfext import storage
from tfext.common import arguments, image_files
from tfext.common.archives import Entry
from tfext.kernels import codecs, library
from tfext.kernels.decoding import Decoding
from tfext.ops.panoptic import LIKELY_CAUSES
from tfext.step import benchmarks
from tfext.step.benchmarks import Benchmark
from tfext.step.ids import PNG_INSTANCES, joined
from tfext.step.layout import Frame

Doubt = Callable[[str], Any]


def read_panoptic_png(path: str | os.PathLike[str], benchmark: Any = None) -> np.ndarray:
    """The map as HxW int32 ids: class x 1000, or the benchmark's divisor, + instance.

    With a benchmark, an instance from the divisor up gets the long id that its tracker would give.
    """
    entry, known = Entry(arguments.path("path", path)), benchmarks.or_unknown(benchmark)
    return read_map(entry, known, long_ids=benchmark is not None)


def write_panoptic_png(path: str | os.PathLike[str], panoptic: Any, benchmark: Any = None) -> None:
    """Writes HxW or HxWx1 ids as STEP's benchmarks take them."""
    path, ids = arguments.path("path", path), np.asarray(panoptic)
    ids = ids[..., 0] if ids.ndim == 3 and ids.shape[2] == 1 else ids
    if ids.ndim != 2 or not ids.size or ids.dtype.kind not in "iu":
        raise ValueError(f"{path}: panoptic must be integer HxW, not {ids.dtype} {ids.shape}.")
    classes, instances = benchmarks.or_unknown(benchmark).split(ids)
    if (wrong := ids[(classes < 0) | (classes > 255)]).size:
        raise ValueError(f"{path}: the id {wrong[0]} has no class from 0 to 255.")
    if instances.max() >= PNG_INSTANCES:
        raise ValueError(f"{path}: the instance {instances.max()} does not fit in 16 bits.")
    colours, png = np.dstack([classes, *np.divmod(instances, 256)]), io.BytesIO()
    Image.fromarray(colours.astype(np.uint8)).save(png, "PNG")
    storage.write(path, png.getvalue())


def read_map(
    entry: Entry, benchmark: Benchmark, doubt: Doubt | None = None, long_ids: bool = False
) -> np.ndarray:
    """It refuses ids that the benchmark cannot have, and tells `doubt` of unlikely ones."""
    data, divisor, void = entry.read(), benchmark.divisor, benchmark.void_label
    with image_files.opened(entry, data) as image:
        if image.format != "PNG" or image.mode not in ("RGB", "RGBA", "P") or data[24] == 16:
            raise ValueError(
                f"{entry.path}: a map must be an 8-bit colour PNG, with the class in red and the "
                f"instance in green and blue. This is a {image.format} in mode {image.mode}."
            )
        classes, instances, lengths = _runs(_colours(data, image))
    if (largest := instances.max()) >= divisor and not long_ids:
        raise ValueError(
            f"{entry.path}: instance id {largest} does not fit below the divisor {divisor}. Give a "
            "Benchmark with a larger one."
        )
    count = len(benchmark.class_names)
    if (wrong := classes[(classes >= count) & (classes != void)]).size:
        raise ValueError(
            f"{entry.path}: unknown class {wrong[0]}. The classes are 0 to {count - 1}, and {void} "
            "for void."
        )
    if (
        doubt
        and (odd := classes[(instances > 0) & ~np.isin(classes, [*benchmark.things, void])]).size
    ):
        doubt(
            f"{os.path.dirname(entry.path)}: in its maps, class {odd[0]} has instance ids but is "
            f"not a thing. {LIKELY_CAUSES}"
        )
    return np.repeat(joined(classes, instances, divisor), lengths).reshape(
        image.height, image.width
    )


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
    frame: Frame, benchmark: Benchmark, doubt: Doubt = warnings.warn
) -> tuple[image_files.Undecoded, np.ndarray | None]:
    """A frame's file and, unless its split is unlabelled, its map; both checked."""
    picture = image_files.read_whole(frame.image)
    if frame.wanted_map is None:
        return picture, None
    if frame.map is None:
        raise ValueError(
            f"{frame.wanted_map}: the map is missing, for the frame {frame.image.path}."
        )
    ids = read_map(frame.map, benchmark, doubt)
    image_files.require_same_size(frame.map, ids.shape, frame.image, picture.size)
    return picture, ids
