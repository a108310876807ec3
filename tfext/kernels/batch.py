"""Renders the images of a batch straight into their places in it.

Making each image and then stacking them would write every pixel twice, or with padding three times,
and the stacking would run on one thread. So an example may hold a `DeferredImage` in place of its
pixels: the bytes as they were read, and a few numbers that say what to make of them. Those are
cheap to stack. `render_batch` then allocates the batch once, and has several calls of one kernel
fill a share of its rows each. The calls run on TensorFlow's own threads.

There is no form in stock ops. Without the C kernels, images are not deferred.
"""

import dataclasses
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple, Self

import numpy as np
import tensorflow as tf

from tfext.kernels import codecs, library
from tfext.kernels.decoding import Decoding
from tfext.kernels.layout import Layout
from tfext.kernels.normalization import Normalization, normalization_table
from tfext.kernels.render import PACKED_SIZE_ROW, pack_view
from tfext.kernels.view import Channelwise, View

_FRAMES = 2  # Its index in an origin.


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The part of a deferred image that is the same for every example.

    Attributes:
      shape: That of the view's result, before any layout: (height, width), perhaps with channels,
        and then perhaps with frames before them.
      dtype: That of the view's result.
      decoding: How to decode the bytes. None if they are raw pixels.
      subject: How errors name the file.
      fill: The value of the view's padding.
      is_plain: Whether it is raw pixels to which nothing is to be done yet.
      normalization: The change of its values to float32.
      layout: The order of its values in the output.
      num_calls: How many calls of the kernel share a batch.
    """

    shape: tf.TensorShape
    dtype: tf.DType = tf.uint8
    decoding: Decoding | None = None
    subject: str = ""
    fill: Channelwise = 0
    is_plain: bool = False
    normalization: Normalization | None = None
    layout: Layout | None = None
    num_calls: int = 1

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    @property
    def size_axes(self) -> slice:
        """Where the height and width are in `shape`."""
        return slice(1, 3) if self.shape.rank == 4 else slice(0, 2)

    @property
    def channels(self) -> int:
        return self.shape[-1] if self.shape.rank > 2 else 1

    @property
    def has_patches(self) -> bool:
        return bool(self.layout and self.layout.patch_size)

    @property
    def output_shape(self) -> tf.TensorShape:
        return tf.TensorShape(self.layout.arrange(list(self.shape))) if self.layout else self.shape


class DeferredImage(NamedTuple):
    """An image that is yet to be rendered, or with a leading axis on each tensor, a batch or list.

    It is a tuple, so that its tensors pass through `tf.cond` and a dataset like any others.

    Attributes:
      recipe: What is known while tracing.
      data: An image file, or a string with raw pixels in it.
      origin: The struct Origin of batch.c.
      view: The geometry, from `pack_view`.
      program: The float64 instructions of its colour steps, or () for none.
      tables: The uint8 lookup tables of those steps, or () for none.
    """

    recipe: Recipe
    data: tf.Tensor
    origin: tf.Tensor
    view: tf.Tensor
    program: tf.Tensor | tuple[()] = ()
    tables: tf.Tensor | tuple[()] = ()

    @classmethod
    def from_bytes(
        cls, data: tf.Tensor, offset: tf.Tensor | int, shape: tf.Tensor, known: tf.TensorShape
    ) -> Self:
        """Describes the uint8 image or clip of this `shape` that lies at `offset` of a string."""
        *frames, height, width, _ = tf.unstack(shape, known.rank)
        origin = tf.stack([1, offset, frames[0] if frames else 1, height, width])
        view = pack_view(View.whole(tf.stack([height, width])))
        return cls(Recipe(known, is_plain=True), data, origin, view)

    @classmethod
    def from_pixels(cls, pixels: tf.Tensor) -> Self:
        """Describes a uint8 image or clip as it is. That copies it once."""
        data = tf.ensure_shape(_kernels().tfext_to_bytes(pixels), [])
        return cls.from_bytes(data, 0, tf.shape(pixels), pixels.shape)

    @classmethod
    def from_file(
        cls, data: tf.Tensor, view: View, reduction: tf.Tensor | None, recipe: Recipe
    ) -> Self:
        """Describes a view of an image file. `codecs.view_of_file` gives the middle two."""
        origin = tf.convert_to_tensor([1 if reduction is None else reduction, 0, 1, 0, 0])
        return cls(recipe, data, origin, pack_view(view))

    def mask_of_ones(self) -> "DeferredImage":
        """Describes an int64 map of ones of this image's size: a single one, padded with more."""
        view = View.whole(tf.ones([2], tf.int32)).pad([0, 0], self.size, fill=1)
        recipe = Recipe(self.recipe.shape[self.recipe.size_axes], tf.int64, fill=1)
        data = tf.constant(np.int64(1).tobytes())
        return DeferredImage(recipe, data, tf.constant([1, 0, 1, 1, 1]), pack_view(view))

    def map_tensors(self, function: Callable[[tf.Tensor], tf.Tensor]) -> "DeferredImage":
        """Returns a copy with `function` applied to each tensor, as to add or index an axis."""
        return DeferredImage(self.recipe, *tf.nest.map_structure(function, self[1:]))

    def with_recipe(self, **changes: Any) -> Self:
        return self._replace(recipe=self.recipe.replace(is_plain=False, **changes))

    @property
    def dtype(self) -> tf.DType:
        """The dtype that it will have."""
        return tf.float32 if self.recipe.normalization else self.recipe.dtype

    @property
    def shape(self) -> tf.TensorShape:
        """The static shape that it will have, in its layout."""
        return self.data.shape.concatenate(self.recipe.output_shape)

    @property
    def size(self) -> tf.Tensor:
        """Its (height, width), before any layout. In a batch, of each row unless it is static."""
        known = self.recipe.shape[self.recipe.size_axes]
        if known.is_fully_defined():
            return tf.constant(known.as_list())
        return tf.gather(self.view, PACKED_SIZE_ROW, axis=-2)

    def example_shapes(self) -> tf.Tensor:
        """Returns the int32 shape that it will have; in a batch, that of each row."""
        recipe, frames = self.recipe, self.origin[..., _FRAMES]
        lengths = list(recipe.shape)
        lengths[recipe.size_axes] = tf.unstack(self.size, 2, axis=-1)
        if recipe.shape.rank == 4:
            lengths[0] = frames
        if recipe.layout:
            lengths = recipe.layout.arrange(lengths)
        return tf.stack([length + tf.zeros_like(frames) for length in lengths], axis=-1)


