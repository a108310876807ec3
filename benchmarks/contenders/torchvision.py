"""torchvision's v2 transforms, on uint8 tensors from its own decoder."""

from collections.abc import Callable
from typing import Any

import work
from torchvision import io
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
