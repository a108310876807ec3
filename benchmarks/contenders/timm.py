"""timm's own training transform, on Pillow, with erasing and mixing on the batch."""

from typing import Any

import torch
import work
from PIL import Image
from timm import data
from timm.data.random_erasing import RandomErasing

from contenders import pool


def deit(row: work.Row, files: work.Files) -> work.Steps:
    policy = "rand-m9-mstd0.5-inc1"
    transform = data.create_transform(work.CROP, True, auto_augment=policy, use_prefetcher=True)
    mix = data.FastCollateMixup(0.8, 1.0, num_classes=work.CLASSES)
    erase = RandomErasing(0.25, mode="pixel", device="cpu")

    def make(paths: list[str]) -> Any:
        batch, labels = mix([(transform(Image.open(path).convert("RGB")), 0) for path in paths])
        return erase(batch.to(torch.float32).mul_(1 / 127.5).sub_(1)).permute(0, 2, 3, 1), labels

    return pool.steps(make, files.paths(row), row)
