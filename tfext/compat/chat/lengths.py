"""Counts the tokens of each record's chat, without decoding an image.

A length is the sum of two parts, which are cached apart. The text's tokens depend on the chats and
on the model's tokenizer and template, and the images' sizes only on the images' files. So another
model, or another `max_pixels`, reads no image again.
"""

import contextlib
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from tfext.common import cache, progress
from tfext.compat.chat import steps
from tfext.compat.chat.image_tokens import count_image_tokens
from tfext.compat.chat.model import ChatModel
from tfext.engine.checks import Checks
from tfext.engine.fields import Example, Field
from tfext.engine.steps import Step
from tfext.ops.turns import ChatError
from tfext.sources.chats import BOTH_IMAGE_KEYS, IMAGE_KEYS
from tfext.sources.list_sizes import list_sizes, map_records
from tfext.sources.mix import Mix
from tfext.sources.source import Source, stored_examples

Chat = dict[str, list[bytes]]  # What `ChatModel.tokenize` takes.

_FAILED = -1  # In place of the number of places for images.
_ROWS_AT_ONCE = 1024


def measure_lengths(
    model: ChatModel, augment: Sequence[Step], source: Source, skips: bool
) -> np.ndarray:
    """Returns each record's number of tokens. A bad record raises, or with `skips` gets 0."""
    if isinstance(source, Mix):
        parts = [measure_lengths(model, augment, part, skips) for part in source.sources]
        return np.concatenate(parts)
    specs = stored_examples(source).element_spec
    chats, is_readable = _read_chats(source, specs)
    text = _count_text_tokens(model, chats)
    lengths, num_images = text["tokens"].copy(), np.zeros(len(source), np.int64)
    num_columns = np.zeros(len(source), np.int64)
    for key in filter(specs.__contains__, IMAGE_KEYS):
        images = list_sizes(source, key)
        if model.family:
            records = np.repeat(np.arange(len(source)), images.counts)
            np.add.at(lengths, records, count_image_tokens(model.family, augment, images.sizes))
        num_images += images.counts
        num_columns += images.counts > 0
        is_readable &= images.ok

    is_ok = is_readable & (num_columns < 2) & (text["places"] == num_images)
    if skips or is_ok.all():
        return np.where(is_ok, lengths, 0)
    record = int(np.argmin(is_ok))
    if not is_readable[record]:
        reason = "it cannot be read, or one of its images is missing or damaged. `load` says which."
    elif num_columns[record] > 1:
        reason = BOTH_IMAGE_KEYS
    else:
        reason = _explain_failure(model, chats[record], num_images[record])
    name = source.name(tf.constant([record], tf.int64))[0].numpy().decode(errors="replace")
    raise ValueError(f'{name}: chat: {reason} With on_error="skip", such a row gets the length 0.')


def _explain_failure(model: ChatModel, chat: Chat, num_images: int) -> str:
    """Returns what is wrong with a chat, which the cache does not keep."""
    try:
        model.require_images(model.tokenize(chat).num_images, num_images)
    except ChatError as error:
        return str(error)
    raise AssertionError("The chat is valid.")


def _read_chats(source: Source, specs: Example) -> tuple[list[Chat], np.ndarray]:
    """Returns each record's chat, and whether the record could be read."""
    keys, columns = steps.select_chat_fields(specs).keys(), source.facts.columns
    if keys <= columns.keys():  # They are in memory, so no image has to be read.
        chats = _split_rows(steps.read_chat({key: columns[key] for key in keys}, specs))
        return chats, np.ones(len(source), bool)

    def read(example: Example, context: Checks) -> tuple[Example, tf.Tensor]:
        return steps.read_chat(example), context.ok

    chats, was_read = [], []
    for batch, ok in map_records(source, read).ragged_batch(_ROWS_AT_ONCE):
        chats += _split_rows(batch)
        was_read += ok.numpy().tolist()
    return chats, np.array(was_read, bool)


def _split_rows(columns: Mapping[str, Field]) -> list[Chat]:
    lists = [
        column.to_list() if isinstance(column, tf.RaggedTensor) else column.numpy().tolist()
        for column in columns.values()
    ]
    return [dict(zip(columns, row)) for row in zip(*lists)]


def _count_text_tokens(model: ChatModel, chats: Sequence[Chat]) -> cache.Arrays:
    """Returns each chat's number of `tokens` apart from images, and of `places` for images."""

    def count() -> cache.Arrays:
        tokens, places = np.zeros(len(chats), np.int64), np.full(len(chats), _FAILED)
        for record in progress.track(range(len(chats)), "chats"):
            with contextlib.suppress(ChatError):
                chat = model.tokenize(chats[record])
                tokens[record], places[record] = len(chat.ids) - chat.num_images, chat.num_images
        return {"tokens": tokens, "places": places}

    # The kind holds a hash of all the contents, so the entry belongs to no one file.
    hashes = [cache.digest([repr(chat)]) for chat in chats]
    kind = f"chat tokens 1 {cache.digest([model.digest, *hashes])}"
    return cache.of_content(kind, "/", b"", count)
