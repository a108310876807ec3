"""What VOC and LabelMe share: an annotation file (a sidecar) for each image, and named classes.

A source parses its sidecars with `read_all`, matches them to images with `ImageIndex` and `pair`,
numbers the classes with `find_class_names`, and joins the results with `build_table`.
"""

import collections
import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from tfext import storage
from tfext.common import arguments, cache
from tfext.sources import image_formats, splits
from tfext.sources.detection import object_table
from tfext.sources.detection.object_table import CocoObject
from tfext.sources.unpaired import allow

_IGNORE_CLASS = "__ignore__"  # LabelMe's name for a region to leave out of the loss.
_CLASS_NAMES_FILES = ("labelmap.txt", "class_names.txt", "classes.txt", "labels.txt")
# CVAT's labelmap.txt has comments, and lines of "name:r,g,b:parts:actions".
_CVAT_EXTRAS = re.compile(r"(?m)^#.*|:(\d+,\d+,\d+)?:[^:\n]*:[^:\n]*$")
_MAX_FILES_SNIFFED = 4

_Object = TypeVar("_Object")


class NamedObject(CocoObject):
    """An object whose class has a name, but no label yet."""

    name: str
    where: str  # Its position in its file, such as "line 3", for errors.


class Sidecar(NamedTuple, Generic[_Object]):
    """The content of one annotation file. It is cached as a JSON list of these fields."""

    image_name: str  # As the file writes it, which may be out of date.
    size: Sequence[int]  # (height, width), with zeros if the file does not say.
    objects: Sequence[_Object]
    image_span: Sequence[int] = (0, 0)  # The offset and length of an image embedded in the file.


Sidecars = Mapping[str, Sidecar[NamedObject]]  # By path.


