"""Decodes with Pillow, on behalf of the C kernels, any file that is no ordinary JPEG or PNG.

native/pillow.c calls `_handle_request` directly, so the graph needs no Python op.
"""

import ctypes
import functools
import io

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageSequence, TiffImagePlugin

from tfext.common import python_calls

# These start another program, open other files, or are only recognised and never read.
_EXCLUDED_FORMATS = {"BUFR", "EPS", "GRIB", "HDF5", "IPTC", "MPEG", "WMF"}
_APPLE_DOUBLE_START = b"\x00\x05\x16\x07"
_MAX_PATH_BYTES = 4096
_MESSAGE_BYTES = 256
_TIFF_ALPHA_SAMPLES = ((1,), (2,))  # The values of ExtraSamples that mean one alpha channel.
_TIFF_THUMBNAIL_OR_MASK = 0b101  # Bits of NewSubfileType.
_Allocate = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)


class _PillowRequest(ctypes.Structure):
    """The struct PillowRequest of native/pillow.c, which explains the fields."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("size", ctypes.c_size_t),
        ("call", ctypes.c_void_p),
        ("allocate", _Allocate),
        ("wants_pixels", ctypes.c_int32),
        ("stored", ctypes.c_int32),
        ("height", ctypes.c_int32),
        ("width", ctypes.c_int32),
        ("orientation", ctypes.c_int32),
        ("file_channels", ctypes.c_int32),
        ("channels", ctypes.c_int32),
        ("wide", ctypes.c_int32),
        ("pixels", ctypes.c_void_p),
        ("is_out_of_memory", ctypes.c_int32),
        ("problem", ctypes.c_char * _MESSAGE_BYTES),
    )


class _DataLossError(Exception):
    """Pillow would read the file, but silently drop some of its data."""


def connect(library: ctypes.CDLL) -> None:
    """Lets the compiled library call Pillow until Python exits."""
    python_calls.set_hook(library.tfext_use_pillow, _handle_request)


@functools.cache
def formats() -> list[str]:
    """Returns the names of the formats that Pillow is allowed to open."""
    Image.init()
    return [name for name in Image.ID if name not in _EXCLUDED_FORMATS]


@ctypes.CFUNCTYPE(None, ctypes.c_void_p)
def _handle_request(address: int) -> None:
    request = _PillowRequest.from_address(address)
    try:
        _read(request)
        problem = ""
    except Image.UnidentifiedImageError:
        problem = "is not a JPEG, a PNG or any other image that Pillow reads"
        if _is_file_name(request):
            problem = "is a file's name, and not its bytes. Read it first, with tf.io.read_file"
        elif ctypes.string_at(request.data, min(request.size, 4)) == _APPLE_DOUBLE_START:
            problem = 'is macOS metadata, and not an image. Leave out the files named "._*"'
    except _DataLossError as error:
        problem = str(error)
    except MemoryError:  # That is no fault of the file, and so must not be skipped.
        request.is_out_of_memory, problem = True, ""
    except Exception as error:  # Pillow's plugins raise a dozen kinds on a damaged file.
        problem = f"is truncated or damaged, or more than Pillow reads ({error})"
    request.problem = problem.encode("ascii", "replace")[: _MESSAGE_BYTES - 1]


def _is_file_name(request: _PillowRequest) -> bool:
    """Whether the data is a short line of text that ends in an image's extension."""
    if request.size > _MAX_PATH_BYTES:
        return False
    text = ctypes.string_at(request.data, request.size).decode(errors="replace")
    return text.isprintable() and text.lower().endswith(tuple(Image.registered_extensions()))


def _read(request: _PillowRequest) -> None:
    """Fills in the header's fields, and the pixels if they are wanted."""
    image = Image.open(io.BytesIO(ctypes.string_at(request.data, request.size)), "r", formats())
    request.file_channels = _count_channels(image)
    request.orientation = _orientation(image)
    request.width, request.height = image.size
    if not request.wants_pixels:
        return
    if loss := _find_loss(image, request.wide, request.stored):
        raise _DataLossError(
            f"has {loss}, which decode would lose. Read it with tifffile in a step of your own"
        )
    pixels = np.ascontiguousarray(np.atleast_3d(_to_array(image, request.stored)))
    request.height, request.width, request.channels = pixels.shape
    request.wide = pixels.dtype == np.uint16
    request.pixels = request.allocate(request.call, pixels.nbytes, 1)
    if not request.pixels:
        raise MemoryError("not enough memory")
    ctypes.memmove(request.pixels, pixels.ctypes.data, pixels.nbytes)


def _count_channels(image: Image.Image) -> int:
    if image.mode[-1] in "Aa" and image.mode != "LAB":
        return 4
    is_grey = Image.getmodebase(image.mode) == "L" and image.mode != "P" and image.format != "GIF"
    return 1 if is_grey else 3


def _orientation(image: Image.Image) -> int:
    if image.format == "TIFF":  # Pillow makes a TIFF upright itself.
        return 1
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    return int(orientation) if orientation in range(1, 9) else 1


def _find_loss(image: ImageFile.ImageFile, wide: bool, stored: bool) -> str | None:
    """Names the bits, bands or pages that Pillow would silently drop, if there are any."""
    tags = getattr(image, "tag_v2", {})
    bits = max(tags.get(ExifTags.Base.BitsPerSample, [8]))
    if image.format == "PPM" and image.mode == "RGB":
        decoder, _, _, decoder_arguments = image.tile[0]
        if decoder.startswith("ppm") and isinstance(decoder_arguments, tuple):
            bits = decoder_arguments[-1].bit_length()  # The last is the largest pixel value.
    if wide and bits > 8 and len(image.getbands()) > 1:
        return f"colours of {bits} bits"
    bands = tags.get(ExifTags.Base.SamplesPerPixel, 1)
    has_alpha = tags.get(ExifTags.Base.ExtraSamples) in _TIFF_ALPHA_SAMPLES
    if bands > 3 and not has_alpha and image.mode != "CMYK":
        return f"{bands} bands"
    if image.mode == "F" and not stored:
        return "floating-point values"
    if isinstance(image, TiffImagePlugin.TiffImageFile) and _has_other_pages(image):
        return "several pages"
    return None


def _has_other_pages(tiff: TiffImagePlugin.TiffImageFile) -> bool:
    """Tells whether a page after the first is more than its thumbnail or mask."""
    # The iterator moves `tiff` itself from page to page.
    subfile_types = [
        tiff.tag_v2.get(ExifTags.Base.NewSubfileType, 0) for _ in ImageSequence.Iterator(tiff)
    ]
    tiff.seek(0)
    return any(not bits & _TIFF_THUMBNAIL_OR_MASK for bits in subfile_types[1:])


def _to_array(image: Image.Image, stored: bool) -> np.ndarray:
    """Returns grey or RGB, with or without alpha, as uint8 or uint16."""
    holds_numbers = image.mode.startswith("I") or (stored and image.mode in ("1", "F", "L", "P"))
    if not holds_numbers:
        return np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))
    values = np.asarray(image) > 0 if image.mode == "1" else np.asarray(image)
    as_uint16 = values.astype(np.uint16)
    if not np.array_equal(as_uint16, values):
        raise ValueError("its values do not fit in uint16")
    return as_uint16
