"""Finds a model's chat template, and renders it as transformers does."""

import datetime
import importlib.metadata
import re
from collections.abc import Mapping, Sequence

from tfext import storage
from tfext.compat.pretrained.files import ModelFiles
from tfext.ops.turns import ChatError, Turn

_MAX_TEMPLATE_BYTES = 2**20
_JINJA_FILE = "chat_template.jinja"
# Where transformers looks, in its order. Its processors do not fall back on the last of theirs.
_PROCESSOR_FILES = (
    "processor_config.json",
    "chat_template.json",
    _JINJA_FILE,
    "tokenizer_config.json",
)
_TOKENIZER_FILES = (_JINJA_FILE, "tokenizer_config.json")
_MIN_JINJA_VERSION = (3, 1, 6)  # A template can escape the sandbox of the earlier ones.


class ChatTemplate:
    """A compiled chat template.

    Attributes:
      file: The name of the file that it is from.
      source: Its text.
      now: The time that `strftime_now` prints. It is fixed, so that a chat keeps its length.
    """

    def __init__(self, files: ModelFiles, tokens: Mapping[str, str], takes_parts: bool) -> None:
        """Finds and compiles it.

        Args:
          files: The model's files.
          tokens: The special tokens that it may use by name, such as "bos_token".
          takes_parts: Whether a turn's content is a list of typed parts, as for a model that takes
            images, and not one string.
        """
        _require_jinja()
        from tfext.compat.chat import sandbox

        self.file, self.source = _find(files, _PROCESSOR_FILES if takes_parts else _TOKENIZER_FILES)
        try:
            self._compiled = sandbox.compile_template(self.source)
        except Exception as error:  # Deep nesting, for one, is a RecursionError or a SyntaxError.
            raise ValueError(f"the chat template in {self.file} is not valid: {error}") from None
        self._render = sandbox.render
        self._takes_parts = takes_parts
        self.now = datetime.datetime.now()
        self._variables = {
            **tokens,
            "tools": None,
            "documents": None,
            "strftime_now": self.now.strftime,
        }

    def render(self, turns: Sequence[Turn], add_generation_prompt: bool = False) -> str:
        """Returns the text of a chat, or raises a ChatError."""
        messages = [{"role": turn.role, "content": self._make_content(turn)} for turn in turns]
        chat = {"messages": messages, "add_generation_prompt": add_generation_prompt}
        try:
            return self._render(self._compiled, self._variables | chat)
        except Exception as error:  # A template is a program, and can raise anything.
            reason = (str(error)[:500] or type(error).__name__).rstrip(".")
            raise ChatError(f"the chat template in {self.file} failed: {reason}.") from None

    def _make_content(self, turn: Turn) -> str | list[dict[str, str]]:
        if not self._takes_parts:
            return turn.text
        return [
            {"type": "image"} if part is None else {"type": "text", "text": part}
            for part in turn.parts
        ]


def _require_jinja() -> None:
    try:
        version = importlib.metadata.version("jinja2")
    except importlib.metadata.PackageNotFoundError:
        version = "0"
    if tuple(map(int, re.findall(r"\d+", version))) < _MIN_JINJA_VERSION:
        raise ImportError("tfext.chat needs the library jinja2>=3.1.6: pip install 'tfext[hf]'.")


def _find(files: ModelFiles, candidates: Sequence[str]) -> tuple[str, str]:
    """Returns the first of these files that has a template, and that template."""
    too_large = f"is too large; the limit is {_MAX_TEMPLATE_BYTES:,} bytes."
    for file in candidates:
        source: object = None
        if file != _JINJA_FILE:
            source = _choose_default(files.read_config(file).get("chat_template"), file)
        elif path := files.find(file):
            if storage.stat(path).stamp.size > _MAX_TEMPLATE_BYTES:
                raise ValueError(f"{file} {too_large}")
            source = storage.read_text(path)
        if source is None:
            continue
        if not isinstance(source, str):
            raise ValueError(f"the chat_template in {file} is not a string.")
        if len(source) > _MAX_TEMPLATE_BYTES:
            raise ValueError(f"the chat_template in {file} {too_large}")
        return file, source
    raise files.make_missing_error(
        f"no chat template. Use the model's instruction-tuned version, or put a {_JINJA_FILE} into "
        "a copy of its folder"
    )


def _choose_default(templates: object, file: str) -> object:
    """A config may hold several templates by name, in a dict or a list."""
    if isinstance(templates, list):
        entries = [entry for entry in templates if isinstance(entry, dict)]
        templates = {str(entry.get("name")): entry.get("template") for entry in entries}
    if not isinstance(templates, dict):
        return templates
    if "default" not in templates:
        raise ValueError(f'none of the chat templates in {file} is named "default".')
    return templates["default"]
