"""What VOC and LabelMe share: an annotation file (a sidecar) for each image, and named classes.

A source parses its sidecars with `read_all`, finds their images with `match_images`, chooses its
records with `select_records`, numbers the classes with `find_class_names`, and joins the results
with `build_table`.
"""

import json
import os
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from tfext import storage
from tfext.common import arguments, cache
from tfext.sources import class_files, image_formats, pairing, splits
from tfext.sources.detection import object_table
from tfext.sources.detection.object_table import CocoObject
from tfext.sources.unpaired import allow

_IGNORE_CLASS = "__ignore__"  # LabelMe's name for a region to leave out of the loss.
_MAX_FILES_SNIFFED = 4
_CACHE_VERSION = 3  # Raise it when a parser gives something else for the same file.

_Object_co = TypeVar("_Object_co", covariant=True)


class NamedObject(CocoObject):
    """An object whose class has a name, but no label yet."""

    name: str
    where: str  # Its position in its file, such as "line 3", for errors.


class Sidecar(NamedTuple, Generic[_Object_co]):
    """The content of one annotation file. It is cached as a JSON list of these fields."""

    image_name: str  # As the file writes it, which may be out of date.
    size: Sequence[int]  # (height, width), with zeros if the file does not say.
    objects: Sequence[_Object_co]
    image_span: Sequence[int] = (0, 0)  # The offset and length of an image embedded in the file.


Sidecars = Mapping[str, Sidecar[NamedObject]]  # By path.


def files_by_stem(folder: str, paths: Iterable[str], extension: str) -> dict[str, str]:
    """Returns the paths below a folder that have this lowercase extension, by relative stem."""
    prefix = _prefix(folder)
    return {
        path[len(prefix) : -len(extension)]: path
        for path in paths
        if path.startswith(prefix) and path.lower().endswith(extension)
    }


def images_below(folder: str, paths: Iterable[str]) -> list[str]:
    """Returns the images among `paths` that lie below a folder."""
    prefix = _prefix(folder)
    return image_formats.filter_images("", [path for path in paths if path.startswith(prefix)])


def first_files_contain(pattern: str, root: str, names: Sequence[str], extension: str) -> bool:
    """Returns whether one of the first few files with this extension has `pattern` early on.

    It is also true if those files are all empty, but are named like images or annotations. Their
    content was lost, which the source will then report.
    """
    paths = [os.path.join(root, name) for name in names if name.lower().endswith(extension)]
    has_text = False
    for path in paths[:_MAX_FILES_SNIFFED]:
        text = storage.start_of(path).strip()
        if re.search(pattern, text):
            return True
        has_text = has_text or bool(text)
    if has_text or not paths:
        return False
    stem = pairing.base_stem(paths[0])
    images = filter(image_formats.is_image, storage.below(root))
    return "annotation" in stem.lower() or stem in map(pairing.base_stem, images)


def read_content(path: str) -> bytes:
    """Returns the bytes of an annotation file. Raises if it is empty."""
    content = storage.read(path)
    if not content.strip():
        raise ValueError(f"{path}: the file is empty. Save its annotations again, or remove it.")
    return content


def read_all(
    paths: Sequence[str], parse: Callable[[str], Sidecar[_Object_co]]
) -> dict[str, Sidecar[_Object_co]]:
    """Parses every file. The results are cached until one of the files changes."""

    def parse_all() -> cache.Arrays:
        texts = [json.dumps(sidecar) for sidecar in storage.overlapped(parse, paths)]
        return object_table.pack_strings("sidecars", texts)

    # The parser's module tells one format's entries in the cache from another's.
    arrays = cache.of_files(f"{parse.__module__} {_CACHE_VERSION}", paths, parse_all)
    texts = object_table.unpack_strings(arrays, "sidecars")
    return {path: Sidecar(*json.loads(text)) for path, text in zip(paths, texts)}


