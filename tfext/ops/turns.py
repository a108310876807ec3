"""Reads the turns of a chat, for `conversation` and `tfext.chat`.

A source gives a chat in one of two forms. If all turns are plain and alike, there is a vector for
each key of a turn, such as "messages/role" and "messages/content". Otherwise "messages" is one JSON
string. `find_fields` tells which of them an example has, and `parse` turns their values into a list
of `Turn`s.
"""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import tensorflow as tf

from tfext.common import arguments
from tfext.engine import fields
from tfext.engine.fields import Example, MissingKeyError, keys_present

SYSTEM, USER, ASSISTANT = "system", "user", "assistant"
# The names that datasets use, in lowercase, each with the name that chat templates expect.
ROLES = {
    "user": USER,
    "human": USER,
    "system": SYSTEM,
    "assistant": ASSISTANT,
    "gpt": ASSISTANT,
    "model": ASSISTANT,
}
IMAGE_MARK = "<image>"
JSON = "json"  # What `find_fields` calls the field that holds a whole chat.
# An answer is not to be learned if one of these is 0 or false. They are OpenAI's and ms-swift's.
WEIGHTS = ("weight", "loss")

_NAMES = (("from", "value"), ("role", "content"))  # Of a turn's role and content.
# These keys hold a part of what was said, which would otherwise be lost without a word.
_UNSUPPORTED = (
    *("tool_calls", "function_call", "tools", "functions", "audio"),
    *("reasoning_content", "reasoning", "thinking"),
)
_IMAGE_SOURCES = ("image", "image_url", "url", "path", "base64")  # Where a part names its image.


class ChatError(ValueError):
    """Something is wrong with one chat. It fails that example, and no other."""


class Turn(NamedTuple):
    """What one side says at once.

    Attributes:
      role: "system", "user" or "assistant".
      parts: Its texts in order, with None where an image stands.
      has_loss: Whether it is an answer that the model is to learn.
    """

    role: str
    parts: list[str | None]
    has_loss: bool = False

    @property
    def text(self) -> str:
        """Its texts, joined."""
        return "".join(part for part in self.parts if part is not None)


def find_fields(example: Example, key: str, op_name: str) -> dict[str, str]:
    """Returns the keys of the fields that hold the chat under `key`, by their names for `parse`.

    The values of `example` may be tensors or their specs.
    """
    present = {name: field for name, field in fields.flatten(example) if fields.within(name, key)}

    def is_text(name: str, rank: int) -> bool:
        return present[name].dtype == tf.string and present[name].shape.rank == rank

    if key in present and is_text(key, rank=0):
        return {JSON: key}
    names = next((pair for pair in _NAMES if f"{key}/{pair[0]}" in present), _NAMES[-1])
    found = {name: f"{key}/{name}" for name in names}
    for field_key in found.values():
        if field_key not in present:
            raise MissingKeyError(f'{op_name}: there is no "{field_key}". {keys_present(example)}')
        if not is_text(field_key, rank=1):
            raise ValueError(f"{op_name}: each turn's {' and '.join(names)} must be strings.")
    others = {name: f"{key}/{name}" for name in (*WEIGHTS, *_UNSUPPORTED)}
    return found | {name: each for name, each in others.items() if each in present}


def parse(stored: Mapping[str, Sequence[bytes]], takes_images: bool) -> list[Turn]:
    """Returns the turns of one chat, or raises a ChatError. What is not UTF-8 becomes U+FFFD.

    Args:
      stored: The value of each field that `find_fields` has found, as a vector.
      takes_images: Whether the row's images will be put into the chat. "<image>" then stands for
        one in a content that is a plain string. In a list of parts it never does.
    """
    if JSON in stored:
        turns = _load_json(stored[JSON][0])
    elif len(set(map(len, stored.values()))) > 1:
        raise ChatError("a turn has no text.")
    else:
        turns = [dict(zip(stored, map(_decode, values))) for values in zip(*stored.values())]

    parsed: list[Turn] = []
    for number, turn in enumerate(turns, 1):
        try:
            parsed.append(_parse_turn(turn, takes_images, count_image_places(parsed)))
        except ChatError as error:
            raise ChatError(f"in turn {number}, {error}") from None
    return parsed


