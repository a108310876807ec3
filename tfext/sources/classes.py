"""Class names: those of a folder, and those of several sources together."""

import collections
import os
from collections.abc import Sequence

from tfext import storage
from tfext.sources import splits
from tfext.sources.pictures import is_any_picture

MAX_CLASSES = 2**20


def of_folder(root: str, pictures: Sequence[str]) -> list[str]:
    """Its subfolders, in the order that gives each split beside it the same labels.

    An empty subfolder keeps its label, as in Keras. One with other files alone is no class.
    """
    known = {name.split(os.sep)[0] for name in pictures if os.sep in name}

    def classes_in(folder: str) -> list[str]:
        def is_class(name: str) -> bool:
            files = [] if name in known else storage.walk(os.path.join(folder, name))
            return not files or any(map(is_any_picture, files))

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
