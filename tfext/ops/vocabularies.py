"""Reads and checks vocabulary files, and tokenizes with them.

WordPiece and SentencePiece run in the graph, on TF Text's fast tokenizers. A Hugging Face
tokenizer.json runs in Python.
"""

import functools
import re
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import tensorflow as tf
from google.protobuf import empty_pb2, message, unknown_fields

from tfext import storage
from tfext.common import json_files, tf_internals

if TYPE_CHECKING:
    import tokenizers

Built = TypeVar("Built")

MAX_FILE_BYTES = 2**26
_MAX_WORD_CHARACTERS = 100
_SPECIAL_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
_KEPT_WHOLE = "\ue000"  # Marks a special token. Private use, so cleaned text has none.
# Punctuation and CJK ideographs are words of their own. The ranges are Hugging Face's.
_LONE_CHARACTER = (
    r"[!-/:-@\[-`{-~\p{P}\x{3400}-\x{4DBF}\x{4E00}-\x{9FFF}\x{F900}-\x{FAFF}\x{20000}-\x{2A6DF}"
    r"\x{2A700}-\x{2B81F}\x{2B920}-\x{2CEAF}\x{2F800}-\x{2FA1F}]"
)


class TokenIds(NamedTuple):
    """The ids of some texts, as the two parts of a ragged tensor."""

    ids: tf.Tensor  # int32, end to end.
    row_splits: tf.Tensor  # int64: where each text's ids start, and where the last end.


class HuggingFaceFile(NamedTuple):
    """A tokenizer that cuts but does not pad, and how its files say to pad."""

    tokenizer: "tokenizers.Tokenizer"
    pad: str | int  # A token or an id.
    pads_left: bool


def tensorflow_text() -> ModuleType:
    """Imports TF Text, which is slow to load and has no wheel for some platforms."""
    try:
        import tensorflow_text
    except ImportError as error:
        raise ImportError(
            "Tokenizers need the package tensorflow-text, in TensorFlow's minor version."
        ) from error
    return tensorflow_text


def repair_utf8(texts: tf.Tensor) -> tf.Tensor:
    """Replaces what is not UTF-8 with U+FFFD."""
    return tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8")


def lower(texts: tf.Tensor) -> tf.Tensor:
    return tf.strings.lower(texts, encoding="utf-8")


def wordpieces(path: str) -> "WordPieces":
    """Opens a BERT vocabulary."""
    return _parse(WordPieces, path, _read(path))


def sentencepiece(path: str, extra_tokens: Sequence[str] = ()) -> "SentencePieceModel":
    """Opens a SentencePiece model, and appends those of the short `extra_tokens` that it lacks."""
    content = _read(path)
    model = _parse(SentencePieceModel, path, content)
    missing = [token.encode() for token in extra_tokens if token not in model.pieces]
    if not missing:
        return model
    # Protocol buffers merge when they are concatenated. Each of these is one more item of the field
    # `pieces` (1), with its text (1) and the type (3) USER_DEFINED (4).
    pieces = [b"\x0a%c\x0a%c%s\x18\x04" % (len(token) + 4, len(token), token) for token in missing]
    return _parse(SentencePieceModel, path, content + b"".join(pieces))


def huggingface(path: str, max_len: int | None) -> HuggingFaceFile:
    """Opens a tokenizer.json, and sets it to cut each text to `max_len`, or with None not at all.

    As in transformers, the settings in the files beside it come before its own.
    """
    try:
        import tokenizers

        if not tokenizers.__version__.startswith("0."):  # 1.0 has another API.
            raise ImportError
    except ImportError:
        raise ImportError(
            "A tokenizer.json needs the library tokenizers<1: pip install 'tfext[hf]'."
        ) from None
    text = storage.as_text(_read(path), path)
    try:
        tokenizer = tokenizers.Tokenizer.from_str(text)
    except Exception as error:  # It raises nothing narrower.
        raise ValueError(f"{path}: not a tokenizer.json ({error}).") from None

    padding, truncation = tokenizer.padding or {}, tokenizer.truncation or {}
    pad_ids = [
        padding.get("pad_id"),
        tokenizer.token_to_id("<pad>"),
        tokenizer.token_to_id("[PAD]"),
    ]
    own_pad_id = next((id for id in pad_ids if id is not None), 0)

    config = _read_beside(path, "tokenizer_config.json")
    pad = config.get("pad_token") or _read_beside(path, "special_tokens_map.json").get("pad_token")
    if isinstance(pad, dict):  # Older files describe a token in full.
        pad = pad.get("content")
    pad_side = config.get("padding_side") or padding.get("direction")
    cut_side = config.get("truncation_side") or truncation.get("direction")
    tokenizer.no_padding()
    tokenizer.no_truncation()
    if max_len:
        tokenizer.enable_truncation(max_len, direction="left" if cut_side == "left" else "right")
    return HuggingFaceFile(tokenizer, str(pad) if pad else own_pad_id, pads_left=pad_side == "left")


