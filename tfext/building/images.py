"""Chooses the bytes to store for an image, so that TFDS decodes them to the right pixels.

TFDS decodes with `tf.io.decode_image`, which ignores EXIF, applies a mask's palette, rescales bit
depths, and reads few formats. There is no list of such cases here. Each file is decoded in TFDS's
way, and is kept only if that gives the pixels that `tfext.load` gives.
"""

import contextlib
from collections.abc import Iterator

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds

from tfext.engine.checks import Checks
from tfext.engine.lazy_image import ImageFile, LazyImage
from tfext.kernels.decoding import Decoding
from tfext.ops.decode import MAX_PIXELS

_JPEG_SIGNATURE = b"\xff\xd8\xff"
_PNG_SIGNATURE = b"\x89PNG"
_8_TO_16_BITS = 257


def choose_file(
    data: bytes, pixels: np.ndarray, feature: tfds.features.Image, is_mask: bool
) -> bytes:
    """Returns the file `data` if TFDS decodes it to `pixels`, and otherwise a PNG that it does."""
    pixels = np.atleast_3d(pixels)
    for candidate in _candidates(data, pixels, feature):
        if _decodes_to(candidate, pixels, feature, is_mask):
            return candidate
    if not np.array_equal(pixels.astype(feature.np_dtype), pixels):
        raise ValueError(
            f"has values from {pixels.min()} to {pixels.max()}, which TFDS's images of "
            f"{feature.tf_dtype.name} cannot hold. Give it as an array, and not as a file."
        )
    if feature.shape[-1] not in (None, pixels.shape[-1]):
        raise ValueError(
            f"has {pixels.shape[-1]} channels, but TFDS decodes this field to {feature.shape[-1]}. "
            "Convert the file."
        )
    raise ValueError(f"has the shape {pixels.shape}, which TFDS cannot decode. Make it smaller.")


def encode_png(pixels: np.ndarray) -> bytes:
    """Returns HxW or HxWxC pixels of uint8 or uint16 as a PNG."""
    if not pixels.size:
        raise ValueError(f"has the shape {pixels.shape}, so it has no pixels.")
    return tf.io.encode_png(np.atleast_3d(pixels)).numpy()


def _candidates(data: bytes, pixels: np.ndarray, feature: tfds.features.Image) -> Iterator[bytes]:
    """Yields files that may decode to `pixels`, starting with the one that keeps the most."""
    # TFDS's support of any other format depends on the version of TensorFlow.
    if data.startswith((_JPEG_SIGNATURE, _PNG_SIGNATURE)):
        yield data
    if pixels.dtype == np.uint8 and pixels.shape[-1] == 3:
        with contextlib.suppress(tf.errors.InvalidArgumentError):  # Such as a 16-bit colour TIFF.
            yield encode_png(_decode_in_full(data))
    yield encode_png(pixels.astype(feature.np_dtype))


def _decode_in_full(data: bytes) -> np.ndarray:
    """Returns upright pixels with the file's alpha and all its bits, which `decode` can ask for."""
    checks = Checks(native=True)
    decoding = Decoding(MAX_PIXELS, dtype=tf.uint16, exif=True)
    pixels = LazyImage(ImageFile.open(tf.constant(data), decoding, "it", checks)).render(checks)
    narrow, remainders = np.divmod(pixels.numpy(), _8_TO_16_BITS)
    return pixels.numpy() if remainders.any() else narrow.astype(np.uint8)


def _decodes_to(
    data: bytes, pixels: np.ndarray, feature: tfds.features.Image, is_mask: bool
) -> bool:
    # TFDS decodes JPEG with a fast, inexact DCT. That is normal for its photos, so they are
    # compared after an exact decoding. In a mask the errors would be other classes.
    is_photo = not is_mask and feature.shape[-1] == 3 and feature.np_dtype == np.uint8
    try:
        if is_photo and data.startswith(_JPEG_SIGNATURE):
            decoded = tf.io.decode_jpeg(data, channels=3, dct_method="INTEGER_ACCURATE")
        else:
            decoded = tf.io.decode_image(data, feature.shape[-1], feature.tf_dtype)
    except tf.errors.OpError:
        return False
    return np.array_equal(decoded.numpy(), pixels)
