"""Scores predicted panoptic maps against the ground truth, with the STQ metric.

Both folders hold PNG files at `<sequence>/<frame>.png`.

If you predict void for labelled pixels, the mean IoU counts that as one more class, whose IoU is 0.
`--per_class` lists it as "void (predicted)".

Example:
  tfext stq --truth=kitti/panoptic_maps/val --predictions=predictions --pq
"""

from __future__ import annotations

import json
import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from absl import flags

from tfext.scripts.support.command import Command
from tfext.scripts.support.dataset import BENCHMARK_HELP

if TYPE_CHECKING:
    import numpy as np

    from tfext.step.benchmarks import Benchmark
    from tfext.step.pq import PQResult
    from tfext.step.stq import STQResult

COMMAND = Command("stq", __doc__)
_TRUTH = flags.DEFINE_string(
    "truth", None, "The folder of the ground-truth maps.", COMMAND.flags, required=True
)
_PREDICTIONS = flags.DEFINE_string(
    "predictions", None, "The folder of the predicted maps.", COMMAND.flags, required=True
)
_BENCHMARK = flags.DEFINE_string("benchmark", "kitti_step", BENCHMARK_HELP, COMMAND.flags)
_PQ = flags.DEFINE_bool("pq", False, "Score PQ, SQ and RQ too.", COMMAND.flags)
_PER_CLASS = flags.DEFINE_bool("per_class", False, "Print each class's scores.", COMMAND.flags)
_JSON = flags.DEFINE_string("json", None, "A file to write every score to.", COMMAND.flags)


@COMMAND.main
def main() -> None:
    from tfext import storage
    from tfext.step import benchmarks

    benchmark = benchmarks.with_png_divisor(benchmarks.Benchmark.of(_BENCHMARK.value))
    stq, pq = _score(benchmark)
    _print_sequences(stq)
    if pq:
        _print_pq(pq)
    if _PER_CLASS.value:
        _print_classes(stq, pq, benchmark)
    if _JSON.value:
        scores = {**stq, **(pq or {}), "class_names": benchmark.class_names}
        storage.write(_JSON.value, f"{json.dumps(scores, indent=2)}\n".encode())


def _score(benchmark: Benchmark) -> tuple[STQResult, PQResult | None]:
    """Returns the scores of STQ, and with --pq those of PQ."""
    import numpy as np

    from tfext.step import PQ, STQ

    stq = STQ.of(benchmark)
    pq = PQ.of(benchmark) if _PQ.value else None
    has_things = False
    for true_ids, predicted_ids, sequence in _read_frames(benchmark):
        stq.update_state(true_ids, predicted_ids, sequence)
        if pq:
            pq.update_state(true_ids, predicted_ids, sequence)
        if not has_things:
            has_things = bool(np.isin(true_ids // benchmark.divisor, benchmark.things).any())
    if not has_things:
        warnings.warn(
            f"no true pixel is of the classes {benchmark.things}. Is --benchmark right?",
            stacklevel=1,
        )
    return stq.result(), pq.result() if pq else None


def _read_frames(benchmark: Benchmark) -> Iterator[tuple[np.ndarray, np.ndarray, str]]:
    """Yields each frame's true ids, predicted ids and sequence. Both folders must have them all."""
    from tfext import storage
    from tfext.common import image_files, progress
    from tfext.step import layout, maps

    truth = layout.find_maps(_TRUTH.value)
    predictions = layout.find_maps(_PREDICTIONS.value)
    if without_prediction := truth.keys() - predictions.keys():
        path = truth[min(without_prediction)].path
        raise ValueError(f"{path}: there is no prediction for it in {_PREDICTIONS.value}.")
    if without_truth := predictions.keys() - truth.keys():
        path = predictions[min(without_truth)].path
        raise ValueError(f"{path}: there is no true map for it in {_TRUTH.value}.")

    def read(key: tuple[str, int]) -> tuple[np.ndarray, np.ndarray, str]:
        true = maps.read_map(truth[key], benchmark, warnings.warn)
        predicted = maps.read_map(predictions[key], benchmark)
        image_files.require_same_size(predictions[key], predicted.shape, truth[key], true.shape)
        sequence, _ = key
        return true, predicted, sequence

    frames = storage.map_in_order(read, truth)
    yield from progress.track(frames, "frames", len(truth))


def _print_sequences(stq: STQResult) -> None:
    lengths = stq["Length_per_seq"]
    rows = list(
        zip(stq["ID_per_seq"], lengths, stq["STQ_per_seq"], stq["AQ_per_seq"], stq["IoU_per_seq"])
    )
    rows.append(("all", sum(lengths), stq["STQ"], stq["AQ"], stq["IoU"]))
    print(f"{'sequence':<12} {'frames':>6} {'STQ':>9} {'AQ':>9} {'IoU':>9}")
    for row in rows:
        print("{:<12} {:>6} {:>9.6f} {:>9.6f} {:>9.6f}".format(*row))


def _print_pq(pq: PQResult) -> None:
    rows = {
        "all": [pq["PQ"], pq["SQ"], pq["RQ"]],
        "things": [pq["PQ_things"], pq["SQ_things"], pq["RQ_things"]],
        "stuff": [pq["PQ_stuff"], pq["SQ_stuff"], pq["RQ_stuff"]],
    }
    _print_table(["PQ", "SQ", "RQ"], rows)


def _print_classes(stq: STQResult, pq: PQResult | None, benchmark: Benchmark) -> None:
    columns = {"IoU": stq["IoU_per_class"]}
    if pq:
        columns |= {"PQ": pq["PQ_per_class"], "SQ": pq["SQ_per_class"], "RQ": pq["RQ_per_class"]}
    class_names = dict(enumerate(benchmark.class_names))
    rows = {
        class_names.get(label, "void (predicted)"): [
            scores.get(label, 0) for scores in columns.values()
        ]
        for label in stq["IoU_per_class"]
    }
    _print_table(list(columns), rows)


def _print_table(headings: Sequence[str], rows: dict[str, list[float]]) -> None:
    print(f"\n{'':<19}", *(f"{heading:>9}" for heading in headings))
    for name, values in rows.items():
        print(f"{name:<19}", *(f"{value:>9.6f}" for value in values))


if __name__ == "__main__":
    COMMAND.run()
