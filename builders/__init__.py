"""Importing this registers `flowers102`, `kitti_step` and `motchallenge_step` with TFDS."""

from .flowers102.flowers102_dataset_builder import Flowers102
from .kitti_step.kitti_step_dataset_builder import KittiStep
from .motchallenge_step.motchallenge_step_dataset_builder import MotchallengeStep

__all__ = ["Flowers102", "KittiStep", "MotchallengeStep"]
