"""Describes how a set of panoptic videos is labelled: KITTI-STEP, MOTChallenge-STEP or your own."""

import dataclasses
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from tfext import storage
from tfext.common import arguments
from tfext.engine.panoptic_ids import DIVISOR, VOID_CLASS
from tfext.engine.sizes import Size, check_size
from tfext.step.ids import PNG_CLASSES, PNG_INSTANCES, split_ids

# With this divisor, the ids of all 256 classes still fit in an int32.
_MAX_DIVISOR = 2**23

# Cityscapes' classes and colours. Both official benchmarks take their classes from these.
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
    """Describes a STEP dataset: its classes, which of them are tracked, and how ids are formed.

    A panoptic id is class x `divisor` + instance. The readers, pipelines, tracker and metrics all
    take a benchmark, so that they agree on this. Wherever they do, you can also pass "kitti_step",
    "motchallenge_step", or the path of a JSON file with these arguments.

    Attributes:
      name: A name for the dataset.
      class_names: The names of classes 0, 1, 2 and so on. There can be up to 256.
      things: The classes that have instances, by name or by number. They are stored as numbers.
      crop_size: The default (height, width) of the output of `train_pipeline` and `eval_pipeline`.
      void_label: The class of unlabelled pixels.
      divisor: The number that an id's class is multiplied by. The instance numbers in the ground
        truth must be below it.

    Example:
      >>> from tfext.step import Benchmark
      >>> Benchmark.of("kitti_step").things
      (11, 13)
      >>> yard = Benchmark("yard", ["ground", "robot"], things=["robot"], crop_size=(257, 513))
      >>> yard.split([0, 1007])
      (array([0, 1]), array([0, 7]))
    """

    name: str
    class_names: Sequence[str]
    things: Sequence[Any]  # Numbers or names when given, and only numbers afterwards.
    crop_size: Size
    void_label: int = VOID_CLASS
    divisor: int = DIVISOR

    def __post_init__(self) -> None:
        arguments.text("name", self.name)
        arguments.integer("void_label", self.void_label, 0, PNG_CLASSES - 1)
        arguments.integer("divisor", self.divisor, 2, _MAX_DIVISOR)
        if isinstance(self.class_names, str) or not 1 <= len(self.class_names) <= PNG_CLASSES:
            raise ValueError(
                f"class_names must be a list of 1 to {PNG_CLASSES} names, not "
                f"{arguments.short_repr(self.class_names)}."
            )
        names = tuple(arguments.text("each of class_names", name) for name in self.class_names)
        things = tuple(_class_number(thing, names) for thing in self.things)
        if self.void_label in things:
            raise ValueError(f"void_label is {self.void_label}, which is one of the things.")
        size = tuple(self.crop_size) if isinstance(self.crop_size, list) else self.crop_size

        # Tuples keep the benchmark hashable, even when its values were lists in a JSON file.
        object.__setattr__(self, "class_names", names)
        object.__setattr__(self, "things", things)
        object.__setattr__(self, "crop_size", check_size("crop_size", size))

    @staticmethod
    def of(benchmark: "BenchmarkLike") -> "Benchmark":
        """Returns an official benchmark by its name, or reads a benchmark from a JSON file.

        Args:
          benchmark: "kitti_step", "motchallenge_step", or the path of a file that holds a JSON
            object of this class's arguments. A `Benchmark` is returned unchanged.
        """
        if isinstance(benchmark, Benchmark):
            return benchmark
        is_file = isinstance(benchmark, os.PathLike) or str(benchmark).lower().endswith(".json")
        if not is_file:
            return OFFICIAL[arguments.one_of("a benchmark's name", benchmark, OFFICIAL)]
        path = arguments.path("benchmark", benchmark)
        text = storage.read_text(path)
        try:
            return Benchmark(**json.loads(text))
        except (TypeError, ValueError) as error:
            keys = ", ".join(field.name for field in dataclasses.fields(Benchmark))
            raise ValueError(f"{path}: not a JSON object of {keys}. {error}") from None

    def split(self, panoptic: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Splits panoptic ids, and returns an array of classes and an array of instance numbers.

        Args:
          panoptic: Ids of any shape. They may include the long ids of `Tracker.of`.
        """
        return split_ids(panoptic, self.divisor)

    @property
    def void_id(self) -> int:
        """The id of unlabelled pixels."""
        return self.void_label * self.divisor


# A benchmark, the name of an official one, or the path of a JSON file.
BenchmarkLike = Benchmark | str | os.PathLike[str]


def _class_number(thing: object, class_names: Sequence[str]) -> int:
    if isinstance(thing, str):
        return class_names.index(arguments.one_of("each of things", thing, class_names))
    return arguments.integer("each of things", thing, 0, len(class_names) - 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Official(Benchmark):
    """A published benchmark, with what a builder needs to download and recognise its files.

    Attributes:
      homepage: The benchmark's web page.
      official_frames: The number of frames in each split.
      archive_names: The prefixes of its archives' file names.
      images_url: Where to download the frames, or None if that needs registration.
      maps_url: Where to download the panoptic maps.
    """

    homepage: str
    official_frames: Mapping[str, int] = dataclasses.field(hash=False)
    archive_names: tuple[str, ...]
    images_url: str | None
    maps_url: str


class PanopticMetadata(TypedDict):
    """What is stored with a dataset, so that a reader can interpret its ids."""

    class_names: list[str]
    things: list[int]
    void_label: int
    divisor: int


def metadata(benchmark: Benchmark) -> PanopticMetadata:
    """Returns the benchmark's classes and id format as JSON values."""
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

# The default when the user names no benchmark. It accepts every class, and takes all but class 0
# for things, since class 0 is stuff in nearly every dataset.
UNKNOWN = Benchmark(
    name="any",
    class_names=[f"class {number}" for number in range(VOID_CLASS)],
    things=range(1, VOID_CLASS),
    crop_size=1,
)


def with_png_divisor(benchmark: Benchmark) -> Benchmark:
    """Returns a copy whose divisor is large enough for every instance that a PNG can hold."""
    return dataclasses.replace(benchmark, divisor=PNG_INSTANCES)


def resolve(benchmark: BenchmarkLike | None) -> Benchmark:
    """Returns the benchmark that an optional argument names, or `UNKNOWN` for None."""
    return UNKNOWN if benchmark is None else Benchmark.of(benchmark)
