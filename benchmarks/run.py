"""Times tfext and its peers in turn on real data, checks that they agree, and draws the chart."""

import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import inputs
import numpy as np
import report
import work
from absl import app, flags

_DATA = flags.DEFINE_string("data", None, "The real data.", required=True)
_ROWS = flags.DEFINE_list("rows", list(work.ROWS), "Which rows to run.")
_ROUNDS = flags.DEFINE_integer("rounds", 5, "How often each contender takes its turn.")
_SECONDS = flags.DEFINE_float("seconds", 3, "How long a turn is.")
_PEERS_PYTHON = flags.DEFINE_string(
    "peers_python", sys.executable, "A Python with the peers that do not run on TensorFlow."
)
_CHECKOUTS = flags.DEFINE_list("checkouts", [], "Of DeepLab2, vision_transformer and big_vision.")
_CHART = flags.DEFINE_string("chart", None, "Where to draw the chart, if every row runs.")
flags.register_validator(
    _DATA, lambda data: Path(data or "", "flowers102").is_dir(), "it must hold flowers102/"
)
flags.register_validator(
    _ROWS, lambda rows: set(rows) <= set(work.ROWS), f"the rows are {', '.join(work.ROWS)}"
)


_QUIET = {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "NO_GCE_CHECK": "true",
    "YOLO_OFFLINE": "true",
}
# In a first epoch each file is hashed and looked up in vain. This leaves room for none to be kept.
_FORGETFUL = {"TFEXT_JPEG_CACHE_MB": "0.0001"}
_WITHOUT_TENSORFLOW = (
    "albumentations",
    "dali",
    "dataio",
    "ffcv",
    "ffcv_jpeg",
    "ffcv_raw",
    "grain",
    "mindspore",
    "timm",
    "torchcodec",
    "torchvision",
    "transformers",
    "ultralytics",
    "webdataset",
)


class Worker:
    def __init__(self, name: str, files: work.Files) -> None:
        python = _PEERS_PYTHON.value if name in _WITHOUT_TENSORFLOW else sys.executable
        # DeepLab2's checkout is itself the package; vit_jax lies within its own.
        checkouts = [Path(folder).resolve() for folder in _CHECKOUTS.value]
        paths = [str(path.parent if path.name == "deeplab2" else path) for path in checkouts]
        if inherited := os.environ.get("PYTHONPATH"):  # It may say which tfext is to be timed.
            paths.append(inherited)
        settings = _QUIET | (_FORGETFUL if name == "first" else {})
        self._process = subprocess.Popen(
            [python, Path(__file__).with_name("worker.py"), name, files.real, files.made],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(paths), **settings},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,  # So that its own workers end with it.
        )

    def ask(self, **request: Any) -> dict[str, Any]:
        assert self._process.stdin and self._process.stdout
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps(request), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline() or '{"error": "its process ended"}')

    def close(self) -> None:
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()


def disagreement(row: work.Row, ours: np.ndarray, theirs: np.ndarray) -> str | None:
    """Images may differ by their filters, and random crops only in their statistics."""
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return f"gives {theirs.dtype} {theirs.shape}, not {ours.dtype} {ours.shape}"
    if row.kind in ("tiny_records", "vit"):  # big_vision's RandAugment brightens, and no other.
        return None
    if row.kind in ("processor", "chat"):  # A deviation is 57 levels at least.
        return None if np.allclose(ours, theirs, 0, 2.05 / 57) else "differs by over 2 levels"
    if row.kind != "photos" and not row.training:
        same = (
            np.allclose(ours, theirs, 0, 1e-6)
            if row.kind == "stq"
            else np.array_equal(ours, theirs)
        )
        return None if same else "gives other values"
    to_pixel_values = 1 if row.uint8 or row.kind == "step_training" else 127.5
    difference = (ours.astype(np.float64) - theirs) * to_pixel_values
    error, limit = (
        (abs(difference.mean()), 25 * (work.BATCH / len(ours)) ** 0.5)
        if row.training
        else (abs(difference).mean(), 4)
    )
    return None if error <= limit else f"differs by {error:.1f} levels"


def measure(key: str, workers: dict[str, Worker], files: work.Files) -> dict[str, report.Result]:
    row = work.ROWS[key]
    names = [*row.ours, *row.peers]
    problems = {}
    for name in names:
        if name not in workers:
            workers[name] = Worker(name, files)
        problems[name] = workers[name].ask(row=key).get("error")
        if name in row.peers and not problems[name] and not problems["ours"]:
            problems[name] = disagreement(
                row, *(np.load(files.made / f"{n}.npy") for n in ("ours", name))
            )
    turns: dict[str, list[dict[str, Any]]] = {name: [] for name in names}
    for name in names * _ROUNDS.value:
        if not problems[name]:
            turns[name].append(workers[name].ask(seconds=_SECONDS.value))
            problems[name] = turns[name][-1].get("error")

    def result(name: str) -> report.Result:
        if problems[name]:
            return report.Result(problem=problems[name])
        speeds, cpu_ms = ([turn[key] for turn in turns[name]] for key in ("speed", "cpu_ms"))
        median = statistics.median
        return report.Result(median(speeds), min(speeds), max(speeds), median(cpu_ms))

    return {name: result(name) for name in names}


def close_unneeded(workers: dict[str, Worker], later_rows: Sequence[str]) -> None:
    """Ends the contenders that have no part in these rows, since each holds a gigabyte or so."""
    rows = [work.ROWS[key] for key in later_rows]
    needed = {name for row in rows for name in (*row.ours, *row.peers)}
    for name in workers.keys() - needed:
        workers.pop(name).close()


def main(_: Sequence[str]) -> None:
    results, workers = {}, dict[str, Worker]()
    with tempfile.TemporaryDirectory() as made:
        files = work.Files(Path(_DATA.value).resolve(), Path(made))
        inputs.prepare(files, [work.ROWS[key] for key in _ROWS.value])
        print(report.DETAILS_HEAD)
        try:
            for position, key in enumerate(_ROWS.value):
                results[key] = measure(key, workers, files)
                print(report.details(key, results[key]), flush=True)
                close_unneeded(workers, _ROWS.value[position + 1 :])
        finally:
            close_unneeded(workers, [])
        print("\n" + report.tabulate_sizes(files))
    print("\n" + report.summary(results))
    if _CHART.value and results.keys() == work.ROWS.keys():
        report.draw_chart(results, _CHART.value)


if __name__ == "__main__":
    app.run(main)
