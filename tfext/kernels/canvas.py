"""Pastes images on a canvas, as for a mosaic. Only the part that a view shows is ever drawn."""

import dataclasses
from collections.abc import Sequence
from types import EllipsisType
from typing import Self

import numpy as np
import tensorflow as tf

from tfext.kernels.exif import swap_if
from tfext.kernels.library import kernels
from tfext.kernels.render import set_rendered_shape
from tfext.kernels.stock import canvas as stock
from tfext.kernels.view import Channelwise, View


@dataclasses.dataclass(frozen=True)
class Canvas:
    """Images or masks that have yet to be pasted together. It stands in for a field's tensor.

    Attributes:
      parts: The images. A later one covers an earlier one.
      corners: The int32 (y, x) of each part's top left corner on the canvas.
      size: The canvas's height and width.
      fill: The value where there is no part.
      is_mask_stack: Whether each part has a mask for each object. Every mask then gets a
        canvas to itself, and the stacks are concatenated.
    """

    parts: Sequence[tf.Tensor]
    corners: tf.Tensor
    size: tf.Tensor
    fill: Channelwise
    is_mask_stack: bool = False

    @property
    def dtype(self) -> tf.DType:
        return self.parts[0].dtype

    @property
    def shape(self) -> tf.TensorShape:
        unknown = [None, None, None] if self.is_mask_stack else [None, None]
        return tf.TensorShape([*unknown, *self.parts[0].shape[len(unknown) :]])

    def __getitem__(self, index: tuple[EllipsisType, None]) -> Self:
        """Lets `canvas[..., None]` add an axis of channels, as it does to a tensor."""
        return dataclasses.replace(self, parts=[part[index] for part in self.parts])

    def draw_window(self, view: View, native: bool) -> tuple[tf.Tensor, View]:
        """Draws the view's window. Returns those pixels, and the view adjusted to read them."""
        start, size = view.window_start, view.window_size
        if view.transposed is not None:
            start, size = swap_if(view.transposed, start), swap_if(view.transposed, size)
        corners = self.corners - start
        fill = np.ravel(self.fill).astype(self.dtype.as_numpy_dtype)
        compiled = kernels(native)
        paste = compiled.tfext_paste if compiled else stock.paste
        if self.is_mask_stack:
            stacks = [
                paste(corner[None], size, fill, [part])
                for corner, part in zip(tf.unstack(corners), self.parts)
            ]
            pixels = tf.concat(stacks, 0)
        else:
            pixels = paste(corners, size, fill, self.parts)
        set_rendered_shape(pixels, View.whole(size), self.shape[-1], self.shape[:-3])
        return pixels, view.replace(source_size=size, window_start=tf.zeros([2], tf.int32))
