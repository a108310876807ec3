"""The constants of KITTI-STEP and MOTChallenge-STEP."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from tfext.common import arguments
from tfext.ops.panoptic import DIVISOR, VOID_CLASS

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
    name: str
    homepage: str
    class_names: tuple[str, ...]
    things: tuple[int, ...]
    crop_size: tuple[int, int]
    official_frames: Mapping[str, int]
    archive_names: tuple[str, ...]  # How the names of its downloads start.
    images_url: str | None  # None where it takes registration.
    maps_url: str

    def metadata(self) -> dict[str, Any]:
        return {
            "class_names": list(self.class_names),
            "things": list(self.things),
            "void_label": VOID_CLASS,
            "divisor": DIVISOR,
        }


KITTI = Benchmark(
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
MOTCHALLENGE = Benchmark(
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
BENCHMARKS = {benchmark.name: benchmark for benchmark in (KITTI, MOTCHALLENGE)}


def named(name: str) -> Benchmark:
    return BENCHMARKS[arguments.one_of("name", name, BENCHMARKS)]
