"""Finds a YOLO dataset's splits, images, label files and class names.

There is no single layout. Ultralytics has images/train and labels/train, Roboflow has train/images
and train/labels, and Darknet and CVAT list the images in text files. Exports also keep the paths
of the machine that made them, so a path that does not exist is looked for within the dataset.
"""

import functools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tfext import storage
from tfext.common import arguments
from tfext.sources import image_formats, splits
from tfext.sources.classes import MAX_CLASSES
from tfext.sources.detection import yolo_settings

_CLASS_NAMES_FILE = re.compile(r"(?i).*\.names|(classes|labels|_darknet)\.(txt|labels)")
_LABEL_LINE = re.compile(r"\s*\d+(\.0)?([ \t]+[\d.eE+-]+){4,}\s*")  # A class and 4 or more numbers.
# A path with a folder named images or JPEGImages in it. The groups are around the last such folder.
_IMAGES_FOLDER = re.compile(r"(?i)(?P<before>.*/|)(?P<name>(?:jpeg)?images)(?P<after>/.*|)")
_MAX_LEVELS_UP = 2  # From train/images or images/train to the dataset's folder.
_MAX_LABELS_SNIFFED = 8
_NULLS = (None, "null", "~")  # How YAML's null arrives, with scalars left as text.


class YoloFiles(NamedTuple):
    """The files of one split."""

    images: list[str]
    labels: list[str | None]  # The label file of each image, if it has one.
    orphan_labels: list[str]  # Label files that belong to no image.


