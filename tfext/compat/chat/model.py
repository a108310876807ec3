"""A model's template, tokenizer and family together: from one row's chat to its ids and labels."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

import tfext
from tfext.common import cache
from tfext.compat.chat import answers, families, tokenizer
from tfext.compat.chat.template import ChatTemplate
from tfext.compat.pretrained.files import ModelFiles
from tfext.ops import turns
from tfext.ops.turns import ASSISTANT, IMAGE_MARK, ChatError, Turn

IGNORED = -100  # The label of a token that has no loss.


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
        """Returns the tokens of a chat, from the fields that hold it, or raises a ChatError."""
        return self._tokenize_turns(turns.parse(stored, has_marks=self.family is not None))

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

        # Only a template's output shows a token that it puts together, as in '<|' + role + '|>'.
        sample = [Turn("user", [None, "Why?"] if family else ["Why?"]), Turn(ASSISTANT, ["So."])]
        texts = [self._template.source, self._template.render(sample), self._render_system(sample)]
        control_text = " ".join([*texts, *file.named_tokens.values()])
        image_tokens = (family.token, *family.other_tokens) if family else ()
        expansions = family.expansions if family else {}
        self._tokenizer = tokenizer.ChatTokenizer(
            file.tokenizer, control_text, image_tokens, expansions
        )
        self.image_id = self._tokenizer.find_id(family.token) if family else -1
        self._tokenize_turns(sample)  # A template that fails on any chat is an error now.

        today = self._template.now.date() if "strftime_now" in self._template.source else None
        settings = repr((tfext.__version__, file.named_tokens, image_tokens, expansions, today))
        self.digest = cache.digest([self._tokenizer.digest, ascii(control_text), settings])

    def _render_system(self, sample: list[Turn]) -> str:
        try:
            return self._template.render([Turn("system", ["Well."]), *sample])
        except ChatError:  # Some templates refuse a system turn.
            return ""

    def _tokenize_turns(self, chat: Sequence[Turn]) -> Tokens:
        escape = self._tokenizer.escape
        escaped = [Turn(role, [part and escape(part) for part in parts]) for role, parts in chat]
        pieces = answers.split_at_answers(self._template, escaped)
        # In transformers, a processor adds BOS unless the template has, and a tokenizer never does.
        has_bos = self._bos is not None and pieces[0].startswith(self._bos)
        ids, is_answer = self._tokenizer.encode(pieces, self.family is not None and not has_bos)

        is_image = ids == self.image_id
        num_placed, num_images = np.count_nonzero(is_image), turns.count_images(chat)
        if num_placed != num_images:
            raise ChatError(
                f"the chat template in {self._template.file} places {num_placed} of {num_images} "
                "images. It may take images only in the user's turns."
            )
        return Tokens(ids, np.where(is_answer & ~is_image, ids, IGNORED), is_image)
