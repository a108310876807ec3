"""LabelMe's shapes: a JSON file for each image, which may hold the image too."""

import json
import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfext import storage
from tfext.common import arguments
from tfext.engine.checks import Checks
from tfext.engine.fields import Example
from tfext.sources import splits
from tfext.sources.detection import object_table, outlines, sidecars
from tfext.sources.detection.annotated import Annotated
from tfext.sources.reading import unfinished

_SPAN = unfinished("embedded image")
_CIRCLE = np.exp(2j * np.pi * np.arange(64) / 64)[:, None].view(np.float64)


class LabelMe(Annotated):
    """Rectangles, polygons and circles, as `Coco`'s fields.

    Shapes of one label and `group_id` are one object. One that is labelled `__ignore__` is a crowd.

    Args:
      folder: It holds the JSON files, at any depth.
      masks: Whether to draw each object's mask. That takes pycocotools, and Python in the graph.
      class_names: In the order of their labels. By default those of the folder's labels.txt, or
        else those in it and in the splits beside it, sorted.
      unpaired: For a file without its image, or the reverse: "error" or "drop". "keep" gives such
        an image no objects.
      ignore: Kinds of shape to leave out, such as "point" or "line", which are otherwise an error.
    """

    never_throws = True

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        masks: bool = False,
        class_names: Sequence[str] | None = None,
        unpaired: str = "error",
        ignore: str | Sequence[str] = (),
    ) -> None:
        storage.require_folder(root := storage.resolved(arguments.path("folder", folder), "."))
        splits.require_one(root, splits.of_folders(storage.subfolders(root)))
        ignored = [ignore] if isinstance(ignore, str) else list(ignore)

        def notes_in(folder: str) -> dict[str, sidecars.Note]:
            read = sidecars.notes(list(sidecars.stems(folder, ".json").values()), _note)
            return {
                f: n._replace(objects=_grouped(f, n.objects, ignored))
                for f, n in read.items()
                if n.size
            }

        shelf, read, found = sidecars.ImageIndex(root), notes_in(root), []
        for stem, file in sidecars.stems(root, ".json").items():
            if note := read.get(file):
                picture = shelf.named(stem, note.picture) or shelf.of_stem(stem)
                found.append((file, picture or (file if note.span[1] else None)))
        if not found:
            raise ValueError(f"{root}: there is no JSON file of LabelMe's in it.")
        files = sidecars.paired(found, shelf.paths(), unpaired, os.path.basename(root))
        self.class_names = sidecars.class_names(
            class_names, splits.beside(root) or [root], notes_in
        )
        table = sidecars.table(
            root, files, read, self.class_names, arguments.boolean("masks", masks)
        )

        spans = np.array([read[file].span if file else (0, 0) for file in files.values()], np.int64)
        paths = [
            file if span[1] else picture for (picture, file), span in zip(files.items(), spans)
        ]
        super().__init__(root, root, table, files={"image": paths})
        if spans.any():
            self._columns[_SPAN] = tf.constant(spans)

    def example(self, row: Example, context: Checks) -> Example:
        if _SPAN in row:
            row = dict(row)
            data, (start, length) = row["image"], tf.unstack(row.pop(_SPAN))

            def embedded() -> tf.Tensor:
                text = tf.strings.substr(data, start, length)
                # TensorFlow knows only the alphabet for URLs.
                for old, new in {r"\\[nr]|\\": "", r"\+": "-", "/": "_"}.items():
                    text = tf.strings.regex_replace(text, old, new)
                return tf.io.decode_base64(text)

            row["image"] = context.attempt(
                lambda: tf.cond(length > 0, embedded, lambda: data), "its imageData is damaged."
            )
        return super().example(row, context)


def is_among(root: str, names: Sequence[str]) -> bool:
    return sidecars.starts_like(r'"shapes"\s*:\s*\[', root, names, ".json")


def _note(path: str) -> sidecars.Note:
    """Another program's JSON file has no size."""
    content = storage.read(path)
    text = storage.as_text(content, path)
    try:
        note = json.loads(text)
        if not isinstance(note, dict) or "shapes" not in note:
            return sidecars.Note("", (), [])
        size = [int(np.int32(note.get(side) or 0)) for side in ("imageHeight", "imageWidth")]
        shapes = [_shape(each, f"shape {n}") for n, each in enumerate(note["shapes"], start=1)]
        start, end = _span(content) if note.get("imageData") else (0, 0)
        return sidecars.Note(str(note.get("imagePath") or ""), size, shapes, (start, end - start))
    except object_table.MALFORMED as error:
        raise ValueError(f"{path}: not sound LabelMe JSON: {error}.") from None


def _span(content: bytes) -> tuple[int, int]:
    if not (found := re.search(rb'"imageData"\s*:\s*"([^"]*)"', content)):
        raise ValueError("a file with imageData must be UTF-8")
    return found.span(1)


def _shape(shape: Any, where: str) -> Any:
    """Without `polygon` if it encloses nothing."""
    kind, points = shape.get("shape_type") or "polygon", np.array(shape.get("points"), np.float64)
    if (
        not (isinstance(shape.get("label"), str) and shape["label"])
        or points.shape[1:] != (2,)
        or not (abs(points) < 2**24).all()
    ):
        raise ValueError(f"{where} needs a label, and points that are pairs of numbers")
    if kind == "rectangle" and len(points) == 2:
        points = np.column_stack([points[[0, 1, 1, 0], 0], points[[0, 0, 1, 1], 1]])
    if kind == "circle" and len(points) == 2:
        points = points[0] + _CIRCLE * np.linalg.norm(points[1] - points[0])
    encloses = kind in ("polygon", "rectangle", "circle", "oriented_rectangle", "rotation")
    made = {"name": shape["label"], "where": where, "kind": kind, "group": shape.get("group_id")}
    return made | {"polygon": points.ravel().tolist() if encloses else None}


def _grouped(file: str, shapes: list[Any], ignored: list[str]) -> list[Any]:
    groups: dict[Any, list[Any]] = {}
    for shape in (shape for shape in shapes if shape["kind"] not in ignored):
        if not shape["polygon"]:
            raise ValueError(
                f"{file}, {shape['where']}: a {shape['kind']} is no outline of an object. "
                f"ignore={shape['kind']!r} leaves such shapes out."
            )
        own = shape["where"] if shape["group"] is None else (shape["name"], repr(shape["group"]))
        groups.setdefault(own, []).append(shape)
    polygons = ([shape["polygon"] for shape in group] for group in groups.values())
    return [
        {
            "name": first["name"],
            "where": first["where"],
            "bbox": outlines.box_around(own),
            "segmentation": outlines.packed(own),
        }
        for (first, *_), own in zip(groups.values(), polygons)
    ]
