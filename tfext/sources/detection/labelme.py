"""LabelMe's shapes: a JSON file for each image, which may hold the image too."""

import functools
import json
import os
import re
from collections.abc import Collection, Mapping, Sequence
from typing import TypedDict

import numpy as np
import tensorflow as tf

from tfext import storage
from tfext.common import arguments
from tfext.engine.checks import Checks
from tfext.engine.fields import Example
from tfext.sources import splits
from tfext.sources.detection import object_table, outlines, sidecars
from tfext.sources.detection.annotated import Annotated
from tfext.sources.detection.sidecars import NamedObject, Sidecar, Sidecars
from tfext.sources.reading import unfinished

# A column of the offset and length of each image within its JSON file, or zeros if it is not there.
_IMAGE_SPAN_KEY = unfinished("embedded image")
_SHAPES_WITH_AREA = ("polygon", "rectangle", "circle", "oriented_rectangle", "rotation")
_MAX_COORDINATE = 2**24  # float32 holds every whole number up to here.

# A circle becomes a regular polygon. Its corners are complex numbers here, and then (x, y).
_CIRCLE_CORNERS = 64
_ROOTS_OF_UNITY = np.exp(2j * np.pi * np.arange(_CIRCLE_CORNERS) / _CIRCLE_CORNERS)
_UNIT_CIRCLE = np.column_stack([_ROOTS_OF_UNITY.real, _ROOTS_OF_UNITY.imag])


class _LabelMeShape(TypedDict):
    """One parsed shape. Shapes are cached as they are, so that the cache serves any `ignore`."""

    name: str
    where: str  # Such as "shape 3", for errors.
    kind: str
    group: object  # Its group_id: None, or whatever the file has.
    polygon: list[float] | None  # None if the shape encloses nothing, like a point or a line.


class LabelMe(Annotated):
    """A source of images that were annotated with LabelMe, which writes a JSON file for each.

        shapes = tfext.LabelMe("annotated/train", masks=True)

    Each example has the fields that `Coco` gives for boxes and masks. Every rectangle, polygon and
    circle is an object, except that shapes with the same label and `group_id` are one object
    together. An object labelled `__ignore__` is a crowd. An image that is embedded in its JSON file
    is read from there.

    Args:
      folder: The folder that holds the JSON files, at any depth.
      masks: Whether to draw each object's mask. That needs pycocotools, and Python in the graph.
      class_names: The classes, in the order of their labels. By default they are those of a file
        such as labels.txt, as for `Voc`, or else those in use in all splits, sorted.
      unpaired: What to do with a JSON file without its image, or the reverse: "error" or "drop".
        "keep" gives such an image no objects.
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
        root = storage.resolved(arguments.path("folder", folder), ".")
        storage.require_folder(root)
        splits.require_one(root, splits.find_split_folders(storage.subfolders(root)))
        ignored_kinds = [ignore] if isinstance(ignore, str) else list(ignore)
        read_folder = functools.partial(_read_folder, ignored_kinds=ignored_kinds)

        index = sidecars.ImageIndex(root)
        annotations = read_folder(root)
        if not annotations:
            raise ValueError(f"{root}: there is no JSON file of LabelMe's in it.")
        matches = _match_images(root, annotations, index)
        json_by_image = sidecars.pair(matches, index.paths(), unpaired, os.path.basename(root))
        self.class_names = sidecars.find_class_names(class_names, root, read_folder)
        table = sidecars.build_table(
            root, json_by_image, annotations, self.class_names, arguments.boolean("masks", masks)
        )

        paths_to_read = []
        image_spans = np.zeros([len(json_by_image), 2], np.int64)
        for row, (image_path, json_path) in enumerate(json_by_image.items()):
            if json_path and _embeds_image(annotations[json_path]):
                paths_to_read.append(json_path)
                image_spans[row] = annotations[json_path].image_span
            else:
                paths_to_read.append(image_path)
        columns = {_IMAGE_SPAN_KEY: tf.constant(image_spans)} if image_spans.any() else {}
        super().__init__(root, root, table, files={"image": paths_to_read}, columns=columns)

    def example(self, row: Example, context: Checks) -> Example:
        if _IMAGE_SPAN_KEY in row:
            row = dict(row)
            row["image"] = _extract_image(row["image"], row.pop(_IMAGE_SPAN_KEY), context)
        return super().example(row, context)


def has_annotations(root: str, names: Sequence[str]) -> bool:
    """Returns whether these files below `root` include JSON files in LabelMe's format."""
    return sidecars.first_files_contain(r'"shapes"\s*:\s*\[', root, names, ".json")


def _read_folder(folder: str, ignored_kinds: Collection[str]) -> Sidecars:
    """Reads the JSON files below a folder, and leaves out those that are not LabelMe's."""
    paths = list(sidecars.files_by_stem(folder, ".json").values())
    annotations = {}
    for path, parsed in sidecars.read_all(paths, _parse_json).items():
        if parsed.size:
            objects = _group_shapes(path, parsed.objects, ignored_kinds)
            annotations[path] = Sidecar(parsed.image_name, parsed.size, objects, parsed.image_span)
    return annotations


