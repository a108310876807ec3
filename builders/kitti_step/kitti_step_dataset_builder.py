"""KITTI-STEP."""

from typing import ClassVar

import tensorflow_datasets as tfds

from tfext.step import benchmarks, builder


class KittiStep(builder.StepBuilder):
    BENCHMARK = benchmarks.KITTI
    VERSION = tfds.core.Version("1.0.0")
    RELEASE_NOTES: ClassVar = {"1.0.0": "Initial release."}
    BUILDER_CONFIGS = builder.configs()
    MANUAL_DOWNLOAD_INSTRUCTIONS = """
    Register at https://www.cvlibs.net/datasets/kitti/eval_tracking.php, download the left colour
    images (data_tracking_image_2.zip, 15.8 GB), and put the zip in manual_dir as it is. The maps
    are downloaded, unless kitti-step.tar.gz is there too. The unpacked archives serve as well, and
    so does a tree of images/<split>/<sequence>/ and panoptic_maps/<split>/<sequence>/.
    """