def count_image_places(turns: Sequence[Turn]) -> int:
    """Returns how many images the turns have places for."""
    return sum(turn.parts.count(None) for turn in turns)


def _decode(value: object) -> object:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _load_json(text: bytes) -> list[object]:
    try:
        turns = json.loads(text.decode(errors="replace"))
    except (ValueError, RecursionError):
        turns = None
    if not isinstance(turns, list):
        raise ChatError(f"{arguments.short_repr(_decode(text))} is not a list of turns.")
    return turns


def _parse_turn(turn: object, takes_images: bool, images_before: int) -> Turn:
    names = [pair for pair in _NAMES if isinstance(turn, dict) and turn.get(pair[0]) is not None]
    if not isinstance(turn, dict) or not names:
        raise ChatError('there is neither "role" nor "from".')
    role, content = (turn.get(name) for name in names[0])
    if str(role).lower() not in ROLES:
        raise ChatError(f"the role {arguments.short_repr(role)} is none of {', '.join(ROLES)}.")
    for name in _UNSUPPORTED:
        if turn.get(name):
            raise ChatError(f'"{name}" is not supported. Write it into the text, or remove it.')

    parts: list[str | None] = []
    if isinstance(content, str):
        parts = _split_at_marks(_repair(content)) if takes_images else [_repair(content)]
    elif isinstance(content, list):
        for part in content:
            parts.append(_parse_part(part))
            if takes_images and parts[-1] is None:
                _require_next_image(part, images_before + parts.count(None) - 1)
    else:
        given = arguments.short_repr(content)
        raise ChatError(f'"{names[0][1]}" must be a string or a list of parts, not {given}.')
    role = ROLES[str(role).lower()]
    return Turn(role, parts, has_loss=role == ASSISTANT and _has_weight(turn))


def _has_weight(answer: Mapping[str, object]) -> bool:
    for name in WEIGHTS:
        if answer.get(name) not in (None, 0, 1):
            raise ChatError(f'"{name}" must be 0 or 1, not {arguments.short_repr(answer[name])}.')
    return all(answer.get(name) != 0 for name in WEIGHTS)


def _parse_part(part: object) -> str | None:
    """Returns the text of a typed part, or None for an image."""
    if isinstance(part, dict) and part.get("type") == "text" and isinstance(part.get("text"), str):
        return _repair(part["text"])
    if not isinstance(part, dict) or part.get("type") not in ("image", "image_url"):
        raise ChatError(f"the part {arguments.short_repr(part)} is neither a text nor an image.")
    return None


def _require_next_image(part: Mapping[str, object], index: int) -> None:
    """Raises if an image part may mean another image than the row's next, which has this index."""
    for name in _IMAGE_SOURCES:
        if part.get(name):
            raise ChatError(
                f'an image part has its own "{name}", which is not read. Write the part as '
                '{"type": "image"}, and list the images in the column "images", in the order in '
                "which the chat shows them."
            )
    if part.get("index") not in (None, index):
        raise ChatError(
            f"an image has the index {arguments.short_repr(part['index'])}, where {index} "
            "comes next. Put the row's images in the order in which the chat shows them."
        )


def _split_at_marks(text: str) -> list[str | None]:
    r"""Returns the texts between the marks, and None for each mark.

    The newline with which datasets set a mark apart goes too, as each template has its own. So
    "<image>\nWhat?" gives [None, "What?"], and "What?\n<image>" gives ["What?", None].
    """
    if IMAGE_MARK not in text:
        return [text]
    first, *others = text.split(IMAGE_MARK)
    texts = [first, *(each.removeprefix("\n") for each in others)]
    if not others[-1]:
        texts[-2] = texts[-2].removesuffix("\n")
    parts = [part for each in texts for part in (None, each)][1:]
    return [part for part in parts if part != ""]


def _repair(text: str) -> str:
    """Replaces the lone surrogates that JSON's escapes can spell, but no encoding can."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
