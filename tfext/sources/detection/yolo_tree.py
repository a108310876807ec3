"""Where a YOLO dataset keeps its settings, its splits' images, and their labels."""

import functools
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

import yaml

from tfext import storage
from tfext.common import arguments
from tfext.sources import image_formats, splits
from tfext.sources.classes import MAX_CLASSES

_SPLITS = ("train", "val", "valid", "validation", "test", "minival")
_NAMES_FILE = re.compile(r"(?i).*\.names|(classes|labels|_darknet)\.(txt|labels)")
_ROW = re.compile(r"\s*\d+(\.0)?([ \t]+[\d.eE+-]+){4,}\s*")
_FOLDER_OF_PICTURES = re.compile(r"(?i)(.*/|)((?:jpeg)?images)(/.*|)")
_SETTING = re.compile(r"(?m)^(names|nc) *[:=]")
_MAX_SETTINGS_BYTES, _LABELS_TRIED = 2**24, 8


class _Loader(yaml.SafeLoader):
    """It leaves scalars as text, so that a class named "no" or "010" keeps its name."""

    yaml_implicit_resolvers = {"": yaml.SafeLoader.yaml_implicit_resolvers[""]}  # noqa: RUF012


class Tree:
    """`path` is a data.yaml, or a folder. That may have one, Darknet's obj.data, or neither."""

    def __init__(self, path: str) -> None:
        is_folder = storage.is_folder(path)
        self.path, self.root = (
            path,
            storage.resolved(path if is_folder else os.path.dirname(path), "."),
        )
        self._homes = [self.root] if is_folder else []
        # One split's folder takes the classes of the whole.
        for _ in range(2 * is_folder):
            name = os.path.basename(storage.real(self._homes[-1]))
            if splits.of_folders([name]) or _FOLDER_OF_PICTURES.fullmatch(name):
                self._homes.append(os.path.dirname(storage.real(self._homes[-1])))
        files = (file for home in self._homes if (file := _settings_file(home)))
        self.file = next(files, None) if is_folder else path
        self.settings = _settings(self.file) if self.file else {}
        self._is_own = not is_folder or bool(_settings_file(self.root))

    @functools.cached_property
    def splits(self) -> dict[str, Any]:
        """Each one's folders and lists, as they are written."""
        own = self.settings if self._is_own else {}
        named = {name: own[name] for name in _SPLITS if own.get(name) not in (None, "null", "~")}
        # Roboflow names a test split whether there is one or not.
        if isinstance(test := named.get("test"), str) and not self._found(test, "test"):
            del named["test"]
        return named or self._folders or {"": "."}

    @functools.cached_property
    def class_names(self) -> list[str]:
        names, count = self.settings.get("names"), self.settings.get("nc")
        if not isinstance(names, list | dict):
            files = (
                storage.join(home, name)
                for home in (*self._homes, self.root, storage.join(self.root, "labels"))
                for name in (storage.children(home) if storage.is_folder(home) else ())
                if _NAMES_FILE.fullmatch(name)
            )
            names = lines(file) if (file := next(files, None)) else None
        if count is not None and not (
            isinstance(count, str) and count.isdecimal() and float(count) <= MAX_CLASSES
        ):
            raise ValueError(f"{self.file}: nc must be a number up to {MAX_CLASSES:,}.")
        if names is None:
            return list(map(str, range(int(count or 0))))
        if isinstance(names, dict):
            names = [names.get(str(number)) for number in range(len(names))]
        if not all(isinstance(name, str) for name in names):
            raise ValueError(
                f"{self.file}: names must be a list, or a name for each number from 0."
            )
        if count is not None and int(count) != len(names):
            raise ValueError(f"{self.file}: nc is {count}, but there are {len(names)} names.")
        return list(names)

    def files(self, split: str) -> tuple[list[str], list[str | None], list[str]]:
        """The images of a split, the label file of each, and those that have no image."""
        entries = self.splits[split]
        paths, folders, meant = list[str](), list[str](), dict[str, str]()
        for entry in entries if isinstance(entries, list) else [entries]:
            if not isinstance(entry, str) or not (place := self._found(entry, split)):
                raise ValueError(
                    f"{self.path}: its {split} split names {arguments.short_repr(entry)},"
                    " which is not there. tfext runs no download script."
                )
            if meant.setdefault(place, entry) != entry:
                raise ValueError(f"{self.path}: {meant[place]} and {entry} both come to {place}.")
            if storage.is_folder(place):
                folders.append(place)
                paths += [
                    os.path.join(place, name)
                    for name in image_formats.among(place, storage.below(place))
                ]
            else:
                listed = list(self._listed(place))
                paths, folders = paths + listed, [*folders, *map(os.path.dirname, listed)]
        if not paths:
            raise ValueError(f"{self.path}: there is no image in its {split or 'only'} split.")
        near = filter(storage.is_folder, {*folders, *map(_mirrored, set(folders))})
        there = {file for folder in near for file in storage.walk(folder)}
        texts = {file[:-4]: file for file in there if file.lower().endswith(".txt")}

        def label(picture: str) -> str | None:
            stems = [os.path.splitext(each)[0] for each in (_mirrored(picture), picture)]
            if storage.is_web(picture):  # It lists nothing.
                return next((s + ".txt" for s in stems if storage.exists(s + ".txt")), None)
            return next(filter(None, map(texts.get, stems)), None)

        owned = {label(file) for file in there if image_formats.is_image(file)}
        labels = list(map(label, paths))
        others = sorted({*texts.values()} - owned - {*labels})
        return paths, labels, [file for file in others if _are_rows([file])]

    @functools.cached_property
    def _folders(self) -> dict[str, str]:
        """The splits of a bare tree: images/train, or train/images."""
        names = storage.subfolders(self.root) if storage.is_folder(self.root) else []
        for name in (name for name in names if _FOLDER_OF_PICTURES.fullmatch(name)):
            inner = splits.of_pictures(storage.join(self.root, name))
            return {split: f"{name}/{each}" for split, each in inner.items()} or {"": name}
        return splits.of_pictures(self.root) if names else {}

    def _found(self, entry: str, split: str) -> str | None:
        """Exports keep the paths of where they were made, and Roboflow's start with a stray ../."""
        entry, base = entry.replace("\\", "/"), self.settings.get("path")
        has_base = self._is_own and isinstance(base, str)
        bases = [storage.resolved(self.root, str(base)), self.root] if has_base else [self.root]
        tried = (storage.resolved(each, entry) for each in bases)
        written = next(filter(storage.exists, tried), None)
        within = next(filter(storage.exists, _tails(self.root, entry)), None)
        if (
            written
            and within
            and entry.startswith("../")
            and storage.real(written) != storage.real(within)
        ):
            raise ValueError(
                f"{self.path}: {entry} may mean {written} or {within}. Write it in full."
            )
        bare = (
            each
            for name, each in self._folders.items()
            if splits.meaning(name) == splits.meaning(split)
        )
        return written or within or next((storage.resolved(self.root, each) for each in bare), None)

    def _listed(self, path: str) -> Iterator[str]:
        @functools.cache
        def folder(name: str) -> str:
            tried = [storage.resolved(os.path.dirname(path), name), *_tails(self.root, name)]
            return next(filter(storage.is_folder, tried), tried[0])

        for line in filter(None, lines(path)):
            above, name = os.path.split(line.replace("\\", "/"))
            yield storage.join(folder(above), name)


