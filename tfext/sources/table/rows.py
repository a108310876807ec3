"""`Table`, the source for CSV, TSV, JSON, JSONL and Parquet files, and for a dict of columns."""

import os
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from tfext import storage
from tfext.common import arguments
from tfext.engine.checks import Checks, join
from tfext.engine.fields import Example
from tfext.engine.roles import ImageList
from tfext.sources import chats, file_sizes, image_formats
from tfext.sources.array_files import ArrayFiles
from tfext.sources.facts import DEFAULT_RECORD_BYTES
from tfext.sources.listed import Listed
from tfext.sources.reading import ReadContext
from tfext.sources.table import arrow, links, path_lists
from tfext.sources.table.cells import FillValue, TensorColumn
from tfext.sources.table.delimited import Dialect

_COLUMN_TYPES = (None, "string", "bool", "int32", "int64", "float32", "float64")
_ESTIMATED_CELL_BYTES = 64


class Table(Listed):
    """Reads a CSV, TSV, JSON, JSONL or Parquet table, or a dict of columns.

    Each row is a record, and each column is a field. A nested column gets a key such as
    `objects/bbox`.

    Example:
      >>> import tfext
      >>> table = tfext.Table("samples/photos.csv", files={"image": "path"})
      >>> len(table), sorted(next(iter(tfext.load(table))))
      (120, ['caption', 'image', 'label', 'path'])

    Args:
      rows: A file, a pattern, a folder or a list of them; or a dict of columns of equal length.
      files: The fields to read from files, each with the column that holds the paths or URLs, as in
        {"image": "path"}. Relative paths start at the table's folder. A column of .npy files gives
        their arrays. A column with a list of paths gives a vector of files. By default the images
        of chats are read, as described below; `{}` reads no files.
      root: The folder from which relative paths start. The default is the table's folder.
      columns: The columns to read. The default is all of them. Pass a list of names, or a dict from
        names to types: "string", "bool", "int32", "int64", "float32", "float64", or None to infer
        the type.
      header: The line number of a CSV's or TSV's header, or True for the first row. For a file
        without a header, pass the columns' names. False takes the names from `columns`, or else
        uses f0, f1 and so on. By default the header is detected, even below a title.
      delimiter: The character between cells. The default is whichever of tab, semicolon, comma and
        | splits the first rows most evenly.
      quoting: Whether quotes enclose cells, or are part of the text. By default they enclose cells
        in a CSV. In a TSV they do so only if every quote is where a program would have put it.
      fill: The value for empty cells, and for words in a column of numbers. Pass one value, or a
        dict of values by column.

    **Types in CSV and TSV files.** Whole numbers become int64. Other numbers become float32 if that
    loses no digit, and otherwise float64. A column with leading zeros stays text. Empty rows are
    ignored. An empty cell becomes "", NaN or an empty list, and `N/A` among numbers counts as
    empty.

    **Types of JSON and Python values.** These rules lose no digit. They also apply to Python
    sequences, and to the JSON files in a `Tar`.

    - Integers become int64, even with booleans among them, or uint64 if only that holds them.
    - Floats become float64, even with integers among them. A table sees all its values, so it uses
      float32 if that loses no digit.
    - An array, and a Hugging Face feature of float32, keeps its own type.
    - A dict, or a list of dicts, gives a field for each key.
    - None, or a missing key, becomes "", NaN or an empty list. Among integers it is an error,
      unless you pass `fill`.

    **Ambiguous files.** If a file can be read in two ways, tfext raises an error that names the
    line and the argument to pass:

    - `header`, if the first row may be data, or the last row may be totals.
    - `delimiter`, if the rows have different widths.
    - `quoting`, if a quote is never closed.
    - `fill`, for an empty cell among integers, or a word among numbers.
    - `columns`, for a number such as 1.200 in a file with semicolons, or a column that cannot be a
      tensor.

    **Lists of images.** A column `images` with a list of paths, files or `{bytes, path}` in each
    row becomes a vector of encoded files with the role `tfext.roles.ImageList()`. A null or missing
    value is an empty list. You need `files` only if the table also has `image` and is not a chat,
    or if no path is a URL or has the extension of an image.

    **Chats.** Beside a column `messages` or `conversations`, both `images` and `image` are read.
    `image` is one file if each row has one, and a video clip if each row has a list of several.
    Otherwise it is a list of images too. Plain turns become fields such as `messages/role` and
    `messages/content`. If the table's turns differ in their keys, or any has a null or a nested
    value, such as a list of typed parts, each row's turns are one JSON string instead, without the
    keys that are null. `tools` and `functions` become JSON too, and an `id` that mixes numbers and
    strings becomes text. Some files of the table may lack the images, `system` or `tools`.

    **Hugging Face files.** Their metadata says which columns are images, and names the classes. It
    is an error if the shards have different classes. A `{bytes, path}` without bytes is read from
    its path each time, and a missing file fails only its row.

    **Memory and disk.** The columns are held in memory, except for Parquet's columns of bytes and
    Hugging Face's `{bytes, path}` columns. Parquet cannot read one value without its whole page, so
    tfext copies those columns to its cache once, which takes as much disk space as they do. With
    `shuffle="buffer"`, they are read in place instead. Each read of the copy verifies a checksum,
    so you get an error if the copy has since been rebuilt from a newer file.
    """

    never_throws = True

    def __init__(
        self,
        rows: arrow.TableInput,
        *,
        files: Mapping[str, str] | None = None,
        root: str | os.PathLike[str] | None = None,
        columns: Sequence[str] | Mapping[str, str | None] | None = None,
        header: bool | int | Sequence[str] | None = None,
        delimiter: str | None = None,
        quoting: bool | None = None,
        fill: FillValue | Mapping[str, FillValue] | None = None,
    ) -> None:
        path_columns = _check_files(files or {})
        column_types = None if columns is None else _check_columns(columns)
        if header is False and column_types:
            header = list(column_types)
        dialect = Dialect(header, delimiter, quoting)
        root = None if root is None else arguments.path("root", root)
        options = arrow.TableOptions(
            column_types,
            _check_fill(fill),
            dialect,
            allows_path_lists=True,
            root=root,
        )
        table = arrow.read(rows, set(path_columns.values()), options)
        if files is None:
            path_columns = _adopt_images(table)
        self._set_table(table, path_columns)

    def _set_table(self, table: arrow.LoadedTable, path_columns: Mapping[str, str]) -> None:
        """Makes the records from a table that has been read. `path_columns` is `files`."""
        # `Videos` makes a table of its own from these two.
        self._table = table
        self._path_columns = path_columns
        self._table_name = table.name
        self._blobs = table.blobs
        self.class_names = table.features.class_names
        paths = {
            key: links.escape_relative_paths(table.columns[column], table.folder)
            for key, column in path_columns.items()
        }
        self._lists = {
            key: path_lists.PathLists(path_lists.to_lists(paths.pop(key)), table.folder)
            for key in list(paths)
            if paths[key].shape.rank == 2
        }
        self.roles = {**table.features.roles, **table.list_roles}
        if "images" in self._lists:
            self.roles["images"] = ImageList()
        super().__init__(
            {key: column for key, column in table.columns.items() if key not in self._lists},
            paths,
            table.folder,
            encoded_images=None,
            supervised_keys=table.features.supervised_keys,
            labels=table.features.label_keys,
        )
        arrays = map(self._open_arrays, paths)
        self._arrays = [field for field in arrays if field is not None]
        if self._blobs:
            self.facts = self.facts.replace(
                runs=self._blobs.row_group_bounds,
                record_bytes=self._blobs.record_bytes,
                files=table.paths,
            )
        elif self._lists:
            self.facts = self.facts.replace(
                record_bytes=self._list_bytes, block_record_bytes=DEFAULT_RECORD_BYTES
            )
        elif not paths:
            self.facts = self.facts.replace(record_bytes=_ESTIMATED_CELL_BYTES * len(table.columns))

    def __len__(self) -> int:
        if self._blobs:
            return self._blobs.num_rows
        return next(iter(self._table.columns.values())).shape[0]

    def __repr__(self) -> str:
        return f"<tfext.Table {self._table_name}>"

    def name(self, records: tf.Tensor) -> tf.Tensor:
        names = join(f"{self._table_name}, record ", records, axes=1)
        if self._paths:
            return names + ", " + super().name(records)
        return names

    def read(self, records: tf.Tensor, context: ReadContext) -> Example:
        blobs = self._blobs.read(records, context) if self._blobs else {}
        rows = super().read(records, context) | blobs
        rows |= {key: lists.read(records, context) for key, lists in self._lists.items()}
        for field in self._arrays:
            rows = field.parse(rows, context)
        return rows

    def example(self, row: Example, context: Checks) -> Example:
        for field in self._arrays:
            row = field.finish(row)
        return row

    def _paths_of(self, key: str, records: tf.Tensor) -> TensorColumn | None:
        if key in self._lists:
            return tf.gather(self._lists[key].paths, records)
        return super()._paths_of(key, records)

    def _linked_files(self, key: str) -> Sequence[str]:
        return self._blobs.linked_files(key) if self._blobs and key in self._blobs.keys else ()

    def _list_bytes(self) -> float:
        cell_bytes = _ESTIMATED_CELL_BYTES * len(self._table.columns)
        return cell_bytes + sum(lists.record_bytes() for lists in self._lists.values())

    def _open_arrays(self, key: str) -> ArrayFiles | None:
        """Returns the parser for a field of .npy files, or None if a sample has any other file."""
        sample = self._addresses(key, file_sizes.sample_records(len(self))).numpy()
        paths = [os.fsdecode(address) for address in sample if address]
        paths = [storage.as_path(path) if storage.is_url(path) else path for path in paths]
        are_arrays = bool(paths) and all(map(image_formats.is_array, paths))
        return ArrayFiles(key, paths) if are_arrays else None


