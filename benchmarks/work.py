"""The benchmark's rows, and the files that they read. Every contender's process imports this."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

CROP = 224
BATCH = 64
STEP_BATCH = 4
FLOOR_GOAL = 1.3  # Times the floor's CPU time, at most.

# Endlessly: how many examples were just made, and for the first at least, an array of them.
Steps = Iterator[tuple[int, Any]]


@dataclasses.dataclass(frozen=True)
class Row:
    title: str
    kind: str  # Each contender has a function of this name.
    goal: float  # Times the fastest peer.
    peers: tuple[str, ...] = ("stock", "plain_tfds", "dali", "mindspore")
    training: bool = False
    antialias: bool = True
    uint8: bool = False
    short_side: int = 256
    downscale: bool = False
    stored: bool = False
    two_frames: bool = False

    @property
    def has_floor(self) -> bool:
        return self.kind in ("flowers", "step_training") and not self.stored


_DEEPLAB2 = ("deeplab2",)
ROWS = {
    "eval": Row("Flowers102 evaluation, float32", "flowers", 1.7),
    "train": Row("Flowers102 training, float32", "flowers", 1.7, training=True),
    "eval_uint8": Row("Evaluation, uint8", "flowers", 2.2, uint8=True),
    "train_uint8": Row("Training, uint8", "flowers", 2.2, training=True, uint8=True),
    "eval_plain": Row("Evaluation, no antialiasing", "flowers", 1.15, antialias=False),
    "train_plain": Row(
        "Training, no antialiasing", "flowers", 1.15, training=True, antialias=False
    ),
    "downscale": Row("Evaluation, downscale", "flowers", 2.1, ("stock", "dali"), downscale=True),
    "downscale_224": Row(
        "Evaluation, downscale, short side 224",
        "flowers",
        2.1,
        ("stock", "dali"),
        short_side=224,
        downscale=True,
    ),
    "stored": Row(
        "Stored pixels, uint8 (different work)",
        "flowers",
        5,
        ("stock",),
        training=True,
        uint8=True,
        stored=True,
    ),
    "step": Row("KITTI-STEP training, one frame", "step_training", 3, _DEEPLAB2, training=True),
    "step_two": Row(
        "KITTI-STEP training, two frames",
        "step_training",
        3.5,
        _DEEPLAB2,
        training=True,
        two_frames=True,
    ),
    "convert": Row("STEP conversion, one frame", "conversion", 5, _DEEPLAB2),
    "convert_two": Row("STEP conversion, two frames", "conversion", 5, _DEEPLAB2, two_frames=True),
    "stq": Row("STQ", "stq", 5, _DEEPLAB2),
    "bert": Row("BERT tokens in map", "bert", 3, ("vit_jax",)),
}


@dataclasses.dataclass(frozen=True)
class Files:
    real: Path
    made: Path  # What run.py prepares from the real data.

    @property
    def tfds(self) -> Path:
        return self.made / "tfds"

    @property
    def photos(self) -> Path:
        """The training photos as one class's folder, in the order that TFDS stores them."""
        return self.made / "photos" / "all"

    @property
    def stored(self) -> Path:
        return self.made / "stored"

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
