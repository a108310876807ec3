"""Names and finds the shard files of a dataset, and notices when one of them is missing."""

import collections
import fnmatch
import os
import re
from collections.abc import Callable, Iterable, Sequence

from tfext import storage
from tfext.sources import splits

_SHARD = re.compile(r"(?P<prefix>.*)-(?P<index>\d+)-of-(?P<count>\d+)(?P<suffix>[-.].*)?")
# Notes, settings and scripts, and markers such as Spark's _SUCCESS.
_NOT_DATA = re.compile(
    r"(?i).*\.(json|md|txt|pdf|html|log|pbtxt|ya?ml|py|ipynb|sh)|_[^.]*|readme|licen[sc]e"
)
_MAX_CHECKED_SHARDS = 10**6  # A name may claim any count.


def name(prefix: str, index: int, count: int) -> str:
    """Returns a shard's file name, such as train-00001-of-00010.tfrecord."""
    return f"{prefix}-{index:05d}-of-{count:05d}.tfrecord"


def parse(name: str) -> tuple[str, int, int] | None:
    """Returns the prefix, index and count in a shard's name, or None for any other name."""
    match = _SHARD.fullmatch(name)
    return (match["prefix"], int(match["index"]), int(match["count"])) if match else None


def extension(name: str) -> str:
    """Returns the lowercase extension, which a shard's number may follow, as Beam writes it.

    That is ".parquet" for both a-00000-of-00001.parquet and a.parquet-00000-of-00001.
    """
    if match := _SHARD.fullmatch(name):
        name = match["prefix"] + (match["suffix"] or "")
    return os.path.splitext(name)[1].lower()


def is_tfrecord(name: str) -> bool:
    """Returns whether a file is named like TFRecords. They may have any other name too.

    TensorFlow's Object Detection API writes train.record, and TF-Slim train-00000-of-01024.
    """
    if ".tfrec" in name.lower() or extension(name) == ".record":
        return True
    return parse(name) is not None and not extension(name)


def is_data_file(name: str) -> bool:
    """Returns whether a file in a folder of shards is taken for one of them.

    A file of an unknown type is, since an error is better than rows that are lost in silence.
    """
    return not _NOT_DATA.fullmatch(os.path.basename(name))


def expand(names: Sequence[str], is_wanted: Callable[[str], bool] = is_data_file) -> list[str]:
    """Returns the files that some paths, patterns and folders stand for, sorted and each once.

    Raises ValueError if a folder holds several splits, or if a folder or a wildcard lacks one of
    the numbered shards that it would match. Shards named by a list or by braces may be any subset.

    Args:
      names: What the user gave.
      is_wanted: Chooses among the files of a folder, by name.
    """
    found = storage.expand(names, is_wanted)
    paths = list({_identity(path): path for path in found}.values())
    for folder_or_pattern in {name.rstrip("/") for name in names}.difference(found):
        in_folder = [path for path in paths if os.path.dirname(path) == folder_or_pattern]
        if in_folder:
            splits.require_one(folder_or_pattern, splits.group_files(in_folder))
            require_all(in_folder)
        elif "{" not in folder_or_pattern:
            require_all(fnmatch.filter(paths, folder_or_pattern), folder_or_pattern)
    return paths


def describe(paths: Sequence[str]) -> str:
    """Returns a short name for some files, such as "a.tar and 9 more"."""
    return paths[0] if len(paths) == 1 else f"{paths[0]} and {len(paths) - 1} more"


def require_all(paths: Iterable[str], pattern: str = "*") -> None:
    """Raises ValueError if a numbered shard that matches `pattern` is missing, or comes twice."""
    by_prefix = collections.defaultdict(list)
    for path in paths:
        if match := _SHARD.fullmatch(path):
            by_prefix[match["prefix"]].append(match)
    for matches in by_prefix.values():
        _require_complete_set(matches, pattern)


def _require_complete_set(matches: Sequence[re.Match[str]], pattern: str) -> None:
    prefix, first_index, count_text, suffix = matches[0].groups("")
    present = {int(match["index"]) for match in matches}
    if len(present) < len(matches) or any(match["count"] != count_text for match in matches):
        raise ValueError(
            f"{prefix}-*: its files are of several runs, so rows would come twice. Remove "
            f"those of one, or name the others, as in {prefix}-*-of-{count_text}*."
        )
    count = int(count_text)
    start = 1 if count in present else 0  # Some tools count from 1.
    for index in range(start, start + min(count, _MAX_CHECKED_SHARDS)):
        if index in present:
            continue
        path = f"{prefix}-{index:0{len(first_index)}d}-of-{count_text}{suffix}"
        if fnmatch.fnmatchcase(path, pattern):
            raise ValueError(
                f"{path}: it is missing, so only {len(present)} of the {count} files are here. "
                "Finish writing them, or name those that you want with a list or a range."
            )


def _identity(path: str) -> str:
    """Returns the same text for a relative and an absolute spelling of one file."""
    return storage.address(path) if storage.is_url(path) else os.path.abspath(path)
