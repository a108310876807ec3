"""Checks a split's predictions, and packs them as its true maps are laid out."""

import io
import zipfile
from collections.abc import Callable, Sequence
from typing import Any

from PIL import Image

from tfext import storage
from tfext.common import image_files
from tfext.step import benchmarks, layout, maps


def pack(
    frames: Sequence[layout.Frame],
    folder: str,
    benchmark: benchmarks.Benchmark,
    output: str,
    report: Callable[[str], Any],
) -> None:
    """It reports every problem, and then raises and writes nothing."""
    predictions, wide = layout.maps_in(folder), benchmarks.widened(benchmark)
    wanted = {(frame.sequence, int(frame.id)): frame for frame in frames}

    def refuse(doubt: str) -> None:
        raise ValueError(doubt)

    def checked(key: tuple[str, int]) -> bytes | str:
        """An RGB PNG, or the problem."""
        frame, entry = wanted.get(key), predictions.get(key)
        if frame is None or entry is None:
            return (
                f"{entry.path}: the split has no such frame."
                if entry
                else f"{folder}: it lacks {_name(wanted[key])}."
            )
        try:
            size, its_size = (
                maps.read_map(entry, wide, refuse).shape,
                image_files.read_whole(frame.image).size,
            )
            image_files.require_same_size(entry, size, frame.image, its_size)
        except ValueError as error:
            return str(error)
        return _as_rgb(entry.read())

    keys, problems = sorted({*wanted, *predictions}), 0
    with storage.staged([output]) as (draft,), zipfile.ZipFile(draft, "w") as archive:
        for key, result in zip(keys, storage.map_in_order(checked, keys)):
            if isinstance(result, bytes):
                archive.writestr(_name(wanted[key]), result)
            else:
                report(result)
                problems += 1
        if problems:
            raise ValueError(
                f"{folder}: {problems:,} frames have a problem, so nothing was packed."
            )


def _name(frame: layout.Frame) -> str:
    return f"{frame.sequence}/{frame.id}.png"


def _as_rgb(png: bytes) -> bytes:
    """An optimiser may have given it a palette, which a scorer need not expect."""
    if (image := Image.open(io.BytesIO(png))).mode == "RGB":
        return png
    image.convert("RGB").save(plain := io.BytesIO(), "PNG")
    return plain.getvalue()
