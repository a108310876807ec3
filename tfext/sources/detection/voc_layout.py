"""Finds a VOC dataset's splits, and the images and XML files of each.

The official tree has JPEGImages/, Annotations/ and a list of stems for each split in
ImageSets/Main, and so has CVAT's export. VoTT writes a list for each class and split instead.
Paddle's lists lie in the root and give two paths on each line. Roboflow has a folder for each
split, and LabelImg puts each XML file beside its image, or into any folder that its user picks.
"""

import collections
import functools
import itertools
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from tfext import storage
from tfext.sources import class_files, image_formats, pairing, splits, texts
from tfext.sources.detection import sidecars

_ROOT_TAG = r"<annotations?[\s>]"  # The plural is CVAT's own format, which the parser refuses.
_FLAG = re.compile(r"\s+(-1|0|1)$")  # In one class's list: whether the image shows that class.
_PADDLE_LINE = re.compile(r"(?i)(?P<image>.+?\.\w{3,4})\s+(?P<xml>.+\.xml)")
_TEXT_EXTENSIONS = (".xml", ".txt", ".json", ".pbtxt")


class VocSplit(NamedTuple):
    """Where one split of a VOC dataset is."""

    folder: str  # It holds the images and XML files, directly or in JPEGImages/ and Annotations/.
    stem_prefix: str = ""  # "train/" if the split is in images/train/ and Annotations/train/.
    list_files: tuple[str, ...] = ()  # Files that list the stems of the split's images.
    are_flagged: bool = False  # Whether those are the lists of single classes.
    paddle_list: str | None = None  # A file that lists the path of each image and its XML file.


def splits_in(root: str) -> dict[str, VocSplit]:
    """Returns a dataset's splits: its lists, or else its subfolders, or else all of it as ""."""
    if listed_splits := _image_sets(root) or _paddle_lists(root):
        return listed_splits

    def holds_annotations(folder: str) -> bool:
        return has_annotations(folder, storage.below(folder))

    def has_xml_here_or_in_parallel(folder: str) -> bool:
        name = os.path.basename(folder)
        parallel = (storage.join(root, f"{top}/{name}") for top in storage.subfolders(root))
        return any(map(holds_annotations, filter(storage.is_folder, parallel)))

    locations = {}
    images = image_folder(root)
    if images != root:
        for name, subfolder in splits.of_image_folder(images, has_xml_here_or_in_parallel).items():
            locations[name] = VocSplit(root, stem_prefix=f"{subfolder}/")
    for name, subfolder in splits.of_image_folder(root, holds_annotations).items():
        locations[name] = VocSplit(storage.join(root, subfolder))
    return locations or {"": VocSplit(root)}


def has_annotations(root: str, names: Sequence[str]) -> bool:
    """Returns whether these files below `root` include VOC's XML, with images or on their own."""
    has_images = any(map(image_formats.is_image, names))
    if not has_images and not all(name.lower().endswith(_TEXT_EXTENSIONS) for name in names):
        return False
    return sidecars.first_files_contain(_ROOT_TAG, root, names, ".xml")


def image_folder(folder: str) -> str:
    """Returns the subfolder JPEGImages/ or images/, or else the folder itself."""
    return _subfolder_or_self(folder, "jpegimages", "images")


def xml_files(location: VocSplit, paths: Iterable[str]) -> dict[str, str]:
    """Returns the XML files among `paths` that a split may use, by their stems in their folder.

    They are those in Annotations/, or else those among the images, or else those of the one
    subfolder that has any.
    """
    all_xml = sidecars.files_by_stem(location.folder, paths, ".xml")
    if location.paddle_list:
        return all_xml
    folders = [image_folder(location.folder)]
    if (annotations := _subfolder_or_self(location.folder, "annotations")) != location.folder:
        folders.insert(0, annotations)
    top_folders = {stem.partition("/")[0] if "/" in stem else "" for stem in all_xml}
    if len(top_folders) == 1:
        folders.append(storage.join(location.folder, top_folders.pop()))
    for folder in folders:
        if found := sidecars.files_by_stem(folder, all_xml.values(), ".xml"):
            return {stem: found[stem] for stem in found if stem.startswith(location.stem_prefix)}
    return {}


def unused_xml_files(locations: Iterable[VocSplit], paths: Sequence[str]) -> list[str]:
    """Returns the annotation files among `paths` that lie where no split looks for them."""
    xml_paths = [path for path in paths if path.lower().endswith(".xml")]
    unused = set(xml_paths)
    for location in {location._replace(list_files=()) for location in locations}:
        unused.difference_update(xml_files(location, xml_paths).values())
    candidates = sorted(unused)
    matches = storage.overlapped(
        lambda path: re.search(_ROOT_TAG, storage.start_of(path)), candidates
    )
    return list(itertools.compress(candidates, matches))


def read_stems(location: VocSplit) -> list[str]:
    """Returns the stems in a split's lists, each only once."""
    entries = [line for path in location.list_files for line in _read_lines(path)]
    if location.are_flagged:
        entries = [_FLAG.sub("", entry) for entry in entries]
        entries = [pairing.stem(name) if image_formats.is_image(name) else name for name in entries]
    return list(dict.fromkeys(entries))


