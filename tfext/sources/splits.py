"""Finds a dataset's splits in the names of its files and folders, and selects those asked for.

A name belongs to a split if it has a word such as "train" or "val" in it, as do
`train-00000.tfrecord`, `val2017` and `seg_test`. Splits are passed around as a dict from each
split's name to whatever is needed to open it. The name "" stands for data that is in no split.
"""

import collections
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeVar

from tfext import storage
from tfext.sources import image_formats

# One split's name, several of them, or None for all. Only TFDS and STEP datasets take a dict.
SplitNames = str | Sequence[str] | Mapping[str, str] | None

_Location = TypeVar("_Location")  # Where a split's data is, such as a folder or a list of files.
_Opened = TypeVar("_Opened")

_SYNONYMS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
_SPLIT_WORDS = "|".join(["train", "val", "test", "dev", "eval", "trainval", *_SYNONYMS])
# No letter may touch the word, except as in "trainset" and "testdata".
_SPLIT_WORD = re.compile(rf"(?<![a-z])({_SPLIT_WORDS})(?=(?:set|data)?(?![a-z]))")
_TEST_SPLIT = re.compile(r"(?i)test(ing)?([-_]?(dev|\d+))?")
_MAX_DEPTH_IN_SPLIT = 3  # How many of a path's last folders may be the one that names its split.
_ADVICE = 'Choose one with tfext.load(path, "train"), or name its own folder or files'


def group_files(paths: Sequence[str]) -> dict[str, list[str]]:
    """Groups files by the split in their names. Those that name no split go under "".

    If the names differ in their split words, a word that they all have is ignored. So
    `test_run-train.csv` and `test_run-val.csv` are "train" and "val".
    """
    words_by_file = [set(_SPLIT_WORD.findall(storage.file_name(path).lower())) for path in paths]
    names_differ = any(words != words_by_file[0] for words in words_by_file)
    common_words = set.intersection(*words_by_file) if names_differ else set()
    files_by_split = collections.defaultdict(list)
    for path, words in zip(paths, words_by_file):
        files_by_split["-".join(sorted(words - common_words))].append(path)
    return dict(files_by_split)


def find_split_folders(names: Sequence[str]) -> dict[str, str]:
    """Returns the folder name of each split.

    These are the largest group of names that differ only in their split word, such as `seg_train`
    and `seg_test`. So the classes `bullet_train` and `test_tube` are not taken for two splits.
    """
    groups: dict[str, dict[str, str]] = collections.defaultdict(dict)
    for name in names:
        if match := _SPLIT_WORD.search(name.lower()):
            groups[_without_split_word(name)][match[1]] = name
    return max(groups.values(), key=len, default={})


def of_image_folder(
    folder: str, is_annotated: Callable[[str], bool] = lambda subfolder: False
) -> dict[str, str]:
    """Returns the subfolder of each split, for a folder of images.

    A single subfolder such as `test_site/` counts as a split only if it holds all the images.
    Beside several splits, a subfolder of any name is one too if `is_annotated` holds for its path.
    """
    names = storage.subfolders(folder)
    subfolders = find_split_folders(names)
    if len(subfolders) > 1:
        for name in names:
            if name not in subfolders.values() and is_annotated(storage.join(folder, name)):
                subfolders[name.lower() if name.lower() not in subfolders else name] = name
    if len(subfolders) != 1:
        return subfolders
    (subfolder,) = subfolders.values()
    images = filter(image_formats.is_image, storage.below(folder))
    holds_all_images = all(name.partition("/")[0] == subfolder for name in images)
    return subfolders if holds_all_images else {}


def sibling_folders(folder: str) -> list[str]:
    """Returns the corresponding folder of every split, with the training split's first.

    For `a/val/x` these are `a/train/x` and `a/val/x`. The list is empty if `folder` is not in one
    of several splits.
    """
    parent = folder.rstrip("/") if storage.is_url(folder) else os.path.abspath(folder)
    subpath: list[str] = []
    for _ in range(_MAX_DEPTH_IN_SPLIT):
        parent, name = os.path.split(parent)
        siblings = _sibling_names(parent, name)
        if len(siblings) > 1:
            paths = []
            for sibling in siblings:
                # The name may come twice, as in seg_test/seg_test.
                parts = [sibling if part == name else part for part in subpath]
                paths.append(os.path.join(parent, sibling, *parts))
            return [path for path in paths if storage.is_folder(path)]
        subpath.insert(0, name)
    return []


def canonical_name(name: str) -> str:
    """Returns one spelling for the synonyms of a split: "val" for "valid" and "Validation"."""
    return _SYNONYMS.get(name.lower(), name.lower())