class ImageIndex:
    """The images below a folder, by stem. A stem is a relative path without its extension."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._paths_by_stem = collections.defaultdict[str, list[str]](list)
        for name in image_formats.filter_images(folder, storage.below(folder)):
            self._paths_by_stem[os.path.splitext(name)[0]].append(os.path.join(folder, name))
        self._all_paths = set(self.paths())

    def paths(self, prefix: str = "") -> list[str]:
        """Returns the paths of the images whose stems start with `prefix`."""
        return [
            path
            for stem, paths in self._paths_by_stem.items()
            if stem.startswith(prefix)
            for path in paths
        ]

    def find_by_stem(self, stem: str) -> str | None:
        """Returns the image with this stem, or None if there is not exactly one."""
        paths = self._paths_by_stem.get(stem, [])
        return paths[0] if len(paths) == 1 else None

    def find_by_name(self, sidecar_stem: str, image_name: str) -> str | None:
        """Returns the image that a sidecar names, or None if it is not there.

        The name is relative to the sidecar's subfolder. If its own folders lead to no image, they
        are ignored, since they may be those of the machine where it was annotated.
        """
        subfolder = os.path.dirname(sidecar_stem)
        image_name = image_name.replace("\\", "/")
        base_name = os.path.basename(image_name)
        nearby = storage.resolved(self._folder, os.path.join(subfolder, base_name))
        as_written = storage.resolved(self._folder, os.path.join(subfolder, image_name))
        if (
            as_written != nearby
            and image_formats.is_image(as_written)
            and storage.exists(as_written)
        ):
            return as_written
        return nearby if nearby in self._all_paths else None


def files_by_stem(folder: str, extension: str) -> dict[str, str]:
    """Returns the path of each file below a folder that has this lowercase extension."""
    return {
        name[: -len(extension)]: os.path.join(folder, name)
        for name in storage.below(folder)
        if name.lower().endswith(extension)
    }


def first_files_contain(pattern: str, root: str, names: Sequence[str], extension: str) -> bool:
    """Returns whether one of the first few files with this extension has `pattern` early on."""
    paths = [os.path.join(root, name) for name in names if name.lower().endswith(extension)]
    return any(re.search(pattern, storage.start_of(path)) for path in paths[:_MAX_FILES_SNIFFED])


def read_all(
    paths: Sequence[str], parse: Callable[[str], Sidecar[_Object]]
) -> dict[str, Sidecar[_Object]]:
    """Parses every file. The results are cached until one of the files changes."""

    def parse_all() -> cache.Arrays:
        texts = [json.dumps(sidecar) for sidecar in storage.overlapped(parse, paths)]
        return object_table.pack_strings("notes", texts)

    # The parser's module tells one format's entries in the cache from another's.
    arrays = cache.of_files(parse.__module__, paths, parse_all)
    texts = object_table.unpack_strings(arrays, "notes")
    return {path: Sidecar(*json.loads(text)) for path, text in zip(paths, texts)}


def pair(
    matches: Sequence[tuple[str, str | None]], images: Sequence[str], unpaired: str, split: str
) -> dict[str, str | None]:
    """Decides which images become records, and raises for unpaired files unless they are allowed.

    Args:
      matches: Each sidecar's path with that of its image, or with None if none was found.
      images: All the images that should have a sidecar.
      unpaired: The user's argument.
      split: The split's name. The images of a test split need no sidecars.

    Returns:
      The sidecar of each image, or None for one that is kept without. The images are sorted.
    """
    sidecar_by_image: dict[str, str | None] = {}
    problems = []
    for sidecar, image in matches:
        if not image:
            problems.append(f"{sidecar}: it matches no image, or several.")
        elif sidecar_by_image.setdefault(image, sidecar) != sidecar:
            raise ValueError(f"{image}: both {sidecar_by_image[image]} and {sidecar} are of it.")
    can_keep = not problems  # A sidecar without its image cannot be a record.

    unannotated = [image for image in images if image not in sidecar_by_image]
    if unpaired == "keep" or splits.is_test(split):
        sidecar_by_image |= dict.fromkeys(unannotated)
    else:
        problems += [f"{image}: it has no annotations." for image in unannotated]
    allow(unpaired, problems, can_keep=can_keep)
    return dict(sorted(sidecar_by_image.items()))


def find_class_names(
    users_names: Sequence[str] | None, folder: str, read_folder: Callable[[str], Sidecars]
) -> list[str]:
    """Returns the class names, in the order of their labels.

    These are the user's, or else those of a file such as classes.txt, or else the sorted names in
    use in all splits. Unless the user orders them, `__ignore__` comes last.

    Args:
      users_names: The user's argument.
      folder: The folder of the split that is being opened.
      read_folder: Reads the sidecars in that folder, or in another split's.
    """
    if isinstance(users_names, str):
        raise TypeError(f"class_names must be a list, not {users_names!r}.")
    if users_names is not None:
        return [arguments.text("each of class_names", name) for name in users_names]

    split_folders = splits.sibling_folders(folder) or [folder]
    if names_file := _find_class_names_file(split_folders):
        lines = _CVAT_EXTRAS.sub("", storage.read_text(names_file)).splitlines()
        names = [line.strip() for line in lines if line.strip()]
    else:
        names_in_use = set()
        for split_folder in split_folders:
            for sidecar in read_folder(split_folder).values():
                names_in_use |= {annotation["name"] for annotation in sidecar.objects}
        names = sorted(names_in_use)
    return sorted(names, key=lambda name: name == _IGNORE_CLASS)


def build_table(
    root: str,
    sidecar_by_image: Mapping[str, str | None],
    sidecars: Sidecars,
    class_names: Sequence[str],
    masks: bool,
) -> cache.Arrays:
    """Returns the object table of the images that `pair` gave, with names relative to `root`."""
    label_by_name = {name: label for label, name in enumerate(class_names)}

    def with_label(annotation: NamedObject, path: str) -> CocoObject:
        name = annotation["name"]
        if name not in label_by_name:
            raise ValueError(
                f"{path}, {annotation['where']}: the class {name!r} is unknown. They are "
                f"{arguments.short_repr(class_names)}; class_names= gives others."
            )
        labelled = annotation.copy()
        labelled["category_id"] = label_by_name[name]
        labelled["iscrowd"] = name == _IGNORE_CLASS
        return labelled

    sizes: list[Sequence[int]] = []
    objects_by_image = []
    for path in sidecar_by_image.values():
        if path:
            sidecar = sidecars[path]
            sizes.append(sidecar.size)
            objects_by_image.append([with_label(named, path) for named in sidecar.objects])
        else:
            sizes.append((0, 0))
            objects_by_image.append([])

    root_prefix = os.path.join(root, "")
    names = [image.removeprefix(root_prefix) for image in sidecar_by_image]
    objects = [annotation for group in objects_by_image for annotation in group]
    table = object_table.image_columns(names, sizes, objects_by_image)
    return table | object_table.object_columns(objects, keypoint_names={}, masks=masks)


def _find_class_names_file(split_folders: Sequence[str]) -> str | None:
    """Looks in the splits' folders, and first in the folder above them if there are several."""
    folders = list(split_folders)
    if len(folders) > 1:
        folders.insert(0, os.path.dirname(folders[0]))
    path_by_name = {
        name.lower(): storage.join(folder, name)
        for folder in reversed(folders)  # An earlier folder's file replaces a later one's.
        for name in storage.children(folder)
    }
    for name in _CLASS_NAMES_FILES:
        if name in path_by_name:
            return path_by_name[name]
    return None
