"""What is asked of a decoder, and what it tells of a file."""

import dataclasses
from typing import NamedTuple

import tensorflow as tf


@dataclasses.dataclass(frozen=True)
class Decoding:
    max_pixels: int
    channels: int = 0  # 0 for the file's own.
    dtype: tf.DType = tf.uint8
    exif: bool = False
    downscale: bool = False
    background: tuple[int, ...] | None = None  # RGB.
    stored: bool = False  # The numbers in the file, with no colour converted.
    strict: bool = True  # Whether damage is a failure even if it leaves an image.
    precise: bool = True  # Whether colours must be converted before a resize.


class Header(NamedTuple):
    size: tf.Tensor  # Upright.
    orientation: tf.Tensor
    reducible: tf.Tensor  # Whether libjpeg can shrink it.
    ok: tf.Tensor
    message: tf.Tensor  # If it is not, why.


class Decoded(NamedTuple):
    values: tf.Tensor
    # None from TensorFlow's decoders, which throw instead.
    ok: tf.Tensor | None = None
    message: tf.Tensor | None = None  # On sound values, a warning or empty.