def respell(expression: str, names: Collection[str]) -> str:
    """Returns an expression of TFDS's, such as "val[:10%]+test", in a dataset's own split names.

    A word that is not among `names` is replaced by its synonym, if that is.
    """
    by_canonical_name = {canonical_name(name): name for name in names}

    def respell_word(match: re.Match[str]) -> str:
        word = match[0]
        return word if word in names else by_canonical_name.get(canonical_name(word), word)

    return re.sub(r"[\w-]+", respell_word, expression)


def is_split_word(name: str) -> bool:
    """Returns whether the whole name is a word for a split, such as "train" or "Validation"."""
    return bool(_SPLIT_WORD.fullmatch(name.lower()))


def is_test(name: str) -> bool:
    """Returns whether this is the name of a test split, which may come without labels."""
    return bool(_TEST_SPLIT.fullmatch(name))


def open_splits(
    locations: Mapping[str, _Location],
    split: SplitNames,
    path: str,
    open_split: Callable[[_Location], _Opened],
) -> _Opened | dict[str, _Opened] | Sequence[_Opened]:
    """Opens the splits that the user asked for.

    Args:
      locations: Where each split is.
      split: What the user asked for.
      path: The dataset's path, for errors.
      open_split: Opens one split from its location.

    Returns:
      For a name, that split. For a list or tuple of names, a list or tuple of splits. For None, a
      dict of all splits, or the split itself if there is only one.
    """
    if isinstance(split, str):
        return open_split(locations[_find_name(locations, split, path)])
    if split is not None:
        container: Callable[..., Sequence[_Opened]] = type(split)  # type: ignore[assignment]
        return container(open_splits(locations, name, path, open_split) for name in split)
    opened = {name: open_split(location) for name, location in locations.items()}
    return opened if len(opened) > 1 else opened.popitem()[1]


def require_named(files_by_split: Mapping[str, Sequence[str]], path: str) -> None:
    """Raises if `group_files` found files of no split beside those of a split."""
    if len(files_by_split) > 1 and "" in files_by_split:
        raise ValueError(
            f"{path}: it has the splits {_join_names(files_by_split)}, and "
            f"{files_by_split[''][0]} is of none. {_ADVICE}."
        )


def select_one(names: Collection[str], split: str | None, path: str) -> str:
    """Returns which of `names` a source class such as `Yolo`, which holds one split, should read.

    `split` may be None only if there is no choice.
    """
    if split is None:
        require_one(path, names)
        return next(iter(names))
    if not isinstance(split, str):
        raise TypeError(f"split must be a name or None, not {split!r}.")
    return _find_name(names, split, path)


def require_one(folder: str, names: Collection[str], advice: str = "") -> None:
    """Raises if there are several splits, so that they are never read as one by accident.

    `advice` is appended to the message as it is, so it starts with a space.
    """
    if len(names) > 1:
        listed = ", ".join(name or "files of no split" for name in names)
        raise ValueError(f"{folder}: it holds several splits: {listed}. {_ADVICE}.{advice}")


def _find_name(names: Collection[str], split: str, path: str) -> str:
    """Returns `split` if it is among the names, or else its first synonym among them."""
    matches = [name for name in names if name and canonical_name(name) == canonical_name(split)]
    if not matches:
        known = [name for name in names if name]
        whole = f'tfext.source(path, "{known[0]}")' if known else "tfext.source(path)"
        if "train" in known:
            whole = 'tfext.source(path, "train")'
        raise ValueError(
            f"{path}: it has no split {split!r}; its splits are: {_join_names(names) or 'none'}. "
            f"To hold out a part, write: train, test = {whole}.train_test_split(0.2)"
        )
    return split if split in matches else matches[0]


def _join_names(names: Collection[str]) -> str:
    return ", ".join(name for name in names if name)


def _without_split_word(name: str) -> str:
    """Returns "seg_*" for both "seg_train" and "Seg_Test"."""
    return _SPLIT_WORD.sub("*", name.lower(), count=1)


def _sibling_names(parent: str, name: str) -> list[str]:
    """Returns the subfolders that differ from `name` only in their split word, training first."""
    if not _SPLIT_WORD.search(name.lower()):
        return []
    try:
        subfolders = storage.subfolders(parent)
    except OSError:  # What is above the user's folder may be closed to them, or be just "s3:".
        return []
    pattern = _without_split_word(name)
    siblings = [other for other in subfolders if _without_split_word(other) == pattern]
    return sorted(siblings, key=lambda sibling: "train" not in sibling.lower())
