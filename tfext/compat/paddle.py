"""Implements `tfext.vision`: Paddle's `read_file` and `decode_jpeg`, on tfext's decoder."""

import functools
import os
from collections.abc import Callable

import tensorflow as tf

from tfext.common import arguments
from tfext.ops.decode import Channels, Decode

_CHANNELS_BY_MODE: dict[str, Channels] = {"unchanged": 0, "gray": 1, "rgb": 3}

_TensorFunction = Callable[..., tf.Tensor]


def _first_argument_alias(alias: str) -> Callable[[_TensorFunction], _TensorFunction]:
    """Returns a decorator that lets a function's first argument also be passed as `alias=`."""

    def decorate(function: _TensorFunction) -> _TensorFunction:
        @functools.wraps(function)
        def call(*args: object, **kwargs: object) -> tf.Tensor:
            if alias in kwargs and not args:
                args = (kwargs.pop(alias),)
            return function(*args, **kwargs)

        return call

    return decorate


@_first_argument_alias("filename")
def read_file(path: str | os.PathLike[str] | tf.Tensor, name: str | None = None) -> tf.Tensor:
    """Reads a file, and returns its bytes as a uint8 vector.

    Args:
      path: The file to read. You can also pass it as `filename`, which is Paddle's name for it.
      name: A name scope for the ops.

    Example:
      >>> import tfext
      >>> tfext.vision.read_file("samples/photos/rose/000.jpg").dtype
      tf.uint8
    """
    if isinstance(path, os.PathLike):
        path = os.fspath(path)
    with tf.name_scope(name or "read_file"):
        return tf.io.decode_raw(tf.io.read_file(path), tf.uint8)


@_first_argument_alias("x")
def decode_jpeg(
    data: tf.Tensor | bytes,
    mode: str = "unchanged",
    name: str | None = None,
    *,
    data_format: str = "channels_first",
) -> tf.Tensor:
    """Decodes a JPEG file to uint8 pixels. Like Paddle, it ignores the EXIF orientation.

    Args:
      data: The file's bytes, as a uint8 vector or a string. You can also pass them as `x`, which is
        Paddle's name for them.
      mode: "unchanged" keeps the file's channels, "gray" gives one channel, and "rgb" three.
      name: A name scope for the ops.
      data_format: "channels_first" for CxHxW, or "channels_last" for HxWxC.

    Example:
      >>> import tfext
      >>> data = tfext.vision.read_file("samples/photos/rose/000.jpg")
      >>> channels, height, width = tfext.vision.decode_jpeg(data, mode="gray").shape
      >>> channels
      1
    """
    channels = _CHANNELS_BY_MODE[arguments.one_of("mode", mode, _CHANNELS_BY_MODE)]
    arguments.one_of("data_format", data_format, ("channels_first", "channels_last"))
    with tf.name_scope(name or "decode_jpeg"), tf.device("CPU"):
        data = tf.convert_to_tensor(data)
        if data.dtype not in (tf.uint8, tf.string):
            raise TypeError(f"decode_jpeg takes a uint8 vector or a string, not {data.dtype.name}.")
        data = tf.ensure_shape(data, [None] if data.dtype == tf.uint8 else [])
        image = Decode(channels, exif=False)({"image": data})["image"]
        return tf.transpose(image, [2, 0, 1]) if data_format == "channels_first" else image
