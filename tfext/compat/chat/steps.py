"""The two ops that `tfext.chat` puts around those for the images, and the padding of its batches.

They have no names in specs, because their argument is an opened model.
"""

import dataclasses
import functools
from collections.abc import Collection, Sequence
from typing import ClassVar

import numpy as np
import tensorflow as tf

from tfext.common.python_calls import call_python
from tfext.compat.chat.model import IGNORED, UNSUPPORTED, ChatModel
from tfext.compat.pretrained.common import PIXEL_VALUES
from tfext.engine import collation, fields
from tfext.engine.context import Context
from tfext.engine.fields import Example, Field, MissingKeyError, keys_present
from tfext.engine.image_lists import NUM_IMAGES, as_list
from tfext.engine.list_loop import count_images
from tfext.engine.op import Op, as_source
from tfext.engine.roles import ImageList
from tfext.ops import turns
from tfext.sources.chats import BOTH_IMAGE_KEYS, CHAT_KEYS, IMAGE_KEYS, SIDE_KEYS, SYSTEM_KEY

_GRID = "image_grid_thw"


def select_chat_fields(example: Example) -> Example:
    """Returns the fields of an example, or of its spec, that `read_chat` looks at."""
    return {
        key: field
        for key, field in fields.flatten(example)
        if any(fields.within(key, outer) for outer in (*CHAT_KEYS, *SIDE_KEYS))
    }


def read_chat(example: Example, spec: Example | None = None) -> dict[str, Field]:
    """Returns the vectors that `ChatModel.tokenize` takes, by their names there.

    If `spec` is given, it describes one record, and `example` and the result have a row for each.
    """
    one = example if spec is None else spec
    num_axes = int(spec is not None)
    chat_fields = turns.find_fields(one, _find_chat_key(one), "chat")
    chat = {name: fields.get(example, key) for name, key in chat_fields.items()}
    for key, field in fields.flatten(example):
        column = key.partition("/")[0]
        if key == SYSTEM_KEY and field.dtype == tf.string and field.shape.rank == num_axes:
            chat[key] = field
        elif column in SIDE_KEYS:
            has_content = tf.ragged.map_flat_values(_is_content, field)
            has_content = tf.reduce_any(has_content, list(range(num_axes, field.shape.rank)))
            chat[UNSUPPORTED] = tf.where(has_content, column, chat.get(UNSUPPORTED, ""))
    return {name: f[..., None] if f.shape.rank == num_axes else f for name, f in chat.items()}


def _is_content(values: tf.Tensor) -> tf.Tensor:
    """Returns False for each value that a source gives for a row that lacks this field."""
    if values.dtype == tf.string:
        return ~tf.strings.regex_full_match(values, r"\s*(\[\s*\]|\{\}|null)?\s*")
    return ~tf.math.is_nan(values) if values.dtype.is_floating else tf.ones_like(values, tf.bool)


def _find_chat_key(example: Example) -> str:
    keys = [key for key, _ in fields.flatten(example)]
    found = [each for each in CHAT_KEYS if any(fields.within(key, each) for key in keys)]
    if not found:
        raise MissingKeyError(
            f'chat: there is no "messages" and no "conversations". {keys_present(example)}'
        )
    if len(found) > 1:
        raise _make_ambiguity_error(found)
    return found[0]


def _make_ambiguity_error(keys: Sequence[str]) -> ValueError:
    return ValueError(
        f'chat: the example has both "{keys[0]}" and "{keys[1]}". If each row has only one, rename '
        "them to the same key. Otherwise leave one out, with drop or the columns= of tfext.Table."
    )


@dataclasses.dataclass(frozen=True)
class SelectChat(Op):
    """Keeps only the turns and the images of a row, which it makes a list under `image`.

    Attributes:
      keeps_images: False for a model that takes only text. The images are then only counted.
    """

    keeps_images: bool = True
    never_throws: ClassVar[bool] = True

    def apply(self, example: Example, context: Context) -> Example:
        _find_chat_key(example)  # Its error lists the example's keys, so it comes before they go.
        selected = select_chat_fields(example)
        lists = [as_list(example[key]) for key in IMAGE_KEYS if key in example] or [as_list(None)]
        images = lists[0]
        if len(lists) > 1:  # As when two datasets were joined, each with a column of its own.
            if any(each.dtype != tf.string for each in lists):
                raise _make_ambiguity_error(IMAGE_KEYS)
            has_both = (tf.size(lists[0]) > 0) & (tf.size(lists[1]) > 0)
            context.require(~has_both, f"chat: {BOTH_IMAGE_KEYS}")
            images = tf.concat(lists, axis=0)
        selected[NUM_IMAGES] = count_images(images)
        if not self.keeps_images:
            return selected
        context.state = context.state.with_role("image", ImageList())
        return {**selected, "image": images}


