"""The training targets of Panoptic-DeepLab and Motion-DeepLab, under DeepLab2's key names."""

import dataclasses
from collections.abc import Collection
from typing import Annotated, ClassVar

import numpy as np
import tensorflow as tf

from tfext.common import arguments
from tfext.common.argument_types import Flag, Integer, Range
from tfext.engine import seeds
from tfext.engine.context import Context
from tfext.engine.fields import Example
from tfext.engine.op import Op, runs_in_c_if_built
from tfext.engine.panoptic_ids import DIVISOR, PANOPTIC, PREV_PANOPTIC, VOID_CLASS
from tfext.engine.passes import GeometricOp
from tfext.engine.registry import built_in
from tfext.kernels import paint
from tfext.ops.segments import Segments

LIKELY_CAUSES = (
    "Are stuff ids stored without the divisor, as in Cityscapes; is void in the wrong channel; or "
    "are the classes other than assumed?"
)

_CENTRE_NOISE = 0.05  # As a fraction of an instance's extent.
_FALSE_CENTRE_RATE = 0.2
# Each target, with its axes after the height and width.
_TARGETS = {
    "panoptic_gt": [],
    "semantic_gt": [],
    "is_crowd_gt": [],
    "instance_center_gt": [],
    "instance_regression_gt": [2],
    "semantic_loss_weight": [],
    "center_loss_weight": [],
    "regression_loss_weight": [],
    "prev_center": [1],
    "frame_offset_gt": [2],
    "frame_regression_loss_weight": [],
}


