"""WebDataset's shuffled stream, with torchvision's decoder and transforms."""

import itertools
from typing import Any

import torch
import webdataset
import work
from torchvision import io

from contenders import pool, torchvision


def photos(row: work.Row, files: work.Files) -> work.Steps:
    return from_shards(row, files.tar, pool.CORES)


def from_shards(row: work.Row, shards: str, workers: int) -> work.Steps:
    transform = torchvision.geometry(row)

    def make(sample: dict[str, Any]) -> Any:
        data = torch.frombuffer(sample["jpg"], dtype=torch.uint8)
        return transform(io.decode_image(data, io.ImageReadMode.RGB))

    samples = webdataset.WebDataset(shards, resampled=True, shardshuffle=False).shuffle(1000)
    batches = samples.map(make).batched(row.batch, lambda images: pool.stacked(images, row.uint8))
    return zip(
        itertools.repeat(row.batch), webdataset.WebLoader(batches, None, num_workers=workers)
    )
