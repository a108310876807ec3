"""Checks that predicted panoptic maps match a split's frames, and packs them for the benchmark.

The predictions are PNG files at `<sequence>/<frame>.png`, and have the same paths in the archive.

Example:
  tfext submission --root=kitti --predictions=predictions --output=submission.zip
"""

import tempfile
import warnings

from absl import flags

from tfext.scripts.support.command import Command, format_count
from tfext.scripts.support.dataset import BENCHMARK_HELP

COMMAND = Command("submission", __doc__)
_ROOT = flags.DEFINE_string(
    "root",
    None,
    "A STEP tree, or a folder with the official archives.",
    COMMAND.flags,
    required=True,
)
_PREDICTIONS = flags.DEFINE_string(
    "predictions", None, "The folder of the predicted maps.", COMMAND.flags, required=True
)
_SPLIT = flags.DEFINE_string("split", "test", "The split that was predicted.", COMMAND.flags)
_BENCHMARK = flags.DEFINE_string("benchmark", "kitti_step", BENCHMARK_HELP, COMMAND.flags)
_OUTPUT = flags.DEFINE_string("output", "submission.zip", "The archive to write.", COMMAND.flags)


@COMMAND.main
def main() -> None:
    from tfext import storage
    from tfext.step import benchmarks, layout, submission

    benchmark = benchmarks.Benchmark.of(_BENCHMARK.value)
    split = layout.canonical_split(_SPLIT.value)
    root = storage.as_path(_ROOT.value)
    predictions = storage.as_path(_PREDICTIONS.value)
    output = storage.as_path(_OUTPUT.value)
    with tempfile.TemporaryDirectory() as scratch:
        splits = layout.require_frames(root, scratch, benchmark).splits
        if split not in splits:
            raise ValueError(
                f"{root}: it has no split {split!r}; its splits are: {', '.join(splits)}."
            )
        frames = splits[split]
        submission.pack(frames, predictions, benchmark, output, report=print)

    if isinstance(benchmark, benchmarks.Official):
        expected = benchmark.official_frames.get(split)
        if expected is not None and expected != len(frames):
            warnings.warn(f"the official {split} split has {expected:,} frames.", stacklevel=1)
    sequences = {frame.sequence for frame in frames}
    counts = format_count(len(frames), "frames"), format_count(len(sequences), "sequences")
    print(f"{output}: {' of '.join(counts)}")


if __name__ == "__main__":
    COMMAND.run()
