"""Training targets of Panoptic-DeepLab and Motion-DeepLab, under DeepLab2's key names."""

import dataclasses
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import tensorflow as tf

from tfext.common import arguments
from tfext.engine import roles, seeds
from tfext.engine.context import Context
from tfext.engine.fields import Example
from tfext.engine.op import Batchable, built_in, path_name
from tfext.engine.passes import GeometricOp
from tfext.kernels import paint
from tfext.kernels.library import kernels

# STEP's ids are class x DIVISOR + instance.
DIVISOR, VOID_CLASS = 1000, 255
VOID = VOID_CLASS * DIVISOR
PANOPTIC, PREV_PANOPTIC, PREV_IMAGE = "panoptic", "prev_panoptic", "prev_image"

LIKELY_CAUSES = (
    "Are stuff ids stored without the divisor, as in Cityscapes; is void in the wrong channel; or "
    "are the classes other than assumed?"
)

_CENTRE_NOISE = 0.05  # Of an instance's extent.
_FALSE_CENTRE_RATE = 0.2
_TARGETS = (
    *("panoptic_gt", "semantic_gt", "is_crowd_gt", "instance_center_gt", "instance_regression_gt"),
    *("semantic_loss_weight", "center_loss_weight", "regression_loss_weight"),
    *("prev_center", "frame_offset_gt", "frame_regression_loss_weight"),
)


class _Target(roles.Role):
    def size(self, field: tf.Tensor) -> tf.Tensor:
        raise ValueError(
            "is a target, and would be left behind. Put the op before panoptic_targets."
        )


roles.DEFAULTS |= {
    PREV_IMAGE: roles.Image(),
    PANOPTIC: roles.Mask(VOID),
    PREV_PANOPTIC: roles.Mask(VOID),
    "instance_center_gt": _Target(),
}


