"""Where the tiles of an image lie, and how predictions for them are stitched together again."""

import dataclasses

import tensorflow as tf

from tfext.engine.field_op import FieldOp


@dataclasses.dataclass(frozen=True)
class Grid:
    """Tiles that cover an image, in reading order. The last of each axis ends at the image's edge.

    Attributes:
      image_size: The (height, width) of the whole image.
      size: That of one tile.
      stride: How far apart the tiles start.
    """

    image_size: tf.Tensor
    size: tuple[int, int]
    stride: tuple[int, int]

    def starts(self, axis: int) -> tf.Tensor:
        """Returns the offset of each tile along one axis."""
        last_start, stride = self.image_size[axis] - self.size[axis], self.stride[axis]
        return tf.minimum(tf.range(0, last_start + stride, stride), last_start)

    @property
    def corners(self) -> tf.Tensor:
        """The top left (y, x) of each tile."""
        ys, xs = tf.meshgrid(self.starts(0), self.starts(1), indexing="ij")
        return tf.reshape(tf.stack([ys, xs], axis=-1), [-1, 2])

    def stitch(self, tiles: tf.Tensor, average: bool) -> tf.Tensor:
        """Joins NxHxWxC tiles into one image.

        Where they overlap it takes their mean, or else the tile whose middle is nearest.
        """
        height, width = self.size
        channels = tiles.shape[-1] or tf.shape(tiles)[-1]
        rows, columns = tf.size(self.starts(0)), tf.size(self.starts(1))
        # Lays the tiles side by side, with x as the first axis, and then merges each axis in turn.
        tiles = tf.reshape(tiles, [rows, columns, height, width, channels])
        sheet = tf.reshape(
            tf.transpose(tiles, [1, 3, 0, 2, 4]), [columns * width, rows * height, channels]
        )
        sheet = self._merge_overlaps(sheet, 1, average)
        return self._merge_overlaps(tf.transpose(sheet, [1, 0, 2]), 0, average)

    def _merge_overlaps(self, lines: tf.Tensor, axis: int, average: bool) -> tf.Tensor:
        """`lines` has the lines of all tiles along `axis` of the image, one tile after another."""
        starts, side, length = self.starts(axis), self.size[axis], self.image_size[axis]
        if average:
            positions = tf.reshape(starts[:, None] + tf.range(side), [-1])
            return tf.math.unsorted_segment_mean(lines, positions, length)
        positions = tf.range(length)
        distances = tf.abs(2 * (positions - starts[:, None]) + 1 - side)  # From each tile's middle.
        nearest = tf.argmin(distances, 0, tf.int32)
        return tf.gather(lines, nearest * side + positions - tf.gather(starts, nearest))


@dataclasses.dataclass(frozen=True)
class TilingOp(FieldOp):
    """An op that cuts an image into the tiles of a `Grid`, which `to_original` can undo."""

    def grid(self, image_size: tf.Tensor) -> Grid:
        raise NotImplementedError
