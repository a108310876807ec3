"""`vit_jax.preprocess` by a change of import."""

from tfext.compat.vit_jax import (
    BertTokenizer,
    PreprocessImages,
    SentencepieceTokenizer,
    get_pp,
    get_tokenizer,
)

__all__ = ["BertTokenizer", "PreprocessImages", "SentencepieceTokenizer", "get_pp", "get_tokenizer"]
