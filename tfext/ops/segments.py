"""The segments of panoptic maps, measured and painted by runs of pixels.

A map has few segments but many pixels. One kernel finds the runs of equal ids within each row. All
measuring is then done on the runs, and another kernel paints each target from them.
"""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from tfext.kernels import paint


class Segments:
    """One entry for each id in each of N maps.

    Attributes:
      key: An int64 that is unique among the maps: the map's index, and below that the id.
      map_index: Which map it is in.
      ids: Its panoptic id.
      classes: Its class.
      is_thing: Whether that class has instances.
      is_instance: Whether its id has an instance part, and its class is not void.
      area: Its number of pixels, as float64.
      centroid: The mean (y, x) of those pixels.
    """

    def __init__(
        self, maps: tf.Tensor, things: Sequence[int], void_label: int, divisor: int, native: bool
    ) -> None:
        shape = tf.shape(maps)
        height, width = shape[1], shape[2]
        starts = paint.find_runs(maps, native)  # Offsets into the flattened maps.
        bounds = tf.concat([starts, [tf.size(maps)]], axis=0)
        rows = starts // width  # Counted through all the maps.
        run_ids = tf.cast(tf.gather(tf.reshape(maps, [-1]), starts), tf.int64)
        run_keys = tf.cast(rows // height, tf.int64) * 2**32 + run_ids % 2**32
        self.key, segment_of_run = tf.unique(run_keys)
        self.native = native
        self.runs = paint.Runs(shape, bounds, segment_of_run)

        self.map_index = tf.cast(self.key // 2**32, tf.int32)
        self.ids = tf.cast(self.key, tf.int32)
        self.classes = self.ids // divisor
        self.is_thing = tf.reduce_any(
            tf.equal(self.classes[:, None], np.array(things, np.int32)), axis=1
        )
        has_instance_part = tf.not_equal(self.ids % divisor, 0)
        self.is_instance = has_instance_part & tf.not_equal(self.classes, void_label)

        # These have a row of y and a row of x, with a column for each run.
        lengths = tf.cast(bounds[1:] - starts, tf.float64)
        self._first_pixels = tf.cast([rows % height, starts % width], tf.float64)
        self._last_pixels = self._first_pixels + (lengths - 1) * [[0.0], [1.0]]
        middles = (self._first_pixels + self._last_pixels) / 2
        self.area = tf.math.unsorted_segment_sum(lengths, segment_of_run, tf.size(self.key))
        totals = self._reduce(tf.math.unsorted_segment_sum, middles * lengths)
        self.centroid = totals / self.area[:, None]

    def extent(self) -> tf.Tensor:
        """Returns the (y, x) distance between each segment's outermost pixels."""
        last = self._reduce(tf.math.unsorted_segment_max, self._last_pixels)
        return last - self._reduce(tf.math.unsorted_segment_min, self._first_pixels)

    def nearest_pixel(self, points: tf.Tensor) -> tf.Tensor:
        """Rounds (y, x) points, and moves them into the map."""
        pixels = tf.cast(tf.round(points), tf.int32)
        return tf.minimum(tf.maximum(pixels, 0), self.runs.shape[1:] - 1)

    def locate(self, points: tf.Tensor) -> tf.Tensor:
        """Turns a (y, x) for each segment into (map, y, x)."""
        return tf.concat([self.map_index[:, None], points], axis=1)

    def find_in(self, other: "Segments") -> tuple[tf.Tensor, tf.Tensor]:
        """Returns each segment's index among the other's, and whether it is there at all."""
        count = tf.size(other.key)
        index = tf.unique(tf.concat([other.key, self.key], axis=0)).idx[count:]
        return tf.minimum(index, count - 1), index < count

    def paint(self, values: tf.Tensor) -> tf.Tensor:
        """Returns NxHxW, with each segment's value on its pixels."""
        return paint.paint_values(self.runs, values, self.native)

    def paint_offsets(self, points: tf.Tensor, chosen: tf.Tensor) -> tf.Tensor:
        """Returns NxHxWx2, from each pixel of a chosen segment to that segment's point."""
        return paint.paint_offsets(self.runs, tf.where(chosen[:, None], points, -1), self.native)

    def paint_except_at(self, points: tf.Tensor, chosen: tf.Tensor) -> tf.Tensor:
        """Returns 1 where `paint_offsets` is not 0: on a chosen segment, except at its point."""
        shape, bounds, segments = self.runs

        def segment_at(pixels: tf.Tensor) -> tf.Tensor:
            return tf.gather(segments, tf.searchsorted(bounds, pixels, side="right") - 1)

        pixels = (self.map_index * shape[1] + points[:, 0]) * shape[2] + points[:, 1]
        is_inside = tf.equal(segment_at(pixels), tf.range(tf.size(pixels)))
        holes = pixels[chosen & is_inside]
        # Each hole becomes a run of its own, in one more segment that is painted 0.
        new_bounds = tf.unique(tf.sort(tf.concat([bounds, holes, holes + 1], axis=0))).y
        new_segments = tf.tensor_scatter_nd_update(
            segment_at(new_bounds[:-1]),
            tf.searchsorted(new_bounds, holes)[:, None],
            tf.fill(tf.shape(holes), tf.size(chosen)),
        )
        values = tf.pad(tf.cast(chosen, tf.float32), [[0, 1]])
        return paint.paint_values(paint.Runs(shape, new_bounds, new_segments), values, self.native)

    def _reduce(self, reduce: Callable[..., tf.Tensor], coordinates: tf.Tensor) -> tf.Tensor:
        """Reduces a row of y and a row of x, for the runs, to a (y, x) for each segment."""
        count = tf.size(self.key)
        ys, xs = (reduce(row, self.runs.segments, count) for row in tf.unstack(coordinates, 2))
        return tf.stack([ys, xs], axis=1)
