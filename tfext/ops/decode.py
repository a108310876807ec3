"""Ops that decode image files."""

import dataclasses
from typing import Any, ClassVar

import tensorflow as tf

from tfext import _arguments
from tfext.ops import faults
from tfext.ops.base import FieldOp, Op, register
from tfext.ops.codecs import Encoded, EncodedImage
from tfext.ops.geometry import InceptionCrop, Size

MAX_PIXELS = 2**29  # 537 million; the largest cameras reach 400 million.
_ANY_MASK = tf.TensorSpec([None, None, None], tf.int32)


@register
@dataclasses.dataclass(frozen=True)
class Decode(FieldOp):
    """Decodes images to upright uint8, and masks to their stored values.

    A field that is decoded already passes through.

    Attributes:
      channels: 1, 3, 4, or 0 for as many as the file has.
      precise: Accepted for big_vision's sake. Decoding is always accurate.
      exif: Whether to apply the EXIF orientation.
      downscale: Lets the JPEG decoder shrink by 2, 4 or 8 ahead of a resize.
      max_pixels: A header that declares more is refused.
    """

    channels: int = 3
    precise: bool = True
    exif: bool = True
    downscale: bool = False
    max_pixels: int = MAX_PIXELS

    def check(self) -> None:
        super().check()
        _arguments.one_of("channels", _arguments.integer("channels", self.channels), (0, 1, 3, 4))
        _arguments.integer("max_pixels", self.max_pixels, 1, 2**62)
        for name in ("precise", "exif", "downscale"):
            _arguments.boolean(name, getattr(self, name))

    def _open(self, key: str, field: Any, is_image: bool) -> tf.Tensor | EncodedImage:
        if field.dtype == tf.uint8 and field.shape.rank == 1:
            field = as_string(field)
        if field.dtype != tf.string:
            return field
        if field.shape.rank not in (0, None) and field.shape != [1]:
            raise ValueError(f'{self}: "{key}" has shape {field.shape}. Decode before batching.')
        data, subject = tf.reshape(field, []), f'{self}: "{key}"'
        if is_image:
            return EncodedImage(
                data, subject, self.max_pixels, self.channels, self.exif, self.downscale
            )
        spec = (faults.provenance().pictures or {}).get(key, _ANY_MASK)
        return Encoded(data, subject, self.max_pixels).stored_values(spec)


@register
@dataclasses.dataclass(frozen=True)
class DecodeJpegAndInceptionCrop(FieldOp):
    """big_vision's name for `decode|inception_crop`, which is fused either way."""

    size: Size | None = None
    area_min: float = 5
    area_max: float = 100
    ratio_min: float = 0.75
    ratio_max: float = 1.33
    method: str = "bilinear"
    antialias: bool = False
    _positional: ClassVar[int] = 1

    def check(self) -> None:
        super().check()
        self._steps()

    def _steps(self) -> tuple[Op, ...]:
        aim = {"key": self.key, "inkey": self.inkey, "outkey": self.outkey}
        result = {"key": self._keys()[1] if self._aim() else None, "inkey": None, "outkey": None}
        return Decode(**aim), InceptionCrop(**vars(self) | result)  # type: ignore[arg-type]


def as_string(vector: tf.Tensor) -> tf.Tensor:
    """The bytes of a uint8 vector. A serialised tensor ends in them, and no op is as direct."""
    size = tf.size(vector)
    return tf.strings.substr(tf.io.serialize_tensor(vector), -size, size)
