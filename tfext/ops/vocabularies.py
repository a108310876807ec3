"""Vocabulary files, checked and turned into TF Text's fast tokenizers."""

import functools
import re
from collections.abc import Callable
from types import ModuleType
from typing import Any

import tensorflow as tf
from google.protobuf import empty_pb2, message, unknown_fields

from tfext import storage

# All rows' ids as int32, and the int64 bounds of each row in them.
Pieces = tuple[tf.Tensor, tf.Tensor]

MAX_FILE_BYTES = 2**26
_MAX_WORD_CHARACTERS = 100
_SPECIAL_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
_KEPT_WHOLE = "\ue000"  # Marks a special token. Private use, so cleaned text has none.
# Punctuation and CJK ideographs are words of their own. The ranges are Hugging Face's.
_LONE_CHARACTER = (
    r"[!-/:-@\[-`{-~\p{P}\x{3400}-\x{4DBF}\x{4E00}-\x{9FFF}\x{F900}-\x{FAFF}\x{20000}-\x{2A6DF}"
    r"\x{2A700}-\x{2B81F}\x{2B920}-\x{2CEAF}\x{2F800}-\x{2FA1F}]"
)


def tensorflow_text() -> ModuleType:
    try:
        import tensorflow_text
    except ImportError as error:
        raise ImportError(
            "Tokenizers need the package tensorflow-text, in TensorFlow's minor version."
        ) from error
    return tensorflow_text


def repair(texts: tf.Tensor) -> tf.Tensor:
    """Replaces what is not UTF-8 with U+FFFD."""
    return tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8")


