"""Reads the files that a Parquet table's {bytes, path} cells name instead of holding them.

They are read each time that their row is, and never copied to the cache. So a file that has changed
is read as it is now, and one that is missing fails only its own row.
"""

from collections.abc import Sequence

import tensorflow as tf

from tfext import storage
from tfext.engine.checks import Status
from tfext.engine.list_loop import worst_in_each_list
from tfext.kernels import reader
from tfext.sources.listed import ABSOLUTE, strings
from tfext.sources.reading import ReadContext
from tfext.sources.table.cells import TensorColumn
from tfext.storage.parquet import LINK
from tfext.storage.paths import SECRETS

_URL = r"\w+://\C*"


class Links:
    """Finds and reads the files that the cells of one table name.

    Args:
      paths: The table's Parquet files. A relative path starts at the folder of the one it is in.
      root: The folder from which relative paths start instead, or None.
    """

    def __init__(self, paths: Sequence[str], root: str | None) -> None:
        self._folders = [
            storage.beside(path, "") if root is None else storage.join(root, "") for path in paths
        ]

    def locate(self, file_id: int, link: str) -> str:
        """Returns the path of the file that a cell in one of the Parquet files names."""
        return storage.join(self._folders[file_id], link)

    def follow(
        self, cells: TensorColumn, file_ids: tf.Tensor, context: ReadContext
    ) -> TensorColumn:
        """Returns the cells of some records, with each link replaced by its file's content."""
        if not isinstance(cells, tf.RaggedTensor):
            contents, status = self._follow(cells, file_ids, context)
            context.adopt(status)
            return contents
        file_ids = tf.repeat(file_ids, cells.row_lengths())
        contents, status = self._follow(cells.values, file_ids, context)
        context.adopt(worst_in_each_list(status, cells.row_splits))
        return cells.with_values(contents)

    def _follow(
        self, values: tf.Tensor, file_ids: tf.Tensor, context: ReadContext
    ) -> tuple[tf.Tensor, Status]:
        is_link = tf.equal(tf.strings.substr(values, 0, len(LINK)), LINK)
        no_errors = tf.fill(tf.shape(values), "")

        def read() -> tuple[tf.Tensor, tf.Tensor]:
            at = tf.where(is_link)
            links = tf.strings.substr(tf.gather_nd(values, at), len(LINK), -1)
            contents, errors = self._read(links, tf.gather_nd(file_ids, at), context)
            update = tf.tensor_scatter_nd_update
            return update(values, at, contents), update(no_errors, at, errors)

        contents, errors = tf.cond(tf.reduce_any(is_link), read, lambda: (values, no_errors))
        return contents, Status(tf.equal(errors, ""), errors)

    def _read(
        self, links: tf.Tensor, file_ids: tf.Tensor, context: ReadContext
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns each file's content, and its error or "". The paths are those of `locate`."""
        parts = [_split_query(folder) for folder in self._folders]
        bases, queries = (tf.gather(strings(column), file_ids) for column in zip(*parts))
        is_remote = tf.strings.regex_full_match(bases, _URL)
        if web_folder := next(filter(storage.is_web, self._folders), None):
            is_on_web = tf.strings.regex_full_match(bases, r"https?://\C*")
            links = tf.where(is_on_web, escape_relative_paths(links, web_folder), links)
        stands_alone = tf.strings.regex_full_match(links, ABSOLUTE) & ~is_remote
        addresses = tf.where(stands_alone, links, bases + links + queries)

        # A data file must not make tfext send a request elsewhere.
        is_url = tf.strings.regex_full_match(links, _URL)
        addresses = tf.where(is_url, "", addresses)
        are_local = not any(map(storage.is_url, self._folders))
        contents, errors = reader.read_files(addresses, are_local, context.read_options)
        names = tf.strings.regex_replace(addresses, SECRETS, r"\1\2")
        errors = tf.where(tf.equal(errors, ""), "", names + " " + errors + ".")
        refusal = "a cell holds a URL. Only a column named in files= is fetched."
        return contents, tf.where(is_url, refusal, errors)


def escape_relative_paths(paths: TensorColumn, folder: str) -> TensorColumn:
    """For a folder on a web server, escapes the characters that have a meaning in a URL."""
    escaped = paths
    for character in "%?#":  # "%" goes first, because the other two are escaped with it.
        replacement = storage.spelled(folder, character)
        if replacement != character:
            escaped = tf.strings.regex_replace(escaped, f"[{character}]", replacement)
    if escaped is paths:
        return paths
    return tf.where(tf.strings.regex_full_match(paths, ABSOLUTE), paths, escaped)


def _split_query(folder: str) -> tuple[str, str]:
    """Returns what goes before a name in this folder, and what goes after it."""
    address = storage.address(folder)
    base, mark, query = address.partition("?") if storage.is_web(folder) else (address, "", "")
    return base, mark + query
