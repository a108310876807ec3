"""Records that are listed in memory, each with its values and the paths of its files."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import tensorflow as tf

from tfext import storage
from tfext.engine.fields import Example
from tfext.kernels import reader
from tfext.sources.facts import Facts
from tfext.sources.reading import ReadContext
from tfext.sources.source import Source
from tfext.storage.paths import SECRETS

_URL = r"\w+://\C*"
ABSOLUTE = rf"|/\C*|{_URL}"  # Or empty.


class Listed(Source):
    """A base for sources of single files.

    Args:
      columns: By key, a tensor with a row for each record.
      files: By key, each record's file, whose bytes become the field. An empty path gives none.
      root: Where relative paths start.
      facts: For its `Facts`.
    """

    def __init__(
        self, columns: Mapping[str, Any], files: Mapping[str, Any], root: str = "", **facts: Any
    ) -> None:
        self._columns = {key: value for key, value in columns.items() if key not in files}
        self._paths = {
            key: paths if tf.is_tensor(paths) else strings(map(storage.address, paths))
            for key, paths in files.items()
        }
        self._prefix = os.fsencode(os.path.join(root, ""))
        urls = (tf.strings.regex_full_match(paths, _URL) for paths in self._paths.values())
        self._are_local = not (storage.is_url(root) or any(map(tf.reduce_any, urls)))
        self.facts = Facts(columns=self._columns, encoded_images={}, paths=self._files_of).replace(
            **facts
        )

    def __len__(self) -> int:
        return next(iter((self._paths | self._columns).values())).shape[0]

    def paths(self, key: str, records: tf.Tensor) -> tf.Tensor:
        # To be shown, and so without any URL's secrets.
        paths = self._addresses(key, records)
        return paths if self._are_local else tf.strings.regex_replace(paths, SECRETS, r"\1\2")

    def name(self, records: tf.Tensor) -> tf.Tensor:
        if not self._paths:
            return super().name(records)
        paths = self.paths(next(iter(self._paths)), records)
        return tf.where(paths == "", super().name(records), paths)

    def read(self, records: tf.Tensor, context: ReadContext) -> Example:
        rows = {key: tf.gather(column, records) for key, column in self._columns.items()}
        if self._paths:
            paths = tf.stack([self._addresses(key, records) for key in self._paths])
            contents, notes = reader.read_files(paths, self._are_local, context.read_options)
            for place, (key, note) in enumerate(zip(self._paths, tf.unstack(notes))):
                context.require_read(
                    note, *[lambda key=key: self.paths(key, records), " "] * (place > 0)
                )
            rows |= zip(self._paths, tf.unstack(contents))
        return rows

    def _files_of(self, key: str, records: tf.Tensor) -> tf.Tensor | None:
        return self._addresses(key, records) if key in self._paths else None

    def _addresses(self, key: str, records: tf.Tensor) -> tf.Tensor:
        paths = tf.gather(self._paths[key], records)
        if not self._prefix:
            return paths
        return tf.where(tf.strings.regex_full_match(paths, ABSOLUTE), paths, self._prefix + paths)


def strings(texts: Iterable[str | bytes]) -> tf.Tensor:
    return tf.constant(list(map(os.fsencode, texts)), tf.string)
