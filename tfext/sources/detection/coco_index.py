"""A COCO annotation file as a table of objects, made once and kept in the user's cache folder."""

import json
from typing import Any

import numpy as np

from tfext import storage
from tfext.common import cache
from tfext.common.cache import Arrays
from tfext.sources.detection import object_table, outlines
from tfext.sources.detection.object_table import MALFORMED, blaming, id_of, label_of, strings


def load(path: str, masks: bool) -> Arrays:
    def make() -> Arrays:
        text = storage.read_text(path)
        try:
            return _flattened(_parsed(text, masks), masks)
        except KeyError as error:
            raise ValueError(f"{path}: not COCO annotations, since it lacks a {error}.") from None
        except MALFORMED as error:
            kind = "valid JSON" if isinstance(error, json.JSONDecodeError) else "sound annotations"
            raise ValueError(f"{path}: not {kind}: {error}.") from None

    return cache.arrays(f"coco 2{' masks' * masks}", path, storage.stat(path), make)


def _parsed(text: str, masks: bool) -> Any:
    def compact(entry: dict[str, Any]) -> dict[str, Any]:
        """As lists of floats, the polygons of train2017 would take gigabytes."""
        if outline := entry.get("segmentation"):
            with blaming(entry):
                is_flat = isinstance(outline, list) and not isinstance(outline[0], list)
                outline = [outline] if is_flat else outline
                if not any(entry.get("bbox") or ()):
                    entry["bbox"] = outlines.box_around(outline)
                entry["segmentation"] = outlines.packed(outline) if masks else None
        return entry

    return json.loads(text, object_hook=compact)


def _flattened(coco: Any, masks: bool) -> Arrays:
    images, notes = coco["images"], coco.get("annotations") or []
    categories = [each | {"id": label_of(each["id"])} for each in coco.get("categories") or []]
    by_image: dict[Any, list[Any]] = {image["id"]: [] for image in images}
    if len(by_image) < len(images):
        raise ValueError("two images have one id")
    spelled = {id_of(id): group for id, group in by_image.items()} | by_image
    for note in notes:
        if (group := spelled.get(note["image_id"], spelled.get(id_of(note["image_id"])))) is None:
            raise ValueError(
                f"an annotation is of the image {note['image_id']}, which is not listed"
            )
        group.append(note)
    groups, ids = list(by_image.values()), [id_of(i) if type(i) is float else i for i in by_image]
    arrays = strings("categories", [json.dumps(categories)])
    arrays["image_id"] = np.array(ids, np.int64 if all(type(i) is int for i in ids) else "S")
    sizes = [[id_of(each.get(side) or 0) for side in ("height", "width")] for each in images]

    if any("segments_info" in note for note in notes):
        arrays |= strings("panoptic", [_file_name(group[0]) if group else "" for group in groups])
        groups = [[each for note in group for each in note["segments_info"]] for group in groups]
        arrays["segment_id"] = np.array(
            [each["id"] for group in groups for each in group], np.int32
        )
    objects = [each for group in groups for each in group]
    arrays = object_table.of_pictures(list(map(_file_name, images)), sizes, groups) | arrays
    if has_captions := any("caption" in each for each in objects):
        arrays |= strings("text", [each.get("caption") or "" for each in objects])
    has_places = any("bbox" in each or "keypoints" in each for each in objects)
    if not has_places and (has_captions or not (objects or categories)):
        return arrays
    skeletons = {each["id"]: each.get("keypoints") or () for each in categories}
    return arrays | object_table.of_objects(objects, skeletons, masks and "panoptic" not in arrays)


def _file_name(image: Any) -> str:
    """LVIS has only a URL, which ends in the folder and the name."""
    if "file_name" not in image and "coco_url" in image:
        return "/".join(image["coco_url"].split("/")[-2:])
    return image["file_name"].replace("\\", "/")
