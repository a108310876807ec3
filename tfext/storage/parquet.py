"""A Parquet column whose values are files: bytes, or Hugging Face's {bytes, path}."""

import bisect
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from tfext.storage import paths, reading
from tfext.storage.store import Stamp

PACKING = "parquet:"  # And the column's name.
_ROWS_AT_ONCE = 64


def opened(path: str, stamp: Stamp, whole_columns: bool = False) -> Any:
    return pa.parquet.ParquetFile(
        reading.open_file(path, stamp),
        metadata=_metadata(path, stamp),
        buffer_size=0 if whole_columns else reading.BLOCK,
        pre_buffer=whole_columns,
    )


@functools.lru_cache(maxsize=256)
def group_bounds(path: str, stamp: Stamp) -> list[int]:
    metadata = _metadata(path, stamp)
    counts = (metadata.row_group(group).num_rows for group in range(metadata.num_row_groups))
    return [0, *itertools.accumulate(counts)]


def unpacked_bytes(path: str, stamp: Stamp) -> int:
    metadata = _metadata(path, stamp)
    return sum(metadata.row_group(n).total_byte_size for n in range(metadata.num_row_groups))


def group_of(path: str, stamp: Stamp, row: int) -> int:
    return bisect.bisect_right(group_bounds(path, stamp), row) - 1


def read(path: str, stamp: Stamp, column: str, rows: list[int]) -> list[bytes]:
    """Some rows of one row group, in rising order."""
    group = group_of(path, stamp, rows[0])
    cells = enumerate(_cells(path, stamp, column, [group]), group_bounds(path, stamp)[group])
    passed, wanted = itertools.takewhile(lambda each: each[0] <= rows[-1], cells), set(rows)
    found = {row: _content(path, cell) for row, cell in passed if row in wanted}
    return [found[row] for row in rows]


def values(path: str, stamp: Stamp, column: str) -> Iterator[bytes]:
    return (_content(path, cell) for cell in _cells(path, stamp, column, None))


@functools.lru_cache(maxsize=256)
def _metadata(path: str, stamp: Stamp) -> Any:
    return pa.parquet.read_metadata(reading.open_file(path, stamp))


def _cells(path: str, stamp: Stamp, column: str, groups: list[int] | None) -> Iterator[Any]:
    for batch in opened(path, stamp).iter_batches(_ROWS_AT_ONCE, groups, [column], False):
        yield from batch[column]


def _content(path: str, cell: Any) -> bytes:
    if not isinstance(value := cell.as_py(), dict):
        return value or b""
    if value["bytes"] or not value["path"]:
        return value["bytes"] or b""
    if paths.is_url(value["path"]):
        raise ValueError(f"{path}: a cell holds a URL. Only a column named in files= is fetched.")
    return reading.read(paths.beside(path, value["path"]))