class YoloLayout:
    """Where the parts of a YOLO dataset are.

    Args:
      path: A data.yaml, or a folder. The folder may hold one, or Darknet's obj.data, or neither.
        If it is the folder of one split, the classes are still those of the whole dataset.

    Attributes:
      path: The same path, for errors.
      root: The folder that paths in the settings are relative to.
      settings_file: The file that `settings` come from, or None.
      settings: Its content, or an empty dict.
    """

    def __init__(self, path: str) -> None:
        is_folder = storage.is_folder(path)
        self.path = path
        self.root = storage.resolved(path if is_folder else os.path.dirname(path), ".")
        self._search_folders = _folder_and_dataset_parents(self.root) if is_folder else []

        self.settings_file = None if is_folder else path
        settings_are_of_parent = False
        for folder in self._search_folders:
            self.settings_file = yolo_settings.find_file(folder)
            if self.settings_file:
                settings_are_of_parent = folder != self.root
                break
        self.settings = yolo_settings.read(self.settings_file) if self.settings_file else {}
        # A parent's settings give the classes, but their paths are not those of this folder.
        self._path_settings = {} if settings_are_of_parent else self.settings

    @functools.cached_property
    def split_entries(self) -> dict[str, object]:
        """For each split, its folder or list file, or a list of them, as the settings write it.

        If they name no split, these are the splits' subfolders, or else the whole root as "".
        """
        entries = {
            name: self._path_settings[name]
            for name in yolo_settings.SPLIT_KEYS
            if self._path_settings.get(name) not in _NULLS
        }
        # Roboflow names a test split whether there is one or not.
        test_entry = entries.get("test")
        if isinstance(test_entry, str) and not self._locate(test_entry, "test"):
            del entries["test"]
        return entries or {**self._split_subfolders} or {"": "."}

    @functools.cached_property
    def class_names(self) -> list[str]:
        """The names in the settings or in a file such as obj.names, or else "0" up to `nc`."""
        names = self.settings.get("names")
        if not isinstance(names, list | dict):
            names_file = self._find_class_names_file()
            names = _read_lines(names_file) if names_file else None
        count = self._class_count()
        if names is None:
            return [str(label) for label in range(count or 0)]
        if isinstance(names, dict):
            names = [names.get(str(label)) for label in range(len(names))]
        if not all(isinstance(name, str) for name in names):
            raise ValueError(
                f"{self.settings_file}: names must be a list, or a name for each number from 0."
            )
        if count is not None and count != len(names):
            raise ValueError(
                f"{self.settings_file}: nc is {count}, but there are {len(names)} names."
            )
        return [str(name) for name in names]

    def find_files(self, split: str) -> YoloFiles:
        """Returns the images and label files of one of the splits in `split_entries`."""
        images = []
        image_folders = set()
        for path in self._locate_entries(split):
            if storage.is_folder(path):
                names = image_formats.filter_images(path, storage.below(path))
                images += [os.path.join(path, name) for name in names]
                image_folders.add(path)
            else:
                listed = self._read_image_list(path)
                images += listed
                image_folders.update(map(os.path.dirname, listed))
        if not images:
            raise ValueError(f"{self.path}: there is no image in its {split or 'only'} split.")
        return _pair_with_labels(images, image_folders)

    @functools.cached_property
    def _split_subfolders(self) -> dict[str, str]:
        """The subfolder of each split by the folders' names alone: images/train, or train."""
        names = storage.subfolders(self.root) if storage.is_folder(self.root) else []
        for name in names:
            if _IMAGES_FOLDER.fullmatch(name):
                inner = splits.of_image_folder(storage.join(self.root, name))
                return {split: f"{name}/{folder}" for split, folder in inner.items()} or {"": name}
        return splits.of_image_folder(self.root) if names else {}

    def _class_count(self) -> int | None:
        """Returns the setting `nc`, if there is one."""
        text = self.settings.get("nc")
        if text is None:
            return None
        # int() refuses a very long string of digits, with a message that would name no file.
        if not (isinstance(text, str) and text.isdecimal() and float(text) <= MAX_CLASSES):
            raise ValueError(f"{self.settings_file}: nc must be a number up to {MAX_CLASSES:,}.")
        return int(text)

    def _find_class_names_file(self) -> str | None:
        for folder in (*self._search_folders, self.root, storage.join(self.root, "labels")):
            if not storage.is_folder(folder):
                continue
            for name in storage.children(folder):
                if _CLASS_NAMES_FILE.fullmatch(name):
                    return storage.join(folder, name)
        return None

    def _locate_entries(self, split: str) -> Iterator[str]:
        """Yields the path of each folder or list file of a split."""
        entries = self.split_entries[split]
        entry_by_path: dict[str, str] = {}
        for entry in entries if isinstance(entries, list) else [entries]:
            if not isinstance(entry, str) or not (path := self._locate(entry, split)):
                raise ValueError(
                    f"{self.path}: its {split} split names {arguments.short_repr(entry)}, which "
                    "is not there. tfext runs no download script."
                )
            if entry_by_path.setdefault(path, entry) != entry:
                raise ValueError(
                    f"{self.path}: {entry_by_path[path]} and {entry} both come to {path}."
                )
            yield path

    def _locate(self, entry: str, split: str) -> str | None:
        """Returns the existing path that one entry of a split stands for, or None.

        It tries the entry as it is written, then its last parts within the root, and then any
        subfolder that is named like the split.
        """
        entry = entry.replace("\\", "/")
        base_setting = self._path_settings.get("path")
        bases = [self.root]
        if isinstance(base_setting, str):
            bases.insert(0, storage.resolved(self.root, base_setting))
        as_written = _first_existing(storage.resolved(base, entry) for base in bases)
        within_root = _first_existing(_tails_within(self.root, entry))

        # Roboflow's entries start with a stray ../, so one that does might mean either path.
        if (
            entry.startswith("../")
            and as_written
            and within_root
            and storage.real(as_written) != storage.real(within_root)
        ):
            raise ValueError(
                f"{self.path}: {entry} may mean {as_written} or {within_root}. Write it in full."
            )
        named_like_split = [
            storage.resolved(self.root, subfolder)
            for name, subfolder in self._split_subfolders.items()
            if splits.canonical_name(name) == splits.canonical_name(split)
        ]
        return as_written or within_root or next(iter(named_like_split), None)

    def _read_image_list(self, list_file: str) -> list[str]:
        """Returns the paths of the images that a text file lists, one to a line."""

        @functools.cache
        def locate_folder(name: str) -> str:
            as_written = storage.resolved(os.path.dirname(list_file), name)
            candidates = [as_written, *_tails_within(self.root, name)]
            return next(filter(storage.is_folder, candidates), as_written)

        paths = []
        for line in _read_lines(list_file):
            if line:
                folder, name = os.path.split(line.replace("\\", "/"))
                paths.append(storage.join(locate_folder(folder), name))
        return paths


