"""Draws small synthetic datasets, builds them with the real builders, and loads and shows them."""

import contextlib
import io
import tempfile
import time
from pathlib import Path
from typing import Any

from absl import flags, logging

from tfext.scripts.support.command import Command

COMMAND = Command("demo", __doc__)
_OUTPUT = flags.DEFINE_string("output", "tfext_demo.png", "The contact sheet.", COMMAND.flags)


@COMMAND.main
def main() -> None:
    import tensorflow_datasets as tfds

    import tfext
    from tfext.scripts.support import sheet, synthetic

    tfds.disable_progress_bar()
    logging.set_verbosity(logging.ERROR)  # Nobody needs telling that these frames are unofficial.
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        print("Drawing a synthetic flower set and a synthetic street video...")
        synthetic.write_flowers(root / "flowers", counts=(96, 0, 0), side=400)
        synthetic.write_step(root / "street", {"train": ["0000", "0001"]}, 16, (192, 624))
        flowers = "decode|inception_crop(224, area_min=40)|flip_lr|randaug(2, 7)|value_range(-1, 1)"
        street = tfext.step.train_pipeline(
            "kitti_step", crop_size=(193, 625), max_scale=1.3, min_scale=0.8
        )
        sheets = [
            _try_out("flowers102/segmentation", root / "flowers", tfext.pipeline(flowers), 6),
            _try_out("kitti_step/frames", root / "street", street, 2),
        ]
    sheet.save([sheet.stack(sheets)], _OUTPUT.value)
    print(f"\nThe contact sheet is at {Path(_OUTPUT.value).resolve()}")


def _try_out(name: str, files: Path, pipeline: Any, drawn: int) -> Any:
    """Builds, times and draws one dataset."""
    import tfext
    from tfext.scripts.support import sheet, tiles

    with contextlib.redirect_stdout(io.StringIO()):
        source = tfext.source(name, "train", data_dir=files.parent / "built", manual_dir=files)
    print(
        f"\n{name}, built from {len(source)} synthetic examples\n{pipeline.explain(batched=True)}"
    )
    batches = iter(tfext.load(source, preprocess=pipeline, shuffle=True, batch_size=8, epochs=-1))
    first = next(batches)
    for key, value in first.items():
        print(f"   {key:<24} {value.dtype.name:<8} {value.shape}")
    start, count = time.perf_counter(), 0
    while time.perf_counter() - start < 2:
        count += len(next(batches)["image"])
    print(f"   {count / (time.perf_counter() - start):,.0f} examples a second")

    examples = [{key: value[row].numpy() for key, value in first.items()} for row in range(drawn)]
    # A drawn flower is not the species that its label names.
    names = (
        [f"synthetic, class {n}" for n in range(102)] if "label" in first else source.class_names
    )
    painter = tiles.Painter(names, source.roles, source.facts.panoptic)
    return sheet.draw([tile for example in examples for tile in painter.tiles(example)])


if __name__ == "__main__":
    COMMAND.run()
