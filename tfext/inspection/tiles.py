"""Turns an example into tiles: its images, with their masks, boxes and other labels drawn on."""

import colorsys
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import scipy.ndimage
from PIL import Image

from tfext.engine import fields
from tfext.engine.fields import Example
from tfext.engine.objects import Boxes, Keypoints, to_corners
from tfext.engine.panoptic_ids import PANOPTIC, PREV_PANOPTIC
from tfext.engine.roles import DEFAULTS, Mask, Masks, Role
from tfext.inspection.sheet import SWATCH_SIDE, Colour, Tile
from tfext.step import benchmarks

# The key of a predicted panoptic map, which gets a tile of its own.
PREDICTION = "prediction"

_GOLDEN_RATIO = 0.618034
_WHITE = 255
_HEAT_COLOUR = (255, 220, 0)
# These have the role of a mask, but hold no classes to draw.
_UNDRAWN_MASKS = (PANOPTIC, PREV_PANOPTIC, "panoptic_gt", "pixel_mask")
# The fields that can serve as a caption where there is no label, in order of preference.
_CAPTION_KEYS = [["text"], ["sequence_id", "frame_id"], ["file_name"]]


@dataclasses.dataclass(frozen=True)
class Painter:
    """Draws the examples of one source.

    Attributes:
      class_names: The source's class names.
      roles: The roles of the fields, which tell boxes, keypoints and object masks from others.
      panoptic: How to interpret panoptic ids, with any of the keys of `PanopticMetadata`. Those
        that it lacks are KITTI-STEP's.
    """

    class_names: Sequence[str] = ()
    roles: Mapping[str, Role] = dataclasses.field(default_factory=dict)
    panoptic: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def tiles(self, example: Example) -> list[Tile]:
        """Returns the tiles of one example of NumPy values: an image, a clip, or several views.

        Its images have their channels last, and pixel values from 0 to 255.
        """
        example = dict(fields.flatten(example))
        rank = np.ndim(example.get("image", ()))
        if rank == 3:
            return [*self._image_tiles(example), *_target_tiles(example)]
        if rank == 4:
            return [tile for frame in _split_clip(example) for tile in self.tiles(frame)]

        # The op `views` replaces "image" with a stack of images under each view's name.
        views = {key: value for key, value in example.items() if np.ndim(value) == 4}
        if "image" in example or not views:
            raise ValueError(f'There is no decoded "image" to draw. {fields.keys_present(example)}')
        caption = self._caption(example)
        return [
            Tile(_to_rgb(image), f"{key}: {caption}")
            for key, images in views.items()
            for image in images
        ]

    def _image_tiles(self, example: Example) -> Iterator[Tile]:
        """Yields the image with its labels, and then with its prediction if it has one."""
        image = _to_rgb(example["image"])
        size = image.shape[:2]
        tile = Tile(image, self._caption(example))
        ids = example[PANOPTIC] if PANOPTIC in example else example.get("panoptic_gt", ())
        if np.shape(ids)[:2] == size and example.get("has_panoptic", True):
            self._draw_panoptic(tile, np.reshape(ids, size))
        elif mask_key := self._find_mask_key(example, size):
            _draw_semantic_mask(tile, example[mask_key])
        self._draw_objects(tile, example)
        yield tile

        if PREDICTION in example:
            predicted = Tile(image, "predicted")
            self._draw_panoptic(predicted, example[PREDICTION])
            yield predicted

    def _find_mask_key(self, example: Example, size: tuple[int, ...]) -> str | None:
        """Returns "mask", or else the key of another map of classes that has the image's size."""
        if np.shape(example.get("mask", ()))[:2] == size:
            return "mask"
        for key, role in self.roles.items():
            if type(role) is Mask and key in example and key not in _UNDRAWN_MASKS:
                mask = np.asarray(example[key])
                if mask.shape in (size, (*size, 1)) and mask.dtype.kind in "biu":
                    return key
        return None

    def _draw_panoptic(self, tile: Tile, ids: np.ndarray) -> None:
        """Tints stuff by class, stripes crowds, and outlines and names each instance."""
        metadata = {**benchmarks.metadata(benchmarks.KITTI), **self.panoptic}
        class_names = dict(enumerate(self.class_names or metadata["class_names"]))
        class_names[metadata["void_label"]] = "void"
        line_width = len(ids) // 200 + 1
        stripes = _diagonal_stripes(ids.shape, 3 * line_width)
        overlay = np.zeros((*ids.shape, 3))
        outlines = np.zeros(ids.shape, bool)

        unique_ids, areas = np.unique(ids, return_counts=True)
        for id in unique_ids[np.argsort(-areas, kind="stable")].tolist():  # Large ones first.
            label, instance = divmod(id, metadata["divisor"])
            name = class_names.get(label, f"class {label}")
            colour = _class_colour(name, label)
            segment = ids == id
            if instance and name != "void":
                overlay[segment] = _distinct_colour(instance + label)
                outlines |= segment & ~scipy.ndimage.binary_erosion(segment, iterations=line_width)
                middle_xy = np.median(np.argwhere(segment), axis=0)[::-1]
                tile.labels.append((middle_xy, f"{name} {instance}"))
            elif label in metadata["things"]:
                overlay[segment] = np.where(stripes[segment], colour, _WHITE)
                swatch_stripes = _diagonal_stripes((SWATCH_SIDE, SWATCH_SIDE), 3)
                tile.legend[f"{name} (crowd)"] = np.where(swatch_stripes, colour, _WHITE)
            else:
                overlay[segment] = colour
                tile.legend[name] = colour
        tile.pixels = np.where(outlines[..., None], _WHITE, 0.4 * tile.pixels + 0.6 * overlay)

    def _draw_objects(self, tile: Tile, example: Example) -> None:
        """Draws boxes, keypoints and object masks. Each object has one colour in all three."""
        for key, role in {**DEFAULTS, **self.roles}.items():
            if not isinstance(role, Boxes | Keypoints | Masks):
                continue
            objects = list(example.get(key, ()))
            if "objects_valid" in example:  # The rest is padding.
                objects = objects[: np.sum(example["objects_valid"])]
            if isinstance(role, Keypoints):
                _draw_keypoints(tile, objects)
            elif isinstance(role, Masks):
                _draw_object_masks(tile, objects)
            elif objects:
                self._draw_boxes(tile, objects, role, example)

    def _draw_boxes(
        self, tile: Tile, boxes: list[np.ndarray], role: Boxes, example: Example
    ) -> None:
        min_yx, max_yx = to_corners(role, np.reshape(boxes, (-1, 4)), tile.pixels.shape[:2])
        corners_xy = np.stack([min_yx, max_yx], axis=1)[..., ::-1]
        for index, corners in enumerate(corners_xy):
            tile.boxes.append((corners, _distinct_colour(index)))
        label_keys = [key for key in role.linked if "label" in key and key in example]
        if label_keys:
            areas = np.prod(corners_xy[:, 1] - corners_xy[:, 0], axis=1)
            objects = zip(areas, corners_xy[:, 0], example[label_keys[0]])
            for _, top_left, label in sorted(objects, key=lambda each: -each[0]):
                tile.labels.append((top_left + 3, self._class_name(label)))

    def _class_name(self, label: np.ndarray | np.integer) -> str:
        number = int(np.ravel(label)[0])
        if 0 <= number < len(self.class_names):
            return self.class_names[number]
        return f"label {number}"

    def _caption(self, example: Example) -> str:
        """Returns the example's class or classes, or else some text that identifies it."""
        labels = np.ravel(example["labels"] if "labels" in example else example.get("label", ()))
        if labels.dtype.kind == "f" and len(labels) > 1:
            return self._one_hot_caption(labels)
        if "label" in example:
            labels = np.ravel(example["label"])
        elif any(isinstance(role, Boxes) for role in self.roles.values()):
            return _text_caption(example)  # Here "labels" belong to the boxes.
        if labels.dtype.kind in "iuf" and len(labels) == 1:
            return self._class_name(labels)
        if labels.dtype.kind in "OS" and (name := _first_string(labels)):
            return name
        return _text_caption(example)

    def _one_hot_caption(self, weights: np.ndarray) -> str:
        """Names the class, or after mixup the two main classes with their weights."""
        # Label smoothing gives every class a small weight.
        top_labels = [
            label for label in np.argsort(-weights)[:2] if weights[label] > weights.min() + 0.005
        ]
        if len(top_labels) == 1:
            return self._class_name(top_labels[0])
        return ", ".join(f"{weights[label]:.0%} {self._class_name(label)}" for label in top_labels)


