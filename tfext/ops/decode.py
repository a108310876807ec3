"""Ops that decode image files."""

import dataclasses
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from tfext.common import arguments
from tfext.engine import fields
from tfext.engine.context import Context
from tfext.engine.fields import Example
from tfext.engine.lazy_image import ImageFile, LazyImage
from tfext.engine.op import FieldOp, Op, built_in, path_name
from tfext.engine.passes import FusingOp, Phase
from tfext.engine.plan import fuse
from tfext.engine.roles import Image, Mask, Masks
from tfext.kernels.decoding import Decoding
from tfext.kernels.library import codecs, missing_codecs
from tfext.ops.geometry import Size
from tfext.ops.resizes import Antialias, InceptionCrop

MAX_PIXELS = 2**29  # 537 million; the largest cameras reach 400 million.
_ANY_MASK = tf.TensorSpec([None, None, None], tf.int32)


@built_in
@dataclasses.dataclass(frozen=True)
class Decode(FusingOp):
    """Decodes images to upright pixels, and masks to their stored values.

    A field that is decoded already passes through.

    Attributes:
      channels: 1, 3, 4, or 0 for as many as the file has.
      precise: False lets a JPEG be resized before its colours are converted, which is faster.
      exif: Whether to apply the EXIF orientation.
      downscale: Lets the JPEG decoder shrink by 2, 4 or 8 ahead of a resize.
      max_pixels: A header that declares more is refused.
      background: A grey level or (red, green, blue), from 0 to 255, to show through transparency.
      dtype: "uint8", or "uint16" for all the bits of a 16-bit file.
      strict: False lets a JPEG by that is damaged inside but still gives an image.
    """

    channels: int = 3
    precise: bool = True
    exif: bool = True
    downscale: bool = False
    max_pixels: int = MAX_PIXELS
    background: int | tuple[int, int, int] | None = None
    dtype: str = "uint8"
    strict: bool = True
    phase: ClassVar[Phase] = Phase.DECODE

    def check(self) -> None:
        super().check()
        arguments.one_of("channels", arguments.integer("channels", self.channels), (0, 1, 3, 4))
        arguments.integer("max_pixels", self.max_pixels, 1, 2**62)
        arguments.one_of("dtype", self.dtype, ("uint8", "uint16"))
        for name in ("precise", "exif", "downscale", "strict"):
            arguments.boolean(name, getattr(self, name))
        if self.background is not None:
            levels = (
                self.background if isinstance(self.background, tuple) else [self.background] * 3
            )
            if len([arguments.integer("background", level, 0, 255) for level in levels]) != 3:
                raise ValueError(f"background must be one level or three, not {self.background}.")

    def runs_as(self, native: bool) -> str:
        if codecs(native):
            return path_name(in_c=True)
        advice = f" (for tfext's faster one, install {missing_codecs()})" if native else ""
        return f"TensorFlow's decoder{advice}"

    def describe(self, example: Example, context: Context) -> Example:
        if self.aim:
            pairs = self.images_in(example, context)
            # The file is not left behind: its pixels go on.
            context.scene = context.scene.replace(given=context.scene.given - {self.aim[0]})
        else:
            stored = [
                k for k in context.scene.encoded_images or () if fields.get(example, k) is not None
            ]
            keys = dict.fromkeys([*context.roles_in(example, Image | Mask), *stored])
            if not (pairs := [(key, key) for key in keys]):
                raise self.no_image(example, context)
        for inkey, outkey in pairs:
            field = self._opened(inkey, outkey, fields.get(example, inkey), context)
            example = fields.put(example, outkey, field)
        return example

    def _opened(self, inkey: str, outkey: str, field: Any, context: Context) -> Any:
        if field.dtype == tf.uint8 and field.shape.rank == 1:
            field = _as_string(field)
        if field.dtype != tf.string:
            return field
        if field.shape.rank not in (0, 1, None):
            raise ValueError(f'{self}: "{inkey}" has shape {field.shape}. Decode before batching.')
        subject, roles = (
            f'{self}: "{inkey}"',
            [context.scene.roles.get(key) for key in (inkey, outkey)],
        )
        spec = (context.scene.encoded_images or {}).get(inkey, _ANY_MASK)
        is_clip = field.shape.rank == 1 and (field.shape != [1] or spec.shape.rank == 4)
        data = field if is_clip or field.shape.rank == 0 else tf.reshape(field, [])
        is_mask = any(isinstance(role, Mask) for role in roles)
        if not is_mask and (self.aim or isinstance(roles[0], Image)):
            return LazyImage(ImageFile.open(data, self._decoding(), subject, context))
        if not is_mask and spec.shape[-1] in (3, 4):  # An image without a role, as TFDS gives it.
            decoding = Decoding(self.max_pixels, spec.shape[-1], spec.dtype, strict=self.strict)
            return LazyImage(ImageFile.open(data, decoding, subject, context))
        decoding = Decoding(self.max_pixels, dtype=tf.uint16, stored=True, strict=self.strict)
        values = LazyImage(ImageFile.open(data, decoding, subject, context)).made(context)
        if spec.dtype == tf.int32 and spec.shape[-1] == 1:  # Found by a look at another file.
            is_map = tf.equal(tf.shape(values)[-1], 1)
            context.require(is_map, f"{subject} is in colour, unlike the source's first mask.")
        values = _as_declared(values, spec)
        return values[..., 0] if isinstance(roles[0], Masks) else values

    def _decoding(self) -> Decoding:
        colour = self.background
        background = None if colour is None else tuple(np.broadcast_to(colour, 3).tolist())
        dtype = tf.as_dtype(self.dtype)
        return Decoding(
            self.max_pixels,
            self.channels,
            dtype,
            self.exif,
            self.downscale,
            background,
            strict=self.strict,
            precise=self.precise,
        )


