"""One contender in a process of its own. It answers run.py's requests, a line of JSON each."""

import contextlib
import gc
import importlib
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import work


def cpu_seconds() -> float:
    """Of this process and of the workers that it has started."""
    ticks = 0
    for listing in Path("/proc/self/task").glob("*/children"):
        with contextlib.suppress(OSError):  # It has ended.
            for child in listing.read_text().split():
                stat = Path(f"/proc/{child}/stat").read_text().rpartition(")")[2].split()
                ticks += int(stat[11]) + int(stat[12])
    return time.process_time() + ticks / os.sysconf("SC_CLK_TCK")


def timed(steps: work.Steps, seconds: float) -> dict[str, float]:
    drain(steps)
    for duration in (seconds / 4, seconds):
        cpu, wall = cpu_seconds(), time.perf_counter()
        count = next(steps)[0]  # However short the turn is.
        while time.perf_counter() - wall < duration:
            count += next(steps)[0]
    return {
        "speed": count / (time.perf_counter() - wall),
        "cpu_ms": (cpu_seconds() - cpu) / count * 1000,
    }


def drain(steps: work.Steps) -> None:
    """Takes what was made ahead during the others' turns: until a step has to be waited for."""
    for _ in range(100):
        start = time.perf_counter()
        next(steps)
        if time.perf_counter() - start > 0.02:
            return


def wait_until_idle() -> None:
    """Prefetching goes on after the last request, and must not cost the next contender."""
    for _ in range(100):
        before = cpu_seconds()
        time.sleep(0.1)
        if cpu_seconds() - before < 0.02:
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
                module = "ours" if name == "first" else name
                start = getattr(importlib.import_module(f"contenders.{module}"), row.kind)
                gc.collect()
                steps = start(row, files)
                np.save(files.made / f"{name}.npy", np.asarray(next(steps)[1]))
                seen = 0
                while name == "ours" and "first" in row.ours and seen < len(files.paths(row)):
                    seen += next(steps)[0]  # Its first epoch.
            else:
                answer = timed(steps, request["seconds"])
        except Exception as error:
            answer = {"error": f"{type(error).__name__}: {error}".splitlines()[0][:200]}
        wait_until_idle()
        print(json.dumps(answer), file=answers)


if __name__ == "__main__":
    main(*sys.argv[1:])
