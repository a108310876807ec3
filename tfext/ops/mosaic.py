"""Mosaic: four examples laid around one point, as YOLO trains on.

It runs as two ops. The first lays the four images around the middle of a `Canvas`, which copies no
pixel. The second is an ordinary crop of that canvas. So it fuses with the geometry after it, and
only the part of the mosaic that is finally shown gets drawn.
"""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import tensorflow as tf

from tfext.common.argument_types import PerChannel
from tfext.engine import fields, moving, seeds
from tfext.engine.context import Context
from tfext.engine.fields import Example
from tfext.engine.joining import JoiningOp
from tfext.engine.lazy_image import can_hold
from tfext.engine.moving import Move
from tfext.engine.objects import object_rows
from tfext.engine.op import CompositeOp, Op, RoleOp
from tfext.engine.passes import GeometricOp
from tfext.engine.registry import built_in
from tfext.engine.roles import Image, Mask, Masks, Role, stays
from tfext.engine.running import run_steps
from tfext.engine.sizes import Size, height_and_width
from tfext.kernels.canvas import Canvas
from tfext.kernels.view import View
from tfext.ops.joins import image_size, refuse_panoptic_maps

# For each of the four images, whether it lies above and to the left of the middle.
_QUADRANTS = [[1, 1], [1, 0], [0, 1], [0, 0]]


@built_in
@dataclasses.dataclass(frozen=True)
class Mosaic(CompositeOp):
    """Combines four examples into one image, as YOLO's mosaic does.

    The four images meet at a random point in the middle half of each axis of a canvas. They are not
    resized, so resize them first. The example's own image is at the top left.

    If a crop comes next, also after `affine`, only the part of the mosaic that the crop shows is
    drawn.

    Args:
      size: The size of the canvas.
      pad_value: The value where no image covers the canvas: one number, or one for each channel.

    Example:
      >>> import tfext
      >>> coco = tfext.Coco("samples/coco/instances.json", "samples/coco/images")
      >>> spec = "decode|resize_long(64)|mosaic(128, pad_value=114)|pad_objects(80)"
      >>> batch = next(iter(tfext.load(coco, preprocess=spec, batch_size=4)))
      >>> batch["image"].shape, batch["boxes"].shape
      (TensorShape([4, 128, 128, 3]), TensorShape([4, 80, 4]))
    """

    size: Size
    pad_value: PerChannel = 0

    def parts(self) -> tuple[Op, ...]:
        return _LayOutQuadrants(self), MosaicFrame(self.size)

    def expand(self) -> tuple[Op, ...]:
        return self.parts()

    def apply(self, example: Example, context: Context) -> Example:
        return run_steps(self.parts(), example, context)


@dataclasses.dataclass(frozen=True)
class _LayOutQuadrants(JoiningOp, RoleOp):
    """Lays four examples around the middle of a canvas that is large enough to hold them whole."""

    mosaic: Mosaic
    count: ClassVar[int] = 4
    never_throws: ClassVar[bool] = True

    def __str__(self) -> str:
        return str(self.mosaic)

    def runs_as(self, native: bool) -> str:
        return "joins four examples, and leaves the drawing to the next pass"

    def check_partner(self, example: Example, context: Context) -> Example:
        roles = _coordinate_roles(example, context)
        unclipped = [
            Move(k, k, role) for k, role in roles.items() if not context.state[k].is_clipped
        ]
        for key in roles:
            if key not in object_rows(example, context):
                raise ValueError(f'{self} cannot join "{key}", which has no row for each box.')
        refuse_panoptic_maps(self, example, context)
        example = super().check_partner(example, context)
        # What sticks out of an image is cut off now, since it would lie on the next image.
        whole = View.whole(image_size(example, context))
        return moving.move_fields(self, unclipped, whole, example, context)

    def join(self, examples: Sequence[Example], context: Context) -> Example:
        sizes = [image_size(example, context) for example in examples]
        middle = tf.maximum(tf.reduce_max(sizes, axis=0), height_and_width(self.mosaic.size))
        corners = middle - tf.stack(sizes) * _QUADRANTS
        canvas_size = 2 * middle

        canvases = {}
        for key, role in context.roles_in(examples[0], Image | Mask).items():
            parts = [fields.get(example, key) for example in examples]
            fill = self._fill(key, role, parts[0])
            canvases[key] = Canvas(parts, corners, canvas_size, fill, isinstance(role, Masks))

        shifted = []
        for example, size, start in zip(examples, sizes, tf.unstack(-corners)):
            view = View(
                size=canvas_size, source_size=size, window_start=start, window_size=canvas_size
            )
            for key, role in _coordinate_roles(example, context).items():
                example = fields.put(
                    example, key, role.move(fields.get(example, key), view, context)
                )
            shifted.append(fields.without(example, *canvases))
        return fields.updated(self.with_all_objects(shifted, context), canvases)

    def _fill(self, key: str, role: Role, field: tf.Tensor) -> PerChannel:
        fill = role.fill if isinstance(role, Mask) else self.mosaic.pad_value
        if not can_hold(field.dtype, fill) or np.size(fill) not in (1, field.shape[-1]):
            raise ValueError(
                f'{self}: "{key}" is {field.dtype.name} {field.shape}, which {fill} cannot pad.'
            )
        return fill


@dataclasses.dataclass(frozen=True)
class MosaicFrame(GeometricOp):
    """Crops the canvas so that its middle lies at a random point in the middle half of the crop."""

    size: Size
    never_throws: ClassVar[bool] = True

    def __str__(self) -> str:
        return "the mosaic's frame"

    def move(self, view: View, context: Context) -> View:
        size = np.array(height_and_width(self.size), np.int32)
        first, last = (size + 3) // 4, 3 * size // 4
        point = first + seeds.below(context.draw_seed(), np.maximum(last - first, 0) + 1)
        return view.crop(view.size // 2 - point, size)


def _coordinate_roles(example: Example, context: Context) -> dict[str, Role]:
    """Returns the roles of the fields that move but have no pixels, such as boxes."""
    return {
        key: role
        for key, role in context.roles_in(example).items()
        if not isinstance(role, Image | Mask) and not stays(role)
    }
