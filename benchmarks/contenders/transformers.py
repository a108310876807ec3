"""The processors of transformers, on torchvision's back end and after its decoder."""

import json
from typing import Any

import transformers
import work

from contenders import pool
from contenders.torchvision import decode


def processor(row: work.Row, files: work.Files) -> work.Steps:
    own = transformers.AutoImageProcessor.from_pretrained(files.config(row))

    def make(paths: list[str]) -> object:
        return own(list(map(decode, paths)), return_tensors="pt")["pixel_values"]

    return pool.steps(make, files.paths(row), row)


def chat(row: work.Row, files: work.Files) -> work.Steps:
    """Its labels mask only the padding and the images, which is less work than finding answers."""
    own = transformers.AutoProcessor.from_pretrained(files.chat_model)

    def make(chats: list[dict[str, Any]]) -> object:
        texts = own.apply_chat_template([each["messages"] for each in chats])
        images = [decode(path) for each in chats for path in each["images"]]
        batch = own(text=texts, images=images, padding=True, return_tensors="pt")
        has_no_loss = (batch["attention_mask"] == 0) | (batch["mm_token_type_ids"] == 1)
        labels = batch["input_ids"].masked_fill(has_no_loss, -100)
        return batch.pop("pixel_values"), labels, *batch.values()

    return pool.steps(make, list(map(json.loads, files.chats.read_text().splitlines())), row)
