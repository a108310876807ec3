"""Finds a table's columns of images, and reads those that have a list of paths in each row."""

import os

import tensorflow as tf

from tfext import storage
from tfext.engine.checks import Status
from tfext.engine.list_loop import worst_in_each_list
from tfext.kernels import reader
from tfext.sources import chats, file_sizes
from tfext.sources.listed import ABSOLUTE
from tfext.sources.reading import ReadContext
from tfext.sources.table.arrow import LoadedTable
from tfext.sources.table.cells import TensorColumn
from tfext.storage.paths import SECRETS

_TEXT = r"[^\x00]*"  # An image file is not valid UTF-8, or has a zero byte.
_MAX_PATH_BYTES = 4096


class PathLists:
    """A field with any number of files for each record.

    Attributes:
      paths: The full paths or URLs, with a row for each record.
    """

    def __init__(self, paths: tf.RaggedTensor, root: str) -> None:
        flat, prefix = paths.values, os.fsencode(os.path.join(root, ""))
        flat = tf.where(tf.strings.regex_full_match(flat, ABSOLUTE), flat, prefix + flat)
        self.paths = paths.with_values(flat)
        self._are_local = not tf.reduce_any(tf.strings.regex_full_match(flat, r"\w+://\C*"))
        if not self._are_local:
            storage.expect_requests()

    def read(self, records: tf.Tensor, context: ReadContext) -> tf.RaggedTensor:
        """Returns each record's files. One that cannot be read fails its record."""
        paths = tf.gather(self.paths, records)
        contents, errors = reader.read_files(paths.values, self._are_local, context.read_options)
        names = paths.values
        if not self._are_local:
            names = tf.strings.regex_replace(names, SECRETS, r"\1\2")
        ok = tf.equal(errors, "")
        files = Status(ok, tf.where(ok, "", names + " " + errors + "."))
        context.adopt(worst_in_each_list(files, paths.row_splits))
        return paths.with_values(contents)

    def record_bytes(self) -> float:
        """Returns the mean size of one record's files together, from a sample of them."""
        flat = self.paths.values
        if not len(flat):
            return 0
        sample = tf.gather(flat, file_sizes.sample_records(len(flat))).numpy().tolist()
        return file_sizes.FileSample([sample]).record_bytes() * len(flat) / self.paths.shape[0]


def find_image_keys(table: LoadedTable) -> list[str]:
    """Returns the columns that may hold images without being declared.

    Those are `images` and `image` beside a chat, and elsewhere a list in `images` if there is no
    `image`.
    """
    blob_keys = table.blobs.keys if table.blobs else ()
    keys = [*table.columns, *blob_keys]
    if chats.has_chat(keys):
        return [k for k in chats.IMAGE_KEYS if k in blob_keys or _holds_strings(table, k, (1, 2))]
    has_lists = table.blobs is not None and "images" in table.blobs.list_keys
    has_lists = has_lists or _holds_strings(table, "images", (2,))
    return ["images"] if has_lists and "image" not in keys else []


def holds_text(column: TensorColumn) -> bool:
    """Returns whether a column of strings has text, and not the contents of files."""
    return bool(tf.reduce_all(tf.strings.regex_full_match(_flat_values(column), _TEXT)))


def holds_paths(column: TensorColumn, has_chat: bool) -> bool:
    """Returns whether a column of text has paths. Without a chat, one must look like an image's."""
    texts = _flat_values(column)
    if has_chat:
        return bool(tf.reduce_all(tf.strings.length(texts) <= _MAX_PATH_BYTES))
    return bool(tf.reduce_any(tf.strings.regex_full_match(texts, chats.IMAGE_PATH)))


def to_lists(column: TensorColumn) -> tf.RaggedTensor:
    """Returns a column of strings with a list in each row. The empty string is no item."""
    rows = column[:, None] if column.shape.rank == 1 else column
    return tf.ragged.boolean_mask(rows, tf.not_equal(rows, ""))


def _holds_strings(table: LoadedTable, key: str, ranks: tuple[int, ...]) -> bool:
    column = table.columns.get(key)
    return column is not None and column.dtype == tf.string and column.shape.rank in ranks


def _flat_values(column: TensorColumn) -> tf.Tensor:
    return column.flat_values if isinstance(column, tf.RaggedTensor) else column
