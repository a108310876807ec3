"""Albumentations, on OpenCV's decoder. Its antialiasing filter is the area one."""

from typing import Any

import albumentations as A
import cv2
import work

from contenders import pool

cv2.setNumThreads(0)  # The batches are what runs in parallel.


def decode(path: str) -> Any:
    return cv2.imread(path, cv2.IMREAD_COLOR_RGB)


def photos(row: work.Row, files: work.Files) -> work.Steps:
    filter, size = cv2.INTER_AREA if row.antialias else cv2.INTER_LINEAR, (work.CROP, work.CROP)
    steps = [A.SmallestMaxSize(work.SHORT_SIDE, interpolation=filter), A.CenterCrop(*size)]
    if row.training:
        steps = [A.RandomResizedCrop(size, (0.05, 1), interpolation=filter), A.HorizontalFlip()]
    transform = A.Compose(steps)

    def make(paths: list[str]) -> Any:
        return pool.stacked([transform(image=decode(path))["image"] for path in paths], row.uint8)

    return pool.steps(make, files.paths(row), row)
