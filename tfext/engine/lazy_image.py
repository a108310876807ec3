"""An image as a description of the work still to be done on it.

The ops of one pass add to a `LazyImage` in turn, and `render` then does all their work with as few
kernels as it can. A JPEG that is cropped, resized, flipped and normalized takes a single one.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Self, TypeVar

import numpy as np
import tensorflow as tf

from tfext.engine.checks import Checks, Status
from tfext.engine.fields import Field
from tfext.engine.program import Program
from tfext.kernels import batch, codecs, library
from tfext.kernels import render as renderer
from tfext.kernels.batch import DeferredImage, Recipe, RenderedBatch
from tfext.kernels.canvas import Canvas
from tfext.kernels.decoding import Decoded, Decoding, Header
from tfext.kernels.finish import Erasure, Mixing, finish
from tfext.kernels.layout import Layout, lay_out
from tfext.kernels.normalization import Normalization
from tfext.kernels.stock.render import MAX_RESIZED_PIXELS
from tfext.kernels.view import Channelwise, View
from tfext.kernels.warp import render_warp

Result = TypeVar("Result")


@dataclasses.dataclass(frozen=True)
class ImageFile:
    """An encoded image whose header has been read, so that its size is known without decoding.

    Attributes:
      data: The file's bytes. A vector of files is a clip, whose first frame gives the header.
      header: Its size and orientation.
      decoding: How it is to be decoded.
      subject: How errors name it.
    """

    data: tf.Tensor
    header: Header
    decoding: Decoding
    subject: str

    @classmethod
    def open(cls, data: tf.Tensor, decoding: Decoding, subject: str, checks: Checks) -> Self:
        """Reads the header, and fails the example if that is damaged."""
        first_file = data if data.shape.rank == 0 else tf.strings.reduce_join(data[:1])
        header = read_header(first_file, decoding, subject, checks)
        checks.require(header.ok, f"{subject} ", header.message, ".")
        return cls(data, header, decoding, subject)

    @property
    def dtype(self) -> tf.DType:
        return self.decoding.dtype

    @property
    def size(self) -> tf.Tensor:
        return self.header.size

    @property
    def shape(self) -> tf.TensorShape:
        return self.data.shape.concatenate([None, None, self.decoding.channels or None])

    def decode(
        self, view: View | None, normalization: Normalization | None, checks: Checks
    ) -> tf.Tensor:
        """Decodes what `view` shows. Call it only where the example has not failed."""
        if self.data.shape.rank:
            return self._decode_frames(view, normalization, checks)

        def decode() -> Decoded:
            return codecs.decode(
                self.data, self.header, self.decoding, view, normalization, checks.native
            )

        return run_decoder(decode, self.subject, checks, self.decoding.strict)

    def _decode_frames(
        self, view: View | None, normalization: Normalization | None, checks: Checks
    ) -> tf.Tensor:
        def frame_size(checks: Checks, data: tf.Tensor) -> tf.Tensor:
            return ImageFile.open(data, self.decoding, self.subject, checks).size

        def decode_frame(checks: Checks, data: tf.Tensor) -> tf.Tensor:
            frame = ImageFile.open(data, self.decoding, self.subject, checks)
            return frame.decode(view, normalization, checks)

        def decode_all() -> tf.Tensor:
            return checks.unless_failed(lambda inner: inner.map(decode_frame, self.data))

        sizes = checks.map(frame_size, self.data)
        have_one_size = tf.reduce_all(tf.equal(sizes, self.size))
        checks.require(have_one_size, f"{self.subject} has frames of different sizes.")
        if self.decoding.channels:
            return decode_all()
        reason = f"{self.subject} has frames that are damaged, or differ in their channels."
        return checks.attempt(decode_all, reason)


@dataclasses.dataclass(frozen=True)
class LazyImage:
    """An image or a clip, and what is to be done to it. The attributes apply in this order.

    Attributes:
      source: Pixels, a file, a canvas on which several images lie, or an earlier pass's work.
      view: The geometry.
      program: The colour steps.
      normalization: The change of its values to float32.
      erasure: A rectangle to fill.
      mixing: For a batch, which rows to blend or paste.
      layout: The order of its values, if that is not to be (height, width, channels).
    """

    source: tf.Tensor | ImageFile | Canvas | DeferredImage
    view: View | None = None
    program: Program = dataclasses.field(default_factory=Program)
    normalization: Normalization | None = None
    erasure: Erasure | None = None
    mixing: Mixing | None = None
    layout: Layout | None = None

    @classmethod
    def of(cls, field: "Field | LazyImage") -> "LazyImage":
        """Wraps a field, unless it is a `LazyImage` already."""
        return field if isinstance(field, LazyImage) else cls(field)

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    @property
    def size(self) -> tf.Tensor:
        """The (height, width) of the result."""
        if self.view is not None:
            return self.view.size
        if isinstance(self.source, ImageFile | Canvas | DeferredImage):
            return self.source.size
        static_size = self.source.shape[-3:-1]
        if static_size.is_fully_defined():
            return tf.constant(static_size.as_list())
        return tf.shape(self.source)[-3:-1]

    @property
    def shape(self) -> tf.TensorShape:
        """The static shape of the result, before its own `layout`."""
        shape = self.source.shape
        if self.view is None:
            return shape
        size = tf.get_static_value(self.view.size)
        return tf.TensorShape([*shape[:-3], *([None, None] if size is None else size), shape[-1]])

    @property
    def dtype(self) -> tf.DType:
        """The dtype of the result."""
        return tf.float32 if self.normalization or self._fill_needs_float else self.source.dtype

    def render(self, checks: Checks) -> tf.Tensor:
        """Returns the pixels, or zeros if the example has failed."""
        self._refuse_vast_resize(checks)
        if self._depends_on_channels and not self.source.shape[-1:].is_fully_defined():
            reason = "an image does not have the channels that a later op needs."
            return checks.attempt(lambda: checks.unless_failed(self._render), reason)
        return checks.unless_failed(self._render)

    @property
    def _fill_needs_float(self) -> bool:
        """A fill such as 127.5 makes an integer image float32."""
        return self.view is not None and not can_hold(self.source.dtype, self.view.fill)

    @property
    def _depends_on_channels(self) -> bool:
        fills_by_channel = self.view is not None and np.size(self.view.fill) > 1
        scales_by_channel = self.normalization and self.normalization.table().shape[1] > 1
        return bool(fills_by_channel or scales_by_channel or self.program.parts)

    def _render(self, checks: Checks) -> tf.Tensor:
        if self.layout is None:
            return self._render_before_layout(checks)
        # The layout's kernel normalizes too if it can, so that the floats are written only once.
        unnormalized = self.replace(normalization=None, layout=None)
        if unnormalized.dtype == tf.uint8 and not (self.erasure or self.mixing):
            pixels = unnormalized.render(checks)
            return lay_out(pixels, self.layout, self.normalization, checks.native)
        return lay_out(self._render_before_layout(checks), self.layout, None, checks.native)

    def _render_before_layout(self, checks: Checks) -> tf.Tensor:
        view, native = self.view, checks.native
        has_warp = view is not None and view.warp is not None
        # The first kernel normalizes too, unless some step has to come between.
        has_later_work = has_warp or self.program.parts or self.erasure or self.mixing
        early = None if has_later_work else self.normalization
        late = self.normalization if has_later_work else None
        if early is None and self._fill_needs_float:
            early = Normalization()  # It only converts to float32.

        if view is not None and has_warp:
            pixels = render_warp(lambda part: self._render_view(part, early, checks), view, native)
        else:
            pixels = self._render_view(view, early, checks)
        if self.program.parts:
            pixels = self.program.run(pixels, self.size, native)
        if self.erasure or self.mixing:
            return finish(pixels, late, self.erasure, self.mixing, native)
        return renderer.normalize(pixels, late, native) if late else pixels

    def _render_view(
        self, view: View | None, normalization: Normalization | None, checks: Checks
    ) -> tf.Tensor:
        source = self.source
        if isinstance(source, ImageFile):
            return source.decode(view, normalization, checks)
        if isinstance(source, DeferredImage):
            source = _render_deferred(source, checks)
        if isinstance(source, Canvas):
            source, view = source.draw_window(view or View.whole(source.size), checks.native)
        if view is not None and not view.is_identity:
            return renderer.render(source, view, normalization, checks.native)
        return renderer.normalize(source, normalization, checks.native) if normalization else source

    def _refuse_vast_resize(self, checks: Checks) -> None:
        """Stock ops resize all of an image before they crop it, where the C kernel need not."""
        view = self.view
        if view is None or view.filter is None or view.size is view.scaled:
            return
        if not renderer.runs_in_c(
            view.filter, self.source.dtype, self.normalization, checks.native
        ):
            checks.require(
                tf.reduce_prod(tf.cast(view.scaled, tf.int64)) <= MAX_RESIZED_PIXELS,
                f'"{view.key}" would be resized to ',
                view.scaled,
                " before it is cropped, which is too large for stock ops. Crop it first.",
            )


def is_lazy(field: object) -> bool:
    """Whether a field stands for pixels that are not rendered yet."""
    return isinstance(field, LazyImage | Canvas)


def render(field: Field | LazyImage | Canvas | DeferredImage, checks: Checks) -> Field:
    """Returns the pixels of a lazy or deferred field, and any other field as it is."""
    is_described = is_lazy(field) or isinstance(field, DeferredImage)
    return LazyImage.of(field).render(checks) if is_described else field


def can_hold(dtype: tf.DType, value: Channelwise) -> bool:
    """Whether a number, or each of several, is exactly a value of this dtype."""
    if dtype.is_floating:
        return True
    low, high = (0, 1) if dtype.is_bool else (dtype.min, dtype.max)
    numbers = np.ravel(value).tolist()
    return all(low <= number <= high and number == math.floor(number) for number in numbers)


def read_header(data: tf.Tensor, decoding: Decoding, subject: str, checks: Checks) -> Header:
    """Returns the header of an image file. The caller has to look at its `ok`."""
    return _call_codec(lambda: codecs.inspect(data, decoding, checks.native), subject, checks)


def run_decoder(
    decode: Callable[[], Decoded], subject: str, checks: Checks, strict: bool = False
) -> tf.Tensor:
    """Returns a decoder's values, and puts what it finds wrong into `checks`.

    With `strict`, damage that the decoder only warns of fails the example too.
    """
    values, ok, message = _call_codec(decode, subject, checks)
    if ok is not None:  # TensorFlow's own decoders report nothing, but raise.
        _report(Status(ok, message), subject, strict, checks)
    return values


def report_damage(rendered: RenderedBatch, recipe: Recipe, checks: Checks) -> None:
    """Puts what was wrong with the files of deferred images into `checks`."""
    if recipe.decoding:
        status = Status(rendered.ok, rendered.message)
        _report(status, recipe.subject, recipe.decoding.strict, checks)


def shape_of(field: tf.Tensor | DeferredImage) -> tf.Tensor:
    """Returns `tf.shape(field)`, also for an example's image that is not rendered yet."""
    return field.example_shapes() if isinstance(field, DeferredImage) else tf.shape(field)


def _render_deferred(image: DeferredImage, checks: Checks) -> tf.Tensor:
    rendered = batch.render_batch(image, checks.ok) if checks.batched else batch.render_one(image)
    report_damage(rendered, image.recipe, checks)
    return rendered.values


def _report(status: Status, subject: str, strict: bool, checks: Checks) -> None:
    if strict:
        advice = tf.where(status.ok, " decode(strict=False) lets it by.", "")
        checks.require(tf.equal(status.message, ""), f"{subject} ", status.message, ".", advice)
    else:
        checks.adopt(status, subject)


def _call_codec(function: Callable[[], Result], subject: str, checks: Checks) -> Result:
    if library.codecs(checks.native):
        return function()
    return checks.attempt(function, f"{subject} is truncated or damaged, and cannot be decoded.")
