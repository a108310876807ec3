"""Converts a STEP tree, or the official downloads, to DeepLab2's TFRecord files."""

import contextlib
import functools
import io
import itertools
import math
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from PIL import Image, ImageOps

from tfext import storage
from tfext.common import arguments, image_files, progress
from tfext.sources import shards
from tfext.sources.tfrecord import deeplab2 as keys
from tfext.sources.tfrecord import output_folder, writing
from tfext.step import benchmarks, layout, maps
from tfext.step.benchmarks import Benchmark, BenchmarkLike
from tfext.step.layout import Frame

_MAX_SHARDS = 10  # As in DeepLab2.

_Features = dict[str, keys.Value]


def convert_dataset(
    step_root: str | os.PathLike[str],
    dataset_split: str,
    output_dir: str | os.PathLike[str],
    use_two_frames: bool = False,
    *,
    validation: str | None = None,
    benchmark: BenchmarkLike | None = None,
) -> list[str]:
    """Converts one split to DeepLab2's TFRecord files.

    The file names, the division into files, the order of records and all features are the same as
    DeepLab2's. `tfext.Records` reads the files, with the same keys as the TFDS builders give. It
    also reads DeepLab2's other records with raw maps. Records without the `video/*` features give
    `file_name`, and some give `next_image`, `next_panoptic` and `depth`.

    Existing files of the split are replaced only after all the new ones are complete, so the disk
    needs room for both. If the conversion is killed, the folder either holds the files of one run,
    or `tfext.load` refuses it until you convert again.

    The command `tfext build_step_data` converts all splits, and replaces them together. It refuses
    to leave an earlier run's `val` beside a new `train`, because they could share frames.

    Args:
      step_root: A folder with images/ and panoptic_maps/, or with the official archives, packed or
        unpacked.
      dataset_split: "train", "val" or "test".
      output_dir: The folder to write to.
      use_two_frames: Whether each record also holds the previous frame.
      validation: How to make a val split for MOTChallenge, which has none. "deeplab2" holds out
        the sequence 0002, and "halves" the second half of each sequence.
      benchmark: The classes and divisor of the maps. By default every class is accepted, and the
        divisor is 1000.

    Returns:
      The paths of the files. The list is empty if the data has no such split.

    Raises:
      ValueError: A frame or a map is missing, a frame is truncated, an instance number is not below
        the divisor, or `step_root` has no frames. The message names the file or folder.

    Example:
      >>> import tfext
      >>> files = tfext.step.convert_dataset("samples/kitti", "val", "converted")
      >>> len(tfext.Records(files)) == len(tfext.step.Tree("samples/kitti", "val"))
      True
    """
    split = arguments.text("dataset_split", dataset_split)
    paths = convert_splits(step_root, [split], output_dir, use_two_frames, validation, benchmark)
    return paths[split]


def convert_splits(
    step_root: str | os.PathLike[str],
    splits: Sequence[str],
    output_dir: str | os.PathLike[str],
    two_frames: bool,
    validation: str | None,
    benchmark: BenchmarkLike | None,
) -> dict[str, list[str]]:
    """Does `convert_dataset` for several splits, which are replaced together."""
    root = arguments.path("step_root", step_root)
    folder = arguments.path("output_dir", output_dir)
    arguments.boolean("use_two_frames", two_frames)
    benchmark = benchmarks.resolve(benchmark)
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        index = layout.require_frames(root, scratch)
        if validation is not None:
            index.hold_out(validation)
        index.require_frame_for_each_map(splits)
        if (
            {"train", "val"} <= set(splits)
            and index.splits.get("train")
            and not index.splits.get("val")
        ):
            _require_no_earlier_val(folder)
        drafts = {}
        for split in splits:
            if frames := index.splits.get(layout.canonical_split(split)):
                drafting = _draft_split(frames, split, folder, two_frames, benchmark)
                drafts[split] = stack.enter_context(drafting)
        _replace_splits(folder, drafts)
    return {split: list(drafts[split].paths) if split in drafts else [] for split in splits}


def _require_no_earlier_val(folder: str) -> None:
    """Frames that an earlier run has held out would now be in both splits."""
    if paths := writing.find_shards(folder, "val"):
        raise ValueError(
            f"{paths[0]}: it is of an earlier run, and this one has no val split, so its frames "
            "may now go to train. Give --validation, or remove the files of val."
        )


