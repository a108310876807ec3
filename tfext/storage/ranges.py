"""Reads many ranges at once. read.c does the same for plain files on a disk."""

import errno
from collections.abc import Sequence
from typing import NamedTuple

from tfext.storage import parquet, paths, reading, unpacking
from tfext.storage.store import Stamp, StoreError
from tfext.storage.threads import overlapped

_MAX_GAP, _MAX_MERGED = 2**16, 2**21
# What is wrong with one file. Anything else may be wrong with the store.
_OWN_FAULTS = (
    *(errno.EACCES, errno.EINVAL, errno.EISDIR, errno.ELOOP),
    *(errno.ENAMETOOLONG, errno.ENOENT, errno.ENOTDIR),
)


class Request(NamedTuple):
    """A range of a file as it was when it was stamped. Without a stamp, the whole file."""

    address: str
    packing: str = ""  # A compression; or a Parquet column, of which `start` is then a row.
    start: int = 0
    length: int = -1
    stamp: Stamp | None = None


def read_ranges(requests: Sequence[Request], in_flight: int) -> list[bytes | OSError]:
    """Each one's bytes, or why that file alone is unreadable. Any other failure is raised."""
    results: list[bytes | OSError] = [b""] * len(requests)
    runs: list[list[int]] = []
    for place in sorted(range(len(requests)), key=lambda place: requests[place][:3]):
        if runs and _joins(requests[runs[-1][0]], requests[runs[-1][-1]], requests[place]):
            runs[-1].append(place)
        elif requests[place].address:
            runs.append([place])

    def fetch(run: list[int]) -> None:
        for place, result in zip(run, _fetched([requests[place] for place in run])):
            results[place] = result

    overlapped(fetch, runs, in_flight)
    return results


def is_own_fault(error: OSError) -> bool:
    return not isinstance(error, StoreError) and error.errno in _OWN_FAULTS


def _joins(first: Request, last: Request, following: Request) -> bool:
    if following[:2] != first[:2] or not first.stamp:
        return False
    if first.packing.startswith(parquet.PACKING):
        path, rows = paths.as_path(first.address), (first.start, following.start)
        return len({parquet.group_of(path, first.stamp, row) for row in rows}) == 1
    gap, span = following.start - last.start - last.length, following.start - first.start
    return bool(first.packing) or (gap <= _MAX_GAP and span + following.length <= _MAX_MERGED)


def _fetched(run: list[Request]) -> Sequence[bytes | OSError]:
    address, packing, start, _, stamp = run[0]
    path = paths.as_path(address) if paths.is_url(address) else address
    if not stamp:
        try:
            return [reading.read(path)]
        except ValueError:  # A NUL in its name.
            return [OSError(errno.EINVAL, "Invalid argument")]
        except OSError as error:
            if not is_own_fault(error):
                raise
            return [error]
    if packing.startswith(parquet.PACKING):
        column = packing.removeprefix(parquet.PACKING)
        return parquet.read(path, stamp, column, [each.start for each in run])
    spans = [(each.start, each.length) for each in run]
    if packing:
        return unpacking.read(path, stamp, packing, spans)
    block = reading.read(path, start, max(map(sum, spans)) - start, stamp)
    return [block[first - start : first - start + length] for first, length in spans]
