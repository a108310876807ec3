"""Answers the decoding kernels when a file is no ordinary JPEG or PNG."""

import atexit
import ctypes
import functools
import io
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageSequence

# These start another program, open other files, or are only recognised and never read.
_LEFT_OUT = {"BUFR", "EPS", "GRIB", "HDF5", "IPTC", "MPEG", "WMF"}
_NUMBERS = "wants_pixels", "stored", "height", "width", "orientation", "own_channels", "channels"


class _Question(ctypes.Structure):
    """As pillow.c declares it."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("size", ctypes.c_size_t),
        ("call", ctypes.c_void_p),
        ("allocate", ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, *[ctypes.c_size_t] * 2)),
        *((name, ctypes.c_int32) for name in (*_NUMBERS, "wide")),
        ("pixels", ctypes.c_void_p),
        ("problem", ctypes.c_char * 256),
    )


class _WouldBeMisread(Exception):
    pass


def connect(library: ctypes.CDLL) -> None:
    library.tfext_use_pillow(_answer)
    atexit.register(library.tfext_use_pillow, None)  # TensorFlow's threads outlive Python.


@functools.cache
def formats() -> list[str]:
    Image.init()
    return [name for name in Image.ID if name not in _LEFT_OUT]


@ctypes.CFUNCTYPE(None, ctypes.c_void_p)
def _answer(address: int) -> None:
    question = _Question.from_address(address)
    try:
        _read(question)
        problem = ""
    except Image.UnidentifiedImageError:
        problem = "is not a JPEG, a PNG or any other image that Pillow reads"
    except _WouldBeMisread as error:
        problem = str(error)
    except Exception as error:  # Its plugins raise a dozen kinds on a damaged file.
        problem = f"is truncated or damaged, or more than Pillow reads ({error})"
    question.problem = problem.encode("ascii", "replace")[:255]


def _read(question: _Question) -> None:
    image = Image.open(io.BytesIO(ctypes.string_at(question.data, question.size)), "r", formats())
    is_grey = Image.getmodebase(image.mode) == "L" and image.mode != "P" and image.format != "GIF"
    question.own_channels = 4 if image.mode[-1] in "Aa" and image.mode != "LAB" else 3 - 2 * is_grey
    # Pillow turns a TIFF upright itself.
    stated = image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation)
    question.orientation = int(stated) if stated and stated in range(1, 9) else 1
    question.width, question.height = image.size
    if question.wants_pixels:
        _refuse_losses(image, question.wide, question.stored)
        pixels = np.ascontiguousarray(np.atleast_3d(_pixels(image, question.stored)))
        question.height, question.width, question.channels = pixels.shape
        question.wide = pixels.itemsize - 1
        question.pixels = question.allocate(question.call, pixels.nbytes, 1)
        if not question.pixels:
            raise MemoryError("not enough memory")
        ctypes.memmove(question.pixels, pixels.ctypes.data, pixels.nbytes)


def _refuse_losses(image: Any, wide: bool, stored: bool) -> None:
    """Pillow drops bits, bands and pages without a word."""
    tags = getattr(image, "tag_v2", {})
    bits = max(tags.get(ExifTags.Base.BitsPerSample, [8]))
    if image.format == "PPM" and image.tile[0][0].startswith("ppm") and image.mode == "RGB":
        bits = image.tile[0][3][-1].bit_length()
    bands = tags.get(ExifTags.Base.SamplesPerPixel, 1)
    has_alpha = tags.get(ExifTags.Base.ExtraSamples) in ((1,), (2,)) or image.mode == "CMYK"
    losses = {
        f"colours of {bits} bits": wide and bits > 8 and len(image.getbands()) > 1,
        f"{bands} bands": bands > 3 and not has_alpha,
        "floating-point values": image.mode == "F" and not stored,
        "several pages": image.format == "TIFF" and _has_other_pages(image),
    }
    for loss in (loss for loss, applies in losses.items() if applies):
        raise _WouldBeMisread(
            f"has {loss}, which decode would lose. Read it with tifffile in a step of your own"
        )


def _has_other_pages(tiff: Any) -> bool:
    """Smaller copies and masks of the first do not count."""
    pages: Any = ImageSequence.Iterator(tiff)
    kinds = [page.tag_v2.get(ExifTags.Base.NewSubfileType, 0) for page in pages]
    tiff.seek(0)
    return any(not kind & 0b101 for kind in kinds[1:])


def _pixels(image: Image.Image, stored: bool) -> np.ndarray:
    """Grey or RGB, with or without alpha, as uint8 or uint16."""
    if image.mode.startswith("I") or (stored and image.mode in ("1", "F", "L", "P")):
        values = np.asarray(image) > 0 if image.mode == "1" else np.asarray(image)
        if not np.array_equal(wide := values.astype(np.uint16), values):
            raise ValueError("its values do not fit in uint16")
        return wide
    return np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))