def read_paddle_list(root: str, path: str) -> dict[str, str]:
    """Returns the image of each XML file in one of Paddle's lists."""
    image_by_xml: dict[str, str] = {}
    for line in _read_lines(path):
        match = _PADDLE_LINE.fullmatch(line.replace("\\", "/"))
        if not match:
            raise ValueError(f"{path}: {line!r} is not an image's path and then its XML file's.")
        xml, image = storage.resolved(root, match["xml"]), storage.resolved(root, match["image"])
        if image_by_xml.setdefault(xml, image) != image:
            raise ValueError(
                f"{path}: it names {xml} for both {image_by_xml[xml]} and {image}. Give each image "
                "its own XML file."
            )
    return image_by_xml


def _image_sets(root: str) -> dict[str, VocSplit]:
    """Returns the splits that the lists in ImageSets/Main give."""
    image_sets = _subfolder_or_self(root, "imagesets")
    if image_sets == root:
        return {}
    lists = _lists_in(_subfolder_or_self(image_sets, "main"))
    split_by_class_list = _find_class_lists(lists)
    locations = {}
    class_lists = collections.defaultdict(list)
    for name, path in lists.items():
        if name in split_by_class_list:
            class_lists[split_by_class_list[name]].append(path)
        else:
            locations[name] = VocSplit(root, list_files=(path,))
    if locations:
        return locations

    for split, paths in class_lists.items():
        locations[split] = VocSplit(root, list_files=tuple(paths), are_flagged=True)
    # Early versions of VoTT divided the images anew for each class.
    if {"train", "val"} <= locations.keys():
        train, val = locations["train"], locations["val"]
        if in_both := set(read_stems(train)).intersection(read_stems(val)):
            raise ValueError(
                f"{image_sets}: the lists of the classes put {min(in_both)} in both train and "
                "val. Write a train.txt and a val.txt beside them."
            )
    return locations


def _find_class_lists(lists: Mapping[str, str]) -> dict[str, str]:
    """Returns the split of each list that is about one class, such as "train" for cat_train.

    Only its flags tell such a list from a subset such as night_train. There can be hundreds, but a
    tool writes the same lists for every class. So of the names that have lists for the same
    splits, the first is opened, and the others only if that has no flag.
    """
    first_line = functools.cache(lambda name: texts.first_line(lists[name]))
    split_by_name = {name: split for name in lists if (split := _split_suffix(name, lists))}
    splits_by_prefix = collections.defaultdict(list)
    for name, split in split_by_name.items():
        splits_by_prefix[name.removesuffix(split)].append(split)

    class_lists = {}
    sample_by_splits: dict[frozenset[str], str] = {}
    suffixes = set(split_by_name.values())
    for name, split in split_by_name.items():
        sample = name
        if name not in suffixes:  # Beside cat_night_train, night_train is unlike the others.
            its_splits = frozenset(splits_by_prefix[name.removesuffix(split)])
            sample = sample_by_splits.setdefault(its_splits, name)
        is_flagged = _FLAG.search(first_line(sample)) or _FLAG.search(first_line(name))
        if is_flagged or not first_line(name):
            class_lists[name] = split

    # Without splits, VoTT names each list after its class alone.
    plain_names = [name for name in lists if name not in split_by_name]
    if not all(map(splits.is_split_word, plain_names)):
        for name in plain_names:
            entry, num_flags = _FLAG.subn("", first_line(name))
            if num_flags and image_formats.is_image(entry):
                class_lists[name] = ""
    return class_lists


def _split_suffix(name: str, lists: Mapping[str, str]) -> str | None:
    """Returns the split that a list's name ends in, such as "train" for traffic_light_train."""
    for underscore in re.finditer("_", name):
        suffix = name[underscore.end() :]
        if suffix in lists or splits.is_split_word(suffix):
            return suffix
    return None


def _paddle_lists(root: str) -> dict[str, VocSplit]:
    """Returns a split for each of Paddle's lists, such as train.txt or val_list.txt."""
    paths = {name.removesuffix("_list"): path for name, path in _lists_in(root).items()}
    first_lines = {
        name: texts.first_line(paths[name]) for name in paths if splits.is_split_word(name)
    }
    if not any(map(_PADDLE_LINE.fullmatch, first_lines.values())):
        return {}
    return {name: VocSplit(root, paddle_list=paths[name]) for name in first_lines}


def _lists_in(folder: str) -> dict[str, str]:
    """Returns the folder's text files by their lowercase stems, except for lists of classes."""
    return {
        pairing.stem(name).lower(): storage.join(folder, name)
        for name in storage.children(folder)
        if name.lower().endswith(".txt")
        and not class_files.is_class_file(name)
        and not pairing.is_notes(name)
    }


def _read_lines(path: str) -> list[str]:
    return [line.strip() for line in storage.read_text(path).splitlines() if line.strip()]


def _subfolder_or_self(folder: str, *lowercase_names: str) -> str:
    """Returns the subfolder that has one of these names in any case, or else the folder itself."""
    for name in storage.subfolders(folder):
        if name.lower() in lowercase_names:
            return storage.join(folder, name)
    return folder