class RenderedBatch(NamedTuple):
    """The pixels of a batch, and for each row whether its file could be decoded.

    A row whose file could not is all padding, and `message` says why. For another row that is a
    warning, or empty. A row that was left out is all padding too, and counts as `ok` here.
    """

    values: tf.Tensor | tf.RaggedTensor
    ok: tf.Tensor
    message: tf.Tensor


def render_batch(
    images: DeferredImage, ok: tf.Tensor, padding: tf.Tensor | int = 0
) -> RenderedBatch:
    """Stacks the images for which `ok` is true, padded to the largest of them.

    `padding` also fills the rows that `max_patches` adds.
    """
    recipe, count = images.recipe, tf.size(ok)
    known = recipe.output_shape
    shape = tf.constant([1 if length is None else length for length in known])
    if not known.is_fully_defined():
        largest = tf.reduce_max(tf.where(ok[:, None], images.example_shapes(), 0), axis=0)
        shape = tf.where(tf.reduce_any(ok), largest, shape)
    bounds = tf.range(count + 1, dtype=tf.int64) * tf.reduce_prod(tf.cast(shape, tf.int64))
    rendered = _render_rows(images, ok, bounds, _padded_size(recipe, shape), padding)
    values = tf.reshape(rendered.values, tf.concat([[count], shape], axis=0))
    return rendered._replace(values=tf.ensure_shape(values, images.shape))


def render_ragged_batch(patches: DeferredImage, ok: tf.Tensor) -> RenderedBatch:
    """Like `render_batch` for images in patches, whose rows it lays end to end with no padding."""
    patch_length = patches.recipe.output_shape[1]
    lengths = tf.cast(tf.where(ok, patches.example_shapes()[:, 0], 0), tf.int64)
    row_splits = tf.concat([[0], tf.cumsum(lengths)], axis=0)
    rendered = _render_rows(patches, ok, row_splits * patch_length, [0, 0], 0)
    values = tf.reshape(rendered.values, [-1, patch_length])
    ragged = tf.RaggedTensor.from_row_splits(values, row_splits, validate=False)
    return rendered._replace(values=ragged)


def render_one(image: DeferredImage) -> RenderedBatch:
    """Renders a single image, as a batch of one. The result has no batch axis."""
    rendered = render_batch(image.map_tensors(lambda tensor: tensor[None]), tf.constant([True]))
    return RenderedBatch(*(tf.squeeze(tensor, 0) for tensor in rendered))


def _padded_size(recipe: Recipe, shape: tf.Tensor) -> tf.Tensor | list[int]:
    """Returns the height and width within an output's shape, or zeros for patches."""
    if recipe.has_patches:
        return [0, 0]
    return shape[-2:] if recipe.layout and recipe.layout.planar else shape[recipe.size_axes]


def _render_rows(
    images: DeferredImage,
    ok: tf.Tensor,
    bounds: tf.Tensor,
    padded_size: tf.Tensor | list[int],
    padding: tf.Tensor | int,
) -> RenderedBatch:
    """Returns a flat batch, in which row i has the values from `bounds[i]` to `bounds[i + 1]`."""
    recipe, count, compiled = images.recipe, tf.size(ok), _kernels()
    padding = tf.cast(padding, images.dtype)
    batch = compiled.tfext_empty_batch(bounds[-1], padding)
    layout = (recipe.layout or Layout()).pack()
    inputs = {
        "data": images.data,
        "origins": images.origin,
        "views": images.view,
        "programs": _or_empty(images.program, count, tf.float64),
        "tables": _or_empty(images.tables, count, tf.uint8),
        "ok": ok,
        "bounds": bounds,
        "options": codecs.pack_options(recipe.decoding) if recipe.decoding else [],
        "fill": tf.constant(np.asarray(recipe.fill).astype(recipe.dtype.as_numpy_dtype)),
        "normalization": normalization_table(recipe.normalization),
        "layout": tf.concat([[recipe.channels], padded_size, layout], axis=0),  # BatchLayout.
        "padding": padding,
        "batch": batch,
    }
    splits = tf.range(recipe.num_calls + 1) * count // recipe.num_calls
    shares = tf.unstack(tf.stack([splits[:-1], splits[1:]], axis=1), recipe.num_calls)
    calls = [compiled.tfext_render_rows(**inputs, rows=rows) for rows in shares]
    decoded, messages = (tf.ensure_shape(tf.concat(parts, 0), ok.shape) for parts in zip(*calls))
    return RenderedBatch(compiled.tfext_full_batch(batch, decoded), decoded, messages)


def _or_empty(values: tf.Tensor | tuple[()], count: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    return tf.zeros([count, 0], dtype) if isinstance(values, tuple) else values


def _kernels() -> ModuleType:
    compiled = library.kernels(native=True)
    assert compiled
    return compiled
