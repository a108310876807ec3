"""Writes the datasets of `tfext samples`. The manual's examples depend on their exact contents."""

import csv
import importlib.util
import io
import tarfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfext.scripts.support import (
    sample_chats,
    sample_drawing,
    sample_models,
    sample_shapes,
    synthetic,
)
from tfext.scripts.support.sample_drawing import FLOWERS, Photo

_PHOTOS_PER_CLASS = 40
_RECORDS_PER_FILE = 16
_VIDEOS_PER_CLASS = 4
_VIDEO_SIZE = (96, 128)
_VIDEO_FRAMES = 30


def write(root: Path) -> dict[str, str]:
    """Writes all the sample data into an empty folder, and returns a description of each entry."""
    random = np.random.default_rng(0)
    labels = list(range(len(FLOWERS))) * _PHOTOS_PER_CLASS
    photos = [sample_drawing.draw_photo(label, random) for label in labels]
    shards = [photos[:_RECORDS_PER_FILE], photos[_RECORDS_PER_FILE : 2 * _RECORDS_PER_FILE]]
    return {
        "photos/": _write_photos(root / "photos", photos),
        "photos.csv": _write_table(root / "photos.csv", photos),
        "captions/": _write_captions(root / "captions", shards[0]),
        "coco/": sample_shapes.write_coco(root / "coco"),
        "yolo/": sample_shapes.write_yolo(root / "yolo"),
        "voc/": sample_shapes.write_voc(root / "voc"),
        "labelme/": sample_shapes.write_labelme(root / "labelme"),
        "shards/": _write_tar_files(root / "shards", shards),
        "records/": _write_tfrecord_files(root / "records", shards),
        "videos/": _write_videos(root / "videos"),
        "flowers102/": _write_flowers102(root / "flowers102"),
        "kitti/": _write_kitti(root / "kitti"),
        "tokenizers/": sample_models.write_tokenizers(root / "tokenizers"),
        "models/": sample_models.write_processors(root / "models"),
        "chats.jsonl": sample_chats.write(root),
    }


def _photo_path(index: int, photo: Photo) -> str:
    """Returns a photo's path within photos/. The classes take turns in the list of photos."""
    return f"{FLOWERS[photo.label]}/{index // len(FLOWERS):03d}.jpg"


def _write_photos(folder: Path, photos: Sequence[Photo]) -> str:
    for name in FLOWERS:
        (folder / name).mkdir(parents=True)
    for index, photo in enumerate(photos):
        (folder / _photo_path(index, photo)).write_bytes(photo.jpeg)
    return f"{len(photos)} JPEGs, in a subfolder for each class: {', '.join(FLOWERS)}"


def _write_table(path: Path, photos: Sequence[Photo]) -> str:
    rows = [
        (f"photos/{_photo_path(index, photo)}", photo.label, photo.caption)
        for index, photo in enumerate(photos)
    ]
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(
            [("path", "label", "caption"), *sorted(rows)]
        )
    return "The path, label and caption of each of those photos"


def _write_captions(folder: Path, photos: Sequence[Photo]) -> str:
    folder.mkdir()
    for index, photo in enumerate(photos):
        (folder / f"{index:03d}.jpg").write_bytes(photo.jpeg)
        (folder / f"{index:03d}.txt").write_text(photo.caption)
    return f"{len(photos)} JPEGs, each with its caption in a text file"


def _write_tar_files(folder: Path, shards: Sequence[Sequence[Photo]]) -> str:
    folder.mkdir()
    for number, photos in enumerate(shards):
        with tarfile.open(folder / f"{number:03d}.tar", "w") as archive:
            for index, photo in enumerate(photos, start=number * _RECORDS_PER_FILE):
                files = {
                    "jpg": photo.jpeg,
                    "txt": photo.caption.encode(),
                    "cls": b"%d" % photo.label,
                }
                for extension, content in files.items():
                    member = tarfile.TarInfo(f"{index:03d}.{extension}")
                    member.size = len(content)
                    archive.addfile(member, io.BytesIO(content))
    return f"{len(shards)} WebDataset tar files of {_RECORDS_PER_FILE} records: jpg, txt and cls"


def _write_tfrecord_files(folder: Path, shards: Sequence[Sequence[Photo]]) -> str:
    folder.mkdir()
    for number, photos in enumerate(shards):
        with tf.io.TFRecordWriter(str(folder / f"{number:03d}.tfrecord")) as writer:
            for photo in photos:
                example = tf.train.Example()
                example.features.feature["image"].bytes_list.value.append(photo.jpeg)
                example.features.feature["label"].int64_list.value.append(photo.label)
                writer.write(example.SerializeToString(deterministic=True))
    return f"{len(shards)} TFRecord files of {_RECORDS_PER_FILE} records: image and label"


def _write_videos(folder: Path) -> str:
    if not importlib.util.find_spec("av"):
        return "Skipped, because PyAV is not installed: pip install 'tfext[video]'"
    import av

    random = np.random.default_rng(0)
    height, width = _VIDEO_SIZE
    speeds = {"run": 3.0, "walk": 1.0}
    for name, speed in speeds.items():
        (folder / name).mkdir(parents=True)
        for index in range(_VIDEOS_PER_CLASS):
            with av.open(str(folder / name / f"{index:03d}.mp4"), "w") as container:
                # With more threads, the bytes would depend on the number of cores.
                stream = container.add_stream("libx264", rate=25, options={"threads": "1"})
                stream.height, stream.width = height, width
                for frame in sample_drawing.draw_walk(_VIDEO_SIZE, _VIDEO_FRAMES, speed, random):
                    container.mux(stream.encode(av.VideoFrame.from_image(frame)))
                container.mux(stream.encode())
    count = len(speeds) * _VIDEOS_PER_CLASS
    return f"{count} MP4 files of {_VIDEO_FRAMES} frames, in two classes: {', '.join(speeds)}"


def _write_flowers102(folder: Path) -> str:
    synthetic.write_flowers(folder, counts=(16, 8, 8), side=128)
    return "32 photos with masks, in the layout of Flowers102's downloads"


def _write_kitti(folder: Path) -> str:
    sequences = {"train": ["0000", "0001", "0003"], "val": ["0002"], "test": ["0004"]}
    synthetic.write_step(folder, sequences, frames=8, size=(96, 192))
    return "5 street videos of 8 frames, in KITTI-STEP's layout: train, val and test"
