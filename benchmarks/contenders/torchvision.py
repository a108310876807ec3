"""torchvision's v2 transforms, on uint8 tensors from its own decoder."""

import random
from collections.abc import Callable
from typing import Any

import torch
import work
from torchvision import io, tv_tensors
from torchvision.transforms import v2

from contenders import pool


def decode(path: str) -> Any:
    return io.decode_image(io.read_file(path), io.ImageReadMode.RGB)


def geometry(row: work.Row) -> Callable[[Any], Any]:
    """From CxHxW to HxWxC, which is how the pixels lie already."""
    steps = [v2.Resize(work.SHORT_SIDE, antialias=row.antialias), v2.CenterCrop(work.CROP)]
    if row.training:
        crop = v2.RandomResizedCrop(work.CROP, (0.05, 1), antialias=row.antialias)
        steps = [crop, v2.RandomHorizontalFlip()]
    transform = v2.Compose(steps)
    return lambda image: transform(image).permute(1, 2, 0)


def photos(row: work.Row, files: work.Files) -> work.Steps:
    transform = geometry(row)

    def make(paths: list[str]) -> Any:
        return pool.stacked([transform(decode(path)) for path in paths], row.uint8)

    return pool.steps(make, files.paths(row), row)


def _cropped(size: int, scale: tuple[float, float], *more: Any, antialias: bool = True) -> Any:
    crop = v2.RandomResizedCrop(size, scale, antialias=antialias)
    transform = v2.Compose([crop, v2.RandomHorizontalFlip(), *more])
    return lambda image: transform(image).permute(1, 2, 0)


def vit(row: work.Row, files: work.Files) -> work.Steps:
    view = _cropped(work.CROP, (0.05, 1), v2.RandAugment(2, 10), antialias=False)
    return pool.steps(
        lambda paths: pool.stacked([view(decode(p)) for p in paths], False), files.paths(row), row
    )


def deit(row: work.Row, files: work.Files) -> work.Steps:
    view, erase = (
        _cropped(work.CROP, (0.08, 1), v2.RandAugment(2, 9)),
        v2.RandomErasing(0.25, value="random", inplace=True),
    )
    classes = {"num_classes": work.CLASSES}
    mix = v2.RandomChoice([v2.MixUp(alpha=0.8, **classes), v2.CutMix(alpha=1.0, **classes)])

    def make(paths: list[str]) -> Any:
        batch = pool.stacked([view(decode(path)) for path in paths], False).permute(0, 3, 1, 2)
        for image in batch:
            erase(image)
        batch, labels = mix(batch, torch.zeros(len(paths), dtype=torch.int64))
        return batch.permute(0, 2, 3, 1), labels

    return pool.steps(make, files.paths(row), row)


def dino(row: work.Row, files: work.Files) -> work.Steps:
    colours = [
        v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
        v2.RandomGrayscale(0.2),
        v2.RandomApply([v2.GaussianBlur(9)], 0.5),
    ]
    large = _cropped(224, (0.4, 1), *colours, v2.RandomSolarize(128, 0.1))
    small = _cropped(96, (0.05, 0.4), *colours)
    return pool.steps(
        lambda paths: pool.views(list(map(decode, paths)), large, small), files.paths(row), row
    )


def detection(row: work.Row, files: work.Files) -> work.Steps:
    jitter, crop = (
        v2.ScaleJitter((640, 640), antialias=False),
        v2.RandomCrop(640, pad_if_needed=True),
    )
    transform = v2.Compose([jitter, crop, v2.RandomHorizontalFlip(), v2.SanitizeBoundingBoxes()])

    def example(path: str, rows: Any) -> Any:
        image, rows = decode(path), torch.as_tensor(rows)
        boxes = tv_tensors.BoundingBoxes(rows[:, :4], format="xyxy", canvas_size=image.shape[1:])
        return transform({"image": image, "boxes": boxes, "labels": rows[:, 4]})

    def make(items: list[Any]) -> Any:
        examples = [example(*item) for item in items]
        images = pool.stacked([each["image"].permute(1, 2, 0) for each in examples], False)
        return images, torch.cat([each["boxes"] for each in examples])

    return pool.steps(make, files.objects(), row)


def segmentation(row: work.Row, files: work.Files) -> work.Steps:
    crop = v2.RandomCrop(512, pad_if_needed=True, fill={tv_tensors.Mask: 255, "others": 0})
    rest = v2.Compose([crop, v2.RandomHorizontalFlip(), v2.ColorJitter(0.4, 0.4, 0.4, 0.1)])

    def example(photo: str, png: str) -> Any:
        image, mask = decode(photo), tv_tensors.Mask(io.decode_image(png))
        side = round(min(image.shape[1:]) * random.uniform(0.5, 2))
        return rest(*v2.Resize(side, antialias=False)(image, mask))

    def make(pairs: list[Any]) -> Any:
        images, masks = zip(*(example(*pair) for pair in pairs))
        return pool.stacked([image.permute(1, 2, 0) for image in images], False), torch.stack(masks)

    return pool.steps(make, files.masked(), row)
