"""Reads a table through Arrow, into memory but for its columns of files' bytes."""

import bisect
import dataclasses
import itertools
import json
import os
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfext import storage
from tfext.common import arguments
from tfext.engine import fields
from tfext.sources import hugging_face, shards
from tfext.sources.table import delimited, json_rows
from tfext.sources.table.blobs import Blobs, holds_files
from tfext.sources.table.cells import Column, Part, blaming, leaves
from tfext.storage import parquet

EXTENSIONS = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet")
_PARQUET = re.compile(r"(?i)\.parquet(-\d+-of-\d+)?$")
_NEVER_NUMBERS = ("text", "file_name")


@dataclasses.dataclass(frozen=True)
class Options:
    """What the user has said of the table. See `Table`."""

    columns: Mapping[str, str | None] | None = None
    fill: Any = None
    dialect: delimited.Dialect = dataclasses.field(default_factory=delimited.Dialect)

    def wants(self, key: str) -> bool:
        return self.columns is None or any(
            fields.within(key, name) or fields.within(name, key) for name in self.columns
        )


@dataclasses.dataclass
class Contents:
    name: str  # For errors.
    columns: dict[str, Any]
    paths: Sequence[str] = ()
    features: Any = dataclasses.field(default_factory=dict)  # Hugging Face's.
    blobs: Blobs | None = None

    @property
    def class_names(self) -> list[str]:
        return hugging_face.described(self.features).class_names


def read(rows: Any, path_columns: Collection[str] = (), options: Options | None = None) -> Contents:
    options = options or Options()
    if options.columns is not None:
        options = dataclasses.replace(
            options, columns={**dict.fromkeys(path_columns), **options.columns}
        )
    is_dict = isinstance(rows, Mapping)
    contents = _from_dict(rows, options) if is_dict else _from_files(rows, path_columns, options)
    columns = contents.columns
    for wanted in path_columns:
        name = next(
            (n for n in (wanted, *columns) if n in columns and n.lower() == wanted.lower()), None
        )
        if name is None or columns[name].dtype != tf.string or columns[name].shape.rank != 1:
            raise ValueError(
                f'{contents.name}: it has no column "{wanted}" of paths. Its columns: '
                f"{', '.join(columns)}."
            )
        paths = columns[wanted] = columns.pop(name)
        if tf.reduce_any(tf.strings.regex_full_match(paths, r"\C*\\\C*")):  # From Windows.
            columns[wanted] = tf.strings.regex_replace(paths, r"\\", "/")
    present = [*columns, *(contents.blobs.keys if contents.blobs else ())]
    for name in [
        *(options.columns or ()),
        *(options.fill if isinstance(options.fill, Mapping) else ()),
    ]:
        if not any(fields.within(key, name) for key in present):
            raise ValueError(f'{contents.name}: it has no column "{name}".')
    pa.default_memory_pool().release_unused()
    return contents


def _from_dict(columns: Mapping[str, Any], options: Options) -> Contents:
    tensors = {}
    for key, values in columns.items():
        if not options.wants(arguments.text("each key", key)):
            continue
        if tf.is_tensor(values) or (isinstance(values, np.ndarray) and values.dtype.kind in "biuf"):
            tensors[key] = values if tf.is_tensor(values) else tf.constant(values)
            continue
        with blaming("the table", key):
            values = [os.fspath(v) if isinstance(v, os.PathLike) else v for v in values]
            array = pa.array([v.tolist() if isinstance(v, np.ndarray) else v for v in values])
        part = Part({key: array}, lambda row: f"the table, row {row}", len(array))
        tensors |= _tensors([part], Contents("the table", {}), (), options)
    lengths = {key: value.shape[0] if value.shape.rank else None for key, value in tensors.items()}
    if len(set(lengths.values())) != 1 or None in lengths.values():
        raise ValueError(f"A table needs columns of one length, not {lengths}.")
    return Contents("the table", tensors)