@built_in
@dataclasses.dataclass(frozen=True)
class PanopticTargets(Op):
    """Adds the training targets and loss weights of Panoptic-DeepLab and Motion-DeepLab.

    It reads the map `panoptic`, and must come after all geometric ops. An instance is an id whose
    class is not void and whose instance part is not 0. Its centre is the rounded mean of its
    pixels. An instance of a class that is not in `things` is an error. The op adds these fields:

    - `semantic_gt` and `panoptic_gt` (HxW int32): the class and the id of each pixel.
    - `is_crowd_gt` (HxW bool): whether the pixel has a class in `things` and the instance 0.
    - `instance_center_gt` (HxW float32): a Gaussian at each instance's centre.
    - `instance_regression_gt` (HxWx2 float32): the (y, x) offset to the instance's centre.
    - `semantic_loss_weight` (HxW float32): `small_weight` on small instances, and 1 elsewhere.
    - `center_loss_weight` (HxW float32): 1 where the pixel is neither a crowd nor void.
    - `regression_loss_weight` (HxW float32): 1 on things that are not crowds.

    If the example has `prev_panoptic`, it also adds these:

    - `prev_center` (HxWx1 float32): a Gaussian at each centre of the previous frame.
    - `frame_offset_gt` (HxWx2 float32): the offset to the instance's centre in the previous frame.
    - `frame_regression_loss_weight` (HxW float32): 1 where that offset is not 0.

    Args:
      things: The classes that have instances.
      sigma: The standard deviation of the Gaussians, in pixels.
      small_area: An instance with fewer pixels than this is small.
      small_weight: The weight of a small instance in the semantic loss.
      void_label: The class of unlabelled pixels.
      divisor: An id is its class times this number, plus its instance.
      noise: Whether to disturb the previous frame's centres. Each one is moved by normal noise of
        5% of the instance's extent, and one in five gets a false second centre.
    """

    things: tuple[Integer, ...]
    sigma: Annotated[float, Range(0.1, 256)] = 8
    small_area: Annotated[int, Range(0, 2**31 - 1)] = 4096
    small_weight: Annotated[float, Range(low=0)] = 3
    void_label: Integer = VOID_CLASS
    divisor: Annotated[int, Range(1, 2**30)] = DIVISOR
    noise: Flag = True
    takes_batches: ClassVar[bool] = True

    def check(self) -> None:
        highest_class = 2**31 // self.divisor
        arguments.require_range("void_label", self.void_label, 0, highest_class)
        for thing in self.things:
            arguments.require_range("each of things", thing, 0, highest_class)

    def check_before(self, later: object) -> None:
        if isinstance(later, GeometricOp):
            raise ValueError(f"{later} would leave the targets behind. Put it before {self}.")

    def reads(self) -> Collection[str]:
        return [PANOPTIC, PREV_PANOPTIC]

    def writes(self) -> Collection[str]:
        return _TARGETS.keys()

    def runs_as(self, native: bool) -> str:
        return runs_in_c_if_built(native)

    def apply(self, example: Example, context: Context) -> Example:
        maps = self._read_maps(example, PANOPTIC, context)
        previous_maps = None
        if PREV_PANOPTIC in example:
            previous_maps = self._read_maps(example, PREV_PANOPTIC, context)

        def make_targets(context: Context) -> Example:
            segments = self._segments(maps, context)
            self._refuse_stuff_instances(segments, context)
            targets = {"panoptic_gt": maps, **self._frame_targets(segments)}
            if previous_maps is not None:
                seed = tf.broadcast_to(context.draw_seed(), [tf.shape(maps)[0], 2])
                targets |= self._motion_targets(
                    segments, self._segments(previous_maps, context), seed
                )
            for key, target in targets.items():
                target = tf.ensure_shape(target, maps.shape.concatenate(_TARGETS[key]))
                targets[key] = target if context.batched else tf.squeeze(target, 0)
            return targets

        return example | context.unless_failed(make_targets)

    def _read_maps(self, example: Example, key: str, context: Context) -> tf.Tensor:
        """Returns the field as int32 NxHxW. For a single example, N is 1."""
        maps = self.read(example, key)
        shape = maps.shape[context.batch_axes :]
        is_a_map = shape.rank == 2 or shape.is_compatible_with([None, None, 1])
        if not maps.dtype.is_integer or not is_a_map:
            raise ValueError(
                f'{self}: "{key}" must be integer HxWx1, not {maps.dtype.name} {shape}.'
            )
        maps = tf.cast(maps if shape.rank == 2 else tf.squeeze(maps, -1), tf.int32)
        if not shape[:2].num_elements():  # It is unknown, or 0.
            context.require(tf.size(maps) > 0, f'{self}: "{key}" is empty.')
        return maps if context.batched else maps[None]

    def _segments(self, maps: tf.Tensor, context: Context) -> Segments:
        return Segments(maps, self.things, self.void_label, self.divisor, context.native)

    def _refuse_stuff_instances(self, segments: Segments, context: Context) -> None:
        wrong_ids = tf.where(segments.is_instance & ~segments.is_thing, segments.ids, -1)
        num_maps = segments.runs.shape[0]
        wrong_id = tf.math.unsorted_segment_max(wrong_ids, segments.map_index, num_maps)
        wrong_id = wrong_id if context.batched else wrong_id[0]
        problem = f" has an instance part, but its class is not a thing. {LIKELY_CAUSES}"
        context.require(wrong_id < 0, f"{self}: the id ", wrong_id, problem)

    def _frame_targets(self, segments: Segments) -> Example:
        is_crowd = segments.is_thing & tf.equal(segments.ids % self.divisor, 0)
        is_small = segments.is_instance & (segments.area < self.small_area)
        is_labelled = ~is_crowd & tf.not_equal(segments.classes, self.void_label)
        centres = tf.cast(tf.round(segments.centroid), tf.int32)
        peaks = segments.locate(centres)[segments.is_instance]
        weights = {
            "semantic_loss_weight": tf.where(is_small, float(self.small_weight), 1.0),
            "center_loss_weight": tf.cast(is_labelled, tf.float32),
            "regression_loss_weight": tf.cast(segments.is_thing & ~is_crowd, tf.float32),
        }
        return {
            "semantic_gt": segments.paint(segments.classes),
            "is_crowd_gt": segments.paint(is_crowd),
            "instance_center_gt": heatmap(segments.runs.shape, peaks, self.sigma, segments.native),
            "instance_regression_gt": segments.paint_offsets(centres, segments.is_instance),
            **{key: segments.paint(values) for key, values in weights.items()},
        }

    def _motion_targets(self, current: Segments, previous: Segments, seed: tf.Tensor) -> Example:
        # An instance's draws depend on its id, and not on what else is in the frame or the batch.
        seed_words = tf.unstack(tf.gather(seed, previous.map_index), axis=1)
        word = seeds.mix(*seed_words, previous.key % 2**32)
        draws = seeds.uniform(seeds.mix(word[:, None], tf.range(5, dtype=tf.int64)))
        spread, false_rate = (_CENTRE_NOISE, _FALSE_CENTRE_RATE) if self.noise else (0, 0)
        # Two normal values displace the centre, and two more a false centre from there.
        noise = tf.math.ndtri(draws[:, :4]) * spread * tf.tile(previous.extent(), [1, 2])
        centres = previous.nearest_pixel(previous.centroid + noise[:, :2])
        false_centres = previous.nearest_pixel(tf.cast(centres, tf.float64) + noise[:, 2:])
        has_false_centre = previous.is_instance & (draws[:, 4] < false_rate)
        true_peaks = previous.locate(centres)[previous.is_instance]
        false_peaks = previous.locate(false_centres)[has_false_centre]
        peaks = tf.concat([true_peaks, false_peaks], axis=0)

        match, is_matched = current.find_in(previous)
        previous_centres, is_tracked = tf.gather(centres, match), current.is_instance & is_matched
        return {
            "prev_center": heatmap(previous.runs.shape, peaks, self.sigma, previous.native)[
                ..., None
            ],
            "frame_offset_gt": current.paint_offsets(previous_centres, is_tracked),
            "frame_regression_loss_weight": current.paint_except_at(previous_centres, is_tracked),
        }


def heatmap(
    shape: tf.Tensor, peaks: tf.Tensor | np.ndarray, sigma: float, native: bool
) -> tf.Tensor:
    """Returns NxHxW float32, with a Gaussian of height 1 at each (n, y, x) of `peaks`."""
    radius = round(3 * sigma + 1)
    squares = np.arange(-radius, radius + 1) ** 2
    gaussian = np.exp(-(squares[:, None] + squares) / (2 * sigma**2))
    return paint.stamp(shape, peaks, tf.constant(gaussian, tf.float32), native)
