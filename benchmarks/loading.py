"""Measures the loader on its own: indexing, shuffling, resuming, memory, threads and precision."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import preloading
import tensorflow as tf
from absl import app, flags

import tfext
from tfext.sources.tfrecord.framing import TFRECORD

_DATA = flags.DEFINE_string("data", None, "The real data.", required=True)
_SECONDS = flags.DEFINE_float("seconds", 10, "How long the threads of a pipeline are watched.")
_TRAINING = "decode|inception_crop(224, antialias=True)|flip_lr|value_range(-1, 1)"


def seconds(function: Callable[..., Any], *arguments: Any) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def indexing(folder: Path) -> None:
    example = tf.train.Example()
    example.features.feature["id"].int64_list.value.extend(range(16))
    with tf.io.TFRecordWriter(str(folder / "one")) as writer:
        writer.write(example.SerializeToString())
    for count in (10**6, 10**7):
        path = folder / f"{count}.tfrecord"
        path.write_bytes((folder / "one").read_bytes() * count)
        times = []
        for _ in range(3):
            path.touch()  # Its index is then out of date.
            times.append((seconds(TFRECORD.index, str(path)), seconds(TFRECORD.index, str(path))))
        first, again = np.median(times, axis=0)
        size = sum(each.nbytes for each in TFRECORD.index(str(path)).arrays.values()) / 2**20
        print(f"Indexing {count:,} records: {first:.2f} s, {size:.0f} MB; reopening: {again:.3f} s")


def shuffling(flowers: Any) -> None:
    def speed(shuffle: bool) -> float:
        batches = iter(
            tfext.load(flowers, preprocess=_TRAINING, shuffle=shuffle, epochs=-1, batch_size=60)
        )
        next(batches)
        return 60 * 51 / seconds(lambda: [len(next(batches)) for _ in range(51)])

    ratios = [speed(True) / speed(False) for _ in range(3)]
    print(f"Shuffled training runs at {statistics.median(ratios):.0%} of a sequential read")


def starting(flowers: Any) -> None:
    def times(dataset: Any) -> tuple[float, float]:
        first, *later = (seconds(lambda: next(iter(dataset))) for _ in range(10))
        return first, statistics.median(later)

    def own(example: dict[str, Any]) -> dict[str, Any]:
        return {**example, "label": example["label"] + 1}

    jpegs = tf.data.Dataset.from_tensor_slices({"image": flowers[:4].column("image").tolist()})
    plain = jpegs.map(tfext.pipeline(_TRAINING)).batch(4)
    augmented = _TRAINING.replace("|value", "|randaug|onehot(102, 'label', 'labels')|value")
    cases: dict[str, Any] = {
        "crop and flip": {"preprocess": _TRAINING},
        "with a user's function": {"preprocess": [_TRAINING, own]},
        "from step 1,000,000,000": {"preprocess": _TRAINING, "epochs": -1, "start_step": 10**9},
        "DeiT": {"preprocess": f"{augmented}|random_erasing|mixup(0.8, 1)"},
    }
    for name, options in cases.items():
        first, later = times(tfext.load(flowers, shuffle=True, batch_size=4, **options))
        print(
            f"First batch, {name}: {first:.2f} s; of a later iterator: {later:.2f} s, or "
            f"{later / times(plain)[1]:.1f} times a plain map's"
        )


def memory(flowers: Any) -> None:
    resident = []
    for step, _ in enumerate(
        tfext.load(flowers, preprocess=_TRAINING, shuffle=True, epochs=20, batch_size=60)
    ):
        if step % 17 == 16:
            resident.append(
                int(Path("/proc/self/statm").read_text().split()[1])
                * os.sysconf("SC_PAGE_SIZE")
                / 2**20
            )
    print(
        f"Memory after epoch 1: {resident[0]:.0f} MB; at most {max(resident):.0f} MB up to epoch 20"
    )


def psnr(flowers: Any) -> None:
    spec = 'decode(downscale={})|resize_small(224, "bilinear", True)|central_crop(224)'
    pairs = zip(*(tfext.load(flowers, preprocess=spec.format(flag)) for flag in (True, False)))
    values = [float(tf.image.psnr(reduced["image"], full["image"], 255)) for reduced, full in pairs]
    print(f"downscale to 224: median PSNR {np.median(values):.1f} dB, worst {min(values):.1f} dB")


def imprecision(flowers: Any) -> None:
    spec = "decode(precise={})|inception_crop(224, antialias=True)"
    pairs = zip(
        *(tfext.load(flowers, preprocess=spec.format(flag), seed=0) for flag in (True, False))
    )
    errors = (np.abs(np.subtract(a["image"], b["image"], dtype=np.int16)) for a, b in pairs)
    mean, over, worst = np.transpose([(e.mean(), (e > 2).mean(), e.max()) for e in errors])
    print(
        f"precise=False: {mean.mean():.2f} levels on average, {over.mean():.2%} of values by "
        f"over 2, {worst.max():.0f} at worst"
    )


def find_busiest_thread(data_dir: Path) -> None:
    """Runs threads.py, in a process of its own because it needs a preloaded library."""
    script = Path(__file__).with_name("threads.py")
    library = preloading.compile_library("thread_names", data_dir)
    sys.stdout.flush()
    subprocess.run(
        [sys.executable, script, data_dir, str(_SECONDS.value)],
        env=os.environ | {"LD_PRELOAD": str(library)},
        check=True,
    )


def main(_: Sequence[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TFEXT_CACHE_DIR"] = folder
        flowers = tfext.source(
            "flowers102", "train", data_dir=folder, manual_dir=Path(_DATA.value, "flowers102")
        )
        for measure in (memory, shuffling, starting, psnr, imprecision):
            measure(flowers)
        find_busiest_thread(Path(folder))
        indexing(Path(folder))


if __name__ == "__main__":
    app.run(main)
