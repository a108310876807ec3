"""Converts the train, val and test splits of STEP data to DeepLab2's TFRecord files."""

from absl import flags

from tfext.scripts.support.command import Command
from tfext.scripts.support.dataset import BENCHMARK_HELP

COMMAND = Command("build_step_data", __doc__)
_ROOT = flags.DEFINE_string(
    "step_root", None, "A STEP tree, or the official downloads.", COMMAND.flags, required=True
)
_OUTPUT = flags.DEFINE_string("output_dir", None, "Where to write.", COMMAND.flags, required=True)
_TWO_FRAMES = flags.DEFINE_bool(
    "use_two_frames", False, "Add each frame's previous one.", COMMAND.flags
)
_VALIDATION = flags.DEFINE_enum(
    "validation",
    None,
    ["deeplab2", "halves"],
    "How to make MOTChallenge a val split.",
    COMMAND.flags,
)
_BENCHMARK = flags.DEFINE_string("benchmark", None, BENCHMARK_HELP, COMMAND.flags)


@COMMAND.main
def main() -> None:
    from tfext.step.convert import convert_splits

    splits = ("train", "val", "test")
    written = convert_splits(
        _ROOT.value, splits, _OUTPUT.value, _TWO_FRAMES.value, _VALIDATION.value, _BENCHMARK.value
    )
    if not any(written.values()):
        raise ValueError(f"{_ROOT.value}: it has frames, but none in train, val or test.")
    for split, paths in written.items():
        print(f"{split}: {len(paths)} files in {_OUTPUT.value}" if paths else f"{split}: no frames")


if __name__ == "__main__":
    COMMAND.run()