@dataclasses.dataclass(frozen=True)
class TokenizeChat(Op):
    """Replaces the turns by the model's text inputs and `labels`. It follows the images' ops."""

    model: ChatModel
    max_length: int | None = None
    never_throws: ClassVar[bool] = True

    def reads(self) -> Collection[str]:
        return [*CHAT_KEYS, *SIDE_KEYS, _GRID, NUM_IMAGES]

    def writes(self) -> Collection[str]:
        return list(self._get_fills())

    def needs_pixels(self, key: str) -> bool:
        return False

    def runs_as(self, native: bool) -> str:
        return "Python, in the libraries jinja2 and tokenizers"

    def apply(self, example: Example, context: Context) -> Example:
        chat = read_chat(example)

        def tokenize(inner: Context) -> tuple[tf.Tensor, tf.Tensor]:
            function = functools.partial(self._tokenize, list(chat))
            inputs = [self._count_image_tokens(example), *chat.values()]
            ids, labels, problem = call_python(function, inputs, [tf.int64, tf.int64, tf.string])
            problem = tf.ensure_shape(problem, [])
            inner.require(tf.equal(problem, ""), "chat: ", problem)
            return tf.ensure_shape(ids, [None]), tf.ensure_shape(labels, [None])

        ids, labels = context.unless_failed(tokenize)
        result = {"input_ids": ids, "attention_mask": tf.ones_like(ids), "labels": labels}
        family = self.model.family
        if family and family.type_key:
            result[family.type_key] = tf.cast(tf.equal(ids, self.model.image_id), tf.int64)
        for key, fill in self._get_fills().items():
            rule = PadTokens(self.model.pads_left, blanks_copies=key == "labels", fill=fill)
            context.state = context.state.update(key, collate=rule)
        return result | {key: example[key] for key in (PIXEL_VALUES, _GRID) if key in example}

    def __str__(self) -> str:
        limit = f", max_length={self.max_length}" if self.max_length else ""
        return f"tokenize_chat({as_source(self.model.name)}{limit})"

    def _get_fills(self) -> dict[str, int]:
        """Returns the value that pads each of the fields that it writes."""
        fills = {"input_ids": self.model.pad_id, "attention_mask": 0, "labels": IGNORED}
        family = self.model.family
        return fills | ({family.type_key: 0} if family and family.type_key else {})

    def _count_image_tokens(self, example: Example) -> tf.Tensor:
        family = self.model.family
        if family and family.tokens_per_image is None:
            return family.count_tokens_in_grids(example[_GRID])
        count = tf.constant(family.tokens_per_image if family else 0, tf.int64)
        return tf.fill([example[NUM_IMAGES]], count)

    def _tokenize(
        self, names: Sequence[str], image_tokens: np.ndarray, *stored: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, bytes]:
        """Returns the ids and labels of one chat, and what is wrong with it. It runs in Python."""
        try:
            tokens = self.model.tokenize({name: each.tolist() for name, each in zip(names, stored)})
            self.model.require_images(tokens.num_images, len(image_tokens))
            repeats = np.ones_like(tokens.ids)
            repeats[tokens.is_image] = image_tokens
            self._require_fits(repeats.sum(), image_tokens.sum())
        except turns.ChatError as error:
            nothing = np.zeros(0, np.int64)
            return nothing, nothing, str(error).encode(errors="replace")
        return np.repeat(tokens.ids, repeats), np.repeat(tokens.labels, repeats), b""

    def _require_fits(self, length: int, num_image_tokens: int) -> None:
        if self.max_length and length > self.max_length:
            images = f", {num_image_tokens} of them for images" if num_image_tokens else ""
            raise turns.ChatError(
                f"it has {length} tokens{images}, which is over max_length={self.max_length}. "
                'Raise max_length, or leave such rows out with on_error="skip".'
            )


@dataclasses.dataclass(frozen=True)
class PadTokens(collation.Ragged):
    """Pads vectors with `fill` to the longest in the batch, on the right or on the left.

    They stay ragged until no row will be dropped or replaced, so no column is only padding.

    Attributes:
      on_left: On which side it pads.
      blanks_copies: Whether a row that is not `valid`, and so repeats another, is all `fill`.
    """

    on_left: bool
    blanks_copies: bool

    def finish(
        self, key: str, field: Field, valid: tf.Tensor, names: collation.RecordNames
    ) -> Example:
        if self.blanks_copies:
            is_kept = valid | ~tf.reduce_any(valid)  # Without any label, the loss would be NaN.
            is_kept = tf.repeat(is_kept, field.row_lengths())
            fill = self.padding_value(key, field.dtype)
            field = field.with_values(tf.where(is_kept, field.values, fill))
        if not self.on_left:
            return {key: field.to_tensor(self.fill)}
        return {key: tf.reverse(tf.reverse(field, [1]).to_tensor(self.fill), [1])}
