"""Finds and reads a YOLO dataset's settings: Ultralytics' data.yaml, or Darknet's obj.data."""

import re

import yaml

from tfext import storage
from tfext.sources import splits

# As the file has them, and not yet validated. Every plain scalar is a string.
Settings = dict[str, object]

# The keys that always name a split, under any of their synonyms, in the order of the splits.
MAIN_SPLITS = ("train", "val", "test")

_EXTENSIONS = (".yaml", ".yml", ".data")
_CLASSES_SETTING = re.compile(r"(^|[\r\n])(names|nc) *[:=]")
_MAX_FILE_BYTES = 2**24


class _TextScalarLoader(yaml.SafeLoader):
    """A YAML loader that leaves scalars as text, so a class named "no" or "010" keeps its name."""

    # Only the empty scalar is still resolved, to None.
    yaml_implicit_resolvers = {"": yaml.SafeLoader.yaml_implicit_resolvers[""]}  # noqa: RUF012


def find_file(folder: str) -> str | None:
    """Returns the folder's data.yaml, or else its only settings file that gives classes."""
    names = [name for name in storage.children(folder) if name.lower().endswith(_EXTENSIONS)]
    candidates = [name for name in names if name.lower() == "data.yaml"]
    if not candidates:
        candidates = [
            name
            for name in names
            if _CLASSES_SETTING.search(storage.start_of(storage.join(folder, name)))
        ]
    if len(candidates) > 1:
        raise ValueError(f"{folder}: it holds {' and '.join(candidates)}. Name the one to read.")
    return storage.join(folder, candidates[0]) if candidates else None


def read(path: str) -> Settings:
    """Parses a settings file. Nothing in it is ever run."""
    if storage.stat(path).stamp.size > _MAX_FILE_BYTES:
        raise ValueError(f"{path}: it is larger than the limit of {_MAX_FILE_BYTES:,} bytes.")
    if path.lower().endswith(".data"):
        assignments = (line.partition("=") for line in storage.read_text(path).splitlines())
        return {key.strip(): value.strip() for key, _, value in assignments if "#" not in key}
    try:
        settings = yaml.load(storage.read_text(path), _TextScalarLoader)
    except (yaml.YAMLError, RecursionError) as error:
        one_line = " ".join(str(error).split())
        raise ValueError(f"{path}: not plain YAML: {one_line}") from None
    if not isinstance(settings, dict):
        settings = {}
    settings = {str(key): value for key, value in settings.items()}
    if set(map(splits.canonical_name, settings)).isdisjoint(["names", "nc", *MAIN_SPLITS]):
        raise ValueError(f"{path}: not YOLO's settings, since it names neither splits nor classes.")
    return settings