@built_in
@dataclasses.dataclass(frozen=True)
class PanopticTargets(Batchable):
    """Adds the targets and loss weights for `panoptic`, and for any `prev_panoptic`.

    With `noise`, the previous centres are displaced, and some get a false twin.
    """

    things: tuple[int, ...]
    sigma: float = 8
    small_area: int = 4096
    small_weight: float = 3
    void_label: int = VOID_CLASS
    divisor: int = DIVISOR
    noise: bool = True

    def check(self) -> None:
        if not isinstance(self.things, tuple):
            raise TypeError(f"things must be a list of class ids, not {self.things!r}.")
        highest = 2**31 // arguments.integer("divisor", self.divisor, 1, 2**30)
        arguments.integer("void_label", self.void_label, 0, highest)
        for thing in self.things:
            arguments.integer("each of things", thing, 0, highest)
        arguments.number("sigma", self.sigma, 0.1, 256)
        arguments.integer("small_area", self.small_area, 0, 2**31 - 1)
        arguments.number("small_weight", self.small_weight, 0)
        arguments.boolean("noise", self.noise)

    def check_before(self, later: Any) -> None:
        if isinstance(later, GeometricOp):
            raise ValueError(f"{later} would leave the targets behind. Put it before {self}.")

    def reads(self) -> Collection[str]:
        return [PANOPTIC, PREV_PANOPTIC]

    def writes(self) -> Collection[str]:
        return _TARGETS

    def apply_over(self, example: Example, context: Context, axes: int) -> Example:
        keys = [PANOPTIC, *[PREV_PANOPTIC] * (PREV_PANOPTIC in example)]
        (maps, static_shape), *before = (self._maps(example, key, context, axes) for key in keys)

        def paint_targets(context: Context) -> dict[str, tf.Tensor]:
            segments = _Segments(maps, self, context.native)
            self._refuse_stuff_instances(segments, context, axes)
            targets = {"panoptic_gt": maps, **self._frame_targets(segments)}
            if before:
                previous = _Segments(before[0][0], self, context.native)
                seed = tf.broadcast_to(context.draw_seed(), [tf.shape(maps)[0], 2])
                targets |= self._motion_targets(segments, previous, seed)
            channels = {"instance_regression_gt": [2], "frame_offset_gt": [2], "prev_center": [1]}
            return {
                key: tf.ensure_shape(
                    target if axes else tf.squeeze(target, 0), static_shape + channels.get(key, [])
                )
                for key, target in targets.items()
            }

        return example | context.unless_failed(paint_targets)

    def runs_as(self, native: bool) -> str:
        return path_name(kernels(native) is not None)

    def _maps(
        self, example: Example, key: str, context: Context, axes: int
    ) -> tuple[tf.Tensor, tf.TensorShape]:
        """The field as int32 NxHxW, and its static shape without a channel axis."""
        maps = self.read(example, key)
        shape = maps.shape[axes:]
        if not maps.dtype.is_integer or not (
            shape.rank == 2 or shape.is_compatible_with([None, None, 1])
        ):
            raise ValueError(
                f'{self}: "{key}" must be integer HxWx1, not {maps.dtype.name} {shape}.'
            )
        maps = tf.cast(maps if shape.rank == 2 else tf.squeeze(maps, -1), tf.int32)
        if not maps.shape[axes:].is_fully_defined() or not maps.shape[axes:].num_elements():
            context.require(tf.size(maps) > 0, f'{self}: "{key}" is empty.')
        return (maps if axes else maps[None]), maps.shape

    def _refuse_stuff_instances(self, segments: "_Segments", context: Context, axes: int) -> None:
        odd = tf.where(segments.is_instance & ~segments.is_thing, segments.ids, -1)
        ids = tf.math.unsorted_segment_max(odd, segments.image, segments.runs.shape[0])
        ids = ids if axes else ids[0]
        problem = f" has an instance part, but its class is not a thing. {LIKELY_CAUSES}"
        context.require(ids < 0, f"{self}: the id ", ids, problem)

    def _frame_targets(self, segments: "_Segments") -> dict[str, tf.Tensor]:
        is_thing = segments.is_thing
        is_crowd = is_thing & tf.equal(segments.ids % self.divisor, 0)
        is_small = segments.is_instance & (segments.area < self.small_area)
        is_labelled = ~is_crowd & tf.not_equal(segments.classes, self.void_label)
        centres = tf.cast(tf.round(segments.mean), tf.int32)
        return {
            "semantic_gt": segments.paint(segments.classes),
            "is_crowd_gt": segments.paint(is_crowd),
            "instance_center_gt": self._heatmap(
                segments, segments.places(centres)[segments.is_instance]
            ),
            "instance_regression_gt": segments.point_to(centres, segments.is_instance),
            "semantic_loss_weight": segments.paint(
                tf.where(is_small, float(self.small_weight), 1.0)
            ),
            "center_loss_weight": segments.paint(tf.cast(is_labelled, tf.float32)),
            "regression_loss_weight": segments.paint(tf.cast(is_thing & ~is_crowd, tf.float32)),
        }

    def _motion_targets(
        self, current: "_Segments", previous: "_Segments", seed: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        # An instance's draws depend on its id, and not on what else is in the frame or the batch.
        word = seeds.mix(*tf.unstack(tf.gather(seed, previous.image), axis=1), previous.key % 2**32)
        draws = seeds.uniform(seeds.mix(word[:, None], tf.range(5, dtype=tf.int64)))
        spread, rate = (_CENTRE_NOISE, _FALSE_CENTRE_RATE) if self.noise else (0, 0)
        noise = tf.math.ndtri(draws[:, :4]) * spread * tf.tile(previous.extent(), [1, 2])
        centres = previous.nearest_pixel(previous.mean + noise[:, :2])
        false_centres = previous.nearest_pixel(tf.cast(centres, tf.float64) + noise[:, 2:])
        has_false = previous.is_instance & (draws[:, 4] < rate)
        places = [
            previous.places(centres)[previous.is_instance],
            previous.places(false_centres)[has_false],
        ]

        match, found = current.find_in(previous)
        points, tracked = tf.gather(centres, match), current.is_instance & found
        return {
            "prev_center": self._heatmap(previous, tf.concat(places, axis=0))[..., None],
            "frame_offset_gt": current.point_to(points, tracked),
            "frame_regression_loss_weight": current.paint_except_at(points, tracked),
        }

    def _heatmap(self, segments: "_Segments", places: tf.Tensor) -> tf.Tensor:
        return heatmap(segments.runs.shape, places, self.sigma, segments.native)


def heatmap(shape: tf.Tensor, places: Any, sigma: float, native: bool) -> tf.Tensor:
    """NxHxW, with a Gaussian at each (n, y, x) place."""
    reach = round(3 * sigma + 1)
    squares = np.arange(-reach, reach + 1) ** 2
    bell = np.exp(-(squares[:, None] + squares) / (2 * sigma**2))
    return paint.stamp(shape, places, tf.constant(bell, tf.float32), native)


class _Segments:
    """One entry for each id in each of N maps, measured from the maps' runs."""

    def __init__(self, maps: tf.Tensor, op: PanopticTargets, native: bool) -> None:
        shape, starts = tf.shape(maps), paint.find_runs(maps, native)
        bounds = tf.concat([starts, [tf.size(maps)]], axis=0)
        lengths, rows = bounds[1:] - starts, starts // shape[2]
        ids = tf.cast(tf.gather(tf.reshape(maps, [-1]), starts), tf.int64)
        self.key, segments = tf.unique(tf.cast(rows // shape[1], tf.int64) * 2**32 + ids % 2**32)

        self.native, self.runs = native, paint.Runs(shape, bounds, segments)
        self.image = tf.cast(self.key // 2**32, tf.int32)
        self.ids = tf.cast(self.key, tf.int32)
        self.classes = self.ids // op.divisor
        self.is_thing = tf.reduce_any(
            tf.equal(self.classes[:, None], np.array(op.things, np.int32)), axis=1
        )
        self.is_instance = tf.not_equal(self.classes, op.void_label) & tf.not_equal(
            self.ids % op.divisor, 0
        )

        self._first = tf.cast([rows % shape[1], starts % shape[2]], tf.float64)
        self._lengths = tf.cast(lengths, tf.float64)
        self._last = self._first + (self._lengths - 1) * [[0.0], [1.0]]
        self.area = tf.math.unsorted_segment_sum(self._lengths, segments, tf.size(self.key))
        middles = (self._first + self._last) / 2
        self.mean = (
            self._reduce(tf.math.unsorted_segment_sum, middles * self._lengths) / self.area[:, None]
        )

    def extent(self) -> tf.Tensor:
        last = self._reduce(tf.math.unsorted_segment_max, self._last)
        return last - self._reduce(tf.math.unsorted_segment_min, self._first)

    def nearest_pixel(self, points: tf.Tensor) -> tf.Tensor:
        return tf.minimum(
            tf.maximum(tf.cast(tf.round(points), tf.int32), 0), self.runs.shape[1:] - 1
        )

    def places(self, points: tf.Tensor) -> tf.Tensor:
        return tf.concat([self.image[:, None], points], axis=1)

    def find_in(self, other: "_Segments") -> tuple[tf.Tensor, tf.Tensor]:
        """Each segment's index among the other's, and whether it is there at all."""
        known = tf.size(other.key)
        index = tf.unique(tf.concat([other.key, self.key], axis=0)).idx[known:]
        return tf.minimum(index, known - 1), index < known

    def paint(self, values: tf.Tensor) -> tf.Tensor:
        return paint.paint_values(self.runs, values, self.native)

    def point_to(self, points: tf.Tensor, chosen: tf.Tensor) -> tf.Tensor:
        """From each pixel of the chosen segments to that segment's point."""
        return paint.paint_offsets(self.runs, tf.where(chosen[:, None], points, -1), self.native)

    def paint_except_at(self, points: tf.Tensor, chosen: tf.Tensor) -> tf.Tensor:
        """1 on the chosen segments, but 0 on a segment's own point: where `point_to` is not 0."""
        shape, bounds, segments = self.runs.shape, self.runs.bounds, self.runs.segments
        pixels = (self.image * shape[1] + points[:, 0]) * shape[2] + points[:, 1]
        owners = tf.gather(segments, tf.searchsorted(bounds, pixels, side="right") - 1)
        holes = pixels[chosen & tf.equal(owners, tf.range(tf.size(owners)))]
        # Each hole becomes a run of its own, in one more segment that is painted 0.
        cuts = tf.unique(tf.sort(tf.concat([bounds, holes, holes + 1], axis=0))).y
        pieces = tf.gather(segments, tf.searchsorted(bounds, cuts[:-1], side="right") - 1)
        spare = tf.fill(tf.shape(holes), tf.size(chosen))
        pieces = tf.tensor_scatter_nd_update(pieces, tf.searchsorted(cuts, holes)[:, None], spare)
        values = tf.pad(tf.cast(chosen, tf.float32), [[0, 1]])
        return paint.paint_values(paint.Runs(shape, cuts, pieces), values, self.native)

    def _reduce(self, reduce: Callable[..., tf.Tensor], pairs: tf.Tensor) -> tf.Tensor:
        """From y and x for each run to (y, x) for each segment."""
        count = tf.size(self.key)
        return tf.stack(
            [reduce(axis, self.runs.segments, count) for axis in tf.unstack(pairs, 2)], axis=1
        )
