"""FFCV, from a file of its own format that holds the original JPEGs."""

import io
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import work
from ffcv.fields import IntField, RGBImageField
from ffcv.fields.rgb_image import IMAGE_MODES, RandomResizedCropRGBImageDecoder
from ffcv.loader import Loader, OrderOption
from ffcv.transforms import RandomHorizontalFlip
from ffcv.writer import MIN_PAGE_SIZE, DatasetWriter
from PIL import Image

from contenders import pool


class OriginalJpegField(RGBImageField):
    """Stores a JPEG as it is. FFCV would encode it again, larger and slower to decode."""

    def encode(
        self,
        destination: np.ndarray,
        jpeg: bytes,
        allocate: Callable[[int], tuple[int, np.ndarray]],
    ) -> None:
        destination["mode"] = IMAGE_MODES["jpg"]
        destination["width"], destination["height"] = Image.open(io.BytesIO(jpeg)).size
        destination["data_ptr"], storage = allocate(len(jpeg))
        storage[:] = np.frombuffer(jpeg, np.uint8)


def photos(row: work.Row, files: work.Files) -> work.Steps:
    jpegs = [Path(path).read_bytes() for path in files.paths(row)]
    write(files.beton("ffcv"), OriginalJpegField(), jpegs)
    return train(row, files.beton("ffcv"), len(jpegs))


def from_shrunk(row: work.Row, paths: list[str], beton: Path, mode: str) -> work.Steps:
    """Trains on photos that were shrunk beforehand, and stored as "jpg" or as "raw" pixels."""
    images = [np.asarray(Image.open(path).convert("RGB")) for path in paths]
    write(beton, RGBImageField(mode, max_resolution=work.FFCV_LONG_SIDE), images)
    return train(row, beton, len(images))


def write(beton: Path, field: RGBImageField, images: list[bytes] | list[np.ndarray]) -> None:
    # Small pages and one writer leave the least padding in the file.
    fields = {"image": field, "label": IntField()}
    writer = DatasetWriter(str(beton), fields, page_size=MIN_PAGE_SIZE, num_workers=1)
    writer.from_indexed_dataset([(image, 0) for image in images])


def train(row: work.Row, beton: Path, count: int) -> work.Steps:
    """Takes batches in turn from a loader for each core, which is faster than one with workers."""

    def make_batches() -> Iterator[tuple[np.ndarray, ...]]:
        crop = RandomResizedCropRGBImageDecoder((work.CROP, work.CROP), scale=(0.05, 1.0))
        loader = Loader(
            str(beton),
            row.batch,
            num_workers=1,
            order=OrderOption.RANDOM,
            # Each epoch allocates new buffers, which would weigh on so small a dataset.
            indices=np.tile(np.arange(count, dtype=np.uint64), 100),
            pipelines={"image": [crop, RandomHorizontalFlip()]},
            custom_fields={"image": RGBImageField},
        )
        while True:
            yield from loader

    for batches in itertools.cycle([make_batches() for _ in range(pool.CORES)]):
        images, _ = next(batches)
        yield row.batch, images
