"""Parses YOLO's label files, which have a line of numbers for each object.

A line has one of these forms. All coordinates are fractions of the image's width and height.

    class  x_center y_center width height  [track_id]
    class  x_center y_center width height  x y [visibility]  x y [visibility] ...
    class  x y  x y  x y ...                                                       (a polygon)
"""

import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np

from tfext import storage
from tfext.sources.classes import MAX_CLASSES
from tfext.sources.detection import outlines
from tfext.sources.detection.object_table import VISIBLE, CocoObject

_BOX_VALUES = 4
_MIN_POLYGON_VALUES = 6
_TOLERANCE = 0.01  # How far a fraction may be below 0 or above 1, as in Ultralytics.
# The corner of a polygon or a rotated box may be well outside. Beyond this, it is taken for pixels.
_POLYGON_TOLERANCE = 1
# These mark a keypoint as visible or absent, and so show that a line is no polygon.
_KEYPOINT_MARKS = frozenset([VISIBLE, -1])


class _YoloObject(CocoObject, total=False):
    track_id: int


@dataclasses.dataclass(frozen=True)
class YoloLabelParser:
    """Turns the label files of one dataset into objects, whose coordinates stay fractions.

    Attributes:
      num_classes: How many classes there are, or 0 if that is not known.
      num_keypoints: How many keypoints every object has, or 0.
      values_per_keypoint: 2 for (x, y), or 3 for (x, y, visibility).
      masks: Whether to keep the outlines. That of a box is its rectangle.
    """

    num_classes: int
    num_keypoints: int
    values_per_keypoint: int
    masks: bool

    def parse_file(self, path: str) -> list[CocoObject]:
        """Returns the file's objects. An error names the file and the line."""
        objects = []
        for number, line in enumerate(storage.read_text(path).splitlines(), start=1):
            if not line.strip():
                continue
            try:
                objects.append(self._parse_line(line))
            except ValueError as error:
                raise ValueError(f"{path}, line {number}: {error}.") from None
        return objects

    def _parse_line(self, line: str) -> CocoObject:
        words = line.split()
        label, *values = _parse_numbers(line)
        label_limit = self.num_classes or MAX_CLASSES
        if not (label.is_integer() and 0 <= label < label_limit):
            raise ValueError(f"the class {label:g} is unknown; they are 0 to {label_limit - 1}")
        fits_polygon = len(values) >= _MIN_POLYGON_VALUES and len(values) % 2 == 0
        if fits_polygon and not self.num_keypoints:
            return self._parse_polygon(int(label), values)
        if len(values) == _BOX_VALUES + 1 and words[-1].isdecimal() and not self.num_keypoints:
            annotation = self._parse_box(int(label), values[:-1])
            annotation["track_id"] = _parse_track_id(words[-1])
            return annotation
        return self._parse_box(int(label), values)

    def _parse_polygon(self, label: int, values: Sequence[float]) -> CocoObject:
        _require_fractions(values, _POLYGON_TOLERANCE)
        if not _KEYPOINT_MARKS.isdisjoint(values):
            raise ValueError(
                "it has a 2 or a -1, as keypoints do, and so is no polygon. For keypoints, give "
                "data.yaml a kpt_shape"
            )
        is_inside = min(values) >= -_TOLERANCE and max(values) <= 1 + _TOLERANCE
        # Only the box needs clipping, since a mask ends where its image does.
        corners = values if is_inside else np.clip(values, 0, 1).tolist()
        return {
            "category_id": label,
            "bbox": outlines.bounding_box([corners]),
            "segmentation": outlines.pack([values]) if self.masks else None,
        }

    def _parse_box(self, label: int, values: Sequence[float]) -> _YoloObject:
        if len(values) != _BOX_VALUES + self.num_keypoints * self.values_per_keypoint:
            raise ValueError(self._describe_wrong_count(len(values)))
        box = values[:_BOX_VALUES]
        _require_fractions(box)
        x_center, y_center, width, height = box
        if width < 0 or height < 0:
            raise ValueError("its box has a negative side")
        left, top = x_center - width / 2, y_center - height / 2
        annotation: _YoloObject = {"category_id": label, "bbox": [left, top, width, height]}
        if self.masks:
            outline = outlines.rectangle(left, top, left + width, top + height)
            annotation["segmentation"] = outlines.pack([outline])
        if self.num_keypoints:
            annotation["keypoints"] = self._parse_keypoints(values[_BOX_VALUES:])
        return annotation

    def _parse_keypoints(self, values: Sequence[float]) -> list[float]:
        """Returns x, y and visibility for each keypoint, in one flat list."""
        keypoints = np.reshape(values, [self.num_keypoints, self.values_per_keypoint])
        if self.values_per_keypoint == 2:  # A negative coordinate then marks an absent point.
            is_absent = (keypoints < 0).any(axis=1)
            keypoints = np.column_stack([keypoints, np.where(is_absent, 0, VISIBLE)])
        is_labelled = keypoints[:, 2] != 0
        _require_fractions(keypoints[is_labelled, :2].ravel().tolist())
        return keypoints.ravel().tolist()

    def _describe_wrong_count(self, count: int) -> str:
        start = f"after the class it has {count} numbers"
        if self.num_keypoints:
            keypoints = f"{self.num_keypoints} points of {self.values_per_keypoint}"
            return f"{start}, not a box and {keypoints}"
        problem = f"{start}, not a box of {_BOX_VALUES}, or a polygon"
        if count == _BOX_VALUES + 1:
            problem += ". A whole number may follow a box, as its track's id, but a score may not"
        elif count > _MIN_POLYGON_VALUES:
            problem += ". For keypoints, give data.yaml a kpt_shape"
        return problem


def is_label_line(line: str) -> bool:
    """Returns whether a line has a whole number, and then at least the numbers of a box."""
    try:
        label, *values = _parse_numbers(line)
    except ValueError:
        return False
    return label.is_integer() and len(values) >= _BOX_VALUES


def _parse_numbers(line: str) -> list[float]:
    return [float(word) for word in line.split()]


def _parse_track_id(word: str) -> int:
    if int(word) > np.iinfo(np.int64).max:
        raise ValueError(f"the track's id {word} is too large")
    return int(word)


def _require_fractions(values: Iterable[float], tolerance: float = _TOLERANCE) -> None:
    for value in values:
        if not -tolerance <= value <= 1 + tolerance:
            raise ValueError(
                f"{value:g} is not a fraction from 0 to 1. Divide pixels by the image's width and "
                "height"
            )
