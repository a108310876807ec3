"""Draws small synthetic datasets, builds them with the real builders, and loads and shows them.

Example:
  tfext demo --output=demo.png
"""

from __future__ import annotations

import contextlib
import io
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags, logging

from tfext.scripts.support.command import Command

if TYPE_CHECKING:
    from PIL import Image

    from tfext.engine.fields import Example
    from tfext.engine.pipeline import Pipeline

COMMAND = Command("demo", __doc__)
_OUTPUT = flags.DEFINE_string("output", "tfext_demo.png", "The contact sheet.", COMMAND.flags)

_FLOWERS_SPEC = "decode|inception_crop(224, area_min=40)|flip_lr|randaug(2, 7)|value_range(-1, 1)"
_TIMING_SECONDS = 2


@COMMAND.main
def main() -> None:
    import tensorflow_datasets as tfds

    import tfext
    from tfext.inspection import sheet
    from tfext.scripts.support import synthetic

    tfds.disable_progress_bar()
    logging.set_verbosity(logging.ERROR)  # Hides the warning that this data is not official.
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        print("Drawing a synthetic flower set and a synthetic street video...")
        flowers = root / "flowers"
        street = root / "street"
        synthetic.write_flowers(flowers, counts=(96, 0, 0), side=400)
        synthetic.write_step(street, {"train": ["0000", "0001"]}, frames=16, size=(192, 624))
        flowers_pipeline = tfext.pipeline(_FLOWERS_SPEC)
        street_pipeline = tfext.step.train_pipeline(
            "kitti_step", crop_size=(193, 625), max_scale=1.3, min_scale=0.8
        )
        sheets = [
            _demonstrate("flowers102/segmentation", flowers, flowers_pipeline, num_drawn=6),
            _demonstrate("kitti_step/frames", street, street_pipeline, num_drawn=2),
        ]
    sheet.save([sheet.stack(sheets)], _OUTPUT.value)
    print(f"\nThe contact sheet is at {Path(_OUTPUT.value).resolve()}")


def _demonstrate(name: str, manual_dir: Path, pipeline: Pipeline, num_drawn: int) -> Image.Image:
    """Builds one dataset, prints its fields and speed, and returns a sheet of a few examples."""
    import tfext
    from tfext.inspection import sheet, showing

    data_dir = manual_dir.parent / "built"
    with contextlib.redirect_stdout(io.StringIO()):
        source = tfext.source(name, "train", data_dir=data_dir, manual_dir=manual_dir)
    print(f"\n{name}, built from {len(source)} synthetic examples")
    print(pipeline.explain(batched=True))
    batches = iter(tfext.load(source, preprocess=pipeline, shuffle=True, batch_size=8, epochs=-1))
    first_batch = next(batches)
    for key, value in first_batch.items():
        print(f"   {key:<24} {value.dtype.name:<8} {value.shape}")
    print(f"   {_examples_per_second(batches):,.0f} examples a second")

    if "label" in first_batch:  # A synthetic flower is not the species that its label names.
        labels = range(len(source.class_names))
        source.class_names = [f"synthetic, class {label}" for label in labels]
    sample = showing.take_sample(source, pipeline, num_drawn, shuffle=True)
    return sheet.draw([tile for tiles in sample.tiles() for tile in tiles])


def _examples_per_second(batches: Iterator[Example]) -> float:
    start = time.perf_counter()
    count = 0
    while time.perf_counter() - start < _TIMING_SECONDS:
        count += len(next(batches)["image"])
    return count / (time.perf_counter() - start)


if __name__ == "__main__":
    COMMAND.run()
