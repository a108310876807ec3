"""Ops that turn strings into token ids.

They differ only in the vocabulary that cuts a text into ids, and in their special tokens.
`Tokenizer` does the rest: it picks the texts, lays the ids out in rows, and makes the mask.
"""

import dataclasses
import functools
from collections.abc import Collection
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

import numpy as np
import tensorflow as tf

from tfext.common import arguments
from tfext.common.argument_types import Flag, Int32, OutKey, Range, Text
from tfext.common.python_calls import call_python
from tfext.engine import fields, seeds, spec
from tfext.engine.context import Context
from tfext.engine.field_op import FieldOp
from tfext.engine.fields import Example
from tfext.engine.registry import built_in
from tfext.ops import vocabularies
from tfext.ops.text import read_strings
from tfext.ops.token_layout import TokenLayout
from tfext.ops.vocabularies import SentencePieceModel, TokenIds

MAX_LEN = 2**20
MaxLen = Annotated[int, Range(1, MAX_LEN)]

# PaliGemma's extra tokens: the form of each, and how many there are.
_TOKEN_SETS = {"loc": ("<loc{:04d}>", 1024), "seg": ("<seg{:03d}>", 128)}


@dataclasses.dataclass(frozen=True)
class Tokenizer(FieldOp):
    """The base of the ops that turn `text` into int32 token ids, by default under `labels`.

    A vector of strings belongs to one example. To tokenize a batch, give the pipeline
    `batched=True`. Invalid UTF-8 becomes U+FFFD. A vocabulary file may have up to 64 MiB.

    Args:
      mask_key: Where to put an attention mask, which is 1 for each token and 0 for padding.
    """

    # A subclass defines `_layout` and `_encode`. It also declares the argument `sample_if_multi`
    # itself, at the position that it has in big_vision.
    mask_key: OutKey | None = dataclasses.field(default=None, kw_only=True)
    default_inkey: ClassVar[str] = "text"
    default_outkey: ClassVar[str] = "labels"
    takes_batches: ClassVar[bool] = True

    if TYPE_CHECKING:

        @property
        def sample_if_multi(self) -> bool: ...

    def _layout(self) -> TokenLayout:
        raise NotImplementedError

    def _encode(self, texts: tf.Tensor) -> TokenIds:
        """Returns the ids of a vector of valid UTF-8 strings."""
        raise NotImplementedError

    def _select_texts(self, example: Example, context: Context) -> tf.Tensor:
        texts = read_strings(self, example)
        if self.sample_if_multi and (texts.shape.rank or 0) > context.batch_axes:
            return _draw_one(texts, context)
        return texts

    def check(self) -> None:
        self._layout()  # This reads the vocabulary, and looks for its special tokens.

    def apply(self, example: Example, context: Context) -> Example:
        texts, layout = self._select_texts(example, context), self._layout()
        ids, row_splits = self._encode(vocabularies.repair_utf8(tf.reshape(texts, [-1])))
        is_single = texts.shape.rank == 0
        tokens, lengths = layout.row(ids) if is_single else layout.rows(ids, row_splits)

        outputs = {self.output_key: tokens}
        if self.mask_key:
            outputs[self.mask_key] = tf.sequence_mask(lengths, layout.max_len, tf.int32)
        for key, rows in outputs.items():
            if layout.pads_left:
                rows = _rotate_left(rows, lengths)
            if not is_single:
                rows = tf.reshape(rows, tf.concat([tf.shape(texts), [layout.max_len]], 0))
            rows.set_shape(texts.shape.concatenate([layout.max_len]))
            example = fields.put(example, key, rows)
        return example


