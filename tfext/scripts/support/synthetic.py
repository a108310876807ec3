"""Draws small synthetic datasets in the real ones' layouts, for the demo, samples and tests."""

import colorsys
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import scipy.io
from PIL import Image, ImageDraw

from tfext.flowers102.photos import BACKGROUND
from tfext.step.benchmarks import KITTI, Benchmark
from tfext.step.maps import write_panoptic_png

_NUM_FLOWER_CLASSES = 102
_MAT_TEXT_BYTES = 116
_LEAF_GREEN = (50, 110, 45)
_POLLEN_YELLOW = (250, 200, 40)


def write_flowers(root: Path, counts: Sequence[int] = (6, 2, 3), side: int = 96) -> None:
    """Writes a Flowers102 folder, with segmentation images. The result is always the same.

    Args:
      root: The folder to write to.
      counts: The number of photos in the train, validation and test splits.
      side: The height of the photos. They are up to 40% wider than that.
    """
    random = np.random.default_rng(0)
    labels = np.arange(sum(counts)) * 7 % _NUM_FLOWER_CLASSES
    for folder in ("jpg", "segmim"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    for id, label in enumerate(labels, start=1):
        width = side + side * (id % 3) // 5
        photo, mask = draw_flower(int(label), (side, width), random)
        painted = np.where(mask[..., None], photo, np.array(BACKGROUND, np.uint8))
        Image.fromarray(photo).save(root / "jpg" / f"image_{id:05d}.jpg", quality=92)
        Image.fromarray(painted).save(root / "segmim" / f"segmim_{id:05d}.jpg", quality=92)

    # In the MATLAB files, ids and labels count from 1.
    train, validation, test = np.split(np.arange(1, len(labels) + 1), np.cumsum(counts)[:-1])
    _write_mat(root / "imagelabels.mat", {"labels": labels + 1})
    _write_mat(root / "setid.mat", {"trnid": train, "valid": validation, "tstid": test})


def _write_mat(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Writes a MATLAB file, without the time that SciPy puts into its header's text."""
    with path.open("wb") as file:
        scipy.io.savemat(file, arrays)
        file.seek(0)
        file.write(b"MATLAB 5.0 MAT-file".ljust(_MAT_TEXT_BYTES))


def draw_flower(
    label: int, size: tuple[int, int], random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Returns a photo of a flower, and its bool mask. The label sets its colour and petals."""
    centre = np.array(size) * random.uniform(0.42, 0.58, 2)
    y, x = np.indices(size) - centre[:, None, None]
    radius = np.hypot(y, x) / min(size)
    num_petals = 5 + label % 4
    petals = np.abs(np.cos(num_petals / 2 * np.arctan2(y, x) + random.uniform(0, math.pi)))
    mask = radius < 0.2 + 0.2 * petals

    hue = label * 0.137 % 1
    colour = 255 * np.array(colorsys.hsv_to_rgb(hue, 0.75, 1))
    photo = np.where(mask[..., None], colour * (0.6 + radius[..., None]), _LEAF_GREEN)
    photo[radius < 0.07] = _POLLEN_YELLOW
    return _add_noise(photo, random), mask


def write_step(
    root: Path,
    sequences: Mapping[str, Sequence[str]],
    frames: int = 3,
    size: tuple[int, int] = (48, 96),
    benchmark: Benchmark = KITTI,
) -> None:
    """Writes a STEP tree of street videos. The result is always the same.

    Args:
      root: The folder to write to.
      sequences: The names of each split's sequences, which must be numbers. "test" gets no maps.
      frames: The number of frames in each sequence.
      size: The (height, width) of the frames.
      benchmark: The classes and divisor of the maps. Objects of other classes are left out.
    """
    random = np.random.default_rng(0)
    for split, names in sequences.items():
        for name in names:
            (root / "images" / split / name).mkdir(parents=True, exist_ok=True)
            start_time = 3 * int(name)  # So that the sequences differ.
            for frame in range(frames):
                image, ids = _draw_street(start_time + frame, size, benchmark)
                path = Path(split, name, f"{frame:06d}.png")
                Image.fromarray(_add_noise(image, random)).save(root / "images" / path)
                if split != "test":
                    write_panoptic_png(root / "panoptic_maps" / path, ids, benchmark)


def _draw_street(
    time: int, size: tuple[int, int], benchmark: Benchmark
) -> tuple[np.ndarray, np.ndarray]:
    """Returns a frame and its panoptic ids. Two people and three cars move as `time` passes."""
    height, width = size
    image = Image.new("RGB", (width, height))
    ids = Image.new("I", (width, height))

    def box(class_name: str, instance: int, corners: Sequence[float], colour: str) -> None:
        """Draws (left, top, right, bottom), given as fractions of the frame."""
        if class_name not in benchmark.class_names:
            return
        sides = (width, height, width, height)
        pixels = [round(fraction * side) for fraction, side in zip(corners, sides)]
        id = benchmark.class_names.index(class_name) * benchmark.divisor + instance
        ImageDraw.Draw(image).rectangle(pixels, colour)
        ImageDraw.Draw(ids).rectangle(pixels, id)

    box("sky", 0, (0, 0, 1, 0.5), "lightskyblue")
    box("sidewalk", 0, (0, 0.5, 1, 1), "silver")
    box("road", 0, (0, 0.65, 1, 1), "dimgray")
    for block in range(5):
        box("building", 0, (block / 5, 0.1 + block * 7 % 5 / 20, block / 5 + 0.13, 0.5), "tan")
        box("vegetation", 0, (block / 5 + 0.14, 0.32, block / 5 + 0.19, 0.52), "forestgreen")
    for track, colour in enumerate(["navy", "darkorange"], start=1):
        x = (0.4 * track + 0.012 * time) % 1
        box("person", track, (x, 0.4, x + 0.025, 0.62), colour)
    for track, colour in enumerate(["firebrick", "white", "teal"], start=1):
        direction = (-1) ** track
        x = (0.3 * track + 0.03 * time * direction) % 1
        y = 0.54 + 0.08 * track
        box("car", track, (x - 0.05, y, x + 0.05, y + 0.1), colour)
        box("car", track, (x - 0.09, y + 0.07, x + 0.09, y + 0.17), colour)
    return np.asarray(image), np.asarray(ids)


def _add_noise(image: np.ndarray, random: np.random.Generator) -> np.ndarray:
    return np.clip(image + random.normal(0, 4, image.shape), 0, 255).astype(np.uint8)
