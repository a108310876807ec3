"""Converts a STEP tree, or the official downloads, to DeepLab2's TFRecord files."""

import functools
import io
import itertools
import math
import os
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tqdm
from PIL import Image, ImageOps

from tfext import storage
from tfext.common import arguments, image_files
from tfext.sources import shards
from tfext.sources.tfrecord import deeplab2 as keys
from tfext.sources.tfrecord import writing
from tfext.step import benchmarks, layout, maps
from tfext.step.benchmarks import Benchmark
from tfext.step.layout import Frame

_MAX_FILES = 10

Features = dict[str, keys.Value]


def convert_dataset(
    step_root: str | os.PathLike[str],
    dataset_split: str,
    output_dir: str | os.PathLike[str],
    use_two_frames: bool = False,
    *,
    validation: str | None = None,
    benchmark: Any = None,
) -> list[str]:
    """Writes one split as DeepLab2 does, and returns the files' paths. An absent split has none.

    Args:
      step_root: A STEP tree, or a folder with the official archives, packed or unpacked.
      dataset_split: "train", "val" or "test".
      output_dir: The split's files there are replaced, once all the new ones are written.
      use_two_frames: Whether each record also holds the frame before.
      validation: For MOTChallenge, which has no val split, how to make one: "deeplab2" holds out
        the sequence 0002, and "halves" the second half of each sequence.
      benchmark: Whose classes and divisor the maps have. By default any classes, and 1000.
    """
    split = arguments.text("dataset_split", dataset_split)
    return convert_splits(step_root, [split], output_dir, use_two_frames, validation, benchmark)[
        split
    ]


def convert_splits(
    step_root: str | os.PathLike[str],
    splits: Sequence[str],
    output_dir: str | os.PathLike[str],
    two_frames: bool,
    validation: str | None,
    benchmark: Any,
) -> dict[str, list[str]]:
    root, output = (
        arguments.path("step_root", step_root),
        arguments.path("output_dir", output_dir),
    )
    arguments.boolean("use_two_frames", two_frames)
    known = benchmarks.or_unknown(benchmark)
    with tempfile.TemporaryDirectory() as scratch:
        tree = layout.read_frames(root, scratch)
        if validation is not None:
            tree.hold_out(validation)
        for map in tree.maps_without_frame:
            if layout.split_key(map.parts[-3]) in {layout.split_key(split) for split in splits}:
                raise ValueError(layout.missing_frame(map))
        frames = {split: tree.splits.get(layout.split_key(split), []) for split in splits}
        return {split: _write(frames[split], split, output, two_frames, known) for split in splits}


def _write(
    frames: list[Frame], split: str, folder: str, two_frames: bool, benchmark: Benchmark
) -> list[str]:
    if not frames:
        return []
    if two_frames and "train" not in split:  # A tracker is evaluated sequence by sequence.
        counts = [len(list(group)) for _, group in itertools.groupby(frames, lambda f: f.sequence)]
    else:
        each = math.ceil(len(frames) / _MAX_FILES)
        counts = [min(each, len(frames) - start) for start in range(0, len(frames), each)]
    paths = [os.path.join(folder, shards.name(split, i, len(counts))) for i in range(len(counts))]

    records = iter(
        tqdm.tqdm(
            _records(frames, two_frames, benchmark), split, len(frames), unit=" frames", delay=1
        )
    )
    writing.write_shards(paths, (itertools.islice(records, count) for count in counts))
    writing.remove_stale_shards(folder, split, len(counts))
    return paths


def _records(frames: list[Frame], two_frames: bool, benchmark: Benchmark) -> Iterator[bytes]:
    """Each file is read once: a frame's part in the next record is kept from its own."""
    as_previous: Features = {}
    for (frame, before), (own, for_next) in zip(
        layout.with_previous(frames),
        storage.map_in_order(functools.partial(_features, benchmark), frames),
    ):
        if two_frames:
            own |= for_next if before is frame else as_previous
        as_previous = for_next
        yield keys.serialize(own)


def _features(benchmark: Benchmark, frame: Frame) -> tuple[Features, Features]:
    """A frame's features as the current frame, and as the previous one."""
    picture, ids = maps.read_frame(frame, benchmark)
    name = frame.image.parts[-1]
    extension = name.rpartition(".")[2].lower()
    own: Features = {
        keys.IMAGE: picture.data if picture.mode == "RGB" else _as_rgb(frame, picture, extension),
        keys.FILENAME: os.fsencode(name),
        keys.FORMAT: extension.encode(),
        keys.HEIGHT: picture.size[0],
        keys.WIDTH: picture.size[1],
        keys.CHANNELS: 3,
        keys.SEQUENCE: os.fsencode(frame.sequence),
        keys.FRAME: frame.id.encode(),
    }
    if benchmark.void_id != benchmarks.UNKNOWN.void_id:
        own[keys.VOID_ID] = benchmark.void_id
    as_previous: Features = {keys.PREV_IMAGE: picture.data}  # DeepLab2 leaves this one as it is.
    if ids is not None:
        own[keys.MAP] = as_previous[keys.PREV_MAP] = ids.astype("<i4", copy=False).data.cast("B")
        own[keys.MAP_FORMAT] = b"raw"
    return own, as_previous


def _as_rgb(frame: Frame, picture: image_files.Undecoded, extension: str) -> bytes:
    with image_files.opened(frame.image, picture.data) as stored:
        image = ImageOps.exif_transpose(stored)
        if image.mode.startswith("I"):  # Pillow would clip 16 bits, not scale them.
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        encoded = io.BytesIO()
        image.convert("RGB").save(encoded, "PNG" if extension == "png" else "JPEG")
    return encoded.getvalue()