@built_in
@dataclasses.dataclass(frozen=True)
class Tokenize(Tokenizer):
    """Tokenizes `text` with a SentencePiece model, into int32 `labels` of a fixed length.

    It needs the package tensorflow-text, which is installed with tfext wherever it has a wheel.
    Invalid UTF-8 becomes U+FFFD. To tokenize a batch, give the pipeline `batched=True`.

    Args:
      max_len: The length to which the ids are cut or padded.
      eos: Whether an EOS token ends the ids: "none", "yes" (it may be cut off) or "sticky" (it is
        always kept).
      model: The model's file.
      lower: Whether to lowercase the text first.
      sample_if_multi: If an example has several strings, whether one of them is drawn. Otherwise
        each is tokenized.
      pad_value: The token to pad with, or its id.
      add_bos: Whether a BOS token starts the ids.
      mask_key: Where to put an attention mask, which is 1 for each token and 0 for padding.
    """

    max_len: MaxLen
    eos: Literal["none", "yes", "sticky"]
    model: Text
    lower: Flag = True
    sample_if_multi: Flag = True
    pad_value: Text | Int32 = "<pad>"
    add_bos: Flag = False

    @property
    def vocab_size(self) -> int:
        """The number of tokens in the vocabulary."""
        return len(self._model.pieces)

    @functools.cached_property
    def _model(self) -> SentencePieceModel:
        return vocabularies.sentencepiece(arguments.path("model", self.model))

    def _layout(self) -> TokenLayout:
        return _sentencepiece_layout(
            self._model, self.max_len, self.add_bos, self.eos, self.pad_value
        )

    def _encode(self, texts: tf.Tensor) -> TokenIds:
        return self._model.tokenize(vocabularies.lower(texts) if self.lower else texts)


@built_in
@dataclasses.dataclass(frozen=True)
class Tok(Tokenizer):
    """Replaces one string by its SentencePiece ids, as big_vision's PaliGemma specs do.

    It reads and writes `text`, unless `key`, `inkey` or `outkey` names another field. It needs the
    package tensorflow-text.

    Args:
      model: A model file, or as in big_vision `gemma(model=FILE, tokensets=("loc", "seg"))`, which
        adds PaliGemma's location and segmentation tokens.
      length: The length to which the ids are cut or padded. By default they keep their own.
      bos: Whether a BOS token starts the ids: "no" or "yes".
      eos: Whether an EOS token ends them: "no", "yes" (it may be cut off) or "sticky" (it is always
        kept).
      text: A fixed string to tokenize, in place of a field.
      mask_key: Where to put an attention mask, which is 1 for each token and 0 for padding.

    Example:
      >>> import tfext
      >>> op = tfext.ops.Tok("samples/tokenizers/tokenizer.model", bos="yes", eos="yes")
      >>> op({"text": ""})["text"].shape
      TensorShape([2])
    """

    model: Text
    length: Annotated[int, Range(0, MAX_LEN)] | None = None
    bos: Literal["no", "yes"] = "no"
    eos: Literal["no", "yes", "sticky"] = "no"
    text: Text | None = None
    default_outkey: ClassVar[str] = "text"
    takes_batches: ClassVar[bool] = False

    def check(self) -> None:
        if self.text is not None and self.inkey:
            raise ValueError("give inkey or text, but not both.")
        super().check()

    def reads(self) -> Collection[str]:
        return super().reads() if self.text is None else ()

    @functools.cached_property
    def _model(self) -> SentencePieceModel:
        return open_sentencepiece(self.model)

    def _select_texts(self, example: Example, context: Context) -> tf.Tensor:
        text = self.read(example, self.input_key) if self.text is None else tf.constant(self.text)
        if text.dtype != tf.string or text.shape.rank != 0:
            raise ValueError(f'{self}: "{self.input_key}" is not one string. Draw one with choice.')
        return text

    def _layout(self) -> TokenLayout:
        pad = "<pad>" if self.length else 0  # Without padding, the model need not have that token.
        return _sentencepiece_layout(
            self._model, self.length or None, self.bos == "yes", self.eos, pad
        )

    def _encode(self, texts: tf.Tensor) -> TokenIds:
        return self._model.tokenize(texts)