def _match_images(
    root: str, annotations: Sidecars, index: sidecars.ImageIndex
) -> list[tuple[str, str | None]]:
    """Returns each JSON file with its image. An image that is only embedded goes by that file."""
    matches = []
    for stem, path in sidecars.files_by_stem(root, ".json").items():
        if path not in annotations:
            continue
        image = index.find_by_name(stem, annotations[path].image_name) or index.find_by_stem(stem)
        if not image and _embeds_image(annotations[path]):
            image = path
        matches.append((path, image))
    return matches


def _embeds_image(sidecar: Sidecar[NamedObject]) -> bool:
    _, length = sidecar.image_span
    return length > 0


def _extract_image(content: tf.Tensor, span: tf.Tensor, context: Checks) -> tf.Tensor:
    """Returns the image that is embedded at `span`, or `content` itself if the span is empty."""
    offset, length = tf.unstack(span)

    def decode_base64() -> tf.Tensor:
        text = tf.strings.substr(content, offset, length)
        text = tf.strings.regex_replace(text, r"\\[nr]|\\", "")  # JSON's escapes: \n, \r and \/.
        # TensorFlow decodes only the URL-safe alphabet.
        text = tf.strings.regex_replace(text, r"\+", "-")
        text = tf.strings.regex_replace(text, "/", "_")
        return tf.io.decode_base64(text)

    return context.attempt(
        lambda: tf.cond(length > 0, decode_base64, lambda: content), "its imageData is damaged."
    )


def _parse_json(path: str) -> Sidecar[_LabelMeShape]:
    """Parses one file. For another program's JSON file, the result has an empty `size`."""
    content = storage.read(path)
    text = storage.as_text(content, path)
    try:
        document = json.loads(text)
        if not isinstance(document, dict) or "shapes" not in document:
            return Sidecar(image_name="", size=(), objects=[])
        size = [int(np.int32(document.get(side) or 0)) for side in ("imageHeight", "imageWidth")]
        shapes = [
            _parse_shape(shape, f"shape {number}")
            for number, shape in enumerate(document["shapes"], start=1)
        ]
        image_span = _find_image_data(content) if document.get("imageData") else (0, 0)
        return Sidecar(str(document.get("imagePath") or ""), size, shapes, image_span)
    except object_table.MALFORMED_ERRORS as error:
        raise ValueError(f"{path}: not valid LabelMe JSON: {error}.") from None


def _find_image_data(content: bytes) -> tuple[int, int]:
    """Returns the offset and length of the image's base64 text, so that no graph parses JSON."""
    match = re.search(rb'"imageData"\s*:\s*"([^"]*)"', content)
    if not match:
        raise ValueError("a file with imageData must be UTF-8")
    start, end = match.span(1)
    return start, end - start


def _parse_shape(shape: Mapping[str, object], where: str) -> _LabelMeShape:
    kind = str(shape.get("shape_type") or "polygon")
    label = shape.get("label")
    points = np.array(shape.get("points"), np.float64)
    has_valid_points = points.shape[1:] == (2,) and (abs(points) < _MAX_COORDINATE).all()
    if not (isinstance(label, str) and label and has_valid_points):
        raise ValueError(f"{where} needs a label, and points that are pairs of numbers")

    if kind == "rectangle" and len(points) == 2:
        (x0, y0), (x1, y1) = points
        points = np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)])
    elif kind == "circle" and len(points) == 2:
        center, point_on_edge = points
        points = center + _UNIT_CIRCLE * np.linalg.norm(point_on_edge - center)
    return {
        "name": label,
        "where": where,
        "kind": kind,
        "group": shape.get("group_id"),
        "polygon": points.ravel().tolist() if kind in _SHAPES_WITH_AREA else None,
    }


def _group_shapes(
    path: str, shapes: Sequence[_LabelMeShape], ignored_kinds: Collection[str]
) -> list[NamedObject]:
    """Returns an object for each group of shapes, and for each shape that is in no group."""
    first_shapes: dict[str | tuple[str, str], _LabelMeShape] = {}
    polygons: dict[str | tuple[str, str], list[list[float]]] = {}
    for shape in shapes:
        if shape["kind"] in ignored_kinds:
            continue
        if not shape["polygon"]:
            raise ValueError(
                f"{path}, {shape['where']}: a {shape['kind']} is no outline of an object. "
                f"ignore={shape['kind']!r} leaves such shapes out."
            )
        key = shape["where"] if shape["group"] is None else (shape["name"], repr(shape["group"]))
        first_shapes.setdefault(key, shape)
        polygons.setdefault(key, []).append(shape["polygon"])
    return [
        {
            "name": shape["name"],
            "where": shape["where"],
            "bbox": outlines.bounding_box(polygons[key]),
            "segmentation": outlines.pack(polygons[key]),
        }
        for key, shape in first_shapes.items()
    ]
