"""A plain folder of pictures, with classes as subfolders and captions as .txt files."""

import os
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfext import storage
from tfext.common import arguments
from tfext.engine.fields import Example
from tfext.sources.listed import Listed, strings
from tfext.sources.reading import Reading
from tfext.sources.table import arrow
from tfext.sources.texts import as_texts

_READABLE = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".avif", ".gif", ".bmp"),
    *(
        ".dib",
        ".tif",
        ".tiff",
        ".ppm",
        ".pgm",
        ".pbm",
        ".pnm",
        ".jp2",
        ".j2k",
        ".tga",
        ".pcx",
        ".qoi",
    ),
)
_UNREADABLE = (
    ".heic",
    ".heif",
    ".jxl",
    ".exr",
    ".hdr",
    ".dng",
    ".cr2",
    ".nef",
    ".arw",
    ".dcm",
    ".psd",
)
SPLITS = {"train", "training", "val", "valid", "validation", "dev", "eval", "test", "testing"}
_NO_CLASSES = SPLITS | {"jpegimages", "segmentationclass", "images", "masks", "annotations"}


def is_picture(name: str) -> bool:
    return name.lower().endswith(_READABLE)


class Folder(Listed):
    """Pictures as a source for `tfext.load`, in sorted order.

    Each gives `image` and `file_name`; `label` if they are in class subfolders; and `text` if
    any has a .txt of the same name beside it.

    Args:
      path: The folder.
      class_names: In the order of their labels. By default the subfolders that hold pictures or
        are empty, sorted.
      metadata: A table, as `Table` takes it, whose columns are joined by `file_name`.
    """

    never_throws = True

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        class_names: Sequence[str] | None = None,
        metadata: Any = None,
    ) -> None:
        self._root, self._is_pinned = arguments.path("path", path), class_names is not None
        storage.require_folder(self._root)
        every = [p.removeprefix(os.path.join(self._root, "")) for p in storage.walk(self._root)]
        names = list(filter(is_picture, every))
        if not names:
            raise ValueError(f"{self._root}: there is no picture (such as .jpg or .png) in it.")
        unreadable = [name for name in every if name.lower().endswith(_UNREADABLE)]
        self._warn(unreadable, "cannot be decoded and are left out")

        columns = {} if metadata is None else self._joined(metadata, names)
        files = {"image": strings(names)}
        self.class_names = _classes(self._root, every) if class_names is None else list(class_names)
        is_flat = metadata is not None and any(os.sep not in name for name in names)
        if self.class_names and "label" not in columns and not is_flat:
            columns["label"] = self._labels(names)
        elif class_names is None:
            self.class_names = []

        texts = {name[:-4]: name for name in every if name.lower().endswith(".txt")}
        captions = [texts.get(os.path.splitext(name)[0], "") for name in names]
        self._has_captions = any(captions) and "text" not in columns
        if self._has_captions:
            files["text"] = strings(captions)
            uncaptioned = [name for name, caption in zip(names, captions) if not caption]
            self._warn(uncaptioned, "have no .txt, so their text is empty")
        super().__init__(columns | {"file_name": files["image"]}, files, self._root)
        for problem in (problems := list(self._disagreements())):
            warnings.warn(problem, stacklevel=2)
        for name in (n for n in every if metadata is None and n.lower().startswith("metadata.")):
            path = os.path.join(self._root, name)
            problems += [f"{path}: it is not used. Join it with Folder(metadata=) or --metadata."]
        self.facts = self.facts.replace(problems=problems)

    def __repr__(self) -> str:
        return f"<tfext.Folder {self._root}>"

    def read(self, records: tf.Tensor, context: Reading) -> Example:
        rows = super().read(records, context)
        if self._has_captions:
            rows["text"] = as_texts(rows["text"], self.paths("text", records), context)
        return rows

    def _labels(self, names: list[str]) -> tf.Tensor:
        labels = {
            arguments.text("each of class_names", n): i for i, n in enumerate(self.class_names)
        }
        for name in (name for name in names if name.split(os.sep)[0] not in labels):
            if os.sep in name:
                raise ValueError(f"{self._root}: the folder of {name} is not in class_names.")
            raise ValueError(
                f"{self._root}: {name} lies beside the class subfolders, so it has no label. "
                "Move it into one, or away."
            )
        if (
            not self._is_pinned
            and sum(name.lower() in _NO_CLASSES for name in labels) > len(labels) / 2
        ):
            warnings.warn(
                f"{self._root}: its subfolders {', '.join(labels)} are taken as classes. For one "
                "split, name its own folder; for pictures with masks, use tfext.MaskFolder.",
                stacklevel=3,
            )
        return tf.constant([labels[name.split(os.sep)[0]] for name in names], tf.int64)

    def _joined(self, metadata: Any, names: list[str]) -> dict[str, Any]:
        table = arrow.read(metadata, path_columns=["file_name"])
        listed = table.columns.pop("file_name").numpy().tolist()
        places = {os.path.normpath(os.fsdecode(name)): row for row, name in enumerate(listed)}
        if len(places) < len(listed):
            twice = next(
                n for row, n in enumerate(listed) if places[os.path.normpath(os.fsdecode(n))] != row
            )
            raise ValueError(f"{table.name}: {os.fsdecode(twice)} has two rows.")
        for name in (name for name in names if name not in places):
            raise ValueError(f"{table.name}: it has no row for {name}.")
        self._warn(sorted(places.keys() - set(names)), f"are in {table.name} but missing")
        order = np.array([places[name] for name in names], np.int64)
        return {key: tf.gather(column, order) for key, column in table.columns.items()}

    def _disagreements(self) -> Iterator[str]:
        """With the classes of the splits beside it, if it is one."""
        parent, own = os.path.split(self._root.rstrip("/"))
        if self._is_pinned or not self.class_names or own.lower() not in SPLITS:
            return
        for split in (name for name in storage.children(parent or ".") if name.lower() in SPLITS):
            other = os.path.join(parent, split)
            theirs, ours = (
                _subfolders(other) if storage.is_folder(other) else set(),
                _subfolders(self._root),
            )
            if theirs & ours and (lacking := sorted(theirs - ours)):
                yield (
                    f"{self._root}: it lacks the class {lacking[0]}, which {other} has, so their "
                    "labels may differ. Give both the same class_names=."
                )

    def _warn(self, names: list[str], problem: str) -> None:
        if names:
            warnings.warn(
                f"{self._root}: {len(names)} pictures, such as {names[0]}, {problem}.", stacklevel=3
            )


def _subfolders(root: str) -> set[str]:
    return set(storage.subfolders(root))


def _classes(root: str, files: list[str]) -> list[str]:
    """An empty subfolder keeps its label, as in Keras. One with other files alone is no class."""
    inner = [name for name in files if os.sep in name]
    pictured = {n.split(os.sep)[0] for n in inner if n.lower().endswith(_READABLE + _UNREADABLE)}
    empty = _subfolders(root) - {name.split(os.sep)[0] for name in inner}
    return sorted(pictured | empty) if any(map(is_picture, inner)) else []
