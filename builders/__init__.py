"""TFDS builders. Importing this registers `flowers102`, `kitti_step` and `motchallenge_step`.

Each dataset has a folder in the form that `tfds build FOLDER` expects: the builder, and the
description, citation and tags that TFDS reads. The code that finds and reads a dataset's files is
in tfext/flowers102/ and tfext/step/, where tfext's own sources use it too.
"""

from .flowers102.flowers102_dataset_builder import Flowers102
from .kitti_step.kitti_step_dataset_builder import KittiStep
from .motchallenge_step.motchallenge_step_dataset_builder import MotchallengeStep

__all__ = ["Flowers102", "KittiStep", "MotchallengeStep"]