def has_labels(root: str, names: Sequence[str]) -> bool:
    """Whether these files of a folder hold rows of numbers, beside images or under labels/."""
    stems = {os.path.splitext(name)[0] for name in names if image_formats.is_image(name)}
    texts = [name for name in names if name.lower().endswith(".txt")]
    own = [n for n in texts if n[:-4] in stems or "labels" in n.lower().split("/")[:-1]]
    own = [name for name in own if not _NAMES_FILE.fullmatch(os.path.basename(name))]
    mirrored = stems | set(map(_mirrored, stems))
    own = [name for name in own if name[:-4] in mirrored] or own
    tried = own[:: len(own) // _LABELS_TRIED + 1]
    is_declared = any(name.lower() in ("data.yaml", "obj.data") for name in names)
    return bool(stems and own) and (
        is_declared or _are_rows([os.path.join(root, n) for n in tried])
    )


def has_folder_of_labels(picture: str) -> bool:
    return _mirrored(picture) != picture and storage.is_folder(os.path.dirname(_mirrored(picture)))


def lines(path: str) -> list[str]:
    return [line.strip() for line in storage.read_text(path).rstrip().splitlines()]


def _are_rows(paths: Sequence[str]) -> bool:
    texts = storage.overlapped(storage.start_of, paths)
    firsts = [line for text in texts for line in text.strip().splitlines()[:1]]
    return bool(firsts) and all(map(_ROW.fullmatch, firsts))


def _settings_file(folder: str) -> str | None:
    names = [n for n in storage.children(folder) if n.lower().endswith((".yaml", ".yml", ".data"))]
    found = [name for name in names if name.lower() == "data.yaml"] or [
        name for name in names if _SETTING.search(storage.start_of(storage.join(folder, name)))
    ]
    if len(found) > 1:
        raise ValueError(f"{folder}: it holds {' and '.join(found)}. Name the one to read.")
    return storage.join(folder, found[0]) if found else None


def _settings(path: str) -> dict[str, Any]:
    if storage.stat(path).stamp.size > _MAX_SETTINGS_BYTES:
        raise ValueError(f"{path}: it is larger than the limit of {_MAX_SETTINGS_BYTES:,} bytes.")
    if path.lower().endswith(".data"):
        pairs = (line.partition("=") for line in lines(path))
        return {key.strip(): value.strip() for key, _, value in pairs}
    try:
        settings = yaml.load(storage.read_text(path), _Loader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"{path}: not plain YAML: {' '.join(str(error).split())}") from None
    if not isinstance(settings, dict) or not {"names", "nc", *_SPLITS} & settings.keys():
        raise ValueError(f"{path}: not YOLO's settings, since it names neither splits nor classes.")
    return settings


def _mirrored(path: str) -> str:
    """With labels/ in place of its last images/."""
    parts = _FOLDER_OF_PICTURES.fullmatch(path)
    return (
        f"{parts[1]}{'Labels' if parts[2] == 'Images' else 'labels'}{parts[3]}" if parts else path
    )


def _tails(root: str, name: str) -> Iterator[str]:
    """Within the root, with fewer and fewer of its first folders. Never "images" alone."""
    parts = [part for part in name.split("/") if part not in ("", ".", "..")]
    last = len(parts) - (len(parts) > 1 and bool(_FOLDER_OF_PICTURES.fullmatch(parts[-1])))
    return (storage.resolved(root, "/".join(parts[start:])) for start in range(last))
