"""Draws small synthetic datasets in the real ones' layouts, for the demo and the tests."""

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


def write_flowers(root: Path, counts: Sequence[int] = (6, 2, 3), side: int = 96) -> None:
    """A Flowers102 folder with so many photos in train, validation and test."""
    random = np.random.default_rng(0)
    labels = np.arange(sum(counts)) * 7 % 102
    for folder in ("jpg", "segmim"):
        (root / folder).mkdir(parents=True, exist_ok=True)
    for id, label in enumerate(labels, start=1):
        photo, mask = flower(int(label), (side, side + side * (id % 3) // 5), random)
        painted = np.where(mask[..., None], photo, np.array(BACKGROUND, np.uint8))
        Image.fromarray(photo).save(root / "jpg" / f"image_{id:05d}.jpg", quality=92)
        Image.fromarray(painted).save(root / "segmim" / f"segmim_{id:05d}.jpg", quality=92)
    ids = np.split(np.arange(1, len(labels) + 1), np.cumsum(counts)[:-1])
    scipy.io.savemat(root / "imagelabels.mat", {"labels": labels + 1})
    scipy.io.savemat(root / "setid.mat", dict(zip(["trnid", "valid", "tstid"], ids)))


def flower(
    label: int, size: tuple[int, int], random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A photo whose colour and petals follow from its label, and its bool mask."""
    centre = np.array(size) * random.uniform(0.42, 0.58, 2)
    y, x = np.indices(size) - centre[:, None, None]
    radius = np.hypot(y, x) / min(size)
    petals = np.abs(np.cos((5 + label % 4) / 2 * np.arctan2(y, x) + random.uniform(0, math.pi)))
    mask = radius < 0.2 + 0.2 * petals
    colour = 255 * np.array(colorsys.hsv_to_rgb(label * 0.137 % 1, 0.75, 1))
    photo = np.where(mask[..., None], colour * (0.6 + radius[..., None]), (50, 110, 45))
    photo[radius < 0.07] = 250, 200, 40
    return _grainy(photo, random), mask


def write_step(
    root: Path,
    sequences: Mapping[str, Sequence[str]],
    frames: int = 3,
    size: tuple[int, int] = (48, 96),
    benchmark: Benchmark = KITTI,
) -> None:
    """A STEP tree of street videos, with the named sequences in each split."""
    random = np.random.default_rng(0)
    for split, names in sequences.items():
        for name in names:
            (root / "images" / split / name).mkdir(parents=True, exist_ok=True)
            for frame in range(frames):
                image, ids = _street(frame + 3 * int(name), size, benchmark)
                path = Path(split, name, f"{frame:06d}.png")
                Image.fromarray(_grainy(image, random)).save(root / "images" / path)
                if split != "test":
                    write_panoptic_png(root / "panoptic_maps" / path, ids, benchmark)


def _street(
    time: int, size: tuple[int, int], benchmark: Benchmark
) -> tuple[np.ndarray, np.ndarray]:
    height, width = size
    image, ids = Image.new("RGB", (width, height)), Image.new("I", (width, height))

    def box(name: str, instance: int, corners: Sequence[float], colour: str) -> None:
        if name in benchmark.class_names:
            pixels = [round(value * side) for value, side in zip(corners, [width, height] * 2)]
            ImageDraw.Draw(image).rectangle(pixels, colour)
            ImageDraw.Draw(ids).rectangle(
                pixels, benchmark.class_names.index(name) * benchmark.divisor + instance
            )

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
        x, y = (0.3 * track + 0.03 * time * (-1) ** track) % 1, 0.54 + 0.08 * track
        box("car", track, (x - 0.05, y, x + 0.05, y + 0.1), colour)
        box("car", track, (x - 0.09, y + 0.07, x + 0.09, y + 0.17), colour)
    return np.asarray(image), np.asarray(ids)


def _grainy(image: np.ndarray, random: np.random.Generator) -> np.ndarray:
    return np.clip(image + random.normal(0, 4, image.shape), 0, 255).astype(np.uint8)
