"""What a set of panoptic videos is labelled with: KITTI-STEP's, MOTChallenge-STEP's or yours."""

import dataclasses
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfext import storage
from tfext.common import arguments
from tfext.ops.geometry import sides
from tfext.ops.panoptic import DIVISOR, VOID_CLASS
from tfext.step import ids

# Cityscapes' classes and colours, which both benchmarks take theirs from.
COLOURS = {
    "road": (128, 64, 128),
    "sidewalk": (244, 35, 232),
    "building": (70, 70, 70),
    "wall": (102, 102, 156),
    "fence": (190, 153, 153),
    "pole": (153, 153, 153),
    "traffic light": (250, 170, 30),
    "traffic sign": (220, 220, 0),
    "vegetation": (107, 142, 35),
    "terrain": (152, 251, 152),
    "sky": (70, 130, 180),
    "person": (220, 20, 60),
    "rider": (255, 0, 0),
    "car": (0, 0, 142),
    "truck": (0, 0, 70),
    "bus": (0, 60, 100),
    "train": (0, 80, 100),
    "motorcycle": (0, 0, 230),
    "bicycle": (119, 11, 32),
}


@dataclasses.dataclass(frozen=True)
class Benchmark:
    """Classes, and how ids are made of them: class x `divisor` + instance.

    Attributes:
      things: The classes whose instances are tracked, by number or name.
      crop_size: The (height, width) of the recipes' outputs.
      void_label: The class of unlabelled pixels.
    """

    name: str
    class_names: Sequence[str]
    things: Sequence[Any]
    crop_size: Any
    void_label: int = VOID_CLASS
    divisor: int = DIVISOR

    def __post_init__(self) -> None:
        arguments.text("name", self.name)
        arguments.integer("void_label", self.void_label, 0, 255)
        arguments.integer("divisor", self.divisor, 2, 2**23)
        if isinstance(self.class_names, str) or not 1 <= len(self.class_names) <= 256:
            shown = arguments.short_repr(self.class_names)
            raise ValueError(f"class_names must be a list of 1 to 256 names, not {shown}.")
        names = tuple(arguments.text("each of class_names", name) for name in self.class_names)

        def number(thing: Any) -> int:
            if isinstance(thing, str):
                return names.index(arguments.one_of("each of things", thing, names))
            return arguments.integer("each of things", thing, 0, len(names) - 1)

        size = tuple(self.crop_size) if isinstance(self.crop_size, list) else self.crop_size
        things = tuple(map(number, self.things))
        if self.void_label in things:
            raise ValueError(f"void_label is {self.void_label}, which is one of the things.")
        vars(self).update(class_names=names, things=things, crop_size=sides("crop_size", size))

    @staticmethod
    def of(benchmark: Any) -> "Benchmark":
        """From "kitti_step", "motchallenge_step", or a JSON file of this class's arguments."""
        if isinstance(benchmark, Benchmark):
            return benchmark
        if not isinstance(benchmark, os.PathLike) and not str(benchmark).lower().endswith(".json"):
            return OFFICIAL[arguments.one_of("a benchmark's name", benchmark, OFFICIAL)]
        path = arguments.path("benchmark", benchmark)
        text = storage.read_text(path)
        try:
            return Benchmark(**json.loads(text))
        except (TypeError, ValueError) as error:
            keys = ", ".join(field.name for field in dataclasses.fields(Benchmark))
            raise ValueError(f"{path}: not a JSON object of {keys}. {error}") from None

    def split(self, panoptic: Any) -> tuple[np.ndarray, np.ndarray]:
        """The class and the instance of each id, also of a tracker's long ones."""
        return ids.split(panoptic, self.divisor)

    @property
    def void_id(self) -> int:
        return self.void_label * self.divisor


@dataclasses.dataclass(frozen=True, kw_only=True)
class Official(Benchmark):
    homepage: str
    official_frames: Mapping[str, int] = dataclasses.field(hash=False)
    archive_names: tuple[str, ...]  # How the names of its downloads start.
    images_url: str | None  # None where it takes registration.
    maps_url: str


def metadata(benchmark: Benchmark) -> dict[str, Any]:
    return {
        "class_names": list(benchmark.class_names),
        "things": list(benchmark.things),
        "void_label": benchmark.void_label,
        "divisor": benchmark.divisor,
    }


KITTI = Official(
    name="kitti_step",
    homepage="https://www.cvlibs.net/datasets/kitti/eval_step.php",
    class_names=tuple(COLOURS),
    things=(11, 13),
    crop_size=(385, 1249),
    official_frames={"train": 5027, "val": 2981, "test": 11095},
    archive_names=("data_tracking_image_2", "kitti-step"),
    images_url=None,
    maps_url="https://storage.googleapis.com/gresearch/tf-deeplab/data/kitti-step.tar.gz",
)
MOTCHALLENGE = Official(
    name="motchallenge_step",
    homepage="https://motchallenge.net/data/STEP-ICCV21/",
    class_names=("sidewalk", "building", "vegetation", "sky", "person", "rider", "bicycle"),
    things=(4,),
    crop_size=(1089, 1921),
    official_frames={"train": 1125, "test": 950},
    archive_names=("MOTS", "step_images", "motchallenge-step"),
    images_url="https://motchallenge.net/data/MOTS.zip",
    maps_url="https://motchallenge.net/data/motchallenge-step.tar.gz",
)
OFFICIAL = {benchmark.name: benchmark for benchmark in (KITTI, MOTCHALLENGE)}
# Where none is named, any class will do. Class 0 is stuff nearly everywhere.
UNKNOWN = Benchmark("any", [f"class {n}" for n in range(VOID_CLASS)], range(1, VOID_CLASS), 1)


def widened(benchmark: Benchmark) -> Benchmark:
    """With a divisor that holds any instance which a PNG can."""
    return dataclasses.replace(benchmark, divisor=ids.PNG_INSTANCES)


def or_unknown(benchmark: Any) -> Benchmark:
    return UNKNOWN if benchmark is None else Benchmark.of(benchmark)
