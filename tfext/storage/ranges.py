"""Reads many ranges of files at once.

The requests are sorted and grouped into runs, each of which is one read of the store, and the runs
overlap on threads. `kernels/native/disk.c` does the same for uncompressed files on a disk.
"""

import errno
from collections.abc import Sequence
from typing import NamedTuple

from tfext.storage import parquet, paths, reading, retrying, unpacking
from tfext.storage.store import Stamp, StoreError
from tfext.storage.threads import overlapped

_MAX_GAP_BYTES = 2**16  # Reading past a gap of this size is cheaper than a second request.
_MAX_RUN_BYTES = 2**21
# These concern one file. Any other error may mean that the whole store has failed.
_FILE_ERRORS = (
    errno.EACCES,
    errno.EINVAL,
    errno.EISDIR,
    errno.ELOOP,
    errno.ENAMETOOLONG,
    errno.ENOENT,
    errno.ENOTDIR,
)


class Request(NamedTuple):
    """A range to read.

    Attributes:
      address: The file's path, with any secrets. An empty one gives no bytes.
      packing: Empty for a plain file. Otherwise a compression, or `parquet.PACKING` and a column.
      start: The offset in the uncompressed file, or the row of a Parquet column.
      length: The number of bytes.
      stamp: What the file must still match. Without a stamp, the whole file is read.
    """

    address: str
    packing: str = ""
    start: int = 0
    length: int = -1
    stamp: Stamp | None = None


def read_ranges(requests: Sequence[Request], in_flight: int) -> list[bytes | OSError]:
    """Returns the bytes for each request, with up to `in_flight` reads under way at a time.

    If a whole file is unreadable by its own fault, its result is the error, so that its record can
    be skipped. Any other failure is raised.
    """
    runs = _group_into_runs(requests)
    results_by_run = overlapped(
        lambda run: _read_run([requests[index] for index in run]), runs, in_flight
    )
    results: list[bytes | OSError] = [b""] * len(requests)
    for run, run_results in zip(runs, results_by_run):
        for index, result in zip(run, run_results):
            results[index] = result
    return results


def is_own_fault(error: OSError) -> bool:
    """Tells whether an error concerns only one file, such as a missing one, and not its store."""
    return not isinstance(error, StoreError) and error.errno in _FILE_ERRORS


def _group_into_runs(requests: Sequence[Request]) -> list[list[int]]:
    """Returns the indices of the requests, in lists that can each be served by one read."""

    def position(index: int) -> tuple[str, str, int]:
        request = requests[index]
        return request.address, request.packing, request.start

    runs: list[list[int]] = []
    for index in sorted(range(len(requests)), key=position):
        request = requests[index]
        if runs and _extends_run(request, first=requests[runs[-1][0]], last=requests[runs[-1][-1]]):
            runs[-1].append(index)
        elif request.address:
            runs.append([index])
    return runs


def _extends_run(request: Request, first: Request, last: Request) -> bool:
    if request.address != first.address or request.packing != first.packing or not first.stamp:
        return False
    if first.packing.startswith(parquet.PACKING):
        path = paths.as_path(first.address)
        group = parquet.group_of(path, first.stamp, first.start)
        return parquet.group_of(path, first.stamp, request.start) == group
    if first.packing:
        return True  # The gap has to be decompressed in any case.
    gap_bytes = request.start - (last.start + last.length)
    run_bytes = request.start + request.length - first.start
    return gap_bytes <= _MAX_GAP_BYTES and run_bytes <= _MAX_RUN_BYTES


def _read_run(run: list[Request]) -> Sequence[bytes | OSError]:
    first = run[0]
    path = paths.as_path(first.address) if paths.is_url(first.address) else first.address
    if not first.stamp:
        return [_read_whole_file(path)]
    if first.packing.startswith(parquet.PACKING):
        column = first.packing.removeprefix(parquet.PACKING)
        return parquet.read(path, first.stamp, column, [request.start for request in run])
    if first.packing:
        spans = [(request.start, request.length) for request in run]
        return unpacking.read(path, first.stamp, first.packing, spans)
    end = max(request.start + request.length for request in run)
    block = reading.read(path, first.start, end - first.start, first.stamp)
    offsets = (request.start - first.start for request in run)
    return [block[offset : offset + request.length] for offset, request in zip(offsets, run)]


def _read_whole_file(path: str) -> bytes | OSError:
    try:
        with retrying.expecting_new_hosts():
            return reading.read(path)
    except ValueError:  # Its name holds a NUL.
        return OSError(errno.EINVAL, "Invalid argument")
    except OSError as error:
        if not is_own_fault(error):
            raise
        return error
