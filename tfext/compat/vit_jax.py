"""Implements `tfext.preprocess`: the classes and calls of `vit_jax.preprocess`, on tfext's ops."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import tensorflow as tf

from tfext import ops, storage
from tfext.common import arguments
from tfext.engine.fields import MissingKeyError
from tfext.engine.pipeline import pipeline
from tfext.ops import vocabularies
from tfext.ops.token_layout import TokenLayout

if TYPE_CHECKING:
    import tensorflow_text


@dataclasses.dataclass(frozen=True)
class BertTokenizer:
    """Tokenizes a text into `max_len` ids: [CLS], then the text's word pieces, then zeros.

    Attributes:
      vocab_path: The vocabulary file, with one token on each line.
      max_len: The number of ids for each text. A longer text is truncated.
      cls_token: The id of [CLS]. It is read from the vocabulary.

    Example:
      >>> import tfext
      >>> tokenizer = tfext.preprocess.BertTokenizer("samples/tokenizers/vocab.txt", max_len=8)
      >>> tokenizer(["a rose", "a red tulip"]).shape
      (2, 8)
    """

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
        """The number of tokens in the vocabulary."""
        return self._op.vocab_size

    def preprocess_tf(self, text: tf.Tensor) -> tf.Tensor:
        """Returns the int32 ids of a text. It works eagerly and in a graph.

        Args:
          text: A string tensor.
        """
        return self._op({"text": text})["text"]

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """Returns a NumPy array with a row of ids for each text.

        Args:
          texts: A list of strings.
        """
        return self.preprocess_tf(tf.convert_to_tensor(texts, tf.string)).numpy()


@dataclasses.dataclass(frozen=True)
class SentencepieceTokenizer:
    """Tokenizes a text into `max_len` ids: the text's pieces, padded with the end token.

    Attributes:
      vocab_path: The SentencePiece model file.
      max_len: The number of ids for each text. A longer text is truncated, and keeps its end token.
      eos_token: The id of the end token. It is read from the model.
    """

    vocab_path: str
    max_len: int
    eos_token: int = dataclasses.field(init=False)
    _tokenizer: "tensorflow_text.SentencepieceTokenizer" = dataclasses.field(init=False, repr=False)

    def __post_init__(self) -> None:
        arguments.integer("max_len", self.max_len, 1)
        # Users' tests for vit_jax mock GFile, SentencepieceTokenizer and `string_to_id`, so these
        # calls must keep their exact form.
        path = arguments.path("vocab_path", self.vocab_path)
        model = storage.read(path) if storage.is_url(path) else tf.io.gfile.GFile(path, "rb").read()
        is_real_file = isinstance(model, bytes) and storage.exists(path)
        if is_real_file:  # This raises a clear error for a bad model, or one without the end token.
            vocabularies.SentencePieceModel(path, model).id_of("</s>")
        tokenizer = vocabularies.tensorflow_text().SentencepieceTokenizer(model=model, add_eos=True)
        object.__setattr__(self, "_tokenizer", tokenizer)
        object.__setattr__(self, "eos_token", tokenizer.string_to_id("</s>"))

    @property
    def vocab_size(self) -> int:
        """The number of tokens in the vocabulary."""
        return int(self._tokenizer.vocab_size())

    def preprocess_tf(self, text: tf.Tensor) -> tf.Tensor:
        """Returns the int32 ids of a text. It works eagerly and in a graph.

        Args:
          text: A string tensor.
        """
        ids = tf.cast(self._tokenizer.tokenize(text), tf.int32)
        row, _ = TokenLayout(self.max_len, [], [self.eos_token], self.eos_token).row(ids)
        return row

    def __call__(self, texts: Iterable[str]) -> np.ndarray:
        """Returns a NumPy array with a row of ids for each text.

        Args:
          texts: A list of strings.
        """
        rows = [self.preprocess_tf(text).numpy() for text in texts]
        return np.array(rows, np.int32).reshape(-1, self.max_len)


@dataclasses.dataclass(frozen=True)
class PreprocessImages:
    """Resizes uint8 images to a square, and scales them to float32 from -1 to 1.

    Attributes:
      size: The side of the square.
      crop: Whether to keep the aspect ratio and crop the centre, instead of stretching the image.

    Example:
      >>> import numpy as np
      >>> import tfext
      >>> images = [np.zeros((60, 80, 3), np.uint8), np.zeros((90, 40, 3), np.uint8)]
      >>> tfext.preprocess.PreprocessImages(32, crop=True)(images).shape
      (2, 32, 32, 3)
    """

    size: int
    crop: bool = False

    def preprocess_tf(self, image: tf.Tensor) -> tf.Tensor:
        """Returns one preprocessed image as a tensor. It works eagerly and in a graph.

        Args:
          image: An HxWxC uint8 tensor.
        """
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
        """Preprocesses several images, and returns them as one NumPy array.

        Args:
          images: HxWxC uint8 arrays, which may differ in size.
        """
        return np.stack([self.preprocess_tf(np.asarray(image)) for image in images])


def get_tokenizer(tokenizer_name: str) -> type[BertTokenizer | SentencepieceTokenizer]:
    """Returns the class `BertTokenizer` or `SentencepieceTokenizer`.

    Args:
      tokenizer_name: "bert" or "sentencepiece".
    """
    if tokenizer_name not in ("bert", "sentencepiece"):
        raise MissingKeyError(
            f'tokenizer_name must be "bert" or "sentencepiece", not {tokenizer_name!r}.'
        )
    return BertTokenizer if tokenizer_name == "bert" else SentencepieceTokenizer


def get_pp(
    *, tokenizer_name: str, vocab_path: str, max_len: int, size: int, crop: bool = False
) -> Callable[[Mapping[str, tf.Tensor]], dict[str, tf.Tensor]]:
    """Returns a function for `tf.data.Dataset.map` that preprocesses images and texts.

    If an example has `image`, the function replaces it as `PreprocessImages` does. If the example
    has `text`, the function adds `tokens`.

    Args:
      tokenizer_name: "bert" or "sentencepiece".
      vocab_path: The tokenizer's vocabulary or model file.
      max_len: The length of `tokens`.
      size: The side of the square image.
      crop: Whether to crop the image's centre, instead of stretching it.

    Example:
      >>> import tfext
      >>> pp = tfext.preprocess.get_pp(
      ...     tokenizer_name="bert", vocab_path="samples/tokenizers/vocab.txt", max_len=8, size=32
      ... )
      >>> example = next(iter(tfext.load("samples/captions").map(pp)))
      >>> example["image"].shape, example["tokens"].shape
      (TensorShape([32, 32, 3]), TensorShape([8]))
    """
    tokenizer = get_tokenizer(tokenizer_name)(vocab_path=vocab_path, max_len=max_len)
    images = PreprocessImages(size, crop)

    @tf.autograph.experimental.do_not_convert
    def pp(example: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        result = dict(example)
        if "image" in example:
            result["image"] = images.preprocess_tf(example["image"])
        if "text" in example:
            result["tokens"] = tokenizer.preprocess_tf(example["text"])
        return result

    return pp
