"""Images and their objects as flat arrays, from objects that are dicts in COCO's form.

Each ragged column has its values, and under "<name>/bounds" where each row starts.
"""

import contextlib
import itertools
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tfext.common.cache import Arrays
from tfext.sources.classes import MAX_CLASSES
from tfext.sources.detection import outlines

EXTRA = "extra/"  # Starts the key of any other number of the objects.
MALFORMED = AttributeError, IndexError, OverflowError, RecursionError, TypeError, ValueError
_READ_OTHERWISE = {"id", "image_id", "category_id", "iscrowd", "area", "num_keypoints", "bbox_mode"}


def of_pictures(names: Sequence[str], sizes: Any, groups: Sequence[Sequence[Any]]) -> Arrays:
    """`sizes` are the (height, width) that annotations state, or 0. `groups` are their objects."""
    return strings("file_name", names) | {
        "image_id": np.arange(len(names), dtype=np.int64),
        "size": np.array(sizes, np.int32).reshape(-1, 2),
        "objects/bounds": np.cumsum([0, *map(len, groups)]),
    }


def of_objects(objects: list[Any], skeletons: Mapping[int, Any], masks: bool) -> Arrays:
    """A `segmentation` is packed already. `skeletons` name the keypoints of each label."""
    boxes, labels = np.zeros([len(objects), 4], np.float32), np.zeros(len(objects), np.int64)
    points: dict[int, np.ndarray] = {}
    for row, each in enumerate(objects):
        try:
            labels[row] = label = label_of(
                each.get("category_id", -1) if "caption" in each else each["category_id"]
            )
            if flat := each.get("keypoints"):
                points[row] = _points(flat, len(skeletons.get(label, ())))
            if any(each.get("bbox") or ()) or row not in points:
                boxes[row] = each["bbox"]
            else:
                boxes[row] = outlines.box_around(points[row][points[row][:, 2] > 0, :2].tolist())
            if each.get("bbox_mode") == 0:  # Detectron2's number for xyxy.
                boxes[row, 2:] -= boxes[row, :2]
        except (KeyError, *MALFORMED):
            with blaming(each):
                raise
    for row in np.flatnonzero(~np.isfinite(boxes).all(axis=1)).tolist():
        with blaming(objects[row]):
            raise ValueError("its box holds a NaN")
    crowds = [str(each.get("iscrowd")).lower() in ("1", "1.0", "true") for each in objects]
    areas = np.array([each.get("area") for each in objects], np.float32)
    arrays: Arrays = {"boxes": boxes, "labels": labels, "is_crowd": np.array(crowds, bool)}
    arrays["area"] = np.where(np.isnan(areas), boxes[:, 2] * boxes[:, 3], areas)
    if points:
        count = max(map(len, [*points.values(), *skeletons.values()]))
        arrays["keypoints"] = np.zeros([len(objects), count, 3], np.float32)
        for row, own in points.items():
            arrays["keypoints"][row, : len(own)] = own
    for key in sorted(set().union(*objects) - _READ_OTHERWISE):
        values = [each.get(key) for each in objects]
        if (kinds := set(map(type, values)) - {type(None)}) and kinds <= {int, float, bool}:
            absent, dtype = (math.nan, np.float32) if float in kinds else (-1, np.int64)
            arrays[EXTRA + key] = np.array([absent if v is None else v for v in values], dtype)
    if masks:
        arrays |= strings("masks", [each.get("segmentation") or b"" for each in objects])
    return arrays


def _points(flat: Any, named: int) -> np.ndarray:
    """Kx3. Some tools leave the visibility out."""
    values = np.array(flat, np.float32)
    if values.size == 2 * named:
        return np.pad(values.reshape(-1, 2), [(0, 0), (0, 1)], constant_values=2)
    points = values.reshape(-1, 3)
    points[points[:, 2] == 0] = np.nan_to_num(points[points[:, 2] == 0])
    if not np.isfinite(points).all():
        raise ValueError("its keypoints hold a NaN")
    return points


def strings(name: str, values: Sequence[Any]) -> Arrays:
    encoded = list(map(os.fsencode, values))
    bounds = np.cumsum([0, *map(len, encoded)])
    return {name: np.frombuffer(b"".join(encoded), np.uint8), f"{name}/bounds": bounds}


def rows(arrays: Arrays, name: str) -> list[bytes]:
    """A column of strings."""
    data, bounds = arrays[name].tobytes(), arrays[f"{name}/bounds"].tolist()
    return [data[start:end] for start, end in itertools.pairwise(bounds)]


@contextlib.contextmanager
def blaming(note: Any) -> Iterator[None]:
    try:
        yield
    except (KeyError, *MALFORMED) as error:
        problem = f"it lacks a {error}" if isinstance(error, KeyError) else error
        raise ValueError(
            f"the annotation {note.get('id')} of the image {note.get('image_id')}: {problem}"
        ) from None


def id_of(value: Any) -> Any:
    """Tools write 1 also as 1.0 or "1"."""
    is_whole = (
        value.is_integer()
        if isinstance(value, float)
        else isinstance(value, str) and value.isdecimal()
    )
    return int(value) if is_whole else value


def label_of(value: Any) -> int:
    if not isinstance(label := id_of(value), int) or not -1 <= label < MAX_CLASSES:
        raise ValueError(f"the category id {value!r} is no whole number below {MAX_CLASSES:,}")
    return label
