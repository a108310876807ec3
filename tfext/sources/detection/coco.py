"""COCO's instances, keypoints, captions and panoptic maps."""

import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfext import storage
from tfext.common import arguments
from tfext.common.cache import Arrays
from tfext.engine.checks import Checks
from tfext.engine.fields import Example
from tfext.engine.lazy_image import ImageFile, LazyImage
from tfext.engine.objects import Keypoints
from tfext.engine.roles import Role
from tfext.kernels.decoding import Decoding
from tfext.ops.decode import MAX_PIXELS
from tfext.ops.panoptic import DIVISOR, PANOPTIC, VOID, VOID_CLASS
from tfext.sources.detection import coco_index, object_table, skeletons
from tfext.sources.detection.annotated import Annotated
from tfext.sources.reading import unfinished

_PARTNERS = "keypoint_partners"


class Coco(Annotated):
    """Gives `image`, `image_id`, `file_name`, and whichever of these the file has: `boxes` (xyxy),
    `labels`, `is_crowd`, `area`, any other number of its objects, `keypoints`, `masks`, `text` and
    `panoptic`.

    A label is the file's category id, and `class_names[label]` its name. `panoptic` is
    label x 1000 + instance, from the folder that has the file's name without ".json".

    Args:
      annotations: The JSON file.
      images: The folder of the images.
      masks: Whether to draw each object's mask. That takes pycocotools, and Python in the graph.
      flip_pairs: The keypoints that a mirror swaps, or a dict of them by category name. By default
        their names tell.
      contiguous: Whether labels count the categories from 0, in the order of their ids.

    Attributes:
      category_ids: The file's id for each label.
    """

    never_throws = True

    def __init__(
        self,
        annotations: str | os.PathLike[str],
        images: str | os.PathLike[str],
        *,
        masks: bool = False,
        flip_pairs: Any = None,
        contiguous: bool = False,
    ) -> None:
        self._path, root = (
            arguments.path("annotations", annotations),
            arguments.path("images", images),
        )
        storage.require_folder(root, to_list=False)
        self._table = table = coco_index.load(self._path, arguments.boolean("masks", masks))
        categories = json.loads(object_table.rows(table, "categories")[0])
        names = {each["id"]: str(each.get("name", each["id"])) for each in categories}
        self.category_ids = list(range(max(names, default=-1) + 1))
        if arguments.boolean("contiguous", contiguous):
            categories = self._renumbered(categories, table)
        self.class_names = [names.get(id, "") for id in self.category_ids]
        things = [category["id"] for category in categories if category.get("isthing")]

        objects, files = dict[str, Any](), {}
        roles = self._skeletons(categories, flip_pairs, objects) if "keypoints" in table else {}
        if "text" in table:
            objects["text"] = tf.constant(object_table.rows(table, "text"), tf.string)
        if PANOPTIC in table:
            folder = storage.beside(self._path, os.path.splitext(storage.file_name(self._path))[0])
            maps = object_table.rows(table, PANOPTIC)
            files[PANOPTIC] = [storage.join(folder, os.fsdecode(name)) for name in maps]
        super().__init__(self._path, root, table, objects, roles, files)
        if PANOPTIC in table:
            segments = tf.RaggedTensor.from_row_splits(
                self._segments(things), table["objects/bounds"]
            )
            self._columns[unfinished("segments")] = segments
            self.facts = self.facts.replace(panoptic={"things": things})

    def example(self, row: Example, context: Checks) -> Example:
        row = super().example(row, context)
        if unfinished("segments") in row:
            row[PANOPTIC] = _panoptic(row[PANOPTIC], row.pop(unfinished("segments")), context)
        return row

    def _renumbered(self, categories: list[Any], table: Arrays) -> list[Any]:
        """By the list of categories, and not by those in use, so that every split agrees."""
        self.category_ids = ids = sorted({each["id"] for each in categories})
        if "labels" in table:
            for label in np.setdiff1d(table["labels"], [-1, *ids]).tolist():
                raise ValueError(
                    f"{self._path}: an object has the category {label}, which is not listed."
                )
            table["labels"] = np.where(
                table["labels"] < 0, -1, np.searchsorted(ids, table["labels"])
            )
        return [each | {"id": int(np.searchsorted(ids, each["id"]))} for each in categories]

    def _skeletons(self, categories: list[Any], given: Any, objects: Example) -> dict[str, Role]:
        """The roles for keypoints. If categories differ in theirs, `objects` gets a field more."""
        labels, points = self._table["labels"], self._table["keypoints"]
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

    def _segments(self, things: list[int]) -> np.ndarray:
        """For each: its id in the PNG, and its id here. Stuff and crowds have the instance 0."""
        labels, bounds = self._table["labels"], self._table["objects/bounds"]
        places = np.arange(len(labels)) - np.repeat(bounds[:-1], np.diff(bounds)) + 1
        if labels.max(initial=0) >= VOID_CLASS or places.max(initial=0) >= DIVISOR:
            raise ValueError(
                f"{self._path}: panoptic ids hold categories below {VOID_CLASS}, and fewer than "
                f"{DIVISOR} segments an image."
            )
        instances = places * (np.isin(labels, things) & ~self._table["is_crowd"])
        return np.array(
            np.stack([self._table["segment_id"], labels * DIVISOR + instances], axis=1), np.int32
        )


def _panoptic(png: tf.Tensor, segments: tf.Tensor, context: Checks) -> tf.Tensor:
    file = ImageFile.open(png, Decoding(MAX_PIXELS, channels=3), "its panoptic map", context)
    colours = tf.cast(LazyImage(file).made(context), tf.int32)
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
