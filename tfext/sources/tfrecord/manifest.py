"""The file tfext.json, which `tfext preprocess` stores beside its shards and their schema.

It says how the command was run, and keeps what a schema cannot: the source's `Description`.
`Records` reads it, so that the output loads with the source's roles and class names. Nested dicts
are not restored: their fields keep flat keys, such as "objects/bbox".
"""

import json
from typing import NamedTuple

from tfext import storage
from tfext.engine.pipeline import pipeline
from tfext.sources.description import Description
from tfext.sources.source import Source

FILE = "tfext.json"
_VERSION = 1

RunDescription = dict[str, str | int]


class Manifest(NamedTuple):
    """The content of a tfext.json. `ragged_ranks` is for `ragged.from_columns`."""

    run: RunDescription
    description: Description
    ragged_ranks: dict[str, int]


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


def serialize(manifest: Manifest) -> bytes:
    """Returns the bytes of the manifest to store."""
    content = {
        "version": _VERSION,
        "run": manifest.run,
        **manifest.description.to_json(),
        "ragged_ranks": manifest.ragged_ranks,
    }
    return json.dumps(content, indent=1).encode()


def load_beside(schema: str) -> Manifest | None:
    """Reads the manifest beside a schema file, or returns None if there is none."""
    path = storage.beside(schema, FILE)
    try:
        content = json.loads(storage.read_text(path))
        if content["version"] != _VERSION:
            raise ValueError(f"its version is {content['version']}, so upgrade tfext")
        return Manifest(
            content["run"], Description.from_json(content), content.get("ragged_ranks", {})
        )
    except FileNotFoundError:
        return None
    except PermissionError:
        if storage.is_url(path):  # A signed URL opens no other file.
            return None
        raise ValueError(
            f"{path}: it holds the dataset's roles and class names, but you have no permission to "
            "read it. Make it readable."
        ) from None
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path}: it cannot be read: {error}.") from None
