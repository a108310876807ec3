"""Geometry without pixels: what to show of a picture, at what size and which way round.

In order, a view turns the stored pixels upright, transposes them, cuts a window, flips it, resizes
it, crops or pads the result, flips that, and warps it. Any chain of crops, flips and quarter turns
around one resize and one pad, with a warp at its end, comes to this.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import tensorflow as tf

Channelwise = float | Sequence[float]
# Values of `antialias` for filters that round between their two passes, and each one's methods.
PEERS_METHODS = {
    "pillow": ("nearest", "box", "bilinear", "hamming", "bicubic", "lanczos3"),
    "torchvision": ("bilinear", "bicubic", "lanczos3"),
}


@dataclasses.dataclass(frozen=True)
class Filter:
    """How to resize, in the terms of `tf.image.resize`."""

    method: str = "nearest"
    antialias: bool | str = False  # Or one of PEERS_METHODS.
    align_corners: bool = False

    def for_masks(self) -> "Filter":
        """It takes the pixels that a picture's nearest neighbours would."""
        return Filter("nearest", self.antialias == "pillow" and "pillow", self.align_corners)


class Warp(NamedTuple):
    """An affine map that keeps the picture's size."""

    matrix: tf.Tensor  # float64 2x3, from a (y, x) of the output to where it is taken from.
    applies: Any = True
    bilinear: bool = False
    fill: Channelwise = 0

    def points(self, points: tf.Tensor) -> tf.Tensor:
        (a, b, y), (c, d, x) = map(tf.unstack, tf.unstack(self.matrix))
        inverse = tf.math.divide_no_nan(tf.stack([[d, -b], [-c, a]]), a * d - b * c)
        moved = tf.reduce_sum(inverse * (tf.cast(points, tf.float64) - [y, x])[..., None, :], -1)
        return tf.where(self.applies, _real(moved), points)


@dataclasses.dataclass(frozen=True)
class View:
    """Each method gives the view after one more step. Sizes and places are int32 (y, x) pairs."""

    size: tf.Tensor  # Of the output.
    source_size: tf.Tensor  # Of the upright picture.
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
        is_moot = method in ("area", "nearest") and antialias not in PEERS_METHODS
        filter = Filter(method, not is_moot and antialias, align_corners)
        size = _pair(size)
        return self.replace(filter=filter, scaled=size, size=size, corner=tf.zeros([2], tf.int32))

    def flip(self, axes: Any) -> Self:
        """Mirrored along each of the (y, x) `axes` that is 1."""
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
        """Where float32 (y, x) places of the picture end up. Pixel (0, 0) covers [0, 1) twice."""
        if self.warp:
            return self.warp.points(self.replace(warp=None).points(points))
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
        """The corners of the bounds of what can still be seen of boxes with these corners."""
        plain = self.replace(warp=None)
        low, high = _bounds(plain.points(tf.stack([low, high])), *self._visible())
        if not self.warp:
            return low, high
        others = tf.where([True, False], low, high), tf.where([True, False], high, low)
        is_seen = tf.reduce_all(high > low, axis=-1, keepdims=True)
        low, high = _bounds(self.warp.points(tf.stack([low, high, *others])), 0.0, _real(self.size))
        return low, tf.where(is_seen, high, low)

    def sees(self, points: tf.Tensor) -> tf.Tensor:
        """Whether each of these places of the picture is still in it."""
        moved, (low, high) = self.replace(warp=None).points(points), self._visible()
        inside = (moved >= low) & (moved <= high)
        if self.warp:
            moved = self.warp.points(moved)
            inside &= (moved >= 0) & (moved <= _real(self.size))
        return tf.reduce_all(inside, axis=-1)

    def mirrors(self) -> tf.Tensor:
        origin, down, across = tf.unstack(self.points(tf.constant([[0.0, 0], [64, 0], [0, 64]])))
        return tf.linalg.det(tf.stack([down - origin, across - origin])) < 0

    def _visible(self) -> tuple[Any, tf.Tensor]:
        """The corners of the output's part that is no padding, before any warp."""
        if self.unpadded is None:
            return 0.0, _real(self.size)
        low, high = self.shown()
        corners = _real(tf.stack([low, tf.maximum(low, high)]) - self.corner)
        size = _real(self.size)
        return _bounds(_mirrored(corners, size, self.flip_after), 0.0, size)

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


def _bounds(points: tf.Tensor, low: Any, high: Any) -> tuple[tf.Tensor, tf.Tensor]:
    points = tf.minimum(tf.maximum(points, low), high)
    return tf.reduce_min(points, axis=0), tf.reduce_max(points, axis=0)


def _pair(values: Any) -> tf.Tensor:
    return tf.convert_to_tensor(values, tf.int32)


def _real(values: tf.Tensor) -> tf.Tensor:
    return tf.cast(values, tf.float32)


def _mirrored(points: tf.Tensor, size: tf.Tensor, axes: tf.Tensor | None) -> tf.Tensor:
    return points if axes is None else tf.where(axes > 0, size - points, points)
