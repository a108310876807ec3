"""Images on a canvas, of which only the part that a view shows is ever drawn."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import tensorflow as tf

from tfext.kernels.library import kernels
from tfext.kernels.render import shaped
from tfext.kernels.stock import canvas as stock
from tfext.kernels.view import Channelwise, View, swap_if


@dataclasses.dataclass(frozen=True)
class Canvas:
    """It stands in for a field: an image, a mask, or with `stacks` a mask for each object."""

    parts: Sequence[tf.Tensor]
    corners: tf.Tensor  # Of each part, int32 (y, x).
    size: tf.Tensor
    fill: Channelwise
    stacks: bool = False

    @property
    def dtype(self) -> tf.DType:
        return self.parts[0].dtype

    @property
    def shape(self) -> tf.TensorShape:
        axes = 2 + self.stacks
        return tf.TensorShape([*[None] * axes, *self.parts[0].shape[axes:]])

    def __getitem__(self, index: Any) -> Self:
        """To add an axis of channels."""
        return dataclasses.replace(self, parts=[part[index] for part in self.parts])

    def under(self, view: View, native: bool) -> tuple[tf.Tensor, View]:
        """The pixels in the view's window, and the same view of those alone."""
        start, size = view.window_start, view.window_size
        if view.transposed is not None:
            start, size = swap_if(view.transposed, start), swap_if(view.transposed, size)
        compiled, corners = kernels(native), self.corners - start
        fill = np.ravel(self.fill).astype(self.dtype.as_numpy_dtype)
        paste = compiled.tfext_paste if compiled else stock.paste
        if self.stacks:
            each = zip(tf.unstack(corners), self.parts)
            pixels = tf.concat([paste(at[None], size, fill, [part]) for at, part in each], 0)
        else:
            pixels = paste(corners, size, fill, self.parts)
        pixels = shaped(pixels, View.whole(size), self.shape[-1], self.shape[:-3])
        return pixels, view.replace(source_size=size, window_start=tf.zeros([2], tf.int32))
