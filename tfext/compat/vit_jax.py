"""`vit_jax.preprocess` by a change of import: the same classes and calls, over tfext's ops."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfext import ops, storage
from tfext.common import arguments
from tfext.engine.fields import MissingKeyError
from tfext.engine.pipeline import pipeline
from tfext.ops import vocabularies
from tfext.ops.token_layout import Layout


@dataclasses.dataclass(frozen=True)
class BertTokenizer:
    """[CLS], word pieces, then zeros up to `max_len`."""

    vocab_path: str
    max_len: int
    cls_token: int = dataclasses.field(init=False)
    _op: ops.BertTokenize = dataclasses.field(init=False, repr=False)

    def __post_init__(self) -> None:
        op = ops.BertTokenize(self.vocab_path, self.max_len, sample_if_multi=False, key="text")
        object.__setattr__(self, "_op", op)
        object.__setattr__(self, "cls_token", op.cls_token)

    @property
    def vocab_size(self) -> int:
        return self._op.vocab_size

    def preprocess_tf(self, text: tf.Tensor) -> tf.Tensor:
        return self._op({"text": text})["text"]

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        return self.preprocess_tf(tf.convert_to_tensor(texts, tf.string)).numpy()


@dataclasses.dataclass(frozen=True)
class SentencepieceTokenizer:
    """At most `max_len - 1` pieces, then the end token up to `max_len`."""

    vocab_path: str
    max_len: int
    eos_token: int = dataclasses.field(init=False)
    _tokenizer: Any = dataclasses.field(init=False, repr=False)

    def __post_init__(self) -> None:
        arguments.integer("max_len", self.max_len, 1)
        # Tests written for vit_jax mock these very calls, so they stay as they are.
        path = arguments.path("vocab_path", self.vocab_path)
        model = storage.read(path) if storage.is_url(path) else tf.io.gfile.GFile(path, "rb").read()
        if isinstance(model, bytes) and storage.exists(path):
            vocabularies.SentencePieceModel(path, model).id_of("</s>")
        tokenizer = vocabularies.tensorflow_text().SentencepieceTokenizer(model=model, add_eos=True)
        object.__setattr__(self, "_tokenizer", tokenizer)
        object.__setattr__(self, "eos_token", tokenizer.string_to_id("</s>"))

    @property
    def vocab_size(self) -> int:
        return int(self._tokenizer.vocab_size())

    def preprocess_tf(self, text: tf.Tensor) -> tf.Tensor:
        ids = tf.cast(self._tokenizer.tokenize(text), tf.int32)
        row, _ = Layout(self.max_len, [], [self.eos_token], self.eos_token).row(ids)
        return row

    def __call__(self, texts: Iterable[str]) -> np.ndarray:
        rows = [self.preprocess_tf(text).numpy() for text in texts]
        return np.array(rows, np.int32).reshape(-1, self.max_len)


@dataclasses.dataclass(frozen=True)
class PreprocessImages:
    """Resizes to a square, or with `crop` takes the central one, as float32 from -1 to 1."""

    size: int
    crop: bool = False

    def preprocess_tf(self, image: tf.Tensor) -> tf.Tensor:
        image = tf.convert_to_tensor(image)
        if image.dtype != tf.uint8:
            raise TypeError(f"PreprocessImages takes uint8 images, not {image.dtype.name}.")
        geometry: list[ops.Op] = [ops.Resize(self.size)]
        if self.crop:
            geometry = [ops.ResizeSmall(self.size, "bilinear"), ops.CentralCrop(self.size)]
        if image.shape.rank is None:  # As tf.io.decode_image leaves it.
            image = tf.ensure_shape(image, [None, None, None])
        return pipeline([*geometry, ops.ValueRange(-1, 1)])({"image": image})["image"]

    def __call__(self, images: Iterable[np.ndarray]) -> np.ndarray:
        return np.stack([self.preprocess_tf(np.asarray(image)) for image in images])


def get_tokenizer(tokenizer_name: str) -> type[BertTokenizer | SentencepieceTokenizer]:
    """The class for "bert" or "sentencepiece"."""
    if tokenizer_name not in ("bert", "sentencepiece"):
        raise MissingKeyError(
            f'tokenizer_name must be "bert" or "sentencepiece", not {tokenizer_name!r}.'
        )
    return BertTokenizer if tokenizer_name == "bert" else SentencepieceTokenizer


def get_pp(
    *, tokenizer_name: str, vocab_path: str, max_len: int, size: int, crop: bool = False
) -> Callable[[Mapping[str, Any]], dict[str, Any]]:
    """A map function that replaces `image` and adds `tokens` for `text`, whichever are present."""
    tokenizer = get_tokenizer(tokenizer_name)(vocab_path=vocab_path, max_len=max_len)
    images = PreprocessImages(size, crop)
    conversions = [
        ("image", "image", images.preprocess_tf),
        ("text", "tokens", tokenizer.preprocess_tf),
    ]

    @tf.autograph.experimental.do_not_convert
    def pp(example: Mapping[str, Any]) -> dict[str, Any]:
        new = {out: convert(example[key]) for key, out, convert in conversions if key in example}
        return {**example, **new}

    return pp
