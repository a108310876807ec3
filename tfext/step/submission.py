"""Checks the predicted maps of a split, and packs them as a zip of <sequence>/<frame>.png."""

import io
import zipfile
from collections.abc import Callable, Sequence

from PIL import Image

from tfext import storage
from tfext.common import image_files
from tfext.common.archives import Entry
from tfext.step import benchmarks, layout, maps
from tfext.step.benchmarks import Benchmark
from tfext.step.layout import Frame


def pack(
    frames: Sequence[Frame],
    folder: str,
    benchmark: Benchmark,
    output: str,
    report: Callable[[str], None],
) -> None:
    """Writes the zip if every frame has a valid prediction, and there are no others.

    Otherwise it reports every problem, writes nothing, and raises a ValueError.

    Args:
      frames: The frames of the split.
      folder: The folder of the predicted maps.
      benchmark: The valid classes.
      output: The path of the zip.
      report: Called with a message for each problem.
    """
    predictions = layout.find_maps(folder)
    frames_by_key = {(frame.sequence, int(frame.id)): frame for frame in frames}
    benchmark = benchmarks.with_png_divisor(benchmark)

    def png_or_problem(key: tuple[str, int]) -> bytes | str:
        if key not in frames_by_key:
            return f"{predictions[key].path}: the split has no such frame."
        if key not in predictions:
            return f"{folder}: it lacks {_member_name(frames_by_key[key])}."
        try:
            _check_prediction(predictions[key], frames_by_key[key], benchmark)
        except ValueError as error:
            return str(error)
        return _as_rgb_png(predictions[key].read())

    keys = sorted({*frames_by_key, *predictions})
    num_problems = 0
    with storage.staged([output]) as (staged_path,), zipfile.ZipFile(staged_path, "w") as archive:
        for key, result in zip(keys, storage.map_in_order(png_or_problem, keys)):
            if isinstance(result, bytes):
                archive.writestr(_member_name(frames_by_key[key]), result)
            else:
                report(result)
                num_problems += 1
        if num_problems:
            raise ValueError(
                f"{folder}: {num_problems:,} frames have a problem, so nothing was packed."
            )


def _check_prediction(prediction: Entry, frame: Frame, benchmark: Benchmark) -> None:
    """Raises a ValueError if the map is invalid, has instances on stuff, or has another size."""

    def raise_warning(message: str) -> None:
        raise ValueError(message)

    ids = maps.read_map(prediction, benchmark, warn=raise_warning)
    image = image_files.read_whole(frame.image)
    image_files.require_same_size(prediction, ids.shape, frame.image, image.size)


def _member_name(frame: Frame) -> str:
    return f"{frame.sequence}/{frame.id}.png"


def _as_rgb_png(png: bytes) -> bytes:
    """Converts to RGB. A PNG optimiser may have added a palette, which a scorer may not expect."""
    image = Image.open(io.BytesIO(png))
    if image.mode == "RGB":
        return png
    converted = io.BytesIO()
    image.convert("RGB").save(converted, "PNG")
    return converted.getvalue()
