"""Reads folders of <sequence>/<frame>.png panoptic maps, to draw them."""

import dataclasses
import itertools
import os
from collections.abc import Iterator

import numpy as np

from tfext import storage
from tfext.common import archives
from tfext.engine.fields import Example
from tfext.engine.panoptic_ids import PANOPTIC
from tfext.inspection.problems import Problem
from tfext.inspection.showing import Sample
from tfext.inspection.tiles import PREDICTION, Painter
from tfext.step import benchmarks, layout, maps, tree
from tfext.step.benchmarks import Benchmark
from tfext.step.ids import PNG_INSTANCES

_BACKGROUND_GREY = 160
# A PNG with this many colours or more is taken for a photo.
_MAX_SEGMENTS = 1000


def sample_maps(
    folder: str, benchmark: Benchmark, num_maps: int, only_sequence: str | None
) -> Sample:
    """Returns the first maps of a folder, or of one sequence in it, to be drawn by themselves."""
    examples = _PredictedMaps(folder, benchmark).as_examples(only_sequence)
    painter = Painter(panoptic=benchmarks.metadata(benchmarks.with_png_divisor(benchmark)))
    return Sample(list(itertools.islice(examples, num_maps)), painter)


def add_predictions(sample: Sample, folder: str, benchmark: Benchmark) -> Sample:
    """Returns the sample with each frame's predicted map, which is drawn beside its true one."""
    predicted = _PredictedMaps(folder, benchmark)
    panoptic = sample.painter.panoptic
    true_divisor = panoptic.get("divisor", benchmark.divisor)
    examples = [
        each if isinstance(each, Problem) else predicted.add_prediction(each, true_divisor)
        for each in sample.examples
    ]
    painter = dataclasses.replace(sample.painter, panoptic={**panoptic, "divisor": PNG_INSTANCES})
    return Sample(examples, painter)


class _PredictedMaps:
    """A folder of maps. Their ids have the divisor `PNG_INSTANCES`, to hold any track number."""

    def __init__(self, folder: str, benchmark: Benchmark) -> None:
        self._folder = folder
        self._benchmark = benchmarks.with_png_divisor(benchmark)
        self._entries = layout.find_maps(folder)

    def as_examples(self, only_sequence: str | None) -> Iterator[Example]:
        """Yields each map of one sequence, or of all, as an example with a plain grey image."""
        for (sequence, frame_number), entry in self._entries.items():
            if only_sequence is None or sequence == only_sequence:
                ids = maps.read_map(entry, self._benchmark)
                yield {
                    "image": np.full((*ids.shape, 3), _BACKGROUND_GREY, np.uint8),
                    PANOPTIC: ids,
                    "sequence_id": os.fsencode(sequence),
                    "frame_id": str(frame_number).encode(),
                }

    def add_prediction(self, example: Example, true_divisor: int) -> Example:
        """Returns the example with its predicted map, and its true ids in the same divisor."""
        if "sequence_id" not in example or np.ndim(example.get("frame_id", ())) > 0:
            raise ValueError("--predictions needs single frames with a sequence_id and frame_id.")
        sequence = os.fsdecode(example["sequence_id"])
        frame = os.fsdecode(example["frame_id"])
        entry = self._entries.get((sequence, int(frame)))
        if entry is None:
            raise ValueError(f"{self._folder}: there is no {sequence}/{frame}.png in it.")
        ids = maps.read_map(entry, self._benchmark)
        if ids.shape != np.shape(example.get("image", ()))[:2]:
            raise ValueError(f"{entry.path}: its size is not the frame's. Do not resize or crop.")

        result = {**example, PREDICTION: ids}
        for key in example.keys() & {PANOPTIC, "panoptic_gt"}:
            classes, instances = np.divmod(np.asarray(example[key], np.int64), true_divisor)
            result[key] = classes * PNG_INSTANCES + instances
        return result


def is_map_folder(folder: str, benchmark: Benchmark) -> bool:
    """Guesses whether a folder holds only panoptic maps, from its first PNG.

    That file must be named by a number, and have few colours, all of known classes.
    """
    if not storage.is_folder(folder) or tree.splits_in(folder):
        return False
    first_png = next((path for path in storage.walk(folder) if path.lower().endswith(".png")), None)
    if first_png is None:
        return False
    try:
        ids = maps.read_map(archives.Entry(first_png), benchmarks.with_png_divisor(benchmark))
    except ValueError:
        return False
    stem, _ = os.path.splitext(os.path.basename(first_png))
    return stem.isdecimal() and len(np.unique(ids)) < _MAX_SEGMENTS
