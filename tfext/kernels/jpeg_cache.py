"""Sets up the cache in which the JPEG decoder keeps its seek points for files that it has seen."""

import ctypes
import math
import os
import secrets

VARIABLE = "TFEXT_JPEG_CACHE_MB"
DEFAULT_MB = 512
_MAX_MB = 2**30


def connect(library: ctypes.CDLL) -> None:
    """Starts an empty cache of the size that the environment asks for."""
    # Files are known by a hash. Its seed is secret, so that nobody can make two files collide.
    library.tfext_remember_jpegs(ctypes.c_size_t(_allowed_bytes()), secrets.token_bytes(16))


def _allowed_bytes() -> int:
    setting = os.environ.get(VARIABLE, "").strip() or str(DEFAULT_MB)
    try:
        megabytes = float(setting)
    except ValueError:
        megabytes = math.nan
    if not 0 <= megabytes <= _MAX_MB:
        raise ValueError(
            f"{VARIABLE} must be a number of megabytes, or 0 for none, not {setting!r}."
        )
    return int(megabytes * 2**20)
