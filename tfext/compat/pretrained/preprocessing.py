"""A model's preprocessing in parts, and how those are joined for evaluation and for training."""

import dataclasses

from tfext import ops
from tfext.compat.pretrained.labels import LabelOps
from tfext.engine.op import BatchOp
from tfext.engine.pipeline import Pipeline
from tfext.engine.steps import Step
from tfext.ops.resizes import Antialias


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """What a config is translated into.

    Attributes:
      decode: The first op.
      geometry: The ops that bring an image to the model's size for evaluation.
      random_crop: The op that does so for training, or None if that makes no sense.
      inputs: The ops that normalize the image, and lay it out as the model takes it.
      labels: The ops that make its labels, if those are wanted and it has any.
    """

    decode: ops.Op
    geometry: list[ops.Op]
    random_crop: ops.Op | None
    inputs: list[ops.Op]
    labels: LabelOps | None = None

    def to_pipeline(self, train: bool, augment: Pipeline) -> Pipeline:
        """Joins the parts and `augment`, whose roles and other arguments hold for the result."""
        middle = self._crop_and_augment(augment) if train else self._augment_and_resize(augment)
        joined = dataclasses.replace(augment, steps=(self.decode, *middle, *self.inputs))
        return self.labels.add_to(joined) if self.labels else joined

    def _crop_and_augment(self, augment: Pipeline) -> list[Step]:
        if self.random_crop is None:
            raise ValueError(
                "train=True takes a random crop of one fixed size, which does not suit this "
                "processor. Leave it out, and give your own steps, as in augment='flip_lr'."
            )
        return [self.random_crop, ops.FlipLr(), *augment.steps]

    def _augment_and_resize(self, augment: Pipeline) -> list[Step]:
        """The resize comes last, so that the model gets a size that it takes.

        Only ops such as `mixup` follow it, since they need a batch of images of one size.
        """
        steps = augment.steps
        end = next((i for i, step in enumerate(steps) if isinstance(step, BatchOp)), len(steps))
        return [*steps[:end], *self.geometry, *steps[end:]]


def random_crop_op(size: tuple[int, int], method: str, antialias: Antialias) -> ops.Op:
    """Returns torchvision's `RandomResizedCrop` with its default ranges."""
    return ops.InceptionCrop(size, 8, 100, method, antialias, style="torchvision")
