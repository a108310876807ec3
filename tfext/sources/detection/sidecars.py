"""Formats with a file for each image, whose classes go by their names."""

import collections
import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tfext import storage
from tfext.common import arguments, cache
from tfext.sources import image_formats, splits
from tfext.sources.detection import object_table
from tfext.sources.unpaired import allow

IGNORED = "__ignore__"  # LabelMe's name for a region to leave out of the loss.
_NAMES_FILES = ("labelmap.txt", "class_names.txt", "classes.txt", "labels.txt")
_CVATS_EXTRAS = re.compile(r"(?m)^#.*|:(\d+,\d+,\d+)?:[^:\n]*:[^:\n]*$")


class Note(NamedTuple):
    """What one file says."""

    picture: str  # As it names it.
    size: Sequence[int]
    objects: list[Any]  # In COCO's form, but with a `name`, and `where` in the file each stands.
    span: Sequence[int] = (0, 0)  # The start and length of the image, if that is within the file.


def notes(paths: Sequence[str], parse: Callable[[str], Note]) -> dict[str, Note]:
    def parsed() -> cache.Arrays:
        return object_table.strings(
            "notes", list(map(json.dumps, storage.overlapped(parse, paths)))
        )

    kept = object_table.rows(cache.of_files(parse.__module__, paths, parsed), "notes")
    return {path: Note(*json.loads(text)) for path, text in zip(paths, kept)}


def class_names(
    given: Any, folders: Sequence[str], notes_in: Callable[[str], Mapping[str, Note]]
) -> list[str]:
    """The user's; or those that a file lists; or else those in use in the splits' `folders`."""
    if given is not None:
        if isinstance(given, str):
            raise TypeError(f"class_names must be a list, not {given!r}.")
        return [arguments.text("each of class_names", name) for name in given]
    homes = [*[os.path.dirname(folders[0])] * (len(folders) > 1), *folders]
    there = {
        name.lower(): storage.join(h, name) for h in homes[::-1] for name in storage.children(h)
    }
    if file := next(filter(None, map(there.get, _NAMES_FILES)), None):
        text = _CVATS_EXTRAS.sub("", storage.read_text(file))
        names = list(filter(None, map(str.strip, text.splitlines())))
    else:
        every = (note for folder in folders for note in notes_in(folder).values())
        names = sorted({each["name"] for note in every for each in note.objects})
    return sorted(names, key=lambda name: name == IGNORED)


class ImageIndex:
    """The images below a folder. A stem is a name within it, without its ending."""

    def __init__(self, folder: str) -> None:
        self._folder, self._stems = folder, collections.defaultdict[str, list[str]](list)
        for name in image_formats.among(folder, storage.below(folder)):
            self._stems[os.path.splitext(name)[0]].append(os.path.join(folder, name))
        self._known = set(self.paths())

    def paths(self, start: str = "") -> list[str]:
        return [
            path for stem, each in self._stems.items() if stem.startswith(start) for path in each
        ]

    def of_stem(self, stem: str) -> str | None:
        return own[0] if len(own := self._stems.get(stem, [])) == 1 else None

    def named(self, stem: str, name: str) -> str | None:
        """The image that a file of this stem names, from its own place."""
        above, name = os.path.dirname(stem), name.replace("\\", "/")
        near, far = (
            storage.resolved(self._folder, os.path.join(above, n))
            for n in (os.path.basename(name), name)
        )
        is_far = far != near and image_formats.is_image(far) and storage.exists(far)
        return far if is_far else near if near in self._known else None


def paired(
    found: Sequence[tuple[str, str | None]], every: Sequence[str], unpaired: str, split: str
) -> dict[str, str | None]:
    """Each image with its file, from each file with its image. A test split needs no files."""
    files: dict[str, str | None] = {}
    for file, picture in found:
        if picture and files.setdefault(picture, file) != file:
            raise ValueError(f"{picture}: both {files[picture]} and {file} are of it.")
    lost = [f"{file}: it matches no image, or several." for file, picture in found if not picture]
    bare = [path for path in every if path not in files]
    keeps = unpaired == "keep" or splits.is_test(split)
    unannotated = [] if keeps else [f"{path}: it has no annotations." for path in bare]
    allow(unpaired, lost + unannotated, can_keep=not lost)
    return dict(sorted((files | dict.fromkeys(bare if keeps else ())).items()))


def stems(folder: str, ending: str) -> dict[str, str]:
    """The path of each file with that ending below a folder."""
    names = (name for name in storage.below(folder) if name.lower().endswith(ending))
    return {name[: -len(ending)]: os.path.join(folder, name) for name in names}


def starts_like(pattern: str, root: str, names: Sequence[str], ending: str) -> bool:
    """Whether one of the first few such files has this near its start."""
    paths = [os.path.join(root, name) for name in names if name.lower().endswith(ending)][:4]
    return any(re.search(pattern, storage.start_of(path)) for path in paths)


def table(
    root: str,
    files: Mapping[str, str | None],
    read: Mapping[str, Note],
    names: Sequence[str],
    masks: bool,
) -> cache.Arrays:
    labels = {name: label for label, name in enumerate(names)}

    def numbered(file: str, each: Any) -> Any:
        if each["name"] not in labels:
            raise ValueError(
                f"{file}, {each['where']}: the class {each['name']!r} is unknown. They are "
                f"{arguments.short_repr(names)}; class_names= gives others."
            )
        return each | {"category_id": labels[each["name"]], "iscrowd": each["name"] == IGNORED}

    groups = [
        [numbered(file, each) for each in read[file].objects] if file else []
        for file in files.values()
    ]
    sizes = [read[file].size if file else (0, 0) for file in files.values()]
    within = [path.removeprefix(os.path.join(root, "")) for path in files]
    objects = object_table.of_objects([each for group in groups for each in group], {}, masks)
    return object_table.of_pictures(within, sizes, groups) | objects
