"""The benchmark's rows, and the files that they read. Every contender's process imports this."""

import collections
import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

CROP, SHORT_SIDE = 224, 256
BATCH, CLASSES = 64, 102
STEP_BATCH = 4
CLIP_FRAMES, CLIP_STRIDE = 16, 4
FFCV_LONG_SIDE = 341  # Of the photos that FFCV shrinks beforehand: a short side of 256, at 4:3.
_KINDS_ON_JPEGS = (
    *("photos", "vit", "deit", "dino", "detection", "segmentation"),
    *("processor", "chat", "yolo"),
)

# Endlessly: how many examples were just made, and for the first at least, an array of them.
Steps = Iterator[tuple[int, Any]]


@dataclasses.dataclass(frozen=True)
class Row:
    title: str
    kind: str  # Each contender has a function of this name.
    peers: tuple[str, ...]
    training: bool = False
    antialias: bool = True
    uint8: bool = False
    downscale: bool = False
    precise: bool = True
    photos: str = "flowers"  # Or "imagenet" or "large", which are made from those.
    form: str = "records"  # What tfext reads: these, "memory", "pixels", "tar" or "table".
    batch: int = BATCH
    two_frames: bool = False
    processor: dict[str, Any] = dataclasses.field(default_factory=dict)  # Its config.
    filter: str = "bilinear"
    tones_within: bool = False  # Whether each view's own spec has the value range.
    peers_shrink: bool = False  # Whether the peers read photos that were shrunk beforehand.

    @property
    def saves_work(self) -> bool:
        """Whether tfext or the peers are spared a part of what the other side does."""
        return self.downscale or not self.precise or self.form == "pixels" or self.peers_shrink

    @property
    def ours(self) -> tuple[str, ...]:
        """tfext remembers places in JPEGs, so on those it runs as in a first epoch too."""
        remembers = self.kind in _KINDS_ON_JPEGS and self.form != "pixels"
        return ("ours", "first") if remembers else ("ours",)


_PLAIN = ("torchvision", "albumentations", "stock")
_FAST = (*_PLAIN, "dataio")
_ALL = (*_FAST, "grain", "dali", "ffcv", "plain_tfds", "mindspore")
_FASTEST = ("torchvision", "dataio")
_DEEPLAB2 = ("deeplab2",)
_TRAINING: dict[str, Any] = {"training": True, "uint8": True}
_PLAIN_DINO: dict[str, Any] = {
    "training": True,
    "batch": 16,
    "filter": "bicubic",
    "antialias": False,
}


def _processor(title: str, name: str, batch: int = 16, **settings: Any) -> Row:
    config = {"image_processor_type": f"{name}ImageProcessor", **settings}
    return Row(f"Processor: {title}", "processor", ("transformers",), batch=batch, processor=config)


ROWS = {
    "eval_uint8": Row("Flowers102 evaluation, uint8", "photos", (*_FAST, "dali"), uint8=True),
    "train_uint8": Row("Training, uint8", "photos", _ALL, **_TRAINING),
    "imprecise": Row(
        "The same, with precise=False", "photos", _FASTEST, **_TRAINING, precise=False
    ),
    "eval": Row("Evaluation, float32", "photos", _FAST),
    "train": Row("Training, float32", "photos", (*_FAST, "dali"), training=True),
    "train_plain": Row(
        "Training, float32, no antialiasing", "photos", _PLAIN, True, antialias=False
    ),
    "bare": Row("Evaluation in a bare map, float32", "photos", ("stock",), form="memory"),
    "imagenet_eval": Row(
        "Evaluation on 110 KB photos", "photos", _FAST, uint8=True, photos="imagenet"
    ),
    "imagenet": Row("Training on 110 KB photos", "photos", _FAST, **_TRAINING, photos="imagenet"),
    "large": Row(
        "Training on 12 megapixels", "photos", _FAST, **_TRAINING, photos="large", batch=4
    ),
    "downscale": Row(
        "The same, with downscale",
        "photos",
        ("stock",),
        **_TRAINING,
        downscale=True,
        photos="large",
        batch=4,
    ),
    "stored": Row(
        "Stored pixels, against the peers' JPEGs", "photos", _FASTEST, **_TRAINING, form="pixels"
    ),
    "shrunk": Row(
        "Original JPEGs, against FFCV's shrunk photos",
        "photos",
        ("ffcv_jpeg", "ffcv_raw"),
        **_TRAINING,
        peers_shrink=True,
    ),
    "tar": Row("Training from a tar", "photos", ("webdataset",), **_TRAINING, form="tar"),
    "table": Row("Training from a table of paths", "photos", _FASTEST, **_TRAINING, form="table"),
    "vit": Row("ViT: RandAugment", "vit", ("big_vision", "torchvision", "dali"), True),
    "deit": Row("DeiT: also erasing and mixing", "deit", ("torchvision", "timm"), True),
    "dino": Row("DINO: ten views, antialiased", "dino", (*_FAST[:2], "dali"), True, batch=16),
    "dino_plain": Row("DINO, plain bicubic", "dino", ("albumentations",), **_PLAIN_DINO),
    "dino_within": Row(
        "The same, value range in each view",
        "dino",
        ("albumentations",),
        **_PLAIN_DINO,
        tones_within=True,
    ),
    "hf_resnet": _processor("ResNet", "ConvNext", size=224),
    "hf_vit": _processor("ViT", "ViT"),
    "hf_clip": _processor("CLIP", "CLIP"),
    "hf_naflex": _processor("SigLIP 2 NaFlex", "Siglip2"),
    "hf_qwen": _processor("Qwen2-VL", "Qwen2VL", 4),
    "hf_llava": _processor("LLaVA-NeXT", "LlavaNext", 4, size=336, crop_size=336),
    "hf_detr": _processor("DETR", "Detr", 4),
    "chat": Row("Chats with 1 to 3 photos, for Qwen2-VL", "chat", ("transformers",), batch=4),
    "detection": Row("COCO large-scale jitter", "detection", _FAST[:2], True, batch=16),
    "yolo": Row(
        "YOLO: mosaic, warp and HSV at 640", "yolo", ("ultralytics",), **_TRAINING, batch=16
    ),
    "segmentation": Row("VOC segmentation", "segmentation", _FAST[:2], True, batch=16),
    "video": Row("Video clips: 16 frames at 224", "video", ("torchcodec",), **_TRAINING, batch=4),
    "step": Row("KITTI-STEP training, one frame", "step_training", _DEEPLAB2, training=True),
    "step_two": Row(
        "KITTI-STEP training, two frames", "step_training", _DEEPLAB2, True, two_frames=True
    ),
    "convert": Row("STEP conversion", "conversion", _DEEPLAB2),
    "merge": Row("Merging a model's outputs", "merging", _DEEPLAB2),
    "stq": Row("STQ", "stq", _DEEPLAB2),
    "bert": Row("BERT tokens in map", "bert", ("vit_jax",)),
    "tiny": Row("Tiny records, shuffled", "tiny_records", ("stock",)),
}