def _read_beside(path: str, name: str) -> dict[str, object]:
    """Returns the settings in the file `name` that belongs to a tokenizer.json, if there is one."""
    if storage.file_name(path) != "tokenizer.json":
        return {}  # It was renamed, so the files beside it may be another tokenizer's.
    try:
        return json_files.read_config(storage.beside(path, name))
    except FileNotFoundError:
        return {}
    except PermissionError:
        if storage.is_url(path):  # A signed URL is for one file, and buckets hide what is absent.
            return {}
        raise


class _Vocabulary:
    """A list of tokens. `pieces` maps each to its id."""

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

    def _build_once(self, name: str, build: Callable[[], Built]) -> Built:
        """Tokenizers take a second to build. Outside session graphs, one serves every trace."""
        if tf_internals.in_session_graph():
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

    def tokenize(self, texts: tf.Tensor, lowercase: bool) -> TokenIds:
        """Gives the ids that TF Text's BertTokenizer does."""
        text = tensorflow_text()
        normalizer = self._build_once(
            f"normalizer {lowercase}", lambda: text.FastBertNormalizer(lowercase)
        )
        tokenizer = self._build_once(
            "texts", lambda: text.FastWordpieceTokenizer(self._tokens, token_out_type=tf.int32)
        )
        # BertTokenizer splits at these, but the fast normalizer leaves them.
        texts = tf.strings.regex_replace(texts, r"[\x{1680}\x{2028}\x{2029}]", " ")
        ids = tokenizer.tokenize(normalizer.normalize(texts))
        return TokenIds(ids.values, ids.row_splits)

    def tokenize_as_huggingface(self, texts: tf.Tensor, lowercase: bool) -> TokenIds:
        """Gives the ids that Hugging Face's BERT tokenizer does."""
        text, replace = tensorflow_text(), tf.strings.regex_replace
        # A special token must not be split at its brackets, so it goes by an alias without them.
        aliases = {
            token: _KEPT_WHOLE + (token[1:-1].lower() if lowercase else token[1:-1])
            for token in _SPECIAL_TOKENS
            if token in self._tokens
        }
        tokenizer = self._build_once(
            f"words {lowercase}",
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
        if lowercase:  # It does so letter by letter, and so has no final sigma.
            texts = replace(text.normalize_utf8(texts, "NFD"), r"\p{Mn}", "")
            texts = lower(replace(texts, "\u03a3", "\u03c3"))
        words = tf.strings.split(replace(texts, _LONE_CHARACTER, r" \0 "))
        fits = tf.strings.length(words.values, "UTF8_CHAR") <= _MAX_WORD_CHARACTERS
        ids = tokenizer.tokenize(tf.where(fits, words.values, aliases["[UNK]"]))
        return TokenIds(ids.values, tf.gather(ids.row_splits, words.row_splits))


class SentencePieceModel(_Vocabulary):
    """A SentencePiece model. `bos` and `eos` are its first and last special tokens."""

    # TF Text does not ship sentencepiece_model.proto, so its fields are read by their numbers.
    _PIECES, _TRAINER_SPEC = 1, 2  # Of the model.
    _PIECE_TEXT, _PIECE_TYPE = 1, 3  # Of a piece.
    _MODEL_TYPE, _BOS_PIECE, _EOS_PIECE = 3, 46, 47  # Of the trainer's spec.
    _UNIGRAM, _NORMAL, _CONTROL = 1, 1, 3  # Values of those types.

    def __init__(self, path: str, content: bytes) -> None:
        try:
            model = _proto_fields(content)
            pieces = [dict(_proto_fields(data)) for number, data in model if number == self._PIECES]
            trainer = dict(_proto_fields(dict(model)[self._TRAINER_SPEC]))
            self.bos = trainer.get(self._BOS_PIECE, b"<s>").decode()
            self.eos = trainer.get(self._EOS_PIECE, b"</s>").decode()
            tokens = [piece[self._PIECE_TEXT].decode() for piece in pieces]
        except (message.DecodeError, AttributeError, KeyError, TypeError, ValueError):
            tokens = []
        if not tokens:
            raise ValueError(f"{path}: not a SentencePiece model, or a truncated one.")
        super().__init__(path, tokens)
        self._content = content
        # The fast tokenizer knows only unigram models, with normal, unknown and control pieces.
        is_unigram = trainer.get(self._MODEL_TYPE, self._UNIGRAM) == self._UNIGRAM
        piece_types = {piece.get(self._PIECE_TYPE, self._NORMAL) for piece in pieces}
        self._is_plain = is_unigram and max(piece_types) <= self._CONTROL

    def tokenize(self, texts: tf.Tensor) -> TokenIds:
        text = tensorflow_text()
        if self._is_plain:
            tokenizer = self._build_once(
                "fast", lambda: text.FastSentencepieceTokenizer(self._content)
            )
        else:  # Made within the graph that uses it, so that a SavedModel holds it.
            tokenizer = text.SentencepieceTokenizer(self._content)
        ids = tokenizer.tokenize(texts)
        return TokenIds(ids.values, tf.cast(ids.row_splits, tf.int64))


def _proto_fields(serialized: bytes) -> list[tuple[int, Any]]:
    """Returns the number and value of each field of a protocol buffer, without its schema."""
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
def _parse(kind: Callable[[str, bytes], Built], path: str, content: bytes) -> Built:
    """Several ops of one pipeline often name the same file, which is then parsed once."""
    return kind(path, content)
