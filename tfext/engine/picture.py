"""Pictures whose pixels are not made yet, so that neighbouring ops can share one pass."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import tensorflow as tf

from tfext.engine.checks import Checks, Verdict
from tfext.kernels import codecs, render
from tfext.kernels.decoding import Decoded, Decoding, Header
from tfext.kernels.library import codecs as native_codecs
from tfext.kernels.stock.render import MAX_RESIZED_PIXELS
from tfext.kernels.tone import Tone
from tfext.kernels.view import Channelwise, View


@dataclasses.dataclass(frozen=True)
class ImageFile:
    """An image file whose header has been read."""

    data: tf.Tensor
    header: Header
    decoding: Decoding
    subject: str  # How errors name it.

    @classmethod
    def open(cls, data: tf.Tensor, decoding: Decoding, subject: str, checks: Checks) -> Self:
        header = _through_codec(
            lambda: codecs.inspect(data, decoding, checks.native), subject, checks
        )
        checks.require(header.sound, f"{subject} ", header.note, ".")
        return cls(data, header, decoding, subject)

    @property
    def dtype(self) -> tf.DType:
        return self.decoding.dtype

    @property
    def shape(self) -> tf.TensorShape:
        return tf.TensorShape([None, None, self.decoding.channels or None])

    def decoded(self, view: View | None, tone: Tone | None, checks: Checks) -> tf.Tensor:
        """Its header must be sound."""
        return decoded_by(
            lambda: codecs.decode(self.data, self.header, self.decoding, view, tone, checks.native),
            self.subject,
            checks,
        )


@dataclasses.dataclass(frozen=True)
class Picture:
    """Pixels or a file, and in this order what is to be done to them."""

    source: tf.Tensor | ImageFile
    view: View | None = None
    tone: Tone | None = None

    @classmethod
    def of(cls, field: Any) -> Self:
        return field if isinstance(field, cls) else cls(field)

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def made(self, checks: Checks) -> tf.Tensor:
        source, view, tone = self.source, self.view, self.tone
        if view and not tone and not holds(source.dtype, view.fill):
            tone = Tone()  # A fill such as 127.5 makes an integer image float32.
        if view and view.filter and view.size is not view.scaled:
            self._refuse_vast_resizes(view, tone, checks)

        def make(checks: Checks) -> tf.Tensor:
            if isinstance(source, ImageFile):
                return source.decoded(view, tone, checks)
            if view:
                return render.render(source, view, tone, checks.native)
            return render.apply_tone(source, tone, checks.native) if tone else source

        wanted = max(np.size(view.fill) if view else 1, tone.table().shape[1] if tone else 1)
        if wanted > 1 and source.shape[-1] is None:
            reason = f"an image does not have the {wanted} channels that its values are given for."
            return checks.attempt(lambda: checks.unless_failed(make), reason)
        return checks.unless_failed(make)

    def _refuse_vast_resizes(self, view: View, tone: Tone | None, checks: Checks) -> None:
        if not render.runs_in_c(view.filter, self.source.dtype, tone, checks.native):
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


def _through_codec(function: Callable[[], Any], subject: str, checks: Checks) -> Any:
    if native_codecs(checks.native):
        return function()
    return checks.attempt(function, f"{subject} is truncated or damaged, and cannot be decoded.")


def decoded_by(function: Callable[[], Decoded], subject: str, checks: Checks) -> tf.Tensor:
    """A decoder's values. What it finds wrong with `subject` goes into `checks`."""
    values, sound, note = _through_codec(function, subject, checks)
    if sound is not None:
        checks.adopt(Verdict(sound, note), subject)
    return values
