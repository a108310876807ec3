"""The names of a dataset's files."""

import collections
import fnmatch
import os
import re
from collections.abc import Callable, Iterable, Sequence

from tfext import storage
from tfext.sources import splits

_SHARD = re.compile(r"(.*)-(\d+)-of-(\d+)([-.].*)?")
_MOST_LOOKED_FOR = 10**6


def name(prefix: str, index: int, count: int) -> str:
    return f"{prefix}-{index:05d}-of-{count:05d}.tfrecord"


def parse(name: str) -> tuple[str, int, int] | None:
    """The prefix, index and count in a name such as train-00001-of-00010.tfrecord."""
    match = _SHARD.fullmatch(name)
    return (match[1], int(match[2]), int(match[3])) if match else None


def is_data_file(name: str) -> bool:
    """Whether a file in a folder of shards is taken for one of them. Spark leaves a _SUCCESS."""
    return not re.fullmatch(r"(?i).*\.(json|md|txt)|_[^.]*|readme|licen[sc]e", name)


def expand(names: Sequence[str], is_wanted: Callable[[str], bool] = is_data_file) -> list[str]:
    """The files that names stand for, each once.

    A folder must be of one split. It, or a wildcard, must find all the shards that it would match.
    """
    found = storage.expand(names, is_wanted)
    plain = (storage.address(p) if storage.is_url(p) else os.path.abspath(p) for p in found)
    paths = list(dict(zip(plain, found)).values())
    for given in {each.rstrip("/") for each in names}.difference(found):
        if inside := [path for path in paths if os.path.dirname(path) == given]:
            splits.require_one(given, splits.of_files(inside))
            require_all(inside)
        elif "{" not in given:
            require_all(fnmatch.filter(paths, given), given)
    return paths


def described(paths: Sequence[str]) -> str:
    return paths[0] + f" and {len(paths) - 1} more" * (len(paths) > 1)


def require_all(paths: Iterable[str], pattern: str = "*") -> None:
    sets = collections.defaultdict(list)
    for match in filter(None, map(_SHARD.fullmatch, paths)):
        sets[match[1]].append(match)
    for prefix, found in sets.items():
        first, present = found[0], {int(match[2]) for match in found}
        if len(present) < len(found) or any(match[3] != first[3] for match in found):
            raise ValueError(
                f"{prefix}-*: its files are of several runs, so rows would come twice. Remove "
                f"those of one, or name the others, as in {prefix}-*-of-{first[3]}*."
            )
        count = int(first[3])
        start = int(count in present)  # Some tools count from 1.
        absent = (i for i in range(start, start + min(count, _MOST_LOOKED_FOR)) if i not in present)
        for path in (
            f"{prefix}-{i:0{len(first[2])}d}-of-{first[3]}{first[4] or ''}" for i in absent
        ):
            if fnmatch.fnmatchcase(path, pattern):
                raise ValueError(
                    f"{path}: it is missing, so only {len(present)} of the {count} files are here. "
                    "Finish writing them, or name those that you want with a list or a range."
                )
