"""Gives one Arrow type to the columns of chat files, whose rows often differ in form.

LLaVA's JSON has `image` as a path, a list or no key, and `id` as a number or a string. Other files
mix plain turns with typed parts. A parser converts each chunk of rows with `from_python`, and
`unify` then brings all chunks to the widest form, so a rare form late in a table counts too.
"""

import json
from collections.abc import Sequence

import pyarrow as pa

from tfext.sources import chats
from tfext.sources.table import cells
from tfext.sources.table.cells import ArrowColumn, is_list

_ROWS_AT_ONCE = 2**12


def from_python(key: str, values: Sequence[object], has_chat: bool) -> pa.Array:
    """Like `cells.from_python`, which it is for any other column."""
    if key in chats.CHAT_KEYS and chats.needs_json(values):
        return _json_column(values)
    if key in chats.TOOL_KEYS and has_chat:
        return pa.array(map(chats.side_text, values), pa.large_binary()).cast(pa.large_string())
    if key in chats.IMAGE_KEYS and (has_chat or key == "images" or _mixes_forms(values)):
        values = _to_files(values)
    elif key == "id" and has_chat and any(isinstance(value, str) for value in values):
        values = [str(value) if isinstance(value, int) else value for value in values]
    return cells.from_python(key, values)


def unify(key: str, pieces: list[ArrowColumn], has_chat: bool) -> list[ArrowColumn]:
    """Returns the pieces of one column in forms that Arrow can join."""
    types = [piece.type for piece in pieces]
    has_text, has_lists = any(map(_is_text, types)), any(map(is_list, types))
    is_chat = key in chats.CHAT_KEYS
    needs_json = is_chat and (chats.arrow_needs_json(pieces) or (has_text and has_lists))
    if needs_json or (key in chats.TOOL_KEYS and has_chat and has_lists):
        return [piece if _is_text(piece.type) else _arrow_to_json(piece) for piece in pieces]
    if key in chats.IMAGE_KEYS and has_text and has_lists:
        return [_in_lists(piece) if _is_text(piece.type) else piece for piece in pieces]
    if key == "id" and has_chat and has_text:
        return [piece.cast(pa.large_string()) for piece in pieces]
    return pieces


def _mixes_forms(values: Sequence[object]) -> bool:
    return len({isinstance(value, list) for value in values if value is not None}) > 1


def _to_files(values: Sequence[object]) -> Sequence[object]:
    """Returns a path or bytes for each image, in lists if any row has a list."""
    rows = list(map(chats.as_items, values))
    if not all(chats.is_file(item) for row in rows for item in row):
        return values
    files = [list(map(chats.to_bytes_or_path, row)) for row in rows]
    if any(isinstance(value, list | tuple) for value in values):
        return files
    return [row[0] if row else None for row in files]


def _in_lists(paths: ArrowColumn) -> pa.Array:
    return pa.array(map(chats.as_items, paths.to_pylist()), pa.list_(paths.type))


def _is_text(arrow_type: pa.DataType) -> bool:
    return pa.types.is_string(arrow_type) or pa.types.is_large_string(arrow_type)


def _json_column(values: Sequence[object]) -> pa.Array:
    return pa.array(map(chats.to_json, values), pa.large_binary()).cast(pa.large_string())


def _arrow_to_json(column: ArrowColumn) -> pa.ChunkedArray:
    parts = []
    for start in range(0, len(column), _ROWS_AT_ONCE):
        values = column.slice(start, _ROWS_AT_ONCE).to_pylist()
        parts.append(_json_column([_parse_json_within(value, column.type) for value in values]))
    return pa.chunked_array(parts, pa.large_string())


def _parse_json_within(value: object, arrow_type: pa.DataType) -> object:
    if isinstance(value, str) and chats.is_json(arrow_type):
        return json.loads(value)
    if isinstance(value, list) and is_list(arrow_type):
        return [_parse_json_within(item, arrow_type.value_type) for item in value]
    if isinstance(value, dict):
        return {key: _parse_json_within(v, arrow_type.field(key).type) for key, v in value.items()}
    return value
