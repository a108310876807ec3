"""Ops on text: lowercasing, and tokenizing one string or a batch to a fixed length."""

import dataclasses
import functools
import string
from collections.abc import Collection
from typing import Any

import numpy as np
import tensorflow as tf

from tfext.common import arguments
from tfext.common.python_calls import call_python
from tfext.engine import fields, seeds
from tfext.engine.context import Context
from tfext.engine.fields import Example
from tfext.engine.op import Batchable, FieldOp, Op, built_in
from tfext.ops import vocabularies
from tfext.ops.token_layout import Layout

MAX_LEN = 2**20


@dataclasses.dataclass(frozen=True)
class _TextOp(Batchable, FieldOp):
    def reads(self) -> Collection[str]:
        return self.in_and_out(inkey="text")[:1]

    def _texts(self, example: Example) -> tf.Tensor:
        key = self.in_and_out(inkey="text")[0]
        texts = self.read(example, key)
        if not isinstance(texts, tf.Tensor) or texts.dtype != tf.string:
            raise ValueError(f'{self}: "{key}" must be a string tensor, not {texts!r}.')
        return texts


@built_in
@dataclasses.dataclass(frozen=True)
class Lower(_TextOp):
    """Lowercases text in any script, in place unless `outkey` is given."""

    def apply_over(self, example: Example, context: Context, axes: int) -> Example:
        outkey = self.outkey or self.in_and_out(inkey="text")[0]
        texts = vocabularies.repair(self._texts(example))
        return fields.put(example, outkey, vocabularies.lower(texts))


@built_in
@dataclasses.dataclass(frozen=True)
class StripPunctuation(_TextOp):
    """Deletes punctuation and ASCII symbols, and leaves one space between words. "_" parts them."""

    def apply_over(self, example: Example, context: Context, axes: int) -> Example:
        texts, replace = vocabularies.repair(self._texts(example)), tf.strings.regex_replace
        texts = replace(replace(texts, "_", " "), r"[[:punct:]\p{P}]", "")
        texts = tf.strings.strip(replace(texts, r"[\s\p{Z}]+", " "))
        return fields.put(example, self.outkey or self.in_and_out(inkey="text")[0], texts)


@built_in
@dataclasses.dataclass(frozen=True)
class Strfmt(Op):
    """Fills each {key} of `template` with that field."""

    template: str
    outkey: str = "text"

    def check(self) -> None:
        arguments.text("outkey", self.outkey)
        for _, key, format, conversion in string.Formatter().parse(
            arguments.text("template", self.template)
        ):
            if key == "" or format or conversion:
                raise ValueError(f"template takes only plain {{key}} fields: {self.template!r}.")

    def reads(self) -> Collection[str]:
        return [key for _, key, *_ in string.Formatter().parse(self.template) if key]

    def writes(self) -> Collection[str]:
        return [self.outkey]

    def apply(self, example: Example, context: Context) -> Example:
        def text(key: str) -> tf.Tensor:
            field = self.read(example, key)
            return (
                field if field.dtype == tf.string else tf.strings.format("{}", field, summarize=-1)
            )

        pieces = string.Formatter().parse(self.template)
        parts = [
            part for literal, key, *_ in pieces for part in (literal, text(key) if key else "")
        ]
        return fields.put(example, self.outkey, tf.strings.join(["", *parts]))


@dataclasses.dataclass(frozen=True)
class _Tokenizer(_TextOp):
    """Subclasses have the fields `max_len` and `sample_if_multi`, where big_vision puts them."""

    mask_key: str | None = dataclasses.field(default=None, kw_only=True)

    def check(self) -> None:
        super().check()
        arguments.integer("max_len", vars(self)["max_len"], 1, MAX_LEN)
        arguments.boolean("sample_if_multi", vars(self)["sample_if_multi"])
        arguments.text("mask_key", self.mask_key or "")

    def writes(self) -> Collection[str]:
        return [self.in_and_out(outkey="labels")[1], *filter(None, [self.mask_key])]

    def apply_over(self, example: Example, context: Context, axes: int) -> Example:
        texts = self._texts(example)
        if vars(self)["sample_if_multi"] and (texts.shape.rank or 0) > axes:
            texts = _draw_one(texts, context.draw_seed(), axes)
        ids, bounds = self._pieces(vocabularies.repair(tf.reshape(texts, [-1])))
        layout = self._layout()
        tokens, lengths = layout.row(ids) if texts.shape.rank == 0 else layout.rows(ids, bounds)

        outputs = {self.in_and_out(outkey="labels")[1]: tokens}
        if self.mask_key:
            outputs[self.mask_key] = tf.sequence_mask(lengths, layout.max_len, tf.int32)
        if layout.pads_left:
            places = (
                np.arange(layout.max_len) + tf.cast(lengths, tf.int64)[..., None]
            ) % layout.max_len
            outputs = {
                k: tf.gather(v, places, batch_dims=v.shape.rank - 1) for k, v in outputs.items()
            }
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


