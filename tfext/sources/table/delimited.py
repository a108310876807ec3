"""Parses CSV and TSV files, as people and spreadsheets save them, into columns of text.

The delimiter and the header are guessed from the first rows, and the use of quotes from the whole
text. Arrow then parses the rows below the header. A guess that is not safe is an error instead.
"""

import collections
import csv
import dataclasses
import io
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tfext import storage
from tfext.common import arguments
from tfext.sources.image_formats import is_array, is_image
from tfext.sources.table.cells import NUMBER_PATTERN, ArrowColumn, TableChunk
from tfext.sources.video_formats import is_video

_DELIMITERS = "\t;,|"  # In order of preference.
_NO_DELIMITER = "\x1f"  # For a file of one column: a control character that text does not have.
_SAMPLE_ROWS = 50
_SAMPLE_CHARACTERS = 2**16
_MAX_ROW_BYTES = 2**26
_MAX_SPACES_IN_NAME = 4  # A cell with more is a sentence, and not a column's name.
# A spreadsheet may capitalise these names, and tfext knows them only in lower case.
_STANDARD_NAMES = {
    "image",
    "label",
    "labels",
    "text",
    "mask",
    "file_name",
    "sequence_id",
    "frame_id",
}
_QUOTED_CELL = r'"(?:[^"]++|"")*+"'
_LINE_END = r"\r\n|\r|\n"


@dataclasses.dataclass(frozen=True)
class Dialect:
    """The arguments of `Table` that describe a file's layout. What is None is guessed."""

    header: bool | int | Sequence[str] | None = None
    delimiter: str | None = None
    quoting: bool | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.header, int | list | tuple | None):
            raise TypeError(
                f"header must be a line number or a list of names, not {self.header!r}."
            )
        if self.delimiter is not None:
            delimiter = arguments.text("delimiter", self.delimiter)
            if len(delimiter.encode()) != 1:
                raise ValueError(f"delimiter must be one ASCII character, not {delimiter!r}.")
        if self.quoting is not None:
            arguments.boolean("quoting", self.quoting)


class _SampleRow(NamedTuple):
    """One of the first rows of a file, from which its layout is guessed."""

    line: int  # The number of its last line, counted from 1.
    end: int  # The offset in the text at which the next row starts.
    cells: list[str]


@dataclasses.dataclass(frozen=True)
class _TableBody:
    """The rows of a file below its header, once the layout is known."""

    path: str
    text: str  # Of the whole file.
    header: _SampleRow
    delimiter: str
    is_quoted: bool

    def parse_columns(self) -> list[ArrowColumn]:
        """Returns the columns, without space around the cells and without blank rows."""
        columns = [pc.utf8_trim_whitespace(column) for column in self._parse_table().columns]
        joined_cells = pc.binary_join_element_wise(*columns, pa.scalar("", pa.large_string()))
        has_content = pc.not_equal(joined_cells, "")
        return [column.filter(has_content) for column in columns]

    def locate_row(self, row: int) -> str:
        """Returns the path and line of a row of `parse_columns`."""
        line, _ = next(itertools.islice(self._scan_rows(), row, None))
        return f"{self.path}, line {line}"

    def _parse_table(self) -> pa.Table:
        uneven_rows: list[pa.csv.InvalidRow] = []

        def handle_uneven_row(row: pa.csv.InvalidRow) -> str:
            if not row.text.replace(self.delimiter, "").strip():
                return "skip"
            uneven_rows.append(row)
            return "error"

        # The real names may be empty, so Arrow gets the columns' positions as their names.
        names = [str(position) for position in range(len(self.header.cells))]
        try:
            return pa.csv.read_csv(
                pa.BufferReader(self.text[self.header.end :].encode() or b"\n"),
                pa.csv.ReadOptions(
                    column_names=names, block_size=_MAX_ROW_BYTES, use_threads=False
                ),
                pa.csv.ParseOptions(
                    delimiter=self.delimiter,
                    quote_char='"' if self.is_quoted else False,
                    newlines_in_values=self.is_quoted,
                    invalid_row_handler=handle_uneven_row,
                ),
                pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
            )
        except pa.ArrowInvalid:
            if not uneven_rows:
                raise
            row = uneven_rows[0]
            line = next((line for line, text in self._scan_rows() if text == row.text), "?")
            raise ValueError(
                f"{self.path}, line {line}: it has {row.actual_columns} cells and the header "
                f"{row.expected_columns}: {row.text[:80]!r}. See delimiter= and header=."
            ) from None

    def _scan_rows(self) -> Iterator[tuple[int, str]]:
        """Yields the line number and text of each non-blank row. It is slow, and for errors."""
        delimiter = re.escape(self.delimiter)
        cell = rf"[^{delimiter}\r\n]*+"
        if self.is_quoted:
            cell = rf"(?:{_QUOTED_CELL})?{cell}"
        row_pattern = re.compile(rf"({cell}(?:{delimiter}{cell})*+)(?:{_LINE_END}|\Z)")
        line = self.header.line + 1
        for match in row_pattern.finditer(self.text, self.header.end):
            row_text = match[1]
            if row_text.replace(self.delimiter, "").replace('""', "").strip():
                yield line, row_text
            line += len(re.findall(_LINE_END, match[0]))


