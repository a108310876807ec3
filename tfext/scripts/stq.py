"""Scores predicted panoptic PNGs against the true ones. Both are <sequence>/<frame>.png."""

import json
import warnings
from typing import Any

from absl import flags

from tfext.scripts.support.command import Command
from tfext.scripts.support.dataset import BENCHMARK_HELP

COMMAND = Command("stq", __doc__)
_TRUTH = flags.DEFINE_string("truth", None, "The true maps.", COMMAND.flags, required=True)
_PREDICTIONS = flags.DEFINE_string(
    "predictions", None, "The predicted maps.", COMMAND.flags, required=True
)
_BENCHMARK = flags.DEFINE_string("benchmark", "kitti_step", BENCHMARK_HELP, COMMAND.flags)
_PQ = flags.DEFINE_bool("pq", False, "Score PQ, SQ and RQ too.", COMMAND.flags)
_PER_CLASS = flags.DEFINE_bool("per_class", False, "Print each class's scores.", COMMAND.flags)
_JSON = flags.DEFINE_string("json", None, "A file to write every score to.", COMMAND.flags)


@COMMAND.main
def main() -> None:
    from tfext import storage
    from tfext.step import benchmarks

    benchmark = benchmarks.widened(benchmarks.Benchmark.of(_BENCHMARK.value))
    result = _scores(benchmark)
    columns = [result[f"{name}_per_seq"] for name in ("ID", "Length", "STQ", "AQ", "IoU")]
    print(f"{'sequence':<12} {'frames':>6} {'STQ':>9} {'AQ':>9} {'IoU':>9}")
    for row in [*zip(*columns), ("all", sum(columns[1]), *map(result.get, ["STQ", "AQ", "IoU"]))]:
        print("{:<12} {:>6} {:>9.6f} {:>9.6f} {:>9.6f}".format(*row))

    qualities = ["PQ", "SQ", "RQ"]
    if _PQ.value:
        groups = {"all": "", "things": "_things", "stuff": "_stuff"}
        _print(qualities, {k: [result[q + end] for q in qualities] for k, end in groups.items()})
    if _PER_CLASS.value:
        scores, names = ["IoU", *qualities * _PQ.value], dict(enumerate(benchmark.class_names))
        each = [result[f"{score}_per_class"] for score in scores]
        _print(scores, {names.get(c, "void"): [s.get(c, 0) for s in each] for c in each[0]})
    if _JSON.value:
        result["class_names"] = benchmark.class_names
        storage.write(_JSON.value, f"{json.dumps(result, indent=2)}\n".encode())


def _scores(benchmark: Any) -> dict[str, Any]:
    import numpy as np
    import tqdm

    from tfext import storage
    from tfext.common import image_files
    from tfext.step import PQ, STQ, layout, maps

    truth, predictions = layout.maps_in(_TRUTH.value), layout.maps_in(_PREDICTIONS.value)
    for key in sorted(truth.keys() - predictions.keys()):
        raise ValueError(
            f"{truth[key].path}: there is no prediction for it in {_PREDICTIONS.value}."
        )
    for key in sorted(predictions.keys() - truth.keys()):
        raise ValueError(f"{predictions[key].path}: there is no true map for it in {_TRUTH.value}.")

    def read(key: tuple[str, int]) -> tuple[np.ndarray, np.ndarray, str]:
        true = maps.read_map(truth[key], benchmark, warnings.warn)
        predicted = maps.read_map(predictions[key], benchmark)
        image_files.require_same_size(predictions[key], predicted.shape, truth[key], true.shape)
        return true, predicted, key[0]

    metrics: list[Any] = [STQ.of(benchmark), *[PQ.of(benchmark)] * _PQ.value]
    frames, tracked = storage.map_in_order(read, truth), False
    for frame in tqdm.tqdm(frames, total=len(truth), unit=" frames", delay=1):
        for metric in metrics:
            metric.update_state(*frame)
        tracked = tracked or bool(np.isin(frame[0] // benchmark.divisor, benchmark.things).any())
    if not tracked:
        warnings.warn(
            f"no true pixel is of the classes {benchmark.things}. Is --benchmark right?",
            stacklevel=1,
        )
    return {name: score for metric in metrics for name, score in metric.result().items()}


def _print(scores: list[str], rows: dict[str, list[float]]) -> None:
    print(f"\n{'':<19}", *(f"{score:>9}" for score in scores))
    for name, values in rows.items():
        print(f"{name:<19}", *(f"{value:>9.6f}" for value in values))


if __name__ == "__main__":
    COMMAND.run()