def lower(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.lower(texts, encoding="utf-8")


def wordpieces(path: str) -> "WordPieces":
    return _parsed(WordPieces, path, _read(path))


def sentencepiece(path: str, more: tuple[str, ...] = ()) -> "SentencePieceModel":
    """With any of `more`, which are short, that it lacks as user-defined pieces after its own."""
    model = _parsed(SentencePieceModel, path, content := _read(path))
    names = [name.encode() for name in more if name not in model.pieces]
    pieces = (b"\x0a%c\x0a%c%s\x18\x04" % (len(name) + 4, len(name), name) for name in names)
    return _parsed(SentencePieceModel, path, content + b"".join(pieces)) if names else model


def huggingface(path: str) -> Any:
    try:
        import tokenizers

        if not tokenizers.__version__.startswith("0."):  # 1.0 has another API.
            raise ImportError
    except ImportError:
        raise ImportError(
            "hf_tokenize needs the library tokenizers<1: pip install 'tfext[hf]'."
        ) from None
    text = storage.as_text(_read(path), path)
    try:
        return tokenizers.Tokenizer.from_str(text)
    except Exception as error:  # It raises nothing narrower.
        raise ValueError(f"{path}: not a tokenizer.json ({error}).") from None


class _Vocabulary:
    def __init__(self, path: str, pieces: list[str]) -> None:
        self.path = path
        self.pieces: dict[str, int] = {}
        for id, piece in enumerate(pieces):
            first = self.pieces.setdefault(piece, id)
            if first != id:
                raise ValueError(
                    f"{path}: duplicate token {piece!r}, on lines {first + 1} and {id + 1}."
                )
        self._built: dict[str, Any] = {}

    def id_of(self, piece: str) -> int:
        if piece not in self.pieces:
            raise ValueError(f"{self.path}: the vocabulary has no {piece} token.")
        return self.pieces[piece]

    def _once(self, name: str, build: Callable[[], Any]) -> Any:
        """Tokenizers take a second to build. Outside session graphs, one serves every trace."""
        if not tf.compat.v1.executing_eagerly_outside_functions():
            return build()
        if name not in self._built:
            with tf.init_scope():
                self._built[name] = build()
        return self._built[name]


class WordPieces(_Vocabulary):
    """A BERT vocabulary: a token a line. Without [UNK], unknown words get the id after the last."""

    def __init__(self, path: str, content: bytes) -> None:
        lines = re.split("\r\n|\r|\n", storage.as_text(content, path).rstrip(" \t\r\n"))
        tokens = [line.rstrip(" \t") for line in lines]
        if "" in tokens:
            raise ValueError(f"{path}: line {tokens.index('') + 1} is blank, but needs a token.")
        super().__init__(path, tokens)
        self._tokens = tokens if "[UNK]" in self.pieces else [*tokens, "[UNK]"]
        capitals = sum(token[0] not in "[<" and token != token.lower() for token in tokens)
        self.is_cased = capitals > len(tokens) / 100

    def tokenize(self, texts: tf.Tensor, lowers: bool) -> Pieces:
        """As TF Text's BertTokenizer does."""
        text = tensorflow_text()
        normalizer = self._once(f"normalizer {lowers}", lambda: text.FastBertNormalizer(lowers))
        tokenizer = self._once(
            "texts", lambda: text.FastWordpieceTokenizer(self._tokens, token_out_type=tf.int32)
        )
        # BertTokenizer splits at these, but the fast normalizer leaves them.
        texts = tf.strings.regex_replace(texts, r"[\x{1680}\x{2028}\x{2029}]", " ")
        ids = tokenizer.tokenize(normalizer.normalize(texts))
        return ids.values, ids.row_splits

    def tokenize_as_huggingface(self, texts: tf.Tensor, lowers: bool) -> Pieces:
        """As Hugging Face's BERT tokenizer does."""
        text, replace = tensorflow_text(), tf.strings.regex_replace
        aliases = {
            t: _KEPT_WHOLE + (t[1:-1].lower() if lowers else t[1:-1])
            for t in _SPECIAL_TOKENS
            if t in self._tokens
        }
        tokenizer = self._once(
            f"words {lowers}",
            lambda: text.FastWordpieceTokenizer(
                [aliases.get(token, token) for token in self._tokens],
                max_bytes_per_word=4 * _MAX_WORD_CHARACTERS,
                token_out_type=tf.int32,
                unknown_token=aliases["[UNK]"],
                no_pretokenization=True,
            ),
        )
        # Control characters are deleted, but only after special tokens have been looked for.
        texts = replace(replace(texts, r"[\t\n\r\p{Z}]", " "), r"\p{C}", "\ufffd")
        names = "|".join(token[1:-1] for token in aliases)
        texts = replace(texts, rf"\[({names})\]", rf" {_KEPT_WHOLE}\1 ")
        texts = replace(texts, r"\x{FFFD}", "")
        if lowers:  # It does so letter by letter, and so has no final sigma.
            texts = replace(text.normalize_utf8(texts, "NFD"), r"\p{Mn}", "")
            texts = lower(replace(texts, "\u03a3", "\u03c3"))
        words = tf.strings.split(replace(texts, _LONE_CHARACTER, r" \0 "))
        fits = tf.strings.length(words.values, "UTF8_CHAR") <= _MAX_WORD_CHARACTERS
        ids = tokenizer.tokenize(tf.where(fits, words.values, aliases["[UNK]"]))
        return ids.values, tf.gather(ids.row_splits, words.row_splits)


class SentencePieceModel(_Vocabulary):
    """Field numbers are those of sentencepiece_model.proto, which TF Text does not ship."""

    def __init__(self, path: str, content: bytes) -> None:
        try:
            model = _fields(content)
            pieces = [dict(_fields(value)) for number, value in model if number == 1]
            trainer = dict(_fields(dict(model)[2]))
            self.bos, self.eos = trainer.get(46, b"<s>").decode(), trainer.get(47, b"</s>").decode()
            names = [piece[1].decode() for piece in pieces]
        except (message.DecodeError, AttributeError, KeyError, TypeError, ValueError):
            names = []
        if not names:
            raise ValueError(f"{path}: not a SentencePiece model, or a truncated one.")
        super().__init__(path, names)
        self._content = content
        # The fast tokenizer knows unigram models with normal, unknown and control pieces alone.
        self._is_plain = trainer.get(3, 1) == 1 and all(piece.get(3, 1) <= 3 for piece in pieces)

    def tokenize(self, texts: tf.Tensor) -> Pieces:
        text = tensorflow_text()
        if self._is_plain:
            tokenizer = self._once("fast", lambda: text.FastSentencepieceTokenizer(self._content))
        else:  # Made within the graph that uses it, so that a SavedModel holds it.
            tokenizer = text.SentencepieceTokenizer(self._content)
        ids = tokenizer.tokenize(texts)
        return ids.values, tf.cast(ids.row_splits, tf.int64)


def _fields(serialized: bytes) -> list[tuple[int, Any]]:
    found = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(serialized))
    return [(field.field_number, field.data) for field in found]


def _read(path: str) -> bytes:
    try:
        stamp = storage.stat(path).stamp
    except FileNotFoundError:
        raise FileNotFoundError(f"{path}: there is no such vocabulary file.") from None
    if stamp.size > MAX_FILE_BYTES:
        raise ValueError(
            f"{path}: too large for a vocabulary; the limit is {MAX_FILE_BYTES:,} bytes."
        )
    return storage.read(path, stamp=stamp)


@functools.lru_cache(maxsize=8)
def _parsed(kind: Any, path: str, content: bytes) -> Any:
    return kind(path, content)
