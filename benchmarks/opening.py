"""Measures what it takes to open large sources, each in a process of its own."""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np

_PROGRAM = """
import sys, time, tfext
tfext.load({{"warm": [0]}})
def memory(kind):
    return int(open("/proc/self/status").read().split(kind + ":")[1].split()[0]) / 1024
path, before, start = sys.argv[1], memory("VmRSS"), time.perf_counter()
source = {}
print(f"{{time.perf_counter() - start:.1f}} s", end=", ")
kept, peak = memory("VmRSS") - before, memory("VmHWM") - before
print(f"{{kept:,.0f}} MB more, and {{peak:,.0f}} MB at the peak")
"""


def measure(title: str, opening: str, path: Path) -> None:
    program = [sys.executable, "-c", _PROGRAM.format(opening), str(path)]
    result = subprocess.run(program, capture_output=True, check=True, text=True)
    print(f"{title}: {result.stdout.strip()}", flush=True)


def write_table(path: Path, rows: int) -> None:
    with path.open("w") as file:
        file.write("path,label\n")
        file.writelines(f"images/{n % 1000:04d}/{n:014d}.jpg,{n % 1000}\n" for n in range(rows))


def write_tar(path: Path, rows: int) -> None:
    """Empty files, whose headers are all that opening reads."""
    with path.open("wb") as file:
        file.writelines(tarfile.TarInfo(f"{n:09d}.jpg").tobuf() for n in range(rows))
        file.write(bytes(tarfile.RECORDSIZE))


def write_coco(path: Path) -> None:
    """With the counts of train2017, and polygons that make it about as large."""
    polygons = np.random.default_rng(0).uniform(0, 480, (1000, 1, 56)).round(2).tolist()
    common = {"category_id": 1, "iscrowd": 0, "area": 702.1, "bbox": [73.1, 95.9, 38.6, 28.7]}
    size = {"height": 480, "width": 640}
    content = {
        "images": [{"id": n, "file_name": f"{n:012d}.jpg", **size} for n in range(118_000)],
        "annotations": [
            {"id": n, "image_id": n % 118_000, "segmentation": polygons[n % 1000], **common}
            for n in range(860_000)
        ],
        "categories": [{"id": 1, "name": "person"}],
    }
    path.write_text(json.dumps(content))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TFEXT_CACHE_DIR"] = folder
        table, tar, coco = (Path(folder, name) for name in ("a.csv", "a.tar", "a.json"))
        for rows in (10**6, 10**7):
            write_table(table, rows)
            opening = "tfext.Table(path, files={'image': 'path'})"
            measure(f"A table of {rows:,} paths of 30 bytes", opening, table)
        write_tar(tar, 10**6)
        write_coco(coco)
        for turn in ("the first time", "again"):
            measure(f"A tar of 1,000,000 files, {turn}", "tfext.Tar(path)", tar)
            title = f"A COCO file of {coco.stat().st_size / 2**20:.0f} MB with masks, {turn}"
            measure(title, "tfext.Coco(path, '.', masks=True)", coco)


if __name__ == "__main__":
    main()
