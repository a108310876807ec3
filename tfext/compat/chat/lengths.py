"""Counts the tokens of each record's chat, without decoding an image.

A length is the sum of two parts, which are cached apart. The text's tokens depend on the chats and
on the model's tokenizer and template, and the images' sizes only on the images' files. So another
model, or another `max_pixels`, reads no image again.
"""

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import tensorflow as tf

from tfext.common import cache, progress
from tfext.compat.chat import steps
from tfext.compat.chat.model import ChatModel
from tfext.ops.turns import ChatError
from tfext.sources.chats import IMAGE_KEYS
from tfext.sources.list_sizes import list_sizes
from tfext.sources.source import Source, stored_examples

_FAILED = -1  # In place of the number of places for images.


def measure_lengths(model: ChatModel, source: Source, skips: bool) -> np.ndarray:
    """Returns each record's number of tokens. A bad record raises, or with `skips` gets 0."""
    specs = stored_examples(source).element_spec
    columns = {name: source.column(key) for name, key in steps.find_chat_fields(specs).items()}
    text = _count_text_tokens(model, columns, len(source))
    lengths, num_images = text["tokens"].copy(), np.zeros(len(source), np.int64)
    is_readable, num_columns = np.ones(len(source), bool), np.zeros(len(source), np.int64)
    for key in filter(specs.__contains__, IMAGE_KEYS):
        images = list_sizes(source, key)
        if model.family:
            records = np.repeat(np.arange(len(source)), images.counts)
            np.add.at(lengths, records, model.family.count_tokens(images.sizes))
        num_images += images.counts
        num_columns += images.counts > 0
        is_readable &= images.ok

    is_ok = is_readable & (num_columns < 2) & (text["places"] == num_images)
    if skips or is_ok.all():
        return np.where(is_ok, lengths, 0)
    record = int(np.argmin(is_ok))
    try:
        if not is_readable[record]:
            raise ChatError("one of its images is missing or damaged.")
        places = model.tokenize(_get_chat(columns, record)).num_images
        model.require_images(places, num_images[record])
        raise ChatError('it has both "images" and "image".')
    except ChatError as error:
        name = source.name(tf.constant([record], tf.int64))[0].numpy().decode(errors="replace")
        raise ValueError(
            f'{name}: chat: {error} With on_error="skip", such a row gets the length 0.'
        ) from None


def _count_text_tokens(
    model: ChatModel, columns: Mapping[str, np.ndarray], num_records: int
) -> cache.Arrays:
    """Returns each chat's number of `tokens` apart from images, and of `places` for images."""

    def count() -> cache.Arrays:
        tokens, places = np.zeros(num_records, np.int64), np.full(num_records, _FAILED)
        for record in progress.track(range(num_records), "chats"):
            with contextlib.suppress(ChatError):
                chat = model.tokenize(_get_chat(columns, record))
                tokens[record], places[record] = len(chat.ids) - chat.num_images, chat.num_images
        return {"tokens": tokens, "places": places}

    def hash_chats() -> Iterator[str]:
        for record in range(num_records):
            yield cache.digest([repr(_get_chat(columns, record))])

    # The kind holds a hash of all the contents, so the entry belongs to no one file.
    kind = f"chat tokens 1 {cache.digest(itertools.chain([model.digest], hash_chats()))}"
    return cache.of_content(kind, "/", b"", count)


def _get_chat(columns: Mapping[str, np.ndarray], record: int) -> dict[str, Sequence[bytes]]:
    cells = {name: column[record] for name, column in columns.items()}
    return {name: [cell] if isinstance(cell, bytes) else list(cell) for name, cell in cells.items()}
