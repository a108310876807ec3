"""Ultralytics' own training set, at its default settings."""

from typing import Any

import cv2
import work
from ultralytics.cfg import get_cfg
from ultralytics.data.dataset import YOLODataset

from contenders import pool

cv2.setNumThreads(0)  # The batches are what runs in parallel.


def yolo(row: work.Row, files: work.Files) -> work.Steps:
    classes = {"names": {number: str(number) for number in range(80)}, "channels": 3}
    dataset = YOLODataset(
        str(files.yolo / "images"), data=classes, hyp=get_cfg(), batch_size=row.batch
    )
    # It adds rare blurs if Albumentations is installed, which is no part of this work.
    steps = dataset.transforms.transforms
    steps[:] = [step for step in steps if type(step).__name__ != "Albumentations"]

    def make(records: list[int]) -> Any:
        batch = dataset.collate_fn([dataset[record] for record in records])
        return batch["img"].permute(0, 2, 3, 1), batch["bboxes"]

    # Its buffer of decoded images is not safe for threads.
    return pool.steps(make, range(len(dataset)), row, ways=[pool.in_processes])
