"""The TFDS builder of MOTChallenge-STEP."""

from typing import ClassVar

from tfext.step import benchmarks, builder


class MotchallengeStep(builder.Builder):
    """Builds `motchallenge_step`: street videos with 7 classes, of which people are tracked.

    The builder downloads MOTS.zip and motchallenge-step.tar.gz, unless they are in `manual_dir`.
    You may put step_images.zip there in place of MOTS.zip. The features and all other rules are the
    same as for `KittiStep`.

    Args:
      data_dir: The folder where TFDS keeps datasets.
      config: "frames", the default, or "two_frames". Either may have one of the suffixes below.

    **Validation.** The dataset has no official validation split. A suffix on the config, as in
    "frames_halves", holds one out of the training split:

    - `_deeplab2` holds out the sequence 0002, as DeepLab2 does. Neither of the two sequences has
      every class.
    - `_halves` holds out the second half of each sequence.
    """

    BENCHMARK = benchmarks.MOTCHALLENGE
    RELEASE_NOTES: ClassVar = {"1.0.0": "Initial release."}
    BUILDER_CONFIGS = (
        builder.make_configs()
        + builder.make_configs("deeplab2", " The sequence 0002 is for validation, as in DeepLab2.")
        + builder.make_configs("halves", " The second half of each sequence is for validation.")
    )
    MANUAL_DOWNLOAD_INSTRUCTIONS = """
    Optional: what manual_dir lacks is downloaded. It may hold MOTS.zip or step_images.zip, and
    motchallenge-step.tar.gz, from https://motchallenge.net/data/STEP-ICCV21/, packed or unpacked;
    or a tree of images/<split>/<sequence>/ and panoptic_maps/<split>/<sequence>/.
    """
