"""STEP, video panoptic segmentation: from frames and targets to tracks and scores."""

from typing import Any

from tfext.step.benchmarks import Benchmark
from tfext.step.convert import convert_dataset
from tfext.step.maps import read_panoptic_png, write_panoptic_png
from tfext.step.merging import merge_panoptic
from tfext.step.pq import PQ
from tfext.step.recipes import eval_pipeline, train_pipeline
from tfext.step.stq import STQ
from tfext.step.tracking import Tracker
from tfext.step.tree import Tree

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


def __getattr__(name: str) -> Any:
    if name != "Builder":
        raise AttributeError(f"module 'tfext.step' has no attribute {name!r}")
    from tfext.step.builder import Builder  # TFDS takes a second to import.

    return Builder