@built_in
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
        arguments.one_of("eos", self.eos, ("none", "yes", "sticky"))
        arguments.boolean("lower", self.lower)
        arguments.boolean("add_bos", self.add_bos)
        self._layout()

    @property
    def vocab_size(self) -> int:
        return len(self._model.pieces)

    @functools.cached_property
    def _model(self) -> vocabularies.SentencePieceModel:
        return vocabularies.sentencepiece(arguments.path("model", self.model))

    def _layout(self) -> Layout:
        model = self._model
        if isinstance(self.pad_value, str):
            pad = model.id_of(self.pad_value)
        else:
            pad = arguments.integer("pad_value", self.pad_value, -(2**31), 2**31 - 1)
        start = [model.id_of(model.bos)] if self.add_bos else []
        end = [] if self.eos == "none" else [model.id_of(model.eos)]
        return Layout(self.max_len, start, end, pad, sticky=self.eos == "sticky")

    def _pieces(self, texts: tf.Tensor) -> vocabularies.Pieces:
        return self._model.tokenize(vocabularies.lower(texts) if self.lower else texts)


@built_in
@dataclasses.dataclass(frozen=True)
class BertTokenize(_Tokenizer):
    """WordPiece ids after [CLS]. The style "huggingface" gives that library's.

    Text is lowercased unless the vocabulary is cased, or as `lower` says.
    """

    vocab_path: str
    max_len: int
    sample_if_multi: bool = True
    style: str = "big_vision"
    lower: bool | None = None

    def check(self) -> None:
        super().check()
        arguments.one_of("style", self.style, ("big_vision", "huggingface"))
        if self.style == "huggingface":
            arguments.integer("max_len", self.max_len, 2)
        if self.lower is not None:
            arguments.boolean("lower", self.lower)
        self._layout()

    @property
    def vocab_size(self) -> int:
        return len(self._vocabulary.pieces)

    @property
    def cls_token(self) -> int:
        return self._vocabulary.id_of("[CLS]")

    @functools.cached_property
    def _vocabulary(self) -> vocabularies.WordPieces:
        return vocabularies.wordpieces(arguments.path("vocab_path", self.vocab_path))

    def _layout(self) -> Layout:
        vocabulary = self._vocabulary
        start = [vocabulary.id_of("[CLS]")]
        if self.style == "big_vision":
            return Layout(self.max_len, start, [], 0)
        pad = vocabulary.pieces.get("[PAD]", 0)
        return Layout(self.max_len, start, [vocabulary.id_of("[SEP]")], pad)

    def _pieces(self, texts: tf.Tensor) -> vocabularies.Pieces:
        lowers = not self._vocabulary.is_cased if self.lower is None else self.lower
        if self.style == "big_vision":
            return self._vocabulary.tokenize(texts, lowers)
        return self._vocabulary.tokenize_as_huggingface(texts, lowers)


@built_in
@dataclasses.dataclass(frozen=True)
class HfTokenize(_Tokenizer):
    """The ids of any tokenizer.json, through the library `tokenizers`, and so through Python.

    `pad_value` is a token or an id; by default the file's own, or its <pad> or [PAD], or 0.
    """

    path: str
    max_len: int
    sample_if_multi: bool = True
    pad_value: str | int | None = None
    add_special_tokens: bool = True

    def check(self) -> None:
        super().check()
        arguments.boolean("add_special_tokens", self.add_special_tokens)
        self._layout()

    def runs_as(self, native: bool) -> str:
        return "Python, in the library tokenizers"

    @property
    def vocab_size(self) -> int:
        return self._loaded[0].get_vocab_size()

    @functools.cached_property
    def _loaded(self) -> tuple[Any, int, bool]:
        """The tokenizer, set to cut and not to pad, what it would pad with, and if on the left."""
        tokenizer = vocabularies.huggingface(arguments.path("path", self.path))
        own = [
            (tokenizer.padding or {}).get("pad_id"),
            *map(tokenizer.token_to_id, ["<pad>", "[PAD]"]),
            0,
        ]
        pads, cuts = (
            (each or {}).get("direction", "right")
            for each in (tokenizer.padding, tokenizer.truncation)
        )
        tokenizer.no_padding()
        tokenizer.enable_truncation(self.max_len, direction=cuts)
        return tokenizer, next(id for id in own if id is not None), pads == "left"

    def _layout(self) -> Layout:
        (tokenizer, own, pads_left), pad = self._loaded, self.pad_value
        if isinstance(pad, str) and (pad := tokenizer.token_to_id(pad)) is None:
            raise ValueError(f"{self.path}: the vocabulary has no {self.pad_value} token.")
        pad = own if pad is None else arguments.integer("pad_value", pad)
        return Layout(self.max_len, [], [], pad, pads_left=pads_left)

    def _pieces(self, texts: tf.Tensor) -> vocabularies.Pieces:
        def encode(texts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            decoded = [text.decode() for text in texts.tolist()]
            rows = self._loaded[0].encode_batch(decoded, add_special_tokens=self.add_special_tokens)
            ids = np.array([id for row in rows for id in row.ids], np.int32)
            return ids, np.cumsum([0, *map(len, rows)], dtype=np.int64)

        ids, bounds = call_python(encode, [texts], [tf.int32, tf.int64])
        return tf.ensure_shape(ids, [None]), tf.ensure_shape(bounds, [None])


def _draw_one(texts: tf.Tensor, seed: tf.Tensor, axes: int) -> tf.Tensor:
    """One of each example's texts, or the empty string if it has none."""
    word = tf.broadcast_to(seed[..., 0], tf.shape(texts)[:1] if axes else [1])
    choices = tf.reshape(texts, [tf.size(word), tf.size(texts) // tf.size(word)])
    choice = seeds.below(word, tf.maximum(tf.shape(choices)[1], 1))
    drawn = tf.gather(tf.pad(choices, [[0, 0], [0, 1]], constant_values=""), choice, batch_dims=1)
    return drawn if axes else drawn[0]