def _replace_splits(folder: str, drafts: Mapping[str, writing.Drafts]) -> None:
    """Puts the new files in place of the old. Until that is done, `load` refuses the folder."""
    markers = [output_folder.marker_path(folder, split) for split in drafts]
    for marker in markers:
        storage.write(marker, b"This split is being converted, or its conversion was stopped.\n")
    writing.remove_shards([path for split in drafts for path in writing.find_shards(folder, split)])
    for split_drafts in drafts.values():
        split_drafts.publish()
    for marker in markers:
        storage.remove(marker)


def _draft_split(
    frames: list[Frame], split: str, folder: str, two_frames: bool, benchmark: Benchmark
) -> contextlib.AbstractContextManager[writing.Drafts]:
    # A tracker is evaluated sequence by sequence, so there each sequence gets its own file.
    sizes = _shard_sizes(frames, by_sequence=two_frames and "train" not in split)
    paths = [os.path.join(folder, shards.name(split, i, len(sizes))) for i in range(len(sizes))]

    serialized = _serialize_frames(frames, two_frames, benchmark)
    records = iter(progress.track(serialized, "frames", len(frames), split))
    # The last file takes all the rest, so that the progress bar sees the end.
    contents = [*(itertools.islice(records, size) for size in sizes[:-1]), records]
    return writing.draft_shards(paths, contents)


def _shard_sizes(frames: list[Frame], by_sequence: bool) -> list[int]:
    """Returns the number of records in each file."""
    if by_sequence:
        sequences = itertools.groupby(frames, key=lambda frame: frame.sequence)
        return [len(list(sequence)) for _, sequence in sequences]
    size = math.ceil(len(frames) / _MAX_SHARDS)
    return [min(size, len(frames) - start) for start in range(0, len(frames), size)]


def _serialize_frames(
    frames: list[Frame], two_frames: bool, benchmark: Benchmark
) -> Iterator[bytes]:
    """Yields each frame's record. Every file is read once, even if it goes into two records."""
    pairs = layout.with_previous(frames)
    all_features = storage.map_in_order(functools.partial(_read_features, benchmark), frames)
    last_as_previous: _Features = {}
    for (frame, previous), (features, as_previous) in zip(pairs, all_features):
        if two_frames:
            features |= as_previous if previous is frame else last_as_previous
        last_as_previous = as_previous
        yield keys.serialize(features)


def _read_features(benchmark: Benchmark, frame: Frame) -> tuple[_Features, _Features]:
    """Returns a frame's features as a record's current frame, and as a record's previous frame."""
    image, ids = maps.read_frame(frame, benchmark)
    name = frame.image.parts[-1]
    extension = name.rpartition(".")[2].lower()
    is_rgb = image.mode == "RGB"
    features: _Features = {
        keys.IMAGE: image.data if is_rgb else _reencode_as_rgb(frame, image.data, extension),
        keys.FILENAME: os.fsencode(name),
        keys.FORMAT: extension.encode(),
        keys.HEIGHT: image.size[0],
        keys.WIDTH: image.size[1],
        keys.CHANNELS: 3,
        keys.SEQUENCE: os.fsencode(frame.sequence),
        keys.FRAME: frame.id.encode(),
    }
    if benchmark.void_id != benchmarks.UNKNOWN.void_id:
        features[keys.VOID_ID] = benchmark.void_id
    # DeepLab2 does not convert the previous frame to RGB.
    as_previous: _Features = {keys.PREV_IMAGE: image.data}
    if ids is not None:
        map_bytes = ids.astype("<i4", copy=False).data.cast("B")
        features[keys.MAP] = map_bytes
        features[keys.MAP_FORMAT] = b"raw"
        as_previous[keys.PREV_MAP] = map_bytes
    return features, as_previous


def _reencode_as_rgb(frame: Frame, data: bytes, extension: str) -> bytes:
    with image_files.opened(frame.image, data) as stored:
        image = ImageOps.exif_transpose(stored)
        if image.mode.startswith("I"):  # Pillow would clip 16 bits, not scale them.
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        encoded = io.BytesIO()
        image.convert("RGB").save(encoded, "PNG" if extension == "png" else "JPEG")
    return encoded.getvalue()
