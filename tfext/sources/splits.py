"""Splits, as the names of files and folders show them."""

import collections
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from tfext import storage
from tfext.sources import image_formats

Part = TypeVar("Part")

_MEANINGS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
_WORDS = "|".join(["train", "val", "test", "dev", "eval", "trainval", *_MEANINGS])
_WORD = re.compile(rf"(?<![a-z])({_WORDS})(?=(?:set|data)?(?![a-z]))")
_ADVICE = 'Choose one with tfext.load(path, "train"), or name its own folder or files'


def of_files(paths: Sequence[str]) -> dict[str, list[str]]:
    """By split, and under "" those of none. A word that all their names have tells none apart."""
    words = [set(_WORD.findall(storage.file_name(path).lower())) for path in paths]
    shared = set.intersection(*words) if any(each != words[0] for each in words) else set()
    found = collections.defaultdict(list)
    for path, own in zip(paths, words):
        found["-".join(sorted(own - shared))].append(path)
    return dict(found)


def of_folders(names: Sequence[str]) -> dict[str, str]:
    """The largest family of names that differ in their split alone, as seg_train and seg_test."""
    families: dict[str, dict[str, str]] = collections.defaultdict(dict)
    for name in names:
        if match := _WORD.search(name.lower()):
            families[_WORD.sub("*", name.lower(), 1)][match[1]] = name
    return max(families.values(), key=len, default={})


def of_pictures(folder: str) -> dict[str, str]:
    """Among its subfolders. A lone one such as test_site/ is no split, beside other images."""
    family = of_folders(storage.subfolders(folder))
    names = filter(image_formats.is_image, storage.below(folder)) if len(family) == 1 else ()
    return family if all(name.partition("/")[0] in family.values() for name in names) else {}


def meaning(name: str) -> str:
    return _MEANINGS.get(name, name)


def chosen(parts: Mapping[str, Part], split: Any, path: str, open: Callable[[Part], Any]) -> Any:
    """What `split` asks for. None gives a dict of them all, or the only one as it is."""
    if split is None:
        if len(parts) > 1 and "" in parts:
            raise ValueError(
                f"{path}: it has the splits {', '.join(filter(None, parts))}, and {parts[''][0]} "  # type: ignore[index]
                f"is of none. {_ADVICE}."
            )
        opened = {name: open(part) for name, part in parts.items()}
        return opened if len(opened) > 1 else opened.popitem()[1]
    if not isinstance(split, str):
        return type(split)(chosen(parts, each, path, open) for each in split)
    for name in sorted(parts, key=lambda name: name != split):
        if name and meaning(name) == meaning(split):
            return open(parts[name])
    names = ", ".join(filter(None, parts)) or "none"
    raise ValueError(
        f"{path}: it has no split {split!r}; its splits are: {names}. For a part of one, slice "
        "what tfext.source gives."
    )


def one(parts: Mapping[str, Part], split: Any, path: str) -> tuple[str, Part]:
    """For a source's own class, which is a single split: its name and its part."""
    if split is None:
        require_one(path, parts)
    elif not isinstance(split, str):
        raise TypeError(f"split must be a name or None, not {split!r}.")
    return chosen({name: (name, part) for name, part in parts.items()}, split, path, lambda p: p)


def is_test(name: str) -> bool:
    return bool(re.fullmatch(r"(?i)test(ing)?([-_]?(dev|\d+))?", name))


def require_one(folder: str, names: Mapping[str, Any], advice: str = "") -> None:
    if len(names) > 1:
        listed = ", ".join(name or "files of no split" for name in names)
        raise ValueError(f"{folder}: it holds several splits: {listed}. {_ADVICE}.{advice}")


def beside(folder: str) -> list[str]:
    """The same folder of each split, the training split's first: for a/val/x, also a/train/x."""
    above = folder.rstrip("/") if storage.is_url(folder) else os.path.abspath(folder)
    below: list[str] = []
    for _ in range(3):
        above, name = os.path.split(above)
        if _WORD.search(name.lower()):
            form = _WORD.sub("*", name.lower(), 1)
            names = [n for n in _subfolders(above) if _WORD.sub("*", n.lower(), 1) == form]
            if len(names) > 1:
                names.sort(key=lambda each: "train" not in each.lower())
                paths = (
                    os.path.join(above, n, *(n if p == name else p for p in below)) for n in names
                )
                return list(filter(storage.is_folder, paths))
        below.insert(0, name)
    return []


def _subfolders(folder: str) -> list[str]:
    """What lies above the user's folder may be closed to them, or be no folder, as "s3:"."""
    try:
        return storage.subfolders(folder)
    except OSError:
        return []
