"""Reads a Parquet column whose cells are files: bytes, or Hugging Face's {bytes, path}.

A cell may also be a list of those. Its content is then a tf.train.Example, whose
feature `FILES` has the files.

A {bytes, path} without bytes names another file. That is not read here, because it may change or be
missing while the table stays the same. In its place stands `LINK`, followed by the path.

Parquet can be read only from the start of a row group, so the rows of a group are read together.
"""

import bisect
import functools
import itertools
import os
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf

from tfext.storage import reading
from tfext.storage.store import Stamp

PACKING = "parquet:"  # A `Request`'s packing is this, followed by the column's name.
FILES = "files"
LINK = b"\x00tfext link\x00"
_ROWS_PER_BATCH = 64


def opened(path: str, stamp: Stamp, whole_columns: bool = False) -> pq.ParquetFile:
    """Opens a file. It is read block by block, or with `whole_columns` in few large requests."""
    return pq.ParquetFile(
        reading.open_file(path, stamp),
        metadata=_read_metadata(path, stamp),
        buffer_size=0 if whole_columns else reading.BLOCK,
        pre_buffer=whole_columns,
    )


def forget_footers() -> None:
    """Drops the footers that are kept in memory, each under its file's path and stamp.

    It is for opening a file whose stamp has no version, and so may be that of an earlier content.
    """
    _read_metadata.cache_clear()
    group_bounds.cache_clear()


@functools.lru_cache(maxsize=256)
def group_bounds(path: str, stamp: Stamp) -> list[int]:
    """Returns the first row of each row group, and last the number of rows."""
    return [0, *itertools.accumulate(group.num_rows for group in _row_groups(path, stamp))]


def unpacked_bytes(path: str, stamp: Stamp) -> int:
    """Returns the size of all columns without compression."""
    return sum(group.total_byte_size for group in _row_groups(path, stamp))


def group_of(path: str, stamp: Stamp, row: int) -> int:
    """Returns the index of the row group that holds a row."""
    return bisect.bisect_right(group_bounds(path, stamp), row) - 1


def read(path: str, stamp: Stamp, column: str, rows: list[int]) -> list[bytes]:
    """Returns the contents of some rows, which must be sorted and in one row group."""
    group = group_of(path, stamp, rows[0])
    first_row = group_bounds(path, stamp)[group]
    wanted_rows = set(rows)
    contents = {}
    for row, cell in enumerate(_read_cells(path, stamp, column, [group]), first_row):
        if row in wanted_rows:
            contents[row] = _to_content(cell, links=[])
        if row == rows[-1]:
            break
    return [contents[row] for row in rows]


def values(path: str, stamp: Stamp, column: str, links: list[str]) -> Iterator[bytes]:
    """Yields the content of every row, and appends to `links` each path that follows a `LINK`."""
    for cell in _read_cells(path, stamp, column, groups=None):
        yield _to_content(cell, links)


@functools.lru_cache(maxsize=256)
def _read_metadata(path: str, stamp: Stamp) -> pq.FileMetaData:
    return pq.read_metadata(reading.open_file(path, stamp))


def _row_groups(path: str, stamp: Stamp) -> list[pq.RowGroupMetaData]:
    metadata = _read_metadata(path, stamp)
    return [metadata.row_group(index) for index in range(metadata.num_row_groups)]


def _read_cells(
    path: str, stamp: Stamp, column: str, groups: list[int] | None
) -> Iterator[pa.Scalar]:
    file = opened(path, stamp)
    for batch in file.iter_batches(_ROWS_PER_BATCH, groups, [column], use_threads=False):
        yield from batch[column]


def _to_content(cell: pa.Scalar, links: list[str]) -> bytes:
    if not isinstance(cell, pa.ListScalar):
        return _to_bytes_or_link(cell.as_py(), links)
    packed = tf.train.Example()
    files = packed.features.feature[FILES].bytes_list.value
    files.extend(_to_bytes_or_link(item, links) for item in cell.as_py() or [] if item)
    return packed.SerializeToString()


def _to_bytes_or_link(value: bytes | dict[str, Any] | None, links: list[str]) -> bytes:
    if not isinstance(value, dict):
        return value or b""
    if value["bytes"] or not value["path"]:
        return value["bytes"] or b""
    links.append(value["path"])
    return LINK + os.fsencode(value["path"])
