"""Finds and reads the files in which labelling tools list class names, one to a line."""

import fnmatch
import os
import re
from collections.abc import Iterable, Sequence

from tfext import storage

# Each is in order of preference. Where annotations name their classes, as in VOC and LabelMe, a
# file sets the order of the labels. These are CVAT's, LabelMe's, LabelImg's, and two of Paddle's.
FOR_NAMED_CLASSES = (
    "labelmap.txt",
    "class_names.txt",
    "classes.txt",
    "labels.txt",
    "label_list.txt",
)
# Where they number them, as in YOLO, it gives the names. LabelImg and Label Studio write
# classes.txt, Roboflow _darknet.labels, makesense.ai labels.txt, and Darknet's users obj.names.
FOR_NUMBERED_CLASSES = ("*.labels", "classes.txt", "labels.txt", "*.names")

_ANY_NAME = re.compile("|".join(map(fnmatch.translate, FOR_NAMED_CLASSES + FOR_NUMBERED_CLASSES)))
# What follows the name in a line of CVAT's labelmap.txt: "name:r,g,b:parts:actions".
_CVAT_COLUMNS = re.compile(r"(?m):(\d+,\d+,\d+)?:[^:\n]*:[^:\n]*$")


def is_class_file(path: str) -> bool:
    """Returns whether a file has the name of a list of classes, of any tool."""
    return bool(_ANY_NAME.match(os.path.basename(path).lower()))


def read(path: str) -> list[str]:
    """Returns the names in a file. A blank line is a class without a name, except at the end."""
    text = _CVAT_COLUMNS.sub("", storage.read_text(path))
    return [line.strip() for line in text.rstrip().splitlines()]


def find(folders: Iterable[str], patterns: Sequence[str], advice: str) -> list[str] | None:
    """Returns the class names that the folders hold, or None if no file lists any.

    Files that match the same pattern must agree. One may stop short of another, since LabelImg
    adds each class to its list when that is first used.

    Args:
      folders: Where to look. They need not exist.
      patterns: `FOR_NAMED_CLASSES` or `FOR_NUMBERED_CLASSES`.
      advice: A sentence that says how to settle a disagreement.
    """
    candidates = [
        (name.lower(), storage.join(folder, name))
        for folder in filter(storage.is_folder, dict.fromkeys(folders))
        for name in storage.children(folder)
        if is_class_file(name)
    ]
    for pattern in patterns:
        names_by_path = {
            path: read(path) for name, path in candidates if fnmatch.fnmatchcase(name, pattern)
        }
        if not any(names_by_path.values()):
            continue
        longest = max(names_by_path, key=lambda path: len(names_by_path[path]))
        for path, names in names_by_path.items():
            if names != names_by_path[longest][: len(names)]:
                raise ValueError(f"{longest} and {path} list different classes. {advice}")
        return names_by_path[longest]
    return None
