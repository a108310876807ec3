"""A model's template, tokenizer and family together: from one row's chat to its ids and labels."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

import tfext
from tfext.common import cache
from tfext.compat.chat import answers, families, tokenizer
from tfext.compat.chat.template import ChatTemplate
from tfext.compat.pretrained.files import ModelFiles
from tfext.ops import turns
from tfext.ops.turns import ASSISTANT, IMAGE_MARK, SYSTEM, USER, ChatError, Turn
from tfext.sources.chats import SYSTEM_KEY

IGNORED = -100  # The label of a token that has no loss.
UNSUPPORTED = "unsupported"  # See `ChatModel.tokenize`.


class Tokens(NamedTuple):
    """A tokenized chat, in which each image still takes one token."""

    ids: np.ndarray
    labels: np.ndarray
    is_image: np.ndarray

    @property
    def num_images(self) -> int:
        return int(np.count_nonzero(self.is_image))


class ChatModel:
    """What a model's files say about its inputs. Any number of threads may use it at once.

    Attributes:
      name: The model's folder, or its name on the hub.
      family: How it takes images, or None if it takes only text.
      image_id: The id of the token that is repeated for an image, or -1.
      pad_id: The id that pads a batch.
      pads_left: On which side it does.
      digest: A hash of all that `tokenize` depends on.
    """

    def __init__(self, model: str | os.PathLike[str]) -> None:
        self._given = model
        files = ModelFiles(model)
        self.name = files.name
        try:
            self._open(files)
        except (TypeError, ValueError) as error:
            names_model = str(error).startswith(self.name)
            raise ValueError(str(error) if names_model else f"{self.name}: {error}") from None

    def __reduce__(self) -> tuple[type["ChatModel"], tuple[object]]:
        """A compiled template cannot be pickled, so another process reads the files again."""
        return ChatModel, (self._given,)

    def tokenize(self, stored: Mapping[str, Sequence[bytes]]) -> Tokens:
        """Returns the tokens of a chat, or raises a ChatError.

        Args:
          stored: What `turns.parse` takes. It may also have a system prompt under `SYSTEM_KEY`, and
            under `UNSUPPORTED` the key of a column, such as "tools", for which the row is refused.
        """
        stored = dict(stored)
        system, unsupported = (
            stored.pop(key, [b""])[0].decode(errors="replace") for key in (SYSTEM_KEY, UNSUPPORTED)
        )
        if unsupported:
            raise ChatError(
                f'"{unsupported}" is not supported, since a chat may have only text and images. '
                'Remove it, or leave such rows out with on_error="skip".'
            )
        chat = turns.parse(stored, takes_images=self.family is not None)
        return self._tokenize_turns(_add_system_prompt(system, chat) if system else chat)

    def require_images(self, num_places: int, num_images: int) -> None:
        """Raises a ChatError unless a chat has one place for each of its row's images."""
        if num_images and self.family is None:
            raise ChatError(f"it has images, but {self.name} takes only text.")
        if num_places != num_images:
            raise ChatError(
                f'its turns have {num_places} {IMAGE_MARK} marks or image parts, but its "images" '
                f'or "image" has {num_images}. Each image needs exactly one.'
            )

    def _open(self, files: ModelFiles) -> None:
        file = tokenizer.open_tokenizer(files)
        self.pad_id, self.pads_left = file.pad_id, file.pads_left
        self._bos = file.named_tokens.get("bos_token")
        self.family = family = families.find_family(files, file.named_tokens)
        self._template = ChatTemplate(files, file.named_tokens, takes_parts=family is not None)

        question = Turn(USER, [None, "Why?"] if family else ["Why?"])
        sample = [question, Turn(ASSISTANT, ["So."], has_loss=True)]
        written = self._survey_template(sample, file.named_tokens.values())
        image_tokens = (family.token, *family.other_tokens) if family else ()
        expansions = family.expansions if family else {}
        self._tokenizer = tokenizer.ChatTokenizer(file.tokenizer, written, image_tokens, expansions)
        self.image_id = self._tokenizer.find_id(family.token) if family else -1
        self._tokenize_turns(sample)  # A template that fails on any chat is an error now.

        today = self._template.now.date() if "strftime_now" in self._template.source else None
        settings = repr((tfext.__version__, file.named_tokens, image_tokens, expansions, today))
        self.digest = cache.digest([self._tokenizer.digest, ascii(written), settings])

    def _survey_template(
        self, sample: list[Turn], named_tokens: Iterable[str]
    ) -> tokenizer.TemplateTexts:
        """Only its output shows a token that a template puts together, as in '<|' + role + '|>'."""
        pieces = answers.split_at_answers(self._template, sample)
        rendered = "".join(pieces)
        try:  # This replaces a default system prompt, which may mention tokens for answers.
            with_system = self._template.render([Turn(SYSTEM, ["Well."]), *sample])
        except ChatError:  # Some templates refuse a system turn.
            with_system = rendered
        everything = " ".join([self._template.source, rendered, with_system, *named_tokens])
        return tokenizer.TemplateTexts(everything, turns=with_system, ending=pieces[-1])

    def _escape(self, turn: Turn) -> Turn:
        escape = self._tokenizer.escape
        return turn._replace(parts=[None if part is None else escape(part) for part in turn.parts])

    def _tokenize_turns(self, chat: Sequence[Turn]) -> Tokens:
        pieces = answers.split_at_answers(self._template, list(map(self._escape, chat)))
        # In transformers, a processor adds BOS unless the template has, and a tokenizer never does.
        has_bos = self._bos is not None and pieces[0].startswith(self._bos)
        ids, is_answer = self._tokenizer.encode(pieces, self.family is not None and not has_bos)

        is_image = ids == self.image_id
        num_placed, num_images = np.count_nonzero(is_image), turns.count_image_places(chat)
        if num_placed != num_images:
            raise ChatError(
                f"the chat template in {self._template.file} places {num_placed} of {num_images} "
                "images. It may take images only in the user's turns."
            )
        return Tokens(ids, np.where(is_answer & ~is_image, ids, IGNORED), is_image)


def _add_system_prompt(prompt: str, chat: list[Turn]) -> list[Turn]:
    if not chat or chat[0].role != SYSTEM:
        return [Turn(SYSTEM, [prompt]), *chat]
    if chat[0].text != prompt:
        raise ChatError(
            f'its first turn and its column "{SYSTEM_KEY}" give different system prompts.'
        )
    return chat
