"""The file tfext.json, which `tfext preprocess` stores beside its shards and their schema.

It says how the command was run, and keeps what a schema cannot: the fields' roles, the class names
and some facts. `Records` reads it, so that the output loads as the source did.
"""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tfext import storage
from tfext.engine.objects import Boxes, Keypoints
from tfext.engine.pipeline import pipeline
from tfext.engine.roles import Flow, Image, Mask, Masks, Role
from tfext.sources.facts import Facts
from tfext.sources.source import Source

FILE = "tfext.json"
_VERSION = 1
_ROLE_TYPES = {cls.__name__: cls for cls in (Role, Image, Mask, Masks, Flow, Boxes, Keypoints)}
_STORED_FACTS = ("supervised_keys", "labels", "panoptic")

RunDescription = dict[str, str | int]


class Manifest(NamedTuple):
    """The content of a tfext.json. `facts` holds values for `Facts.replace`."""

    run: RunDescription
    roles: dict[str, Role]
    class_names: list[str]
    facts: dict[str, Any]


def describe_run(source: Source, num_shards: int, spec: str | None, seed: int) -> RunDescription:
    """Returns what must be equal among the processes that write the shards of one output."""
    size = sum(stat.stamp.size for stat in storage.overlapped(storage.stat, source.facts.files))
    return {
        "spec": str(pipeline(spec or "")),
        "seed": seed,
        "source": repr(source),
        "number of records": len(source),
        "size in bytes": size,
        "num_shards": num_shards,
    }


def serialize(
    run: RunDescription, roles: Mapping[str, Role], class_names: Sequence[str], facts: Facts
) -> bytes:
    """Returns the bytes of the manifest to store."""
    content = {
        "version": _VERSION,
        "run": run,
        "roles": {
            key: [type(role).__name__, dataclasses.asdict(role)] for key, role in roles.items()
        },
        "class_names": list(class_names),
        "facts": {name: getattr(facts, name) for name in _STORED_FACTS},
    }
    return json.dumps(content, indent=1, default=str).encode()


def load_beside(schema: str) -> Manifest | None:
    """Reads the manifest beside a schema file, or returns None if there is none."""
    path = storage.beside(schema, FILE)
    try:
        content = json.loads(storage.read_text(path))
        if content["version"] != _VERSION:
            raise ValueError(f"its version is {content['version']}, so upgrade tfext")
        roles = {
            key: _ROLE_TYPES[type_name](**values)
            for key, (type_name, values) in content["roles"].items()
        }
        facts = {name: content["facts"][name] for name in _STORED_FACTS}
        return Manifest(content["run"], roles, content["class_names"], facts)
    except (FileNotFoundError, PermissionError):  # A signed URL opens no other file.
        return None
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path}: it cannot be read: {error}.") from None
