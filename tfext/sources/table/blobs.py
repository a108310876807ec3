"""Reads Parquet's columns of file contents, such as images, which are too large for memory."""

import functools
import os
from collections.abc import Sequence
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfext import storage
from tfext.common import cache
from tfext.engine.checks import join
from tfext.engine.fields import Example
from tfext.kernels.ranges import UNSKIPPABLE, Framing
from tfext.kernels.reader import StampedFiles
from tfext.sources.listed import strings
from tfext.sources.reading import ReadContext
from tfext.sources.table.cells import TensorColumn, is_list
from tfext.sources.table.links import Links
from tfext.sources.tfrecord import framing
from tfext.storage import parquet

_PARALLEL_COPIES = 8


def is_blob_type(arrow_type: pa.DataType) -> bool:
    """Returns whether a column holds file contents: bytes, or Hugging Face's {bytes, path}."""
    if pa.types.is_struct(arrow_type):
        return {field.name for field in arrow_type} == {"bytes", "path"}
    return pa.types.is_binary(arrow_type) or pa.types.is_large_binary(arrow_type)


def is_blob_list(arrow_type: pa.DataType) -> bool:
    """Returns whether a column holds a list of file contents in each row."""
    return is_list(arrow_type) and is_blob_type(arrow_type.value_type)


class _CachedColumn(NamedTuple):
    """One column, copied to the cache with each value framed as a TFRecord.

    So a read notices by the checksums if the copy is damaged, or is by now of a newer file.
    """

    files: StampedFiles  # One copy for each Parquet file.
    paths: tf.Tensor  # Those of the copies.
    offsets: tf.Tensor  # For each copy in turn: where each value starts, and where the last ends.
    checksums: tf.Tensor  # One for each row.
    links: Sequence[np.ndarray]  # For each copy: the paths that its cells name, each ended by 0.


