"""Writes the files that the manual's examples name, for `support.ManualTestCase`."""

import functools
import importlib.util
import json
import shutil

import tfext
from tests import support
from tfext.scripts.support import synthetic

_HEIGHT, _WIDTH = 30, 40


@functools.cache
def folder():
    """Returns a folder with all of them. It is written once in each process."""
    root = support.folder()
    _write_built_datasets(root)
    _write_photos(root)
    _write_text_files(root)
    _write_coco(root / "coco")
    _write_voc(root / "voc")
    _write_yolo(root / "yolo")
    _write_videos(root / "videos")
    shutil.copytree(support.numbered_files(5, 5), root / "records")
    return root


def _write_built_datasets(root):
    """Writes the raw files of two datasets, and builds those in the tests' TFDS folder."""
    synthetic.write_flowers(root / "flowers")
    synthetic.write_step(root / "kitti", {"train": ["0000"], "val": ["0002"]})
    tfext.load("flowers102", "train", manual_dir=root / "flowers")
    tfext.load("kitti_step", "train", manual_dir=root / "kitti")


def _write_photos(root):
    """Presents the flowers as a folder with a class and captions, and as a table."""
    shutil.copytree(root / "flowers/jpg", root / "photos/flower")
    for path in list(root.glob("photos/*/*")):
        path.with_suffix(".txt").write_text("a red flower")
    names = sorted(path.name for path in root.glob("flowers/jpg/*"))
    (root / "photos.csv").write_text("path\n" + "".join(f"flowers/jpg/{name}\n" for name in names))


def _write_text_files(root):
    """Writes tokenizers, a model's config and a conversation."""
    shutil.copy(support.vocabulary("red"), root / "vocab.txt")
    shutil.copy(support.tokenizer_json(), root)
    shutil.copy(support.sentencepiece_model(), root / "tokenizer.model")
    for name in ("CLIP", "Detr", "Segformer"):
        (root / name.lower()).mkdir()
        config = {"image_processor_type": f"{name}ImageProcessor"}
        (root / name.lower() / "preprocessor_config.json").write_text(json.dumps(config))
    turns = [{"role": "user", "content": "a flower"}, {"role": "assistant", "content": "red"}]
    (root / "talks.jsonl").write_text(json.dumps({"messages": turns}))


def _write_two_pngs(directory, pixels=None):
    if pixels is None:
        pixels = support.noise(_HEIGHT, _WIDTH, 3)
    directory.mkdir(parents=True)
    for name in ("0.png", "1.png"):
        (directory / name).write_bytes(support.encode(pixels, "PNG"))


def _write_coco(root):
    _write_two_pngs(root / "images")
    size = {"height": _HEIGHT, "width": _WIDTH}
    car = {"category_id": 1, "bbox": [5, 6, 20, 10], "segmentation": [[5, 6, 25, 6, 25, 16]]}
    instances = {
        "images": [{"id": n, "file_name": f"{n}.png", **size} for n in range(2)],
        "annotations": [car | {"image_id": n} for n in range(2)],
        "categories": [{"id": 1, "name": "car"}],
    }
    (root / "instances.json").write_text(json.dumps(instances))


def _write_voc(root):
    _write_two_pngs(root / "JPEGImages")
    three_classes = support.noise(_HEIGHT, _WIDTH) // 99
    _write_two_pngs(root / "SegmentationClass", three_classes)


def _write_yolo(root):
    _write_two_pngs(root / "images/train")
    (root / "labels/train").mkdir(parents=True)
    (root / "labels/train/0.txt").write_text("0 0.4 0.4 0.5 0.3")
    (root / "data.yaml").write_text("train: images/train\nnames: [car]")


def _write_videos(root):
    if not importlib.util.find_spec("av"):  # The frameworks' environment does without.
        return
    from tests import videos

    for class_name in ("run", "walk"):
        videos.write(root / class_name / "a.mp4")
