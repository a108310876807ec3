"""Times a pipeline stage by stage, and names its bottleneck."""

import itertools
import time
from typing import Any

from absl import flags

from tfext.scripts.support.command import Command
from tfext.scripts.support.dataset import HELP, DatasetFlags

COMMAND = Command("bench", __doc__ + HELP, "DATASET")
_DATASET = DatasetFlags(COMMAND.flags, __name__)
_BATCH_SIZE = flags.DEFINE_integer("batch_size", 16, "Examples a batch.", 1, None, COMMAND.flags)
_SECONDS = flags.DEFINE_float(
    "seconds", 3, "How long to time each stage.", 0.01, None, COMMAND.flags
)

_ADVICE = {
    "read": 'Store the records on a local disk, or stream them with shuffle="buffer".',
    "decode": "Try decode(precise=False), or store resized images with `tfext preprocess`.",
    "batch": "Give uint8 batches, and normalise them on the accelerator.",
}


@COMMAND.main
def main(dataset: str) -> None:
    import tensorflow as tf

    import tfext

    source, pipeline = _DATASET.open(dataset), tfext.pipeline(_DATASET.preprocess.value)
    if not len(source):
        raise ValueError(f"{dataset}: there are no records to time.")
    print(pipeline.explain(batched=True), end="\n\n")

    def load(steps: Any, batch_size: int | None = _BATCH_SIZE.value) -> Any:
        preprocess = tfext.pipeline(steps)
        return tfext.load(
            source, preprocess=preprocess, shuffle=True, epochs=-1, batch_size=batch_size
        )

    # Each stage is the pipeline cut off after one more step, so fusion works as it does in use.
    names = ["read", *map(str, pipeline.steps)]
    stages = [(name, load([*pipeline.steps[:i], _touch])) for i, name in enumerate(names)]
    specs = tf.nest.flatten(load(pipeline, batch_size=None).element_spec)
    if all(spec.shape.is_fully_defined() for spec in specs):
        stages.append(("batch", load(pipeline)))

    print(f"{'examples/s':>10} {'CPU ms':>8} {'added':>8}  up to and with")
    totals = [0.0]
    for name, stage in stages:
        speed, cost = _measure(stage)
        print(f"{speed:>10,.0f} {cost:>8.2f} {cost - totals[-1]:>+8.2f}  {name}", flush=True)
        totals.append(cost)

    # A later step can make an earlier one cheaper, as a crop does decoding.
    lasting = [min(totals[i:]) for i in range(len(totals))]
    shares = [after - before for before, after in itertools.pairwise(lasting)]
    name = stages[shares.index(max(shares))][0]
    print(f"\nThe bottleneck is {name}, with about {max(shares) / totals[-1]:.0%} of the CPU time.")
    print(
        _ADVICE.get(
            name.partition("(")[0],
            "Run it once ahead with `tfext preprocess`, unless it is random.",
        )
    )


def _touch(example: dict[str, Any]) -> dict[str, Any]:
    """A few numbers that depend on every field: cheap to batch, whatever the shapes."""
    import tensorflow as tf

    fields = tf.nest.flatten(example, expand_composites=True)
    firsts = [tf.io.serialize_tensor(tf.reshape(field, [-1])[:1]) for field in fields]
    return {"touched": tf.strings.length(firsts)}


def _measure(dataset: Any) -> tuple[float, float]:
    """Examples a second, and CPU milliseconds an example."""
    import tensorflow as tf

    batches = iter(dataset)
    for duration in (_SECONDS.value / 3, _SECONDS.value):  # The first round is to warm up.
        next(batches)
        wall, cpu, count = time.perf_counter(), time.process_time(), 0
        while not count or time.perf_counter() - wall < duration:
            count += len(tf.nest.flatten(next(batches))[0])
    return count / (time.perf_counter() - wall), (time.process_time() - cpu) / count * 1000


if __name__ == "__main__":
    COMMAND.run()
