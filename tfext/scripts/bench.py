"""Times a pipeline stage by stage, and names its bottleneck."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from absl import flags

from tfext.scripts.support.command import Command
from tfext.scripts.support.dataset import DATASET_HELP, DatasetFlags

if TYPE_CHECKING:
    import tensorflow as tf

    from tfext.engine.fields import Example
    from tfext.engine.pipeline import Pipeline
    from tfext.sources.source import Source

COMMAND = Command("bench", __doc__ + DATASET_HELP, "DATASET")
_DATASET = DatasetFlags(COMMAND.flags, __name__)
_BATCH_SIZE = flags.DEFINE_integer(
    "batch_size", 16, "The number of examples in a batch.", lower_bound=1, flag_values=COMMAND.flags
)
_SECONDS = flags.DEFINE_float(
    "seconds", 3, "How long to time each stage.", lower_bound=0.01, flag_values=COMMAND.flags
)

_ADVICE = {
    "read": 'Store the records on a local disk, or stream them with shuffle="buffer".',
    "decode": "Try decode(precise=False), or store resized images with `tfext preprocess`.",
    "batch": "Give uint8 batches, and normalise them on the accelerator.",
}
_DEFAULT_ADVICE = "Run it once ahead with `tfext preprocess`, unless it is random."


class _Timing(NamedTuple):
    examples_per_second: float
    cpu_ms_per_example: float


@COMMAND.main
def main(dataset: str) -> None:
    import tfext

    source = _DATASET.open(dataset)
    pipeline = tfext.pipeline(_DATASET.preprocess.value)
    if not len(source):
        raise ValueError(f"{dataset}: there are no records to time.")
    print(pipeline.explain(batched=True), end="\n\n")
    stages = _build_stages(source, pipeline)

    print(f"{'examples/s':>10} {'CPU ms':>8} {'added':>8}  up to and with")
    cpu_ms: list[float] = []
    for name, batches in stages:
        speed, total_ms = _measure(batches)
        added_ms = total_ms - cpu_ms[-1] if cpu_ms else total_ms
        print(f"{speed:>10,.0f} {total_ms:>8.2f} {added_ms:>+8.2f}  {name}", flush=True)
        cpu_ms.append(total_ms)
    _print_bottleneck([name for name, _ in stages], cpu_ms)


def _build_stages(source: Source, pipeline: Pipeline) -> list[tuple[str, tf.data.Dataset]]:
    """Returns a name and a dataset for reading, for each step, and if possible for batching.

    Each dataset runs the pipeline up to its step, so that steps are fused as they are in real use.
    """
    import tensorflow as tf

    import tfext

    def load(preprocess: Pipeline, batch_size: int | None = _BATCH_SIZE.value) -> tf.data.Dataset:
        return tfext.load(
            source, preprocess=preprocess, shuffle=True, epochs=-1, batch_size=batch_size
        )

    stages = []
    for num_steps, name in enumerate(["read", *map(str, pipeline.steps)]):
        shortened = tfext.pipeline([*pipeline.steps[:num_steps], _touch_every_field])
        stages.append((name, load(shortened)))
    specs = tf.nest.flatten(load(pipeline, batch_size=None).element_spec)
    if all(spec.shape.is_fully_defined() for spec in specs):
        stages.append(("batch", load(pipeline)))
    return stages


def _touch_every_field(example: Example) -> Example:
    """Returns a few numbers that depend on every field, and can be batched whatever its shape."""
    import tensorflow as tf

    fields = tf.nest.flatten(example, expand_composites=True)
    first_values = [tf.io.serialize_tensor(tf.reshape(field, [-1])[:1]) for field in fields]
    return {"touched": tf.strings.length(first_values)}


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


def _print_bottleneck(names: list[str], cpu_ms: list[float]) -> None:
    """Names the stage that adds the most CPU time, given the total up to each stage."""
    # A later step can make an earlier one cheaper, as a crop does for decoding. So count only the
    # part of each total that no later stage saves again.
    remaining_ms = [min(cpu_ms[stage:]) for stage in range(len(cpu_ms))]
    added_ms = [after - before for before, after in itertools.pairwise([0.0, *remaining_ms])]
    name = names[added_ms.index(max(added_ms))]
    fraction = max(added_ms) / cpu_ms[-1]
    print(f"\nThe bottleneck is {name}, with about {fraction:.0%} of the CPU time.")
    op_name = name.partition("(")[0]
    print(_ADVICE.get(op_name, _DEFAULT_ADVICE))


if __name__ == "__main__":
    COMMAND.run()
