"""dataio-rs, whose bilinear filter antialiases."""

import itertools
import os
import random
from typing import Any

import dataio
import work


def _as_ours(images: Any, row: work.Row) -> Any:
    """It normalises only with the channels first. This view costs nothing."""
    return images if row.uint8 else images.transpose(0, 2, 3, 1)


def photos(row: work.Row, files: work.Files) -> work.Steps:
    size, image = {"h": work.CROP, "w": work.CROP}, dataio.slot("image").decode_image()
    if row.training:
        image = image.random_resized_crop(**size, scale=(0.05, 1), interp="bilinear").hflip()
    else:
        image = image.resize_short(work.SHORT_SIDE, interp="bilinear").center_crop(**size)
    if not row.uint8:
        image = image.normalize(mean=[0.5] * 3, std=[0.5] * 3)
    paths = files.paths(row)
    order = iter(lambda: random.choice(paths), None) if row.training else itertools.cycle(paths)
    records = ({"image": path} for path in order)
    pipeline = dataio.pipeline(image, dataio.batch(row.batch, prefetch=2))
    in_flight = 2 * len(os.sched_getaffinity(0))
    with pipeline.bind(lambda: records).run("numpy", concurrency=in_flight) as batches:
        yield from ((row.batch, _as_ours(batch["image"], row)) for batch in batches)
