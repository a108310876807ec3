"""Finds class names in a folder's subfolders, and merges the class names of several sources."""

import collections
import os
import re
from collections.abc import Callable, Sequence

import tensorflow as tf

from tfext import storage
from tfext.common import arguments
from tfext.sources import splits
from tfext.sources.image_formats import is_any_image

MAX_CLASSES = 2**20
# Folder names that say what kind of file is inside, and not which class.
_GENERIC_FOLDER = re.compile(
    r"(?i)(jpeg)?images?|imgs?|jpe?g|photos|videos?|data|masks?|labels?|annotations?|segmim"
    r"|segmentation\w*"
)


def label_by_subfolder(
    root: str,
    names: Sequence[str],
    kept: Sequence[str],
    class_names: Sequence[str] | None,
    is_example: Callable[[str], bool] = is_any_image,
) -> tuple[list[str], dict[str, tf.Tensor]]:
    """Labels each file by the subfolder that it is in.

    Args:
      root: The dataset's folder.
      names: All its examples, as sorted paths relative to `root`.
      kept: Those of `names` that need a label.
      class_names: The user's classes, in the order of their labels, or None to find them.
      is_example: Tells from a file's path whether it could be an example. A subfolder that has
        only other files is not a class.

    Returns:
      The class names, and a dict with the column "label". Both are empty if there are no classes.
    """
    top_folder_is_class = names[0].split(os.sep)[0] in (class_names or ())
    prefix = "" if top_folder_is_class else _wrapper_prefix(names)
    if class_names is None:
        class_names = _find_classes(root, names, prefix, is_example)
    class_names = list(class_names)
    if not class_names:
        return [], {}

    label_by_name = {
        arguments.text("each of class_names", name): label for label, name in enumerate(class_names)
    }
    labels = []
    for name in kept:
        subfolder, separator, _ = name[len(prefix) :].partition(os.sep)
        if subfolder in label_by_name:
            labels.append(label_by_name[subfolder])
        elif separator:
            raise ValueError(f"{root}: the folder of {name} is not in class_names.")
        else:
            raise ValueError(
                f"{root}: {name} lies beside the class subfolders, so it has no label. "
                "Move it into one, or away."
            )
    return class_names, {"label": tf.constant(labels, tf.int64)}


def merge_names(name_lists: Sequence[Sequence[str]]) -> tuple[list[str], list[list[int]]]:
    """Merges lists of class names.

    Returns:
      The merged names: the first list, followed by the new names of the others. And for each list,
      the new label of each of its old labels.

    For example, ["cat", "dog"] and ["ant", "cat"] give ["cat", "dog", "ant"] and [[0, 1], [2, 0]].
    """
    # A name may come twice in a list: ImageNet has two cranes, and the gaps in COCO's ids are all
    # named "". So a class is identified by its name and by which occurrence of the name it is.
    merged: dict[tuple[str, int], int] = {}
    label_maps = []
    for names in name_lists:
        occurrences = collections.Counter[str]()
        label_map = []
        for name in names:
            occurrences[name] += 1
            label_map.append(merged.setdefault((name, occurrences[name]), len(merged)))
        label_maps.append(label_map)
    return [name for name, _ in merged], label_maps


def _wrapper_prefix(names: Sequence[str]) -> str:
    """Returns the leading folders, like "train/images/", that hold all files and are no class."""
    # The names are sorted, so what the first and the last have in common, all have.
    common = os.path.commonpath([os.path.dirname(names[0]), os.path.dirname(names[-1])])
    prefix = ""
    for folder in common.split(os.sep):
        if not (_GENERIC_FOLDER.fullmatch(folder) or splits.find_split_folders([folder])):
            break
        prefix += folder + os.sep
    return prefix


def _find_classes(
    root: str, names: Sequence[str], prefix: str, is_example: Callable[[str], bool]
) -> list[str]:
    """Returns the class subfolders below `prefix`, merged with those of the other splits."""
    folder = os.path.join(root, prefix).rstrip(os.sep) or os.sep
    if prefix:
        splits.require_one(folder, splits.find_split_folders(storage.subfolders(folder)))
    relative_names = [name[len(prefix) :] for name in names]
    known_classes = {name.split(os.sep)[0] for name in relative_names if os.sep in name}
    if not known_classes:
        return []

    classes = _class_subfolders(folder, known_classes, is_example)
    classes_by_split = [
        _class_subfolders(sibling, known_classes, is_example)
        for sibling in splits.sibling_folders(folder)
    ]
    _require_same_spelling(folder, classes, classes_by_split)
    classes = _merge_with_splits(classes, classes_by_split)

    generic_count = sum(bool(_GENERIC_FOLDER.fullmatch(name)) for name in classes)
    if generic_count > 1 and generic_count > len(classes) / 2:
        raise ValueError(
            f"{folder}: its subfolders {', '.join(classes)} do not look like classes. Name one of "
            "them, use tfext.MaskFolder for images with masks, or give class_names=."
        )
    return classes


def _class_subfolders(
    folder: str, known_classes: set[str], is_example: Callable[[str], bool]
) -> list[str]:
    """Returns the subfolders that hold examples, and the empty ones, which Keras counts too."""

    def is_class(name: str) -> bool:
        if name in known_classes:
            return True
        files = storage.walk(os.path.join(folder, name))
        return not files or any(map(is_example, files))

    return [name for name in storage.subfolders(folder) if is_class(name)]


def _require_same_spelling(
    folder: str, classes: Sequence[str], classes_by_split: Sequence[Sequence[str]]
) -> None:
    """Raises if another split has "Cat" for "cat", which would give one class two labels."""
    exact_names = set(classes)
    lowercase_names = {name.lower() for name in classes}
    for split_classes in classes_by_split:
        for name in split_classes:
            if name not in exact_names and name.lower() in lowercase_names:
                raise ValueError(
                    f"{folder}: a split beside it spells the class {name} otherwise. Rename one, "
                    "or give class_names=."
                )


def _merge_with_splits(
    classes: Sequence[str], classes_by_split: Sequence[Sequence[str]]
) -> list[str]:
    """Returns the classes of all related splits, in an order that is the same for each of them.

    Splits are related if they have a class in common. One that has none, as in few-shot datasets,
    keeps labels of its own.
    """
    related_classes = set(classes)
    for _ in range(2):  # The second pass finds splits that are related only through another.
        for split_classes in classes_by_split:
            if related_classes.intersection(split_classes):
                related_classes.update(split_classes)
    related_splits = [names for names in classes_by_split if related_classes.intersection(names)]
    merged, _ = merge_names([*related_splits, classes])
    return merged
