"""Flowers102 training from a slow mount and a slow web server, beside tf.data and WebDataset.

Each contender has a process of its own, and takes turns at the slow store and the local disk.
"""

import itertools
import json
import os
import shutil
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import preloading
import work
from absl import app, flags

_DATA = flags.DEFINE_string("data", None, "The real data.")
_PEERS_PYTHON = flags.DEFINE_string("peers_python", sys.executable, "A Python with WebDataset.")
_ROUNDS = flags.DEFINE_integer("rounds", 3, "How many turns each store gets.")
_SECONDS = flags.DEFINE_float("seconds", 5, "How long a turn is. Read-ahead flatters a short one.")
_CASE = flags.DEFINE_string("case", None, "For a contender's own process: what to time, as JSON.")

_RECORDS, _SHARDS = 5000, 10
_HERE = Path(__file__).parent
_ROW = work.ROWS["train_uint8"]
_FILES = {"records": "records/{00..09}.tfrecord", "tar": "tars/{00..09}.tar", "folder": "photos"}
_CASES = [
    *(("tfext, exact", form, "mount") for form in _FILES),
    ("tf.data, buffer", "records", "mount"),
    *(("tfext, exact", form, "HTTP") for form in ("records", "tar")),
    *(("tfext, blocks", form, "HTTP") for form in ("records", "tar")),
    ("WebDataset, buffer", "tar", "HTTP"),
]


def steps(contender: str, files: str) -> work.Steps:
    if contender.startswith("WebDataset"):
        from contenders import webdataset

        return webdataset.from_shards(_ROW, files, workers=4)  # Some wait while others work.
    import braceexpand
    import tensorflow as tf
    from contenders import common, ours, stock

    import tfext

    if contender.startswith("tfext"):
        options: dict[str, Any] = {"epochs": -1, "batch_size": _ROW.batch, "remainder": "drop"}
        shuffle = "buffer" if contender.endswith("blocks") else True
        return common.images(
            tfext.load(files, preprocess=ours.photos_spec(_ROW), shuffle=shuffle, **options)
        )
    paths = tf.data.Dataset.from_tensor_slices(list(braceexpand.braceexpand(files))).repeat()
    records = paths.interleave(lambda p: tf.data.TFRecordDataset(p, "", 2**23), 8, 1, 8)
    return stock.parsed(
        _ROW, records.shuffle(1000), lambda jpeg: stock.finish(_ROW, stock.decode(_ROW, jpeg))
    )


def speeds(contender: str, *places: str) -> list[float]:
    """Examples a second from each place. A turn is several times longer than any read-ahead."""
    import worker

    running, turns = [steps(contender, place) for place in places], []
    for each in running * _ROUNDS.value:
        turns.append(worker.timed(each, _SECONDS.value)["speed"])
        worker.wait_until_idle()
    return [statistics.median(turns[n :: len(places)]) for n in range(len(places))]


def opening(files: str) -> float:
    import tfext

    tfext.source({"warm": [0]})
    start = time.perf_counter()
    tfext.source(files)
    return time.perf_counter() - start


def write_inputs(root: Path) -> None:
    import tensorflow as tf

    from tfext.sources.tfrecord.writing import write_records

    def record(path: Path) -> bytes:
        example = tf.train.Example()
        example.features.feature["image"].bytes_list.value.append(path.read_bytes())
        example.features.feature["label"].int64_list.value.append(0)
        return example.SerializeToString()

    for folder in ("photos", "records", "tars"):
        (root / folder).mkdir(parents=True)
    photos = itertools.cycle(sorted(Path(_DATA.value or "", "flowers102/jpg").iterdir()))
    paths = [
        Path(shutil.copyfile(next(photos), root / f"photos/{n:04d}.jpg")) for n in range(_RECORDS)
    ]
    for shard in range(_SHARDS):
        write_records(
            str(root / f"records/{shard:02d}.tfrecord"), map(record, paths[shard::_SHARDS])
        )
        with tarfile.open(root / f"tars/{shard:02d}.tar", "w") as archive:
            for path in paths[shard::_SHARDS]:
                archive.add(path, path.name)


def compare(root: Path, url: str) -> None:
    slow_disk = preloading.compile_library("slow_disk", root)

    def run(function: str, *arguments: str) -> Any:
        python = _PEERS_PYTHON.value if arguments[0].startswith("WebDataset") else sys.executable
        case = f"--case={json.dumps([function, *arguments])}"
        turns = f"--rounds={_ROUNDS.value}", f"--seconds={_SECONDS.value}"
        variables: dict[str, Any] = {"LD_PRELOAD": slow_disk, "SLOW_FOLDER": root / "mount"}
        variables |= {"GOPEN_BUFFER": str(2**23)}  # For WebDataset's pipe from curl.
        variables["TFEXT_CACHE_DIR"] = Path(tempfile.mkdtemp(dir=root))
        result = subprocess.run(
            [python, __file__, case, *turns],
            env=os.environ | variables,
            capture_output=True,
            text=True,
        )
        if result.returncode:
            raise RuntimeError(result.stderr.splitlines()[-1])
        return json.loads(result.stdout.splitlines()[-1])

    stores = {"mount": str(root / "mount"), "HTTP": url}
    for form, files in _FILES.items():
        seconds = run("opening", f"{stores['mount']}/{files}")
        print(f"Opening {_RECORDS:,} records on the mount with no index, {form}: {seconds:.1f} s")
    subprocess.run([sys.executable, "-m", "tfext.scripts.index", root / "local"], check=True)
    print(f"Opening them indexed, over HTTP: {run('opening', url + '/' + _FILES['records']):.2f} s")
    print("\n| Contender, shuffle | Files | Store | Examples/s | On the disk | Share |")
    print("|---|---|---|--:|--:|--:|")
    for contender, form, store in _CASES:
        places = (f"{folder}/{_FILES[form]}" for folder in (stores[store], root / "local"))
        try:
            slow, local = run("speeds", contender, *places)
            result = f"{slow:,.0f} | {local:,.0f} | {slow / local:.0%}"
        except RuntimeError as error:
            result = f"not timed: {error} | |"
        print(f"| {contender} | {form} | {store} | {result} |", flush=True)


def main(_: Sequence[str]) -> None:
    if _CASE.value:
        function, *arguments = json.loads(_CASE.value)
        return print(
            json.dumps(speeds(*arguments) if function == "speeds" else opening(*arguments))
        )
    with tempfile.TemporaryDirectory() as folder:
        write_inputs((root := Path(folder)) / "local")
        (root / "mount").symlink_to("local")
        serve = [sys.executable, str(_HERE / "slow_server.py"), str(root / "local")]
        with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
            try:
                compare(root, f"http://127.0.0.1:{next(server.stdout or iter([])).strip()}")
            finally:
                server.kill()


if __name__ == "__main__":
    app.run(main)
