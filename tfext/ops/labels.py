"""Ops that make the labels which Hugging Face's detectors and segmenters take."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import ClassVar, NamedTuple

import tensorflow as tf

from tfext.common.argument_types import Flag, InKey, Int32, Number
from tfext.engine import collation, fields
from tfext.engine.collation import RecordNames
from tfext.engine.context import Context
from tfext.engine.field_op import FieldOp, require_decoded
from tfext.engine.fields import Example, Field
from tfext.engine.lazy_image import LazyImage
from tfext.engine.objects import (
    OBJECTS_VALID,
    Boxes,
    box_rows,
    from_corners,
    keep_objects,
    to_corners,
)
from tfext.engine.op import RUNS_ON_STOCK_OPS, CollatingOp, Op, SelectingOp
from tfext.engine.passes import FusingOp, Phase
from tfext.engine.registry import built_in
from tfext.engine.roles import Mask, Masks
from tfext.engine.state import FieldInfo
from tfext.ops.boxes import are_crowds, keys_named, require_boxes
from tfext.ops.keys import SizeOf
from tfext.ops.maps import read_integers

LABELS = "labels"
IGNORE = 255  # The class number that segmenters' losses leave out.

_ORIG_SIZE = "orig_size"
_AREA_FRACTION = "area_fraction"  # The key of each object's area, divided by that of its box.
_CLASS_KEYS = ("labels", "label", "category")  # As in tfext, TFDS and Hugging Face's datasets.
_IMAGE_ID_KEYS = ("image_id", "image/id")
_MIN_SIDE = 0.01  # In pixels. DETR keeps any box that is not empty.


@dataclasses.dataclass(frozen=True)
class _LabelsOp(CollatingOp):
    """An op whose result no geometry can move. Only `keep` and `drop` may follow it."""

    def check_before(self, later: object) -> None:
        if not isinstance(later, SelectingOp):
            raise ValueError(f"{self} ends a pipeline. Put {later} before it.")


@built_in
@dataclasses.dataclass(frozen=True)
class PrepareDetrLabels(FusingOp):
    """Records what `detr_labels` needs to know about the original image.

    Put it right after `decode`, so that the labels get `orig_size` and `area`. It adds the field
    `orig_size`, and `area_fraction` if the objects have an `area`. It drops crowds and empty boxes.
    It also makes later geometric ops keep boxes that are smaller than a pixel, as DETR does.

    Args:
      image_key: The image that the boxes belong to.
    """

    image_key: InKey = "image"
    phase: ClassVar[Phase] = Phase.DECODE  # The file's header is enough, so a resize still fuses.

    def writes(self) -> Collection[str]:
        return [_ORIG_SIZE, _AREA_FRACTION]

    def can_follow(self, earlier: Sequence[FusingOp]) -> bool:
        return True

    def runs_as(self, native: bool) -> str:
        return RUNS_ON_STOCK_OPS

    def describe(self, example: Example, context: Context) -> Example:
        image = LazyImage.of(self.read(example, self.image_key))
        require_decoded(self, self.image_key, image.source.dtype, context)
        objects = _find_objects(self, tf.cast(image.size, tf.int64), example, context)
        role = objects.role
        example = {**example, _ORIG_SIZE: objects.image_size}
        if area_keys := keys_named(objects.rows, ["area"]):
            area = tf.cast(objects.rows[area_keys[0]], tf.float32)
            example[_AREA_FRACTION] = context.unless_failed(
                lambda _: tf.math.divide_no_nan(area, objects.box_areas)
            )
            role = dataclasses.replace(role, linked=(*role.linked, _AREA_FRACTION))
        if role.min_size == Boxes.min_size:  # One that the user has declared stays.
            role = dataclasses.replace(role, min_size=_MIN_SIDE)
        context.state = context.state.with_role(objects.key, role)
        is_target = context.unless_failed(lambda _: objects.are_targets())
        return keep_objects(role, is_target, example, objects.key, context)


@built_in
@dataclasses.dataclass(frozen=True)
class DetrLabels(_LabelsOp):
    """Replaces the objects with `labels`, the dict that DETR and similar detectors take.

    Crowds, empty boxes and rows of padding are left out. The classes come from the linked field
    `labels`, `label` or `category`. The dict has these fields:

    - `class_labels` and `iscrowd`: an int64 for each object.
    - `boxes`: each object's centre x, centre y, width and height, as fractions of `size`.
    - `size`: the (height, width) of the resized image.
    - `orig_size`: the original (height, width). It needs `prepare_detr_labels`.
    - `area`: each object's area in pixels of the resized image, if the source has areas. It needs
      `prepare_detr_labels`.
    - `masks`: a bool mask for each object, if the source has `masks=True`.
    - `image_id`: the source's, if that is a number.

    In a batch from `tfext.load`, the fields that have a row for each object are ragged.
    `tfext.torch.DataLoader` gives a list with one dict for each image.

    Only `keep` and `drop` may follow this op.

    Args:
      image_key: The image that the boxes belong to.
      padded: Whether `size` includes the padding that `pad_batch` gives that image. The boxes are
        then fractions of the padded size.
    """

    image_key: InKey = "image"
    padded: Flag = False

    def reads(self) -> Collection[str]:
        return [self.image_key, LABELS, _ORIG_SIZE, *_IMAGE_ID_KEYS]

    def writes(self) -> Collection[str]:
        return [LABELS]

    def needs_pixels(self, key: str) -> bool:
        return False

    def apply(self, example: Example, context: Context) -> Example:
        self.read(example, self.image_key)
        size = SizeOf(self.image_key, "size", "int64").apply(example, context)["size"]
        objects = _find_objects(self, size, example, context)
        columns = self._name_columns(objects, context)
        awaits_padding = self.padded and context.will_be_batched
        box_role = Boxes("cxcywh", normalized=not awaits_padding)
        labels = context.unless_failed(lambda _: _select_targets(objects, columns, box_role))
        context.state = context.state.with_infos({LABELS: FieldInfo()})
        self.set_rule([f"{LABELS}/{name}" for name in labels], collation.Ragged(), context)
        if awaits_padding:
            # The boxes stay in pixels, beside an empty tensor that is padded as the image is. The
            # rule divides them by its final shape, and writes that to `size`.
            outline = tf.zeros(tf.pad(objects.image_size, [[0, 1]]))
            outline = tf.ensure_shape(outline, [None, None, 0])
            labels["boxes"] = _BoxesOnImage(labels["boxes"], outline)
            self.set_rule([f"{LABELS}/boxes"], _NormalizeByPaddedSize(), context)

        labels["size"] = objects.image_size
        if _ORIG_SIZE in example:
            labels[_ORIG_SIZE] = example[_ORIG_SIZE]
        for key in _IMAGE_ID_KEYS:
            image_id = fields.get(example, key)
            if image_id is not None and image_id.dtype.is_integer:
                labels["image_id"] = tf.cast(tf.reshape(image_id, [1]), tf.int64)
        others = fields.without(example, *objects.rows, OBJECTS_VALID, _ORIG_SIZE)
        return {**others, LABELS: labels}

    def _name_columns(self, objects: "_Objects", context: Context) -> Example:
        """Returns the linked fields that DETR takes, under its names and in its types."""
        keys = keys_named(objects.rows, _CLASS_KEYS)
        if LABELS not in keys and len(keys) != 1:
            raise ValueError(
                f'{self}: it is not clear which field holds the classes of "{objects.key}". Name '
                f'it in the boxes\' linked=, and put rename(key, "{LABELS}") first.'
            )
        key = LABELS if LABELS in keys else keys[0]
        classes = objects.rows[key]
        if not classes.dtype.is_integer or classes.shape.rank != 1:
            raise ValueError(
                f'{self}: "{key}" is {classes.dtype.name} {classes.shape}, not a class number for '
                "each box. For names, put lookup first."
            )
        columns = {"class_labels": tf.cast(classes, tf.int64)}
        for key, rows in objects.rows.items():
            if isinstance(context.state[key].role, Masks):
                columns["masks"] = tf.cast(rows, tf.bool)
        return columns


@built_in
@dataclasses.dataclass(frozen=True)
class MaskFill(Op):
    """Sets the value with which later ops pad a mask.

    The argument `masks` of `tfext.pipeline` does the same for a whole pipeline.

    Args:
      fill: The value, such as the label 255 that a loss ignores.
      key: The field with the mask.
    """

    fill: Number
    key: InKey = "mask"

    def may_move(self, key: str) -> bool:
        return False

    def apply(self, example: Example, context: Context) -> Example:
        self.read(example, self.key)
        context.state = context.state.with_role(self.key, Mask(self.fill))
        return example


@built_in
@dataclasses.dataclass(frozen=True)
class SegmentationLabels(FieldOp):
    """Replaces `mask` with `labels`, the int64 HxW class map that SegFormer and others take.

    Args:
      reduce_labels: Whether to turn the background, 0, into `ignore`, and subtract 1 from the other
        classes.
      ignore: The label that the loss ignores. It stays as it is.
    """

    reduce_labels: Flag = False
    ignore: Int32 = IGNORE
    default_inkey: ClassVar[str] = "mask"
    default_outkey: ClassVar[str] = LABELS

    def apply(self, example: Example, context: Context) -> Example:
        labels = tf.cast(read_integers(self, example), tf.int64)
        if labels.shape.rank == 3:
            context.require(
                tf.equal(tf.shape(labels)[-1], 1),
                f'{self}: "{self.input_key}" has several channels, and not class numbers. Put '
                "colors_to_ids before it.",
            )
            with_channel = labels
            labels = context.unless_failed(lambda _: with_channel[..., 0])
        if self.reduce_labels:
            is_ignored = tf.equal(labels, 0) | tf.equal(labels, self.ignore)
            labels = tf.where(is_ignored, tf.constant(self.ignore, tf.int64), labels - 1)
        context.state = context.state.with_role(self.output_key, Mask(self.ignore))
        return fields.put(fields.without(example, self.input_key), self.output_key, labels)


@built_in
@dataclasses.dataclass(frozen=True)
class ClassMasks(_LabelsOp):
    """Replaces a class map with one mask for each class, as Mask2Former takes them.

    It adds `class_labels`, the map's classes in ascending order, and `mask_labels`, a float32 mask
    of zeros and ones for each of them. In a batch from `tfext.load` both are ragged, and the masks
    are padded with zeros to the largest in the batch.

    Only `keep` and `drop` may follow this op.

    Args:
      ignore: A label that gets no mask.
      key: The field with the int64 HxW map, which `segmentation_labels` makes.
    """

    ignore: Int32 = IGNORE
    key: InKey = LABELS

    def writes(self) -> Collection[str]:
        return ["class_labels", "mask_labels"]

    def apply(self, example: Example, context: Context) -> Example:
        labels = self.read(example, self.key)
        if labels.dtype != tf.int64 or labels.shape.rank != 2:
            raise ValueError(
                f'{self}: "{self.key}" is {labels.dtype.name} {labels.shape}, not an int64 map. '
                "Put segmentation_labels before it."
            )
        classes = tf.sort(tf.unique(tf.reshape(labels, [-1])).y)
        classes = classes[tf.not_equal(classes, self.ignore)]
        masks = tf.cast(tf.equal(labels, classes[:, None, None]), tf.float32)
        self.set_rule(self.writes(), collation.Ragged(), context)
        return fields.without(example, self.key) | {"class_labels": classes, "mask_labels": masks}


class _Objects(NamedTuple):
    """An example's boxes, clipped to its image, and the fields that are linked to them."""

    key: str
    role: Boxes
    rows: Example
    image_size: tf.Tensor  # int64.
    low: tf.Tensor  # The (y, x) of each top left corner, in pixels.
    high: tf.Tensor
    is_valid: tf.Tensor | bool  # False for rows of padding.

    @property
    def box_areas(self) -> tf.Tensor:
        return tf.reduce_prod(self.high - self.low, axis=1)

    def are_targets(self) -> tf.Tensor:
        """Returns whether each row is a single object, with a box that is not empty."""
        is_target = tf.reduce_all(self.high > self.low, axis=1) & self.is_valid
        return is_target & ~are_crowds(self.rows)


