"""A plain folder of images, with classes as subfolders and captions as .txt files."""

import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfext import storage
from tfext.common import arguments
from tfext.engine.fields import Example
from tfext.sources import classes, image_formats, splits
from tfext.sources.detection import yolo_tree
from tfext.sources.listed import Listed, strings
from tfext.sources.reading import ReadContext
from tfext.sources.table import arrow
from tfext.sources.texts import as_texts
from tfext.sources.unpaired import allow

_METADATA = re.compile(r"(?i)(.*/)?metadata\.(csv|tsv|jsonl|parquet)")


class Folder(Listed):
    """Images as a source for `tfext.load`, in sorted order.

    Each gives `image` and `file_name`; `label` if they are in class subfolders; and `text` if
    they have a .txt of the same name beside them.

    Args:
      path: The folder.
      class_names: In the order of their labels. By default the subfolders that hold images or
        are empty, sorted; beside other splits, the training split's and then the others'.
      metadata: A table, as `Table` takes it, whose columns are joined by `file_name`. By default
        the folder's own metadata.csv, .tsv, .jsonl or .parquet; False for none.
      unpaired: For an image without its caption or row, or a row without its image: "error" or
        "drop". "keep" gives an empty caption.
      ignore: The endings of files to leave out, such as ".heic" or ".txt".
    """

    never_throws = True

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        class_names: Sequence[str] | None = None,
        metadata: Any = None,
        unpaired: str = "error",
        ignore: str | Sequence[str] = (),
    ) -> None:
        self._root = arguments.path("path", path)
        storage.require_folder(self._root)
        endings = [ignore] if isinstance(ignore, str) else ignore
        ignored = tuple(arguments.text("each of ignore", each).lower() for each in endings)
        every = [name for name in storage.below(self._root) if not name.lower().endswith(ignored)]
        names = self._pictures(every)
        if class_names is None and metadata in (None, False):
            advice = " If they are classes, give class_names=."
            splits.require_one(
                self._root, splits.of_folders(storage.subfolders(self._root)), advice
            )

        table = self._table(every, metadata)
        rows = self._rows(table) if table else {}
        captions = {} if table and "text" in table.columns else self._captions(every, names)
        unlisted = (
            [f"{table.name}: it has no row for {n}." for n in names if n not in rows]
            if table
            else []
        )
        lost = sorted(rows.keys() - set(names))
        allow(
            unpaired, unlisted + [f"{self._path(n)}: it has a row, but is missing." for n in lost]
        )
        bare = [name for name in names if captions and name not in captions]
        allow(unpaired, [f"{self._path(name)}: it has no .txt." for name in bare], can_keep=True)
        left_out = set(bare if unpaired == "drop" else ())
        kept = [name for name in names if name not in left_out and (not table or name in rows)]

        order = np.array([rows[name] for name in kept if table], np.int64)
        columns = {k: tf.gather(v, order) for k, v in (table.columns if table else {}).items()}
        files = {"image": strings(kept)}
        self.class_names = list(class_names or (table.class_names if table else ()))
        if "label" not in columns and not (table and any(os.sep not in name for name in names)):
            self.class_names, labels = classes.by_subfolders(self._root, names, kept, class_names)
            columns |= labels
        self._has_captions = bool(captions)
        if captions:
            files["text"] = strings(captions.get(name, "") for name in kept)
        super().__init__(columns | {"file_name": files["image"]}, files, self._root)

    def __repr__(self) -> str:
        return f"<tfext.Folder {self._root}>"

    def read(self, records: tf.Tensor, context: ReadContext) -> Example:
        rows = super().read(records, context)
        if self._has_captions:
            rows["text"] = as_texts(rows["text"], self.paths("text", records), context)
        return rows

    def _path(self, name: str) -> str:
        return os.path.join(self._root, name)

    def _pictures(self, every: list[str]) -> list[str]:
        found = image_formats.among(self._root, every)
        names = [name for name in found if not image_formats.is_unreadable(name)]
        stems = {_stem(name) for name in names} if len(names) < len(found) else set()
        # A camera may keep a raw file beside each JPEG.
        for name in (n for n in found if image_formats.is_unreadable(n) and _stem(n) not in stems):
            raise ValueError(
                f"{self._path(name)}: its format cannot be decoded. Convert it, or leave such "
                f"files out with ignore={os.path.splitext(name)[1]!r}."
            )
        if not names:
            raise ValueError(f"{self._root}: there is no image (such as .jpg or .png) in it.")
        return names

    def _captions(self, every: list[str], names: list[str]) -> dict[str, str]:
        texts = {name[:-4]: name for name in every if name.lower().endswith(".txt")}
        found = {n: text for n in names if (text := texts.get(_stem(n)) or texts.get(n))}
        if yolo_tree.has_labels(self._root, every):
            raise ValueError(
                f"{self._root}: its .txt files are YOLO's boxes, which tfext.Yolo reads. For the "
                "images alone, give tfext.Folder ignore='.txt'."
            )
        return found

    def _table(self, every: list[str], metadata: Any) -> arrow.Contents | None:
        found = list(filter(_METADATA.fullmatch, every)) if metadata is None else []
        advice = "Name the table to join with metadata=, or give metadata=False."
        if len(found) > 1 or any(os.sep in name for name in found):
            raise ValueError(f"{self._root}: it holds {', '.join(found[:3])}. {advice}")
        if not found:
            return None if metadata in (None, False) else arrow.read(metadata, ["file_name"])
        try:
            return arrow.read(self._path(found[0]), ["file_name"])
        except ValueError as error:
            raise ValueError(f"{error} To leave it aside, give metadata=False.") from None

    def _rows(self, table: arrow.Contents) -> dict[str, int]:
        rows: dict[str, int] = {}
        for row, name in enumerate(map(os.fsdecode, table.columns.pop("file_name").numpy())):
            if rows.setdefault(os.path.normpath(name), row) != row:
                raise ValueError(f"{table.name}: {name} has two rows.")
        return rows


def _stem(name: str) -> str:
    return os.path.splitext(name)[0]
