"""vit_jax's own tokenizer, from a checkout."""

import work
from vit_jax import preprocess

from contenders import common


def bert(row: work.Row, files: work.Files) -> work.Steps:
    return common.tokens(preprocess.BertTokenizer(files.vocabulary, 32).preprocess_tf, files)