def _from_files(rows: Any, path_columns: Collection[str], options: Options) -> Contents:
    given = arguments.paths("rows", rows)
    paths = shards.expand(given)
    if path_columns and len(set(map(os.path.dirname, paths))) > 1:
        raise ValueError("With files=, a table's files must share a folder.")
    contents = Contents(given[0], {}, paths)

    def parts_of(path: str) -> tuple[list[Part], list[str], storage.Stat]:
        with blaming(path):
            stat = storage.stat(path)
            if _PARQUET.search(path):
                return *_parquet(path, stat.stamp, contents, options), stat
            if path.lower().endswith((".jsonl", ".ndjson", ".json")):
                return list(json_rows.read(path, options.wants)), [], stat
            if not path.lower().endswith((".csv", ".tsv", ".txt")):
                raise ValueError(f"{path}: not a table. Save it as one of {', '.join(EXTENSIONS)}.")
            return (
                [delimited.read(path, options.dialect, [*path_columns, *(options.columns or ())])],
                [],
                stat,
            )

    files, heavy, stats = zip(*storage.overlapped(parts_of, paths))
    keys = [
        {*own, *(key for part in parts for key in part.columns if options.wants(key))}
        for parts, own in zip(files, heavy)
    ]
    for path, own, own_heavy in zip(paths, keys, heavy):
        for key in sorted(
            (own ^ keys[0] if own and keys[0] else set()) | (set(own_heavy) ^ set(heavy[0]))
        ):
            raise ValueError(
                f'Of {paths[0]} and {path}, only one has the column "{key}". Name the shared ones '
                "with columns=."
            )
    if not any(keys):
        raise ValueError(f"{given[0]}: the table is empty, or has none of the columns asked for.")
    contents.blobs = Blobs(paths, stats, heavy[0]) if heavy[0] else None
    contents.columns = _tensors(
        [part for parts in files for part in parts], contents, path_columns, options
    )
    return contents


def _parquet(
    path: str, stamp: storage.Stamp, contents: Contents, options: Options
) -> tuple[list[Part], list[str]]:
    """Its light columns, and the names of the others."""
    file = parquet.opened(path, stamp, whole_columns=True)
    schema = file.schema_arrow
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = described.get("info", {}).get("features", {})
    contents.features = {key: each for key, each in features.items() if options.wants(key)}
    heavy = [
        field.name for field in schema if holds_files(field.type) and options.wants(field.name)
    ]
    table = file.read([name for name in schema.names if name not in heavy and options.wants(name)])
    columns, count = dict(zip(table.column_names, table.columns)), file.metadata.num_rows
    return [Part(columns, lambda row: f"{path}, row {row}", count, keeps_types=True)], heavy


def _tensors(
    parts: list[Part], contents: Contents, path_columns: Collection[str], options: Options
) -> dict[str, Any]:
    """All files are typed together, so that they agree."""
    starts = [0, *itertools.accumulate(part.length for part in parts)]
    fills = dict.fromkeys(hugging_face.described(contents.features).class_keys, -1)
    fills |= options.fill if isinstance(options.fill, Mapping) else {}
    fill = None if isinstance(options.fill, Mapping) else options.fill
    texts = (
        dict.fromkeys([*_NEVER_NUMBERS, *path_columns], "string")
        if parts and parts[0].is_text
        else {}
    )

    def where(row: int) -> str:
        place = bisect.bisect_right(starts, row) - 1
        return parts[place].where(row - starts[place])

    tensors = {}
    for name in filter(options.wants, dict.fromkeys(key for part in parts for key in part.columns)):
        with blaming(contents.name, name):
            pieces = [pa.table({"": p.columns.pop(name, pa.nulls(p.length))}) for p in parts]
            whole = pa.concat_tables(pieces, promote_options="permissive")[0]
            for key, values in leaves(name, whole):
                if options.wants(key):
                    stated = (options.columns or {}).get(key) or texts.get(key)
                    column = Column(key, where, stated, fills.get(key, fill))
                    if all(part.is_text for part in parts):
                        values = column.typed(values, any(p.has_decimal_commas for p in parts))
                    tensors[key] = column.tensor(values, narrows=not parts[0].keeps_types)
    return tensors
