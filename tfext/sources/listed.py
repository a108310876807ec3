"""Records that are listed in memory, each with its values and the paths of its files."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import tensorflow as tf

from tfext.common import storage
from tfext.engine.checks import Checks
from tfext.engine.fields import Example
from tfext.kernels import reader
from tfext.sources.source import Source

_ABSOLUTE = r"|/\C*|\w+://\C*"  # Or empty.


class Listed(Source):
    """A base for sources of single files.

    Args:
      columns: By key, a tensor with a row for each record.
      files: By key, each record's file, whose bytes become the field. An empty path gives none.
      root: Where relative paths start.
    """

    def __init__(
        self, columns: Mapping[str, Any], files: Mapping[str, Any], root: str = ""
    ) -> None:
        self.columns_at_hand = {key: value for key, value in columns.items() if key not in files}
        self._paths = {
            key: paths if tf.is_tensor(paths) else strings(paths) for key, paths in files.items()
        }
        self._prefix = os.fsencode(os.path.join(root, ""))
        remote = (tf.strings.regex_full_match(p, r"\w+://\C*") for p in self._paths.values())
        self._is_remote = storage.is_remote(root) or any(map(tf.reduce_any, remote))

    def __len__(self) -> int:
        return next(iter((self._paths | dict(self.columns_at_hand)).values())).shape[0]

    def paths(self, key: str, records: tf.Tensor) -> tf.Tensor:
        paths = tf.gather(self._paths[key], records)
        if not self._prefix:
            return paths
        return tf.where(tf.strings.regex_full_match(paths, _ABSOLUTE), paths, self._prefix + paths)

    def name(self, records: tf.Tensor) -> tf.Tensor:
        if not self._paths:
            return super().name(records)
        paths = self.paths(next(iter(self._paths)), records)
        return tf.where(paths == "", super().name(records), paths)

    def read(self, records: tf.Tensor, context: Checks) -> Example:
        rows = {key: tf.gather(column, records) for key, column in self.columns_at_hand.items()}
        for place, key in enumerate(self._paths):
            paths = self.paths(key, records)
            rows[key], notes = reader.whole_files(paths, context.native and not self._is_remote)
            context.require(notes == "", *[paths, " "] * (place > 0), notes, ".")
        return rows


def strings(texts: Iterable[str | bytes]) -> tf.Tensor:
    return tf.constant(list(map(os.fsencode, texts)), tf.string)
