"""Reads and writes panoptic maps as STEP's PNG files.

In such a file, red is the class and 256 x green + blue is the instance.
"""

import io
import os
import warnings
from collections.abc import Callable

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike
from PIL import Image

from tfext import storage
from tfext.common import arguments, image_files
from tfext.common.archives import Entry
from tfext.kernels import codecs, library
from tfext.kernels.decoding import Decoding
from tfext.ops.panoptic import LIKELY_CAUSES
from tfext.step import benchmarks
from tfext.step.benchmarks import Benchmark, BenchmarkLike
from tfext.step.ids import PNG_CLASSES, PNG_INSTANCES, join_ids
from tfext.step.layout import Frame

# Where a PNG file stores its bit depth. The colour type is the next byte.
PNG_BIT_DEPTH_OFFSET = 24
_NO_PIXEL_LIMIT = 2**62

# Receives a message about a map that is valid, but was probably encoded wrongly.
Warn = Callable[[str], None]


def read_panoptic_png(
    path: str | os.PathLike[str], benchmark: BenchmarkLike | None = None
) -> np.ndarray:
    """Reads a panoptic PNG file, and returns its ids (class x divisor + instance) as HxW int32.

    In the file, red is the class, and 256 x green + blue is the instance number.

    Args:
      path: The PNG file.
      benchmark: The valid classes and the divisor. An instance number that is not below the divisor
        gets a long id, as described in `Tracker.of`. Without a benchmark, every class is accepted,
        the divisor is 1000, and such an instance number is an error.
    """
    entry = Entry(arguments.path("path", path))
    return read_map(entry, benchmarks.resolve(benchmark), allow_long_ids=benchmark is not None)


def write_panoptic_png(
    path: str | os.PathLike[str], panoptic: ArrayLike, benchmark: BenchmarkLike | None = None
) -> None:
    """Writes a panoptic map as the RGB PNG file that STEP's benchmarks expect.

    Args:
      path: The file to write. Missing folders are created.
      panoptic: HxW or HxWx1 integer ids. They may include the long ids of `Tracker.of`.
      benchmark: The benchmark whose divisor the ids use. By default the divisor is 1000.

    Example:
      >>> import tfext
      >>> tfext.step.write_panoptic_png("predictions/0002/000000.png", [[0, 13001]])
      >>> tfext.step.read_panoptic_png("predictions/0002/000000.png").tolist()
      [[0, 13001]]
    """
    path = arguments.path("path", path)
    ids = np.asarray(panoptic)
    if ids.ndim == 3 and ids.shape[2] == 1:
        ids = ids[..., 0]
    if ids.ndim != 2 or not ids.size or ids.dtype.kind not in "iu":
        raise ValueError(f"{path}: panoptic must be integer HxW, not {ids.dtype} {ids.shape}.")
    classes, instances = benchmarks.resolve(benchmark).split(ids)
    invalid_ids = ids[(classes < 0) | (classes >= PNG_CLASSES)]
    if invalid_ids.size:
        raise ValueError(f"{path}: the id {invalid_ids[0]} has no class from 0 to 255.")
    if instances.max() >= PNG_INSTANCES:
        raise ValueError(f"{path}: the instance {instances.max()} does not fit in 16 bits.")

    green, blue = np.divmod(instances, 256)
    png = io.BytesIO()
    Image.fromarray(np.dstack([classes, green, blue]).astype(np.uint8)).save(png, "PNG")
    storage.write(path, png.getvalue())


def read_frame(
    frame: Frame, benchmark: Benchmark, warn: Warn = warnings.warn
) -> tuple[image_files.Undecoded, np.ndarray | None]:
    """Reads and checks a frame's image file and its ids, which are None in an unlabelled split."""
    image = image_files.read_whole(frame.image)
    if not frame.is_labelled:
        return image, None
    if frame.map is None:
        raise ValueError(
            f"{frame.expected_map_path}: the map is missing, for the frame {frame.image.path}."
        )
    ids = read_map(frame.map, benchmark, warn)
    image_files.require_same_size(frame.map, ids.shape, frame.image, image.size)
    return image, ids


