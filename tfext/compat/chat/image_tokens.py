"""Counts the tokens that images will take, from the sizes that they are stored in."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfext.common.datasets import Dataset
from tfext.compat.chat.families import Family
from tfext.compat.pretrained.patches import Qwen2VLProcessor
from tfext.engine.context import Context
from tfext.engine.op import Op
from tfext.engine.passes import FusingOp, GeometricOp
from tfext.engine.pipeline import Pipeline
from tfext.engine.running import name_of
from tfext.engine.steps import Step, expand
from tfext.kernels.view import View


def count_image_tokens(family: Family, augment: Sequence[Step], sizes: np.ndarray) -> np.ndarray:
    """Returns the tokens of each image, after `augment` and the model's own resize.

    `sizes` has a row of (height, width) for each image.
    """
    if family.tokens_per_image or not len(sizes):
        return np.full(len(sizes), family.tokens_per_image or 0, np.int64)
    assert isinstance(family.processor, Qwen2VLProcessor)
    steps: list[Step] = [*augment, *family.processor.geometry_ops()]
    patch_size = family.processor.patch_size

    @tf.autograph.experimental.do_not_convert
    def count(size: tf.Tensor) -> tf.Tensor:
        return family.count_tokens_in_grids(_find_size_after(steps, size) // patch_size)

    distinct, indices = np.unique(sizes.astype(np.int32), axis=0, return_inverse=True)
    counts = Dataset.from_tensor_slices(distinct).map(count).batch(len(distinct))
    return counts.get_single_element().numpy().astype(np.int64)[indices.ravel()]


def _find_size_after(steps: Sequence[Step], size: tf.Tensor) -> tf.Tensor:
    """Returns the size that the steps give an image. Raises if that is not known in advance."""
    for step in expand(steps):
        if isinstance(step, Pipeline):
            size = _find_size_after(step.steps, size)
        elif isinstance(step, Op) and not step.may_move("image"):
            continue
        elif isinstance(step, GeometricOp):
            context, whole = Context(native=True), View.whole(size)
            size = step.move_for_example({}, whole, context).size
            # A random op is fine if it keeps the size, as a flip does, or gives a fixed one.
            if context.draws and size is not whole.size and tf.get_static_value(size) is None:
                raise _make_unknown_size_error(step)
        elif not isinstance(step, FusingOp):  # Those that are left, as randaug, keep the size.
            raise _make_unknown_size_error(step)
    return size


def _make_unknown_size_error(step: Step) -> ValueError:
    return ValueError(
        f"lengths cannot tell the size of an image after {name_of(step)}, and this model's number "
        "of tokens depends on it. If the final size is the same without that step, call lengths on "
        "a second tfext.chat whose augment omits it."
    )
