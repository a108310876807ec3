"""Answers the read kernel where a range is not of a plain local file."""

import atexit
import ctypes
import enum
import os
from collections.abc import Iterable

import numpy as np

from tfext import storage

# These are as in read.h. A note that says the first ends the run, whatever `on_error` is.
UNSKIPPABLE = "This cannot be skipped"
CHECKED_CONTENT = 512


class Framing(enum.IntEnum):
    PLAIN = 0
    RECORD = 1  # A TFRecord. Its check is its payload's checksum.
    MEMBER = 2  # Of a tar file. Its check is the checksum of its headers and first block.


_ITEM_WORDS = 13  # Two strings of two each, six of the range, and three more.
_ADDRESS = ctypes.c_void_p


class _Question(ctypes.Structure):
    """As read.c declares it. Its functions keep the GIL, which may take long to get back."""

    _fields_ = (
        ("items", ctypes.POINTER(ctypes.c_int64)),
        ("count", ctypes.c_int64),
        ("in_flight", ctypes.c_int64),
        ("deliver", ctypes.PYFUNCTYPE(None, _ADDRESS, ctypes.c_char_p, ctypes.c_int64)),
        ("refuse", ctypes.PYFUNCTYPE(None, _ADDRESS, ctypes.c_char_p)),
        ("is_answered", ctypes.c_bool),
    )


def connect(library: ctypes.CDLL) -> None:
    library.tfext_use_storage(_answer)
    atexit.register(library.tfext_use_storage, None)  # TensorFlow's threads outlive Python.


def fetched(
    paths: Iterable[bytes], packings: Iterable[bytes], ranges: np.ndarray, in_flight: int
) -> list[bytes | str]:
    """Each range's bytes, or its note. `ranges` has the rows of read.h's Range."""
    requests = [
        storage.Request(os.fsdecode(path) if length else "", packing.decode(), start, length, stamp)
        for path, packing, (start, length, _, _, *facts) in zip(paths, packings, ranges.tolist())
        for stamp in [storage.Stamp(*facts) if length >= 0 else None]
    ]
    try:
        results = storage.read_ranges(requests, in_flight)
    except Exception as error:  # Raised from here, it would be lost or taken for one record's.
        return [_fatal(error)] * len(requests)
    return [each if isinstance(each, bytes) else note_on(each) for each in results]


def note_on(error: OSError) -> str:
    return f"is unreadable ({error.strerror})" if storage.is_own_fault(error) else _fatal(error)


def _fatal(error: Exception) -> str:
    return f"is unreadable ({str(error).rstrip('.')}). {UNSKIPPABLE}"


@ctypes.CFUNCTYPE(None, _ADDRESS)
def _answer(address: int) -> None:
    question = _Question.from_address(address)
    items = np.ctypeslib.as_array(question.items, (question.count, _ITEM_WORDS))
    paths, packings = (map(ctypes.string_at, *items[:, at : at + 2].T.tolist()) for at in (0, 2))
    deliver, refuse, first = question.deliver, question.refuse, items.ctypes.data
    for row, result in enumerate(fetched(paths, packings, items[:, 4:10], question.in_flight)):
        if isinstance(result, bytes):
            deliver(first + row * items.strides[0], result, len(result))
        else:
            refuse(first + row * items.strides[0], result.encode(errors="replace"))
    question.is_answered = True