def match_images(
    image_folder: str,
    images: Sequence[str],
    path_by_stem: Mapping[str, str],
    sidecars: Sidecars,
    name_goes_first: bool,
) -> pairing.Pairs:
    """Finds each sidecar's image: the one with its stem, or the one that it names.

    A name is relative to the sidecar's subfolder. If its own folders lead to no image, they are
    ignored, since they may be those of the machine where it was annotated.

    Args:
      image_folder: The folder that corresponds to that of the sidecars.
      images: The paths of the images below it.
      path_by_stem: The sidecars, by their stems within their folder.
      sidecars: Their content.
      name_goes_first: Whether the name counts for more than the stem.
    """
    prefix = _prefix(image_folder)
    stem_by_path = {path: stem for stem, path in path_by_stem.items()}

    def path_key(path: str) -> Hashable:
        return "whole path", os.path.normpath(path)  # Unlike a string, it equals no stem.

    def named_paths(path: str) -> Iterator[str]:
        subfolder = os.path.dirname(stem_by_path[path])
        name = sidecars[path].image_name.replace("\\", "/")
        for candidate in (name, os.path.basename(name)):
            yield storage.resolved(image_folder, os.path.join(subfolder, candidate))

    def wanted(path: str) -> Iterator[Hashable]:
        stem = prefix + stem_by_path[path]
        by_name = map(path_key, named_paths(path))
        if name_goes_first:
            yield from by_name
        # The extension in the name tells a.jpg from a.png.
        yield path_key(stem + os.path.splitext(sidecars[path].image_name)[1])
        yield stem
        yield from by_name

    # A name such as ../images/a.jpg leads out of the folder that was listed.
    with_folders = [path for path in stem_by_path if re.search(r"[/\\]", sidecars[path].image_name)]
    named = {next(named_paths(path)) for path in with_folders}
    listed = set(map(path_key, images)) if named else set()
    unlisted = sorted(path for path in named if path_key(path) not in listed)
    outside = [path for path in unlisted if image_formats.is_image(path) and storage.exists(path)]
    pairs = pairing.pair(
        list(stem_by_path),
        [*images, *outside],
        wanted=wanted,
        offered=lambda image: [path_key(image), pairing.stem(image)],
    )
    pairs.require_unshared("annotation files")
    return pairs


def select_records(
    image_by_sidecar: Mapping[str, str],
    images: Sequence[str],
    problems: Sequence[str],
    unpaired: str,
    split: str,
) -> dict[str, str | None]:
    """Decides which images become records, and raises for unpaired files unless they are allowed.

    Args:
      image_by_sidecar: The pairs that were found.
      images: All the images that should have a sidecar.
      problems: A sentence for each sidecar that cannot be a record, such as one without an image.
      unpaired: The user's argument.
      split: The split's name. The images of a test split need no sidecars, and "drop" leaves
        those without one out only if others have one.

    Returns:
      The sidecar of each image, or None for one that is kept without. The images are sorted.
    """
    sidecar_by_image: dict[str, str | None] = {
        image: sidecar for sidecar, image in image_by_sidecar.items()
    }
    can_keep = not problems
    unannotated = [image for image in images if image not in sidecar_by_image]
    drops_some = unpaired == "drop" and bool(image_by_sidecar)
    if unpaired == "keep" or (splits.is_test(split) and not drops_some):
        sidecar_by_image |= dict.fromkeys(unannotated)
    else:
        problems = [*problems, *(f"{image}: it has no annotations." for image in unannotated)]
    allow(unpaired, problems, can_keep=can_keep)
    return dict(sorted(sidecar_by_image.items()))


def no_images_error(folder: str, annotation_file: str) -> ValueError:
    """Returns the error for annotations that were exported without their images."""
    return ValueError(
        f"{folder}: there is no image in it for annotations such as {annotation_file}. Export the "
        "dataset with its images, or copy them into it."
    )


def find_class_names(
    users_names: Sequence[str] | None,
    split_folders: Sequence[str],
    read_folder: Callable[[str], Sidecars],
) -> list[str]:
    """Returns the class names, in the order of their labels.

    These are the user's, or else those of a file such as classes.txt, or else the sorted names in
    use in all splits. Unless the user orders them, `__ignore__` comes last.

    Args:
      users_names: The user's argument.
      split_folders: The folder of every split, with the training split's first.
      read_folder: Reads the sidecars in one of those folders.
    """
    if isinstance(users_names, str):
        raise TypeError(f"class_names must be a list, not {users_names!r}.")
    if users_names is not None:
        return [arguments.text("each of class_names", name) for name in users_names]

    names = _names_in_class_file(split_folders)
    if names is None:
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
    """Returns the object table of the images that `select_records` gave, named within `root`."""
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


def _names_in_class_file(split_folders: Sequence[str]) -> list[str] | None:
    """Looks in the splits' folders, and first in the folder above them if there are several."""
    folders = list(split_folders)
    if len(folders) > 1:
        folders.insert(0, os.path.dirname(folders[0]))
    for folder in folders:
        lines = class_files.find([folder], class_files.FOR_NAMED_CLASSES, "Give class_names=.")
        if lines is not None:
            return [line for line in lines if line and not line.startswith("#")]
    return None


def _prefix(folder: str) -> str:
    """Returns how the paths start that `storage.walk` gives for a folder."""
    return os.path.join(folder, "")
