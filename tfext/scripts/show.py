"""Draws examples with their labels, masks, boxes, keypoints, tracks and training targets."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from absl import flags

from tfext.scripts.support.command import Command
from tfext.scripts.support.dataset import DATASET_HELP, DatasetFlags

if TYPE_CHECKING:
    from tfext.engine.fields import Example
    from tfext.engine.roles import Role
    from tfext.scripts.support.sheet import Tile
    from tfext.sources.source import Source

COMMAND = Command(
    "show",
    f"{__doc__}{DATASET_HELP}It may also be a folder of panoptic maps, or videos.\n",
    "DATASET",
)
_DATASET = DatasetFlags(COMMAND.flags, __name__)
_OUTPUT = flags.DEFINE_string(
    "output", "sheet.png", "The image to write. A .gif is an animation.", COMMAND.flags
)
_NUM_EXAMPLES = flags.DEFINE_integer(
    "num_examples", 12, "How many examples to draw.", 1, 2000, COMMAND.flags
)
_SHUFFLE = flags.DEFINE_bool("shuffle", False, "Draw random ones, not the first.", COMMAND.flags)
_SEED = flags.DEFINE_integer(
    "seed", 0, "The seed of the shuffle and of random ops.", flag_values=COMMAND.flags
)
_WIDTH = flags.DEFINE_integer("width", 1200, "The width of the output.", 100, 8000, COMMAND.flags)
_COLUMNS = flags.DEFINE_integer("columns", None, "How many tiles a row has.", 1, 100, COMMAND.flags)
_SEQUENCE = flags.DEFINE_string("sequence", None, "Draw only this sequence_id.", COMMAND.flags)
_CLIP = flags.DEFINE_integer("clip", None, "Draw clips of this many frames.", 1, 100, COMMAND.flags)
_PREDICTIONS = flags.DEFINE_string(
    "predictions", None, "<sequence>/<frame>.png maps to put beside the truth.", COMMAND.flags
)

_DEFAULT_CLIP_LENGTH = 6  # For video files.
_MIXING_BATCH_SIZE = 6  # For ops that combine examples, such as mixup.
_MAX_TILES_IN_OWN_ROW = 10


@COMMAND.main
def main(dataset: str) -> None:
    from tfext.scripts.support import sheet

    tiles_by_example = list(itertools.islice(_paint_examples(dataset), _NUM_EXAMPLES.value))
    if not tiles_by_example:
        raise ValueError("There are no examples to draw.")
    if _OUTPUT.value.lower().endswith(".gif"):
        images = sheet.animate(tiles_by_example, _WIDTH.value)
    else:
        columns = _COLUMNS.value
        tiles_per_example = len(tiles_by_example[0])
        if columns is None and 1 < tiles_per_example <= _MAX_TILES_IN_OWN_ROW:
            columns = tiles_per_example
        tiles = list(itertools.chain.from_iterable(tiles_by_example))
        images = [sheet.draw(tiles, _WIDTH.value, columns)]
    sheet.save(images, _OUTPUT.value)
    print(f"Drew {len(tiles_by_example)} examples in {_OUTPUT.value}")


def _paint_examples(dataset: str) -> Iterator[list[Tile]]:
    """Returns the tiles of each example."""
    from tfext.scripts.support import predictions
    from tfext.scripts.support.tiles import Painter
    from tfext.step import benchmarks, ids

    benchmark_name = _DATASET.hints.parse().benchmark
    benchmark = benchmarks.Benchmark.of(benchmark_name or benchmarks.KITTI)
    if predictions.is_map_folder(dataset, benchmark):
        painter = Painter(panoptic=benchmarks.metadata(benchmarks.with_png_divisor(benchmark)))
        maps = predictions.PredictedMaps(dataset, benchmark)
        return map(painter.tiles, maps.as_examples(_SEQUENCE.value))

    source = _DATASET.open(dataset, _CLIP.value, _DEFAULT_CLIP_LENGTH)
    panoptic = dict(source.facts.panoptic)
    if benchmark_name:
        panoptic.update(benchmarks.metadata(benchmark))
    examples, roles = _load_examples(source)
    if _PREDICTIONS.value:
        maps = predictions.PredictedMaps(_PREDICTIONS.value, benchmarks.resolve(benchmark_name))
        true_divisor = panoptic.get("divisor", benchmark.divisor)
        examples = (maps.add_prediction(example, true_divisor) for example in examples)
        panoptic["divisor"] = ids.PNG_INSTANCES
    painter = Painter(source.class_names, {**source.roles, **roles}, panoptic)
    return map(painter.tiles, examples)


def _load_examples(source: Source) -> tuple[Iterator[Example], dict[str, Role]]:
    """Returns the preprocessed examples as NumPy values, and the roles that their fields have."""
    import tfext
    from tfext.engine.op import CollatingOp
    from tfext.engine.steps import expand
    from tfext.loader.load import describe_fields

    if _SEQUENCE.value is not None:
        source = source[source.column("sequence_id") == _SEQUENCE.value.encode()]
    if _CLIP.value and not isinstance(source, tfext.Videos):
        source = tfext.Clips(source, _CLIP.value, shift=_CLIP.value)

    steps = list(expand(tfext.pipeline(_DATASET.preprocess.value).steps))
    # Padded fields can be drawn, but not those that a batch has made ragged or laid end to end.
    steps = [
        s for s in steps if isinstance(s, tfext.ops.PadBatch) or not isinstance(s, CollatingOp)
    ]
    needs_batches = any(isinstance(step, tfext.ops.BatchOp | tfext.ops.JoiningOp) for step in steps)
    fields = describe_fields(source, steps, batched=needs_batches)
    roles = {key: info.role for key, info in fields.items() if info.role is not None}

    examples = tfext.load(
        source,
        preprocess=steps,
        shuffle=_SHUFFLE.value,
        seed=_SEED.value,
        num_samples=_NUM_EXAMPLES.value,
        batch_size=min(_NUM_EXAMPLES.value, _MIXING_BATCH_SIZE) if needs_batches else None,
    )
    if needs_batches:
        examples = examples.unbatch()
    return examples.as_numpy_iterator(), roles


if __name__ == "__main__":
    COMMAND.run()
