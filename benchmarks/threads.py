"""Finds the busiest thread that is not a worker. loading.py runs this in a process of its own.

Workers share their work, and a machine with more cores has more of them. Any other thread can use
one core at most. So if one takes 2% of all CPU time, the pipeline cannot use over 50 cores.

Workers are known by their names, so this needs thread_names.c to be preloaded.
"""

import contextlib
import json
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import tensorflow as tf
import work
from contenders import ours

import tfext

# How the workers' names start: the pools in which TensorFlow runs ops side by side, the parts of
# one op, and a dataset's functions.
_WORKER_NAMES = ("tf_Compute", "tf_numa_", "tf_data_private")


class Thread(NamedTuple):
    id: int
    name: str


def read_cpu_seconds() -> dict[Thread, float]:
    """Returns the CPU time that each living thread of this process has taken."""
    seconds = {}
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):  # It has ended.
            thread_id = int(task.name)
            name = "main" if thread_id == os.getpid() else (task / "comm").read_text().strip()
            nanoseconds = int((task / "schedstat").read_text().split()[0])
            seconds[Thread(thread_id, name)] = nanoseconds / 1e9
    return seconds


def measure_threads(batches: tf.data.Dataset, warm_up: int, seconds: float) -> dict[Thread, float]:
    """Returns each living thread's fraction of all CPU time, after `warm_up` batches."""
    iterator = iter(batches)
    for _ in range(warm_up):
        next(iterator)

    # The process's clock also counts the threads that end meanwhile.
    before, cpu_before = read_cpu_seconds(), time.process_time()
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        next(iterator)
    after, total = read_cpu_seconds(), time.process_time() - cpu_before
    return {thread: (after[thread] - before.get(thread, 0)) / total for thread in after}


def describe_busiest(fractions: dict[Thread, float]) -> str:
    """Names the two busiest threads that are not workers."""
    if not any(thread.name.startswith("tf_data_") for thread in fractions):
        return "not measured: tf.data's threads have no names"
    others = [thread for thread in fractions if not thread.name.startswith(_WORKER_NAMES)]
    first, second, *_ = sorted(others, key=lambda thread: fractions[thread], reverse=True)
    return (
        f"{fractions[first]:.1%} of all CPU time, in {first.name}; "
        f"the next has {fractions[second]:.1%}, in {second.name}"
    )


def main(data_dir: str, seconds: float) -> None:
    flowers = tfext.source("flowers102", "train", data_dir=data_dir)
    training, detr = work.ROWS["train_uint8"], work.ROWS["hf_detr"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "preprocessor_config.json").write_text(json.dumps(detr.processor))
        detr_steps = tfext.pretrained(folder)

    for title, row, preprocess in [
        ("uint8 training", training, ours.photos_spec(training)),
        ("DETR's steps", detr, detr_steps),
    ]:
        first_epoch = len(flowers) // row.batch + 1
        fractions = measure_threads(ours.batches(row, flowers, preprocess), first_epoch, seconds)
        print(f"The busiest thread that is not a worker, {title}: {describe_busiest(fractions)}")


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]))
