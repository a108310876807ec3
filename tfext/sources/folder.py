"""A plain folder of pictures, with classes as subfolders and captions as .txt files."""

import os
import warnings

import tensorflow as tf

from tfext.common import arguments, storage
from tfext.engine.checks import Checks
from tfext.engine.fields import Example
from tfext.sources.listed import Listed, strings

_READABLE = (".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".png", ".webp")
_UNREADABLE = (".avif", ".heic", ".heif", ".jxl", ".tif", ".tiff")


def is_picture(name: str) -> bool:
    return name.lower().endswith(_READABLE)


class Folder(Listed):
    """Pictures as a source for `tfext.load`, in sorted order.

    Each gives `image` and `file_name`; `label` if they are in class subfolders; and `text` if
    any has a .txt of the same name beside it.

    Attributes:
      class_names: The subfolders that hold pictures, in the order of their labels.
    """

    never_throws = True

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._root = arguments.path("path", path)
        if not storage.is_folder(self._root):
            raise ValueError(f"{self._root}: there is no such folder.")
        prefix = os.path.join(self._root, "")
        every = [path.removeprefix(prefix) for path in storage.walk(self._root)]
        names = list(filter(is_picture, every))
        if not names:
            raise ValueError(f"{self._root}: there is no picture ({', '.join(_READABLE)}) in it.")
        self._warn(
            [name for name in every if name.lower().endswith(_UNREADABLE)],
            "cannot be decoded and are left out",
        )
        columns, files = {"file_name": strings(names)}, {"image": [prefix + n for n in names]}

        self.class_names = sorted({name.split(os.sep)[0] for name in names if os.sep in name})
        if self.class_names:
            for loose in (name for name in names if os.sep not in name):
                raise ValueError(
                    f"{self._root}: {loose} lies beside the class subfolders, so it has no label. "
                    "Move it into one, or away."
                )
            labels = {name: label for label, name in enumerate(self.class_names)}
            columns["label"] = tf.constant([labels[n.split(os.sep)[0]] for n in names], tf.int64)

        texts = {name[:-4]: prefix + name for name in every if name.lower().endswith(".txt")}
        captions = [texts.get(os.path.splitext(name)[0], "") for name in names]
        if any(captions):
            files["text"] = captions
            uncaptioned = [name for name, caption in zip(names, captions) if not caption]
            self._warn(uncaptioned, "have no .txt, so their text is empty")
        super().__init__(columns, files)
        self.picture_specs = {}

    def __repr__(self) -> str:
        return f"<tfext.Folder {self._root}>"

    def read(self, records: tf.Tensor, context: Checks) -> Example:
        rows = super().read(records, context)
        return rows | {"text": _as_text(rows["text"])} if "text" in rows else rows

    def _warn(self, names: list[str], problem: str) -> None:
        if names:
            warnings.warn(
                f"{self._root}: {len(names)} pictures, such as {names[0]}, {problem}.", stacklevel=3
            )


def _as_text(contents: tf.Tensor) -> tf.Tensor:
    """UTF-8 without a byte order mark, Windows line ends or the space around it."""
    marks, texts = tf.strings.substr(contents, 0, 2), contents
    for mark, encoding in {b"\xff\xfe": "UTF-16LE", b"\xfe\xff": "UTF-16BE"}.items():
        texts = tf.where(
            marks == mark, tf.strings.unicode_transcode(contents, encoding, "UTF-8"), texts
        )
    return tf.strings.strip(tf.strings.regex_replace(texts, r"^\x{FEFF}|\r(\n)", r"\1"))
