"""Reads and changes the fields of an example, by key.

An example is a dict whose values are tensors, or dicts of them. A key such as "objects/bbox" names
either a field with that very key, or the field "bbox" in the dict "objects". No function here
changes the example that it is given.
"""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import tensorflow as tf

Example: TypeAlias = dict[str, Any]
Field: TypeAlias = tf.Tensor | tf.RaggedTensor


class MissingKeyError(KeyError, ValueError):
    """An example lacks a field. Unlike a plain KeyError, it prints its message without quotes."""

    __init__ = Exception.__init__  # With this, AutoGraph keeps its type.
    __str__ = Exception.__str__


def get(example: Mapping[str, Any], key: str) -> Any:
    """Returns the field, which may be a dict of fields, or None if it is absent."""
    if key in example:
        return example[key]
    outer, _, inner = key.partition("/")
    return get(example[outer], inner) if isinstance(example.get(outer), Mapping) else None


def has(example: Example, key: str) -> bool:
    return get(example, key) is not None


def put(example: Example, key: str, field: object) -> Example:
    """Returns a copy of the example with one field added or replaced."""
    outer, _, inner = key.partition("/")
    if key not in example and isinstance(example.get(outer), Mapping):
        return {**example, outer: put(example[outer], inner, field)}
    return {**example, key: field}


def updated(example: Example, changes: Mapping[str, object]) -> Example:
    """Returns a copy of the example with several fields added or replaced."""
    result = dict(example)
    for key, field in changes.items():
        result = put(result, key, field)
    return result


def without(example: Example, *keys: str) -> Example:
    """Returns a copy of the example without these fields."""
    result = dict(example)
    for key in keys:
        outer, _, inner = key.partition("/")
        if key not in result and isinstance(result.get(outer), Mapping):
            result[outer] = without(result[outer], inner)
        else:
            result.pop(key, None)
    return result


def flatten(example: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Field]]:
    """Yields the key and value of every field, also of those in nested dicts."""
    for key, field in example.items():
        if isinstance(field, Mapping):
            yield from flatten(field, f"{prefix}{key}/")
        else:
            yield f"{prefix}{key}", field


def within(key: str, outer: str) -> bool:
    """Whether `key` is `outer`, or names a field of the dict at `outer`."""
    return f"{key}/".startswith(f"{outer}/")


def keys_present(example: Mapping[str, object]) -> str:
    """Returns a sentence that lists the example's keys, for an error about a missing one."""
    return f"The example has: {', '.join(sorted(map(str, example))) or 'no keys'}."


def is_same(example: object, other: Example) -> bool:
    """Whether both hold the very same tensors under the same keys."""
    if not isinstance(example, Mapping) or example.keys() != other.keys():
        return False
    return all(
        is_same(example[key], field) if isinstance(field, dict) else example[key] is field
        for key, field in other.items()
    )
