"""Loads the compiled kernels once, and connects them to the Python and libdeflate they call."""

import ctypes
import functools
import importlib.util
import os
import warnings
from pathlib import Path
from types import ModuleType

import tensorflow as tf

from tfext.kernels import jpeg_cache, pillow, ranges, transcoding

# In the order of the struct in inflate.c.
_LIBDEFLATE_FUNCTIONS = ("alloc_decompressor", "free_decompressor", "zlib_decompress", "crc32")


def load_kernels() -> bool:
    """Loads the C kernels now, and tells whether there are any.

    Pipelines load them by themselves. A process that only runs a graph which was built elsewhere,
    such as a SavedModel or the job of a tf.data service worker, must call this first.
    """
    return kernels(True) is not None


def kernels(native: bool) -> ModuleType | None:
    """Returns the compiled ops if they are wanted and present. With None, use the stock ones."""
    return _load()[0] if native else None


def codecs(native: bool) -> ModuleType | None:
    """Like `kernels`, but also None if libjpeg-turbo or libdeflate is missing."""
    return kernels(native) if native and not missing_codecs() else None


def missing_codecs() -> str:
    """Says what to install to get the native decoders, or returns "" if they are there."""
    return _load()[1]


@functools.cache
def _load() -> tuple[ModuleType | None, str]:
    """Returns the compiled ops or None, and the text for `missing_codecs`."""
    try:
        ops = tf.load_op_library(path())
        library = ctypes.CDLL(path())
        if not hasattr(ops, "tfext_render"):
            raise OSError("its kernels cannot find the C API of this TensorFlow.")
    except (OSError, tf.errors.OpError) as error:
        warnings.warn(
            "tfext runs on stock TensorFlow ops, which are slower, read only JPEG and PNG images, "
            f"and may give pixel values that differ by 1: {error}",
            RuntimeWarning,
            stacklevel=2,
        )
        return None, "a C compiler, and then tfext again"
    jpeg_cache.connect(library)
    pillow.connect(library)
    ranges.connect(library)
    transcoding.connect(library)
    missing = [] if _connect_libdeflate(library) else ["the Python package deflate"]
    if not ctypes.c_bool.in_dll(library, "tfext_has_jpeg"):
        missing.append("libjpeg-turbo with its headers, and then tfext again")
    return ops, "; and ".join(missing)


def path() -> str:
    """Returns the path of the compiled library. The variable TFEXT_KERNELS overrides it."""
    if override := os.environ.get("TFEXT_KERNELS"):
        return override
    built = next(Path(__file__).parent.glob("_compiled*.so"), None)
    if built is None:
        raise FileNotFoundError(
            "its kernels were not built. Install a C compiler, then tfext again."
        )
    return str(built)


def _connect_libdeflate(library: ctypes.CDLL) -> bool:
    """Hands libdeflate's functions to the library, and tells whether they were found.

    They come from the extension module of the package `deflate`, or else from the system's copy.
    """
    package = importlib.util.find_spec("deflate")
    bundled = Path(package.origin).parent.glob("*.so") if package and package.origin else []
    for file in (*map(str, bundled), "libdeflate.so.0"):
        try:
            libdeflate = ctypes.CDLL(file)
            found = [getattr(libdeflate, f"libdeflate_{name}") for name in _LIBDEFLATE_FUNCTIONS]
        except (AttributeError, OSError):
            continue
        addresses = [ctypes.cast(function, ctypes.c_void_p) for function in found]
        library.tfext_use_libdeflate((ctypes.c_void_p * len(addresses))(*addresses))
        return True
    return False
