"""The Python side of the op TfextRead: it reads, through `tfext.storage`, what disk.c cannot.

That is URLs, compressed files and Parquet columns. The constants and structs here repeat those of
native/read.h and native/read.c, and must change with them.

A range that cannot be read gets a note, which completes the sentence "<its name> ...".
"""

import ctypes
import enum
import os
from collections.abc import Iterable

import numpy as np

from tfext import storage
from tfext.common import forking, python_calls

UNSKIPPABLE = "This cannot be skipped"  # A note with this ends the run, whatever `on_error` says.
CHECKED_CONTENT = 512  # How much of a tar member's content its checksum covers.


class Framing(enum.IntEnum):
    """What surrounds a range's content in its file, and so what the index has a checksum of."""

    PLAIN = 0  # Nothing.
    RECORD = 1  # A TFRecord. The checksum is of its payload.
    MEMBER = 2  # A member of a tar. The checksum is of its headers and first block.


# read.h's Read. Each Bytes in it is an address and a size.
_READ = np.dtype(
    [
        ("path", np.uintp, 2),
        ("packing", np.uintp, 2),
        ("range", np.int64, 6),
        ("framing", np.intc),
        ("content", np.uintp),
        ("note", np.uintp),
    ],
    align=True,
)


class _StorageRequest(ctypes.Structure):
    """read.c's StorageRequest. A PYFUNCTYPE keeps the GIL, which may take long to get back."""

    _fields_ = (
        ("reads", ctypes.c_void_p),
        ("count", ctypes.c_int64),
        ("in_flight", ctypes.c_int64),
        ("complete", ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int64)),
        ("fail", ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p)),
        ("is_done", ctypes.c_bool),
        ("was_interrupted", ctypes.c_bool),
    )


def connect(library: ctypes.CDLL) -> None:
    """Lets the compiled library call `tfext.storage` until Python exits."""
    python_calls.set_hook(library.tfext_use_storage, _handle_request)

    def route_reads_in_child() -> None:
        flag = ctypes.c_bool.in_dll(library, "tfext_reads_only_in_python")
        flag.value = forking.was_forked_after_load()  # `fetched` then fails them with the reason.

    os.register_at_fork(after_in_child=route_reads_in_child)


def fetched(
    paths: Iterable[bytes], packings: Iterable[bytes], ranges: np.ndarray, in_flight: int
) -> list[bytes | str]:
    """Returns each range's bytes, frame included, or its note.

    Args:
      paths: Each range's file.
      packings: Each one's `storage.Request.packing`.
      ranges: An int64 matrix, whose rows are read.h's Range.
      in_flight: How many reads may be under way at a time.
    """
    requests = list(map(_to_storage_request, paths, packings, ranges.tolist()))
    try:
        forking.require_not_forked_after_load()
        results = storage.read_ranges(requests, in_flight)
    except Exception as error:  # Raised from here, it would be lost or blamed on one record.
        return [_unskippable_note(error)] * len(requests)
    return [result if isinstance(result, bytes) else note_on(result) for result in results]


def note_on(error: OSError) -> str:
    """Returns the note for a file that could not be read. Only its own fault can be skipped."""
    if storage.is_own_fault(error):
        return f"is unreadable ({error.strerror})"
    return _unskippable_note(error)


def _unskippable_note(error: Exception) -> str:
    return f"is unreadable ({str(error).rstrip('.')}). {UNSKIPPABLE}"


def _to_storage_request(path: bytes, packing: bytes, row: list[int]) -> storage.Request:
    start, length, _header_length, _checksum, file_size, file_version = row
    address = os.fsdecode(path) if length else ""
    is_whole_file = length < 0
    stamp = None if is_whole_file else storage.Stamp(file_size, file_version)
    return storage.Request(address, packing.decode(), start, length, stamp)


@ctypes.CFUNCTYPE(None, ctypes.c_void_p)
def _handle_request(address: int) -> None:
    request = _StorageRequest.from_address(address)
    reads = np.frombuffer(ctypes.string_at(request.reads, request.count * _READ.itemsize), _READ)
    paths = [ctypes.string_at(data, size) for data, size in reads["path"].tolist()]
    packings = [ctypes.string_at(data, size) for data, size in reads["packing"].tolist()]
    try:
        results = fetched(paths, packings, reads["range"], request.in_flight)
    except KeyboardInterrupt:  # The op runs on the main thread.
        request.was_interrupted = True
        return

    complete, fail = request.complete, request.fail
    for index, result in enumerate(results):
        read_address = request.reads + index * _READ.itemsize
        if isinstance(result, bytes):
            complete(read_address, result, len(result))
        else:
            fail(read_address, result.encode(errors="replace"))
    request.is_done = True
