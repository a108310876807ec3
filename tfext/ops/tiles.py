"""Cuts a large image into tiles."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import tensorflow as tf

from tfext.engine import fields, moving
from tfext.engine.context import Context
from tfext.engine.fields import Example
from tfext.engine.lazy_image import render
from tfext.engine.moving import Move
from tfext.engine.objects import OBJECTS_VALID, Boxes, box_rows
from tfext.engine.op import runs_in_c_if_built
from tfext.engine.registry import built_in
from tfext.engine.roles import Image, Mask, stays
from tfext.engine.sizes import Size, height_and_width
from tfext.engine.tiling import Grid, TilingOp
from tfext.kernels.view import View


@built_in
@dataclasses.dataclass(frozen=True)
class Tiles(TilingOp):
    """Cuts the image into tiles, which it stacks along a new first axis.

    Every field that has a role gets that axis. The tiles are in reading order, and cover the whole
    image: the last one of each row and column ends at the image's edge. Boxes and their linked
    fields become ragged, unless `pad_objects` has padded them. `tfext.to_original` stitches the
    predictions for the tiles together again.

    Args:
      size: The size of a tile. An image that is smaller is an error, so put `pad_to` before it.
      stride: The distance from one tile to the next. The default is `size`, and a smaller stride
        makes the tiles overlap.
    """

    size: Size
    stride: Size | None = None
    printed_by_position: ClassVar[int] = 1

    def check(self) -> None:
        strides, sides = height_and_width(self.stride or self.size), height_and_width(self.size)
        if any(stride > side for stride, side in zip(strides, sides)):
            raise ValueError(f"stride={self.stride} would leave gaps between tiles of {self.size}.")

    def grid(self, image_size: tf.Tensor) -> Grid:
        return Grid(
            image_size, height_and_width(self.size), height_and_width(self.stride or self.size)
        )

    def runs_as(self, native: bool) -> str:
        return runs_in_c_if_built(native)

    def apply(self, example: Example, context: Context) -> Example:
        moves = [move for move in moving.find_moves(self, example, context) if not stays(move.role)]
        view = moving.start_view(self, moves, example, context)
        self._refuse_clips(moves, example)
        grid = self.grid(view.size)
        context.require(
            tf.reduce_min(view.size - grid.size) >= 0,
            f'{self}: "{view.key}" is ',
            view.size,
            f". Put pad_to({self.size}) before it.",
        )

        object_keys: list[str] = []
        for inkey, outkey, role in moves:
            if isinstance(role, Boxes):
                linked = [key for key in box_rows(role, example, inkey, context) if key != inkey]
                object_keys += [outkey, *linked]
        is_padded = bool(object_keys) and OBJECTS_VALID in example
        tiled_keys = [*(move.outkey for move in moves), *object_keys]
        if is_padded:
            tiled_keys.append(OBJECTS_VALID)

        # Every tile first keeps all the objects, so that the tiles can be stacked.
        def cut_tile(inner: Context, corner: tf.Tensor) -> Example:
            tile = moving.apply_view(self, moves, view.crop(corner, grid.size), example, inner)
            return {key: render(fields.get(tile, key), inner) for key in tiled_keys}

        tiles = context.unless_failed(lambda inner: inner.map(cut_tile, grid.corners))
        if not is_padded:
            tiles |= {key: tf.RaggedTensor.from_tensor(tiles[key]) for key in object_keys}
        tile_view = View.whole(tf.constant(grid.size))
        return moving.settle_fields(self, moves, tile_view, fields.updated(example, tiles), context)

    def _refuse_clips(self, moves: Sequence[Move], example: Example) -> None:
        for key, _, role in moves:
            shape = self.read(example, key).shape
            is_clip = isinstance(role, Image | Mask) and shape.rank > 3
            if is_clip or (isinstance(role, Boxes) and shape.rank != 2):
                raise ValueError(f'{self}: "{key}" is {shape}, and not of a single image.')
