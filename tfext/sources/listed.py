"""`Listed`, the base of sources that keep a table of each record's values and file paths."""

# The functions below the class read its private table.
# ruff: noqa: SLF001

import copy
import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfext import storage
from tfext.engine.fields import Example
from tfext.kernels import reader
from tfext.sources import file_sizes
from tfext.sources.facts import DEFAULT_RECORD_BYTES, Facts
from tfext.sources.reading import ReadContext
from tfext.sources.source import Source
from tfext.storage.paths import SECRETS

_URL = r"\w+://\C*"
# Matches the paths that take no root in front: the empty one, absolute ones and URLs.
ABSOLUTE = rf"|/\C*|{_URL}"


class Listed(Source):
    """A base for sources whose records are listed in memory, each with files of its own.

    `read` gives each record's columns and the bytes of its files. A record is named by its first
    file. `facts.record_bytes` comes from a sample of the files, when it is first needed.

    Args:
      columns: The fields that are in memory, each a tensor with a row for every record.
      files: The fields that are files, each with a path for every record. The empty path gives
        empty bytes.
      root: The folder that relative paths start from.
      **facts: Values for fields of the source's `Facts`.
    """

    _unread_key: str | None = None  # See `leave_unread`.

    def __init__(
        self,
        columns: Mapping[str, tf.Tensor | tf.RaggedTensor],
        files: Mapping[str, tf.Tensor | Iterable[str]],
        root: str = "",
        **facts: Any,
    ) -> None:
        self._columns = {key: column for key, column in columns.items() if key not in files}
        self._paths = {key: _path_tensor(paths) for key, paths in files.items()}
        self._prefix = os.fsencode(os.path.join(root, ""))
        self._are_local = not storage.is_url(root) and not any(map(_has_url, self._paths.values()))
        if not self._are_local:
            storage.expect_requests()
        self.facts = Facts(columns=self._columns, encoded_images={}, paths=self._paths_of)
        if self._paths:
            # Stored step numbers depend on the block shuffle's order, so that must not follow the
            # sizes that happen to be sampled.
            self.facts = self.facts.replace(
                record_bytes=self._sample_files().record_bytes,
                block_record_bytes=DEFAULT_RECORD_BYTES,
            )
        self.facts = self.facts.replace(**facts)

    def __len__(self) -> int:
        any_field = next(iter((self._paths | self._columns).values()))
        return any_field.shape[0]

    def paths(self, key: str, records: tf.Tensor) -> tf.Tensor:
        """Returns the paths of one field's files, for messages: without any URL's secrets."""
        paths = self._addresses(key, records)
        return paths if self._are_local else tf.strings.regex_replace(paths, SECRETS, r"\1\2")

    def name(self, records: tf.Tensor) -> tf.Tensor:
        if not self._paths:
            return super().name(records)
        paths = self.paths(next(iter(self._paths)), records)
        return tf.where(paths == "", super().name(records), paths)

    def read(self, records: tf.Tensor, context: ReadContext) -> Example:
        rows = {key: tf.gather(column, records) for key, column in self._columns.items()}
        keys = [key for key in self._paths if key != self._unread_key]
        if not keys:
            return rows
        addresses = tf.stack([self._addresses(key, records) for key in keys])
        contents, errors = reader.read_files(addresses, self._are_local, context.read_options)
        for key, key_errors in zip(keys, tf.unstack(errors)):
            if key == next(iter(self._paths)):  # The record's name is this file's path.
                context.require_read(key_errors)
            else:
                context.require_read(key_errors, self.paths(key, records), " ")
        return rows | dict(zip(keys, tf.unstack(contents)))

    def _paths_of(self, key: str, records: tf.Tensor) -> tf.Tensor | None:
        return self._addresses(key, records) if key in self._paths else None

    def _addresses(self, key: str, records: tf.Tensor) -> tf.Tensor:
        """Returns the full paths, with any secrets that a request needs."""
        return self._with_root(tf.gather(self._paths[key], records))

    def _with_root(self, paths: tf.Tensor) -> tf.Tensor:
        if not self._prefix:
            return paths
        return tf.where(tf.strings.regex_full_match(paths, ABSOLUTE), paths, self._prefix + paths)

    def _sample_files(self) -> file_sizes.FileSample:
        samples = []
        for key, paths in self._paths.items():
            records = file_sizes.sample_records(len(paths))
            samples.append(self._addresses(key, records).numpy().tolist())
        return file_sizes.FileSample(samples)


def leave_unread(source: Listed, key: str) -> Listed:
    """Returns a copy whose `read` leaves out one field's files, for a wrapper that opens them.

    The files still name the records, and `facts.paths` still gives their paths.
    """
    partial = copy.copy(source)
    partial._unread_key = key
    return partial


def table_layout(source: Listed) -> Hashable | None:
    """Returns a value that is equal for sources whose tables `concatenate` can join.

    It is None for a source without files, whose records are named by their numbers.
    """
    if not source._paths:
        return None
    columns = frozenset(
        (key, type(column), column.dtype, tuple(column.shape[1:]))
        for key, column in source._columns.items()
    )
    return columns, tuple(source._paths)


def concatenate(sources: Sequence[Listed]) -> Listed:
    """Returns a copy of the first source that lists the records of all of them, in order.

    They must have the same `table_layout`. Only the table is joined, so this is right only for a
    class that keeps nothing else about each record.
    """
    joined = copy.copy(sources[0])
    joined._columns = {
        key: tf.concat([source._columns[key] for source in sources], axis=0)
        for key in joined._columns
    }
    joined._paths = {
        key: tf.concat([source._with_root(source._paths[key]) for source in sources], axis=0)
        for key in joined._paths
    }
    joined._prefix = b""
    joined._are_local = all(source._are_local for source in sources)
    joined.facts = joined.facts.replace(columns=joined._columns, paths=joined._paths_of)
    return joined


def strings(texts: Iterable[str | bytes]) -> tf.Tensor:
    """Returns a vector of strings, encoded as the file system encodes names."""
    return tf.constant(list(map(os.fsencode, texts)), tf.string)


def _path_tensor(paths: tf.Tensor | Iterable[str]) -> tf.Tensor:
    return paths if tf.is_tensor(paths) else strings(map(storage.address, paths))


def _has_url(paths: tf.Tensor) -> bool:
    return bool(tf.reduce_any(tf.strings.regex_full_match(paths, _URL)))
