"""LabelMe's shapes: a JSON file for each image, which may hold the image too."""

import base64
import collections
import functools
import io
import json
import os
import re
from collections.abc import Collection, Mapping, Sequence
from typing import TypedDict

import numpy as np
import tensorflow as tf
from PIL import Image

from tfext import storage
from tfext.common import arguments
from tfext.engine.checks import Checks
from tfext.engine.fields import Example
from tfext.engine.objects import Keypoints
from tfext.sources import splits
from tfext.sources.detection import object_table, outlines, sidecars, skeletons
from tfext.sources.detection.annotated import Annotated
from tfext.sources.detection.sidecars import NamedObject, Sidecar, Sidecars
from tfext.sources.detection.skeletons import FlipPairs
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
    polygons: list[list[float]] | None  # None if the shape encloses nothing, like a line.
    point: list[float] | None  # The (x, y) of a point.


class _LabelMeObject(NamedObject):
    points: dict[str, list[float]]  # The (x, y) of each of its keypoints, by name.


_Annotations = Mapping[str, Sidecar[_LabelMeObject]]  # By path.


class LabelMe(Annotated):
    """Reads images that were annotated with LabelMe, which writes a JSON file for each image.

    Each example has the fields that `Coco` gives for boxes, masks and keypoints.

    Example:
      >>> import tfext
      >>> shapes = tfext.LabelMe("samples/labelme")
      >>> len(shapes), shapes.class_names
      (4, ['circle', 'square', 'triangle'])

    Args:
      folder: The folder with the JSON files, which may be in subfolders.
      masks: Whether to draw a mask for each object. It requires `pip install 'tfext[coco]'`, and
        calls Python for each example.
      class_names: The classes, in the order of their labels. The default is the same as for `Voc`.
      unpaired: What to do with an image that has no JSON file, and with a JSON file that has no
        image: "error", "drop" or "keep". The rules are the same as for `Voc`.
      ignore: The kinds of shape to leave out, such as "line" or "point".
      flip_pairs: The pairs of keypoint indices that a flip swaps. By default they are inferred from
        the keypoints' names.

    Attributes:
      keypoint_names: The name of each keypoint. These are the sorted labels of the points in all
        splits.

    **Shapes.** Each rectangle, polygon, circle and mask is an object. Shapes with the same label
    and `group_id` form one object, and a point with that `group_id` is one of its `keypoints`. An
    object with the label `__ignore__` is a crowd. Any other shape is an error unless you `ignore`
    its kind.

    **Embedded images.** If a JSON file contains its image, that copy is read, and not the image
    file that it names.
    """

    never_throws = True

    @storage.listing_once()
    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        masks: bool = False,
        class_names: Sequence[str] | None = None,
        unpaired: str = "error",
        ignore: str | Sequence[str] = (),
        flip_pairs: FlipPairs | None = None,
    ) -> None:
        root = storage.resolved(arguments.path("folder", folder), ".")
        storage.require_folder(root)
        splits.require_one(root, splits.find_split_folders(storage.subfolders(root)))
        ignored_kinds = [ignore] if isinstance(ignore, str) else list(ignore)
        read_folder = functools.cache(lambda folder: _read_folder(folder, ignored_kinds))

        annotations = read_folder(root)
        if not annotations:
            raise ValueError(f"{root}: there is no JSON file of LabelMe's in it.")
        json_by_image = _select_records(root, annotations, unpaired)
        split_folders = splits.sibling_folders(root) or [root]
        self.class_names = sidecars.find_class_names(class_names, split_folders, read_folder)
        self.keypoint_names: list[str] = []
        if _point_names(annotations):
            names_by_split = (_point_names(read_folder(folder)) for folder in split_folders)
            self.keypoint_names = sorted(_point_names(annotations).union(*names_by_split))
            _add_keypoints(annotations, self.keypoint_names)
        if flip_pairs is None:
            flip_pairs = skeletons.flip_pairs(self.keypoint_names)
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
        roles = {"keypoints": Keypoints(flip_pairs)} if self.keypoint_names else {}
        files = {"image": paths_to_read}
        super().__init__(root, root, table, roles=roles, files=files, columns=columns)

    def example(self, row: Example, context: Checks) -> Example:
        if _IMAGE_SPAN_KEY in row:
            row = dict(row)
            row["image"] = _extract_image(row["image"], row.pop(_IMAGE_SPAN_KEY), context)
        return super().example(row, context)


def has_annotations(root: str, names: Sequence[str]) -> bool:
    """Returns whether these files below `root` include JSON files in LabelMe's format."""
    return sidecars.first_files_contain(r'"shapes"\s*:\s*\[', root, names, ".json")