def _adopt_images(table: arrow.LoadedTable) -> dict[str, str]:
    """Gives the table's lists of images their form and role, and returns the default `files`."""
    path_columns = {}
    has_chat = chats.has_chat(table.columns)
    for key in path_lists.find_image_keys(table):
        column = table.columns.get(key)
        if column is None:  # It stays in a Parquet file, so its lengths are not known.
            table.list_roles |= {key: ImageList()} if key == "images" else {}
            continue
        lists = path_lists.to_lists(column)
        if len(lists.values) and path_lists.holds_text(lists):
            if not path_lists.holds_paths(lists, has_chat):
                continue
            if table.root is None:
                arrow.require_one_folder(table.paths)
            path_columns[key] = key
        fewest = int(tf.reduce_min(lists.row_lengths()))
        if key == "images" or column.shape.rank == 2 or not fewest:
            table.list_roles |= chats.role_unless_clip(key, fewest)
            if key in table.list_roles:
                table.columns[key] = lists
    for key in path_columns:
        arrow.normalize_path_column(table, key, allows_lists=True)
    return path_columns


def _check_files(files: object) -> dict[str, str]:
    """Validates the argument `files`, and returns it as a dict."""
    if not isinstance(files, Mapping):
        example = '{"image": "file_name"}'
        raise TypeError(
            f"files must map fields to columns, as in {example}: {arguments.short_repr(files)}."
        )
    return {key: arguments.text("each of files", column) for key, column in files.items()}