def read(path: str, dialect: Dialect, expected_names: Collection[str]) -> TableChunk:
    """Returns all the rows of a file as one chunk of text columns.

    Args:
      path: The file.
      dialect: What the user has said of its layout.
      expected_names: Names that the header should have. They help to recognise it, and a column
        whose name differs from one only in case is renamed to it.
    """
    spellings = {name.lower(): name for name in (*_STANDARD_NAMES, *expected_names)}
    body = _detect_layout(path, dialect, spellings.keys())

    stripped_names = [cell.strip() for cell in body.header.cells]
    names = [spellings.get(name.lower(), name) for name in stripped_names]
    for name, count in collections.Counter(names).items():
        if name and count > 1:
            raise ValueError(f'{path}: two columns are named "{name}".')

    columns = body.parse_columns()
    num_rows = len(columns[0])
    if dialect.header is None and _ends_in_totals(columns):
        raise ValueError(
            f"{body.locate_row(num_rows - 1)}: it looks like a row of totals. Delete it, or give "
            f"header={body.header.line} to take every row below the header as it is."
        )
    return TableChunk(
        # A column without a name is pandas' index, or an empty one that a spreadsheet added.
        columns={name: column for name, column in zip(names, columns) if name},
        locate_row=body.locate_row,
        num_rows=num_rows,
        is_text=True,
        has_decimal_commas=body.delimiter == ";",
    )


def _detect_layout(path: str, dialect: Dialect, known_names: Collection[str]) -> _TableBody:
    """Reads the file, and guesses what `dialect` leaves open. `known_names` are in lower case."""
    text = storage.read_text(path)
    delimiter = dialect.delimiter or _guess_delimiter(text, path, dialect, known_names)
    is_quoted = dialect.quoting
    if is_quoted is None:
        is_quoted = _guess_quoting(text, delimiter, path)
    if is_quoted:
        _require_closed_quotes(text, delimiter, path)

    rows = _sample_rows(text, delimiter, is_quoted)
    if not rows:
        raise ValueError(f"{path}: the table is empty.")
    if dialect.header is None:
        header = _guess_header(rows, known_names, path)
    else:
        header = _select_header(rows, dialect.header, path)
    return _TableBody(path, text, header, delimiter, is_quoted)


def _sample_rows(text: str, delimiter: str, is_quoted: bool) -> list[_SampleRow]:
    """Returns the first rows that are not blank."""
    sample = io.StringIO(text[:_SAMPLE_CHARACTERS], newline="")
    reader = csv.reader(
        iter(sample.readline, ""),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
    )
    rows = (
        _SampleRow(reader.line_num, sample.tell(), cells)
        for cells in reader
        if "".join(cells).strip()
    )
    return list(itertools.islice(rows, _SAMPLE_ROWS))


def _most_common_width(rows: list[_SampleRow]) -> tuple[int, int]:
    """Returns (number of rows, cells in each) for the commonest width above 1, or (0, 0)."""
    counts = collections.Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return max(((count, width) for width, count in counts.items()), default=(0, 0))


def _guess_delimiter(text: str, path: str, dialect: Dialect, known_names: Collection[str]) -> str:
    """Returns the delimiter that splits the first rows most evenly, or `_NO_DELIMITER`."""
    samples = {
        delimiter: _sample_rows(text, delimiter, is_quoted=delimiter != "\t")
        for delimiter in _DELIMITERS
    }
    best = max(_DELIMITERS, key=lambda delimiter: _most_common_width(samples[delimiter]))
    even_rows_with_tabs, _ = _most_common_width(samples["\t"])
    if path.lower().endswith(".tsv") and even_rows_with_tabs > len(samples["\t"]) / 2:
        best = "\t"

    # What remains is to tell a table from one column of text that happens to contain `best`.
    if isinstance(dialect.header, list | tuple):
        return best if len(dialect.header) > 1 else _NO_DELIMITER
    rows = samples[best]
    first_cells = rows[0].cells if rows else []
    if len(first_cells) > 1:
        return best
    if first_cells and (dialect.header is True or first_cells[0].strip().lower() in known_names):
        return _NO_DELIMITER
    even_rows, _ = _most_common_width(rows)  # The first row may be a title above the table.
    return best if even_rows > len(rows) / 3 else _NO_DELIMITER