@built_in
@dataclasses.dataclass(frozen=True)
class BertTokenize(Tokenizer):
    """Tokenizes `text` with BERT's WordPiece, into int32 `labels` that start with [CLS].

    It needs the package tensorflow-text, which is installed with tfext wherever it has a wheel.
    Invalid UTF-8 becomes U+FFFD. To tokenize a batch, give the pipeline `batched=True`.

    Args:
      vocab_path: The vocabulary, with one token on each line and 64 MiB at most. It may have a byte
        order mark, CRLF line ends, and blank lines at its end. If it has no [UNK], an unknown word
        gets the id after the last.
      max_len: The length to which the ids are cut or padded.
      sample_if_multi: If an example has several strings, whether one of them is drawn. Otherwise
        each is tokenized.
      style: "big_vision" gives [CLS], the pieces and zeros. "huggingface" gives the ids of Hugging
        Face's BERT: it normalizes in the same way, ends in [SEP], and keeps special tokens whole.
      lower: Whether to lowercase the text. By default it does, unless the vocabulary is cased.
      mask_key: Where to put an attention mask, which is 1 for each token and 0 for padding.

    Example:
      >>> import tfext
      >>> vocabulary = "samples/tokenizers/vocab.txt"
      >>> op = tfext.ops.BertTokenize(vocabulary, 6, style="huggingface", mask_key="mask")
      >>> op({"text": "A"})["mask"].numpy().tolist()
      [1, 1, 1, 0, 0, 0]
    """

    vocab_path: Text
    max_len: MaxLen
    sample_if_multi: Flag = True
    style: Literal["big_vision", "huggingface"] = "big_vision"
    lower: Flag | None = None

    def check(self) -> None:
        if self.style == "huggingface":
            arguments.require_range("max_len", self.max_len, 2, MAX_LEN)
        super().check()

    @property
    def vocab_size(self) -> int:
        """The number of tokens in the vocabulary."""
        return len(self._vocabulary.pieces)

    @property
    def cls_token(self) -> int:
        """The id of [CLS]."""
        return self._vocabulary.id_of("[CLS]")

    @functools.cached_property
    def _vocabulary(self) -> vocabularies.WordPieces:
        return vocabularies.wordpieces(arguments.path("vocab_path", self.vocab_path))

    def _layout(self) -> TokenLayout:
        if self.style == "big_vision":
            return TokenLayout(self.max_len, start=[self.cls_token], end=[], pad=0)
        end, pad = self._vocabulary.id_of("[SEP]"), self._vocabulary.pieces.get("[PAD]", 0)
        return TokenLayout(self.max_len, start=[self.cls_token], end=[end], pad=pad)

    def _encode(self, texts: tf.Tensor) -> TokenIds:
        lower = not self._vocabulary.is_cased if self.lower is None else self.lower
        if self.style == "big_vision":
            return self._vocabulary.tokenize(texts, lower)
        return self._vocabulary.tokenize_as_huggingface(texts, lower)


