"""Draws examples with their labels, masks, boxes, keypoints, tracks and training targets.

A bad example is drawn as a red tile. The command fails only if all the examples are bad.

Example:
  tfext show photos/ --preprocess="decode|inception_crop(224)|randaug(2, 10)" --output=sheet.png
"""

from __future__ import annotations

import dataclasses
import warnings
from typing import TYPE_CHECKING

from absl import flags

from tfext.scripts.support.command import Command
from tfext.scripts.support.dataset import DATASET_HELP, DatasetFlags

if TYPE_CHECKING:
    from tfext.inspection.showing import Sample

COMMAND = Command(
    "show",
    f"{__doc__}{DATASET_HELP}It may also be a folder of panoptic maps, or videos.\n",
    "DATASET",
)
_DATASET = DatasetFlags(COMMAND.flags, __name__)
_OUTPUT = flags.DEFINE_string(
    "output", "sheet.png", "The image to write. A .gif is an animation.", COMMAND.flags
)
_NUM_EXAMPLES = flags.DEFINE_integer(
    "num_examples", 12, "How many examples to draw.", 1, 2000, COMMAND.flags
)
_SHUFFLE = flags.DEFINE_bool(
    "shuffle", False, "Draw random examples instead of the first ones.", COMMAND.flags
)
_SEED = flags.DEFINE_integer(
    "seed", 0, "The seed of the shuffle and of random ops.", flag_values=COMMAND.flags
)
_WIDTH = flags.DEFINE_integer(
    "width", 1200, "The output's width in pixels.", 100, 8000, COMMAND.flags
)
_COLUMNS = flags.DEFINE_integer("columns", None, "How many tiles a row has.", 1, 100, COMMAND.flags)
_SEQUENCE = flags.DEFINE_string("sequence", None, "Draw only this sequence_id.", COMMAND.flags)
_CLIP = flags.DEFINE_integer("clip", None, "Draw clips of this many frames.", 1, 100, COMMAND.flags)
_PREDICTIONS = flags.DEFINE_string(
    "predictions",
    None,
    "A folder of predicted <sequence>/<frame>.png maps, to draw beside the ground truth.",
    COMMAND.flags,
)


@COMMAND.main
def main(dataset: str) -> None:
    from tfext.inspection import sheet

    sample = _take_sample(dataset)
    problems = sample.problems
    if problems and len(problems) == len(sample.examples):  # The pipeline is the likely cause.
        raise ValueError(str(problems[0]))
    for problem in problems:
        warnings.warn(str(problem), stacklevel=1)
    if _OUTPUT.value.lower().endswith(".gif"):
        images = sheet.animate(sample.tiles(), _WIDTH.value)
    else:
        images = [sheet.draw_examples(sample.tiles(), _WIDTH.value, _COLUMNS.value)]
    sheet.save(images, _OUTPUT.value)
    print(f"Drew {len(sample.examples)} examples in {_OUTPUT.value}")


def _take_sample(dataset: str) -> Sample:
    import tfext
    from tfext.inspection import predictions, showing
    from tfext.step import benchmarks

    benchmark_name = _DATASET.hints.parse().benchmark
    benchmark = benchmarks.Benchmark.of(benchmark_name or benchmarks.KITTI)
    if predictions.is_map_folder(dataset, benchmark):
        return predictions.sample_maps(dataset, benchmark, _NUM_EXAMPLES.value, _SEQUENCE.value)

    source = _DATASET.open(dataset, _CLIP.value, showing.DEFAULT_CLIP_LENGTH)
    if _SEQUENCE.value is not None:
        source = source[source.column("sequence_id") == _SEQUENCE.value.encode()]
    if _CLIP.value and not isinstance(source, tfext.Videos):
        source = tfext.Clips(source, _CLIP.value, shift=_CLIP.value)
    sample = showing.take_sample(
        source, _DATASET.preprocess.value, _NUM_EXAMPLES.value, _SHUFFLE.value, _SEED.value
    )
    if benchmark_name:
        panoptic = {**sample.painter.panoptic, **benchmarks.metadata(benchmark)}
        painter = dataclasses.replace(sample.painter, panoptic=panoptic)
        sample = dataclasses.replace(sample, painter=painter)
    if _PREDICTIONS.value:
        predicted_benchmark = benchmarks.resolve(benchmark_name)
        sample = predictions.add_predictions(sample, _PREDICTIONS.value, predicted_benchmark)
    return sample


if __name__ == "__main__":
    COMMAND.run()
