"""Loads the compiled kernels."""

import ctypes
import functools
import os
import warnings
from pathlib import Path
from types import ModuleType

import tensorflow as tf


@functools.cache
def compiled() -> ModuleType | None:
    """The compiled ops, or None, with one warning, where they cannot be had."""
    try:
        path = os.environ.get("TFEXT_KERNELS") or _installed_library()
        # Python opens TensorFlow privately; the kernels need its C API in the global scope.
        for framework in Path(tf.sysconfig.get_lib()).glob("libtensorflow_framework*2*"):
            ctypes.CDLL(str(framework), mode=ctypes.RTLD_GLOBAL)
        return tf.load_op_library(path)
    except (OSError, tf.errors.OpError) as error:
        warnings.warn(
            f"tfext runs on stock TensorFlow ops, with the same results but more slowly: {error}",
            RuntimeWarning,
            stacklevel=2,
        )
        return None


def load_kernels() -> bool:
    """Loads the C kernels now, and tells whether there are any.

    Pipelines do so themselves. A process that runs another's graph must call this first.
    """
    return compiled() is not None


def kernels(native: bool) -> ModuleType | None:
    """The compiled ops if they are wanted and present. None calls for the stock-op twins."""
    return compiled() if native else None


def _installed_library() -> str:
    for path in Path(__file__).parent.glob("_compiled*.so"):
        return str(path)
    raise FileNotFoundError("its kernels were not built. Install a C compiler, then tfext again.")
