"""Writes sample chats about the sample photos, and the files of a tiny model to tokenize them for.

The model's folder has the layout of Qwen2-VL's, but no weights, and a vocabulary of a few hundred
tokens.
"""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path

_FLOWERS = ("daisy", "rose", "tulip")
_NUM_CHATS = 24
_SPECIAL_TOKENS = (
    "<|endoftext|>",
    "<|im_start|>",
    "<|im_end|>",
    "<|vision_start|>",
    "<|vision_end|>",
    "<|image_pad|>",
    "<|video_pad|>",
)
_TEMPLATE = """\
{% for turn in messages %}
<|im_start|>{{ turn.role }}
{% for part in turn.content %}
{{ part.text if part.type == "text" else "<|vision_start|><|image_pad|><|vision_end|>" }}
{%- endfor %}<|im_end|>
{% endfor %}
{% if add_generation_prompt %}
<|im_start|>assistant
{% endif %}
"""


def write(root: str | os.PathLike[str]) -> str:
    """Writes chats.jsonl and models/chat/ into `root`, which has photos/, and describes them."""
    chats = [_make_chat(number) for number in range(_NUM_CHATS)]
    folder = Path(root, "models", "chat")
    folder.mkdir(parents=True, exist_ok=True)
    Path(root, "chats.jsonl").write_text("".join(f"{json.dumps(chat)}\n" for chat in chats))

    texts = [text for chat in chats for turn in chat["messages"] for text in turn.values()]
    configs = {
        "config.json": _make_model_config(),
        "preprocessor_config.json": {
            "processor_class": "Qwen2VLProcessor",
            "image_processor_type": "Qwen2VLImageProcessor",
            "min_pixels": 56 * 56,
            "max_pixels": 140 * 140,
        },
        "tokenizer.json": _make_tokenizer(texts),
        "tokenizer_config.json": {"eos_token": "<|im_end|>", "pad_token": "<|endoftext|>"},
    }
    for name, config in configs.items():
        (folder / name).write_text(json.dumps(config, indent=1))
    (folder / "chat_template.jinja").write_text(_TEMPLATE)
    return f"{len(chats)} chats with 0 to 2 of the photos, for tfext.chat and models/chat"


def _make_chat(number: int) -> dict[str, list]:
    """Returns a chat with one image, with two or with none, in turn."""
    first, second = _FLOWERS[number // 3 % 3], _FLOWERS[number // 2 % 3]
    photos = [f"photos/{first}/{number // 3:03d}.jpg", f"photos/{second}/{number % 8:03d}.jpg"]
    verdict = "Yes, they are." if first == second else "No, they are not."
    images, texts = [
        (photos[:1], ["<image>What flower is this?", f"It is a {first}."]),
        (
            photos,
            [
                "<image><image>Are these the same kind?",
                verdict,
                "What is the second one?",
                f"It is a {second}.",
            ],
        ),
        ([], [f"Is a {first} a flower?", "Yes, it is."]),
    ][number % 3]
    roles = ["user", "assistant"] * 2
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts)]
    return {"messages": messages, "images": images}


def _make_tokenizer(texts: Iterable[str]) -> dict[str, object]:
    """Returns a byte-level BPE tokenizer, in which each word of `texts` is one token."""
    # Such a vocabulary spells each byte as a visible character: itself, or else one from U+0100 on.
    visible = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    byte_tokens = map(chr, [*visible, *range(0x100, 0x200 - len(visible))])
    space = chr(0x120)
    words = {word.replace(" ", space) for text in texts for word in re.findall(r" ?\w+", text)}
    tokens = dict.fromkeys([*_SPECIAL_TOKENS, *byte_tokens, *sorted(words)])
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": id, "content": token, "special": True, **flags}
            for id, token in enumerate(_SPECIAL_TOKENS)
        ],
        "pre_tokenizer": byte_level,
        "post_processor": byte_level,
        "decoder": byte_level,
        "model": {
            "type": "BPE",
            "ignore_merges": True,  # A word that is in the vocabulary needs no merges.
            "vocab": {token: id for id, token in enumerate(tokens)},
            "merges": [],
        },
    }


def _make_model_config() -> dict[str, object]:
    """Returns the settings from which transformers can build a tiny Qwen2-VL."""
    id_of = _SPECIAL_TOKENS.index
    return {
        "model_type": "qwen2_vl",
        "image_token_id": id_of("<|image_pad|>"),
        "video_token_id": id_of("<|video_pad|>"),
        "vision_start_token_id": id_of("<|vision_start|>"),
        "vision_end_token_id": id_of("<|vision_end|>"),
        "text_config": {
            "vocab_size": 320,
            "bos_token_id": id_of("<|endoftext|>"),
            "eos_token_id": id_of("<|im_end|>"),
            "hidden_size": 32,
            "intermediate_size": 64,
            "num_hidden_layers": 1,
            "num_attention_heads": 2,
            "num_key_value_heads": 2,
            "rope_scaling": {"type": "mrope", "mrope_section": [2, 3, 3]},
        },
        "vision_config": {"depth": 1, "embed_dim": 32, "hidden_size": 32, "num_heads": 2},
    }
