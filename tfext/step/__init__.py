"""STEP, video panoptic segmentation: from frames and training targets to tracks and scores.

In STEP every pixel of a video has a class. Pixels of some classes, the "things", also have an
instance number, which an object keeps from frame to frame. The other classes are "stuff". A thing's
pixels with instance 0 are a "crowd", and unlabelled pixels are "void". A panoptic map holds one id
for each pixel: class x divisor + instance. Results match those of DeepLab2, the reference code.

The files, in the order that data passes through them:

    benchmarks.py   a dataset's classes, things and divisor; KITTI-STEP and MOTChallenge-STEP
    ids.py          how a class and an instance are packed into an id
    layout.py       finds the frames and maps in folders and in the official archives
    maps.py         reads and writes panoptic maps as PNG files
    tree.py         a source that reads a folder of frames in place
    builder.py      builds a TFDS dataset from the frames
    convert.py      writes the frames as DeepLab2's TFRecord files
    recipes.py      the training and evaluation pipelines
    merging.py      turns a model's outputs into one frame's ids
    tracking.py     links instances across frames
    metric.py       the base of the two metrics, stq.py and pq.py
    submission.py   checks predictions and packs them for a benchmark's server
"""

from typing import TYPE_CHECKING

from tfext.step.benchmarks import Benchmark
from tfext.step.convert import convert_dataset
from tfext.step.maps import read_panoptic_png, write_panoptic_png
from tfext.step.merging import merge_panoptic
from tfext.step.pq import PQ
from tfext.step.recipes import eval_pipeline, train_pipeline
from tfext.step.stq import STQ
from tfext.step.tracking import Tracker
from tfext.step.tree import Tree

if TYPE_CHECKING:
    from tfext.step.builder import Builder

__all__ = [
    "PQ",
    "STQ",
    "Benchmark",
    "Builder",
    "Tracker",
    "Tree",
    "convert_dataset",
    "eval_pipeline",
    "merge_panoptic",
    "read_panoptic_png",
    "train_pipeline",
    "write_panoptic_png",
]


def __getattr__(name: str) -> "type[Builder]":
    """Imports `Builder` on first use, because it needs TFDS, which takes a second to import."""
    if name != "Builder":
        raise AttributeError(f"module 'tfext.step' has no attribute {name!r}")
    from tfext.step.builder import Builder

    return Builder
