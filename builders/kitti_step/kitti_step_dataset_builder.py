"""The TFDS builder of KITTI-STEP."""

from typing import ClassVar

from tfext.step import benchmarks, builder


class KittiStep(builder.Builder):
    """Builds `kitti_step`: driving videos with 19 classes, of which people and cars are tracked.

    The images require registration, so download data_tracking_image_2.zip to `manual_dir` yourself.
    The builder downloads the maps, kitti-step.tar.gz, unless they are there too. The splits are
    `train`, `validation` and `test`, as far as the input has them.

    Args:
      data_dir: The folder where TFDS keeps datasets.
      config: "frames", the default, or "two_frames".

    **Features.** "frames" has `image`, `panoptic`, `has_panoptic`, `sequence_id` and `frame_id`,
    stored in the order of sequence and frame. The two ids are strings, as in the file's path.
    `panoptic` is an HxWx1 int32 map of class x 1000 + instance, with 255000 for void. In the test
    split it is all void, and `has_panoptic` is false. `info.metadata` has `class_names`, `things`,
    `void_label` and `divisor`.

    **Two frames.** "two_frames" adds `prev_image` and `prev_panoptic` from the frame before. At the
    start of a sequence and after a gap, they repeat the frame itself.

    **A STEP tree as input.** `manual_dir` may instead hold `images/<split>/<sequence>/<frame>.png`
    (or .jpg) and `panoptic_maps/<split>/<sequence>/<frame>.png`, with the splits train, val and
    test. Image archives are then ignored. Frame names are numbers, with or without leading zeros. A
    map is an RGB, RGBA or palette PNG, where red is the class and 256 x green + blue is the
    instance. To keep both benchmarks' trees in one `manual_dir`, put them in folders whose names
    start with "kitti" and "mot".

    **Archives and stale builds.** The rules are the same as for `Flowers102`.

    **Apache Beam.** The builder runs in one process, with bounded memory. If you pass
    `--beam_pipeline_options` to `tfds build`, it runs on Beam, and stores the same examples in the
    same order. Beam's workers need tfext, and access to `manual_dir` and `data_dir`. For two local
    processes, the options are
    `runner=FnApiRunner,direct_num_workers=2,direct_running_mode=multi_processing`.
    """

    BENCHMARK = benchmarks.KITTI
    RELEASE_NOTES: ClassVar = {"1.0.0": "Initial release."}
    MANUAL_DOWNLOAD_INSTRUCTIONS = """
    Register at https://www.cvlibs.net/datasets/kitti/eval_tracking.php, download the left colour
    images (data_tracking_image_2.zip, 15.8 GB), and put the zip in manual_dir as it is. The maps
    are downloaded, unless kitti-step.tar.gz is there too. The unpacked archives serve as well, and
    so does a tree of images/<split>/<sequence>/ and panoptic_maps/<split>/<sequence>/.
    """
