"""Annotations are drawn on a photo as it is stored, or as EXIF turns it upright."""

from typing import Any

import tensorflow as tf

from tfext.engine.checks import Checks
from tfext.engine.lazy_image import read_header
from tfext.kernels.decoding import Decoding, Header
from tfext.kernels.view import is_transposed, swap_if

_SUBJECT = "its image"


def as_stored(data: tf.Tensor, context: Checks) -> tf.Tensor:
    """The file, such that it decodes as it is stored."""
    header = _header(data, context)
    return _unturned_if(header.ok & (header.orientation != 1), data, context)


def of_size(data: tf.Tensor, size: tf.Tensor, context: Checks) -> tuple[tf.Tensor, tf.Tensor]:
    """The file, such that it decodes to the annotated size, and that size. 0 is for unknown."""
    header = _header(data, context)
    stored = swap_if(is_transposed(header.orientation), header.size)
    # What is wrong with a file is for `decode` to say.
    is_upright = ~header.ok | (tf.reduce_min(size) <= 0) | tf.reduce_all(size == header.size)
    is_stored = ~is_upright & tf.reduce_all(size == stored)
    context.require(
        is_upright | is_stored,
        *(f"{_SUBJECT} is ", header.size, ", but was annotated at ", size),
        ". Use the original, or scale the annotations and their height and width.",
    )
    return _unturned_if(is_stored, data, context), tf.where(size > 0, size, header.size)


def _header(data: tf.Tensor, context: Checks) -> Header:
    return read_header(data, Decoding(max_pixels=2**62, exif=True), _SUBJECT, context)


def _unturned_if(condition: Any, data: tf.Tensor, context: Checks) -> tf.Tensor:
    """An EXIF segment that says "upright" is put first, so that no later step has to know."""
    tiff = b"MM\0*\0\0\0\x08" + b"\0\x01" + b"\x01\x12\0\x03\0\0\0\x01\0\x01\0\0" + bytes(4)
    start = b"\xff\xd8\xff\xe1" + (8 + len(tiff)).to_bytes(2) + b"Exif\0\0" + tiff
    is_jpeg = tf.equal(tf.strings.substr(data, 0, 2), start[:2])
    problem = "is annotated as it is stored, but EXIF turns it. Remove its orientation tag."
    context.require(~condition | is_jpeg, f"{_SUBJECT} {problem}")

    def unturned() -> tf.Tensor:
        hidden = tf.strings.regex_replace(data, r"Exif\x00\x00", "Void\0\0", replace_global=False)
        return tf.strings.join([start, tf.strings.substr(hidden, 2, -1)])

    return tf.cond(condition & is_jpeg, unturned, lambda: data)