def _find_objects(op: Op, size: tf.Tensor, example: Example, context: Context) -> _Objects:
    (key, role), *others = require_boxes(op, example, context).items()
    if others:
        raise ValueError(f'{op} takes one field of boxes. Drop "{key}" or "{others[0][0]}".')
    boxes = fields.get(example, key)
    if not context.state[key].is_checked:
        role.check(boxes, f'{op}: "{key}"', context)
    if boxes.shape == [0]:  # An empty list.
        boxes = tf.zeros([0, 4])
    if not isinstance(boxes, tf.Tensor) or boxes.shape.rank != 2:
        raise ValueError(f'{op}: "{key}" is {boxes.shape}, not the Nx4 boxes of one image.')
    limit = tf.cast(size, tf.float32)
    low, high = (tf.minimum(tf.maximum(yx, 0), limit) for yx in to_corners(role, boxes, size))
    rows = box_rows(role, example, key, context)
    return _Objects(key, role, rows, size, low, high, example.get(OBJECTS_VALID, True))


def _select_targets(objects: _Objects, columns: Example, box_role: Boxes) -> Example:
    """Adds DETR's other fields to `columns`, and returns the rows that are targets."""
    columns = columns | {
        "boxes": from_corners(box_role, objects.low, objects.high, objects.image_size),
        "iscrowd": tf.zeros_like(columns["class_labels"]),
    }
    if _AREA_FRACTION in objects.rows:
        columns["area"] = objects.rows[_AREA_FRACTION] * objects.box_areas
    indices = tf.where(objects.are_targets())[:, 0]
    return {name: tf.gather(rows, indices) for name, rows in columns.items()}


class _BoxesOnImage(NamedTuple):
    """Boxes in pixels, which wait for the padded size of their batch.

    That size is final only when no failed example is left to drop or replace.
    """

    boxes: Field
    outline: tf.Tensor  # Of the shape HxWx0. It takes no memory, and is padded as the image is.


class _NormalizeByPaddedSize(collation.Ragged):
    """Batches both parts of a `_BoxesOnImage`, and makes the boxes fractions of the padded size."""

    def collate(self, field: collation.StackedField) -> Field:
        is_outline = field.values.shape[-1] == 0
        return collation.Pad().collate(field) if is_outline else super().collate(field)

    def finish(self, key: str, field: Field, valid: tf.Tensor, names: RecordNames) -> Example:
        boxes, outlines = field
        size = tf.shape(outlines, tf.int64)[1:3]
        sides = tf.cast(tf.gather(size, [1, 0, 1, 0]), tf.float32)
        sizes = tf.ones_like(valid, tf.int64)[:, None] * size
        return {
            key: boxes.with_flat_values(boxes.flat_values / sides),
            f"{LABELS}/size": tf.ensure_shape(sizes, [outlines.shape[0], 2]),
        }
