"""Pairs files by stem: images with their captions, masks or annotation files.

A stem is a path without its extension. The formats differ only in which stems they look for, so
each gives `pair` a function for that, and passes what is left over to `unpaired.allow`.
"""

import collections
import os
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

_NOTES_FILE = re.compile(r"(?i)(readme|licen[cs]e|copyright|citation|notes|requirements)\b.*")


class Pairs(NamedTuple):
    """What `pair` found. Everything is in the order in which it was given."""

    partner_by_file: dict[str, str]
    lone_files: list[str]
    lone_partners: list[str]

    def require_unshared(self, files_noun: str) -> None:
        """Raises if two files have one partner, as a.jpg and a.png would have a.txt."""
        file_by_partner: dict[str, str] = {}
        for file, partner in self.partner_by_file.items():
            first = file_by_partner.setdefault(partner, file)
            if first != file:
                raise ValueError(
                    f"{partner}: several {files_noun} have its name, {first} and {file}. Rename "
                    "or remove one."
                )


def stem(path: str) -> str:
    """Returns the path without its extension."""
    return os.path.splitext(path)[0]


def base_stem(path: str) -> str:
    """Returns the file's name without its folders and its extension."""
    return stem(os.path.basename(path))


def is_notes(path: str) -> bool:
    """Returns whether a file is named like a README or a licence, and so needs no partner."""
    return bool(_NOTES_FILE.fullmatch(os.path.basename(path)))


def pair(
    files: Sequence[str],
    partners: Sequence[str],
    *,
    wanted: Callable[[str], Iterable[Hashable]],
    offered: Callable[[str], Iterable[Hashable]] = lambda partner: [stem(partner)],
    accepts: Callable[[str, str], bool] = lambda file, partner: True,
    partners_root: str = "",
) -> Pairs:
    """Finds each file's partner. Raises if two partners fit a file equally well.

        pair(["a.jpg", "b.jpg"], ["a.txt", "c.txt"], wanted=lambda image: [stem(image)])

    gives {"a.jpg": "a.txt"}, with "b.jpg" and "c.txt" left alone.

    Args:
      files: The files that look for a partner, such as images.
      partners: The files to choose from, such as captions.
      wanted: Gives the stems that a file's partner may have, the best first.
      offered: Gives the stems under which a partner is found. By default that is just its own.
      accepts: Tells whether a file may take a partner whose stem fits.
      partners_root: The folder that `partners` are relative to, for errors.
    """
    partners_by_stem = collections.defaultdict(list)
    for partner in partners:
        for key in offered(partner):
            partners_by_stem[key].append(partner)

    partner_by_file = {}
    for file in files:
        for key in wanted(file):
            found = [partner for partner in partners_by_stem.get(key, ()) if accepts(file, partner)]
            if len(found) > 1:
                raise ValueError(
                    f"{os.path.join(partners_root, found[0])} and {found[1]} may both belong to "
                    f"{file}. Rename or remove one."
                )
            if found:
                partner_by_file[file] = found[0]
                break

    taken = set(partner_by_file.values())
    return Pairs(
        partner_by_file,
        lone_files=[file for file in files if file not in partner_by_file],
        lone_partners=[partner for partner in partners if partner not in taken],
    )
