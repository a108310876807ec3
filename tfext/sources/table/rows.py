"""Rows of a CSV, TSV, JSONL or Parquet file, or of a dict of columns."""

import os
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfext import storage
from tfext.common import arguments
from tfext.engine.checks import join
from tfext.engine.fields import Example
from tfext.sources.listed import ABSOLUTE, Listed
from tfext.sources.reading import Reading
from tfext.sources.table import arrow


class Table(Listed):
    """Each column is a field.

    Args:
      rows: A file, a pattern, a folder or a list of them; or a dict of columns.
      files: For each field that is a file's bytes, the column of its paths or URLs, as in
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
        table = arrow.read(rows, set(named.values()))
        root = os.path.dirname(table.paths[0]) if table.paths else ""
        paths = {key: _spelled(table.columns[name], root) for key, name in named.items()}
        self._name, self.class_names, self._blobs = table.name, table.class_names, table.blobs
        super().__init__(table.columns, paths, root, pictures=None)
        if self._blobs:
            self.facts = self.facts.replace(**self._blobs.facts)
        elif not paths:
            self.facts = self.facts.replace(record_bytes=64 * len(table.columns))

    def __len__(self) -> int:
        return self._blobs.count if self._blobs else super().__len__()

    def __repr__(self) -> str:
        return f"<tfext.Table {self._name}>"

    def name(self, records: tf.Tensor) -> tf.Tensor:
        rows = join(f"{self._name}, record ", records, axes=1)
        return rows + ", " + super().name(records) if self._paths else rows

    def read(self, records: tf.Tensor, context: Reading) -> Example:
        blobs = self._blobs.read(records, context) if self._blobs else {}
        return super().read(records, context) | blobs


def _spelled(paths: tf.Tensor, root: str) -> tf.Tensor:
    """In a web address, some characters of a file's name would mean something else."""
    spelled = paths
    for character in (each for each in "%?#" if storage.spelled(root, each) != each):
        spelled = tf.strings.regex_replace(
            spelled, f"[{character}]", storage.spelled(root, character)
        )
    return (
        paths
        if spelled is paths
        else tf.where(tf.strings.regex_full_match(paths, ABSOLUTE), paths, spelled)
    )
