"""One contender in a process of its own. It answers run.py's requests, a line of JSON each."""

import gc
import importlib
import json
import os
import re
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import work


def timed(steps: work.Steps, seconds: float) -> dict[str, float]:
    for duration in (seconds / 4, seconds):  # The first part empties what was prefetched.
        wall, cpu, count = time.perf_counter(), time.process_time(), 0
        while time.perf_counter() - wall < duration:
            count += next(steps)[0]
    result = {
        "speed": count / (time.perf_counter() - wall),
        "cpu_ms": (time.process_time() - cpu) / count * 1000,
    }
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return {**result, "peak_mb": int(peak[1]) / 1024 if peak else 0}


def wait_until_idle() -> None:
    """Prefetching goes on after the last request, and must not cost the next contender."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.1)
        if time.process_time() - before < 0.02:
            return


def main(name: str, real: str, made: str) -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Some peers print.
    files = work.Files(Path(real), Path(made))
    steps: work.Steps = iter(())
    for request in map(json.loads, sys.stdin):
        answer: dict[str, Any] = {}
        try:
            if "row" in request:
                row, steps = work.ROWS[request["row"]], iter(())
                start = getattr(importlib.import_module(f"contenders.{name}"), row.kind)
                gc.collect()
                Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
                steps = start(row, files)
                np.save(files.made / f"{name}.npy", np.asarray(next(steps)[1]))
            else:
                answer = timed(steps, request["seconds"])
        except Exception as error:
            answer = {"error": f"{type(error).__name__}: {error}".splitlines()[0][:200]}
        wait_until_idle()
        print(json.dumps(answer), file=answers)


if __name__ == "__main__":
    main(*sys.argv[1:])
