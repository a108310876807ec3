"""NVIDIA DALI on the CPU."""

import itertools
import os
from collections.abc import Callable
from typing import Any

import work
from nvidia.dali import fn, pipeline_def, types
from nvidia.dali.auto_aug import rand_augment


def _steps(row: work.Row, files: work.Files, make: Callable[[Any], Any]) -> work.Steps:
    threads = len(os.sched_getaffinity(0))

    @pipeline_def(
        batch_size=row.batch, num_threads=threads, device_id=None, enable_conditionals=True
    )
    def graph() -> Any:
        return make(fn.readers.file(files=files.paths(row), random_shuffle=row.training)[0])

    pipeline = graph()
    pipeline.build()
    for first in itertools.chain([True], itertools.repeat(False)):  # Only one is copied out.
        batch, *_ = pipeline.run()
        yield row.batch, batch.as_array() if first else None


def _floats(images: Any, **options: Any) -> Any:
    return fn.crop_mirror_normalize(images, mean=127.5, std=127.5, output_layout="HWC", **options)


def _random_crops(jpegs: Any, antialias: bool) -> Any:
    crops = fn.decoders.image_random_crop(jpegs, random_area=[0.05, 1], num_attempts=100)
    return fn.resize(crops, size=[work.CROP] * 2, antialias=antialias)


def photos(row: work.Row, files: work.Files) -> work.Steps:
    def training(jpegs: Any) -> Any:
        images, flip = _random_crops(jpegs, row.antialias), fn.random.coin_flip()
        return fn.flip(images, horizontal=flip) if row.uint8 else _floats(images, mirror=flip)

    def evaluation(jpegs: Any) -> Any:
        images = fn.resize(
            fn.decoders.image(jpegs), resize_shorter=work.SHORT_SIDE, antialias=row.antialias
        )
        return (fn.crop if row.uint8 else _floats)(images, crop=[work.CROP] * 2)

    return _steps(row, files, training if row.training else evaluation)


def vit(row: work.Row, files: work.Files) -> work.Steps:
    def make(jpegs: Any) -> Any:
        images = fn.flip(_random_crops(jpegs, False), horizontal=fn.random.coin_flip())
        options = {"shape": [work.CROP] * 2, "interp_type": types.INTERP_NN}
        return _floats(rand_augment.rand_augment(images, 2, 10, **options))

    return _steps(row, files, make)


def dino(row: work.Row, files: work.Files) -> work.Steps:
    def chance(p: float) -> Any:
        return fn.random.coin_flip(probability=p, dtype=types.BOOL)

    def view(photos: Any, size: int, area: list[float]) -> Any:
        images = fn.random_resized_crop(photos, size=size, random_area=area)
        if chance(0.8):
            factors = {"brightness": 0.4, "contrast": 0.4, "saturation": 0.2}
            drawn = {key: fn.random.uniform(range=[1 - s, 1 + s]) for key, s in factors.items()}
            images = fn.color_twist(images, hue=fn.random.uniform(range=[-36, 36]), **drawn)
        if chance(0.2):
            images = fn.hsv(images, saturation=0)
        if chance(0.5):
            images = fn.gaussian_blur(images, sigma=fn.random.uniform(range=[0.1, 2]))
        return _floats(images, mirror=fn.random.coin_flip())  # It is spared the solarizing.

    def make(jpegs: Any) -> Any:
        photos = fn.decoders.image(jpegs)
        large = [view(photos, 224, [0.4, 1]) for _ in range(2)]
        return fn.stack(*large), *(view(photos, 96, [0.05, 0.4]) for _ in range(8))

    return _steps(row, files, make)
