"""The names of a dataset's files."""

import collections
import os
import re
from collections.abc import Callable, Iterable, Sequence

from tfext import storage

_SHARD = re.compile(r"(.*)-(\d{5,})-of-(\d{5,})(\..*)?")


def name(prefix: str, index: int, count: int) -> str:
    return f"{prefix}-{index:05d}-of-{count:05d}.tfrecord"


def parse(name: str) -> tuple[str, int, int] | None:
    """The prefix, index and count in a name such as train-00001-of-00010.tfrecord."""
    match = _SHARD.fullmatch(name)
    return (match[1], int(match[2]), int(match[3])) if match else None


def is_data_file(name: str) -> bool:
    """Whether a file in a folder of shards is taken for one of them."""
    return not name.lower().endswith((".json", ".md", ".txt"))


def expand(names: Sequence[str], is_wanted: Callable[[str], bool] = is_data_file) -> list[str]:
    """The files that names stand for. A folder must have all its shards."""
    paths = storage.expand(names, is_wanted)
    for folder in {os.path.dirname(path) for path in paths} & {n.rstrip("/") for n in names}:
        _require_all(folder, (path for path in paths if os.path.dirname(path) == folder))
    return paths


def described(paths: Sequence[str]) -> str:
    return paths[0] + f" and {len(paths) - 1} more" * (len(paths) > 1)


def _require_all(folder: str, paths: Iterable[str]) -> None:
    shards = collections.defaultdict(set)
    for prefix, index, count in filter(None, (parse(os.path.basename(path)) for path in paths)):
        shards[prefix, count].add(index)
    for (prefix, count), present in shards.items():
        if len(present) < count:
            raise ValueError(
                f"{folder}: only {len(present)} of the {count} files {prefix}-*-of-{count:05d} are "
                "there. Finish writing them, or name those that you want with a pattern."
            )
