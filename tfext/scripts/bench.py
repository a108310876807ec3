"""Times each stage of a pipeline, and tells you which one is the bottleneck.

Example:
  tfext bench photos/ --preprocess="decode|inception_crop(224)|flip_lr|value_range(-1, 1)"
"""

from __future__ import annotations

import itertools
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from absl import flags

from tfext.scripts.support.command import Command
from tfext.scripts.support.dataset import DATASET_HELP, DatasetFlags

if TYPE_CHECKING:
    import tensorflow as tf

    from tfext.engine.fields import Example
    from tfext.engine.pipeline import Pipeline
    from tfext.engine.steps import Step
    from tfext.sources.source import Source

COMMAND = Command("bench", __doc__ + DATASET_HELP, "DATASET")
_DATASET = DatasetFlags(COMMAND.flags, __name__)
_BATCH_SIZE = flags.DEFINE_integer(
    "batch_size", 16, "The number of examples in a batch.", lower_bound=1, flag_values=COMMAND.flags
)
_SECONDS = flags.DEFINE_float(
    "seconds", 3, "How long to time each stage.", lower_bound=0.01, flag_values=COMMAND.flags
)

# Reading is taken to hold the pipeline back if it is hardly faster alone than with all the steps,
# and yet most of the cores are idle.
_MAX_SPEEDUP_OF_READING_ALONE = 1.5
_MAX_FRACTION_OF_BUSY_CORES = 0.5


class _Stage(NamedTuple):
    name: str
    step: Step | None  # None for reading and for batching.
    dataset: tf.data.Dataset


class _Timing(NamedTuple):
    examples_per_second: float
    cpu_ms_per_example: float


@COMMAND.main
def main(dataset: str) -> None:
    import tfext
    from tfext.common import progress

    source = _DATASET.open(dataset)
    pipeline = tfext.pipeline(_DATASET.preprocess.value)
    if not len(source):
        raise ValueError(f"{dataset}: there are no records to time.")
    print(pipeline.explain(batched=True), end="\n\n")
    stages = _build_stages(source, pipeline)
    timings = [_measure(stage.dataset) for stage in progress.track(stages, "stages")]
    added_ms = _divide_cost([timing.cpu_ms_per_example for timing in timings])

    print(f"{'examples/s':>10} {'CPU ms':>8} {'added':>8}  up to and with")
    for stage, (speed, total_ms), added in zip(stages, timings, added_ms):
        print(f"{speed:>10,.0f} {total_ms:>8.2f} {added:>+8.2f}  {stage.name}")
    if _waits_for_reading(timings):
        print("\nThe bottleneck is read: the cores are mostly idle, and wait for the data.")
        print(_advise_on_reading(source, is_waiting=True))
        return
    slowest = stages[added_ms.index(max(added_ms))]
    fraction = max(added_ms) / sum(added_ms)
    print(f"\nThe bottleneck is {slowest.name}, with about {fraction:.0%} of the CPU time.")
    if slowest is stages[0]:
        print(_advise_on_reading(source, is_waiting=False))
    else:
        print(_advise_on_step(slowest.step))


def _build_stages(source: Source, pipeline: Pipeline) -> list[_Stage]:
    """Returns a stage for reading, for each step, and if possible for batching.

    Each dataset runs the pipeline up to its step, so that steps are fused as they are in real use.
    """
    import tensorflow as tf

    import tfext
    from tfext.inspection.reading import touch_every_field

    def load(preprocess: Pipeline, batch_size: int | None = _BATCH_SIZE.value) -> tf.data.Dataset:
        return tfext.load(
            source, preprocess=preprocess, shuffle=True, epochs=-1, batch_size=batch_size
        )

    stages = []
    for num_steps, step in enumerate([None, *pipeline.steps]):
        shortened = tfext.pipeline([*pipeline.steps[:num_steps], touch_every_field])
        stages.append(_Stage("read" if step is None else str(step), step, load(shortened)))
    specs = tf.nest.flatten(load(pipeline, batch_size=None).element_spec)
    if all(spec.shape.is_fully_defined() for spec in specs):
        stages.append(_Stage("batch", None, load(pipeline)))
    return stages


def _measure(dataset: Iterable[Example]) -> _Timing:
    batches = iter(dataset)
    _time_batches(batches, _SECONDS.value / 3)  # To warm up.
    return _time_batches(batches, _SECONDS.value)


def _time_batches(batches: Iterator[Example], seconds: float) -> _Timing:
    import tensorflow as tf

    next(batches)
    wall_start = time.perf_counter()
    cpu_start = time.process_time()
    count = 0
    while not count or time.perf_counter() - wall_start < seconds:
        count += len(tf.nest.flatten(next(batches))[0])
    wall_seconds = time.perf_counter() - wall_start
    cpu_seconds = time.process_time() - cpu_start
    return _Timing(count / wall_seconds, 1000 * cpu_seconds / count)


def _divide_cost(cpu_ms: Sequence[float]) -> list[float]:
    """Returns each stage's part of the whole pipeline's CPU time, given the total up to each."""
    # A later step can make an earlier one cheaper, as a crop does for decoding. So count only the
    # part of each total that no later stage saves again.
    remaining_ms = [min(cpu_ms[stage:]) for stage in range(len(cpu_ms))]
    return [after - before for before, after in itertools.pairwise([0.0, *remaining_ms])]


def _waits_for_reading(timings: Sequence[_Timing]) -> bool:
    """Returns whether a slow store sets the pace, which CPU time does not show."""
    from tfext import storage

    reading, whole = timings[0], timings[-1]
    busy_cores = whole.examples_per_second * whole.cpu_ms_per_example / 1000
    speedup = reading.examples_per_second / whole.examples_per_second
    is_mostly_idle = busy_cores < _MAX_FRACTION_OF_BUSY_CORES * storage.cores()
    return is_mostly_idle and speedup < _MAX_SPEEDUP_OF_READING_ALONE


def _advise_on_reading(source: Source, is_waiting: bool) -> str:
    import tensorflow as tf

    from tfext import storage

    first_name = os.fsdecode(source.name(tf.zeros([1], tf.int64)).numpy()[0])
    is_in_shards = bool(source.facts.files) and source.facts.paths is None
    is_remote = any(map(storage.is_url, [first_name, *source.facts.files]))
    if not is_remote and not is_waiting:
        if is_in_shards:
            return 'The other steps cost even less. shuffle="buffer" reads in larger blocks.'
        return "The other steps cost even less. `tfext build` packs small files into shards."
    if is_in_shards:
        advice = 'Read in blocks with shuffle="buffer"'
    else:
        advice = "Pack the files into shards with `tfext build`"
    if is_remote:
        return f"{advice}, raise num_parallel_reads, or copy the data to a local disk."
    return f"{advice}, or use a faster disk."


def _advise_on_step(step: Step | None) -> str:
    from tfext import ops
    from tfext.ops.values import NormalizeOp

    if step is None or isinstance(step, NormalizeOp):
        return "Give uint8 batches, and normalize them on the accelerator."
    if isinstance(step, ops.Decode) and step.precise:
        return "Try decode(precise=False), or store resized images with `tfext preprocess`."
    if isinstance(step, ops.Decode):
        return "Store resized images with `tfext preprocess`."
    return "Run it once ahead with `tfext preprocess`, unless it is random."


if __name__ == "__main__":
    COMMAND.run()
