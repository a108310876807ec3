"""Makes a photo decode in the orientation in which it was annotated.

A camera stores a photo's pixels one way, with an EXIF tag that says how to rotate them. Some
labelling tools obey the tag and some do not. `decode` obeys it, so where the annotations were drawn
on the stored pixels, these functions override the tag in the file's bytes. No later step then has
to know.
"""

import struct

import tensorflow as tf

from tfext.engine.checks import Checks
from tfext.engine.lazy_image import read_header
from tfext.kernels.decoding import Decoding, Header
from tfext.kernels.exif import is_transposed, swap_if

_SUBJECT = "its image"
_UPRIGHT = 1  # The EXIF orientation that changes nothing.
_JPEG_START, _APP1_MARKER = b"\xff\xd8", b"\xff\xe1"
_ORIENTATION_TAG, _SHORT_TYPE = 0x0112, 3
_UPRIGHT_EXIF = b"".join(
    [
        b"Exif\0\0",
        b"MM\0*" + struct.pack(">I", 8),  # A big-endian TIFF header, and its directory's offset.
        struct.pack(">H", 1),  # The directory has one entry,
        struct.pack(">HHIH2x", _ORIENTATION_TAG, _SHORT_TYPE, 1, _UPRIGHT),
        struct.pack(">I", 0),  # and no other follows it.
    ]
)
_UPRIGHT_SEGMENT = _APP1_MARKER + struct.pack(">H", 2 + len(_UPRIGHT_EXIF)) + _UPRIGHT_EXIF


def without_rotation(data: tf.Tensor, context: Checks) -> tf.Tensor:
    """Returns the image file, changed if need be so that it decodes as its pixels are stored."""
    header = _read_header(data, context)
    return _override_rotation_if(header.ok & (header.orientation != _UPRIGHT), data, context)


def orient_to_size(
    data: tf.Tensor, size: tf.Tensor, context: Checks
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the image file, changed if need be so that it decodes to `size`, and its size.

    `size` is the (height, width) that the annotations state, with 0 where they state none. The
    example fails if the image has that size neither upright nor as it is stored.
    """
    header = _read_header(data, context)
    stored_size = swap_if(is_transposed(header.orientation), header.size)
    # A damaged file passes here, since `decode` will say what is wrong with it.
    is_upright = ~header.ok | (tf.reduce_min(size) <= 0) | tf.reduce_all(size == header.size)
    is_as_stored = ~is_upright & tf.reduce_all(size == stored_size)
    context.require(
        is_upright | is_as_stored,
        f"{_SUBJECT} is ",
        header.size,
        ", but was annotated at ",
        size,
        ". Use the original, or scale the annotations and their height and width.",
    )
    return _override_rotation_if(is_as_stored, data, context), tf.where(size > 0, size, header.size)


def _read_header(data: tf.Tensor, context: Checks) -> Header:
    no_limit = 2**62  # Only `decode` limits the number of pixels.
    return read_header(data, Decoding(max_pixels=no_limit, exif=True), _SUBJECT, context)


def _override_rotation_if(condition: tf.Tensor, data: tf.Tensor, context: Checks) -> tf.Tensor:
    """Renames a JPEG's own EXIF segment, and puts one that says "upright" before it."""
    is_jpeg = tf.equal(tf.strings.substr(data, 0, len(_JPEG_START)), _JPEG_START)
    problem = "is annotated as it is stored, but EXIF turns it. Remove its orientation tag."
    context.require(~condition | is_jpeg, f"{_SUBJECT} {problem}")

    def override() -> tf.Tensor:
        renamed = tf.strings.regex_replace(data, r"Exif\x00\x00", "Void\0\0", replace_global=False)
        segments = tf.strings.substr(renamed, len(_JPEG_START), -1)
        return tf.strings.join([_JPEG_START + _UPRIGHT_SEGMENT, segments])

    return tf.cond(condition & is_jpeg, override, lambda: data)