def has_labels(root: str, names: Sequence[str]) -> bool:
    """Returns whether these files below `root` include images and YOLO's label files.

    A .txt file beside an image or under labels/ could also be a caption. So unless there is a
    data.yaml or obj.data, a few of them are opened to see whether they start with numbers.
    """
    image_stems = {_stem(name) for name in names if image_formats.is_image(name)}
    candidates = []
    for name in names:
        if not _is_text_file(name) or _CLASS_NAMES_FILE.fullmatch(os.path.basename(name)):
            continue
        is_under_labels = "labels" in name.lower().split("/")[:-1]
        if is_under_labels or _stem(name) in image_stems:
            candidates.append(name)
    if not image_stems or not candidates:
        return False
    if any(name.lower() in ("data.yaml", "obj.data") for name in names):
        return True

    # Files that match an image are the better evidence, since labels/ may hold a README.txt.
    label_stems = image_stems | set(map(_under_labels, image_stems))
    candidates = [name for name in candidates if _stem(name) in label_stems] or candidates
    sample = candidates[:: len(candidates) // _MAX_LABELS_SNIFFED + 1]
    return _start_like_labels([os.path.join(root, name) for name in sample])


def has_labels_folder(image: str) -> bool:
    """Returns whether the image is under images/, and the matching folder under labels/ exists."""
    label_path = _under_labels(image)
    return label_path != image and storage.is_folder(os.path.dirname(label_path))


def _folder_and_dataset_parents(folder: str) -> list[str]:
    """Returns the folder, and those above it for as long as it is named like a split or images/."""
    folders = [folder]
    for _ in range(_MAX_LEVELS_UP):
        parent, name = os.path.split(storage.real(folders[-1]))
        if not (splits.find_split_folders([name]) or _IMAGES_FOLDER.fullmatch(name)):
            break
        folders.append(parent)
    return folders


def _pair_with_labels(images: list[str], image_folders: set[str]) -> YoloFiles:
    """Finds each image's label file: under labels/ if it is there, or else beside the image."""
    folders = image_folders | set(map(_under_labels, image_folders))
    files = {file for folder in filter(storage.is_folder, folders) for file in storage.walk(folder)}
    text_by_stem = {_stem(file): file for file in files if _is_text_file(file)}

    def find_label(image: str) -> str | None:
        stems = [_stem(_under_labels(image)), _stem(image)]
        if storage.is_web(image):  # A web server lists no files, so each is asked for.
            return _first_existing(f"{stem}.txt" for stem in stems)
        return text_by_stem.get(stems[0]) or text_by_stem.get(stems[1])

    labels = [find_label(image) for image in images]
    # These folders may also hold the images of other splits, whose labels are no orphans.
    labels_of_any_image = {find_label(file) for file in files if image_formats.is_image(file)}
    unclaimed = sorted(set(text_by_stem.values()) - labels_of_any_image - set(labels))
    return YoloFiles(images, labels, [file for file in unclaimed if _start_like_labels([file])])


def _start_like_labels(paths: Sequence[str]) -> bool:
    """Returns whether some of the files have text, and all that do start with a line of labels."""
    texts = [text.strip() for text in storage.overlapped(storage.start_of, paths)]
    first_lines = [text.splitlines()[0] for text in texts if text]
    return bool(first_lines) and all(map(_LABEL_LINE.fullmatch, first_lines))


def _under_labels(path: str) -> str:
    """Returns the path with labels/ in place of its last images/, or as it is if it has none."""
    match = _IMAGES_FOLDER.fullmatch(path)
    if not match:
        return path
    labels = "Labels" if match["name"] == "Images" else "labels"
    return match["before"] + labels + match["after"]


def _tails_within(root: str, path: str) -> Iterator[str]:
    """Yields root/a/b/c, root/b/c and root/c for the path a/b/c.

    It does not shorten a path to root/images, which would hold the images of every split.
    """
    parts = [part for part in path.split("/") if part not in ("", ".", "..")]
    count = len(parts)
    if count > 1 and _IMAGES_FOLDER.fullmatch(parts[-1]):
        count -= 1
    for start in range(count):
        yield storage.resolved(root, "/".join(parts[start:]))


def _first_existing(paths: Iterable[str]) -> str | None:
    return next(filter(storage.exists, paths), None)


def _read_lines(path: str) -> list[str]:
    """Returns the stripped lines. Blank ones count, as unnamed classes do, except at the end."""
    return [line.strip() for line in storage.read_text(path).rstrip().splitlines()]


def _is_text_file(name: str) -> bool:
    return name.lower().endswith(".txt")


def _stem(path: str) -> str:
    return os.path.splitext(path)[0]
