"""CSV and TSV as people and spreadsheets save them."""

import collections
import contextlib
import csv
import io
import itertools
import re
import warnings
from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tfext import storage

_SAMPLE_ROWS, _SAMPLE_CHARACTERS = 50, 2**16
# A spreadsheet may capitalise these, and tfext knows them only in lower case.
_KNOWN = {"image", "label", "labels", "text", "mask", "file_name", "sequence_id", "frame_id"}
_NEVER_NUMBERS = {"text", "file_name"}


def read(path: str, path_columns: Collection[str]) -> pa.Table:
    """Numbers become int64 or float32, but those with a leading zero stay text."""
    text = storage.read_text(path)
    delimiter = max(",;\t", key=lambda each: _evenness(text, each))
    start, header = _header(text, delimiter, path)
    spelling = {name.lower(): name for name in (*_KNOWN, *path_columns)}
    names = [spelling.get(name.strip().lower(), name.strip()) for name in header]
    for name in (name for name, count in collections.Counter(names).items() if name and count > 1):
        raise ValueError(f'{path}: two columns are named "{name}".')
    places = list(map(str, range(len(names))))
    table = pa.csv.read_csv(
        pa.BufferReader(text[start:].encode() or b"\n"),
        pa.csv.ReadOptions(column_names=places),
        pa.csv.ParseOptions(
            delimiter=delimiter, newlines_in_values=True, invalid_row_handler=_skip_if_blank
        ),
        pa.csv.ConvertOptions(column_types=dict.fromkeys(places, pa.large_string())),
    )
    cells = [pc.utf8_trim_whitespace(column) for column in table.columns]
    is_used = pc.not_equal(
        pc.binary_join_element_wise(*cells, pa.scalar("", pa.large_string())), ""
    )
    # A column without a name is pandas' index, or an empty one that a spreadsheet adds.
    columns = {name: column.filter(is_used) for name, column in zip(names, cells) if name}
    for name in columns.keys() - {*_NEVER_NUMBERS, *path_columns}:
        columns[name] = _typed(columns[name], delimiter, f'{path}: "{name}"')
    return pa.table(columns)


def _sample(text: str) -> io.StringIO:
    return io.StringIO(text[:_SAMPLE_CHARACTERS], newline="")


def _evenness(text: str, delimiter: str) -> tuple[int, int]:
    """How many of the first rows it cuts into the same number of cells, and that number."""
    rows = itertools.islice(csv.reader(_sample(text), delimiter=delimiter), _SAMPLE_ROWS)
    widths = collections.Counter(len(row) for row in rows if len(row) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _header(text: str, delimiter: str, path: str) -> tuple[int, list[str]]:
    """Where the rows start, and the header. Above it may be a title: a row of one cell."""
    sample, (_, width) = _sample(text), _evenness(text, delimiter)
    rows = csv.reader(iter(sample.readline, ""), delimiter=delimiter)
    found = [
        (sample.tell(), row) for row in itertools.islice(rows, _SAMPLE_ROWS) if "".join(row).strip()
    ]
    wide = [each for each in found if "".join(each[1][1:]).strip() and len(each[1]) >= width]
    if not found:
        raise ValueError(f"{path}: the table is empty.")
    return (wide or found)[0]


def _skip_if_blank(row: pa.csv.InvalidRow) -> str:
    return "error" if re.search(r"[^\s,;]", row.text) else "skip"


def _typed(cells: pa.ChunkedArray, delimiter: str, subject: str) -> pa.ChunkedArray:
    if (
        pc.any(pc.match_substring_regex(cells, r"^0\d")).as_py()
        or not pc.any(pc.not_equal(cells, "")).as_py()
    ):
        return cells
    values = pc.if_else(pc.equal(cells, ""), None, cells)
    decimal = pc.replace_substring(values, ",", ".") if delimiter == ";" else values
    for texts, kind in [(values, pa.int64()), (decimal, pa.float32()), (values, pa.bool_())]:
        with contextlib.suppress(pa.ArrowInvalid):
            is_whole = pc.all(pc.match_substring_regex(values, r"^-?\d+$")).as_py()
            return cells if is_whole and kind != pa.int64() else texts.cast(kind)  # Too long an id.
    is_number = pc.match_substring_regex(decimal, r"^-?[\d.]+$")
    if pc.mean(is_number).as_py() > 0.5 and len(odd := values.filter(pc.invert(is_number))):
        warnings.warn(f'{subject} is read as text, since "{odd[0]}" is no number.', stacklevel=1)
    return cells
