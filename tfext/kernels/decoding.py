"""The options and the results of the decoders in codecs.py and stock/codecs.py."""

import dataclasses
from typing import NamedTuple

import tensorflow as tf


@dataclasses.dataclass(frozen=True)
class Decoding:
    """How to decode an image file.

    Attributes:
      max_pixels: A file that declares more pixels is refused.
      channels: How many channels to return, or 0 for as many as the file has.
      dtype: uint8 or uint16.
      exif: Whether to rotate and flip the image as its EXIF orientation says.
      downscale: Whether libjpeg may shrink an image that is about to be resized anyway.
      background: The RGB colour to put behind transparent pixels. None ignores transparency.
      stored: Whether to return the numbers in the file, such as palette indices, and no colours.
      strict: Whether damage is a failure even if an image can still be decoded.
      precise: Whether a JPEG must be converted to RGB before it is resized.
    """

    max_pixels: int
    channels: int = 0
    dtype: tf.DType = tf.uint8
    exif: bool = False
    downscale: bool = False
    background: tuple[int, ...] | None = None
    stored: bool = False
    strict: bool = True
    precise: bool = True


class Header(NamedTuple):
    """What an image file says about itself.

    Attributes:
      size: The height and width of the upright image.
      orientation: The EXIF orientation, from 1 to 8.
      reducible: Whether libjpeg can shrink it while decoding.
      ok: Whether the header is valid and within the limits.
      message: If it is not, why not, worded to follow the file's name.
    """

    size: tf.Tensor
    orientation: tf.Tensor
    reducible: tf.Tensor
    ok: tf.Tensor
    message: tf.Tensor


class Decoded(NamedTuple):
    """A decoder's result.

    Attributes:
      values: The pixels or numbers. They are only filler if decoding failed.
      ok: Whether it succeeded. None from TensorFlow's decoders, which throw instead.
      message: Why it failed. After a success it is a warning, or empty.
    """

    values: tf.Tensor
    ok: tf.Tensor | None = None
    message: tf.Tensor | None = None
