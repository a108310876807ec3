"""Where the tiles of an image lie, and how they come together again."""

import dataclasses
from typing import Any

import tensorflow as tf

from tfext.engine.op import FieldOp


@dataclasses.dataclass(frozen=True)
class Grid:
    """Tiles of `size`, `stride` apart, in reading order. The last of each axis ends at the edge."""

    whole: tf.Tensor
    size: tuple[int, int]
    stride: tuple[int, int]

    def starts(self, axis: int) -> tf.Tensor:
        margin, step = self.whole[axis] - self.size[axis], self.stride[axis]
        return tf.minimum(tf.range(0, margin + step, step), margin)

    @property
    def corners(self) -> tf.Tensor:
        each = tf.meshgrid(self.starts(0), self.starts(1), indexing="ij")
        return tf.reshape(tf.stack(each, axis=-1), [-1, 2])

    def stitched(self, tiles: tf.Tensor, averages: bool) -> tf.Tensor:
        """From NxHxWxC. Where tiles overlap: their mean, or the one whose middle is nearest."""
        (height, width), channels = self.size, tiles.shape[-1] or tf.shape(tiles)[-1]
        rows, columns = (tf.size(self.starts(axis)) for axis in (0, 1))
        # Side by side, but with each axis's overlaps yet to be taken out.
        sheet = tf.transpose(
            tf.reshape(tiles, [rows, columns, height, width, channels]), [1, 3, 0, 2, 4]
        )
        sheet = self._joined(
            tf.reshape(sheet, [columns * width, rows * height, channels]), 1, averages
        )
        return self._joined(tf.transpose(sheet, [1, 0, 2]), 0, averages)

    def _joined(self, lines: tf.Tensor, axis: int, averages: bool) -> tf.Tensor:
        starts, side, length = self.starts(axis), self.size[axis], self.whole[axis]
        if averages:
            places = tf.reshape(starts[:, None] + tf.range(side), [-1])
            return tf.math.unsorted_segment_mean(lines, places, length)
        owners = tf.argmin(tf.abs(2 * (tf.range(length) - starts[:, None]) + 1 - side), 0, tf.int32)
        return tf.gather(lines, owners * side + tf.range(length) - tf.gather(starts, owners))


@dataclasses.dataclass(frozen=True)
class Tiling(FieldOp):
    """An op that cuts an image into tiles, which `to_original` can undo."""

    def grid(self, whole: Any) -> Grid:
        raise NotImplementedError

    def may_move(self, key: str) -> bool:
        return self.aim is None or self.aim[1] == key
