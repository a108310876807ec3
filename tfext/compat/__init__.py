"""Lets code and configs that were written for other libraries run on tfext.

Each file copies one library's names and arguments, and does the work with tfext's own ops, sources
and loader:

    mindspore.py   `tfext.Flowers102Dataset` and `tfext.TFRecordDataset`
    paddle.py      `read_file` and `decode_jpeg`, which are public as `tfext.vision`
    vit_jax.py     its tokenizers and `get_pp`, which are public as `tfext.preprocess`
    pretrained/    `tfext.pretrained`, which reads the configs of Hugging Face and timm models
    chat/          `tfext.chat`, which reads a Hugging Face model's chat template and tokenizer too
"""
