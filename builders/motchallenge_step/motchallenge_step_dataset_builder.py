"""The TFDS builder of MOTChallenge-STEP."""

from typing import ClassVar

from tfext.step import benchmarks, builder


class MotchallengeStep(builder.Builder):
    """Builds MOTChallenge-STEP: street videos with 7 classes, of which people are tracked.

    The configs are `frames` and `two_frames`. There is no official validation split, but the
    configs whose names add `_deeplab2` or `_halves` hold one out of the training split.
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
