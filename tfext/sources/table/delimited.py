"""CSV and TSV as people and spreadsheets save them, as columns of text."""

import collections
import csv
import dataclasses
import io
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tfext import storage
from tfext.common import arguments
from tfext.sources.image_formats import is_image
from tfext.sources.table.cells import NUMBER, Part

_DELIMITERS, _NO_DELIMITER = "\t;,|", "\x1f"
_SAMPLE_ROWS, _SAMPLE_CHARACTERS, _MAX_ROW_BYTES = 50, 2**16, 2**26
# A spreadsheet may capitalise these, and tfext knows them only in lower case.
_KNOWN = {"image", "label", "labels", "text", "mask", "file_name", "sequence_id", "frame_id"}
_QUOTED = r'"(?:[^"]++|"")*+"'
_LINE_END = r"\r\n|\r|\n"


@dataclasses.dataclass(frozen=True)
class Dialect:
    """What the user has said of the file. See `Table`."""

    header: bool | int | Sequence[str] | None = None
    delimiter: str | None = None
    quoting: bool | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.header, int | list | tuple | None):
            raise TypeError(
                f"header must be a line number or a list of names, not {self.header!r}."
            )
        if (
            self.delimiter is not None
            and len(arguments.text("delimiter", self.delimiter).encode()) != 1
        ):
            raise ValueError(f"delimiter must be one ASCII character, not {self.delimiter!r}.")
        if self.quoting is not None:
            arguments.boolean("quoting", self.quoting)


class _Row(NamedTuple):
    line: int
    end: int
    cells: list[str]


def read(path: str, dialect: Dialect, wanted: Collection[str]) -> Part:
    """`wanted` are names that its header should have, in any case."""
    text, spelling = storage.read_text(path), {name.lower(): name for name in (*_KNOWN, *wanted)}
    delimiter = dialect.delimiter or _delimiter(text, path, dialect, spelling)
    quotes = _is_quoted(text, delimiter, path) if dialect.quoting is None else dialect.quoting
    if quotes:
        _require_closed_quotes(text, delimiter, path)
    if not (rows := _first_rows(text, delimiter, quotes)):
        raise ValueError(f"{path}: the table is empty.")
    header = _header(rows, dialect.header, spelling, path)
    names = [spelling.get(name.strip().lower(), name.strip()) for name in header.cells]
    for name in (name for name, count in collections.Counter(names).items() if name and count > 1):
        raise ValueError(f'{path}: two columns are named "{name}".')

    def lines() -> Iterator[tuple[int, str]]:
        return _lines(text, header, delimiter, quotes)

    def where(row: int) -> str:
        return f"{path}, line {next(itertools.islice(lines(), row, None))[0]}"

    uneven: list[Any] = []

    def sort_out(row: Any) -> str:
        is_blank = not row.text.replace(delimiter, "").strip()
        uneven.extend([row] * (not is_blank))
        return "skip" if is_blank else "error"

    places = list(map(str, range(len(names))))
    try:
        table = pa.csv.read_csv(
            pa.BufferReader(text[header.end :].encode() or b"\n"),
            pa.csv.ReadOptions(column_names=places, block_size=_MAX_ROW_BYTES, use_threads=False),
            pa.csv.ParseOptions(
                delimiter=delimiter,
                quote_char=quotes and '"',
                newlines_in_values=quotes,
                invalid_row_handler=sort_out,
            ),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(places, pa.large_string())),
        )
    except pa.ArrowInvalid:
        for row in uneven:
            line = next((n for n, each in lines() if each == row.text), "?")
            raise ValueError(
                f"{path}, line {line}: it has {row.actual_columns} cells and the header "
                f"{row.expected_columns}: {row.text[:80]!r}. See delimiter= and header=."
            ) from None
        raise
    cells = [pc.utf8_trim_whitespace(column) for column in table.columns]
    is_used = pc.not_equal(
        pc.binary_join_element_wise(*cells, pa.scalar("", pa.large_string())), ""
    )
    cells = [column.filter(is_used) for column in cells]
    if dialect.header is None and _ends_in_totals(cells):
        raise ValueError(
            f"{where(len(cells[0]) - 1)}: it looks like a row of totals. Delete it, or give "
            f"header={header.line} to take every row below the header as it is."
        )
    # A column without a name is pandas' index, or an empty one that a spreadsheet adds.
    columns = {name: column for name, column in zip(names, cells) if name}
    return Part(columns, where, len(cells[0]), is_text=True, has_decimal_commas=delimiter == ";")


def _first_rows(text: str, delimiter: str, quotes: bool) -> list[_Row]:
    """Those that are not blank."""
    sample = io.StringIO(text[:_SAMPLE_CHARACTERS], newline="")
    quoting: Any = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    reader = csv.reader(iter(sample.readline, ""), delimiter=delimiter, quoting=quoting)
    rows = (_Row(reader.line_num, sample.tell(), row) for row in reader if "".join(row).strip())
    return list(itertools.islice(rows, _SAMPLE_ROWS))