def _text_caption(example: Example) -> str:
    for keys in _CAPTION_KEYS:
        texts = [_first_string(example.get(key, ())) for key in keys]
        present = [text for text in texts if text is not None]
        if len(present) == len(keys):
            return " / ".join(present)
    return ""


def _first_string(field: np.ndarray | bytes) -> str | None:
    """Returns a string field's first value, or None if it is empty or of another type."""
    values = np.ravel(np.array(field, object))
    if len(values) and isinstance(values[0], bytes):
        return values[0].decode(errors="replace")
    return None


def _split_clip(clip: Example) -> Iterator[Example]:
    """Yields an example for each frame. A field without a time axis goes into all of them."""
    length = len(clip["image"])
    for time in range(length):
        yield {
            key: field[time] if np.shape(field)[:1] == (length,) else field
            for key, field in clip.items()
        }


def _draw_semantic_mask(tile: Tile, mask: np.ndarray) -> None:
    """Darkens class 0, and tints every other class in its own colour."""
    classes = np.atleast_3d(mask)[..., 0].astype(np.int64)
    unique_classes, index_of_pixel = np.unique(classes, return_inverse=True)
    palette = np.array([_distinct_colour(label) for label in unique_classes.tolist()])
    tinted = 0.7 * tile.pixels + 0.3 * palette[index_of_pixel.reshape(classes.shape)]
    tile.pixels = np.where(classes[..., None] == 0, 0.35 * tile.pixels, tinted)


