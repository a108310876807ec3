"""Rows of a CSV, TSV, JSONL or Parquet file, or of a dict of columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfext.common import arguments
from tfext.engine.checks import Checks, join
from tfext.engine.fields import Example
from tfext.kernels.reader import Reader
from tfext.sources import tables
from tfext.sources.listed import Listed


class Table(Listed):
    """Each column is a field.

    Args:
      rows: A file, a pattern, a folder or a list of them; or a dict of columns.
      files: For each field that is a file's bytes, the column of its paths, as in
        {"image": "file_name"}. They are relative to the table.
    """

    never_throws = True

    def __init__(self, rows: Any, *, files: Mapping[str, str] | None = None) -> None:
        if not isinstance(files or {}, Mapping):
            example = '{"image": "file_name"}'
            raise TypeError(
                f"files must map fields to columns, as in {example}: {arguments.shown(files)}."
            )
        named = {key: arguments.text("each of files", name) for key, name in (files or {}).items()}
        table = tables.read(rows, set(named.values()))
        paths = {key: table.columns[name] for key, name in named.items()}
        super().__init__(table.columns, paths, table.root)
        self._name, self.class_names = table.name, table.class_names
        self._blobs = {key: _Blobs(parts) for key, parts in table.blobs.items()}
        if not (paths or self._blobs):
            self.record_bytes = 64 * len(table.columns)

    def __len__(self) -> int:
        return len(next(iter(self._blobs.values())).files) if self._blobs else super().__len__()

    def __repr__(self) -> str:
        return f"<tfext.Table {self._name}>"

    def name(self, records: tf.Tensor) -> tf.Tensor:
        rows = join(f"{self._name}, record ", records, axes=1)
        return rows + ", " + super().name(records) if self._paths else rows

    def read(self, records: tf.Tensor, context: Checks) -> Example:
        rows = super().read(records, context)
        for key, blobs in self._blobs.items():
            files, stretches = tf.gather(blobs.files, records), tf.gather(blobs.stretches, records)
            rows[key], notes = blobs.reader.stretches(files, stretches, context.native)
            context.require(notes == "", f'its cached "{key}" ', notes, ".")
        return rows


class _Blobs:
    def __init__(self, parts: list[tuple[str, np.ndarray]]) -> None:
        self.reader = Reader([path for path, _ in parts])
        counts = [len(bounds) - 1 for _, bounds in parts]
        self.files = tf.constant(np.repeat(np.arange(len(parts), dtype=np.int32), counts))
        self.stretches = tf.concat([np.stack([b[:-1], np.diff(b)], axis=1) for _, b in parts], 0)