def _usual_width(rows: list[_Row]) -> tuple[int, int]:
    """How many of the rows have one number of cells, above 1, and that number."""
    widths = collections.Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _delimiter(text: str, path: str, dialect: Dialect, known: Collection[str]) -> str:
    """What cuts the first rows most evenly. Under a lone name, each line is one cell."""
    rows = {each: _first_rows(text, each, quotes=each != "\t") for each in _DELIMITERS}
    best = max(_DELIMITERS, key=lambda each: _usual_width(rows[each]))
    if path.lower().endswith(".tsv") and _usual_width(rows["\t"])[0] > len(rows["\t"]) / 2:
        best = "\t"
    first = rows[best][0].cells if rows[best] else []
    if isinstance(dialect.header, list | tuple):
        return best if len(dialect.header) > 1 else _NO_DELIMITER
    if len(first) == 1 and (dialect.header is True or first[0].strip().lower() in known):
        return _NO_DELIMITER
    return (
        best
        if _usual_width(rows[best])[0] > len(rows[best]) / 3 or len(first) > 1
        else _NO_DELIMITER
    )


def _is_quoted(text: str, delimiter: str, path: str) -> bool:
    """A CSV is. Other text is only if every quote is where a program would have put it."""
    if '"' not in text or delimiter in ",;":
        return '"' in text
    ends = re.escape(delimiter) + r"\r\n"
    if not re.fullmatch(rf'(?:(?:{_QUOTED}|[^"{ends}]*+)(?:[{ends}]|\Z))*+', text):
        return False
    cells = [match[0][1:-1] for match in re.finditer(_QUOTED, text)]
    if delimiter != _NO_DELIMITER and any(re.search(_LINE_END, cell) for cell in cells):
        widths = {line.count(delimiter) for line in re.split(_LINE_END, text) if line.strip()}
        if len(widths) == 1:
            raise ValueError(
                f"{path}: a quote spans lines that are also rows as they stand. Give quoting=True "
                "or quoting=False."
            )
    is_csv = path.lower().endswith(".csv")
    return is_csv or text.lstrip().startswith('"') or any(re.search(f'["{ends}]', c) for c in cells)


def _require_closed_quotes(text: str, delimiter: str, path: str) -> None:
    ends = re.escape(delimiter) + r"\r\n"
    sound = re.match(rf'(?:(?:{_QUOTED} *|(?!")[^{ends}]*+)(?:[{ends}]|\Z))*+', text)
    if sound and sound.end() < len(text):
        line = len(re.findall(_LINE_END, text[: sound.end()])) + 1
        raise ValueError(
            f"{path}, line {line}: a quote opens a cell, and does not close at its end. Mend it, "
            "or give quoting=False to read quotes as they are typed."
        )


def _header(rows: list[_Row], given: Any, known: Collection[str], path: str) -> _Row:
    if given is False or isinstance(given, list | tuple):
        return _Row(0, 0, list(given or (f"f{n}" for n in range(len(rows[0].cells)))))
    if given is not None:
        for row in (row for row in rows if row.line >= given):
            return row
        raise ValueError(f"{path}: header={given} is not among its first {_SAMPLE_ROWS} rows.")
    width = _usual_width(rows)[1]
    wide = (row for row in rows if len(row.cells) >= width and "".join(row.cells[1:]).strip())
    header = next(wide, rows[0])
    names, (*above, _) = [cell.strip() for cell in header.cells], rows[: rows.index(header) + 1]
    below = [[cell.strip() for cell in row.cells] for row in rows[len(above) + 1 :]]
    is_known = any(name.lower() in known for name in names)
    is_proven = is_known or any(_is_value(cell) for row in below for cell in row)
    comes_again = any(name and name == cell for row in below for name, cell in zip(names, row))
    is_data = any(map(_is_value, names)) or comes_again or any(n.count(" ") > 4 for n in names)
    touches_title = above and above[-1].line + 1 == header.line and len(above[-1].cells) < width
    if (is_data and not is_known) or (touches_title and not is_proven):
        raise ValueError(
            f"{path}, line {header.line}: {names} may be data, and no header. Give header=, with "
            "the header's line number or the columns' names; for one column, header=True."
        )
    return header


def _is_value(cell: str) -> bool:
    return bool(re.fullmatch(NUMBER, cell.replace(",", "."))) or is_image(cell) or "://" in cell


def _lines(text: str, header: _Row, delimiter: str, quotes: bool) -> Iterator[tuple[int, str]]:
    """Each row below the header with its line number. It is slow, and for errors."""
    cell = rf"(?:{_QUOTED})?" * quotes + rf"[^{re.escape(delimiter)}\r\n]*+"
    row = re.compile(rf"({cell}(?:{re.escape(delimiter)}{cell})*+)(?:{_LINE_END}|\Z)")
    line = header.line + 1
    for match in row.finditer(text, header.end):
        if match[1].replace(delimiter, "").replace('""', "").strip():
            yield line, match[1]
        line += len(re.findall(_LINE_END, match[0]))


def _ends_in_totals(columns: list[Any]) -> bool:
    last = [cell for column in columns for cell in column[-1:].to_pylist() if cell]
    is_named = last and re.fullmatch(r"(?i)(grand )?totals?:?|sum:?", last[0])
    is_alone = is_named and all(pc.sum(pc.equal(c, last[0])).as_py() < 2 for c in columns)
    return bool(is_alone) and len(last) > 1 and all(map(_is_value, last[1:]))
