"""A plain folder of pictures, with classes as subfolders and captions as .txt files."""

import os
import warnings

import tensorflow as tf

from tfext import _arguments, _files
from tfext.data.source import Source
from tfext.ops.base import Example

_READABLE = (".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".png", ".webp")
_UNREADABLE = (".avif", ".heic", ".heif", ".jxl", ".tif", ".tiff")


def is_picture(name: str) -> bool:
    return name.lower().endswith(_READABLE)


class Folder:
    """Pictures as a source for `tfext.load`, in sorted order.

    Each gives `image` and `file_name`; `label` if they are in class subfolders; and `text` if
    any has a .txt of the same name beside it.

    Attributes:
      class_names: The subfolders that hold pictures, in the order of their labels.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._root = _arguments.path("path", path)
        if not _files.is_folder(self._root):
            raise ValueError(f"{self._root}: there is no such folder.")
        prefix = len(os.path.join(self._root, ""))
        names = [path[prefix:] for path in _files.walk(self._root)]
        self._names = list(filter(is_picture, names))
        if not self._names:
            raise ValueError(f"{self._root}: there is no picture ({', '.join(_READABLE)}) in it.")
        self._warn(
            [name for name in names if name.lower().endswith(_UNREADABLE)],
            "cannot be decoded and are left out",
        )

        self.class_names = sorted({name.split(os.sep)[0] for name in self._names if os.sep in name})
        loose = [name for name in self._names if os.sep not in name]
        if self.class_names and loose:
            raise ValueError(
                f"{self._root}: {loose[0]} lies beside the class subfolders, so it has no label. "
                "Move it into one, or away."
            )
        captions = {name[:-4]: name for name in names if name.lower().endswith(".txt")}
        self._captions = [captions.get(os.path.splitext(name)[0], "") for name in self._names]
        if any(self._captions):
            uncaptioned = [
                name for name, caption in zip(self._names, self._captions) if not caption
            ]
            self._warn(uncaptioned, "have no .txt, so their text is empty")

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"<tfext.Folder {self._root}>"

    def _warn(self, names: list[str], problem: str) -> None:
        if names:
            warnings.warn(
                f"{self._root}: {len(names)} pictures, such as {names[0]}, {problem}.", stacklevel=3
            )

    def _open(self) -> Source:
        return _FolderSource(self)


class _FolderSource(Source):
    def __init__(self, folder: Folder) -> None:
        self.pictures, self.class_names = {}, folder.class_names
        self._length, self._prefix = len(folder), os.fsencode(os.path.join(folder._root, ""))
        self._names = tf.constant(list(map(os.fsencode, folder._names)))
        self._captions = self._labels = None
        if any(folder._captions):
            self._captions = tf.constant(list(map(os.fsencode, folder._captions)))
        if folder.class_names:
            labels = {name: label for label, name in enumerate(folder.class_names)}
            self._labels = tf.constant(
                [labels[n.split(os.sep)[0]] for n in folder._names], tf.int64
            )

    def __len__(self) -> int:
        return self._length

    def name(self, record: tf.Tensor) -> tf.Tensor:
        return self._prefix + self._names[record]

    def parse(self, fetched: tf.Tensor) -> Example:
        example = {"image": tf.io.read_file(self.name(fetched)), "file_name": self._names[fetched]}
        if self._labels is not None:
            example["label"] = self._labels[fetched]
        if self._captions is not None:
            name = self._captions[fetched]
            example["text"] = tf.cond(
                name == "", lambda: name, lambda: _read_text(self._prefix + name)
            )
        return example


def _read_text(path: tf.Tensor) -> tf.Tensor:
    """UTF-8 without a byte order mark, Windows line ends or the space around it."""
    text = tf.io.read_file(path)
    text = tf.cond(
        tf.reduce_any(tf.strings.substr(text, 0, 2) == [b"\xff\xfe", b"\xfe\xff"]),
        lambda: tf.strings.unicode_transcode(text, "UTF-16", "UTF-8"),
        lambda: text,
    )
    return tf.strings.strip(tf.strings.regex_replace(text, r"^\x{FEFF}|\r(\n)", r"\1"))
