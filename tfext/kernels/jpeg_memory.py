"""How much the JPEG decoder may remember of the files that it has seen."""

import ctypes
import math
import os
import secrets

VARIABLE, DEFAULT_MB = "TFEXT_JPEG_CACHE_MB", 512


def connect(library: ctypes.CDLL) -> None:
    """Starts an empty memory. Its seed is secret, so that nobody can make two files collide."""
    library.tfext_remember_jpegs(ctypes.c_size_t(_allowed_bytes()), secrets.token_bytes(16))


def _allowed_bytes() -> int:
    stated = os.environ.get(VARIABLE, "").strip() or str(DEFAULT_MB)
    try:
        megabytes = float(stated)
    except ValueError:
        megabytes = math.nan
    if not 0 <= megabytes <= 2**30:
        raise ValueError(
            f"{VARIABLE} must be a number of megabytes, or 0 for none, not {stated!r}."
        )
    return int(megabytes * 2**20)
