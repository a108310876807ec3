"""The object table: a dataset's images and objects as a dict of flat NumPy arrays.

Flat arrays are small in memory, and can be cached as one .npz file. The keys are:

    For each image
      file_name         a string: its path within the folder of images
      image_id          an int64, or a string where a COCO file has such ids
      size              the (height, width) that its annotations state, or zeros
      objects/bounds    the objects of image i are those from bounds[i] up to bounds[i + 1]

    For each object, if the format has boxes
      boxes             x, y, width, height
      labels, is_crowd, area
      keypoints         Kx3 of (x, y, visibility), if any object has keypoints
      masks             a string: its packed outline, if masks were asked for
      extra/<name>      any other number that objects have, such as a track id

A column of strings is stored as their bytes end to end, with their offsets in "<name>/bounds".
`coco_index` adds a few more columns.
"""

import itertools
import math
import os
from collections.abc import Mapping, Sequence
from typing import TypedDict

import numpy as np

from tfext.common.cache import Arrays
from tfext.sources.classes import MAX_CLASSES
from tfext.sources.detection import outlines

EXTRA_PREFIX = "extra/"
NO_LABEL = -1  # The label of a caption that has no category.
VISIBLE = 2  # COCO's visibility for a keypoint that is labelled and can be seen.
# What Python raises when it meets parsed data of the wrong type or shape.
MALFORMED_ERRORS = (
    AttributeError,
    IndexError,
    OverflowError,
    RecursionError,
    TypeError,
    ValueError,
)

# Keys whose numbers have a column of their own, or are not worth one.
_NOT_EXTRAS = {"id", "image_id", "category_id", "iscrowd", "area", "num_keypoints", "bbox_mode"}
_DETECTRON2_XYXY = 0  # A value of `bbox_mode`.

ImageId = int | float | str


class CocoObject(TypedDict, total=False):
    """An annotation in COCO's form. It may have other keys too."""

    id: int
    image_id: ImageId
    category_id: int | float | str
    bbox: Sequence[float]  # x, y, width, height.
    bbox_mode: int
    area: float
    iscrowd: bool | int | str
    keypoints: Sequence[float]  # x0, y0, visibility0, x1, ...
    segmentation: bytes | None  # From `outlines.pack`.
    caption: str


def image_columns(
    names: Sequence[str],
    sizes: Sequence[Sequence[object]],
    objects_by_image: Sequence[Sequence[CocoObject]],
) -> Arrays:
    """Returns the columns with a row for each image. The ids count from 0."""
    return pack_strings("file_name", names) | {
        "image_id": np.arange(len(names), dtype=np.int64),
        "size": np.array(sizes, np.int32).reshape(-1, 2),
        "objects/bounds": np.cumsum([0, *map(len, objects_by_image)]),
    }


def object_columns(
    objects: Sequence[CocoObject], keypoint_names: Mapping[int, Sequence[str]], masks: bool
) -> Arrays:
    """Returns the columns with a row for each object. Raises a ValueError for a malformed object.

    Args:
      objects: The objects of all images, in the order of the images.
      keypoint_names: The names of each label's keypoints, where they are known.
      masks: Whether to add the column of outlines.
    """
    boxes = np.zeros([len(objects), 4], np.float32)
    labels = np.zeros(len(objects), np.int64)
    keypoints_by_row: dict[int, np.ndarray] = {}
    for row, annotation in enumerate(objects):
        try:
            is_bare_caption = "caption" in annotation and "category_id" not in annotation
            label = NO_LABEL if is_bare_caption else parse_label(annotation["category_id"])
            labels[row] = label
            if values := annotation.get("keypoints"):
                keypoints_by_row[row] = _parse_keypoints(values, len(keypoint_names.get(label, ())))
            boxes[row] = _box_of(annotation, keypoints_by_row.get(row))
            if annotation.get("bbox_mode") == _DETECTRON2_XYXY:
                boxes[row, 2:] -= boxes[row, :2]
        except (KeyError, *MALFORMED_ERRORS) as error:
            raise annotation_error(annotation, error) from None
    rows_with_nan = np.flatnonzero(~np.isfinite(boxes).all(axis=1))
    if len(rows_with_nan):
        raise annotation_error(objects[rows_with_nan[0]], "its box holds a NaN")

    is_crowd = [
        str(annotation.get("iscrowd")).lower() in ("1", "1.0", "true") for annotation in objects
    ]
    # An absent area becomes NaN, and then the box's.
    areas = np.array([annotation.get("area") for annotation in objects], np.float32)
    columns: Arrays = {
        "boxes": boxes,
        "labels": labels,
        "is_crowd": np.array(is_crowd, bool),
        "area": np.where(np.isnan(areas), boxes[:, 2] * boxes[:, 3], areas),
    }
    if keypoints_by_row:
        most_keypoints = max(map(len, [*keypoints_by_row.values(), *keypoint_names.values()]))
        columns["keypoints"] = np.zeros([len(objects), most_keypoints, 3], np.float32)
        for row, keypoints in keypoints_by_row.items():
            columns["keypoints"][row, : len(keypoints)] = keypoints
    columns |= _extra_columns(objects)
    if masks:
        packed_outlines = [annotation.get("segmentation") or b"" for annotation in objects]
        columns |= pack_strings("masks", packed_outlines)
    return columns


