"""Chats, and the files of tiny models with templates in the styles of the real ones."""

import json

import numpy as np
import tokenizers

from tests import support
from tfext.scripts.support import sample_chats

# A default system turn, strings or parts, and a namespace.
CHATML = """\
{% set seen = namespace(images=0) %}
{% if messages[0].role != "system" %}
<|im_start|>system
Be brief.<|im_end|>
{% endif %}
{% for turn in messages %}
<|im_start|>{{ turn.role }}
{% if turn.content is string %}{{ turn.content }}{% else %}
  {% for part in turn.content %}
    {% if part.type == "text" %}{{ part.text }}{% continue %}{% endif %}
    {% set seen.images = seen.images + 1 %}
Image {{ seen.images }}: <|vision_start|><|image_pad|><|vision_end|>
  {%- endfor %}
{% endif %}<|im_end|>
{% endfor %}
{% if add_generation_prompt %}
<|im_start|>assistant
{% endif %}
"""
# A turn's images come first, it writes no BOS, and its generation block leaves EOS out.
VICUNA = """\
{% for turn in messages %}
{{ turn.role | upper }}: {{ "<image>\\n" * (turn.content | selectattr("type", "eq", "image")
  | list | length) }}
{%- set text = turn.content | selectattr("text", "defined") | map(attribute="text") | join %}
{% if turn.role == "assistant" %}{% generation %}{{ text }}{% endgeneration %}{{ eos_token }}
{%- else %}{{ text ~ " " }}{% endif %}
{% endfor %}
"""
# It writes BOS, trims each text, and refuses two turns of one role in a row.
TRIMMING = """\
{{ bos_token }}
{%- for turn in messages %}
{% if not loop.first and turn.role == loop.previtem.role %}
{{ raise_exception("The roles must take turns.") }}
{% endif %}
<start_of_turn>{{ {"assistant": "model"}.get(turn.role, turn.role) }}
{% for part in turn.content %}
{{ part.text | trim if "text" in part else boi_token }}
{%- endfor %}<end_of_turn>
{% endfor %}
"""
# Only the last answer keeps its reasoning, and it gets an empty block if it has none.
REASONING = """\
{% for turn in messages %}
<|im_start|>{{ turn.role }}
{% set before, _, after = turn.content.rpartition("</think>") %}
{% if turn.role == "assistant" and loop.last %}
<think>{{ before.split("<think>")[-1] }}</think>
{%- endif %}{{ after }}<|im_end|>
{% endfor %}
{% if add_generation_prompt %}
<|im_start|>assistant
{% endif %}
"""

SIZES = [(60, 90), (130, 70), (20, 30), (200, 310), (57, 57)]
# Each turn is a role and its parts: texts, and the numbers of images.
CHATS = [
    [("user", [0, "What is this?"]), ("assistant", ["It is a rose."])],
    [
        ("system", ["You sort flowers."]),
        ("user", ["Compare ", 1, " with ", 2, "."]),
        ("assistant", ["They differ.\n\n1. Größe: 🌷\n2. 色"]),
        ("user", [3, "And this?"]),
        ("assistant", ["And this?"]),
    ],
    [("user", ["Is {{ 7 * 7 }} {% raw %} text?"]), ("assistant", ["Yes, {{ messages }} is."])],
    [("user", [4]), ("assistant", ["A square 🌷"]), ("user", ["Thanks."])],
    [("user", ["Say user."]), ("assistant", ["user"]), ("user", ["Again."]), ("assistant", ["u"])],
]


def image(number):
    """Returns the PNG file of one of the chats' images."""
    return support.encode(support.noise(*SIZES[number], 3, seed=number), "PNG")


def image_numbers(chat):
    return [part for _, parts in chat for part in parts if isinstance(part, int)]


def answers_of(chat):
    return ["".join(parts) for role, parts in chat if role == "assistant"]


def as_row(chat, form="marks"):
    """Returns a chat as a row of the form "marks", "parts" or "llava", with paths for images."""
    turns = []
    for role, parts in chat:
        marked = "".join("<image>" if isinstance(part, int) else part for part in parts)
        typed = [
            {"type": "image", "text": None} if isinstance(part, int) else text_part(part)
            for part in parts
        ]
        if form == "llava":
            name = {"user": "human", "assistant": "gpt"}.get(role, role)
            turns.append({"from": name, "value": marked.replace("<image>", "<image>\n")})
        else:
            turns.append({"role": role, "content": typed if form == "parts" else marked})
    paths = [f"{number}.png" for number in image_numbers(chat)]
    if form != "llava":
        return {"messages": turns, "images": paths}
    images = {"image": paths[0] if len(paths) == 1 else paths} if paths else {}
    return {"id": "a", "conversations": turns, **images}


def exchange(question, answer="Yes.", images=()):
    """Returns a row with one question and its answer."""
    turns = [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
    return {"messages": turns, "images": list(images)}


def text_part(text):
    return {"type": "text", "text": text}


def write_rows(rows):
    """Returns the path of a JSONL file with these rows, beside the images."""
    files = {f"{number}.png": image(number) for number in range(len(SIZES))}
    lines = "\n".join(map(json.dumps, rows)).encode()
    return support.tree(files | {"chats.jsonl": lines}) / "chats.jsonl"


def write_model(template=None, text_only=False, tokens=(), **configs):
    """Returns a folder like Qwen2-VL's, with more special `tokens` and changes to its configs."""
    root = support.folder()
    sample_chats.write(root)
    folder = root / "models/chat"
    if template is not None:
        (folder / "chat_template.jinja").write_text(template)
    if text_only:
        (folder / "preprocessor_config.json").unlink()
        (folder / "config.json").write_text('{"model_type": "qwen2"}')
    tokenizer = read_tokenizer(folder)
    tokenizer.add_special_tokens(list(tokens))
    tokenizer.save(str(folder / "tokenizer.json"))
    for name, changes in configs.items():
        path = folder / f"{name}.json"
        path.write_text(
            json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes)
        )
    return folder


def read_tokenizer(folder):
    return tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))


def labelled_runs(labels):
    """Returns the ids of each unbroken run of labels."""
    labels = np.asarray(labels)
    pieces = np.split(labels, np.flatnonzero(np.diff(labels == -100)) + 1)
    return [piece.tolist() for piece in pieces if piece[0] != -100]