@built_in
@dataclasses.dataclass(frozen=True)
class DecodeJpegAndInceptionCrop(FieldOp):
    """big_vision's name for `decode|inception_crop`, which is fused either way."""

    size: Size | None = None
    area_min: float = 5
    area_max: float = 100
    ratio_min: float = 0.75
    ratio_max: float = 1.33
    method: str = "bilinear"
    antialias: Antialias = False
    printed_by_position: ClassVar[int] = 1

    def check(self) -> None:
        super().check()
        self.stands_for()

    def stands_for(self) -> tuple[Op, ...]:
        aim = {"key": self.key, "inkey": self.inkey, "outkey": self.outkey}
        result = {"key": self.aim and self.aim[1], "inkey": None, "outkey": None}
        return Decode(**aim), InceptionCrop(**vars(self) | result)  # type: ignore[arg-type]

    def apply(self, example: Example, context: Context) -> Example:
        return fuse([self])[0].apply(example, context)


def _as_declared(values: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
    """As in TFDS, a grey file may stand for three channels, and a colour file for its luma."""
    values, wanted, channels = tf.cast(values, spec.dtype), spec.shape[-1], tf.shape(values)[-1]
    if wanted is None:
        return values

    def converted() -> tf.Tensor:
        places = tf.minimum(tf.range(max(wanted, 3)), channels - 1) * tf.cast(
            channels > 2, tf.int32
        )
        colours = tf.gather(values, places, axis=-1)
        if wanted > 1:
            return colours[..., :wanted]
        luma = tf.reduce_sum(tf.cast(colours, tf.int64) * [19595, 38470, 7471], -1, keepdims=True)
        return tf.cast((luma + 2**15) // 2**16, spec.dtype)

    fitted = tf.cond(tf.equal(channels, wanted), lambda: values, converted)
    return tf.ensure_shape(fitted, [*values.shape[:-1], wanted])


def _as_string(vector: tf.Tensor) -> tf.Tensor:
    """The bytes of a uint8 vector. A serialised tensor ends in them, and no op is as direct."""
    size = tf.size(vector)
    return tf.strings.substr(tf.io.serialize_tensor(vector), -size, size)
