"""A replacement for `vit_jax.preprocess`. To switch, change only the import."""

from tfext.compat.vit_jax import (
    BertTokenizer,
    PreprocessImages,
    SentencepieceTokenizer,
    get_pp,
    get_tokenizer,
)

__all__ = ["BertTokenizer", "PreprocessImages", "SentencepieceTokenizer", "get_pp", "get_tokenizer"]