class BlobColumns:
    """The columns of file contents in the Parquet files of one table.

    Parquet cannot return one value without decoding its whole page. So the files are read in place
    only when the loader asks for runs of neighbouring records. For any other order, the columns
    are first copied to the cache, where each value is a plain range of bytes.

    Attributes:
      keys: The names of the columns.
      list_keys: Those of them that have a list of files in each row.
      num_rows: The number of rows in all the files.
      row_group_bounds: The first row of each row group, and then `num_rows`.
      record_bytes: The mean size of a row, uncompressed.
    """

    def __init__(
        self,
        paths: Sequence[str],
        stats: Sequence[storage.Stat],
        keys: Sequence[str],
        list_keys: Sequence[str],
        root: str | None,
    ) -> None:
        self._links = Links(paths, root)
        self.keys = keys
        self.list_keys = list_keys
        self._files = list(zip(paths, stats))
        bounds_by_file = [parquet.group_bounds(path, stat.stamp) for path, stat in self._files]
        self._first_rows = np.cumsum([0, *(bounds[-1] for bounds in bounds_by_file)])
        self.num_rows = int(self._first_rows[-1])

        shifted = [row + np.array(bounds) for row, bounds in zip(self._first_rows, bounds_by_file)]
        self.row_group_bounds = np.unique(np.concatenate(shifted))
        total_bytes = sum(parquet.unpacked_bytes(path, stat.stamp) for path, stat in self._files)
        self.record_bytes = total_bytes / max(self.num_rows, 1)

    def read(self, records: tf.Tensor, context: ReadContext) -> Example:
        """Returns the values of these records for every column."""
        file_ids = self._find_files(records)
        read_column = self._read_in_place if context.in_runs else self._read_copy
        columns = {key: read_column(key, file_ids, records, context) for key in self.keys}
        return self._finish(columns, file_ids, context)

    def read_all(self) -> dict[str, TensorColumn]:
        """Reads every column into memory."""
        columns = {}
        for key in self.keys:
            by_file = (parquet.values(path, stat.stamp, key, []) for path, stat in self._files)
            columns[key] = tf.constant([value for values in by_file for value in values], tf.string)
        records = tf.range(self.num_rows, dtype=tf.int64)
        context = ReadContext(
            True, name=lambda: join(f"{self._files[0][0]}, row ", records, axes=1)
        )
        return self._finish(columns, self._find_files(records), context)

    def linked_files(self, key: str) -> list[str]:
        """Returns the files that a column's cells name instead of holding them."""
        return [
            self._links.locate(file_id, os.fsdecode(link))
            for file_id, links in enumerate(self._cached_columns[key].links)
            for link in links.tobytes().split(b"\0")[:-1]
        ]

    def _find_files(self, records: tf.Tensor) -> tf.Tensor:
        return tf.searchsorted(self._first_rows[1:], records, side="right", out_type=tf.int64)

    def _finish(
        self, columns: dict[str, tf.Tensor], file_ids: tf.Tensor, context: ReadContext
    ) -> dict[str, TensorColumn]:
        """Unpacks each list of files, which is read as one value, and reads the linked files."""
        features = {parquet.FILES: tf.io.RaggedFeature(tf.string, row_splits_dtype=tf.int64)}
        lists = {
            k: tf.io.parse_example(columns[k], features)[parquet.FILES] for k in self.list_keys
        }
        return {
            key: self._links.follow(cells, file_ids, context)
            for key, cells in (columns | lists).items()
        }

    def _read_in_place(
        self, key: str, file_ids: tf.Tensor, records: tf.Tensor, context: ReadContext
    ) -> tf.Tensor:
        paths = [path for path, _ in self._files]
        stamps = [stat.stamp for _, stat in self._files]
        files = StampedFiles(paths, stamps, [parquet.PACKING + key] * len(paths))
        # Within a Parquet file, a range counts rows and not bytes. It has no header or checksum.
        rows = records - tf.gather(self._first_rows, file_ids)
        unused = tf.zeros_like(records)
        ranges = tf.stack([rows, tf.ones_like(records), unused, unused], axis=1)
        values, errors = files.read(file_ids, ranges, Framing.PLAIN, context.read_options)
        context.require_read(errors, f'its "{key}" ')
        return values

    def _read_copy(
        self, key: str, file_ids: tf.Tensor, records: tf.Tensor, context: ReadContext
    ) -> tf.Tensor:
        files, paths, offsets, checksums, _ = self._cached_columns[key]
        positions = records + file_ids  # Each earlier file has one more offset than rows.
        starts = tf.gather(offsets, positions)
        lengths = tf.gather(offsets, positions + 1) - starts
        headers = tf.zeros_like(records) + framing.HEADER_BYTES
        expected = tf.cast(tf.gather(checksums, records), tf.int64)
        ranges = tf.stack([starts, lengths, headers, expected], axis=1)
        values, errors = files.read(file_ids, ranges, Framing.RECORD, context.read_options)
        context.require(
            errors == "",
            f'its "{key}" is no longer in the cache as it was copied: the table has changed, or '
            "the copy is gone or damaged. Delete ",
            lambda: tf.gather(paths, file_ids),
            f" and open the table again. {UNSKIPPABLE}.",
        )
        return values

    @functools.cached_property
    def _cached_columns(self) -> dict[str, _CachedColumn]:
        return {key: self._cache_column(key) for key in self.keys}

    def _cache_column(self, key: str) -> _CachedColumn:
        copy_file = functools.partial(_copy_to_cache, key)
        paths, indexes = zip(*storage.overlapped(copy_file, self._files, _PARALLEL_COPIES))
        # Another process may replace a copy with an equal one, so only its size is checked.
        stamps = [storage.stat(path).stamp._replace(version=0) for path in paths]
        with tf.init_scope():  # This runs while tracing, and the tensor outlives that graph.
            return _CachedColumn(
                StampedFiles(paths, stamps, [""] * len(paths)),
                strings(paths),
                tf.constant(np.concatenate([index["offsets"] for index in indexes])),
                tf.constant(np.concatenate([index["checks"] for index in indexes])),
                [index["links"] for index in indexes],
            )


def _copy_to_cache(key: str, file: tuple[str, storage.Stat]) -> tuple[str, cache.Arrays]:
    """Returns the path of the copy of one file's column, and its offsets, checksums and links."""
    path, stat = file

    def write(output: IO[bytes], offset: int) -> cache.Arrays:
        links: list[str] = []
        index = framing.write(parquet.values(path, stat.stamp, key, links), output, offset)
        joined = b"".join(os.fsencode(link) + b"\0" for link in links)
        return {**index, "links": np.frombuffer(joined, np.uint8)}

    try:
        return cache.copied(f"column {key}", path, stat, write)
    except (OSError, pa.ArrowException) as error:
        raise ValueError(
            f'{path}: its column "{key}" cannot be copied to the cache ({error}). '
            'shuffle="buffer" reads it in place.'
        ) from None
