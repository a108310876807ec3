"""Ops on text: lowercasing, and tokenizing one string or a batch to a fixed length."""

import dataclasses
import functools
from typing import ClassVar

import numpy as np
import tensorflow as tf

from tfext import _arguments
from tfext.ops import seeds, vocabularies
from tfext.ops.base import Context, Example, FieldOp, register

MAX_LEN = 2**20


@dataclasses.dataclass(frozen=True)
class _TextOp(FieldOp):
    _batchable: ClassVar[bool] = True

    def _texts(self, example: Example) -> tf.Tensor:
        key = self._keys(inkey="text")[0]
        texts = self.read(example, key)
        if not isinstance(texts, tf.Tensor) or texts.dtype != tf.string:
            raise ValueError(f'{self}: "{key}" must be a string tensor, not {texts!r}.')
        return texts


@register
@dataclasses.dataclass(frozen=True)
class Lower(_TextOp):
    """Lowercases text in any script, in place unless `outkey` is given."""

    def apply(self, example: Example, context: Context) -> Example:
        outkey = self.outkey or self._keys(inkey="text")[0]
        return {**example, outkey: vocabularies.lower(vocabularies.repair(self._texts(example)))}


@dataclasses.dataclass(frozen=True)
class _Tokenizer(_TextOp):
    """Subclasses have the fields `max_len` and `sample_if_multi`, where big_vision puts them."""

    mask_key: str | None = dataclasses.field(default=None, kw_only=True)

    def check(self) -> None:
        super().check()
        _arguments.integer("max_len", vars(self)["max_len"], 1, MAX_LEN)
        _arguments.boolean("sample_if_multi", vars(self)["sample_if_multi"])
        _arguments.text("mask_key", self.mask_key or "")

    def apply(self, example: Example, context: Context) -> Example:
        texts = self._texts(example)
        if vars(self)["sample_if_multi"] and (texts.shape.rank or 0) > context._batched:
            texts = _draw_one(texts, context)
        tokens, lengths = self._encode(vocabularies.repair(tf.reshape(texts, [-1])))

        max_len = vars(self)["max_len"]
        outputs = {self._keys(outkey="labels")[1]: tokens}
        if self.mask_key:
            outputs[self.mask_key] = tf.sequence_mask(lengths, max_len, tf.int32)
        shape, static = (
            tf.concat([tf.shape(texts), [max_len]], 0),
            texts.shape.concatenate([max_len]),
        )
        shape = static if static.is_fully_defined() else shape
        return example | {
            k: tf.ensure_shape(tf.reshape(v, shape), static) for k, v in outputs.items()
        }

    def _encode(self, texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """For a vector of texts: their padded ids, and how many of each are not padding."""
        raise NotImplementedError


@register
@dataclasses.dataclass(frozen=True)
class Tokenize(_Tokenizer):
    """SentencePiece ids. `eos` is "none", "yes" (it may be cut off) or "sticky" (always kept)."""

    max_len: int
    eos: str
    model: str
    lower: bool = True
    sample_if_multi: bool = True
    pad_value: str | int = "<pad>"
    add_bos: bool = False

    def check(self) -> None:
        super().check()
        _arguments.one_of("eos", self.eos, ("none", "yes", "sticky"))
        _arguments.boolean("lower", self.lower)
        _arguments.boolean("add_bos", self.add_bos)
        self._special_ids()

    @property
    def vocab_size(self) -> int:
        return len(self._model.pieces)

    @functools.cached_property
    def _model(self) -> vocabularies.SentencePieceModel:
        return vocabularies.sentencepiece(_arguments.path("model", self.model))

    def _special_ids(self) -> tuple[list[int], list[int], int]:
        """What goes before the pieces, what goes after them, and the padding."""
        model = self._model
        if isinstance(self.pad_value, str):
            pad = model.id_of(self.pad_value)
        else:
            pad = _arguments.integer("pad_value", self.pad_value, -(2**31), 2**31 - 1)
        start = [model.id_of(model.bos)] if self.add_bos else []
        return start, [] if self.eos == "none" else [model.id_of(model.eos)], pad

    def _encode(self, texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        pieces = self._model.tokenize(vocabularies.lower(texts) if self.lower else texts)
        return lay_out(pieces, self.max_len, *self._special_ids(), sticky=self.eos == "sticky")


@register
@dataclasses.dataclass(frozen=True)
class BertTokenize(_Tokenizer):
    """Uncased WordPiece ids after [CLS]. The style "huggingface" gives that library's."""

    vocab_path: str
    max_len: int
    sample_if_multi: bool = True
    style: str = "big_vision"

    def check(self) -> None:
        super().check()
        _arguments.one_of("style", self.style, ("big_vision", "huggingface"))
        if self.style == "huggingface":
            _arguments.integer("max_len", self.max_len, 2)
        self._special_ids()

    @property
    def vocab_size(self) -> int:
        return len(self._vocabulary.pieces)

    @functools.cached_property
    def _vocabulary(self) -> vocabularies.WordPieces:
        return vocabularies.wordpieces(_arguments.path("vocab_path", self.vocab_path))

    def _special_ids(self) -> tuple[list[int], list[int], int]:
        vocabulary = self._vocabulary
        start = [vocabulary.id_of("[CLS]")]
        if self.style == "big_vision":
            return start, [], 0
        return start, [vocabulary.id_of("[SEP]")], vocabulary.pieces.get("[PAD]", 0)

    def _encode(self, texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        vocabulary = self._vocabulary
        split = (
            vocabulary.tokenize
            if self.style == "big_vision"
            else vocabulary.tokenize_as_huggingface
        )
        return lay_out(split(texts), self.max_len, *self._special_ids(), sticky=True)


def lay_out(
    pieces: vocabularies.Pieces,
    max_len: int,
    start: list[int],
    end: list[int],
    pad: int,
    sticky: bool,
) -> tuple[tf.Tensor, tf.Tensor]:
    """Rows of `start`, the pieces, `end` and padding, and the length of each before its padding.

    `start` and `end` hold one id or none. A `sticky` end takes the last place of a full row.
    """
    ids, bounds = pieces
    if bounds.shape == [2]:  # For one row, a tenth of the ops will do.
        kept = ids[: max(max_len - len(start) - len(end), 0)] if sticky else ids
        rest = np.array([*end, *[pad] * max_len], np.int32)
        row = tf.concat(
            [np.array(start[: max_len - (sticky and len(end))], np.int32), kept, rest], 0
        )
        return row[None, :max_len], tf.shape(kept) + (len(start) + len(end))
    first, count = bounds[:-1, None], (bounds[1:] - bounds[:-1])[:, None]
    place = tf.constant(np.arange(max_len, dtype=np.int64) - len(start))
    if sticky and end:
        count = tf.minimum(count, max_len - len(start) - 1)
    # The special ids go in front of the pieces, so that one gather fills every place.
    table = tf.concat([[pad, *(end or [pad]), *(start or [pad])], ids], axis=0)
    special = tf.cast(tf.equal(place, count), tf.int64)
    index = tf.where(place < count, first + (place + 3), special)
    if start:
        index = tf.where((place < 0) & tf.not_equal(place, count), tf.constant(2, tf.int64), index)
    return tf.gather(table, index), count[:, 0] + len(start) + len(end)


def _draw_one(texts: tf.Tensor, context: Context) -> tf.Tensor:
    """One of each example's texts, or the empty string if it has none."""
    word = tf.reshape(context.draw_seed()[..., 0], [-1])
    choices = tf.reshape(texts, [tf.size(word), tf.size(texts) // tf.size(word)])
    choice = seeds.below(word, tf.maximum(tf.shape(choices)[1], 1))
    drawn = tf.gather(tf.pad(choices, [[0, 0], [0, 1]], constant_values=""), choice, batch_dims=1)
    return drawn if context._batched else drawn[0]
