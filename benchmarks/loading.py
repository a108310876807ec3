"""Measures the loader on its own: indexing, shuffling, resuming, memory, and downscale's PSNR."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from absl import app, flags

import tfext
from tfext.sources.tfrecord.index import index_of

_DATA = flags.DEFINE_string("data", None, "The real data.", required=True)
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
            times.append((seconds(index_of, str(path)), seconds(index_of, str(path))))
        first, again = np.median(times, axis=0)
        size = index_of(str(path)).offsets.nbytes / 2**20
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
    augmented = _TRAINING.replace("|value", "|randaug|onehot(102, 'label', 'labels')|value")
    cases: dict[str, Any] = {
        "crop and flip": {"preprocess": _TRAINING},
        "from step 1,000,000,000": {"preprocess": _TRAINING, "start_step": 10**9},
        "DeiT": {"preprocess": f"{augmented}|random_erasing|mixup(0.8, 1)"},
    }
    for name, options in cases.items():
        dataset = tfext.load(flowers, shuffle=True, epochs=-1, batch_size=4, **options)
        first, *later = (seconds(lambda d: next(iter(d)), dataset) for _ in range(4))
        print(f"First batch, {name}: {first:.2f} s; of a later iterator: {np.median(later):.2f} s")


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


def main(_: Sequence[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TFEXT_CACHE_DIR"] = folder
        flowers = tfext.source(
            "flowers102", "train", data_dir=folder, manual_dir=Path(_DATA.value, "flowers102")
        )
        for measure in (memory, shuffling, starting, psnr):
            measure(flowers)
        indexing(Path(folder))


if __name__ == "__main__":
    app.run(main)
