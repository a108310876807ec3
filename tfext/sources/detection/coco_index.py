"""Reads a COCO annotation file as an object table, which is kept in the user's cache folder.

Besides the columns that `object_table` describes, the table has:

    categories    one string: the file's categories, as JSON
    text          each object's caption, if the file has captions
    panoptic      the file name of each image's panoptic map, if the file has such maps
    segment_id    each object's id in that map
"""

import json
from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

import numpy as np

from tfext import storage
from tfext.common import cache
from tfext.common.cache import Arrays
from tfext.sources.detection import object_table, outlines
from tfext.sources.detection.object_table import (
    MALFORMED_ERRORS,
    CocoObject,
    ImageId,
    int_if_whole,
    pack_strings,
)


class CocoCategory(TypedDict):
    """An entry of the file's "categories"."""

    id: int
    name: NotRequired[str]
    isthing: NotRequired[int]
    keypoints: NotRequired[list[str]]


class _CocoImage(TypedDict, total=False):
    id: ImageId
    file_name: str
    coco_url: str
    height: int | float | str
    width: int | float | str


class _CocoAnnotation(CocoObject, total=False):
    """An object, or in a panoptic file an image's map with its objects."""

    file_name: str
    coco_url: str
    segments_info: list[CocoObject]


class _CocoFile(TypedDict):
    images: list[_CocoImage]
    annotations: NotRequired[list[_CocoAnnotation]]
    categories: NotRequired[list[CocoCategory]]


def load(path: str, masks: bool) -> Arrays:
    """Returns the file's table, with outlines if `masks`. It is parsed again only if it changes."""

    def parse() -> Arrays:
        text = storage.read_text(path)
        try:
            coco = json.loads(text, object_hook=lambda entry: _pack_outline(entry, masks))
            return _build_table(coco, masks)
        except KeyError as error:
            raise ValueError(f"{path}: not COCO annotations, since it lacks a {error}.") from None
        except json.JSONDecodeError as error:
            raise ValueError(f"{path}: not valid JSON: {error}.") from None
        except MALFORMED_ERRORS as error:
            raise ValueError(f"{path}: not valid annotations: {error}.") from None

    # The number is the table's version. Raise it when a cached table would no longer be right.
    cache_kind = "coco 3 masks" if masks else "coco 3"
    return cache.arrays(cache_kind, path, storage.stat(path), parse)


def categories_in(table: Arrays) -> list[CocoCategory]:
    """Returns the categories of a table that `load` gave."""
    (text,) = object_table.unpack_strings(table, "categories")
    return json.loads(text)


def _pack_outline(entry: dict[str, Any], masks: bool) -> dict[str, Any]:
    """Packs or drops a JSON object's segmentation, after taking a missing box from it.

    It runs while the file is parsed, because as lists of floats the polygons of train2017 would
    take gigabytes.
    """
    outline = entry.get("segmentation")
    if not outline:
        if "attributes" in entry:
            _apply_rotation(entry)
        return entry
    try:
        is_bare_polygon = isinstance(outline, list) and not isinstance(outline[0], list)
        if is_bare_polygon:
            outline = [outline]
        if not any(entry.get("bbox") or ()):
            entry["bbox"] = outlines.bounding_box(outline)
        entry["segmentation"] = outlines.pack(outline) if masks else None
    except (KeyError, *MALFORMED_ERRORS) as error:
        raise object_table.annotation_error(entry, error) from None
    return entry


def _apply_rotation(entry: dict[str, Any]) -> None:
    """Replaces a box that CVAT rotated, and stored as it was before, by the one around it."""
    attributes = entry["attributes"]
    degrees = attributes.get("rotation") if isinstance(attributes, dict) else None
    if isinstance(degrees, int | float) and entry.get("bbox"):
        try:
            entry["bbox"] = outlines.rotated_hull(entry["bbox"], degrees)
        except MALFORMED_ERRORS as error:
            raise object_table.annotation_error(entry, error) from None


def _build_table(coco: _CocoFile, masks: bool) -> Arrays:
    images = coco["images"]
    annotations = coco.get("annotations") or []
    categories = coco.get("categories") or []
    for category in categories:
        category["id"] = object_table.parse_label(category["id"])
    annotations_by_image = _group_by_image(images, annotations)

    table = pack_strings("categories", [json.dumps(categories)])
    objects_by_image: Sequence[Sequence[CocoObject]] = annotations_by_image
    is_panoptic = any("segments_info" in annotation for annotation in annotations)
    if is_panoptic:
        map_names = [_file_name(group[0]) if group else "" for group in annotations_by_image]
        table |= pack_strings("panoptic", map_names)
        objects_by_image = [
            [segment for annotation in group for segment in annotation["segments_info"]]
            for group in annotations_by_image
        ]
    objects = [annotation for group in objects_by_image for annotation in group]
    if is_panoptic:
        table["segment_id"] = np.array([segment["id"] for segment in objects], np.int32)

    names = [_file_name(image) for image in images]
    sizes = [
        (int_if_whole(image.get("height") or 0), int_if_whole(image.get("width") or 0))
        for image in images
    ]
    table |= object_table.image_columns(names, sizes, objects_by_image)
    table["image_id"] = _image_ids(images)

    has_captions = any("caption" in annotation for annotation in objects)
    if has_captions:
        table |= pack_strings("text", [annotation.get("caption") or "" for annotation in objects])
    has_coordinates = any(
        "bbox" in annotation or "keypoints" in annotation for annotation in objects
    )
    # A test split has categories and no objects. It gets empty boxes, to match the other splits.
    is_only_images = not objects and not categories
    if has_coordinates or not (has_captions or is_only_images):
        keypoint_names = {
            category["id"]: category.get("keypoints") or () for category in categories
        }
        table |= object_table.object_columns(objects, keypoint_names, masks and not is_panoptic)
    return table


def _group_by_image(
    images: Sequence[_CocoImage], annotations: Sequence[_CocoAnnotation]
) -> list[list[_CocoAnnotation]]:
    """Returns the annotations of each image, in the order of the images."""
    groups: dict[ImageId, list[_CocoAnnotation]] = {image["id"]: [] for image in images}
    if len(groups) < len(images):
        raise ValueError("two images have one id")
    # An id may be 1 in one place and "1" in another. The exact spelling is preferred.
    group_by_id = {int_if_whole(image_id): group for image_id, group in groups.items()} | groups
    for annotation in annotations:
        image_id = annotation["image_id"]
        group = group_by_id.get(image_id)
        if group is None:
            group = group_by_id.get(int_if_whole(image_id))
        if group is None:
            raise ValueError(f"an annotation is of the image {image_id}, which is not listed")
        group.append(annotation)
    return list(groups.values())


def _image_ids(images: Sequence[_CocoImage]) -> np.ndarray:
    """Returns the ids as int64 if all are whole numbers, and otherwise as strings."""
    ids = [image["id"] for image in images]
    # A string stays one, so that "007" keeps its zeros.
    ids = [int_if_whole(image_id) if type(image_id) is float else image_id for image_id in ids]
    are_ints = all(type(image_id) is int for image_id in ids)
    return np.array(ids, np.int64 if are_ints else "S")


def _file_name(entry: _CocoImage | _CocoAnnotation) -> str:
    if "file_name" not in entry and "coco_url" in entry:
        # LVIS has only a URL, which ends in the folder and the name.
        return "/".join(entry["coco_url"].split("/")[-2:])
    return entry["file_name"].replace("\\", "/")
