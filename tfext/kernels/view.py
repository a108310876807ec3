"""Describes geometry without touching pixels: what to show of an image, how large, which way round.

A view does these steps, always in this order:

    1. make the stored pixels upright    `orientation`
    2. transpose them                    `transposed`
    3. cut a window                      `window_start`, `window_size`
    4. flip it                           `flip_before`
    5. resize it                         `filter`, `scaled`
    6. crop or pad the result            `corner`, `size`, `unpadded`, `fill`
    7. flip that                         `flip_after`
    8. warp it, then crop and flip       `warp`

Any chain of crops, flips and quarter rotations around one resize and one pad, with a warp near its
end, can be rewritten in this form. So render.py can make the whole chain's pixels in one pass, and
boxes and keypoints can follow the same description.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np
import tensorflow as tf

from tfext.common import tf_internals
from tfext.kernels import boxes
from tfext.kernels.boxes import clamp, flip_points
from tfext.kernels.exif import TRANSPOSED_ORIENTATIONS, swap_if

Channelwise = float | Sequence[float]  # One value for all channels, or one for each.
Pair: TypeAlias = tf.Tensor | np.ndarray | Sequence[int | tf.Tensor]  # Two integers, y before x.
_Result = TypeVar("_Result")

# The libraries whose resizing `antialias` can name, and each one's methods. They resize one axis
# at a time, and round in between.
TWO_PASS_METHODS = {
    "pillow": ("nearest", "box", "bilinear", "hamming", "bicubic", "lanczos3"),
    "torchvision": ("bilinear", "bicubic", "lanczos3"),
}


@dataclasses.dataclass(frozen=True)
class Filter:
    """How to resize, in the terms of `tf.image.resize`."""

    method: str = "nearest"
    antialias: bool | str = False  # Or a key of TWO_PASS_METHODS.
    align_corners: bool = False

    def for_masks(self) -> "Filter":
        """Returns the nearest-neighbour filter whose grid of pixels matches this one's."""
        antialias = "pillow" if self.antialias == "pillow" else False
        return Filter("nearest", antialias, self.align_corners)


class Placement(NamedTuple):
    """A rectangle that must lie within another: a crop in its view, or a view on its canvas."""

    offset: tf.Tensor
    inner_size: tf.Tensor
    outer_size: tf.Tensor

    def fits(self) -> tf.Tensor:
        end = self.offset + self.inner_size
        return tf.reduce_all((self.offset >= 0) & (end > self.offset) & (end <= self.outer_size))


