"""JSON objects, one a line or in one array, as columns."""

import functools
import itertools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from tfext import storage
from tfext.sources.table.cells import Part, blaming

_ROWS_AT_ONCE = 2**16  # As Python's objects, all of them would take gigabytes.


def read(path: str, is_wanted: Callable[[str], bool]) -> Iterator[Part]:
    """Arrow's own parser misplaces the values of a list that starts with null."""
    rows = _rows(storage.read_text(path), path)
    while chunk := list(itertools.islice(rows, _ROWS_AT_ONCE)):
        places, objects = zip(*chunk)
        for row in (row for row, each in enumerate(objects) if not isinstance(each, dict)):
            raise ValueError(f"{_where(path, places, row)}: a row must be a JSON object.")
        columns = {}
        for key in filter(is_wanted, dict.fromkeys(itertools.chain.from_iterable(objects))):
            with blaming(path, key):
                columns[key] = pa.array([each.get(key) for each in objects])
        yield Part(columns, functools.partial(_where, path, places), len(chunk))


def _where(path: str, places: Sequence[int], row: int) -> str:
    return f"{path}, {'line' if places[row] > 0 else 'item'} {abs(places[row])}"


def _rows(text: str, path: str) -> Iterator[tuple[int, Any]]:
    """Each with its line, or in an array with minus its number."""
    decoder, space, at, line = json.JSONDecoder(), re.compile(r"\s*"), 0, 1
    try:
        if re.match(r"\s*\[", text):
            yield from zip(itertools.count(0, -1), json.loads(text))
            return
        while (start := space.match(text, at).end()) < len(text):  # type: ignore[union-attr]
            line += text.count("\n", at, start)
            row, at = decoder.raw_decode(text, start)
            yield line, row
            line += text.count("\n", start, at)
    except RecursionError:
        raise ValueError(f"{path}, line {line}: its JSON is nested too deeply.") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"{path}: not valid JSON: {error}.") from None