def _check_columns(columns: object) -> dict[str, str | None]:
    """Validates the argument `columns`, and returns each column's type, or None to infer it."""
    if isinstance(columns, list | tuple):
        columns = dict.fromkeys(columns)
    if not isinstance(columns, Mapping):
        raise TypeError(f"columns must be a list or a dict, not {arguments.short_repr(columns)}.")
    for name, dtype in columns.items():
        arguments.text("each of columns", name)
        arguments.one_of(f"the type of {name}", dtype, _COLUMN_TYPES)
    return dict(columns)


def _check_fill(fill: object) -> FillValue | dict[str, FillValue] | None:
    """Validates the argument `fill`, and turns NumPy's scalars into Python's."""
    if isinstance(fill, Mapping):
        return {
            arguments.text("each key of fill", name): _check_fill_value(
                f'the fill of "{name}"', value
            )
            for name, value in fill.items()
        }
    return None if fill is None else _check_fill_value("fill", fill)


def _check_fill_value(name: str, value: object) -> FillValue:
    if isinstance(value, np.generic):
        value = value.item()
    if not isinstance(value, FillValue):
        raise TypeError(f"{name} must be a number or a string, not {arguments.short_repr(value)}.")
    if isinstance(value, int):
        arguments.require_range(name, value, -(2**63), 2**63 - 1)
    return value