@dataclasses.dataclass(frozen=True)
class Files:
    real: Path
    made: Path  # What run.py prepares from the real data.

    @property
    def tfds(self) -> Path:
        return self.made / "tfds"

    def folder(self, photos: str) -> Path:
        """A set of photos as one class's folder, in the order that their records have."""
        return self.made / photos / "all"

    def paths(self, row: Row) -> list[str]:
        return sorted(map(str, self.folder(row.photos).iterdir()))

    def records(self, photos: str) -> Path:
        return self.made / f"{photos}_records"

    def beton(self, contender: str) -> Path:
        """The file in FFCV's format that this contender writes for itself, and then reads."""
        return self.made / f"{contender}.beton"

    def config(self, row: Row) -> Path:
        return self.made / row.processor["image_processor_type"]

    @property
    def chats(self) -> Path:
        return self.made / "chats.jsonl"

    @property
    def chat_model(self) -> Path:
        return self.made / "models/chat"

    @property
    def tiny(self) -> str:
        return str(self.made / "tiny.tfrecord")

    @property
    def stored(self) -> Path:
        return self.made / "stored"

    @property
    def tar(self) -> str:
        return str(self.made / "flowers.tar")

    @property
    def table(self) -> Path:
        return self.made / "flowers.csv"

    @property
    def coco(self) -> tuple[Path, Path]:
        return self.real / "coco/annotations/instances_val2017.json", self.real / "coco/val2017"

    def objects(self) -> list[tuple[str, Any]]:
        """Each COCO photo, and its boxes as rows of (x, y, x, y, label)."""
        content = json.loads(self.coco[0].read_text())
        boxes = collections.defaultdict(list)
        for each in content["annotations"]:
            x, y, width, height = each["bbox"]
            boxes[each["image_id"]].append([x, y, x + width, y + height, each["category_id"]])
        return [
            (
                str(self.coco[1] / each["file_name"]),
                np.array(boxes[each["id"]], np.float32).reshape(-1, 5),
            )
            for each in content["images"]
        ]

    @property
    def yolo(self) -> Path:
        return self.made / "yolo"

    @property
    def voc(self) -> tuple[Path, Path]:
        return self.real / "voc/JPEGImages", self.real / "voc/SegmentationClass"

    def masked(self) -> list[tuple[str, ...]]:
        return list(zip(*(sorted(map(str, folder.iterdir())) for folder in self.voc)))

    @property
    def video(self) -> str:
        return str(self.real / "video/nasa_256p.mp4")

    @property
    def step_tree(self) -> Path:
        return self.real / "kitti_step"

    @property
    def vocabulary(self) -> str:
        return str(self.real / "text" / "bert-base-uncased-vocab.txt")

    def step_records(self, row: Row) -> Path:
        return self.made / f"step_{1 + row.two_frames}"

    def captions(self) -> list[str]:
        return (self.real / "text" / "val.en.txt").read_text(encoding="utf-8").splitlines()