def pack_strings(name: str, values: Sequence[str | bytes]) -> Arrays:
    """Returns the two arrays that store a column of strings."""
    encoded = list(map(os.fsencode, values))
    bounds = np.cumsum([0, *map(len, encoded)])
    return {name: np.frombuffer(b"".join(encoded), np.uint8), f"{name}/bounds": bounds}


def unpack_strings(table: Arrays, name: str) -> list[bytes]:
    """Returns the values of a column that `pack_strings` made."""
    data = table[name].tobytes()
    bounds = table[f"{name}/bounds"].tolist()
    return [data[start:end] for start, end in itertools.pairwise(bounds)]


def annotation_error(annotation: Mapping[str, object], problem: Exception | str) -> ValueError:
    """Returns an error that says which annotation has the problem."""
    if isinstance(problem, KeyError):
        problem = f"it lacks a {problem}"
    return ValueError(
        f"the annotation {annotation.get('id')} of the image {annotation.get('image_id')}: "
        f"{problem}"
    )


def int_if_whole(value: int | float | str) -> int | float | str:
    """Returns 1 for 1.0 and for "1", as some tools write ids, and any other value unchanged."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, str) and value.isdecimal():
        return int(value)
    return value


def parse_label(category_id: int | float | str) -> int:
    """Returns a category id as an int, or raises if it cannot be a label."""
    label = int_if_whole(category_id)
    if not isinstance(label, int) or not NO_LABEL <= label < MAX_CLASSES:
        raise ValueError(
            f"the category id {category_id!r} is no whole number below {MAX_CLASSES:,}"
        )
    return label


def _box_of(annotation: CocoObject, keypoints: np.ndarray | None) -> Sequence[float]:
    """Returns the object's box, or the one around its keypoints if its own is absent or zeros."""
    has_box = any(annotation.get("bbox") or ())
    if has_box or keypoints is None:
        return annotation["bbox"]
    is_labelled = keypoints[:, 2] > 0
    return outlines.bounding_box(keypoints[is_labelled, :2].tolist())


def _parse_keypoints(values: Sequence[float], expected_count: int) -> np.ndarray:
    """Returns Kx3 of (x, y, visibility)."""
    numbers = np.array(values, np.float32)
    if numbers.size == 2 * expected_count:  # Some tools leave the visibility out.
        return np.pad(numbers.reshape(-1, 2), [(0, 0), (0, 1)], constant_values=VISIBLE)
    keypoints = numbers.reshape(-1, 3)
    is_unlabelled = keypoints[:, 2] == 0
    keypoints[is_unlabelled] = np.nan_to_num(keypoints[is_unlabelled])
    if not np.isfinite(keypoints).all():
        raise ValueError("its keypoints hold a NaN")
    return keypoints


def _extra_columns(objects: Sequence[CocoObject]) -> Arrays:
    """Returns a column for each other key that has only numbers. A gap is NaN, or -1 among ints."""
    columns = {}
    for key in sorted(set().union(*objects) - _NOT_EXTRAS):
        values = [annotation.get(key) for annotation in objects]
        value_types = set(map(type, values)) - {type(None)}
        if not value_types or not value_types <= {int, float, bool}:
            continue
        fill, dtype = (math.nan, np.float32) if float in value_types else (-1, np.int64)
        filled = [fill if value is None else value for value in values]
        columns[EXTRA_PREFIX + key] = np.array(filled, dtype)
    return columns
