"""`tfext.to_original`: takes a prediction back through an evaluation pipeline's geometry.

Crops, pads, resizes and flips are all affine maps. So it is enough to follow three corners of the
original image through the ops. They give the whole map, and one warp then undoes it.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
import tensorflow as tf

from tfext.engine.context import Context
from tfext.engine.fields import Field
from tfext.engine.lazy_image import render
from tfext.engine.op import CollatingOp, Op, touches
from tfext.engine.passes import GeometricOp
from tfext.engine.pipeline import Pipeline, Steps, pipeline
from tfext.engine.roles import Image, Mask, Masks, Role
from tfext.engine.running import name_of
from tfext.engine.steps import Step, expand
from tfext.engine.tiling import TilingOp
from tfext.kernels.view import View, Warp

_MAX_COLOUR_CHANNELS = 4


@tf.autograph.experimental.do_not_convert
def to_original(
    prediction: Field | np.ndarray,
    steps: Steps,
    size: tf.Tensor | Sequence[int],
    role: Role | None = None,
) -> Field:
    """Maps one prediction, which lines up with a pipeline's output, back onto the original image.

    It takes one prediction at a time. It raises a ValueError for steps that it cannot undo: random
    geometry, `one_of`, your own functions, and for a map `pad_batch`.

    After `tiles`, the prediction has a leading axis of tiles. Where tiles overlap, logits are
    averaged, and a map takes its values from the tile whose centre is nearest. Boxes and keypoints
    keep the axis of tiles, and you merge them yourself.

    Args:
      prediction: By default a map of any resolution, with any channels last. Parts of the image
        that were cropped away get the role's fill.
      steps: The pipeline or its spec. Only geometric ops that are not random may move the image.
      size: The original (height, width), as `size_of` records it.
      role: What the prediction is, such as `Boxes("xyxy")`, or `Image()` for logits. The default is
        a mask.

    Example:
      >>> import numpy as np
      >>> import tfext
      >>> predicted_mask = np.ones((64, 64), np.int32)
      >>> tfext.to_original(predicted_mask, "decode|resize(64)", size=(300, 400)).shape
      TensorShape([300, 400])
    """
    role, context = role or Mask(), Context(native=True)
    if not isinstance(prediction, tf.RaggedTensor):
        prediction = tf.convert_to_tensor(prediction)
    original_size = tf.cast(size, tf.int32)
    if original_size.shape != [2]:
        raise ValueError(
            f"size must be one (height, width), but has the shape {original_size.shape}. For a "
            "batch, call to_original for each row."
        )

    before_tiling: list[GeometricOp] = []
    after_tiling: list[GeometricOp] = []
    tiling = None
    for op in _find_geometry(pipeline(steps).steps, is_map=isinstance(role, Image | Mask)):
        if isinstance(op, GeometricOp):
            (after_tiling if tiling else before_tiling).append(op)
        elif tiling or isinstance(role, Masks):
            raise ValueError(f"{op} can be undone once, and not for the masks of objects.")
        else:
            tiling = op

    placement = _Placement.identity(original_size).after(before_tiling)
    if tiling is None:
        return context.checked(placement.undo(prediction, role, context))
    return context.checked(_undo_tiling(prediction, role, placement, tiling, after_tiling, context))


class _Placement(NamedTuple):
    """Where the original image lies in the output of some geometric ops."""

    original_size: tf.Tensor
    size: tf.Tensor  # Of that output.
    corners: tf.Tensor  # The (y, x) of the original's top left, bottom left and top right.

    @classmethod
    def identity(cls, size: tf.Tensor) -> Self:
        return cls(size, size, tf.cast([[0, 0], size * [1, 0], size * [0, 1]], tf.float32))

    def through(self, view: View) -> Self:
        return self._replace(size=view.size, corners=view.points(self.corners))

    def after(self, ops: Iterable[GeometricOp]) -> Self:
        placement, context = self, Context(native=True)
        for op in ops:
            view = op.move_for_example({}, View.whole(placement.size), context)
            if context.draws:
                raise ValueError(f"{op} is random, so what it did cannot be undone.")
            placement = placement.through(view)
        return placement

    def undo(self, field: Field, role: Role, context: Context) -> Field:
        """Returns a field of the output as it would lie on the original image."""
        field_size = role.size(field)
        if field_size is None:
            field_size = self.size
        elif not isinstance(role, Masks) and field.shape.rank > 2:
            self._refuse_channels_first(field, context)
        corners = tf.cast(self.corners, tf.float64) * (field_size / self.size)

        def warp_back(field: Field, role: Role, margin: int = 0) -> Field:
            top_left, bottom_left, top_right = tf.unstack(corners + margin)
            sides = tf.stack([bottom_left - top_left, top_right - top_left], axis=1)
            slopes = sides / tf.cast(self.original_size, tf.float64)
            warp = Warp(tf.concat([slopes, top_left[:, None]], axis=1), bilinear=True)
            # A warp keeps the size, so the field is first padded to hold the original.
            padded_size = field_size + 2 * margin
            canvas = tf.maximum(padded_size, self.original_size)
            view = View.whole(padded_size).pad([0, 0], canvas).replace(warp=warp)
            return render(role.move(field, view.crop([0, 0], self.original_size), context), context)

        if not isinstance(role, Image):
            return warp_back(field, role)
        # Interpolation would blend the outer pixels with the fill. So they are repeated outwards,
        # and whatever lies beyond the prediction is zeroed afterwards.
        margins = [[0, 0] for _ in field.shape[:-3]] + [[1, 1], [1, 1], [0, 0]]
        values = warp_back(tf.pad(field, margins, "SYMMETRIC"), role, margin=1)
        is_covered = warp_back(tf.ones(field_size, tf.uint8), Mask())
        return values * tf.cast(is_covered[..., None], values.dtype)

    def _refuse_channels_first(self, field: tf.Tensor, context: Context) -> None:
        """A prediction may have any resolution, so its layout shows only in its aspect ratio."""
        shape, output_size = tf.shape(field, tf.int64), tf.cast(self.size, tf.int64)

        def has_aspect_of_output(size: tf.Tensor) -> tf.Tensor:
            mismatch = tf.abs(size[0] * output_size[1] - size[1] * output_size[0])
            return mismatch <= tf.reduce_max(output_size)  # One pixel of rounding.

        is_channels_first = (
            (shape[-1] > _MAX_COLOUR_CHANNELS)
            & has_aspect_of_output(shape[-2:])
            & ~has_aspect_of_output(shape[-3:-1])
        )
        context.require(
            ~is_channels_first,
            "to_original takes (height, width, channels), but the prediction is ",
            shape,
            ", whose channels come first. Move them last, as with tf.transpose(x, [1, 2, 0]).",
        )


def _undo_tiling(
    tiles: Field,
    role: Role,
    placement: _Placement,
    tiling: TilingOp,
    later_ops: Sequence[GeometricOp],
    context: Context,
) -> Field:
    grid = tiling.grid(placement.size)
    corners = grid.corners
    count, expected = tf.cast(tf.shape(tiles)[0], tf.int32), tf.shape(corners)[0]
    context.require(
        tf.equal(count, expected),
        f"{tiling} makes ",
        expected,
        " tiles of this size, but the prediction has ",
        count,
        ".",
    )
    if isinstance(role, Image | Mask):
        in_tile = _Placement.identity(tf.constant(grid.size)).after(later_ops)
        tiles = context.map(lambda inner, tile: in_tile.undo(tile, role, inner), tiles)
        if isinstance(role, Image):
            whole = grid.stitch(tf.cast(tiles, tf.float32), average=True)
        elif tiles.shape.rank == 4:
            whole = grid.stitch(tiles, average=False)
        else:
            whole = grid.stitch(tiles[..., None], average=False)[..., 0]
        return placement.undo(whole, role, context)

    is_ragged = isinstance(tiles, tf.RaggedTensor)
    dense = tiles.to_tensor() if is_ragged else tiles

    def undo_one(inner: Context, index: tf.Tensor) -> tf.Tensor:
        crop = View.whole(placement.size).crop(corners[index], grid.size)
        return placement.through(crop).after(later_ops).undo(dense[index], role, inner)

    rows = context.map(undo_one, tf.range(count))
    return tf.RaggedTensor.from_tensor(rows, tiles.row_lengths()) if is_ragged else rows


def _find_geometry(steps: Iterable[Step], is_map: bool) -> Iterator[GeometricOp | TilingOp]:
    """Yields the ops that move the image. Raises for any step that may do so in an unknown way."""
    for step in expand(steps):
        if isinstance(step, Pipeline):
            yield from _find_geometry(step.steps, is_map)
        elif isinstance(step, GeometricOp | TilingOp):
            if step.may_move("image"):
                yield step
        elif not isinstance(step, Op) or step.may_move("image"):
            raise ValueError(
                f"{name_of(step)} may move the image in a way that cannot be undone. If it does "
                "not, give to_original the steps without it."
            )
        elif is_map and isinstance(step, CollatingOp) and touches(step.reads(), "image"):
            raise ValueError(f"{step} pads the image in a way that cannot be undone.")
