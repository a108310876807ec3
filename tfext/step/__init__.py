"""STEP, the video panoptic segmentation benchmark: records, training recipes and its score."""

from tfext.step.convert import convert_dataset
from tfext.step.maps import read_panoptic_png, write_panoptic_png
from tfext.step.recipes import eval_pipeline, train_pipeline
from tfext.step.stq import STQ

__all__ = [
    "STQ",
    "convert_dataset",
    "eval_pipeline",
    "read_panoptic_png",
    "train_pipeline",
    "write_panoptic_png",
]
