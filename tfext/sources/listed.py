"""Records that are listed in memory, each with its values and the paths of its files."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfext.common import storage
from tfext.engine.checks import Checks
from tfext.engine.fields import Example
from tfext.kernels import reader
from tfext.sources.source import Source


class Listed(Source):
    """Args:
    columns: By key, a tensor with a row for each record.
    files: By key, each record's file, whose bytes become the field. An empty path gives none.
    """

    def __init__(self, columns: Mapping[str, Any], files: Mapping[str, Sequence[str]]) -> None:
        self.columns_at_hand = dict(columns)
        self._paths = {key: strings(paths) for key, paths in files.items()}
        self._is_remote = any(any(map(storage.is_remote, paths)) for paths in files.values())

    def __len__(self) -> int:
        return next(iter((self._paths | dict(self.columns_at_hand)).values())).shape[0]

    def name(self, records: tf.Tensor) -> tf.Tensor:
        first = next(iter(self._paths.values()), None)
        return super().name(records) if first is None else tf.gather(first, records)

    def read(self, records: tf.Tensor, context: Checks) -> Example:
        rows = {key: tf.gather(column, records) for key, column in self.columns_at_hand.items()}
        for place, (key, every_path) in enumerate(self._paths.items()):
            paths = tf.gather(every_path, records)
            rows[key], notes = reader.whole_files(paths, context.native and not self._is_remote)
            context.require(notes == "", *[paths, " "] * (place > 0), notes, ".")
        return rows


def strings(texts: Sequence[str]) -> tf.Tensor:
    return tf.constant(list(map(os.fsencode, texts)), tf.string)