class Warp(NamedTuple):
    """An affine or projective map that keeps the image's size.

    Attributes:
      matrix: float64 2x3 or 3x3. It maps a (y, x) of the output to where that is taken from.
      applies: Whether to warp at all. It may be a random draw.
      bilinear: Whether to interpolate, and not take the nearest pixel.
      fill: The value of pixels that come from outside the image.
      after: The crops and flips of the warped image.
      axis_aligned: True promises that it only scales and shifts, which saves a test in the graph.
    """

    matrix: tf.Tensor
    applies: bool | tf.Tensor = True
    bilinear: bool = False
    fill: Channelwise = 0
    after: "View | None" = None
    axis_aligned: bool = False

    @property
    def is_projective(self) -> bool:
        return self.matrix.shape[0] == 3

    def full_matrix(self) -> tf.Tensor:
        """Returns the matrix as 3x3, or the identity if the warp does not apply."""
        full = self.matrix if self.is_projective else tf.concat([self.matrix, np.eye(3)[2:]], 0)
        return full if self.applies is True else tf.where(self.applies, full, np.eye(3))

    def points(self, points: tf.Tensor) -> tf.Tensor:
        """Returns where float32 (y, x) points end up, after the crops and flips too."""
        # These are the columns of the inverse matrix, but for a factor that the division cancels.
        # `tf.linalg.inv` would throw where there is no inverse.
        matrix = self.full_matrix()
        columns = tf.linalg.cross(tf.gather(matrix, [1, 2, 0]), tf.gather(matrix, [2, 0, 1]))
        moved = tf.reduce_sum(tf.cast(points, tf.float64)[..., None] * columns[:2], -2) + columns[2]
        moved, divisor = tf.split(moved, [2, 1], axis=-1)
        moved = _to_float(tf.math.divide_no_nan(moved, divisor))
        return self.after.points(moved) if self.after else moved

    def choose(
        self, if_axis_aligned: Callable[[], _Result], otherwise: Callable[[], _Result]
    ) -> _Result:
        """Calls the first function if the warp only scales and shifts, and else the second."""
        if self.axis_aligned:
            return if_axis_aligned()
        # These entries of the matrix rotate, shear, or change the perspective.
        tilts = tf.gather_nd(self.full_matrix(), [[0, 1], [1, 0], [2, 0], [2, 1]])
        return tf.cond(tf.reduce_all(tf.equal(tilts, 0)), if_axis_aligned, otherwise)

    def needed_window(self) -> tuple[tf.Tensor, tf.Tensor] | None:
        """Returns the start and size of the input that the crop after the warp reads.

        None means that all of the input may be needed.
        """
        after = self.after
        if after is None or after.window_size is after.source_size or self.is_projective:
            return None
        slopes, shift = tf.split(self.full_matrix()[:2], [2, 1], axis=1)
        half = tf.cast(after.window_size, tf.float64) / 2
        middle = tf.reduce_sum(slopes * (tf.cast(after.window_start, tf.float64) + half), 1)
        margin = 2  # For rounding, and for the neighbours that interpolation reads.
        radius = tf.reduce_sum(tf.abs(slopes) * half, 1) + margin
        ends = middle + tf.squeeze(shift, 1) + radius * [[-1], [1]]
        last = tf.cast(after.source_size - 1, tf.float64)
        low, high = tf.unstack(tf.cast(clamp(ends, 0, last), tf.int32))
        return low, high - low + 1


