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
      keys: All that the model takes. Other fields are dropped.
    """

    before_decode: Sequence[ops.Op] = ()
    after_decode: Sequence[ops.Op] = ()
    last: Sequence[ops.Op]
    keys: Sequence[str]

    def add_to(self, pipeline: Pipeline) -> Pipeline:
        """Returns a pipeline that starts with `decode`, with these ops in their places."""
        decode, *others = pipeline.steps
        steps: list[Step] = [*self.before_decode, decode, *self.after_decode, *others]
        steps += [*self.last, ops.Keep(*self.keys)]
        return dataclasses.replace(pipeline, steps=tuple(steps))


def map_labels(reduce_labels: bool) -> LabelOps:
    """Returns the ops for a map of classes, in which the loss ignores all padding."""
    return LabelOps(
        before_decode=[ops.MaskFill(IGNORE)],
        last=[ops.SegmentationLabels(reduce_labels)],
        keys=[PIXEL_VALUES, LABELS],
    )
