"""A COCO annotation file as flat arrays, made once and kept in the user's cache folder."""

import array
import contextlib
import importlib
import itertools
import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfext import storage
from tfext.common import cache
from tfext.common.cache import Arrays
from tfext.sources.classes import MAX_CLASSES

RUNS = b"R"  # Starts a segmentation that is JSON of runs. Polygons start with b"P".
EXTRA = "extra/"  # Starts the key of any other number of the objects.
_READ_OTHERWISE = {"id", "image_id", "category_id", "iscrowd", "area", "num_keypoints", "bbox_mode"}
_MALFORMED = AttributeError, IndexError, OverflowError, RecursionError, TypeError, ValueError


def load(path: str, masks: bool) -> Arrays:
    """Each ragged column has its values, and under "<name>/bounds" where each row starts."""

    def make() -> Arrays:
        text = storage.read_text(path)
        try:
            return _flattened(_parsed(text, masks), masks)
        except KeyError as error:
            raise ValueError(f"{path}: not COCO annotations, since it lacks a {error}.") from None
        except _MALFORMED as error:
            kind = "valid JSON" if isinstance(error, json.JSONDecodeError) else "sound annotations"
            raise ValueError(f"{path}: not {kind}: {error}.") from None

    return cache.arrays(f"coco 2{' masks' * masks}", path, storage.stat(path), make)


def rows(arrays: Arrays, name: str) -> list[bytes]:
    """A column of strings."""
    data, bounds = arrays[name].tobytes(), arrays[f"{name}/bounds"].tolist()
    return [data[start:end] for start, end in itertools.pairwise(bounds)]


def mask_tools() -> Any:
    try:
        return importlib.import_module("pycocotools.mask")
    except ImportError:
        raise ImportError("COCO's masks need pycocotools: pip install 'tfext[coco]'.") from None


def _parsed(text: str, masks: bool) -> Any:
    def compact(entry: dict[str, Any]) -> dict[str, Any]:
        """As lists of floats, the polygons of train2017 would take gigabytes."""
        if outline := entry.get("segmentation"):
            with _blaming(entry):
                is_flat = isinstance(outline, list) and not isinstance(outline[0], list)
                outline = [outline] if is_flat else outline
                if not any(entry.get("bbox") or ()):
                    entry["bbox"] = _box_around(outline)
                entry["segmentation"] = _packed(outline) if masks else None
        return entry

    return json.loads(text, object_hook=compact)


@contextlib.contextmanager
def _blaming(note: Any) -> Iterator[None]:
    try:
        yield
    except (KeyError, *_MALFORMED) as error:
        problem = f"it lacks a {error}" if isinstance(error, KeyError) else error
        raise ValueError(
            f"the annotation {note.get('id')} of the image {note.get('image_id')}: {problem}"
        ) from None


def _box_around(outline: Any) -> list[float]:
    if isinstance(outline, dict):
        tools, is_plain = mask_tools(), isinstance(outline["counts"], list)
        return tools.toBbox(
            tools.frPyObjects(outline, *outline["size"]) if is_plain else outline
        ).tolist()
    points = np.reshape(list(itertools.chain(*outline)) or [0, 0], (-1, 2))
    return [*points.min(axis=0), *np.ptp(points, axis=0)]


def _packed(outline: Any) -> bytes:
    if isinstance(outline, dict):
        return RUNS + json.dumps(outline).encode()
    numbers = array.array("d", [len(outline), *map(len, outline)])
    for polygon in outline:
        numbers.extend(polygon)
    if not math.isfinite(sum(numbers)):
        raise ValueError("its segmentation holds a NaN")
    return b"P" + numbers.tobytes()


def _id(value: Any) -> Any:
    """Tools write 1 also as 1.0 or "1"."""
    is_whole = (
        value.is_integer()
        if isinstance(value, float)
        else isinstance(value, str) and value.isdecimal()
    )
    return int(value) if is_whole else value


