"""What can be told about a list of steps without running it.

A step is an op, a nested pipeline or a plain function. Of the last two nothing is assumed: they may
read, write or move any field, and they take one example at a time.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

from tfext.engine.checks import may_throw
from tfext.engine.op import BatchOp, CompositeOp, Op, touches
from tfext.engine.passes import FusingOp, Pass

Step: TypeAlias = Callable[..., object]


def expand(steps: Iterable[Step]) -> tuple[Step, ...]:
    """Replaces each op that is short for others by those others."""
    expanded: list[Step] = []
    for step in steps:
        expanded += step.expand() if isinstance(step, CompositeOp) else [step]
    return tuple(expanded)


def fuse(steps: Iterable[Step]) -> list[Step]:
    """Returns the same steps, with each run of ops that can share a pass as one `Pass`."""
    fused: list[Step] = []
    for step in expand(steps):
        last = fused[-1] if fused else None
        if not isinstance(step, FusingOp):
            fused.append(step)
        elif isinstance(last, Pass) and last.can_take(step):
            fused[-1] = Pass((*last.ops, step))
        else:
            fused.append(Pass((step,)))
    return fused


def unfuse(steps: Iterable[Step]) -> list[Step]:
    """Returns the same steps, with the ops of each `Pass` in its place."""
    return [op for step in steps for op in (step.ops if isinstance(step, Pass) else (step,))]


class BatchSplit(NamedTuple):
    """A list of steps, cut into three parts by whether they take examples or batches.

    The last steps of a pipeline usually make its large float32 outputs. Run on the batch, they
    write those once, and no copy into the batch is needed. So `load` runs `either` on batches.
    """

    on_examples: tuple[Step, ...]
    either: tuple[Step, ...]
    on_batches: tuple[Step, ...]  # From the first `BatchOp` on.


def split_for_batching(steps: Sequence[Step]) -> BatchSplit:
    """Cuts the steps into three. Raises if an op for single examples follows one for batches."""
    end = next((i for i, step in enumerate(steps) if isinstance(step, BatchOp)), len(steps))
    for step in steps[end:]:
        if isinstance(step, Op) and not isinstance(step, BatchOp) and not takes_batches(step):
            raise ValueError(f"{step} works on single examples. Put it before {steps[end]}.")
    start = end
    # One that may raise stays with the examples, where a guard can find the record.
    while start > 0 and takes_batches(steps[start - 1]) and not may_throw(steps[start - 1]):
        start -= 1
    return BatchSplit(tuple(steps[:start]), tuple(steps[start:end]), tuple(steps[end:]))


def may_be_written(key: str, steps: Iterable[Step]) -> bool:
    """Whether any of the steps may add this field."""
    return any(not isinstance(step, Op) or touches(step.writes(), key) for step in steps)


def check_order(steps: Sequence[Step]) -> None:
    """Raises if any step must not come after an earlier one."""
    for index, earlier in enumerate(steps):
        if isinstance(earlier, Op):
            for later in steps[index + 1 :]:
                earlier.check_before(later)
                for part in later.parts() if isinstance(later, CompositeOp) else ():
                    earlier.check_before(part)
    split_for_batching(steps)


def takes_batches(step: Step) -> bool:
    """Whether an op says so. That does not hold for a subclass with an `apply` of its own."""
    if not isinstance(step, Op):
        return False
    for ancestor in type(step).__mro__:
        if "takes_batches" in ancestor.__dict__:
            return step.takes_batches
        if "apply" in ancestor.__dict__:
            break
    return False
