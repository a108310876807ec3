"""What tables and Python sequences share in reading chats, and the lists of images in them.

A chat is a list of turns. If every value of every turn is a string or a number, the turns become
fields such as `messages/role` and `messages/content`, like any list of dicts. Turns with nested
values, such as typed parts, have no such form. Each row's chat is then one JSON string.
"""

import json
import os
from collections.abc import Iterable, Mapping

import pyarrow as pa
from PIL import Image

from tfext.engine import fields
from tfext.engine.forms import encode_pil_image
from tfext.engine.roles import ImageList, Role

CHAT_KEYS = ("messages", "conversations")
IMAGE_KEYS = ("images", "image")

# Matches a URL, or a path with the extension of a common image format.
IMAGE_PATH = r"(?i)\w+://.*|.*\.(jpe?g|png|webp|gif|bmp|tiff?|avif)"

_TEXT_KEYS = ("content", "value")


def has_chat(keys: Iterable[str]) -> bool:
    """Returns whether fields with these keys hold a chat."""
    return any(fields.within(str(key), chat_key) for key in keys for chat_key in CHAT_KEYS)


def needs_json(column: Iterable[object]) -> bool:
    """Returns whether a column holds chats, of which some do not have plain turns."""
    has_turns = has_others = False
    for chat in column:
        for turn in chat if isinstance(chat, list | tuple) else [chat]:
            if isinstance(turn, Mapping) and turn is not chat:
                has_turns = True
                has_others = has_others or not _is_plain(turn)
            elif turn is not None:
                has_others = True
        if has_turns and has_others:
            return True
    return False


def has_nested_turns(arrow_type: pa.DataType) -> bool:
    """Like `needs_json`, for a column of which only the Arrow type is known."""
    turn = getattr(arrow_type, "value_type", arrow_type)
    if turn is arrow_type or not pa.types.is_struct(turn):
        return is_json(turn)
    return any(pa.types.is_nested(field.type) or is_json(field.type) for field in turn)


def is_json(arrow_type: pa.DataType) -> bool:
    """Returns whether it is text that holds JSON, as Hugging Face stores values of mixed types."""
    return getattr(arrow_type, "extension_name", None) == "arrow.json"


def to_json(chat: object) -> bytes:
    """Returns one row's turns as JSON. What JSON cannot hold, such as an image, becomes null.

    Arrow gives every turn and part the keys of all the others, with null values. Those keys are
    left out, so that a chat reads the same from every format.
    """
    turns = _without_nulls([] if chat is None else chat, levels=2)
    text = json.dumps(turns, ensure_ascii=False, skipkeys=True, default=lambda _: None)
    return text.encode(errors="replace")  # JSON may hold half of a surrogate pair.


def list_roles(key: str, fewest_images: int) -> dict[str, Role]:
    """Returns the role of a field that is a vector of files, if it is not to be a clip."""
    return {key: ImageList()} if key == "images" or fewest_images <= 1 else {}


def as_items(cell: object) -> list[object]:
    """Returns the images of a cell that has none, one, or a list of them."""
    items = cell if isinstance(cell, list | tuple) else [cell]
    return [item for item in items if item is not None and not _is_empty_text(item)]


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
        {key: _without_nulls(v, levels - 1) for key, v in item.items() if v is not None}
        if isinstance(item, Mapping)
        else item
        for item in value
    ]
