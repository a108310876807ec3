"""A COCO annotation file as flat arrays, made once and kept in the user's cache folder."""

import array
import itertools
import json
from typing import Any

import numpy as np

from tfext import storage
from tfext.common import cache
from tfext.common.cache import Arrays

RUNS = b"R"  # Starts a segmentation that is JSON of runs. Polygons start with b"P".


def load(path: str, masks: bool) -> Arrays:
    """Each ragged column has its values, and under "<name>/bounds" where each row starts."""

    def make() -> Arrays:
        text = storage.read_text(path)
        try:
            return _flattened(_parsed(text, masks), masks)
        except KeyError as error:
            raise ValueError(f"{path}: not COCO annotations, since it lacks a {error}.") from None
        except (AttributeError, OverflowError, RecursionError, TypeError, ValueError) as error:
            kind = "valid JSON" if isinstance(error, json.JSONDecodeError) else "sound annotations"
            raise ValueError(f"{path}: not {kind}: {error}.") from None

    return cache.arrays(f"coco 1{' masks' * masks}", path, storage.stat(path), make)


def rows(arrays: Arrays, name: str) -> list[bytes]:
    """A column of strings."""
    data, bounds = arrays[name].tobytes(), arrays[f"{name}/bounds"].tolist()
    return [data[start:end] for start, end in itertools.pairwise(bounds)]


def _parsed(text: str, masks: bool) -> Any:
    def compact(entry: dict[str, Any]) -> dict[str, Any]:
        """As lists of floats, the polygons of train2017 would take gigabytes."""
        if (outline := entry.get("segmentation")) is not None:
            entry["segmentation"] = _packed(outline) if masks else None
        return entry

    return json.loads(text, object_hook=compact)


def _packed(outline: Any) -> bytes:
    if isinstance(outline, dict):
        return RUNS + json.dumps(outline).encode()
    numbers = array.array("d", [len(outline), *map(len, outline)])
    for polygon in outline:
        numbers.extend(polygon)
    return b"P" + numbers.tobytes()


def _flattened(coco: Any, masks: bool) -> Arrays:
    images, notes, categories = (
        coco["images"],
        coco.get("annotations", []),
        coco.get("categories", []),
    )
    by_image: dict[Any, list[Any]] = {image["id"]: [] for image in images}
    if len(by_image) < len(images):
        raise ValueError("two images have one id")
    for note in notes:
        if note["image_id"] not in by_image:
            raise ValueError(
                f"an annotation is of the image {note['image_id']}, which is not listed"
            )
        by_image[note["image_id"]].append(note)
    groups, ids = list(by_image.values()), list(by_image)
    arrays = _strings("file_name", [image["file_name"] for image in images])
    arrays |= _strings("categories", [json.dumps(categories)])
    arrays["image_id"] = np.array(ids, np.int64 if all(type(i) is int for i in ids) else "S")
    arrays["size"] = np.array(
        [[each.get("height", 0), each.get("width", 0)] for each in images], np.int64
    )

    if any("segments_info" in note for note in notes):
        arrays |= _strings("panoptic", [group[0]["file_name"] if group else "" for group in groups])
        groups = [[each for note in group for each in note["segments_info"]] for group in groups]
        arrays["segment_id"] = np.array(
            [each["id"] for group in groups for each in group], np.int32
        )
    objects = [each for group in groups for each in group]
    arrays["objects/bounds"] = np.cumsum([0, *map(len, groups)])
    if any("caption" in each for each in objects):
        return arrays | _strings("text", [each["caption"] for each in objects])
    if not objects and not categories:
        return arrays
    arrays["boxes"] = np.array([each["bbox"] for each in objects], np.float32).reshape(
        len(objects), 4
    )
    arrays["labels"] = np.array([each["category_id"] for each in objects], np.int64)
    arrays["is_crowd"] = np.array([bool(each.get("iscrowd")) for each in objects], bool)
    if count := max((len(each.get("keypoints") or ()) for each in objects), default=0):
        points = [each.get("keypoints") or [0] * count for each in objects]
        arrays["keypoints"] = np.array(points, np.float32).reshape(len(objects), -1, 3)
    if masks and "panoptic" not in arrays:
        arrays |= _strings("masks", [each.pop("segmentation", None) or b"" for each in objects])
    return arrays


def _strings(name: str, values: list[Any]) -> Arrays:
    encoded = [value if isinstance(value, bytes) else value.encode() for value in values]
    bounds = np.cumsum([0, *map(len, encoded)])
    return {name: np.frombuffer(b"".join(encoded), np.uint8), f"{name}/bounds": bounds}
