"""YOLO's labels: a text file for each image, with a line for each object."""

import collections
import os
from typing import Any

import numpy as np

from tfext import storage
from tfext.common import arguments, cache
from tfext.engine.objects import Keypoints
from tfext.sources import splits
from tfext.sources.classes import MAX_CLASSES
from tfext.sources.detection import object_table, outlines, skeletons
from tfext.sources.detection.annotated import Annotated
from tfext.sources.detection.yolo_tree import Tree, has_folder_of_labels
from tfext.sources.unpaired import allow

_SLACK = 0.01  # By which a share may pass 0 or 1, as in Ultralytics.


class Yolo(Annotated):
    """Boxes, polygons or keypoints as Ultralytics, Darknet, Roboflow and CVAT store them.

    It gives `Coco`'s fields, in pixels. An image without a label file has no objects.

    Args:
      path: A data.yaml, or a root with images/ and labels/, or with labels beside the images.
      split: Such as "train". It is needed where there are several.
      masks: Whether to draw each polygon. That takes pycocotools, and Python in the graph.
      flip_pairs: The keypoints that a mirror swaps, where the file has no `flip_idx`.
      unpaired: For a label file without its image: "error" or "drop".
    """

    never_throws = True

    def __init__(
        self,
        path: str | os.PathLike[str],
        split: str | None = None,
        *,
        masks: bool = False,
        flip_pairs: Any = None,
        unpaired: str = "error",
    ) -> None:
        self._tree = tree = Tree(arguments.path("path", path))
        name, _ = splits.one(tree.splits, split, tree.path)
        self.class_names, self._draws = tree.class_names, arguments.boolean("masks", masks)
        self._points = self._numbers("kpt_shape") or [0, 3]
        if len(self._points) != 2 or self._points[1] not in (2, 3):
            raise ValueError(f"{tree.file}: kpt_shape must be [points, 2] or [points, 3].")

        paths, labels, orphans = tree.files(name)
        allow(unpaired, [f"{file}, line 1: these labels match no image." for file in orphans])
        files = list(filter(None, dict(zip(paths, labels)).values()))
        for file, count in collections.Counter(files).most_common(1):
            if count > 1:
                raise ValueError(f"{file}: several images have its name, so it may be of either.")
        if not (files or splits.is_test(name) or has_folder_of_labels(paths[0])):
            raise ValueError(
                f"{tree.path}: {paths[0]} and its like have no label files, neither "
                "beside them nor under labels/. For images alone, use tfext.Folder."
            )

        names = [picture.removeprefix(os.path.join(tree.root, "")) for picture in paths]
        kind = f"yolo {masks, self._points, len(self.class_names)} {cache.digest(names)}"
        table = cache.of_files(kind, files, lambda: self._table_of(names, labels))
        pairs = self._flip_pairs() if flip_pairs is None else flip_pairs
        roles = {"keypoints": Keypoints(pairs)} if self._points[0] else {}
        super().__init__(tree.path, tree.root, table, {}, roles, {"image": paths}, True)

    def _table_of(self, names: list[str], files: list[str | None]) -> cache.Arrays:
        groups = storage.overlapped(lambda file: self._objects_in(file) if file else [], files)
        objects = [each for group in groups for each in group]
        table = object_table.of_pictures(names, [0, 0] * len(names), groups)
        table |= object_table.of_objects(objects, {}, self._draws)
        if count := self._points[0]:
            table.setdefault("keypoints", np.zeros([0, count, 3], np.float32))
        return table

    def _objects_in(self, file: str) -> list[Any]:
        objects = []
        for number, line in enumerate(storage.read_text(file).splitlines(), start=1):
            try:
                objects += [self._object(*map(float, line.split()))] if line.strip() else []
            except ValueError as error:
                raise ValueError(f"{file}, line {number}: {error}.") from None
        return objects

    def _object(self, label: float, *values: float) -> Any:
        (count, depth), classes = self._points, len(self.class_names) or MAX_CLASSES
        if not (label.is_integer() and 0 <= label < classes):
            raise ValueError(f"the class {label:g} is unknown; they are 0 to {classes - 1}")
        is_polygon = not count and len(values) >= 6 and len(values) % 2 == 0
        if not is_polygon and len(values) != 4 + count * depth:
            wanted = f"a box and {count} points of {depth}" if count else "a box of 4, or a polygon"
            advice = " For keypoints, give data.yaml a kpt_shape" * (len(values) > 6 and not count)
            raise ValueError(
                f"after the class it has {len(values)} numbers, not {wanted}.{advice}".rstrip(".")
            )
        if self._draws and not is_polygon:
            raise ValueError("it has no polygon for masks=True to draw")
        _require_shares(values if is_polygon else values[:4])
        made: dict[str, Any] = {"category_id": int(label)}
        if is_polygon:
            outline = outlines.packed([values]) if self._draws else None
            return made | {"bbox": outlines.box_around([values]), "segmentation": outline}
        x, y, width, height = values[:4]
        if min(width, height) < 0:
            raise ValueError("its box has a negative side")
        if count:
            points = np.reshape(values[4:], [count, depth])
            if depth == 2:
                points = np.column_stack([points, 2 * ~(points < 0).any(axis=1)])
            _require_shares(points[points[:, 2] != 0, :2].ravel().tolist())
            made["keypoints"] = points.ravel().tolist()
        return made | {"bbox": [x - width / 2, y - height / 2, width, height]}

    def _flip_pairs(self) -> skeletons.Pairs | None:
        twins, count = self._numbers("flip_idx"), self._points[0]
        if not (twins and count):
            return () if count == 1 else None
        if sorted(twins) != list(range(count)) or any(twins[b] != a for a, b in enumerate(twins)):
            raise ValueError(f"{self._tree.file}: flip_idx must swap pairs of its {count} points.")
        return tuple((a, b) for a, b in enumerate(twins) if a < b)

    def _numbers(self, key: str) -> list[int]:
        texts = self._tree.settings.get(key) or []
        if not isinstance(texts, list) or not all(
            isinstance(t, str) and t.isdecimal() for t in texts
        ):
            raise ValueError(f"{self._tree.file}: {key} must be a list of whole numbers.")
        return list(map(int, texts))


def _require_shares(values: Any) -> None:
    for value in (value for value in values if not -_SLACK <= value <= 1 + _SLACK):
        raise ValueError(
            f"{value:g} is no share from 0 to 1. Divide pixels by the image's width and height"
        )
