"""Which steps share a pass, and which wait for the batch."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tfext.engine.joining import JoiningOp
from tfext.engine.op import Batchable, BatchOp, Op
from tfext.engine.passes import FusingOp, Pass, Phase

Step = Callable[..., Any]


def expanded(steps: Iterable[Step]) -> tuple[Step, ...]:
    """With each op as those that it stands for."""
    return tuple(
        part for step in steps for part in (step.stands_for() if isinstance(step, Op) else [step])
    )


def fuse(steps: Iterable[Step]) -> list[Any]:
    """The same steps, with each run of ops that can share a pass as one `Pass`."""
    stages: list[Any] = []
    for step in expanded(steps):
        if not isinstance(step, FusingOp):
            stages.append(step)
        elif stages and isinstance(stages[-1], Pass) and stages[-1].takes(step):
            stages[-1] = Pass((*stages[-1].ops, step))
        else:
            stages.append(Pass((step,)))
    return stages


def batch_starts(steps: Sequence[Step]) -> tuple[int, int]:
    """From which step on they can run on whole batches, and from which they must.

    The last steps make the large float32 outputs, which on a batch are written once and not copied.
    """
    must = next((i for i, step in enumerate(steps) if isinstance(step, BatchOp)), len(steps))
    for step in steps[must:]:
        if isinstance(step, Op) and not (_takes_batches(step) or isinstance(step, BatchOp)):
            raise ValueError(f"{step} works on single examples. Put it before {steps[must]}.")
    can = must
    while can and _takes_batches(steps[can - 1]):
        can -= 1
    return can, must


def join_places(steps: Sequence[Step]) -> list[int]:
    """Of the steps before which examples have to meet their partners."""
    return [place for place, step in enumerate(steps) if isinstance(step, JoiningOp)]


def batch_fills(steps: Iterable[Any]) -> dict[str, float]:
    """Also those of the pipelines and specs within the steps."""
    fills: dict[str, float] = {}
    for step in steps:
        inner = step.holds_steps() if isinstance(step, Op) else getattr(step, "steps", ())
        fills |= batch_fills(inner) | dict(step.batch_fills() if isinstance(step, Op) else {})
    return fills


def _takes_batches(step: Step) -> bool:
    if isinstance(step, FusingOp):
        return step.phase >= Phase.TONE and step.takes_batches
    return isinstance(step, Batchable) and type(step).apply is Batchable.apply
