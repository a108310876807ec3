"""Finds the images among an example's fields, and tells whether they could be a batch."""

from collections.abc import Iterable, Iterator

import tensorflow as tf

from tfext.engine import fields
from tfext.engine.field_op import FieldOp, ImageOp
from tfext.engine.fields import Example, Field
from tfext.engine.op import CompositeOp
from tfext.engine.passes import FusingOp, Pass
from tfext.engine.roles import Image, Mask
from tfext.engine.state import TraceState
from tfext.engine.steps import Step
from tfext.kernels.batch import DeferredImage


def find_images(steps: Iterable[Step], example: Example, state: TraceState) -> dict[str, Field]:
    """Returns the fields with the role of an image, and those that an op is told to take for one.

    If there are none, its masks stand in for them.
    """
    named = [op.input_key for op in image_ops(steps) if isinstance(op, FieldOp)]
    image_keys = [key for key, role in state.roles.items() if isinstance(role, Image)]
    image_keys += [key for key in named if state[key].role is None]
    mask_keys = [
        key
        for key, role in state.roles.items()
        if isinstance(role, Mask) and not role.has_row_per_object
    ]
    for keys in (image_keys, mask_keys):
        found = {key: fields.get(example, key) for key in keys}
        if found := {key: field for key, field in found.items() if _has_pixels(field)}:
            return found
    return {}


def _has_pixels(field: object) -> bool:
    return tf.is_tensor(field) or isinstance(field, DeferredImage)


def could_be_batch(steps: Iterable[Step], example: Example, state: TraceState) -> bool:
    """Whether the example has images, and all of them have a first axis of frames or examples."""
    images = find_images(steps, example, state)
    return bool(images) and all(map(_holds_several, images.values()))


def image_ops(steps: Iterable[Step]) -> Iterator[FusingOp | ImageOp]:
    """Yields the ops that work on pixels, also from within passes and ops such as `one_of`."""
    for step in steps:
        if isinstance(step, FusingOp | ImageOp):
            yield step
        elif isinstance(step, Pass):
            yield from step.ops
        elif isinstance(step, CompositeOp):
            yield from image_ops(step.parts())


def _holds_several(image: Field) -> bool:
    rank = image.shape.rank or 0
    if image.dtype == tf.string:
        return rank > 0 and image.shape != [1]  # Records often hold one file as such a vector.
    return rank > 3
