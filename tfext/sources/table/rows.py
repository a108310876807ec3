"""Rows of a CSV, TSV, JSON, JSONL or Parquet file, or of a dict of columns."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfext import storage
from tfext.common import arguments
from tfext.engine.checks import join
from tfext.engine.fields import Example
from tfext.sources import hugging_face
from tfext.sources.listed import ABSOLUTE, Listed
from tfext.sources.reading import ReadContext
from tfext.sources.table import arrow
from tfext.sources.table.delimited import Dialect

_TYPES = (None, "string", "bool", "int32", "int64", "float32", "float64")


class Table(Listed):
    """Each column is a field.

    Args:
      rows: A file, a pattern, a folder or a list of them; or a dict of columns.
      files: For each field that is a file's bytes, the column of its paths or URLs, as in
        {"image": "file_name"}. They are relative to the table.
      columns: The only ones to read: a list, or a dict with the type of each, such as "string",
        "int64" or "float64", or None to infer it.
      header: Of a CSV or TSV: its line number, or True for the first row. For a file without one,
        the columns' names, or False for those in `columns`, or else f0, f1 and so on.
      delimiter: By default the one of tab, semicolon, comma and | that cuts the rows evenly.
      quoting: Whether quotes enclose cells. By default they do in a CSV, and in a TSV if every
        quote in it is where a program would have put it.
      fill: For empty cells, and words among numbers: one value, or a dict of them by column.
    """

    never_throws = True

    def __init__(
        self,
        rows: Any,
        *,
        files: Mapping[str, str] | None = None,
        columns: Sequence[str] | Mapping[str, str | None] | None = None,
        header: bool | int | Sequence[str] | None = None,
        delimiter: str | None = None,
        quoting: bool | None = None,
        fill: Any = None,
    ) -> None:
        if not isinstance(files or {}, Mapping):
            example = '{"image": "file_name"}'
            raise TypeError(
                f"files must map fields to columns, as in {example}: {arguments.short_repr(files)}."
            )
        named = {key: arguments.text("each of files", name) for key, name in (files or {}).items()}
        types = None if columns is None else _types(columns)
        dialect = Dialect(list(types) if header is False and types else header, delimiter, quoting)
        table = arrow.read(rows, set(named.values()), arrow.Options(types, fill, dialect))
        root = os.path.dirname(table.paths[0]) if table.paths else ""
        paths = {key: _spelled(table.columns[name], root) for key, name in named.items()}
        self._name, self._blobs = table.name, table.blobs
        self.roles, self.class_names, facts, _ = hugging_face.described(table.features)
        super().__init__(table.columns, paths, root, encoded_images=None, **facts)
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

    def read(self, records: tf.Tensor, context: ReadContext) -> Example:
        blobs = self._blobs.read(records, context) if self._blobs else {}
        return super().read(records, context) | blobs


def _types(columns: Any) -> dict[str, str | None]:
    if not isinstance(columns, Mapping | list | tuple):
        raise TypeError(f"columns must be a list or a dict, not {arguments.short_repr(columns)}.")
    stated = columns if isinstance(columns, Mapping) else dict.fromkeys(columns)
    return {
        arguments.text("each of columns", name): arguments.one_of(
            f"the type of {name}", kind, _TYPES
        )
        for name, kind in stated.items()
    }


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
