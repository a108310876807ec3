"""Draws examples with their labels, masks, boxes, keypoints, tracks and training targets."""

import itertools
from collections.abc import Iterator
from typing import Any

from absl import flags

from tfext.scripts.support.command import Command
from tfext.scripts.support.dataset import HELP, DatasetFlags

COMMAND = Command(
    "show", f"{__doc__}{HELP}It may also be a folder of panoptic maps, or videos.\n", "DATASET"
)
_DATASET = DatasetFlags(COMMAND.flags, __name__)
_OUTPUT = flags.DEFINE_string(
    "output", "sheet.png", "The image to write. A .gif is an animation.", COMMAND.flags
)
_COUNT = flags.DEFINE_integer("num_examples", 12, "How many to draw.", 1, 2000, COMMAND.flags)
_SHUFFLE = flags.DEFINE_bool("shuffle", False, "Draw random ones, not the first.", COMMAND.flags)
_SEED = flags.DEFINE_integer(
    "seed", 0, "For the shuffle and random ops.", flag_values=COMMAND.flags
)
_WIDTH = flags.DEFINE_integer("width", 1200, "Of the image.", 100, 8000, COMMAND.flags)
_COLUMNS = flags.DEFINE_integer("columns", None, "Tiles in a row.", 1, 100, COMMAND.flags)
_SEQUENCE = flags.DEFINE_string("sequence", None, "The one sequence_id to draw.", COMMAND.flags)
_VIDEO_FRAMES = 6
_CLIP = flags.DEFINE_integer("clip", None, "Draw clips of so many frames.", 1, 100, COMMAND.flags)
_PREDICTIONS = flags.DEFINE_string(
    "predictions", None, "<sequence>/<frame>.png maps to put beside the truth.", COMMAND.flags
)


@COMMAND.main
def main(dataset: str) -> None:
    from tfext.scripts.support import sheet

    drawn = list(itertools.islice(_drawn(dataset), _COUNT.value))
    if not drawn:
        raise ValueError("There are no examples to draw.")
    if _OUTPUT.value.lower().endswith(".gif"):
        pictures = sheet.animate(drawn, _WIDTH.value)
    else:
        columns = _COLUMNS.value or (len(drawn[0]) if 1 < len(drawn[0]) <= 10 else None)
        pictures = [sheet.draw(list(itertools.chain(*drawn)), _WIDTH.value, columns)]
    sheet.save(pictures, _OUTPUT.value)
    print(f"Drew {len(drawn)} examples in {_OUTPUT.value}")


def _drawn(dataset: str) -> Iterator[Any]:
    """Each example's tiles."""
    from tfext.scripts.support import predictions
    from tfext.scripts.support.export import NotesRoles
    from tfext.scripts.support.tiles import Painter
    from tfext.sources.folder import Folder
    from tfext.sources.frame_folder import FrameFolder
    from tfext.step import benchmarks, ids
    from tfext.storage import as_path

    named, wide = _DATASET.hints.given().benchmark, {"divisor": ids.PNG_INSTANCES}
    benchmark = benchmarks.Benchmark.of(named or benchmarks.KITTI)
    if predictions.holds_maps(dataset, benchmark):
        painter = Painter(facts=benchmarks.metadata(benchmark) | wide)
        return map(painter.tiles, predictions.Maps(dataset, benchmark).alone(_SEQUENCE.value))

    source = _DATASET.open(dataset, _CLIP.value or _VIDEO_FRAMES)
    if _CLIP.value and isinstance(source, Folder):
        source = FrameFolder(as_path(dataset))
    facts = {**source.facts.panoptic, **(benchmarks.metadata(benchmark) if named else {})}
    noted = NotesRoles()
    examples = _examples(source, noted)
    if _PREDICTIONS.value:
        maps = predictions.Maps(_PREDICTIONS.value, benchmarks.or_unknown(named))
        divisor, facts = facts.get("divisor", benchmark.divisor), facts | wide
        examples = (maps.beside(example, divisor) for example in examples)
    return map(Painter(source.class_names, {**source.roles, **noted.roles}, facts).tiles, examples)


def _examples(source: Any, noted: Any) -> Iterator[Any]:
    import tfext
    from tfext.engine import plan
    from tfext.engine.op import ClosingOp

    if _SEQUENCE.value is not None:
        source = source[source.column("sequence_id") == _SEQUENCE.value.encode()]
    if _CLIP.value and not isinstance(source, tfext.Videos):
        source = tfext.Clips(source, _CLIP.value, shift=_CLIP.value)
    # What would end the pipeline only lays out a batch.
    steps = [
        s for s in tfext.pipeline(_DATASET.preprocess.value).steps if not isinstance(s, ClosingOp)
    ]
    mixes = any(isinstance(step, tfext.ops.BatchOp | tfext.ops.JoiningOp) for step in steps)
    steps.insert(plan.batch_starts(steps)[1], noted)
    examples = tfext.load(
        source,
        preprocess=steps,
        shuffle=_SHUFFLE.value,
        seed=_SEED.value,
        num_samples=_COUNT.value,
        batch_size=min(_COUNT.value, 6) if mixes else None,
    )
    return (examples.unbatch() if mixes else examples).as_numpy_iterator()


if __name__ == "__main__":
    COMMAND.run()
