"""The ops that `pretrained(model, labels=True)` adds to a model's pipeline."""

import dataclasses
from collections.abc import Sequence

from tfext import ops
from tfext.compat.pretrained.common import PIXEL_VALUES
from tfext.engine.pipeline import Pipeline
from tfext.engine.steps import Step
from tfext.ops.labels import IGNORE, LABELS


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelOps:
    """The ops that make a model's labels, by their place in its pipeline.

    Attributes:
      before_decode: Those that need no image. Here they leave decoding and resizing in one pass.
      after_decode: Those that need the original image.
      last: Those that make the labels of the finished example.
      keys: All that the model takes. Other fields are dropped, unless this is None.
    """

    before_decode: Sequence[ops.Op] = ()
    after_decode: Sequence[ops.Op] = ()
    last: Sequence[ops.Op]
    keys: Sequence[str] | None

    def add_to(self, pipeline: Pipeline) -> Pipeline:
        """Returns a pipeline that starts with `decode`, with these ops in their places."""
        decode, *others = pipeline.steps
        steps: list[Step] = [*self.before_decode, decode, *self.after_decode, *others, *self.last]
        if self.keys is not None:
            steps.append(ops.Keep(*self.keys))
        return dataclasses.replace(pipeline, steps=tuple(steps))


def check_old_reduce_labels(reduce_labels: bool, do_reduce_labels: bool) -> None:
    """Raises where transformers 4 and 5 would number the classes differently."""
    if reduce_labels and not do_reduce_labels:
        raise ValueError(
            "its config has the old reduce_labels=true, with which the model was trained, but "
            "which transformers 5 ignores. Rename it to do_reduce_labels or remove it. Or leave "
            'out labels=, and add the step "segmentation_labels(reduce_labels=True)".'
        )


def map_labels(reduce_labels: bool) -> LabelOps:
    """Returns the ops for a map of classes, in which the loss ignores all padding."""
    return LabelOps(
        before_decode=[ops.MaskFill(IGNORE)],
        last=[ops.SegmentationLabels(reduce_labels)],
        keys=[PIXEL_VALUES, LABELS],
    )