@dataclasses.dataclass(frozen=True)
class View:
    """The geometric steps that an image has been through, as a value.

    A geometric op gets a view and returns it with one more step. tfext then applies the result to
    every field, so that images, masks, boxes and keypoints stay aligned. An op uses only `size`,
    which is the current (height, width), and the methods below. The other members are tfext's own.
    Sizes and offsets are int32 pairs, with y before x.

        top_half = view.crop([0, 0], view.size // [2, 1])
        thumbnail = top_half.resize([32, 64]).flip([0, 1])
    """

    size: tf.Tensor  # The output's size.
    source_size: tf.Tensor  # The upright image's size.
    window_start: tf.Tensor
    window_size: tf.Tensor
    key: str = "image"  # The field that errors name.
    # These are None until they are needed, so that they add nothing to the graph.
    orientation: tf.Tensor | None = None  # The EXIF orientation of the stored pixels.
    transposed: tf.Tensor | None = None
    flip_before: tf.Tensor | None = None  # 0 or 1 for each axis.
    filter: Filter | None = None
    scaled: tf.Tensor | None = None  # The window's size once resized.
    corner: tf.Tensor | None = None  # Where the output starts, in the resized window.
    unpadded: tuple[tf.Tensor, tf.Tensor] | None = None  # The corners of what padding surrounds.
    fill: Channelwise = 0  # The value of an image's padding.
    flip_after: tf.Tensor | None = None
    warp: Warp | None = None
    placements: tuple[Placement, ...] = ()  # One for each crop and pad, for the engine to check.

    def crop(self, offset: Pair, size: Pair) -> Self:
        """Keeps the part of that `size` at `offset`, which must lie within the view."""
        offset, size = _to_pair(offset), self._to_size(size)
        placement = Placement(offset, inner_size=size, outer_size=self.size)
        return self._reframe(offset, size).replace(placements=(*self.placements, placement))

    def pad(self, offset: Pair, size: Pair, fill: Channelwise = 0) -> Self:
        """Puts the view at `offset` on a canvas of that `size`, which must hold it.

        The rest of the canvas gets the value `fill`. A view can pad only once.
        """
        if self.unpadded is not None:
            raise ValueError("A view pads once. Give the op `pads = True`, to start a new one.")
        offset, size = _to_pair(offset), self._to_size(size)
        placements = (*self.placements, Placement(offset, inner_size=self.size, outer_size=size))
        view = self.with_resize()
        view = view.replace(unpadded=view.shown_corners(), fill=fill, placements=placements)
        return view._reframe(-offset, size)

    def resize(
        self,
        size: Pair,
        method: str = "bilinear",
        antialias: bool | str = False,
        align_corners: bool = False,
    ) -> Self:
        """Resizes to `size`. A view can resize only once, and before it pads.

        `method`, `antialias` and `align_corners` are as in the op `resize`.
        """
        if self.scaled is not None:
            raise ValueError(
                "A view resizes once, before it pads. Give the op `resizes = True`, to start a new "
                "one. To resize twice, or after padding, write two ops."
            )
        if method in ("area", "nearest") and antialias not in TWO_PASS_METHODS:
            antialias = False  # It makes no difference to these methods.
        filter = Filter(method, antialias, align_corners)
        size = self._to_size(size)
        return self.replace(filter=filter, scaled=size, size=size, corner=tf.zeros([2], tf.int32))

    def flip(self, axes: Pair) -> Self:
        """Flips along each of the (y, x) `axes` that is 1, so [0, 1] swaps left and right."""
        if self.warp:
            return self._add_after_warp(self.warp, lambda after: after.flip(axes))
        if self.scaled is None:
            return self.replace(flip_before=_toggle(self.flip_before, _to_pair(axes)))
        return self.replace(flip_after=_toggle(self.flip_after, _to_pair(axes)))

    def transpose(self, flag: bool | tf.Tensor = True) -> Self:
        """Swaps y and x if `flag` is true. With a flip, that makes a quarter rotation."""
        if self.warp:
            raise ValueError("A view cannot be transposed after a warp. Start a new one.")
        flag = tf.convert_to_tensor(flag)

        def swap(pair: tf.Tensor | None) -> tf.Tensor | None:
            return None if pair is None else swap_if(flag, pair)

        return self.replace(
            transposed=_toggle(self.transposed, flag),
            size=swap(self.size),
            window_start=swap(self.window_start),
            window_size=swap(self.window_size),
            flip_before=swap(self.flip_before),
            scaled=swap(self.scaled),
            corner=swap(self.corner),
            unpadded=tf.nest.map_structure(swap, self.unpadded),
            flip_after=swap(self.flip_after),
        )

    def points(self, points: tf.Tensor) -> tf.Tensor:
        """Returns where `points` of the original image end up in the output, as float32 (y, x).

        Pixel (0, 0) covers [0, 1) along each axis. A point may end up outside the output.
        """
        if self.warp:
            return self.warp.points(self.without_warp().points(points))
        if self.transposed is not None:
            points = swap_if(self.transposed, points)
        window = _to_float(self.window_size)
        points = flip_points(points - _to_float(self.window_start), window, self.flip_before)
        if self.filter is None:
            return points
        # Aligned corners keep the middles of the outer pixels in place, and not their edges.
        inset = _to_float(self.window_size > 1) * 0.5 if self.filter.align_corners else 0.0
        scaled = _to_float(self.scaled)
        points = (points - inset) * (scaled - 2 * inset) / (window - 2 * inset) + inset
        return flip_points(points - _to_float(self.corner), _to_float(self.size), self.flip_after)

    # The rest is for tfext's own use.

    @classmethod
    def whole(cls, size: tf.Tensor, key: str = "image") -> Self:
        """Returns the view that shows all of an image of this size."""
        return cls(size, size, tf.zeros([2], tf.int32), size, key)

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def move_boxes(self, low: tf.Tensor, high: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Moves boxes, given by their low and high (y, x) corners, and clips them to the view."""
        return boxes.move_boxes(self, low, high)

    def visible_fractions(self, low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
        """Returns the fraction of each box's area that is still in view."""
        return boxes.visible_fractions(self, low, high)

    def contains(self, points: tf.Tensor) -> tf.Tensor:
        """Tells whether each (y, x) point of the original image is still in view."""
        return boxes.contains(self, points)

    def is_reflection(self) -> tf.Tensor:
        """Tells whether the output is a reflection, in which a left hand looks like a right one."""
        counts = tf.stack(
            [tf.reduce_sum(tf.cast(flip, tf.int32)) for flip in (0, *self.flip_flags)]
        )
        is_odd = tf.equal(tf.reduce_sum(counts) % 2, 1)
        return is_odd ^ (tf.linalg.det(self.warp.full_matrix()) < 0) if self.warp else is_odd

    @property
    def flip_flags(self) -> list[tf.Tensor]:
        """The flag of each flip and transposition that it may make, outside a warp's matrix."""
        flags = [self.transposed, self.flip_before, self.flip_after]
        if self.warp and self.warp.after:
            flags += self.warp.after.flip_flags
        return [flag for flag in flags if flag is not None]

    @property
    def is_identity(self) -> bool:
        """Whether it is known while tracing that the view changes nothing."""
        only_crops = self.filter is None and not (self.warp or self.flip_flags)
        return only_crops and self.window_size is self.source_size

    def without_warp(self) -> Self:
        """Returns the view of the steps before the warp."""
        after = self.warp.after if self.warp else None
        return self.replace(warp=None, size=after.source_size if after else self.size)

    def with_resize(self) -> Self:
        """Returns the same view with a resize, which if it had none does nothing."""
        return self if self.scaled is not None else self.resize(self.size, "nearest")

    def total_orientation(self) -> tf.Tensor | None:
        """Returns `orientation` and `transposed` together, as one EXIF orientation."""
        if self.transposed is None:
            return self.orientation
        orientation = 1 if self.orientation is None else self.orientation
        if_transposed = tf.gather(TRANSPOSED_ORIENTATIONS, orientation)
        return tf.where(self.transposed, if_transposed, orientation)

    def window_corners(self) -> tuple[tf.Tensor, tf.Tensor]:
        return self.window_start, self.window_start + self.window_size

    def shown_corners(self) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the corners of the part of the resized window that the output shows."""
        low, high = self.corner, self.corner + self.size
        if self.unpadded is None:
            return low, high
        return tf.maximum(low, self.unpadded[0]), tf.minimum(high, self.unpadded[1])

    def _reframe(self, offset: tf.Tensor, size: tf.Tensor) -> Self:
        """Makes the output the part of that `size` at `offset`, which may include padding."""
        if self.warp:
            return self._add_after_warp(self.warp, lambda after: after.crop(offset, size))
        if self.scaled is None:
            start = self.window_start + self._offset_before_flip(offset, size, self.flip_before)
            return self.replace(window_start=start, window_size=size, size=size)
        corner = self.corner + self._offset_before_flip(offset, size, self.flip_after)
        return self.replace(corner=corner, size=size)

    def _to_size(self, values: Pair) -> tf.Tensor:
        """Returns a new size, as a constant if it follows from a static one, to stay static."""
        size = _to_pair(values)
        return size if tf.get_static_value(self.size) is None else tf_internals.fold_constant(size)

    def _add_after_warp(self, warp: Warp, step: Callable[["View"], "View"]) -> Self:
        after = step(warp.after or View.whole(self.size))
        return self.replace(warp=warp._replace(after=after), size=after.size)

    def _offset_before_flip(
        self, offset: tf.Tensor, size: tf.Tensor, flip: tf.Tensor | None
    ) -> tf.Tensor:
        """Returns where a crop of the flipped output starts in the unflipped one."""
        return offset if flip is None else offset + flip * (self.size - size - 2 * offset)


def _toggle(current: tf.Tensor | None, change: tf.Tensor) -> tf.Tensor:
    return change if current is None else current ^ change


def _to_pair(values: Pair) -> tf.Tensor:
    return tf.convert_to_tensor(values, tf.int32)


def _to_float(values: tf.Tensor) -> tf.Tensor:
    return tf.cast(values, tf.float32)
