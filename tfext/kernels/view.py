"""Geometry without pixels: what to show of an image, at what size and which way round.

In order, a view turns the stored pixels upright, cuts a window, flips it, resizes it, crops or
pads the result, and flips that. Any chain of crops, pads and flips around one resize comes to
this. Sizes and positions are int32 (y, x) pairs.
"""

import dataclasses
from typing import Any, Self

import tensorflow as tf


@dataclasses.dataclass(frozen=True)
class Filter:
    """How to resize, in the terms of `tf.image.resize`."""

    method: str = "nearest"
    antialias: bool = False
    align_corners: bool = False

    def for_masks(self) -> "Filter":
        return Filter("nearest", align_corners=self.align_corners)


@dataclasses.dataclass(frozen=True)
class View:
    """Optional fields are None until they are needed, so that they add nothing to the graph."""

    window_start: tf.Tensor
    window_size: tf.Tensor
    size: tf.Tensor  # Of the output.
    flip_before: tf.Tensor | None = None  # 0 or 1.
    filter: Filter | None = None
    scaled: tf.Tensor | None = None  # The window's size once resized.
    corner: tf.Tensor | None = None  # Where the output starts, in the resized window.
    unpadded: tuple[tf.Tensor, tf.Tensor] | None = None  # The corners of what padding surrounds.
    flip_after: tf.Tensor | None = None
    orientation: tf.Tensor | None = None  # As EXIF numbers them.

    @classmethod
    def whole(cls, size: tf.Tensor) -> Self:
        return cls(tf.zeros([2], tf.int32), size, size)

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def crop(self, offset: tf.Tensor, size: tf.Tensor) -> Self:
        if self.scaled is None:
            start = self.window_start + self._unflipped(offset, size, self.flip_before)
            return self.replace(window_start=start, window_size=size, size=size)
        corner = self.corner + self._unflipped(offset, size, self.flip_after)
        return self.replace(corner=corner, size=size)

    def pad(self, offset: tf.Tensor, size: tf.Tensor) -> Self:
        view = self.completed()
        return view.replace(unpadded=view.shown()).crop(-offset, size)

    def resize(self, size: tf.Tensor, filter: Filter) -> Self:
        assert self.scaled is None, "a view resizes once, and before it pads"
        return self.replace(filter=filter, scaled=size, size=size, corner=tf.zeros([2], tf.int32))

    def flip(self, flip: tf.Tensor) -> Self:
        name = "flip_before" if self.scaled is None else "flip_after"
        flipped = getattr(self, name)
        return self.replace(**{name: flip if flipped is None else flipped ^ flip})

    def completed(self) -> Self:
        """The same view with the fields of a resize filled in."""
        return self if self.scaled is not None else self.resize(self.size, Filter())

    def shown(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The corners of the part of the resized window that the output shows."""
        low, high = self.corner, self.corner + self.size
        if self.unpadded is None:
            return low, high
        return tf.maximum(low, self.unpadded[0]), tf.minimum(high, self.unpadded[1])

    def window(self) -> tuple[tf.Tensor, tf.Tensor]:
        return self.window_start, self.window_start + self.window_size

    def footprint(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The corners of a part of the upright image that holds all the pixels that are read."""
        if self.filter is None or self.size is self.scaled or self.flip_before is not None:
            return self.window()
        scale = tf.cast(self.window_size, tf.float32) / tf.cast(self.scaled, tf.float32)
        radius = 2.0 if self.filter.method == "bicubic" or self.filter.align_corners else 1.0
        reach = radius * tf.maximum(scale, 1.0) + 1.0
        corners = tf.cast(tf.stack(self.shown()), tf.float32) * scale + reach * [[-1.0], [1.0]]
        inside = tf.minimum(tf.maximum(tf.cast(corners, tf.int32), 0), self.window_size)
        low, high = tf.unstack(self.window_start + inside)
        return low, high

    def _unflipped(self, offset: tf.Tensor, size: tf.Tensor, flip: tf.Tensor | None) -> tf.Tensor:
        if flip is None:
            return offset
        return offset + flip * [0, 1] * (self.size - size - 2 * offset)


def is_transposed(orientation: tf.Tensor) -> tf.Tensor:
    return orientation > 4


def reversed_axes(orientation: tf.Tensor) -> tf.Tensor:
    """Whether the upright y and x axes run against the stored ones."""
    return tf.gather(
        [[False, False], [False, True], [True, True], [True, False]] * 2, orientation - 1
    )


def swap_if_transposed(pair: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    """Takes (y, x) pairs from stored to upright axes, or back."""
    return tf.where(is_transposed(orientation), tf.reverse(pair, [-1]), pair)
