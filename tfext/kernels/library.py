"""Loads the compiled kernels, and connects them to the codecs and the storage that they call."""

import contextlib
import ctypes
import functools
import importlib.util
import os
import warnings
from pathlib import Path
from types import ModuleType

import tensorflow as tf

from tfext.kernels import jpeg_memory, pillow, ranges, transcoding

# In the order of inflate.c.
_LIBDEFLATE = ("alloc_decompressor", "free_decompressor", "zlib_decompress", "crc32")


def load_kernels() -> bool:
    """Loads the C kernels now, and tells whether there are any.

    Pipelines do so themselves. A process that runs another's graph must call this first.
    """
    return kernels(True) is not None


def kernels(native: bool) -> ModuleType | None:
    """The compiled ops if they are wanted and present. None calls for the stock-op twins."""
    return _load()[0] if native else None


def codecs(native: bool) -> ModuleType | None:
    """Likewise, for the ops that need libjpeg-turbo or libdeflate."""
    return kernels(native) if native and not missing_codecs() else None


def missing_codecs() -> str:
    """What to install for the native decoder, if anything."""
    return _load()[1]


@functools.cache
def _load() -> tuple[ModuleType | None, str]:
    try:
        ops, library = tf.load_op_library(path()), ctypes.CDLL(path())
        if not hasattr(ops, "tfext_render"):
            raise OSError("its kernels cannot find the C API of this TensorFlow.")
    except (OSError, tf.errors.OpError) as error:
        warnings.warn(
            f"tfext runs on stock TensorFlow ops, with the same results but more slowly: {error}",
            RuntimeWarning,
            stacklevel=2,
        )
        return None, "a C compiler, and then tfext again"
    jpeg_memory.connect(library)
    pillow.connect(library)
    ranges.connect(library)
    transcoding.connect(library)
    missing = [] if _connect_libdeflate(library) else ["the Python package deflate"]
    if not ctypes.c_bool.in_dll(library, "tfext_has_jpeg"):
        missing.append("libjpeg-turbo with its headers, and then tfext again")
    return ops, "; and ".join(missing)


def path() -> str:
    """Of the compiled library."""
    built = map(str, Path(__file__).parent.glob("_compiled*.so"))
    if found := os.environ.get("TFEXT_KERNELS") or next(built, None):
        return found
    raise FileNotFoundError("its kernels were not built. Install a C compiler, then tfext again.")


def _connect_libdeflate(library: ctypes.CDLL) -> bool:
    """The extension in the package `deflate` exports all of it. The system's serves as well."""
    package = importlib.util.find_spec("deflate")
    bundled = Path(package.origin).parent.glob("*.so") if package and package.origin else []
    for file in (*map(str, bundled), "libdeflate.so.0"):
        with contextlib.suppress(AttributeError, OSError):
            found = [getattr(ctypes.CDLL(file), f"libdeflate_{name}") for name in _LIBDEFLATE]
            addresses = (ctypes.cast(function, ctypes.c_void_p) for function in found)
            library.tfext_use_libdeflate((ctypes.c_void_p * len(found))(*addresses))
            return True
    return False