def _read_folder(folder: str, ignored_kinds: Collection[str]) -> _Annotations:
    """Reads the JSON files below a folder, and leaves out those that are not LabelMe's."""
    paths = list(sidecars.files_by_stem(folder, storage.walk(folder), ".json").values())
    annotations = {}
    for path, parsed in sidecars.read_all(paths, _parse_json).items():
        if parsed.size:
            objects = _group_shapes(path, parsed.objects, ignored_kinds)
            annotations[path] = Sidecar(parsed.image_name, parsed.size, objects, parsed.image_span)
    return annotations


def _select_records(root: str, annotations: Sidecars, unpaired: str) -> dict[str, str | None]:
    """Returns the JSON file of each image. An image that is only embedded goes by that file."""
    images = sidecars.images_below(root, storage.walk(root))
    json_by_stem = sidecars.files_by_stem(root, annotations, ".json")
    pairs = sidecars.match_images(root, images, json_by_stem, annotations, name_goes_first=True)
    embedded = {path: path for path in pairs.lone_files if _embeds_image(annotations[path])}
    image_by_json = pairs.partner_by_file | embedded
    if not images and not image_by_json:
        raise sidecars.no_images_error(root, pairs.lone_files[0])
    problems = [
        f"{path}: it matches no image." for path in annotations if path not in image_by_json
    ]
    return sidecars.select_records(
        image_by_json, images, problems, unpaired, os.path.basename(root)
    )


def _point_names(annotations: _Annotations) -> set[str]:
    objects = (annotation for sidecar in annotations.values() for annotation in sidecar.objects)
    return {name for annotation in objects for name in annotation["points"]}


def _add_keypoints(annotations: _Annotations, names: Sequence[str]) -> None:
    """Gives each object COCO's `keypoints`, with zeros for a point that it lacks."""
    for sidecar in annotations.values():
        for annotation in sidecar.objects:
            points = annotation["points"]
            keypoints: list[float] = []
            for name in names:
                keypoints += [*points[name], object_table.VISIBLE] if name in points else [0, 0, 0]
            annotation["keypoints"] = keypoints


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
    content = sidecars.read_content(path)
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

    polygons = [points.ravel().tolist()] if kind in _SHAPES_WITH_AREA else None
    if kind == "mask":
        left, top = points.min(axis=0).astype(int).tolist()
        polygons = outlines.polygons_of_mask(_decode_mask(shape.get("mask"), where), left, top)
    return {
        "name": label,
        "where": where,
        "kind": kind,
        "group": shape.get("group_id"),
        "polygons": polygons,
        "point": points[0].tolist() if kind == "point" else None,
    }


def _decode_mask(text: object, where: str) -> np.ndarray:
    """Returns the bools of a shape's mask, which is a PNG of just its box, in base64."""
    try:
        with Image.open(io.BytesIO(base64.b64decode(str(text))), formats=["PNG"]) as png:
            return np.asarray(png.convert("L")) > 0
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        raise ValueError(f"the mask of {where} is not a PNG in base64") from None


def _group_shapes(
    path: str, shapes: Sequence[_LabelMeShape], ignored_kinds: Collection[str]
) -> list[_LabelMeObject]:
    """Returns an object for each group of shapes, and for each shape that is in no group."""
    shapes = [shape for shape in shapes if shape["kind"] not in ignored_kinds]
    parts_by_key = collections.defaultdict(list)
    for shape in shapes:
        if shape["polygons"] is not None:
            is_alone = shape["group"] is None
            key = shape["where"] if is_alone else (shape["name"], repr(shape["group"]))
            parts_by_key[key].append(shape)

    objects = []
    objects_by_group = collections.defaultdict(list)
    for parts in parts_by_key.values():
        polygons = [polygon for part in parts for polygon in part["polygons"] or ()]
        annotation: _LabelMeObject = {
            "name": parts[0]["name"],
            "where": parts[0]["where"],
            "bbox": outlines.bounding_box(polygons),
            "segmentation": outlines.pack(polygons),
            "points": {},
        }
        objects.append(annotation)
        if parts[0]["group"] is not None:
            objects_by_group[repr(parts[0]["group"])].append(annotation)

    for shape in shapes:
        if shape["polygons"] is None:
            _attach_point(path, shape, objects_by_group[repr(shape["group"])])
    return objects


def _attach_point(path: str, shape: _LabelMeShape, owners: Sequence[_LabelMeObject]) -> None:
    """Makes a point a keypoint of the one object in its group. Raises for any other bare shape."""
    kind, name = shape["kind"], shape["name"]
    if shape["point"] is None:
        problem = f"a {kind} is no outline of an object"
    elif len(owners) != 1:
        problem = "a point is no outline of an object, and needs the group_id of exactly one"
    elif name in owners[0]["points"]:
        problem = f"its group has two points named {name!r}"
    else:
        owners[0]["points"][name] = shape["point"]
        return
    raise ValueError(
        f"{path}, {shape['where']}: {problem}. ignore={kind!r} leaves such shapes out."
    )
