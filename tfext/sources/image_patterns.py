"""Reads the images that a pattern such as "photos/*/*.jpg" matches.

The pattern's fixed start is a `Folder`, and the rest chooses among its images. So each image has
the label, caption and metadata that it has in that folder.
"""

import collections
import itertools
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from tfext import storage
from tfext.sources import image_formats, pairing, splits
from tfext.sources.folder import Folder, is_metadata_file
from tfext.sources.source import Source

_WILDCARD = re.compile(r"[*?\[{]")
_BRACE_LIST = re.compile(r"\{([^{}]*,[^{}]*)\}")
_ANY_DEPTH = re.compile(r"(?<![^/])\*\*/")


class Matches(NamedTuple):
    """The files that a pattern matches, by their paths relative to a folder."""

    root: str
    names: list[str]

    def by_split(self) -> dict[str, "Matches"]:
        """Divides them by their first folder, if that is a split's. Otherwise the split is ""."""
        first_folders = sorted({name.partition("/")[0] for name in self.names if "/" in name})
        folder_by_split = splits.find_split_folders(first_folders)
        by_split = {split: self._within(folder) for split, folder in folder_by_split.items()}
        are_all_in_splits = sum(len(part.names) for part in by_split.values()) == len(self.names)
        return by_split if by_split and are_all_in_splits else {"": self}

    def _within(self, folder: str) -> "Matches":
        prefix = f"{folder}/"
        names = [name.removeprefix(prefix) for name in self.names if name.startswith(prefix)]
        return Matches(storage.join(self.root, folder), names)


def is_pattern(path: str) -> bool:
    """Returns whether a path has wildcards that can be matched, and is no file's own name."""
    return bool(_WILDCARD.search(path)) and not storage.is_web(path) and not storage.exists(path)


def match(pattern: str) -> Matches:
    """Finds the files. `**` stands for any number of folders. Raises ValueError for no file."""
    root = os.path.dirname(pattern)
    while _WILDCARD.search(root) and not storage.is_folder(root):
        root = os.path.dirname(root)

    # "*.{jpg,png}" need not find both extensions, but "{cats,dogs}/*.jpg" must find both folders.
    paths_by_stem: dict[str, list[str]] = collections.defaultdict(list)
    for alternative in _expand_braces(pattern):
        paths_by_stem[pairing.stem(alternative)] += _find_files(alternative, root or ".")
    for stem, found in paths_by_stem.items():
        if not found:
            raise ValueError(f"{pattern if len(paths_by_stem) == 1 else stem}: no file matches.")
    paths = set(itertools.chain(*paths_by_stem.values()))
    prefix = os.path.join(root, "")
    return Matches(root or ".", sorted(path.removeprefix(prefix).lstrip("/") for path in paths))


def open_matches(matches: Matches, metadata: str | None, unpaired: str) -> Source:
    """Returns a source of the images among the matches."""
    folder = _MatchedFolder(matches, metadata, unpaired)
    wanted = set(map(os.fsencode, matches.names))
    is_matched = [name in wanted for name in folder.column("file_name")]
    return folder if all(is_matched) else folder[is_matched]


class _MatchedFolder(Folder):
    """The images that match, and those others without which a caption or a row would be lost."""

    never_throws = True

    def __init__(self, matches: Matches, metadata: str | None, unpaired: str) -> None:
        self._matched = set(matches.names)
        self._has_given_table = metadata is not None
        is_flat = not any("/" in name for name in matches.names)
        class_names: Sequence[str] | None = [] if is_flat else None
        super().__init__(
            matches.root, class_names=class_names, metadata=metadata, unpaired=unpaired
        )

    def _find_records(self, root: str, file_names: Sequence[str]) -> list[str]:
        has_table = self._has_given_table or any(map(is_metadata_file, file_names))
        captioned = {pairing.stem(name) for name in file_names if name.lower().endswith(".txt")}

        def is_needed(name: str) -> bool:
            has_partner = has_table or name in captioned or pairing.stem(name) in captioned
            return name in self._matched or (has_partner and image_formats.is_image(name))

        return super()._find_records(root, list(filter(is_needed, file_names)))


def _expand_braces(pattern: str) -> list[str]:
    """Expands lists such as "{a,b}". A range may be vast, and is left to `storage.expand`."""
    group = _BRACE_LIST.search(pattern)
    if group is None:
        return [pattern]
    before, after = pattern[: group.start()], pattern[group.end() :]
    return [
        whole for item in group[1].split(",") for whole in _expand_braces(before + item + after)
    ]


def _find_files(pattern: str, root: str) -> list[str]:
    """Returns the files that match, if any."""
    patterns = [pattern]
    if _ANY_DEPTH.search(pattern) and storage.is_folder(root):
        depth = max((name.count("/") for name in storage.below(root)), default=0)
        patterns = [_ANY_DEPTH.sub("*/" * count, pattern, count=1) for count in range(depth + 1)]
    paths = []
    for each in patterns:
        try:
            paths += storage.expand([each], lambda name: True)
        except ValueError:
            if "{" in each:  # Only a part of the range may be missing.
                raise
    return paths
