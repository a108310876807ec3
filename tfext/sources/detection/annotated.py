"""The base class of the sources whose images have annotated objects."""

import itertools
import os
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from tfext import storage
from tfext.common.cache import Arrays
from tfext.common.python_calls import call_python
from tfext.engine.checks import Checks
from tfext.engine.fields import Example
from tfext.engine.objects import Boxes, Keypoints
from tfext.engine.panoptic_ids import PANOPTIC
from tfext.engine.roles import Masks, Role
from tfext.sources import orientation
from tfext.sources.detection import object_table, outlines
from tfext.sources.listed import Listed
from tfext.sources.reading import STATED_SIZE, unfinished

ObjectFields = dict[str, np.ndarray | tf.Tensor]  # By key, a row for each object of the dataset.

# An object's extra number is left out if it has one of these names, since it would hide a field.
_RESERVED_KEYS = ("image", "file_name", "boxes", "masks", "mask", "text", "segmentation", PANOPTIC)
_COORDINATE_KEYS = ("boxes", "area", "keypoints")
_BOX_TOLERANCE = 1  # How many pixels a box may reach out of its image without being a problem.


class Annotated(Listed):
    """A source that serves an object table (see `object_table`), with one record for each image.

    Each field of the objects becomes a ragged column, and is linked to `boxes`, so that an op which
    drops a box drops the whole object. What depends on the image's size is left for `example`:
    checking that size, scaling normalized coordinates, and drawing masks.

    Args:
      path: How messages name the annotations.
      root: The folder that the table's file names are relative to.
      table: The object table.
      object_fields: Further fields of the objects, or replacements for the table's.
      roles: The roles of such fields, or replacements for the default ones.
      files: Further files of each image, by key. "image" replaces the table's paths.
      columns: Further columns with a row for each image.
      normalized: Whether the coordinates are fractions of the image's size, and not pixels.
    """

    def __init__(
        self,
        path: str,
        root: str,
        table: Arrays,
        *,
        object_fields: Mapping[str, np.ndarray | tf.Tensor] | None = None,
        roles: Mapping[str, Role] | None = None,
        files: Mapping[str, Sequence[str]] | None = None,
        columns: Mapping[str, tf.Tensor | tf.RaggedTensor] | None = None,
        normalized: bool = False,
    ) -> None:
        self._annotations_path = path
        self._table = table
        self._normalized = normalized
        has_masks = "masks" in table
        if has_masks:
            outlines.import_pycocotools()  # Fail now, and not in the middle of an epoch.

        fields = _object_fields_in(table) | dict(object_fields or {})
        all_roles = {"keypoints": Keypoints(), "masks": Masks(), **(roles or {})}
        all_columns = {}
        if "boxes" in table:
            linked = [*fields, "masks"] if has_masks else list(fields)
            all_roles["boxes"] = Boxes("xyxy", linked=linked)
            corners, extents = np.split(table["boxes"], 2, axis=1)
            fields["boxes"] = np.hstack([corners, corners + extents])
            all_columns[STATED_SIZE] = tf.constant(table["size"])
        self.roles = all_roles

        for key, values in fields.items():
            needs_scaling = normalized and key in _COORDINATE_KEYS
            all_columns[unfinished(key) if needs_scaling else key] = group_by_image(values, table)
        names = object_table.unpack_strings(table, "file_name")
        all_columns["image_id"] = tf.constant(table["image_id"])
        all_columns["file_name"] = tf.constant(names, tf.string)
        if has_masks:  # The outlines stay out of the graph. A record's number finds them.
            all_columns[unfinished("masks")] = tf.range(len(names))
        all_columns.update(columns or {})

        image_paths = [storage.join(root, os.fsdecode(name)) for name in names]
        super().__init__(
            all_columns,
            {"image": image_paths, **(files or {})},
            supervised_keys=None,
            problems=_describe_boxes_outside(path, table, names),
        )

    def __repr__(self) -> str:
        return f"<tfext.{type(self).__name__} {self._annotations_path}>"

    def example(self, row: Example, context: Checks) -> Example:
        row = dict(row)
        if STATED_SIZE not in row:  # There are no boxes, as in a file of captions.
            return row
        row["image"], size = orientation.orient_to_size(row["image"], row.pop(STATED_SIZE), context)
        if self._normalized:
            height, width = tf.unstack(tf.cast(size, tf.float32), 2)
            scales = {
                "boxes": [width, height, width, height],
                "area": width * height,
                "keypoints": [width, height, 1],
            }
            for key, scale in scales.items():
                if key in self._table:
                    row[key] = row.pop(unfinished(key)) * scale
        if unfinished("masks") in row:
            row["masks"] = self._masks_of(row.pop(unfinished("masks")), size, context)
        return row

    def _masks_of(self, record: tf.Tensor, size: tf.Tensor, context: Checks) -> tf.Tensor:
        """Calls `_draw_masks` from the graph, unless the example has failed already."""

        def draw(checks: Checks) -> tf.Tensor:
            masks = checks.attempt(
                lambda: call_python(self._draw_masks, [record, size], tf.uint8),
                "an object's segmentation is malformed.",
            )
            return tf.ensure_shape(masks, [None, None, None])

        return context.unless_failed(draw)

    def _draw_masks(self, record: np.ndarray, size: np.ndarray) -> np.ndarray:
        first_object, end_object = self._table["objects/bounds"][record : record + 2]
        offsets = self._table["masks/bounds"][first_object : end_object + 1]
        packed_outlines = [
            self._table["masks"][start:end].tobytes() for start, end in itertools.pairwise(offsets)
        ]
        scale = size[::-1] if self._normalized else np.ones(2)
        return outlines.draw_masks(packed_outlines, size.tolist(), scale)


def group_by_image(values: np.ndarray | tf.Tensor, table: Arrays) -> tf.RaggedTensor:
    """Turns values with a row for each of the table's objects into a row for each image."""
    return tf.RaggedTensor.from_row_splits(values, table["objects/bounds"])


def _object_fields_in(table: Arrays) -> ObjectFields:
    """Returns the table's columns that become fields of the objects, except boxes and masks."""
    fields: ObjectFields = {}
    for column, values in table.items():
        key = column.removeprefix(object_table.EXTRA_PREFIX)
        if column.startswith(object_table.EXTRA_PREFIX) and key not in _RESERVED_KEYS:
            fields[key] = values
    for key in ("labels", "is_crowd", "area", "keypoints"):
        if key in table:
            fields[key] = table[key]
    return fields


def _describe_boxes_outside(path: str, table: Arrays, names: Sequence[bytes]) -> list[str]:
    """Returns a line for `tfext check` for each box that is inverted or outside its image."""
    if "boxes" not in table:
        return []
    image_of_box = np.repeat(np.arange(len(names)), np.diff(table["objects/bounds"]))
    corners, extents = np.split(table["boxes"], 2, axis=1)
    image_extents = table["size"][image_of_box, ::-1]  # (width, height), or zeros if unknown.
    ends_inside = (corners + extents <= image_extents + _BOX_TOLERANCE) | (image_extents == 0)
    fits = (corners >= -_BOX_TOLERANCE) & (extents >= 0) & ends_inside

    problems = []
    for row in np.flatnonzero(~fits.all(axis=1)):
        width, height = image_extents[row]
        problems.append(
            f"{path}: the box {table['boxes'][row].tolist()} is outside "
            f"{os.fsdecode(names[image_of_box[row]])}, which is {width} wide and {height} high."
        )
    return problems
