"""Estimates how large a source's records are, from the sizes of a few of their files."""

import os
from collections.abc import Sequence

import numpy as np

from tfext import storage
from tfext.sources.facts import DEFAULT_RECORD_BYTES

SAMPLE_RECORDS = 32


def sample_records(count: int) -> np.ndarray:
    """Returns at most `SAMPLE_RECORDS` record numbers, spread evenly over `count` records."""
    samples = min(count, SAMPLE_RECORDS)
    return (2 * np.arange(samples) + 1) * count // (2 * max(samples, 1))


class FileSample:
    """The files of a few records: for each field, a list of paths in which the empty one is none.

    No file is touched before `record_bytes` is called.
    """

    def __init__(self, paths_by_field: Sequence[Sequence[bytes]]) -> None:
        self._paths_by_field = paths_by_field
        self._record_bytes: float | None = None

    def record_bytes(self) -> float:
        """Returns the mean size of one record's files together. It measures them only once."""
        if self._record_bytes is None:
            self._record_bytes = sum(map(_mean_size, self._paths_by_field))
        return self._record_bytes


def _mean_size(paths: Sequence[bytes]) -> float:
    """Leaves out the files whose size cannot be had, and guesses if those are all."""
    decoded = list(map(os.fsdecode, paths))
    # Requests to a server all go out at once. A disk answers too fast to be worth a thread.
    in_flight = SAMPLE_RECORDS if any(map(storage.is_url, decoded)) else 1
    sizes = storage.overlapped(_size, decoded, in_flight)
    known = [size for size in sizes if size is not None]
    return sum(known) / len(known) if known else DEFAULT_RECORD_BYTES


def _size(path: str) -> int | None:
    if not path:
        return 0
    try:
        return storage.stat(storage.as_path(path) if storage.is_url(path) else path).stamp.size
    except (OSError, ValueError):  # Reading the record will report this, with the record's name.
        return None
