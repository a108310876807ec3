"""Geometry without pixels: what to show of an image, at what size and which way round.

In order, a view turns the stored pixels upright, transposes them, cuts a window, flips it, resizes
it, crops or pads the result, flips that, warps it, and crops and flips again. Any chain of crops,
flips and quarter turns around one resize and one pad, with a warp near its end, comes to this.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import tensorflow as tf

from tfext.kernels import quadrilaterals

_Result = TypeVar("_Result")
Channelwise = float | Sequence[float]
# Values of `antialias` for filters that round between their two passes, and each one's methods.
TWO_PASS_METHODS = {
    "pillow": ("nearest", "box", "bilinear", "hamming", "bicubic", "lanczos3"),
    "torchvision": ("bilinear", "bicubic", "lanczos3"),
}


@dataclasses.dataclass(frozen=True)
class Filter:
    """How to resize, in the terms of `tf.image.resize`."""

    method: str = "nearest"
    antialias: bool | str = False  # Or one of TWO_PASS_METHODS.
    align_corners: bool = False

    def for_masks(self) -> "Filter":
        """It takes the pixels that an image's nearest neighbours would."""
        return Filter("nearest", self.antialias == "pillow" and "pillow", self.align_corners)


class Warp(NamedTuple):
    """An affine or projective map that keeps the image's size."""

    matrix: tf.Tensor  # float64 2x3 or 3x3, from a (y, x) of the output to where it is taken from.
    applies: Any = True
    bilinear: bool = False
    fill: Channelwise = 0
    after: "View | None" = None  # Crops and flips of the warped image.
    axis_aligned: bool = False  # True promises that it only scales and shifts.

    @property
    def is_projective(self) -> bool:
        return self.matrix.shape[0] == 3

    @property
    def square(self) -> tf.Tensor:
        """The 3x3 matrix that holds, whether it applies or not."""
        full = self.matrix if self.is_projective else tf.concat([self.matrix, np.eye(3)[2:]], 0)
        return full if self.applies is True else tf.where(self.applies, full, np.eye(3))

    def points(self, points: tf.Tensor) -> tf.Tensor:
        # An inverse would throw where there is none. But for a factor, these are its columns.
        square = self.square
        columns = tf.linalg.cross(tf.gather(square, [1, 2, 0]), tf.gather(square, [2, 0, 1]))
        moved = tf.reduce_sum(tf.cast(points, tf.float64)[..., None] * columns[:2], -2) + columns[2]
        moved = _real(tf.math.divide_no_nan(*tf.split(moved, [2, 1], axis=-1)))
        return self.after.points(moved) if self.after else moved

    def box_corners(self, low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
        """Returns where the four corners of each box end up, in order along a new first axis."""
        top_right = tf.where([True, False], low, high)
        bottom_left = tf.where([True, False], high, low)
        return self.points(tf.stack([low, top_right, high, bottom_left]))

    def choose(
        self, if_axis_aligned: Callable[[], _Result], otherwise: Callable[[], _Result]
    ) -> _Result:
        """Calls the first function if the warp only scales and shifts, and else the second."""
        if self.axis_aligned:
            return if_axis_aligned()
        # These entries of the matrix rotate, shear, or change the perspective.
        tilts = tf.gather_nd(self.square, [[0, 1], [1, 0], [2, 0], [2, 1]])
        return tf.cond(tf.reduce_all(tf.equal(tilts, 0)), if_axis_aligned, otherwise)

    def reads(self) -> tuple[tf.Tensor, tf.Tensor] | None:
        """The start and size of the part that a crop after it needs, if that can be told."""
        after = self.after
        if after is None or after.window_size is after.source_size or self.is_projective:
            return None
        slopes, shift = tf.split(self.square[:2], [2, 1], axis=1)
        half = tf.cast(after.window_size, tf.float64) / 2
        middle = tf.reduce_sum(slopes * (tf.cast(after.window_start, tf.float64) + half), 1)
        reach = tf.reduce_sum(tf.abs(slopes) * half, 1) + 2
        ends = middle + tf.squeeze(shift, 1) + reach * [[-1], [1]]
        last = tf.cast(after.source_size - 1, tf.float64)
        low, high = tf.unstack(tf.cast(tf.minimum(tf.maximum(ends, 0), last), tf.int32))
        return low, high - low + 1


@dataclasses.dataclass(frozen=True)
class View:
    """Each method gives the view after one more step. Sizes and places are int32 (y, x) pairs."""

    size: tf.Tensor  # Of the output.
    source_size: tf.Tensor  # Of the upright image.
    window_start: tf.Tensor
    window_size: tf.Tensor
    key: str = "image"  # The field that errors name.
    # These are None until they are needed, so that they add nothing to the graph.
    orientation: tf.Tensor | None = None  # Of the stored pixels, as EXIF numbers them.
    transposed: tf.Tensor | None = None
    flip_before: tf.Tensor | None = None  # 0 or 1 for each axis.
    filter: Filter | None = None
    scaled: tf.Tensor | None = None  # The window's size once resized.
    corner: tf.Tensor | None = None  # Where the output starts, in the resized window.
    unpadded: tuple[tf.Tensor, tf.Tensor] | None = None  # The corners of what padding surrounds.
    fill: Channelwise = 0  # What pads an image.
    flip_after: tf.Tensor | None = None
    warp: Warp | None = None

    @classmethod
    def whole(cls, size: tf.Tensor, key: str = "image") -> Self:
        return cls(size, size, tf.zeros([2], tf.int32), size, key)

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def crop(self, offset: Any, size: Any) -> Self:
        """The part of that `size` at `offset`, which must lie within the view."""
        offset, size = _pair(offset), _pair(size)
        if self.warp:
            return self._after_warp(self.warp, lambda after: after.crop(offset, size))
        if self.scaled is None:
            start = self.window_start + self._unflipped(offset, size, self.flip_before)
            return self.replace(window_start=start, window_size=size, size=size)
        corner = self.corner + self._unflipped(offset, size, self.flip_after)
        return self.replace(corner=corner, size=size)

    def pad(self, offset: Any, size: Any, fill: Channelwise = 0) -> Self:
        """The view at `offset` on a canvas of that `size`."""
        if self.unpadded is not None:
            raise ValueError("A view pads once. Give the op `pads = True`, to start a new one.")
        view = self.completed()
        return view.replace(unpadded=view.shown(), fill=fill).crop(-_pair(offset), size)

    def resize(
        self,
        size: Any,
        method: str = "bilinear",
        antialias: bool | str = False,
        align_corners: bool = False,
    ) -> Self:
        if self.scaled is not None:
            raise ValueError(
                "A view resizes once, before it pads. Give the op `resizes = True`, to start a new "
                "one."
            )
        is_moot = method in ("area", "nearest") and antialias not in TWO_PASS_METHODS
        filter = Filter(method, not is_moot and antialias, align_corners)
        size = _pair(size)
        return self.replace(filter=filter, scaled=size, size=size, corner=tf.zeros([2], tf.int32))

    def flip(self, axes: Any) -> Self:
        """Mirrored along each of the (y, x) `axes` that is 1."""
        if self.warp:
            return self._after_warp(self.warp, lambda after: after.flip(axes))
        name = "flip_before" if self.scaled is None else "flip_after"
        flipped = getattr(self, name)
        return self.replace(**{name: _pair(axes) if flipped is None else flipped ^ _pair(axes)})

    def transpose(self, flag: Any = True) -> Self:
        """With y and x swapped, if `flag` holds."""
        flag = tf.convert_to_tensor(flag)
        names = "size window_start window_size flip_before scaled corner unpadded flip_after"
        pairs = {name: getattr(self, name) for name in names.split()}
        swapped = tf.nest.map_structure(lambda p: p if p is None else swap_if(flag, p), pairs)
        return self.replace(
            transposed=flag if self.transposed is None else self.transposed ^ flag, **swapped
        )

    def points(self, points: tf.Tensor) -> tf.Tensor:
        """Where float32 (y, x) places of the image end up. Pixel (0, 0) covers [0, 1) twice."""
        if self.warp:
            return self.warp.points(self.unwarped().points(points))
        if self.transposed is not None:
            points = swap_if(self.transposed, points)
        window = _real(self.window_size)
        points = _mirrored(points - _real(self.window_start), window, self.flip_before)
        if self.filter is None:
            return points
        # Aligned corners keep the middles of the outer pixels in place, and not their edges.
        inset = _real(self.window_size > 1) * 0.5 if self.filter.align_corners else 0.0
        points = (points - inset) * (_real(self.scaled) - 2 * inset) / (window - 2 * inset) + inset
        return _mirrored(points - _real(self.corner), _real(self.size), self.flip_after)

    def boxes(self, low: tf.Tensor, high: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Moves boxes, given by their low and high corners, and clips them to what is visible.

        A warp makes a box a quadrilateral. The result is the box around the part of it that is in
        view, and is empty if no part is.
        """
        low, high, _ = self._clip_before_warp(low, high)
        if not self.warp:
            return low, high
        was_visible = tf.reduce_all(high > low, axis=-1, keepdims=True)
        corners, size = self.warp.box_corners(low, high), _real(self.size)
        low, high = self.warp.choose(
            if_axis_aligned=lambda: _clipped(corners, 0.0, size)[:2],
            otherwise=lambda: quadrilaterals.clipped_bounds(corners, size),
        )
        return low, tf.where(was_visible, high, low)

    def visible_fractions(self, low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
        """Returns the fraction of each box's area that is still in view."""
        low, high, fraction = self._clip_before_warp(low, high)
        if not self.warp:
            return fraction
        corners, size = self.warp.box_corners(low, high), _real(self.size)
        return fraction * self.warp.choose(
            if_axis_aligned=lambda: _clipped(corners, 0.0, size)[2],
            otherwise=lambda: quadrilaterals.fraction_inside(corners, size),
        )

    def _clip_before_warp(
        self, low: tf.Tensor, high: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        plain = self.unwarped()
        return _clipped(plain.points(tf.stack([low, high])), *plain._visible())

    def sees(self, points: tf.Tensor) -> tf.Tensor:
        """Whether each of these places of the image is still in it."""
        plain = self.unwarped()
        moved, (low, high) = plain.points(points), plain._visible()
        inside = (moved >= low) & (moved <= high)
        if self.warp:
            moved = self.warp.points(moved)
            inside &= (moved >= 0) & (moved <= _real(self.size))
        return tf.reduce_all(inside, axis=-1)

    def mirrors(self) -> tf.Tensor:
        turns = tf.stack([tf.reduce_sum(tf.cast(each, tf.int32)) for each in (0, *self.flips)])
        mirrors = tf.equal(tf.reduce_sum(turns) % 2, 1)
        return mirrors ^ (tf.linalg.det(self.warp.square) < 0) if self.warp else mirrors

    @property
    def flips(self) -> list[tf.Tensor]:
        # Whatever may mirror it, but for a warp's matrix.
        later = self.warp.after.flips if self.warp and self.warp.after else []
        own = self.transposed, self.flip_before, self.flip_after
        return [each for each in own if each is not None] + later

    @property
    def is_whole(self) -> bool:
        is_plain = self.filter is None and not (self.warp or self.flips)
        return is_plain and self.window_size is self.source_size

    def unwarped(self) -> Self:
        after = self.warp and self.warp.after
        return self.replace(warp=None, size=after.source_size if after else self.size)

    def _after_warp(self, warp: Warp, step: Callable[["View"], "View"]) -> Self:
        after = step(warp.after or View.whole(self.size))
        return self.replace(warp=warp._replace(after=after), size=after.size)

    def _visible(self) -> tuple[Any, tf.Tensor]:
        """The corners of the output's part that is no padding, before any warp."""
        if self.unpadded is None:
            return 0.0, _real(self.size)
        low, high = self.shown()
        corners = _real(tf.stack([low, tf.maximum(low, high)]) - self.corner)
        size = _real(self.size)
        return _clipped(_mirrored(corners, size, self.flip_after), 0.0, size)[:2]

    def completed(self) -> Self:
        """The same view with the fields of a resize filled in."""
        return self if self.scaled is not None else self.resize(self.size, "nearest")

    def turn(self) -> tf.Tensor | None:
        """The orientation that takes stored pixels to those that the window is cut from."""
        if self.transposed is None:
            return self.orientation
        orientation = 1 if self.orientation is None else self.orientation
        return tf.where(
            self.transposed, tf.gather([0, 5, 8, 7, 6, 1, 4, 3, 2], orientation), orientation
        )

    def window(self) -> tuple[tf.Tensor, tf.Tensor]:
        return self.window_start, self.window_start + self.window_size

    def shown(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The corners of the part of the resized window that the output shows."""
        low, high = self.corner, self.corner + self.size
        if self.unpadded is None:
            return low, high
        return tf.maximum(low, self.unpadded[0]), tf.minimum(high, self.unpadded[1])

    def _unflipped(self, offset: tf.Tensor, size: tf.Tensor, flip: tf.Tensor | None) -> tf.Tensor:
        return offset if flip is None else offset + flip * (self.size - size - 2 * offset)


def is_transposed(orientation: tf.Tensor) -> tf.Tensor:
    return orientation > 4


def reversed_axes(orientation: tf.Tensor) -> tf.Tensor:
    """Whether the upright y and x axes run against the stored ones."""
    return tf.gather(
        [[False, False], [False, True], [True, True], [True, False]] * 2, orientation - 1
    )


def swap_if(flag: tf.Tensor, pairs: tf.Tensor) -> tf.Tensor:
    """From (y, x) to (x, y) if `flag` holds. A size that is known stays so where it can."""
    known, swaps = tf.get_static_value(pairs), tf.get_static_value(flag)
    if known is not None and (swaps is not None or (known == known[..., ::-1]).all()):
        return tf.constant(known[..., ::-1]) if swaps else pairs
    return tf.where(flag, tf.reverse(pairs, [-1]), pairs)


def _clipped(points: tf.Tensor, low: Any, high: Any) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The bounds of points along their first axis, cut to those limits, and the share left."""
    least, most = tf.reduce_min(points, axis=0), tf.reduce_max(points, axis=0)
    first, last = (tf.minimum(tf.maximum(each, low), high) for each in (least, most))
    return first, last, tf.reduce_prod(tf.math.divide_no_nan(last - first, most - least), -1)


def _pair(values: Any) -> tf.Tensor:
    return tf.convert_to_tensor(values, tf.int32)


def _real(values: tf.Tensor) -> tf.Tensor:
    return tf.cast(values, tf.float32)


def _mirrored(points: tf.Tensor, size: tf.Tensor, axes: tf.Tensor | None) -> tf.Tensor:
    return points if axes is None else tf.where(axes > 0, size - points, points)
