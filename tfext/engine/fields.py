"""An example's fields by key. A key such as "objects/bbox" also reaches into nested dicts."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

Example = dict[str, Any]


class MissingKeyError(KeyError, ValueError):
    """Prints its message as it is, where KeyError would quote it."""

    __str__ = Exception.__str__


def get(example: Mapping[str, Any], key: str) -> Any:
    """The field, or None."""
    if key in example:
        return example[key]
    outer, _, inner = key.partition("/")
    return get(example[outer], inner) if isinstance(example.get(outer), Mapping) else None


def put(example: Mapping[str, Any], key: str, field: Any) -> Example:
    """A copy with the field in its place."""
    outer, _, inner = key.partition("/")
    if key not in example and isinstance(example.get(outer), Mapping):
        return {**example, outer: put(example[outer], inner, field)}
    return {**example, key: field}


def updated(example: Mapping[str, Any], changes: Mapping[str, Any]) -> Example:
    """`put`, for each of several."""
    return functools.reduce(lambda done, item: put(done, *item), changes.items(), dict(example))


def without(example: Mapping[str, Any], key: str) -> Example:
    outer, _, inner = key.partition("/")
    if key not in example and isinstance(example.get(outer), Mapping):
        return {**example, outer: without(example[outer], inner)}
    return {other: field for other, field in example.items() if other != key}


def flatten(example: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, field in example.items():
        if isinstance(field, Mapping):
            yield from flatten(field, f"{prefix}{key}/")
        else:
            yield f"{prefix}{key}", field


def within(key: str, outer: str) -> bool:
    """Whether `key` is `outer`, or a field of the dict there."""
    return f"{key}/".startswith(f"{outer}/")


def keys_present(example: Mapping[str, Any]) -> str:
    return f"The example has: {', '.join(sorted(map(str, example))) or 'no keys'}."


def is_same(example: Any, other: Mapping[str, Any]) -> bool:
    """Whether they hold the very same tensors."""
    has_its_keys = isinstance(example, Mapping) and example.keys() == other.keys()
    return has_its_keys and all(example[key] is field for key, field in other.items())
