"""Paddle's `read_file` and `decode_jpeg`, eagerly and in any graph, on the CPU."""

import functools
import os
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfext.common import arguments
from tfext.ops.decode import Decode

_CHANNELS = {"unchanged": 0, "gray": 1, "rgb": 3}


def _also_named(alias: str) -> Callable[[Any], Any]:
    """Lets a function's first argument be given under Paddle's name for it."""

    def decorate(function: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
        @functools.wraps(function)
        def call(*values: Any, **named: Any) -> tf.Tensor:
            first = [named.pop(alias)] if alias in named and not values else []
            return function(*first, *values, **named)

        return call

    return decorate


@_also_named("filename")
def read_file(path: str | os.PathLike[str] | tf.Tensor, name: str | None = None) -> tf.Tensor:
    """The file's bytes as a uint8 vector."""
    path = os.fspath(path) if isinstance(path, os.PathLike) else path
    with tf.name_scope(name or "read_file"):
        return tf.io.decode_raw(tf.io.read_file(path), tf.uint8)


@_also_named("x")
def decode_jpeg(
    data: tf.Tensor | bytes,
    mode: str = "unchanged",
    name: str | None = None,
    *,
    data_format: str = "channels_first",
) -> tf.Tensor:
    """Decodes a uint8 vector or a string to uint8 pixels. Like Paddle, it ignores EXIF.

    Args:
      data: The file's bytes.
      mode: "unchanged" for the file's own channels, "gray" or "rgb".
      name: A name scope.
      data_format: "channels_first" or "channels_last".
    """
    channels = _CHANNELS[arguments.one_of("mode", mode, _CHANNELS)]
    arguments.one_of("data_format", data_format, ("channels_first", "channels_last"))
    with tf.name_scope(name or "decode_jpeg"), tf.device("CPU"):
        data = tf.convert_to_tensor(data)
        if data.dtype not in (tf.uint8, tf.string):
            raise TypeError(f"decode_jpeg takes a uint8 vector or a string, not {data.dtype.name}.")
        data = tf.ensure_shape(data, [None] if data.dtype == tf.uint8 else [])
        image = Decode(channels, exif=False)({"image": data})["image"]
        return tf.transpose(image, [2, 0, 1]) if data_format == "channels_first" else image
