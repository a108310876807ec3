"""Finds a YOLO dataset's splits, images, label files and class names.

There is no single layout. Ultralytics has images/train and labels/train, Roboflow has train/images
and train/labels, and Darknet and CVAT list the images in text files. Exports also keep the paths
of the machine that made them, so a path that does not exist is looked for within the dataset,
without its first folders. Nothing else ever takes its place.
"""

import functools
import os
import re
from collections.abc import Iterable, Iterator

from tfext import storage
from tfext.common import arguments
from tfext.sources import class_files, image_formats, pairing, splits
from tfext.sources.classes import MAX_CLASSES
from tfext.sources.detection import sidecars, yolo_files, yolo_settings
from tfext.sources.detection.yolo_files import YoloFiles, has_labels
from tfext.sources.texts import first_line

__all__ = ["YoloLayout", "has_labels"]

_ROBOFLOW_ENTRY = re.compile(r"(.*/)?(?P<split>train|valid|test)/images/?")
# The settings of Ultralytics and Darknet that may hold a path, but never that of a split.
_OTHER_PATH_SETTINGS = ("path", "names", "labels", "download", "backup", "map", "difficult")
_MAX_LEVELS_UP = 2  # From train/images or images/train to the dataset's folder.
_NULLS = (None, "null", "~")  # How YAML's null arrives, with scalars left as text.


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

        If they name no split, these are the lists or subfolders that are named like splits, or
        else the whole root as "".
        """
        entries: dict[str, object] = {}
        for key in sorted(self._path_settings, key=_split_position):
            entry = self._path_settings[key]
            if self._is_split(key, entry):
                is_ambiguous = key.lower() in entries or key.lower() in self._path_settings
                entries[key if is_ambiguous else key.lower()] = entry
        return entries or {**(self._split_lists() or self._split_subfolders() or {"": "."})}

    @functools.cached_property
    def class_names(self) -> list[str]:
        """The names in the settings or in a file such as obj.names, or else "0" up to `nc`."""
        names = self.settings.get("names")
        if names in (*_NULLS, ""):
            names = self._find_class_names()
        elif isinstance(names, str):
            names = self._read_names_setting(names)
        count = self._class_count()
        if names is None:
            return [str(label) for label in range(count or 0)]
        if isinstance(names, dict):
            names = [names.get(str(label)) for label in range(len(names))]
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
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
                listed = self._listed_images(path)
                images += listed
                image_folders.update(map(os.path.dirname, listed))

        folders = sorted(image_folders | set(map(yolo_files.under_labels, image_folders)))
        walks = (storage.walk(folder) for folder in folders if storage.is_folder(folder))
        files = dict.fromkeys(file for walk in walks for file in walk)
        has_images = any(image in files or storage.is_web(image) for image in images)
        if not has_images and (label_file := next(filter(yolo_files.is_label_file, files), None)):
            raise sidecars.no_images_error(self.path, label_file)
        if not images:
            raise ValueError(f"{self.path}: there is no image in its {split or 'only'} split.")
        return yolo_files.pair_with_labels(images, list(files))

    def _is_split(self, key: str, entry: object) -> bool:
        """Returns whether a setting names a split. CVAT writes one for a subset of any name."""
        if entry in _NULLS:
            return False
        name = splits.canonical_name(key)
        if name == "test" and isinstance(entry, str) and _ROBOFLOW_ENTRY.fullmatch(entry):
            return bool(self._locate(entry))  # Roboflow names it whether there is one or not.
        if name in yolo_settings.MAIN_SPLITS:
            return True

        first = entry[0] if isinstance(entry, list) and entry else entry
        if name in _OTHER_PATH_SETTINGS or not isinstance(first, str) or not first:
            return False
        if storage.is_url(first) or "\n" in first or pairing.is_notes(first):
            return False
        if yolo_files.is_text_file(first) or (
            "/" in first and yolo_files.IMAGES_FOLDER.fullmatch(first)
        ):
            return True
        path = self._locate(first)
        return path is not None and path != self.root and yolo_files.is_labelled_folder(path)

    def _split_lists(self) -> dict[str, str]:
        """Returns Darknet's lists of images, such as train.txt, where no obj.data names them."""
        if not storage.is_folder(self.root) or len(self._split_subfolders()) > 1:
            return {}
        lists = {}
        for name in filter(yolo_files.is_text_file, storage.children(self.root)):
            split = pairing.stem(name).lower()
            path = storage.join(self.root, name)
            if splits.is_split_word(split) and image_formats.is_image(first_line(path)):
                lists[split] = name
        return lists if len(lists) > 1 else {}

    def _split_subfolders(self) -> dict[str, str]:
        """Returns each split's subfolder by the folders' names alone: images/train, or train."""
        names = storage.subfolders(self.root) if storage.is_folder(self.root) else []
        for name in names:
            if yolo_files.IMAGES_FOLDER.fullmatch(name):
                inner = splits.of_image_folder(
                    storage.join(self.root, name), yolo_files.is_labelled_folder
                )
                return {split: f"{name}/{folder}" for split, folder in inner.items()} or {"": name}
        return splits.of_image_folder(self.root, yolo_files.is_labelled_folder) if names else {}

    def _class_count(self) -> int | None:
        """Returns the setting `nc`, if there is one."""
        text = self.settings.get("nc")
        if text is None:
            return None
        # int() refuses a very long string of digits, with a message that would name no file.
        if not (isinstance(text, str) and text.isdecimal() and float(text) <= MAX_CLASSES):
            raise ValueError(f"{self.settings_file}: nc must be a number up to {MAX_CLASSES:,}.")
        return int(text)

    def _read_names_setting(self, text: str) -> list[str]:
        """Returns the classes for a `names` that is no list: a file's path, or the only class."""
        assert self.settings_file, "Only a file gives settings."
        folder = os.path.dirname(self.settings_file) or "."
        name = text.replace("\\", "/")
        for path in (storage.resolved(folder, name), *_tails_within(folder, name)):
            if storage.exists(path) and not storage.is_folder(path):
                return class_files.read(path)
        is_darknets = self.settings_file.lower().endswith(".data")
        if is_darknets or yolo_files.is_text_file(name) or class_files.is_class_file(name):
            raise ValueError(f"{self.settings_file}: names is {text!r}, which is not there.")
        return [text]

    def _find_class_names(self) -> list[str] | None:
        """Looks for a file of class names in the dataset's folders, and then among the labels."""

        def find(folders: Iterable[str]) -> list[str] | None:
            advice = "Remove one, or give the names in a data.yaml."
            return class_files.find(folders, class_files.FOR_NUMBERED_CLASSES, advice)

        for folder in dict.fromkeys([*self._search_folders, self.root]):
            if names := find([folder]):
                return names
        return find([storage.join(self.root, "labels")]) or find(self._folders_of_all_splits())

    def _folders_of_all_splits(self) -> Iterator[str]:
        """Yields the folders of every split's images and labels, and those named like the split."""
        for entries in self.split_entries.values():
            for entry in entries if isinstance(entries, list) else [entries]:
                if not isinstance(entry, str) or not (path := self._locate(entry)):
                    continue  # Opening that split will report it.
                folders = [path]
                if not storage.is_folder(path):
                    folders = sorted(set(map(os.path.dirname, self._listed_images(path))))
                for folder in folders:
                    for parent in _folder_and_dataset_parents(folder):
                        yield from (parent, yolo_files.under_labels(parent))

    def _locate_entries(self, split: str) -> Iterator[str]:
        """Yields the path of each folder, list file or image of a split."""
        entries = self.split_entries[split]
        entry_by_path: dict[str, str] = {}
        for entry in entries if isinstance(entries, list) else [entries]:
            if not isinstance(entry, str) or not (path := self._locate(entry)):
                raise ValueError(
                    f"{self.path}: its {split} split names {arguments.short_repr(entry)}, which "
                    "is not there. tfext runs no download script."
                )
            if entry_by_path.setdefault(path, entry) != entry:
                raise ValueError(
                    f"{self.path}: {entry_by_path[path]} and {entry} both come to {path}."
                )
            yield path

    def _locate(self, entry: str) -> str | None:
        """Returns the existing path that one entry of a split stands for, or None.

        It tries the entry as it is written, and then its last parts within the root.
        """
        entry = entry.replace("\\", "/")
        base_setting = self._path_settings.get("path")
        bases = [self.root]
        if isinstance(base_setting, str):
            bases.insert(0, storage.resolved(self.root, base_setting))
        as_written = _first_existing(storage.resolved(base, entry) for base in bases)
        tails = _tails_within(self.root, entry)
        if len(tails) > 1 and yolo_files.IMAGES_FOLDER.fullmatch(os.path.basename(tails[-1])):
            del tails[-1]  # root/images would hold the images of every split.
        within_root = _first_existing(tails)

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
        if as_written or within_root:
            return as_written or within_root
        if entry == "../valid/images":  # Datumaro's export for Roboflow calls that folder val.
            return _first_existing([storage.resolved(self.root, "val/images")])
        return None

    def _listed_images(self, list_file: str) -> list[str]:
        """Returns the images that a text file lists, one to a line. An image lists itself."""
        if image_formats.is_image(list_file):
            return [list_file]

        @functools.cache
        def locate_folder(name: str) -> str:
            as_written = storage.resolved(os.path.dirname(list_file), name)
            candidates = [as_written, *_tails_within(self.root, name)]
            return next(filter(storage.is_folder, candidates), as_written)

        paths = []
        for line in map(str.strip, storage.read_text(list_file).splitlines()):
            if line:
                folder, name = os.path.split(line.replace("\\", "/"))
                paths.append(storage.join(locate_folder(folder), name))
        return paths


def _folder_and_dataset_parents(folder: str) -> list[str]:
    """Returns the folder, and those above it for as long as it is named like a split or images/."""
    folders = [folder]
    for _ in range(_MAX_LEVELS_UP):
        parent, name = os.path.split(storage.real(folders[-1]))
        if not (splits.find_split_folders([name]) or yolo_files.IMAGES_FOLDER.fullmatch(name)):
            break
        folders.append(parent)
    return folders


def _split_position(key: str) -> int:
    """Returns where a setting's split goes: train, val, test, and then any others."""
    name = splits.canonical_name(key)
    order = yolo_settings.MAIN_SPLITS
    return order.index(name) if name in order else len(order)


def _tails_within(root: str, path: str) -> list[str]:
    """Returns root/a/b/c, root/b/c and root/c for the path a/b/c."""
    parts = [part for part in path.split("/") if part not in ("", ".", "..")]
    return [storage.resolved(root, "/".join(parts[start:])) for start in range(len(parts))]


def _first_existing(paths: Iterable[str]) -> str | None:
    return next(filter(storage.exists, paths), None)
