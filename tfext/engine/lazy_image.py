"""Images whose pixels are not made yet, so that neighbouring ops can share one pass."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import tensorflow as tf

from tfext.engine.checks import Checks, Status
from tfext.engine.program import Program
from tfext.kernels import codecs, render
from tfext.kernels.canvas import Canvas
from tfext.kernels.decoding import Decoded, Decoding, Header
from tfext.kernels.finish import Erasure, Mixing, finish
from tfext.kernels.library import codecs as native_codecs
from tfext.kernels.normalization import Normalization
from tfext.kernels.stock.render import MAX_RESIZED_PIXELS
from tfext.kernels.view import Channelwise, View
from tfext.kernels.warp import render_warp

MAX_OUTPUT_PIXELS = 2**28  # By enlarging or padding.


@dataclasses.dataclass(frozen=True)
class ImageFile:
    """An image file whose header has been read."""

    data: tf.Tensor
    header: Header
    decoding: Decoding
    subject: str  # How errors name it.

    @classmethod
    def open(cls, data: tf.Tensor, decoding: Decoding, subject: str, checks: Checks) -> Self:
        """A vector of files is a clip, whose first frame gives the size."""
        first = data if data.shape.rank == 0 else tf.strings.reduce_join(data[:1])
        header = read_header(first, decoding, subject, checks)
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
        return self.data.shape + [None, None, self.decoding.channels or None]  # noqa: RUF005

    def decoded(self, view: View | None, tone: Normalization | None, checks: Checks) -> tf.Tensor:
        """Its header must be sound."""
        if self.data.shape.rank:
            return self._frames(view, tone, checks)
        return run_decoder(
            lambda: codecs.decode(self.data, self.header, self.decoding, view, tone, checks.native),
            self.subject,
            checks,
            self.decoding.strict,
        )

    def _frames(self, view: View | None, tone: Normalization | None, checks: Checks) -> tf.Tensor:
        def frame(checks: Checks, data: tf.Tensor) -> ImageFile:
            return ImageFile.open(data, self.decoding, self.subject, checks)

        def decoded(checks: Checks) -> tf.Tensor:
            return checks.each(lambda c, data: frame(c, data).decoded(view, tone, c), self.data)

        sizes = checks.each(lambda c, data: frame(c, data).header.size, self.data)
        is_even = tf.reduce_all(tf.equal(sizes, self.header.size))
        checks.require(is_even, f"{self.subject} has frames of different sizes.")
        if self.decoding.channels:
            return checks.unless_failed(decoded)
        reason = f"{self.subject} has frames that are damaged, or differ in their channels."
        return checks.attempt(lambda: checks.unless_failed(decoded), reason)


@dataclasses.dataclass(frozen=True)
class LazyImage:
    """An image or a clip, as pixels, a file or a canvas, and in order what is to be done to it."""

    source: tf.Tensor | ImageFile | Canvas
    view: View | None = None
    program: Program = dataclasses.field(default_factory=Program)
    tone: Normalization | None = None
    erasure: Erasure | None = None
    mixing: Mixing | None = None

    @classmethod
    def of(cls, field: Any) -> Self:
        return field if isinstance(field, cls) else cls(field)

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def through(self, view: View) -> Self:
        return self.replace(view=view)

    @property
    def size(self) -> tf.Tensor:
        if self.view or isinstance(self.source, ImageFile | Canvas):
            return (self.view or self.source).size
        known = self.source.shape[-3:-1]
        return (
            tf.constant(known.as_list())
            if known.is_fully_defined()
            else tf.shape(self.source)[-3:-1]
        )

    @property
    def dtype(self) -> tf.DType:
        """Of the pixels that it makes. A fill such as 127.5 makes an integer image float32."""
        fits = self.view is None or holds(self.source.dtype, self.view.fill)
        return self.source.dtype if fits and not self.tone else tf.float32

    def made(self, checks: Checks) -> tf.Tensor:
        view, tone = self.view, self.tone
        if view and view.filter and view.size is not view.scaled:
            self._refuse_vast_resizes(view, checks)
        by_channel = (view and np.size(view.fill) > 1) or (tone and tone.table().shape[1] > 1)
        if (by_channel or self.program.parts) and not self.source.shape[-1:].is_fully_defined():
            reason = "an image does not have the channels that a later op needs."
            return checks.attempt(lambda: checks.unless_failed(self._make), reason)
        return checks.unless_failed(self._make)

    def _make(self, checks: Checks) -> tf.Tensor:
        source, view, tone, native = self.source, self.view, self.tone, checks.native
        tones_last = bool((view and view.warp) or self.program.parts or self.erasure or self.mixing)
        first_tone = None if tones_last else tone
        if not first_tone and self.replace(tone=None).dtype != source.dtype:
            first_tone = Normalization()
        if view and view.warp:
            pixels = render_warp(lambda part: self._shown(part, first_tone, checks), view, native)
        else:
            pixels = self._shown(view, first_tone, checks)
        if self.program.parts:
            pixels = self.program.run(pixels, self.size, native)
        if self.erasure or self.mixing:
            return finish(pixels, tone, self.erasure, self.mixing, native)
        return render.normalize(pixels, tone, native) if tone and tones_last else pixels

    def _shown(self, view: View | None, tone: Normalization | None, checks: Checks) -> tf.Tensor:
        source = self.source
        if isinstance(source, ImageFile):
            return source.decoded(view, tone, checks)
        if isinstance(source, Canvas):
            source, view = source.under(view or View.whole(source.size), checks.native)
        if view and not view.is_whole:
            return render.render(source, view, tone, checks.native)
        return render.normalize(source, tone, checks.native) if tone else source

    def _refuse_vast_resizes(self, view: View, checks: Checks) -> None:
        if not render.runs_in_c(view.filter, self.source.dtype, self.tone, checks.native):
            checks.require(
                tf.reduce_prod(tf.cast(view.scaled, tf.int64)) <= MAX_RESIZED_PIXELS,
                *(f'"{view.key}" would be resized to ', view.scaled, " before it is cropped, "),
                "which is too large for stock ops. Crop it first.",
            )


def holds(dtype: tf.DType, value: Channelwise) -> bool:
    if dtype.is_floating:
        return True
    low, high = (0, 1) if dtype.is_bool else (dtype.min, dtype.max)
    return all(
        low <= each <= high and each == math.floor(each) for each in np.ravel(value).tolist()
    )


def read_header(data: tf.Tensor, decoding: Decoding, subject: str, checks: Checks) -> Header:
    return _through_codec(lambda: codecs.inspect(data, decoding, checks.native), subject, checks)


def _through_codec(function: Callable[[], Any], subject: str, checks: Checks) -> Any:
    if native_codecs(checks.native):
        return function()
    return checks.attempt(function, f"{subject} is truncated or damaged, and cannot be decoded.")


def run_decoder(
    function: Callable[[], Decoded], subject: str, checks: Checks, strict: bool = False
) -> tf.Tensor:
    """A decoder's values. What it finds wrong with `subject` goes into `checks`."""
    values, sound, note = _through_codec(function, subject, checks)
    if sound is not None and strict:
        advice = tf.where(sound, " decode(strict=False) lets it by.", "")
        checks.require(tf.equal(note, ""), f"{subject} ", note, ".", advice)
    elif sound is not None:
        checks.adopt(Status(sound, note), subject)
    return values