def _draw_keypoints(tile: Tile, objects: list[np.ndarray]) -> None:
    for index, points in enumerate(objects):
        for point in np.reshape(points, (-1, points.shape[-1])):
            is_visible = point[2:].all()  # A point is (x, y), or (x, y, visibility).
            if is_visible:
                tile.dots.append((point[:2], _distinct_colour(index)))


def _draw_object_masks(tile: Tile, masks: list[np.ndarray]) -> None:
    for index, mask in enumerate(masks):
        if mask.shape == tile.pixels.shape[:2]:
            tinted = (tile.pixels + _distinct_colour(index)) / 2
            tile.pixels = np.where(mask[..., None] > 0, tinted, tile.pixels)


def _target_tiles(example: Example) -> Iterator[Tile]:
    """Yields a tile for each training target of `panoptic_targets` that the example has."""
    if "instance_center_gt" in example:
        centres = example["instance_center_gt"][..., None]
        yield Tile(_overlay_heatmap(example["image"], centres), "centres")
        yield Tile(_colour_offsets(example["instance_regression_gt"]), "centre offsets")
    if "frame_offset_gt" in example:
        previous_image = example["prev_image" if "prev_image" in example else "image"]
        weights = example["frame_regression_loss_weight"]
        yield Tile(_overlay_heatmap(previous_image, example["prev_center"]), "previous centres")
        yield Tile(_colour_offsets(example["frame_offset_gt"]), "motion offsets")
        yield Tile(np.dstack([255 * weights] * 3), "motion loss weight")


def _overlay_heatmap(image: np.ndarray, heatmap: np.ndarray) -> np.ndarray:
    return 0.4 * _to_rgb(image) * (1 - heatmap) + heatmap * _HEAT_COLOUR


def _colour_offsets(offsets: np.ndarray) -> np.ndarray:
    """Returns an image whose hue is each offset's direction. It is black where the offset is 0."""
    hue = np.arctan2(offsets[..., 0], offsets[..., 1]) / (2 * np.pi) % 1
    saturation = np.full_like(hue, 220)
    bands = [255 * hue, saturation, 255 * offsets.any(axis=2)]
    images = [Image.fromarray(band.astype(np.uint8)) for band in bands]
    return np.asarray(Image.merge("HSV", images).convert("RGB"))


def _to_rgb(image: np.ndarray) -> np.ndarray:
    """Returns three channels of floats."""
    channels = [0, 1, 2] if image.shape[2] >= 3 else [0, 0, 0]
    return image[..., channels].astype(np.float32)


def _class_colour(name: str, label: int) -> Colour:
    if name == "void":
        return (0, 0, 0)
    return benchmarks.COLOURS.get(name, _distinct_colour(label))


def _distinct_colour(number: int) -> Colour:
    """Returns a bright colour. Steps of the golden ratio give close numbers very different hues."""
    hue = number * _GOLDEN_RATIO % 1
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb(hue, 0.85, 1))


def _diagonal_stripes(size: tuple[int, ...], stripe_width: int) -> np.ndarray:
    """Returns HxWx1 values that alternate between 0 and 1."""
    return np.indices(size).sum(axis=0)[..., None] // stripe_width % 2
