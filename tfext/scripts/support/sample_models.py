"""Writes tiny tokenizers and image processor configs, in the formats of pretrained models.

The tokenizers know the words of the sample captions, and spell any other English word letter by
letter. Their files are written directly, since training one needs a library and is not repeatable.
"""

import json
import string
import struct
from pathlib import Path

from tfext.scripts.support import sample_drawing

_CHARACTERS = string.ascii_lowercase + string.digits + string.punctuation
_OTHER_WORDS = ("caption", "colour", "flower", "is", "it", "of", "photo", "the", "this", "what")
_BERT_SPECIAL_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
# The types of a piece in sentencepiece_model.proto.
_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED = 1, 2, 3, 4

_PROCESSORS = {
    "clip": {"image_processor_type": "CLIPImageProcessor", "size": 224, "crop_size": 224},
    "detr": {
        "image_processor_type": "DetrImageProcessor",
        "size": {"shortest_edge": 800, "longest_edge": 1333},
    },
    "segformer": {
        "image_processor_type": "SegformerImageProcessor",
        "size": {"height": 512, "width": 512},
    },
}


def write_processors(folder: Path) -> str:
    """Writes a folder with a preprocessor_config.json for each model, and describes them."""
    for name, config in _PROCESSORS.items():
        (folder / name).mkdir(parents=True)
        (folder / name / "preprocessor_config.json").write_text(json.dumps(config, indent=2))
    return f"Hugging Face preprocessing configs, without weights: {', '.join(_PROCESSORS)}"


def write_tokenizers(folder: Path) -> str:
    """Writes a tokenizer in each of three formats, and describes them."""
    words = sorted({*sample_drawing.caption_words(), *_OTHER_WORDS})
    suffixes = [f"##{character}" for character in _CHARACTERS if character.isalnum()]
    tokens = list(dict.fromkeys([*_BERT_SPECIAL_TOKENS, *words, *_CHARACTERS, *suffixes]))
    folder.mkdir()
    (folder / "vocab.txt").write_text("\n".join(tokens) + "\n")
    (folder / "tokenizer.json").write_text(json.dumps(_huggingface_tokenizer(tokens), indent=2))
    (folder / "tokenizer.model").write_bytes(_sentencepiece_model(words))
    return "vocab.txt (BERT), tokenizer.json (Hugging Face), tokenizer.model (SentencePiece)"


def _huggingface_tokenizer(tokens: list[str]) -> dict[str, object]:
    """Returns the tokenizer.json of an uncased BERT with this vocabulary."""
    ids = {token: id for id, token in enumerate(tokens)}
    matching = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": ids[token], "content": token, "special": True, **matching}
            for token in _BERT_SPECIAL_TOKENS
        ],
        "normalizer": {"type": "Lowercase"},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {
            "type": "BertProcessing",
            "cls": ["[CLS]", ids["[CLS]"]],
            "sep": ["[SEP]", ids["[SEP]"]],
        },
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": ids,
        },
    }


def _sentencepiece_model(words: list[str]) -> bytes:
    """Returns a serialized unigram model, whose ids 0 to 3 are <pad>, </s>, <s> and <unk>."""
    space = "\u2581"  # SentencePiece's mark for the start of a word.
    texts = [*(space + word for word in words), space, *_CHARACTERS, *string.ascii_uppercase]
    pieces = {"<pad>": _CONTROL, "</s>": _CONTROL, "<s>": _CONTROL, "<unk>": _UNKNOWN}
    pieces["\n"] = _USER_DEFINED
    pieces |= dict.fromkeys(texts, _NORMAL)

    # All pieces have one score, so a text is split into as few as possible.
    model = b"".join(
        _field(1, _field(1, text.encode()) + _field(2, -1.0) + _field(3, kind))
        for text, kind in pieces.items()
    )
    trainer_spec = _field(2, _field(3, 1))  # model_type: UNIGRAM
    normalizer_spec = _field(3, _field(1, b"identity"))  # name
    return model + trainer_spec + normalizer_spec


def _field(number: int, value: int | float | bytes) -> bytes:
    """Encodes a protocol buffer field whose number is below 16, and value or length below 128."""
    if isinstance(value, bytes):
        return bytes([number << 3 | 2, len(value)]) + value
    if isinstance(value, float):
        return bytes([number << 3 | 5]) + struct.pack("<f", value)
    return bytes([number << 3, value])
