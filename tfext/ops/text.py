"""Ops on text: lowercasing, and tokenizing one string or a batch to a fixed length."""

import dataclasses
import functools
from typing import ClassVar

import tensorflow as tf

from tfext import _arguments
from tfext.ops import seeds, vocabularies
from tfext.ops.base import Context, Example, FieldOp, register
from tfext.ops.token_layout import Layout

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
        ids, bounds = self._pieces(vocabularies.repair(tf.reshape(texts, [-1])))
        layout = self._layout()
        tokens, lengths = layout.row(ids) if texts.shape.rank == 0 else layout.rows(ids, bounds)

        outputs = {self._keys(outkey="labels")[1]: tokens}
        if self.mask_key:
            outputs[self.mask_key] = tf.sequence_mask(lengths, layout.max_len, tf.int32)
        if texts.shape.rank != 0:
            shape = tf.concat([tf.shape(texts), [layout.max_len]], 0)
            outputs = {key: tf.reshape(rows, shape) for key, rows in outputs.items()}
        for rows in outputs.values():
            rows.set_shape(texts.shape.concatenate([layout.max_len]))
        return example | outputs

    def _pieces(self, texts: tf.Tensor) -> vocabularies.Pieces:
        raise NotImplementedError

    def _layout(self) -> Layout:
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
        self._layout()

    @property
    def vocab_size(self) -> int:
        return len(self._model.pieces)

    @functools.cached_property
    def _model(self) -> vocabularies.SentencePieceModel:
        return vocabularies.sentencepiece(_arguments.path("model", self.model))

    def _layout(self) -> Layout:
        model = self._model
        if isinstance(self.pad_value, str):
            pad = model.id_of(self.pad_value)
        else:
            pad = _arguments.integer("pad_value", self.pad_value, -(2**31), 2**31 - 1)
        start = [model.id_of(model.bos)] if self.add_bos else []
        end = [] if self.eos == "none" else [model.id_of(model.eos)]
        return Layout(self.max_len, start, end, pad, sticky=self.eos == "sticky")

    def _pieces(self, texts: tf.Tensor) -> vocabularies.Pieces:
        return self._model.tokenize(vocabularies.lower(texts) if self.lower else texts)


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
        self._layout()

    @property
    def vocab_size(self) -> int:
        return len(self._vocabulary.pieces)

    @functools.cached_property
    def _vocabulary(self) -> vocabularies.WordPieces:
        return vocabularies.wordpieces(_arguments.path("vocab_path", self.vocab_path))

    def _layout(self) -> Layout:
        vocabulary = self._vocabulary
        start = [vocabulary.id_of("[CLS]")]
        if self.style == "big_vision":
            return Layout(self.max_len, start, [], 0)
        pad = vocabulary.pieces.get("[PAD]", 0)
        return Layout(self.max_len, start, [vocabulary.id_of("[SEP]")], pad)

    def _pieces(self, texts: tf.Tensor) -> vocabularies.Pieces:
        if self.style == "big_vision":
            return self._vocabulary.tokenize(texts)
        return self._vocabulary.tokenize_as_huggingface(texts)


def _draw_one(texts: tf.Tensor, context: Context) -> tf.Tensor:
    """One of each example's texts, or the empty string if it has none."""
    word = tf.reshape(context.draw_seed()[..., 0], [-1])
    choices = tf.reshape(texts, [tf.size(word), tf.size(texts) // tf.size(word)])
    choice = seeds.below(word, tf.maximum(tf.shape(choices)[1], 1))
    drawn = tf.gather(tf.pad(choices, [[0, 0], [0, 1]], constant_values=""), choice, batch_dims=1)
    return drawn if context._batched else drawn[0]
