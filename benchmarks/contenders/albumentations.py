"""Albumentations, on OpenCV's decoder. Its antialiasing filter is the area one."""

from typing import Any

import albumentations as A
import cv2
import numpy as np
import work
from PIL import Image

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


def dino(row: work.Row, files: work.Files) -> work.Steps:
    def view(size: int, scale: tuple[float, float], *more: Any) -> Any:
        filter = cv2.INTER_AREA if row.antialias else cv2.INTER_CUBIC
        crop = A.RandomResizedCrop((size, size), scale, interpolation=filter)
        colours = [A.ColorJitter(0.4, 0.4, 0.2, 0.1, p=0.8), A.ToGray(p=0.2)]
        blur = A.GaussianBlur(0, (0.1, 2))
        transform = A.Compose([crop, A.HorizontalFlip(), *colours, blur, *more])
        return lambda image: transform(image=image)["image"]

    large, small = view(224, (0.4, 1), A.Solarize(p=0.1)), view(96, (0.05, 0.4))
    return pool.steps(
        lambda paths: pool.views(list(map(decode, paths)), large, small), files.paths(row), row
    )


def detection(row: work.Row, files: work.Files) -> work.Steps:
    # Every photo here has a long side of 640 already, so one resize does it.
    steps = [A.RandomScale((-0.9, 1), p=1), A.RandomCrop(640, 640, pad_if_needed=True)]
    transform = A.Compose([*steps, A.HorizontalFlip()], A.BboxParams("pascal_voc", clip=True))

    def make(items: list[Any]) -> Any:
        examples = [transform(image=decode(path), bboxes=boxes) for path, boxes in items]
        images = pool.stacked([each["image"] for each in examples], False)
        return images, np.concatenate([each["bboxes"].reshape(-1, 5) for each in examples])

    return pool.steps(make, files.objects(), row)


def segmentation(row: work.Row, files: work.Files) -> work.Steps:
    scale, crop = A.RandomScale((-0.5, 1), p=1), A.RandomCrop(512, 512, True, fill_mask=255)
    transform = A.Compose([scale, crop, A.HorizontalFlip(), A.ColorJitter(0.4, 0.4, 0.4, 0.1, p=1)])

    def make(pairs: list[Any]) -> Any:
        examples = [transform(image=decode(a), mask=np.asarray(Image.open(b))) for a, b in pairs]
        return tuple(
            pool.stacked([e[key] for e in examples], key == "mask") for key in ("image", "mask")
        )

    return pool.steps(make, files.masked(), row)
