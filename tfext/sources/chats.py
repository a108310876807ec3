"""What tables and Python sequences share in reading chats, and the lists of images in them.

A chat is a list of turns. If all turns have the same keys, and every value is a string or a number,
the turns become fields such as `messages/role` and `messages/content`, like any list of dicts. Such
fields cannot hold typed parts, nor tell a missing value from an empty one. So in every other case,
each row's chat is one JSON string.

Beside a chat, the columns of images become:

    "images"                                      a list of images
    "image", with one file in every row           one image (in a sequence, paths and the images
                                                  of JSON chats give a list of one)
    "image", with several files in every row      a clip
    "image", otherwise                            a list of images
"""

import json
import math
import os
from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from tfext.engine import fields
from tfext.engine.forms import encode_pil_image
from tfext.engine.roles import ImageList, Role

CHAT_KEYS = ("messages", "conversations")
IMAGE_KEYS = ("images", "image")
BOTH_IMAGE_KEYS = 'it has both "images" and "image".'  # The message for such a row.

# These columns beside a chat belong to it, so they must not get lost. Any row may lack them.
SYSTEM_KEY = "system"
TOOL_KEYS = ("tools", "functions")  # Their schemas have no form as tensors, and so become JSON.
MEDIA_KEYS = ("videos", "video", "audios", "audio")
SIDE_KEYS = (SYSTEM_KEY, *TOOL_KEYS, *MEDIA_KEYS)

# Matches a URL, or a path with the extension of a common image format.
IMAGE_PATH = r"(?i)\w+://.*|.*\.(jpe?g|png|webp|gif|bmp|tiff?|avif)"

_ROLE_KEYS = ("role", "from")
_TEXT_KEYS = ("content", "value")


def has_chat(keys: Iterable[str]) -> bool:
    """Returns whether fields with these keys hold a chat."""
    return any(fields.within(str(key), chat_key) for key in keys for chat_key in CHAT_KEYS)


def needs_json(column: Iterable[object]) -> bool:
    """Returns whether a column holds chats whose turns are not all plain and alike."""
    has_others = has_gaps = False
    forms = set()  # The keys of each kind of turn.
    for chat in column:
        for turn in chat if isinstance(chat, list | tuple) else [chat]:
            if isinstance(turn, Mapping) and turn is not chat:
                forms.add(frozenset(turn))
                has_others = has_others or not _is_plain(turn)
                has_gaps = has_gaps or any(map(is_missing, turn.values()))
            elif not is_missing(turn):
                has_others = True
        if forms and has_others:
            return True
    return (has_gaps or len(forms) > 1) and any(map(_has_role, forms))


def arrow_needs_json(pieces: Iterable[pa.Array | pa.ChunkedArray]) -> bool:
    """Like `needs_json`, for the pieces of an Arrow column."""
    has_gaps = False
    forms = set()
    for piece in pieces:
        arrow_type = piece.type
        turn = getattr(arrow_type, "value_type", arrow_type)
        if is_json(turn):
            return True
        if turn is arrow_type or not pa.types.is_struct(turn):
            continue
        if any(pa.types.is_nested(field.type) or is_json(field.type) for field in turn):
            return True
        forms.add(frozenset(field.name for field in turn))
        has_gaps = has_gaps or any(values.null_count for values in pc.list_flatten(piece).flatten())
    return (has_gaps or len(forms) > 1) and any(map(_has_role, forms))


def is_missing(value: object) -> bool:
    """Returns whether a value is None, or the NaN that pandas has in its place."""
    return value is None or (isinstance(value, float) and math.isnan(value))


def is_json(arrow_type: pa.DataType) -> bool:
    """Returns whether it is text that holds JSON, as Hugging Face stores values of mixed types."""
    return getattr(arrow_type, "extension_name", None) == "arrow.json"


def to_json(chat: object) -> bytes:
    """Returns one row's turns as JSON. Of what JSON cannot hold, only the type's name is kept.

    Arrow gives every turn and part the keys of all the others, with null values. Those keys are
    left out, so that a chat reads the same from every format.
    """
    turns = _without_nulls([] if is_missing(chat) else chat, levels=2)
    text = json.dumps(turns, ensure_ascii=False, skipkeys=True, default=_to_json_value)
    return text.encode(errors="replace")  # JSON may hold half of a surrogate pair.


def side_text(cell: object) -> bytes:
    """Returns a cell beside a chat, such as its tools, as JSON unless it is text already."""
    if isinstance(cell, str):
        return cell.encode(errors="replace")
    if isinstance(cell, bytes):
        return cell
    return b"" if is_missing(cell) else to_json(cell)


def role_unless_clip(key: str, fewest_images: int) -> dict[str, Role]:
    """Returns the role of a field that is a vector of files, if it is not to be a clip."""
    return {key: ImageList()} if key == "images" or fewest_images <= 1 else {}


def as_items(cell: object) -> list[object]:
    """Returns the images of a cell that has none, one, or a list of them."""
    items = cell if isinstance(cell, list | tuple) else [cell]
    return [item for item in items if not is_missing(item) and not _is_empty_text(item)]


def is_file(item: object) -> bool:
    """Returns whether `to_bytes_or_path` takes a value."""
    if isinstance(item, Mapping):
        return "path" in item and item.keys() <= {"bytes", "path"}
    return isinstance(item, bytes | str | os.PathLike | Image.Image)


def to_bytes_or_path(item: object) -> bytes | str:
    """Returns the content or else the path of a file, a PIL image, or a {bytes, path}."""
    if not is_file(item):
        raise TypeError(f"a {type(item).__name__} is no path, image file or PIL image")
    if isinstance(item, Mapping):
        return item.get("bytes") or item["path"] or b""
    if isinstance(item, Image.Image):
        return encode_pil_image(item)
    assert isinstance(item, bytes | str | os.PathLike)
    return os.fspath(item)


def _is_empty_text(item: object) -> bool:
    return isinstance(item, str | bytes) and not item


def _to_json_value(value: object) -> object:
    return (
        value.item()
        if isinstance(value, np.number | np.bool_)
        else {"python": type(value).__name__}
    )


def _has_role(keys: frozenset[str]) -> bool:
    """Other lists of dicts may be named "messages" too, and they keep their fields."""
    return not keys.isdisjoint(_ROLE_KEYS)


def _is_plain(turn: Mapping[str, object]) -> bool:
    return all(
        value is None or isinstance(value, str if key in _TEXT_KEYS else str | int | float)
        for key, value in turn.items()
    )


def _without_nulls(value: object, levels: int) -> object:
    """Removes the keys with None from the dicts in a list, down to so many levels of such lists."""
    if not levels or not isinstance(value, list | tuple):
        return value
    return [
        {key: _without_nulls(v, levels - 1) for key, v in item.items() if not is_missing(v)}
        if isinstance(item, Mapping)
        else item
        for item in value
    ]
