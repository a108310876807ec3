"""Prompts and answers as one row of tokens, under the names of big_vision's PaliGemma."""

import dataclasses
import functools
from collections.abc import Collection
from typing import Annotated, ClassVar

import numpy as np
import tensorflow as tf

from tfext.common.argument_types import Flag, InKey, InKeys, Number, OutKey, Range, Text
from tfext.common.python_calls import call_python
from tfext.engine import fields
from tfext.engine.context import Context
from tfext.engine.field_op import FieldOp
from tfext.engine.fields import Example
from tfext.engine.op import Op, as_source
from tfext.engine.registry import built_in
from tfext.ops import turns, vocabularies
from tfext.ops.tokenizing import MAX_LEN, open_sentencepiece


@built_in
@dataclasses.dataclass(frozen=True)
class Tolen(FieldOp):
    """Cuts or pads a vector of numbers, by default `text`, to a fixed length.

    As in big_vision, a longer vector is cut without an error. `pack` never cuts.

    Args:
      length: The length of the result. None or 0 leaves the vector as it is.
      sticky_end: Whether a vector that is cut keeps its last value, such as an EOS token.
      pad_value: The value to pad with. Give either this or `pad_key`.
      pad_key: A field whose first value is the value to pad with.
    """

    length: Annotated[int, Range(0, MAX_LEN)] | None
    sticky_end: Flag = False
    pad_value: Number | None = None
    pad_key: InKey | None = None
    default_inkey: ClassVar[str] = "text"
    default_outkey: ClassVar[str] = "text"

    def check(self) -> None:
        if self.length and (self.pad_value is None) == (self.pad_key is None):
            raise ValueError("give either pad_value or pad_key.")

    def apply(self, example: Example, context: Context) -> Example:
        row = self.read(example, self.input_key)
        if row.shape.rank != 1 or row.dtype == tf.string:
            raise ValueError(
                f'{self}: "{self.input_key}" is not a vector of numbers. Put tok before it.'
            )
        if not self.length:
            return fields.put(example, self.output_key, row)
        pads = tf.reshape(
            self.read(example, self.pad_key) if self.pad_key else self.pad_value, [-1]
        )
        context.require(tf.size(pads) > 0, f'{self}: "{self.pad_key}" is empty.')
        pad = tf.cast(tf.reduce_sum(pads[:1]), row.dtype)  # Unlike pads[0], this cannot raise.
        if self.sticky_end:
            row = tf.concat([row[:-1][: self.length - 1], row[-1:]], 0)
        row = tf.concat([row, tf.fill([self.length], pad)], 0)
        return fields.put(example, self.output_key, tf.slice(row, [0], [self.length]))


@built_in
@dataclasses.dataclass(frozen=True, init=False)
class MaskedConcat(Op):
    """Joins vectors of tokens, and adds masks that tell the pieces apart.

    For example, `masked_concat(["prefix", "suffix"], mask_loss=[0, 1])` joins two fields into
    `text`, and adds `mask_loss`, which is 1 on the tokens of the suffix.

    Args:
      keys: The fields to join, in order.
      outkey: Where to put the result.
      **masks: Each `name=values` adds a mask that is as long as the result. `values` has one value
        for each of `keys`.
    """

    keys: InKeys
    outkey: OutKey
    masks: tuple[tuple[str, tuple[float, ...]], ...]

    def __init__(
        self, keys: Collection[str], outkey: str = "text", **masks: Collection[float]
    ) -> None:
        for name, value in {"keys": keys, "outkey": outkey, "masks": masks}.items():
            object.__setattr__(self, name, value)
        self.__post_init__()

    def check(self) -> None:
        for name, values in self.masks:
            if not isinstance(values, tuple) or len(values) != len(self.keys):
                raise ValueError(f"{name} must have a value for each of {self.keys}: {values!r}.")

    def writes(self) -> Collection[str]:
        return [self.outkey, *dict(self.masks)]

    def apply(self, example: Example, context: Context) -> Example:
        parts = [self.read(example, key) for key in self.keys]
        for key, part in zip(self.keys, parts):
            if part.shape.rank != 1 or part.dtype != parts[0].dtype:
                raise ValueError(f'{self}: "{key}" is not a vector of tokens. Put tok before it.')
        part_ids = tf.concat([tf.fill(tf.shape(part), i) for i, part in enumerate(parts)], 0)
        masks = {name: tf.gather(values, part_ids) for name, values in self.masks}
        return {**example, self.outkey: tf.concat(parts, 0), **masks}

    def __str__(self) -> str:
        masks = "".join(f", {name}={values!r}" for name, values in self.masks)
        return f"masked_concat({self.keys!r}, {as_source(self.outkey)}{masks})"