def read_map(
    entry: Entry, benchmark: Benchmark, warn: Warn | None = None, allow_long_ids: bool = False
) -> np.ndarray:
    """Reads a panoptic PNG as HxW int32 ids, and raises a ValueError if it is invalid.

    Args:
      entry: The file.
      benchmark: The valid classes and the divisor.
      warn: Called if a class that is not a thing has instances.
      allow_long_ids: Whether an instance that is not below the divisor is valid.
    """
    data = entry.read()
    with image_files.opened(entry, data) as image:
        is_colour_png = image.format == "PNG" and image.mode in ("RGB", "RGBA", "P")
        # Pillow gives a 16-bit colour PNG the same mode as an 8-bit one.
        if not is_colour_png or data[PNG_BIT_DEPTH_OFFSET] == 16:
            raise ValueError(
                f"{entry.path}: a map must be an 8-bit colour PNG, with the class in red and the "
                f"instance in green and blue. This is a {image.format} in mode {image.mode}."
            )
        classes, instances, run_lengths = _find_runs(_decode_rgba(data, image))

    if instances.max() >= benchmark.divisor and not allow_long_ids:
        raise ValueError(
            f"{entry.path}: instance id {instances.max()} does not fit below the divisor "
            f"{benchmark.divisor}. Give a Benchmark with a larger one."
        )
    _require_known_classes(entry, classes, benchmark)
    if warn is not None:
        _warn_of_stuff_with_instances(entry, classes[instances > 0], benchmark, warn)
    run_ids = join_ids(classes, instances, benchmark.divisor)
    return np.repeat(run_ids, run_lengths).reshape(image.height, image.width)


def _require_known_classes(entry: Entry, classes: np.ndarray, benchmark: Benchmark) -> None:
    num_classes = len(benchmark.class_names)
    unknown = classes[(classes >= num_classes) & (classes != benchmark.void_label)]
    if unknown.size:
        raise ValueError(
            f"{entry.path}: unknown class {unknown[0]}. The classes are 0 to {num_classes - 1}, "
            f"and {benchmark.void_label} for void."
        )


def _warn_of_stuff_with_instances(
    entry: Entry, classes_with_instances: np.ndarray, benchmark: Benchmark, warn: Warn
) -> None:
    is_allowed = np.isin(classes_with_instances, [*benchmark.things, benchmark.void_label])
    stuff = classes_with_instances[~is_allowed]
    if stuff.size:
        # It names the folder, so that the maps of one sequence all give the same warning.
        warn(
            f"{os.path.dirname(entry.path)}: in its maps, class {stuff[0]} has instance ids but is "
            f"not a thing. {LIKELY_CAUSES}"
        )


def _decode_rgba(data: bytes, image: Image.Image) -> np.ndarray:
    """Decodes with the native kernel if possible.

    Pillow is the fallback, and also raises the error for a file that the kernel cannot decode.
    """
    if library.codecs(native=True) and tf.executing_eagerly():
        decoding = Decoding(max_pixels=_NO_PIXEL_LIMIT, channels=4)
        header = codecs.inspect(data, decoding, native=True)
        pixels, ok, _ = codecs.decode(data, header, decoding, None, None, native=True)
        if ok:
            return np.asarray(pixels)
    return np.asarray(image.convert("RGBA"))


def _find_runs(rgba: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the class, instance and length of each run of one colour.

    A map has far fewer runs than pixels, so it is cheaper to check and convert the runs.
    """
    colours = rgba.view(np.uint32).ravel()
    starts = np.concatenate([[0], np.flatnonzero(colours[1:] != colours[:-1]) + 1])
    red, green, blue, _ = rgba.reshape(-1, 4)[starts].T.astype(np.int32)
    return red, 256 * green + blue, np.diff(starts, append=len(colours))