def _label(value: Any) -> int:
    if not isinstance(label := _id(value), int) or not -1 <= label < MAX_CLASSES:
        raise ValueError(f"the category id {value!r} is no whole number below {MAX_CLASSES:,}")
    return label


def _flattened(coco: Any, masks: bool) -> Arrays:
    images, notes = coco["images"], coco.get("annotations") or []
    categories = [each | {"id": _label(each["id"])} for each in coco.get("categories") or []]
    by_image: dict[Any, list[Any]] = {image["id"]: [] for image in images}
    if len(by_image) < len(images):
        raise ValueError("two images have one id")
    spelled = {_id(id): group for id, group in by_image.items()} | by_image
    for note in notes:
        if (group := spelled.get(note["image_id"], spelled.get(_id(note["image_id"])))) is None:
            raise ValueError(
                f"an annotation is of the image {note['image_id']}, which is not listed"
            )
        group.append(note)
    groups, ids = list(by_image.values()), [_id(i) if type(i) is float else i for i in by_image]
    arrays = _strings("file_name", list(map(_file_name, images)))
    arrays |= _strings("categories", [json.dumps(categories)])
    arrays["image_id"] = np.array(ids, np.int64 if all(type(i) is int for i in ids) else "S")
    sizes = [[_id(each.get(side) or 0) for side in ("height", "width")] for each in images]
    arrays["size"] = np.array(sizes, np.int32).reshape(-1, 2)

    if any("segments_info" in note for note in notes):
        arrays |= _strings("panoptic", [_file_name(group[0]) if group else "" for group in groups])
        groups = [[each for note in group for each in note["segments_info"]] for group in groups]
        arrays["segment_id"] = np.array(
            [each["id"] for group in groups for each in group], np.int32
        )
    objects = [each for group in groups for each in group]
    arrays["objects/bounds"] = np.cumsum([0, *map(len, groups)])
    if has_captions := any("caption" in each for each in objects):
        arrays |= _strings("text", [each.get("caption") or "" for each in objects])
    has_places = any("bbox" in each or "keypoints" in each for each in objects)
    if not has_places and (has_captions or not (objects or categories)):
        return arrays
    arrays |= _objects(objects, {each["id"]: each.get("keypoints") or () for each in categories})
    if masks and "panoptic" not in arrays:
        arrays |= _strings("masks", [each.pop("segmentation", None) or b"" for each in objects])
    return arrays


def _file_name(image: Any) -> str:
    """LVIS has only a URL, which ends in the folder and the name."""
    if "file_name" not in image and "coco_url" in image:
        return "/".join(image["coco_url"].split("/")[-2:])
    return image["file_name"].replace("\\", "/")


def _objects(objects: list[Any], skeletons: dict[int, Any]) -> Arrays:
    boxes, labels = np.zeros([len(objects), 4], np.float32), np.zeros(len(objects), np.int64)
    points: dict[int, np.ndarray] = {}
    for row, each in enumerate(objects):
        try:
            labels[row] = label = _label(
                each.get("category_id", -1) if "caption" in each else each["category_id"]
            )
            if flat := each.get("keypoints"):
                points[row] = _points(flat, len(skeletons.get(label, ())))
            if any(each.get("bbox") or ()) or row not in points:
                boxes[row] = each["bbox"]
            else:
                boxes[row] = _box_around(points[row][points[row][:, 2] > 0, :2].tolist())
            if each.get("bbox_mode") == 0:  # Detectron2's number for xyxy.
                boxes[row, 2:] -= boxes[row, :2]
        except (KeyError, *_MALFORMED):
            with _blaming(each):
                raise
    for row in np.flatnonzero(~np.isfinite(boxes).all(axis=1)).tolist():
        with _blaming(objects[row]):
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


def _strings(name: str, values: list[Any]) -> Arrays:
    encoded = [value if isinstance(value, bytes) else value.encode() for value in values]
    bounds = np.cumsum([0, *map(len, encoded)])
    return {name: np.frombuffer(b"".join(encoded), np.uint8), f"{name}/bounds": bounds}
