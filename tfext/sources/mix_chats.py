"""Gives the chats of a mix's sources one form, where they were stored in several.

A source chooses the form of its chats from its own rows, so two files of one project may differ:
plain turns or JSON, `messages` or `conversations`, `images`, `image` or neither. The form that
holds them all is one JSON string under `messages`, and a vector of files under `images`. A
column that belongs to a chat, such as `system`, is empty for the sources that lack it.
"""

import json
from collections.abc import Sequence

import tensorflow as tf

from tfext.engine import fields
from tfext.engine.checks import Checks
from tfext.engine.fields import Example
from tfext.engine.image_lists import as_list
from tfext.sources.chats import BOTH_IMAGE_KEYS, CHAT_KEYS, IMAGE_KEYS, MEDIA_KEYS, SIDE_KEYS

KEYS = ("messages", "images")  # Those of the common form.

# How a JSON string spells each byte of UTF-8.
_ESCAPES = [json.dumps(chr(byte))[1:-1].encode() for byte in range(128)]
_ESCAPES += [bytes([byte]) for byte in range(128, 256)]


def can_unify(example: Example) -> bool:
    """Returns whether an example, or its spec, has exactly one chat, and images that fit a list."""
    chats = [key for key in CHAT_KEYS if _find_turn_fields(example, key) or _is_json(example, key)]
    images = [example[key] for key in IMAGE_KEYS if key in example]
    return len(chats) == 1 and all(_is_files(each) or _is_pixels(each) for each in images)


def find_side_keys(specs: Sequence[Example]) -> list[str]:
    """Returns the columns that belong to the chats of some source, and that `unify` can supply."""
    side_keys = []
    for key in SIDE_KEYS:
        found = [spec[key] for spec in specs if key in spec]
        ranks = (0, 1) if key in MEDIA_KEYS else (0,)
        if found and all(any(_has_type(f, tf.string, rank) for rank in ranks) for f in found):
            side_keys.append(key)
    return side_keys


def unify_keys(keys: Sequence[str]) -> list[str]:
    """Returns the keys under which `unify` gives the fields that had these."""
    chat_key, images_key = KEYS
    renamed = dict.fromkeys(CHAT_KEYS, chat_key) | dict.fromkeys(IMAGE_KEYS, images_key)
    return [renamed.get(key.partition("/")[0], key) for key in keys]


def unify(example: Example, side_keys: Sequence[str], context: Checks) -> Example:
    """Returns the example with its chat, its images and `side_keys` in the common form."""
    for key in CHAT_KEYS:
        if _is_json(example, key):
            chat = example[key]
        elif turn_fields := _find_turn_fields(example, key):
            chat = _to_json(turn_fields, context)
    lists = [_to_files(example[key]) for key in IMAGE_KEYS if key in example]
    if len(lists) > 1:
        has_both = (tf.size(lists[0]) > 0) & (tf.size(lists[1]) > 0)
        context.require(~has_both, BOTH_IMAGE_KEYS)
    sides = {
        key: as_list(example.get(key)) if key in MEDIA_KEYS else example.get(key, tf.constant(""))
        for key in side_keys
    }
    return _replace(example, chat, tf.concat([as_list(None), *lists], axis=0)) | sides


def unify_spec(spec: Example, side_keys: Sequence[str]) -> Example:
    """Returns the spec of what `unify` makes of an example."""
    text, files = tf.TensorSpec([], tf.string), tf.TensorSpec([None], tf.string)
    sides = {key: files if key in MEDIA_KEYS else text for key in side_keys}
    return _replace(spec, text, files) | sides


def _replace(example: Example, chat: object, images: object) -> Example:
    others = {
        key: field
        for key, field in example.items()
        if not any(fields.within(key, own) for own in (*CHAT_KEYS, *IMAGE_KEYS))
    }
    return {**others, "messages": chat, "images": images}


def _is_json(example: Example, key: str) -> bool:
    return _has_type(example.get(key), tf.string, rank=0)


def _is_files(field: object) -> bool:
    return _has_type(field, tf.string, rank=0) or _has_type(field, tf.string, rank=1)


def _is_pixels(field: object) -> bool:
    return _has_type(field, tf.uint8, rank=3)


def _has_type(field: object, dtype: tf.DType, rank: int) -> bool:
    if not isinstance(field, tf.Tensor | tf.TensorSpec | tf.RaggedTensorSpec):
        return False
    return (field.dtype, field.shape.rank) == (dtype, rank)


def _find_turn_fields(example: Example, key: str) -> Example:
    """Returns the vector of each value that plain turns have, such as "role", by its name."""
    return {
        name.removeprefix(f"{key}/"): field
        for name, field in fields.flatten(example)
        if name.startswith(f"{key}/") and field.shape.rank == 1
    }


def _to_json(turn_fields: Example, context: Checks) -> tf.Tensor:
    counts = tf.stack([tf.size(texts) for texts in turn_fields.values()])
    count = tf.reduce_min(counts)
    context.require(tf.reduce_all(tf.equal(counts, count)), "a turn has no text.")
    members = [
        f"{json.dumps(name)}: " + _spell(values[:count]) for name, values in turn_fields.items()
    ]
    turns = "{" + tf.strings.join(members, ", ") + "}"
    return "[" + tf.strings.reduce_join(turns, separator=", ") + "]"


def _spell(values: tf.Tensor) -> tf.Tensor:
    """Returns each string, number or bool as JSON."""
    if values.dtype == tf.string:
        return '"' + _escape(values) + '"'
    return tf.strings.regex_replace(tf.strings.as_string(values), "nan", "null")


def _escape(texts: tf.Tensor) -> tf.Tensor:
    codes = tf.io.decode_raw(tf.strings.reduce_join(texts), tf.uint8)
    spelled = tf.gather(_ESCAPES, tf.cast(codes, tf.int32))
    rows = tf.RaggedTensor.from_row_lengths(spelled, tf.strings.length(texts), validate=False)
    return tf.strings.reduce_join(rows, axis=1)


def _to_files(field: tf.Tensor) -> tf.Tensor:
    """A sequence gives a single PIL image as its pixels."""
    return as_list(tf.io.encode_png(field, compression=0) if _is_pixels(field) else field)
