"""The TFDS builder of KITTI-STEP."""

from typing import ClassVar

from tfext.step import benchmarks, builder


class KittiStep(builder.Builder):
    """Builds KITTI-STEP: driving videos with 19 classes, of which people and cars are tracked.

    The frames need registration, so you must download them to `manual_dir` yourself. The configs
    are `frames` and `two_frames`.
    """

    BENCHMARK = benchmarks.KITTI
    RELEASE_NOTES: ClassVar = {"1.0.0": "Initial release."}
    MANUAL_DOWNLOAD_INSTRUCTIONS = """
    Register at https://www.cvlibs.net/datasets/kitti/eval_tracking.php, download the left colour
    images (data_tracking_image_2.zip, 15.8 GB), and put the zip in manual_dir as it is. The maps
    are downloaded, unless kitti-step.tar.gz is there too. The unpacked archives serve as well, and
    so does a tree of images/<split>/<sequence>/ and panoptic_maps/<split>/<sequence>/.
    """
