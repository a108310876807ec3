"""Cuts a large image into tiles."""

import dataclasses
from typing import Any, ClassVar

import tensorflow as tf

from tfext.engine import fields, passes
from tfext.engine.context import Context
from tfext.engine.fields import Example
from tfext.engine.objects import OBJECTS_VALID, Boxes
from tfext.engine.op import built_in, path_name
from tfext.engine.roles import Image, Mask, Role
from tfext.engine.tiling import Grid, Tiling
from tfext.kernels.library import kernels
from tfext.kernels.view import View
from tfext.ops.geometry import Size, sides


@built_in
@dataclasses.dataclass(frozen=True)
class Tiles(Tiling):
    """Gives each field that has a role a leading axis of tiles, in reading order.

    They start `stride` apart, by default their own size. The last of each axis ends at the edge.
    Boxes and their linked fields become ragged, unless they are padded.
    """

    size: Size
    stride: Size | None = None
    printed_by_position: ClassVar[int] = 1

    def check(self) -> None:
        super().check()
        grid = self.grid(None)
        if grid.stride[0] > grid.size[0] or grid.stride[1] > grid.size[1]:
            raise ValueError(f"stride={self.stride} would leave gaps between tiles of {self.size}.")

    def grid(self, whole: Any) -> Grid:
        return Grid(whole, sides("size", self.size), sides("stride", self.stride or self.size))

    def runs_as(self, native: bool) -> str:
        return path_name(kernels(native) is not None)

    def apply(self, example: Example, context: Context) -> Example:
        moved = [each for each in self.moved_in(example, context) if type(each[2]) is not Role]
        view = passes.whole_view(self, moved, example, context)
        for key, _, role in moved:
            shape = self.read(example, key).shape
            if (isinstance(role, Image | Mask) and shape.rank > 3) or (
                isinstance(role, Boxes) and shape.rank != 2
            ):
                raise ValueError(f'{self}: "{key}" is {shape}, and not of a single image.')
        grid = self.grid(view.size)
        message = f'{self}: "{view.key}" is ', view.size, f". Put pad_to({self.size}) before it."
        context.require(tf.reduce_min(view.size - grid.size) >= 0, *message)
        rows = [
            each
            for key, outkey, role in moved
            if isinstance(role, Boxes)
            for each in (outkey, *role.rows(example, key, context).keys() - {key})
        ]
        is_padded = bool(rows) and OBJECTS_VALID in example
        keys = [*(outkey for _, outkey, _ in moved), *rows, *[OBJECTS_VALID] * is_padded]

        def tile(inner: Context, corner: tf.Tensor) -> Example:
            shown = passes.shown(self, moved, view.crop(corner, grid.size), example, inner)
            return {key: passes.made(fields.get(shown, key), inner) for key in keys}

        tiles = context.unless_failed(lambda inner: inner.each(tile, grid.corners))
        if not is_padded:
            tiles |= {key: tf.RaggedTensor.from_tensor(tiles[key]) for key in rows}
        one = View.whole(tf.constant(grid.size))
        return passes.settled(self, moved, one, fields.updated(example, tiles), context)