@built_in
@dataclasses.dataclass(frozen=True)
class HfTokenize(Tokenizer):
    """Tokenizes `text` with any Hugging Face tokenizer.json, into int32 `labels`.

    It runs in Python, through the library tokenizers, which `pip install 'tfext[hf]'` installs. As
    transformers does, it pads and cuts on the sides that tokenizer_config.json beside the file
    names, or else the file itself. Invalid UTF-8 becomes U+FFFD. To tokenize a batch, give the
    pipeline `batched=True`.

    Args:
      path: The tokenizer.json, of 64 MiB at most.
      max_len: The length to which the ids are cut or padded.
      sample_if_multi: If an example has several strings, whether one of them is drawn. Otherwise
        each is tokenized.
      pad_value: The token to pad with, or its id. By default it is the `pad_token` in
        tokenizer_config.json, or else the file's own, or else <pad>, [PAD] or 0.
      add_special_tokens: Whether to add the tokenizer's first and last tokens, such as BOS and EOS.
      mask_key: Where to put an attention mask, which is 1 for each token and 0 for padding.

    Example:
      >>> import tfext
      >>> op = tfext.ops.HfTokenize("samples/tokenizers/tokenizer.json", 16, mask_key="mask")
      >>> tokens = op({"text": "a photo of a rose"})
      >>> tokens["labels"].shape, tokens["mask"].shape
      (TensorShape([16]), TensorShape([16]))
    """

    path: Text
    max_len: MaxLen
    sample_if_multi: Flag = True
    pad_value: Text | Int32 | None = None
    add_special_tokens: Flag = True

    def runs_as(self, native: bool) -> str:
        return "Python, in the library tokenizers"

    @property
    def vocab_size(self) -> int:
        """The number of tokens in the vocabulary."""
        return self._file.tokenizer.get_vocab_size()

    @functools.cached_property
    def _file(self) -> vocabularies.HuggingFaceFile:
        return vocabularies.huggingface(arguments.path("path", self.path), self.max_len)

    def _layout(self) -> TokenLayout:
        pad = self._file.pad if self.pad_value is None else self.pad_value
        pad_id = self._file.tokenizer.token_to_id(pad) if isinstance(pad, str) else pad
        if pad_id is None:
            raise ValueError(
                f"{self.path}: the vocabulary has no {pad} token. Name another with pad_value=."
            )
        return TokenLayout(
            self.max_len, start=[], end=[], pad=pad_id, pads_left=self._file.pads_left
        )

    def _encode(self, texts: tf.Tensor) -> TokenIds:
        def encode(texts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            rows = self._file.tokenizer.encode_batch(
                [text.decode() for text in texts.tolist()],
                add_special_tokens=self.add_special_tokens,
            )
            ids = np.array([id for row in rows for id in row.ids], np.int32)
            return ids, np.cumsum([0, *map(len, rows)], dtype=np.int64)

        ids, row_splits = call_python(encode, [texts], [tf.int32, tf.int64])
        return TokenIds(tf.ensure_shape(ids, [None]), tf.ensure_shape(row_splits, [None]))


def open_sentencepiece(model: str) -> SentencePieceModel:
    """Opens a file, or big_vision's `gemma(tokensets, model)` or `sp(model, tokensets)`."""
    positional = {"gemma": ("tokensets", "model"), "sp": ("model", "tokensets")}
    name = model.partition("(")[0]
    if name not in positional:
        return vocabularies.sentencepiece(arguments.path("model", model))
    call = spec.parse_call(model)
    options = {**call.keywords, **dict(zip(positional[name], call.arguments))}
    if "model" not in options or options.keys() - {"model", "tokensets"}:
        raise ValueError(f"{model} needs its file, as in {name}(model='tokenizer.model').")
    extra_tokens: list[str] = []
    for token_set in tf.nest.flatten(options.get("tokensets", ())):
        form, count = _TOKEN_SETS[arguments.one_of("each of tokensets", token_set, _TOKEN_SETS)]
        extra_tokens += [form.format(number) for number in range(count)]
    return vocabularies.sentencepiece(arguments.path("model", options["model"]), extra_tokens)


def _sentencepiece_layout(
    model: SentencePieceModel, max_len: int | None, add_bos: bool, eos: str, pad: str | int
) -> TokenLayout:
    return TokenLayout(
        max_len,
        start=[model.id_of(model.bos)] if add_bos else [],
        end=[model.id_of(model.eos)] if eos in ("yes", "sticky") else [],
        pad=model.id_of(pad) if isinstance(pad, str) else pad,
        sticky=eos == "sticky",
    )


def _draw_one(texts: tf.Tensor, context: Context) -> tf.Tensor:
    """Returns one of each example's strings, or the empty string if it has none."""
    num_examples = tf.shape(texts)[0] if context.batched else 1
    words = tf.broadcast_to(context.draw_seed()[..., 0], [num_examples])
    choices = tf.reshape(texts, [num_examples, tf.size(texts) // num_examples])
    index = seeds.below(words, tf.maximum(tf.shape(choices)[1], 1))
    drawn = tf.gather(tf.pad(choices, [[0, 0], [0, 1]], constant_values=""), index, batch_dims=1)
    return drawn if context.batched else drawn[0]


def _rotate_left(rows: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    """Moves the first `lengths` values of each row to its end, and so its padding to the front."""
    width = rows.shape[-1]
    index = (np.arange(width) + tf.cast(lengths, tf.int64)[..., None]) % width
    return tf.gather(rows, index, batch_dims=rows.shape.rank - 1)