@built_in
@dataclasses.dataclass(frozen=True)
class Conversation(Op):
    """Tokenizes the turns of a chat into `text`, `mask_ar` and `mask_loss`, with SentencePiece.

    A turn has `role` and `content`, or `from` and `value`. The roles "user", "human" and "system"
    ask, and "assistant", "gpt" and "model" answer. Any other role is an error. The content is a
    string, or a list of typed parts, of which the texts are joined and the images left out. Such
    lists are parsed in Python.

    Each turn is put into `prompt` or `answer`, and tokenized on its own. The row starts with BOS,
    and each answer ends in EOS. `mask_loss` is 1 on the answers and their EOS tokens, and `mask_ar`
    is 1 from the first answer on. An answer whose `weight` or `loss` is 0 has no loss. The list of
    turns is removed. For a Hugging Face model with a chat template, use `tfext.chat`.

    Args:
      model: A SentencePiece model, in any form that `tok` takes.
      key: The field with the list of turns.
      prompt: The format of a turn of the user or the system, in which {} stands for its text.
      answer: The format of a turn of the assistant.
    """

    model: Text
    key: InKey = "messages"
    prompt: Text = "{}\n"
    answer: Text = "{}"

    def check(self) -> None:
        for name, template in {"prompt": self.prompt, "answer": self.answer}.items():
            if template.count("{}") != 1:
                raise ValueError(f"{name} must hold one {{}}, where a turn's text goes.")
        for token in (self._model.bos, self._model.eos):
            self._model.id_of(token)

    def writes(self) -> Collection[str]:
        return ["text", "mask_ar", "mask_loss"]

    def apply(self, example: Example, context: Context) -> Example:
        roles, texts, has_weight = self._read_turns(example, context)
        lowercase = tf.strings.lower(roles)[:, None]
        answering = [name for name, role in turns.ROLES.items() if role == turns.ASSISTANT]
        is_answer = tf.reduce_any(tf.equal(lowercase, answering), axis=1)
        is_known = tf.reduce_any(tf.equal(lowercase, list(turns.ROLES)), axis=1)
        context.require(
            tf.reduce_all(is_known),
            f'{self}: the role "',
            tf.strings.reduce_join(roles[~is_known][:1]),
            f'" is none of {", ".join(turns.ROLES)}.',
        )
        context.require(tf.equal(tf.size(roles), tf.size(texts)), f"{self}: a turn has no text.")
        others = {key: field for key, field in example.items() if not fields.within(key, self.key)}
        has_loss = is_answer & has_weight
        return others | context.unless_failed(lambda _: self._tokenize(texts, is_answer, has_loss))

    @functools.cached_property
    def _model(self) -> vocabularies.SentencePieceModel:
        return open_sentencepiece(self.model)

    def _read_turns(
        self, example: Example, context: Context
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns each turn's role and text, and False if its weight is 0. JSON needs Python."""
        keys = turns.find_fields(example, self.key, str(self))
        stored = {name: self.read(example, key) for name, key in keys.items()}
        if turns.JSON not in keys:
            roles, texts, *_ = stored.values()
            has_weight = tf.ones_like(roles, tf.bool)
            for weights in (stored[name] for name in turns.WEIGHTS if name in stored):
                has_weight &= tf.not_equal(weights, tf.zeros_like(weights))
            return roles, texts, has_weight
        dtypes = [tf.string, tf.string, tf.bool, tf.string]
        *vectors, problem = call_python(_parse_json, [stored[turns.JSON][None]], dtypes)
        problem = tf.ensure_shape(problem, [])
        context.require(tf.equal(problem, ""), f"{self}: ", problem)
        roles, texts, has_weight = (tf.ensure_shape(vector, [None]) for vector in vectors)
        return roles, texts, has_weight

    def _tokenize(self, texts: tf.Tensor, is_answer: tf.Tensor, has_loss: tf.Tensor) -> Example:
        def fill(template: str) -> tf.Tensor:
            before, after = template.split("{}")
            return tf.strings.join([before, texts, after])

        model = self._model
        filled = tf.where(is_answer, fill(self.answer), fill(self.prompt))
        ids, row_splits = model.tokenize(vocabularies.repair_utf8(filled))

        # The row starts as all EOS, with one spare position after each answer. Each id then goes
        # to its own position, moved up by the number of answers that have ended before it.
        num_eos = tf.cast(is_answer, tf.int64)
        turn_of_position = tf.ragged.row_splits_to_segment_ids(
            row_splits + tf.pad(tf.cumsum(num_eos), [[1, 0]])
        )
        shifts = tf.repeat(tf.cumsum(num_eos, exclusive=True), row_splits[1:] - row_splits[:-1])
        positions = tf.range(row_splits[-1]) + shifts
        row = tf.fill(tf.shape(turn_of_position), model.id_of(model.eos))
        row = tf.tensor_scatter_nd_update(row, positions[:, None], ids)

        def to_mask(of_turn: tf.Tensor) -> tf.Tensor:
            return tf.pad(tf.gather(tf.cast(of_turn, tf.int32), turn_of_position), [[1, 0]])

        return {
            "text": tf.pad(row, [[1, 0]], constant_values=model.id_of(model.bos)),
            "mask_ar": tf.minimum(tf.cumsum(to_mask(is_answer)), 1),
            "mask_loss": to_mask(has_loss),
        }


def _parse_json(stored: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, bytes]:
    """Returns the role, text and `has_loss` of each turn in a JSON chat, and what is wrong."""
    try:
        chat, problem = turns.parse({turns.JSON: stored.tolist()}, takes_images=False), ""
    except turns.ChatError as error:
        chat, problem = [], str(error)
    roles = np.array([turn.role.encode() for turn in chat], object)
    texts = np.array([turn.text.encode() for turn in chat], object)
    return roles, texts, np.array([turn.has_loss for turn in chat], bool), problem.encode()
