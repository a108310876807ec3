"""Converts the train, val and test splits of STEP data to DeepLab2's TFRecord files.

Example:
    tfext build_step_data --step_root=kitti --output_dir=converted --use_two_frames
"""

from absl import flags

from tfext.scripts.support.command import Command
from tfext.scripts.support.dataset import BENCHMARK_HELP

COMMAND = Command("build_step_data", __doc__)
_ROOT = flags.DEFINE_string(
    "step_root", None, "A STEP tree, or the official downloads.", COMMAND.flags, required=True
)
_OUTPUT = flags.DEFINE_string(
    "output_dir", None, "The folder to write to.", COMMAND.flags, required=True
)
_TWO_FRAMES = flags.DEFINE_bool(
    "use_two_frames", False, "Also store the previous frame in each record.", COMMAND.flags
)
_VALIDATION = flags.DEFINE_enum(
    "validation",
    None,
    ["deeplab2", "halves"],
    "How to hold out a val split, which MOTChallenge lacks.",
    COMMAND.flags,
)
_BENCHMARK = flags.DEFINE_string("benchmark", None, BENCHMARK_HELP, COMMAND.flags)


@COMMAND.main
def main() -> None:
    from tfext.step.convert import convert_splits

    paths_by_split = convert_splits(
        _ROOT.value,
        ("train", "val", "test"),
        _OUTPUT.value,
        two_frames=_TWO_FRAMES.value,
        validation=_VALIDATION.value,
        benchmark=_BENCHMARK.value,
    )
    if not any(paths_by_split.values()):
        raise ValueError(f"{_ROOT.value}: it has frames, but none in train, val or test.")
    for split, paths in paths_by_split.items():
        if paths:
            print(f"{split}: {len(paths)} files in {_OUTPUT.value}")
        else:
            print(f"{split}: no frames")


if __name__ == "__main__":
    COMMAND.run()
