"""The base of the sources whose images have objects."""

import itertools
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfext import storage
from tfext.common.cache import Arrays
from tfext.common.python_calls import call_python
from tfext.engine.checks import Checks
from tfext.engine.fields import Example
from tfext.engine.objects import Boxes, Keypoints
from tfext.engine.roles import Masks, Role
from tfext.ops.panoptic import PANOPTIC
from tfext.sources import frames
from tfext.sources.detection import object_table, outlines
from tfext.sources.listed import Listed
from tfext.sources.reading import STATED_SIZE, unfinished

_OWN_KEYS = ("image", "file_name", "boxes", "masks", "mask", "text", "segmentation", PANOPTIC)


class Annotated(Listed):
    """The images and objects of an `object_table`.

    Args:
      path: How messages name the annotations.
      root: Where the names of the images start.
      objects: More fields with a row for each object, or others in place of the table's.
      roles: Those of such fields.
      files: Likewise, more files of each image.
      in_shares: Whether the coordinates are shares of each image's size, which its header tells.
    """

    def __init__(
        self,
        path: str,
        root: str,
        table: Arrays,
        objects: Mapping[str, Any] | None = None,
        roles: Mapping[str, Role] | None = None,
        files: Mapping[str, Any] | None = None,
        in_shares: bool = False,
    ) -> None:
        self._path, self._table, self._in_shares = path, table, in_shares
        if "masks" in table:
            outlines.mask_tools()
        extras = {
            k.removeprefix(object_table.EXTRA): v
            for k, v in table.items()
            if k.startswith(object_table.EXTRA)
        }
        rows: dict[str, Any] = {key: v for key, v in extras.items() if key not in _OWN_KEYS}
        rows |= {k: table[k] for k in ("labels", "is_crowd", "area", "keypoints") if k in table}
        rows |= objects or {}
        self.roles = {"keypoints": Keypoints(), "masks": Masks(), **(roles or {})}
        names, columns = object_table.rows(table, "file_name"), dict[str, Any]()
        if "boxes" in table:
            linked = [*rows, *["masks"] * ("masks" in table)]
            self.roles["boxes"] = Boxes("xyxy", linked=linked)
            corner, extent = np.split(table["boxes"], 2, axis=1)
            rows["boxes"] = np.hstack([corner, corner + extent])
            columns[STATED_SIZE] = tf.constant(table["size"])
        for key, values in rows.items():
            waits = in_shares and key in ("boxes", "area", "keypoints")
            columns[unfinished(key) if waits else key] = tf.RaggedTensor.from_row_splits(
                values, table["objects/bounds"]
            )
        columns |= {
            "image_id": tf.constant(table["image_id"]),
            "file_name": tf.constant(names, tf.string),
        }
        if "masks" in table:
            columns[unfinished("masks")] = tf.range(len(names))
        files = {
            "image": [storage.join(root, os.fsdecode(name)) for name in names],
            **(files or {}),
        }
        super().__init__(columns, files, supervised_keys=None, problems=list(self._problems()))

    def __repr__(self) -> str:
        return f"<tfext.{type(self).__name__} {self._path}>"

    def example(self, row: Example, context: Checks) -> Example:
        row = dict(row)
        if STATED_SIZE not in row:
            return row
        row["image"], size = frames.of_size(row["image"], row.pop(STATED_SIZE), context)
        if self._in_shares:
            width, height = tf.unstack(tf.cast(size, tf.float32), 2)[::-1]
            scales = {
                "boxes": [width, height] * 2,
                "area": width * height,
                "keypoints": [width, height, 1],
            }
            row |= {k: row.pop(unfinished(k)) * s for k, s in scales.items() if k in self._table}
        if unfinished("masks") in row:
            inputs = [row.pop(unfinished("masks")), size]

            def drawn(checks: Checks) -> tf.Tensor:
                masks = checks.attempt(
                    lambda: call_python(self._masks, inputs, tf.uint8),
                    "an object's segmentation is malformed.",
                )
                return tf.ensure_shape(masks, [None] * 3)

            row["masks"] = context.unless_failed(drawn)
        return row

    def _masks(self, record: np.ndarray, size: np.ndarray) -> np.ndarray:
        first, last = self._table["objects/bounds"][record : record + 2]
        bounds = itertools.pairwise(self._table["masks/bounds"][first : last + 1])
        packed = [self._table["masks"][start:end].tobytes() for start, end in bounds]
        return outlines.drawn(packed, size.tolist(), size[::-1] if self._in_shares else np.ones(2))

    def _problems(self) -> Iterator[str]:
        """A line for each box that reaches more than a pixel out of its image."""
        table, names = self._table, object_table.rows(self._table, "file_name")
        owners = np.repeat(np.arange(len(names)), np.diff(table["objects/bounds"]))
        if "boxes" in table:
            (corner, extent), size = (
                np.split(table["boxes"], 2, axis=1),
                table["size"][owners, ::-1],
            )
            fits = (corner >= -1) & (extent >= 0) & ((corner + extent <= size + 1) | (size == 0))
            for row in np.flatnonzero(~fits.all(axis=1)):
                yield (
                    f"{self._path}: the box {table['boxes'][row].tolist()} is outside "
                    f"{os.fsdecode(names[owners[row]])}, which is {size[row, 0]} wide and "
                    f"{size[row, 1]} high."
                )
