"""NVIDIA DALI on the CPU."""

import itertools
import os

import work
from nvidia.dali import fn, pipeline_def, types


def photos(row: work.Row, files: work.Files) -> work.Steps:
    @pipeline_def(batch_size=work.BATCH, num_threads=len(os.sched_getaffinity(0)), device_id=None)
    def graph() -> object:
        paths = files.paths(row)
        jpegs, _ = fn.readers.file(files=paths, random_shuffle=row.training)
        filter = {"interp_type": types.INTERP_LINEAR, "antialias": row.antialias}
        if row.training:
            crops = fn.decoders.image_random_crop(jpegs, random_area=[0.05, 1], num_attempts=100)
            images = fn.resize(crops, size=[work.CROP] * 2, **filter)
        else:
            images = fn.resize(fn.decoders.image(jpegs), resize_shorter=work.SHORT_SIDE, **filter)
        mirror = fn.random.coin_flip() if row.training else 0
        if row.uint8:
            return (
                fn.flip(images, horizontal=mirror)
                if row.training
                else fn.crop(images, crop=[work.CROP] * 2)
            )
        return fn.crop_mirror_normalize(
            images, crop=[work.CROP] * 2, mirror=mirror, mean=127.5, std=127.5, output_layout="HWC"
        )

    pipeline = graph()
    pipeline.build()
    for first in itertools.chain([True], itertools.repeat(False)):  # Only one is copied out.
        (batch,) = pipeline.run()
        yield work.BATCH, batch.as_array() if first else None
