"""Parses a file of JSON objects, one on each line or all in one array, into columns.

Python's parser is used because Arrow's misplaces the values of a list that starts with null.
"""

import functools
import itertools
import json
import re
from collections.abc import Callable, Iterator, Sequence

from tfext import storage
from tfext.sources import chats
from tfext.sources.table.cells import TableChunk, explain_arrow_errors
from tfext.sources.table.chat_columns import from_python

_ROWS_PER_CHUNK = 2**16  # As Python objects, all the rows of a large file would take gigabytes.
_NON_SPACE = re.compile(r"\S")


def read(path: str, is_wanted: Callable[[str], bool]) -> Iterator[TableChunk]:
    """Yields the file's rows in chunks, with the columns whose names `is_wanted` accepts."""
    text = storage.read_text(path)
    is_array = re.match(r"\s*\[", text) is not None
    location_prefix = f"{path}, item" if is_array else f"{path}, line"
    numbered_rows = _parse_rows(text, path, is_array)
    while batch := list(itertools.islice(numbered_rows, _ROWS_PER_CHUNK)):
        numbers, rows = zip(*batch)
        locate_row = functools.partial(_locate_row, location_prefix, numbers)
        for index, row in enumerate(rows):
            if not isinstance(row, dict):
                raise ValueError(f"{locate_row(index)}: a row must be a JSON object.")

        keys = dict.fromkeys(itertools.chain.from_iterable(rows))
        columns = {}
        for key in filter(is_wanted, keys):
            with explain_arrow_errors(path, key):
                columns[key] = from_python(
                    key, [row.get(key) for row in rows], chats.has_chat(keys)
                )
        yield TableChunk(columns, locate_row, len(rows))


def _locate_row(prefix: str, numbers: Sequence[int], row: int) -> str:
    return f"{prefix} {numbers[row]}"


def _parse_rows(text: str, path: str, is_array: bool) -> Iterator[tuple[int, object]]:
    """Yields each row with its index in the array, or else with the line on which it starts."""
    decoder = json.JSONDecoder()
    offset = 0
    line = 1
    try:
        if is_array:
            yield from enumerate(json.loads(text))
            return
        while first_character := _NON_SPACE.search(text, offset):
            start = first_character.start()
            line += text.count("\n", offset, start)
            row, offset = decoder.raw_decode(text, start)
            yield line, row
            line += text.count("\n", start, offset)  # An object may span several lines.
    except RecursionError:
        raise ValueError(f"{path}, line {line}: its JSON is nested too deeply.") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"{path}: not valid JSON: {error}.") from None
