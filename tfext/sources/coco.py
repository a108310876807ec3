"""COCO's instances, keypoints, captions and panoptic maps."""

import itertools
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfext import storage
from tfext.common import arguments
from tfext.engine.checks import Checks
from tfext.engine.fields import Example
from tfext.engine.objects import Boxes, Keypoints
from tfext.engine.picture import ImageFile, Picture
from tfext.engine.roles import Masks, Role
from tfext.kernels.decoding import Decoding
from tfext.ops.decode import MAX_PIXELS
from tfext.ops.panoptic import DIVISOR, PANOPTIC, VOID, VOID_CLASS
from tfext.sources import coco_index, frames, skeletons
from tfext.sources.listed import Listed
from tfext.sources.reading import STATED_SIZE, unfinished

_PARTNERS = "keypoint_partners"
_OWN_KEYS = ("image", "file_name", "boxes", "masks", "mask", "text", "segmentation", PANOPTIC)


class Coco(Listed):
    """Gives `image`, `image_id`, `file_name`, and whichever of these the file has: `boxes` (xyxy),
    `labels`, `is_crowd`, `area`, any other number of its objects, `keypoints`, `masks`, `text` and
    `panoptic`.

    A label is the file's category id, and `class_names[label]` its name. `panoptic` is
    label x 1000 + instance, from the folder that has the file's name without ".json".

    Args:
      annotations: The JSON file.
      images: The folder of the pictures.
      masks: Whether to draw each object's mask. That takes pycocotools, and Python in the graph.
      flip_pairs: The keypoints that a mirror swaps, or a dict of them by category name. By default
        their names tell.
    """

    never_throws = True

    def __init__(
        self,
        annotations: str | os.PathLike[str],
        images: str | os.PathLike[str],
        *,
        masks: bool = False,
        flip_pairs: Any = None,
    ) -> None:
        self._path, root = (
            arguments.path("annotations", annotations),
            arguments.path("images", images),
        )
        storage.require_folder(root, to_list=False)
        if arguments.boolean("masks", masks):
            coco_index.mask_tools()
        self._arrays = arrays = coco_index.load(self._path, masks)
        names, bounds = coco_index.rows(arrays, "file_name"), arrays["objects/bounds"]
        files = {"image": [storage.join(root, os.fsdecode(name)) for name in names]}
        categories = json.loads(coco_index.rows(arrays, "categories")[0])
        things = [category["id"] for category in categories if category.get("isthing")]
        by_id = {
            category["id"]: str(category.get("name", category["id"])) for category in categories
        }
        self.class_names = [by_id.get(id, "") for id in range(max(by_id, default=-1) + 1)]

        extras = {
            k.removeprefix(coco_index.EXTRA): v
            for k, v in arrays.items()
            if k.startswith(coco_index.EXTRA)
        }
        objects: dict[str, Any] = {key: v for key, v in extras.items() if key not in _OWN_KEYS}
        objects |= {
            k: arrays[k] for k in ("labels", "is_crowd", "area", "keypoints") if k in arrays
        }
        self.roles = {"keypoints": Keypoints(), "masks": Masks()}
        if "keypoints" in arrays:
            self.roles |= self._skeletons(categories, flip_pairs, objects)
        if "text" in arrays:
            objects["text"] = tf.constant(coco_index.rows(arrays, "text"), tf.string)
        if "boxes" in arrays:
            corner, extent = np.split(arrays["boxes"], 2, axis=1)
            self.roles["boxes"] = Boxes("xyxy", linked=[*objects, *["masks"] * ("masks" in arrays)])
            objects["boxes"] = np.hstack([corner, corner + extent])
        if PANOPTIC in arrays:
            folder = storage.beside(self._path, os.path.splitext(storage.file_name(self._path))[0])
            maps = coco_index.rows(arrays, PANOPTIC)
            files[PANOPTIC] = [storage.join(folder, os.fsdecode(name)) for name in maps]
            objects[unfinished("segments")] = self._segments(things)
        columns = {
            key: tf.RaggedTensor.from_row_splits(value, bounds) for key, value in objects.items()
        }
        columns |= {
            "image_id": tf.constant(arrays["image_id"]),
            "file_name": tf.constant(names, tf.string),
        }
        if "boxes" in arrays:
            columns[STATED_SIZE] = tf.constant(arrays["size"])
        if "masks" in arrays:
            columns[unfinished("masks")] = tf.range(len(names))
        super().__init__(columns, files, supervised_keys=None, problems=list(self._problems()))
        self.facts = self.facts.replace(panoptic={"things": things} if PANOPTIC in arrays else {})

    def __repr__(self) -> str:
        return f"<tfext.Coco {self._path}>"

    def example(self, row: Example, context: Checks) -> Example:
        row = dict(row)
        if STATED_SIZE in row:
            row["image"], size = frames.of_size(row["image"], row.pop(STATED_SIZE), context)
        if unfinished("masks") in row:
            inputs, reason = (
                [row.pop(unfinished("masks")), size],
                "an object's segmentation is malformed.",
            )
            masks = context.attempt(
                lambda: tf.numpy_function(self._masks, inputs, tf.uint8, False), reason
            )
            row["masks"] = tf.ensure_shape(masks, [None] * 3)
        if unfinished("segments") in row:
            row[PANOPTIC] = _panoptic(row[PANOPTIC], row.pop(unfinished("segments")), context)
        return row

    def _skeletons(self, categories: list[Any], given: Any, objects: Example) -> dict[str, Role]:
        """The roles for keypoints. If categories differ in theirs, `objects` gets a field more."""
        labels, points = self._arrays["labels"], self._arrays["keypoints"]
        pairs = {
            each["id"]: skeletons.flip_pairs(each.get("keypoints") or ()) for each in categories
        }
        for name in given if isinstance(given, Mapping) else ():
            if name not in self.class_names:
                raise ValueError(f"{self._path}: flip_pairs names {name!r}, which is no category.")
            pairs[self.class_names.index(name)] = Keypoints(given[name]).flip_pairs  # type: ignore[assignment]
        if given is not None and not isinstance(given, Mapping):
            return {"keypoints": Keypoints(given)}
        is_drawn = np.count_nonzero(points, axis=(1, 2)) > 0
        used = {pairs.get(label) for label in np.unique(labels[is_drawn]).tolist()}
        if len(used) < 2:
            return {"keypoints": Keypoints(next(iter(used), ()))}
        kinds, places = np.unique(labels, return_inverse=True)
        table = [skeletons.partners(pairs.get(label), points.shape[1]) for label in kinds.tolist()]
        own = np.array(table, np.int32)[places]
        objects[_PARTNERS] = np.where(is_drawn[:, None], own, np.maximum(own, 0))
        return {"keypoints": Keypoints(partners=_PARTNERS), _PARTNERS: Role()}

    def _problems(self) -> Iterator[str]:
        """A line for each box that reaches more than a pixel out of its picture."""
        arrays, names = self._arrays, coco_index.rows(self._arrays, "file_name")
        owners = np.repeat(np.arange(len(names)), np.diff(arrays["objects/bounds"]))
        if "boxes" in arrays:
            (corner, extent), size = (
                np.split(arrays["boxes"], 2, axis=1),
                arrays["size"][owners, ::-1],
            )
            fits = (corner >= -1) & (extent >= 0) & ((corner + extent <= size + 1) | (size == 0))
            for row in np.flatnonzero(~fits.all(axis=1)):
                yield (
                    f"{self._path}: the box {arrays['boxes'][row].tolist()} is outside "
                    f"{os.fsdecode(names[owners[row]])}, which is {size[row, 0]} wide and "
                    f"{size[row, 1]} high."
                )

    def _segments(self, things: list[int]) -> np.ndarray:
        """For each: its id in the PNG, and its id here. Stuff and crowds have the instance 0."""
        labels, bounds = self._arrays["labels"], self._arrays["objects/bounds"]
        places = np.arange(len(labels)) - np.repeat(bounds[:-1], np.diff(bounds)) + 1
        if labels.max(initial=0) >= VOID_CLASS or places.max(initial=0) >= DIVISOR:
            raise ValueError(
                f"{self._path}: panoptic ids hold categories below {VOID_CLASS}, and fewer than "
                f"{DIVISOR} segments a picture."
            )
        instances = places * (np.isin(labels, things) & ~self._arrays["is_crowd"])
        return np.array(
            np.stack([self._arrays["segment_id"], labels * DIVISOR + instances], axis=1), np.int32
        )

    def _masks(self, record: np.ndarray, shape: np.ndarray) -> np.ndarray:
        tools, arrays = coco_index.mask_tools(), self._arrays
        (first, last), size = (
            arrays["objects/bounds"][record : record + 2],
            shape.tolist(),
        )
        masks = np.zeros([last - first, *size], np.uint8)
        for mask, row in zip(masks, range(first, last)):
            packed = arrays["masks"][slice(*arrays["masks/bounds"][row : row + 2])].tobytes()
            if packed.startswith(coco_index.RUNS):
                runs = json.loads(packed[1:])
                is_plain = isinstance(runs["counts"], list)
                mask[:] = tools.decode(tools.frPyObjects(runs, *size) if is_plain else runs)
            elif polygons := _polygons(packed[1:]):
                mask[:] = tools.decode(tools.merge(tools.frPyObjects(polygons, *size)))
        return masks


def _polygons(packed: bytes) -> list[list[float]]:
    count, *numbers = np.frombuffer(packed).tolist() or [0]
    bounds = np.cumsum([count, *numbers[: int(count)]]).astype(int).tolist()
    return [numbers[start:end] for start, end in itertools.pairwise(bounds) if end - start >= 6]


def _panoptic(png: tf.Tensor, segments: tf.Tensor, context: Checks) -> tf.Tensor:
    file = ImageFile.open(png, Decoding(MAX_PIXELS, channels=3), "its panoptic map", context)
    colours = tf.cast(Picture(file).made(context), tf.int32)
    stored, places = tf.unique(tf.reshape(tf.reduce_sum(colours * [1, 2**8, 2**16], -1), [-1]))
    matches = tf.equal(stored[:, None], segments[:, 0])
    is_listed = tf.reduce_any(matches, axis=1)
    context.require(
        tf.reduce_all(is_listed | (stored == 0)), "its panoptic map has unlisted segments."
    )
    ids = tf.where(
        is_listed, tf.reduce_sum(tf.cast(matches, tf.int32) * segments[:, 1], axis=1), VOID
    )
    return tf.reshape(tf.gather(ids, places), tf.shape(colours)[:2])[..., None]
