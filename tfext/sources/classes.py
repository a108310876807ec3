"""Class names: those of a folder, and those of several sources together."""

import collections
import os
import re
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfext import storage
from tfext.common import arguments
from tfext.sources import splits
from tfext.sources.image_formats import is_any_image

MAX_CLASSES = 2**20
_NO_CLASS = re.compile(
    r"(?i)(jpeg)?images?|imgs?|jpe?g|photos|videos?|data|masks?|labels?|annotations?|segmim|segmentation\w*"
)


def by_subfolders(
    root: str,
    names: Sequence[str],
    kept: Sequence[str],
    given: Sequence[str] | None,
    is_member: Callable[[str], bool] = is_any_image,
) -> tuple[list[str], dict[str, tf.Tensor]]:
    """The classes of a folder's files, and if any, the `label` of those that are `kept`."""
    start = 0 if names[0].split(os.sep)[0] in (given or ()) else len(_wrapping(names))
    found = _classes(root, names, start, is_member) if given is None else list(given)
    if not found:
        return [], {}
    labels = {arguments.text("each of class_names", name): i for i, name in enumerate(found)}
    folders = [name[start:].split(os.sep)[0] for name in kept]
    for name in (name for name, folder in zip(kept, folders) if folder not in labels):
        if os.sep in name[start:]:
            raise ValueError(f"{root}: the folder of {name} is not in class_names.")
        raise ValueError(
            f"{root}: {name} lies beside the class subfolders, so it has no label. "
            "Move it into one, or away."
        )
    return found, {"label": tf.constant([labels[folder] for folder in folders], tf.int64)}


def _wrapping(names: Sequence[str]) -> str:
    """The folders, such as train/images/, that hold every file and are no class."""
    start, shared = "", os.path.commonpath([os.path.dirname(n) for n in (names[0], names[-1])])
    for part in shared.split(os.sep):
        if not (_NO_CLASS.fullmatch(part) or splits.of_folders([part])):
            break
        start += part + os.sep
    return start


def _classes(top: str, names: Sequence[str], start: int, is_member: Any) -> list[str]:
    root = os.path.join(top, names[0][:start]).rstrip(os.sep) or os.sep
    splits.require_one(root, splits.of_folders(storage.subfolders(root)) if start else {})
    found = _of_folder(root, [name[start:] for name in names], is_member)
    if sum(bool(_NO_CLASS.fullmatch(name)) for name in found) > max(len(found) / 2, 1):
        raise ValueError(
            f"{root}: its subfolders {', '.join(found)} do not look like classes. Name one of "
            "them, use tfext.MaskFolder for images with masks, or give class_names=."
        )
    return found


def _of_folder(root: str, files: Sequence[str], is_member: Any) -> list[str]:
    """Its subfolders, in the order that gives each split beside it the same labels.

    An empty subfolder keeps its label, as in Keras. One with other files alone is no class.
    """
    known = {name.split(os.sep)[0] for name in files if os.sep in name}

    def classes_in(folder: str) -> list[str]:
        def is_class(name: str) -> bool:
            own = [] if name in known else storage.walk(os.path.join(folder, name))
            return not own or any(map(is_member, own))

        return list(filter(is_class, storage.subfolders(folder)))

    if not known:
        return []
    own, others = classes_in(root), list(map(classes_in, splits.beside(root)))
    for spelled in (
        n for each in others for n in {*each} - {*own} if n.lower() in map(str.lower, own)
    ):
        raise ValueError(
            f"{root}: a split beside it spells the class {spelled} otherwise. Rename one, or give "
            "class_names=."
        )
    shared = set(own)
    for each in others * 2:  # A split that shares no class has labels of its own, as in few-shot.
        shared |= set(each) if shared.intersection(each) else set()
    return joined([*(each for each in others if shared.intersection(each)), own])[0]


def joined(lists: Sequence[Sequence[str]]) -> tuple[list[str], list[list[int]]]:
    """The first list with the others' new names after it, and what each list's labels become."""
    labels: dict[tuple[str, int], int] = {}
    tables = []
    for names in lists:
        seen, table = collections.Counter[str](), []
        for name in names:
            seen[name] += 1  # ImageNet has two cranes, and COCO's gaps have no name.
            table.append(labels.setdefault((name, seen[name]), len(labels)))
        tables.append(table)
    return [name for name, _ in labels], tables
