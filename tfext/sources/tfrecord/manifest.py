"""What `tfext preprocess` stores beside its schema: how it ran, and what the fields are."""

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

FILE, _VERSION = "tfext.json", 1
_ROLES = {kind.__name__: kind for kind in (Role, Image, Mask, Masks, Flow, Boxes, Keypoints)}
_FACTS = "supervised_keys", "labels", "panoptic"


class Manifest(NamedTuple):
    run: dict[str, Any]
    roles: dict[str, Role]
    class_names: list[str]
    facts: dict[str, Any]


def run_of(source: Source, num_shards: int, spec: str | None, seed: int) -> dict[str, Any]:
    """What the shards of one output must agree in."""
    size = sum(stat.stamp.size for stat in storage.overlapped(storage.stat, source.facts.files))
    return {
        "spec": str(pipeline(spec or "")),
        "seed": seed,
        "source": repr(source),
        "number of records": len(source),
        "size in bytes": size,
        "num_shards": num_shards,
    }


def of(run: Any, roles: Mapping[str, Role], class_names: Sequence[str], facts: Facts) -> bytes:
    content = {
        "version": _VERSION,
        "run": run,
        "roles": {k: [type(role).__name__, dataclasses.asdict(role)] for k, role in roles.items()},
        "class_names": list(class_names),
        "facts": {name: getattr(facts, name) for name in _FACTS},
    }
    return json.dumps(content, indent=1, default=str).encode()


def beside(schema: str) -> Manifest | None:
    """Output that an earlier release stored has none."""
    path = storage.beside(schema, FILE)
    try:
        content = json.loads(storage.read_text(path))
        if content["version"] != _VERSION:
            raise ValueError(f"its version is {content['version']}, so upgrade tfext")
        roles = {key: _ROLES[kind](**values) for key, (kind, values) in content["roles"].items()}
        facts = {name: content["facts"][name] for name in _FACTS}
        return Manifest(content["run"], roles, content["class_names"], facts)
    except (FileNotFoundError, PermissionError):  # A signed URL opens no other file.
        return None
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path}: it cannot be read: {error}.") from None
