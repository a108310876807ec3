"""Converts the chats and the lists of images in the items of a Python sequence.

Their form is settled once for all items: from every item of a list, from the features of a Hugging
Face dataset, and for any other object from a sample. An item that does not fit it fails by name.
"""

import dataclasses
import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from PIL import Image

from tfext import storage
from tfext.common.python_values import TEXT
from tfext.engine.roles import Role
from tfext.sources import chats

Item = Mapping[str, object]


@dataclasses.dataclass(frozen=True)
class ChatForm:
    """Which fields of the items are converted here.

    Attributes:
      json_keys: The chats that become JSON strings.
      plain_keys: The chats that do not, and are only checked here.
      text_keys: The columns beside a chat that become one string, such as its tools.
      list_keys: The fields that become vectors of encoded files.
      roles: The roles of those vectors that are no clips.
    """

    json_keys: Sequence[str]
    plain_keys: Sequence[str]
    text_keys: Sequence[str]
    list_keys: Sequence[str]
    roles: Mapping[str, Role]

    @classmethod
    def of(
        cls, items: Sequence[Item], nested_keys: Collection[str], nullable_keys: Collection[str]
    ) -> "ChatForm":
        """Settles the form.

        Args:
          items: All items, or a sample of them.
          nested_keys: The chats that are known to need JSON, also if no item shows it.
          nullable_keys: The fields that are known to be None in some items.
        """
        known_keys = (*chats.CHAT_KEYS, *chats.IMAGE_KEYS)
        keys = [key for key in known_keys if any(key in item for item in items)]
        columns = {key: [item.get(key) for item in items] for key in keys}
        chat_keys = [key for key in keys if key in chats.CHAT_KEYS]
        json_keys = [k for k in chat_keys if k in nested_keys or chats.needs_json(columns[k])]
        plain_keys = [key for key in chat_keys if key not in json_keys]
        text_keys = _find_text_keys(items) if chat_keys else []

        list_keys, roles = [], dict[str, Role]()
        for key in (key for key in keys if key in chats.IMAGE_KEYS):
            cells = columns[key] + [None] * (key in nullable_keys)
            rows = list(map(chats.as_items, cells))
            if not all(chats.is_file(item) for row in rows for item in row):
                continue
            if chat_keys:
                is_list = key == "images" or bool(json_keys) or not _are_single_images(cells)
            elif key == "images":
                is_list = "image" not in keys and _are_lists_of_images(cells)
            else:
                is_list = _cannot_be_stacked(cells)
            if is_list:
                list_keys.append(key)
                roles |= chats.role_unless_clip(key, min(map(len, rows)))
        return cls(json_keys, plain_keys, text_keys, list_keys, roles)

    def convert(self, item: Item) -> dict[str, np.ndarray]:
        """Returns those fields of one item. Raises if one of its files cannot be read."""
        for key in self.plain_keys:
            if chats.needs_json([item.get(key)]):
                raise ValueError(
                    f'a turn in "{key}" has a nested or missing value, unlike in the items that '
                    "were sampled. Pass the items as a list, of which all are looked at"
                )
        arrays = {key: np.array(chats.to_json(item.get(key)), TEXT) for key in self.json_keys}
        arrays |= {key: np.array(chats.side_text(item.get(key)), TEXT) for key in self.text_keys}
        for key in self.list_keys:
            arrays[key] = np.array(_read_files(key, chats.as_items(item.get(key))), TEXT)
        return arrays


def read_local_file(path: str) -> bytes:
    """Returns the content of a file that an item names."""
    if storage.is_url(path):
        raise ValueError("its file is at a URL, which only a Table's files= would fetch")
    return storage.read(path)


def _find_text_keys(items: Sequence[Item]) -> list[str]:
    """Returns the columns beside a chat that must become text, for all items to fit one type."""

    def find_types(key: str) -> set[type]:
        return {type(item[key]) for item in items if not chats.is_missing(item.get(key))}

    keys = [key for key in (chats.SYSTEM_KEY, *chats.TOOL_KEYS) if any(key in it for it in items)]
    if chats.SYSTEM_KEY in keys and not find_types(chats.SYSTEM_KEY) <= {str, bytes}:
        keys.remove(chats.SYSTEM_KEY)  # Its JSON would pass for a prompt.
    return [*keys, "id"] if find_types("id") == {int, str} else keys


def _read_files(key: str, images: Sequence[object]) -> list[bytes]:
    files = []
    for number, image in enumerate(images, 1):
        try:
            file = chats.to_bytes_or_path(image)
            files.append(file if isinstance(file, bytes) else read_local_file(file))
        except (OSError, TypeError, ValueError) as error:
            raise ValueError(f'image {number} of {len(images)} in "{key}": {error}') from None
    return files


def _are_single_images(cells: Sequence[object]) -> bool:
    """Whether each cell is one image that needs no reading, as any other field may be."""
    return all(isinstance(cell, bytes | Mapping | Image.Image) for cell in cells)


def _are_lists_of_images(cells: Sequence[object]) -> bool:
    """Strings count as paths only if one of them looks like that of an image."""
    if not all(cell is None or isinstance(cell, list | tuple) for cell in cells):
        return False
    texts = [item for cell in cells for item in chats.as_items(cell) if isinstance(item, str)]
    return not texts or any(re.fullmatch(chats.IMAGE_PATH, text) for text in texts)


def _cannot_be_stacked(cells: Sequence[object]) -> bool:
    """Whether some cells are lists that are no clips: beside single images, or of mixed sizes."""
    lists = [cell for cell in cells if isinstance(cell, list | tuple)]
    if any(len({getattr(item, "size", None) for item in row}) > 1 for row in lists):
        return True
    return 0 < len(lists) < sum(cell is not None for cell in cells)
