"""Scores predicted panoptic PNGs against the true ones. Both are <sequence>/<frame>.png."""

import collections
import os
import warnings
from typing import Any

from absl import flags

from tfext.scripts.support.command import Command

COMMAND = Command("stq", __doc__)
_TRUTH = flags.DEFINE_string("truth", None, "The true maps.", COMMAND.flags, required=True)
_PREDICTIONS = flags.DEFINE_string(
    "predictions", None, "The predicted maps.", COMMAND.flags, required=True
)
_DATASET = flags.DEFINE_enum(
    "dataset",
    "kitti_step",
    ["kitti_step", "motchallenge_step"],
    "Whose classes to use.",
    COMMAND.flags,
)
_NUM_CLASSES = flags.DEFINE_integer(
    "num_classes", None, "For your own classes.", 1, 255, COMMAND.flags
)
_THINGS = flags.DEFINE_list(
    "things", None, "For your own classes: the tracked ones.", COMMAND.flags
)


@COMMAND.main
def main() -> None:
    import numpy as np
    import tqdm

    from tfext.common import image_files, threads
    from tfext.step import STQ, benchmarks, maps

    benchmark = benchmarks.named(_DATASET.value)
    num_classes = _NUM_CLASSES.value or len(benchmark.class_names)
    if not all(thing.strip().isdecimal() for thing in _THINGS.value or ()):
        raise ValueError(f"--things must be class numbers, not {','.join(_THINGS.value or ())}.")
    things = benchmark.things if _THINGS.value is None else list(map(int, _THINGS.value))
    truth, predictions = _maps_in(_TRUTH.value), _maps_in(_PREDICTIONS.value)
    for key in sorted(truth.keys() - predictions.keys()):
        raise ValueError(
            f"{truth[key].path}: there is no prediction for it in {_PREDICTIONS.value}."
        )
    for key in sorted(predictions.keys() - truth.keys()):
        raise ValueError(f"{predictions[key].path}: there is no true map for it in {_TRUTH.value}.")

    def read(key: tuple[str, int]) -> tuple[np.ndarray, np.ndarray, str]:
        true, predicted = (maps.read_map(each[key], num_classes) for each in (truth, predictions))
        image_files.require_same_size(predictions[key], predicted.shape, truth[key], true.shape)
        return true, predicted, key[0]

    metric, tracked = STQ(num_classes, things), False
    for frame in tqdm.tqdm(
        threads.map_in_order(read, truth), total=len(truth), unit=" frames", delay=1
    ):
        metric.update_state(*frame)
        tracked = tracked or bool(np.isin(frame[0] // benchmarks.DIVISOR, things).any())
    if not tracked:
        warnings.warn(
            f"no true pixel is of the classes {things}. Is --dataset right?", stacklevel=1
        )

    result = metric.result()
    columns = [result[f"{name}_per_seq"] for name in ("ID", "Length", "STQ", "AQ", "IoU")]
    print(f"{'sequence':<12} {'frames':>6} {'STQ':>9} {'AQ':>9} {'IoU':>9}")
    for row in [*zip(*columns), ("all", len(truth), result["STQ"], result["AQ"], result["IoU"])]:
        print("{:<12} {:>6} {:>9.6f} {:>9.6f} {:>9.6f}".format(*row))


def _maps_in(folder: str) -> dict[tuple[str, int], Any]:
    """Each PNG's entry, by its sequence and frame number."""
    from tfext.common import archives, storage
    from tfext.step import layout

    if not storage.is_folder(folder):
        raise ValueError(f"{folder}: there is no such folder.")
    sequences = collections.defaultdict(list)
    for path in storage.walk(folder):
        if path.lower().endswith(".png"):
            sequences[os.path.relpath(os.path.dirname(path), folder)].append(archives.Entry(path))
    if not sequences:
        raise ValueError(f"{folder}: there is no PNG in it.")
    return {
        (sequence, number): entry
        for sequence, entries in sequences.items()
        for number, entry in layout.numbered(entries).items()
    }


if __name__ == "__main__":
    COMMAND.run()