def _guess_quoting(text: str, delimiter: str, path: str) -> bool:
    """Returns whether quotes enclose cells, as opposed to being part of their text.

    With commas and semicolons they always do. Otherwise they do only if every quote is where a
    program would have put it.
    """
    if '"' not in text:
        return False
    if delimiter in ",;":
        return True
    separators = re.escape(delimiter) + r"\r\n"
    well_quoted = rf'(?:(?:{_QUOTED_CELL}|[^"{separators}]*+)(?:[{separators}]|\Z))*+'
    if not re.fullmatch(well_quoted, text):
        return False

    quoted_cells = [match[0][1:-1] for match in re.finditer(_QUOTED_CELL, text)]
    if delimiter != _NO_DELIMITER and any(re.search(_LINE_END, cell) for cell in quoted_cells):
        widths = {line.count(delimiter) for line in re.split(_LINE_END, text) if line.strip()}
        if len(widths) == 1:
            raise ValueError(
                f"{path}: a quote spans lines that are also rows as they stand. Give quoting=True "
                "or quoting=False."
            )
    if path.lower().endswith(".csv") or text.lstrip().startswith('"'):
        return True
    # A program that does not quote every cell quotes only those that need it.
    return any(re.search(f'["{separators}]', cell) for cell in quoted_cells)


def _require_closed_quotes(text: str, delimiter: str, path: str) -> None:
    """Raises for a stray opening quote, which would silently swallow the rows after it."""
    separators = re.escape(delimiter) + r"\r\n"
    valid_cell = rf'(?:{_QUOTED_CELL} *|(?!")[^{separators}]*+)'
    valid_prefix = re.match(rf"(?:{valid_cell}(?:[{separators}]|\Z))*+", text)
    if valid_prefix and valid_prefix.end() < len(text):
        line = len(re.findall(_LINE_END, valid_prefix[0])) + 1
        raise ValueError(
            f"{path}, line {line}: a quote opens a cell, and does not close at its end. Fix it, "
            "or give quoting=False to read quotes as they are typed."
        )


def _select_header(
    rows: list[_SampleRow], header: bool | int | Sequence[str], path: str
) -> _SampleRow:
    """Returns the header that the user asked for. Given names stand before the first line."""
    if header is False or not isinstance(header, int):
        names = list(header or ()) or [f"f{column}" for column in range(len(rows[0].cells))]
        return _SampleRow(line=0, end=0, cells=names)
    for row in rows:
        if row.line >= header:  # True counts as line 1.
            return row
    raise ValueError(f"{path}: header={header} is not among its first {_SAMPLE_ROWS} rows.")


def _guess_header(rows: list[_SampleRow], known_names: Collection[str], path: str) -> _SampleRow:
    """Returns the first row of full width, which skips any title. Raises if it may be data."""
    _, width = _most_common_width(rows)
    full_rows = (row for row in rows if len(row.cells) >= width and "".join(row.cells[1:]).strip())
    header = next(full_rows, rows[0])
    names = [cell.strip() for cell in header.cells]
    if any(name.lower() in known_names for name in names):
        return header

    position = rows.index(header)
    rows_below = [[cell.strip() for cell in row.cells] for row in rows[position + 1 :]]
    looks_like_data = (
        any(map(_is_value, names))
        or any(name and name == cell for row in rows_below for name, cell in zip(names, row))
        or any(name.count(" ") > _MAX_SPACES_IN_NAME for name in names)
    )
    # What was skipped as a title may be the header of one column of text with delimiters in it.
    follows_title = False
    if position > 0:
        previous = rows[position - 1]
        follows_title = previous.line + 1 == header.line and len(previous.cells) < width
    has_values_below = any(_is_value(cell) for row in rows_below for cell in row)
    if looks_like_data or (follows_title and not has_values_below):
        raise ValueError(
            f"{path}, line {header.line}: {names} may be data, and no header. Give header=, with "
            "the header's line number or the columns' names; for one column, header=True."
        )
    return header


def _is_value(cell: str) -> bool:
    """Returns whether a cell is a number, a file's name or a URL, and so no column's name."""
    is_number = re.fullmatch(NUMBER_PATTERN, cell.replace(",", ".")) is not None
    return is_number or is_image(cell) or is_array(cell) or is_video(cell) or "://" in cell


def _ends_in_totals(columns: list[ArrowColumn]) -> bool:
    """Returns whether the last row is a word such as "Total", followed only by values."""
    last_cells = [cell for column in columns for cell in column[-1:].to_pylist() if cell]
    if len(last_cells) < 2:
        return False
    word, *others = last_cells
    if not re.fullmatch(r"(?i)(grand )?totals?:?|sum:?", word):
        return False
    # A word that a column has more than once is ordinary data, such as a class name.
    is_repeated = any(pc.sum(pc.equal(column, word)).as_py() > 1 for column in columns)
    return not is_repeated and all(map(_is_value, others))
