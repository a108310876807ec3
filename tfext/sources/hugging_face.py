"""What a Hugging Face dataset's features say of its fields."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from tfext.engine.roles import DEFAULTS, Image, Mask, Role
from tfext.sources.image_formats import names_a_map


class Described(NamedTuple):
    roles: dict[str, Role]
    class_names: list[str]
    facts: dict[str, Any]
    class_keys: list[str]  # Where None is -1, as in that library.


def described(features: Any) -> Described:
    """`features` is their JSON form, as Parquet files hold it."""
    found = dict(_leaves(features, ""))
    pictures = [key for key, each in found.items() if each["_type"] == "Image" and key in features]
    roles = {key: Mask() if names_a_map(key) else Image() for key in pictures}
    named = {k: each.get("names", []) for k, each in found.items() if each["_type"] == "ClassLabel"}
    label = "label" if "label" in named else next(iter(named), None)
    image = next((key for key, role in roles.items() if isinstance(role, Image)), "image")
    target = label or next((key for key, role in roles.items() if isinstance(role, Mask)), "label")
    facts: dict[str, Any] = {"supervised_keys": (image, target)}
    if label:
        facts["labels"] = tuple(key for key in named if named[key] == named[label])
    own: dict[str, Role] = {key: role for key, role in roles.items() if key not in DEFAULTS}
    return Described(own, named.get(label or "", []), facts, list(named))


def _leaves(node: Any, key: str) -> Iterator[tuple[str, Any]]:
    if isinstance(node, list):
        yield from (leaf for each in node for leaf in _leaves(each, key))
    elif isinstance(node, dict) and isinstance(node.get("_type"), str):
        yield from _leaves(node["feature"], key) if "feature" in node else [(key, node)]
    elif isinstance(node, dict) and isinstance(node.get("names"), list):
        yield key, node | {"_type": "ClassLabel"}
    elif isinstance(node, dict):
        for name, inner in node.items():
            yield from _leaves(inner, f"{key}/{name}".lstrip("/"))
