"""Parses a field that holds .npy or JSON files into tensors.

A graph has no parser for either format. So each file is transcoded to a `tf.train.Example`, and
parsed like a TFRecord, with a schema that the source has inferred from a few of the files.
"""

import tokenize
from collections.abc import Mapping
from typing import IO

import numpy as np

from tfext.engine.fields import Example
from tfext.kernels import transcoding
from tfext.kernels.library import kernels
from tfext.sources.reading import ReadContext
from tfext.sources.tfrecord.columns import Columns
from tfext.sources.tfrecord.schema import Schema


class TranscodedField:
    """A source calls `parse` in its `read`, and `finish` in its `example`.

    A .npy file is replaced by its array, and nothing in it is ever unpickled. A JSON file stays as
    bytes, beside a field for each column. A record that does not fit the columns fails.

    Args:
      key: The field that holds the files' bytes.
      columns: The schema of each field to produce. With none, nothing is parsed.
      is_npy: Whether they are .npy files, and not JSON.
      advice: A sentence to end the message of a record that fails.
    """

    def __init__(
        self,
        key: str,
        columns: Mapping[str, transcoding.ColumnSchema],
        is_npy: bool,
        advice: str = "",
    ) -> None:
        self.columns = dict(columns)
        self._key = key
        self._is_npy = is_npy
        self._message_end = f". {advice}".rstrip()
        self._parser = Columns(Schema({"columns": self.columns}), {}, None) if columns else None

    def parse(self, rows: Example, context: ReadContext) -> Example:
        """Returns a chunk of records with the parsed fields."""
        if self._parser is None:
            return rows
        rows = dict(rows)
        files = rows.pop(self._key) if self._is_npy else rows[self._key]
        array_key = self._key if self._is_npy else ""
        examples, errors = transcoding.transcode(
            files, array_key, self.columns, kernels(context.native)
        )
        context.require(errors == "", f'its "{self._key}" ', errors, self._message_end)
        return rows | self._parser.parse(examples, context)

    def finish(self, row: Example) -> Example:
        """Gives one record's arrays their types and shapes."""
        return self._parser.finish(row) if self._parser else row


def read_npy_header(file: IO[bytes]) -> tuple[np.dtype, tuple[int, ...]] | None:
    """Returns an array's type and shape, or None for a bad file, which reading it will name."""
    try:
        if np.lib.format.read_magic(file) == (1, 0):
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        else:
            shape, _, dtype = np.lib.format.read_array_header_2_0(file)
    except (SyntaxError, TypeError, ValueError, tokenize.TokenError):
        return None
    return dtype, shape
