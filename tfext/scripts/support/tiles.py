"""Turns an example into tiles: its images, with whatever labels them."""

import colorsys
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import scipy.ndimage
from PIL import Image

from tfext.engine import fields
from tfext.engine.objects import Boxes, Keypoints
from tfext.engine.roles import DEFAULTS, Masks
from tfext.ops.panoptic import PANOPTIC
from tfext.scripts.support.sheet import Colour, Tile
from tfext.step import benchmarks

PREDICTION = "prediction"
_GOLDEN_RATIO = 0.618034  # As a step round the colour wheel, it keeps near ids far apart.

Example = Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class Painter:
    """It takes these attributes from a source. Without `facts`, panoptic ids are KITTI-STEP's."""

    class_names: Sequence[str] = ()
    roles: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    facts: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def tiles(self, example: Example) -> list[Tile]:
        example = dict(fields.flatten(example))
        rank = np.ndim(example.get("image", ()))
        if rank == 4:
            frames = range(len(example["image"]))
            return [tile for t in frames for tile in self.tiles(_frame(example, t))]
        if rank == 3:
            return [*self._labelled(example), *_targets(example)]
        views = [(k, v) for k, v in example.items() if np.ndim(v) == 4 and "image" not in example]
        if not views:
            raise ValueError(f'There is no decoded "image" to draw. {fields.keys_present(example)}')
        caption = self._caption(example)
        return [Tile(_displayable(v), f"{k}: {caption}") for k, each in views for v in each]

    def _labelled(self, example: Example) -> Iterator[Tile]:
        image = _displayable(example["image"])
        tile, size = Tile(image, self._caption(example)), image.shape[:2]
        panoptic = example.get(PANOPTIC, example.get("panoptic_gt", ()))
        if np.shape(panoptic)[:2] == size and example.get("has_panoptic", True):
            self._add_panoptic(tile, np.reshape(panoptic, size))
        elif np.shape(example.get("mask", ()))[:2] == size:
            ids = np.atleast_3d(example["mask"])[..., :1].astype(np.int64)
            tinted = 0.7 * image + 0.3 * _painted(ids[..., 0], _own_colour)
            tile.pixels = np.where(ids == 0, 0.35 * image, tinted)
        self._add_objects(tile, example)
        yield tile
        if PREDICTION in example:
            yield (predicted := Tile(image, "predicted"))
            self._add_panoptic(predicted, example[PREDICTION])

    def _add_panoptic(self, tile: Tile, ids: np.ndarray) -> None:
        facts = benchmarks.metadata(benchmarks.KITTI) | dict(self.facts)
        names = dict(enumerate(self.class_names or facts["class_names"]))
        colours = np.zeros((*ids.shape, 3))
        outlines, thickness = np.zeros(ids.shape, bool), len(ids) // 200 + 1
        stripes = np.indices(ids.shape).sum(axis=0)[..., None] // (3 * thickness) % 2
        for id in np.unique(ids).tolist():
            (number, instance), where = divmod(id, facts["divisor"]), ids == id
            name = "void" if number == facts["void_label"] else names.get(number, f"class {number}")
            colour = (
                (0, 0, 0) if name == "void" else benchmarks.COLOURS.get(name, _own_colour(number))
            )
            if instance and name != "void":
                colours[where] = _own_colour(instance + number)
                outlines |= where & ~scipy.ndimage.binary_erosion(where, iterations=thickness)
                tile.labels.append(
                    (np.median(np.argwhere(where), axis=0)[::-1], f"{name} {instance}")
                )
            elif number in facts["things"]:
                colours[where] = np.where(stripes[where], colour, 255)
                bands = np.indices((14, 14)).sum(axis=0)[..., None] // 3 % 2
                tile.legend[f"{name} (crowd)"] = np.where(bands, colour, 255)
            else:
                colours[where] = tile.legend[name] = colour
        tile.pixels = np.where(outlines[..., None], 255, 0.4 * tile.pixels + 0.6 * colours)

    def _add_objects(self, tile: Tile, example: Example) -> None:
        size = tile.pixels.shape[:2]
        for key, role in {**DEFAULTS, **self.roles}.items():
            rows = list(example.get(key, ())) if isinstance(role, Boxes | Keypoints | Masks) else []
            if "objects_valid" in example:
                rows = rows[: np.sum(example["objects_valid"])]
            if isinstance(role, Boxes) and rows:
                labels = next(
                    (example[k] for k in role.linked if "label" in k and k in example), ()
                )
                low, high = (
                    c.numpy()[:, ::-1] for c in role.corners(np.reshape(rows, (-1, 4)), size)
                )
                tile.boxes += [(box, _own_colour(i)) for i, box in enumerate(zip(low, high))]
                tile.labels += [(at + 3, self._name(label)) for at, label in zip(low, labels)]
            for number, row in enumerate(rows):
                if isinstance(role, Keypoints):
                    points = np.reshape(row, (-1, row.shape[-1]))
                    tile.dots += [(p[:2], _own_colour(number)) for p in points if p[2:].all()]
                elif isinstance(role, Masks) and row.shape == size:
                    tinted = (tile.pixels + _own_colour(number)) / 2
                    tile.pixels = np.where(row[..., None] > 0, tinted, tile.pixels)

    def _name(self, label: Any) -> str:
        number = int(np.ravel(label)[0])
        return (
            self.class_names[number] if 0 <= number < len(self.class_names) else f"label {number}"
        )

    def _caption(self, example: Example) -> str:
        has_objects = any(isinstance(role, Boxes) for role in self.roles.values())
        label = np.ravel(example.get("labels", example.get("label", ())))
        if label.dtype.kind == "f" and len(label) > 1:  # One-hot, and perhaps mixed.
            best = [n for n in np.argsort(-label)[:2] if label[n] > label.min() + 0.005]
            shares = (f"{label[n]:.0%} " * (len(best) > 1) + self._name(n) for n in best)
            return ", ".join(shares)
        label = np.ravel(example.get("label", () if has_objects else label))
        if label.dtype.kind in "iuf" and len(label) == 1:
            return self._name(label)
        for keys in (["text"], ["sequence_id", "frame_id"], ["file_name"]):
            firsts = [np.ravel(np.array(example.get(key, ()), object))[:1] for key in keys]
            if all(len(first) and isinstance(first[0], bytes) for first in firsts):
                return " / ".join(first[0].decode(errors="replace") for first in firsts)
        return ""


def _frame(clip: Example, t: int) -> Example:
    def has_time(field: Any) -> bool:
        return np.shape(field)[:1] == (len(clip["image"]),)

    return {key: field[t] if has_time(field) else field for key, field in clip.items()}


def _targets(example: Example) -> Iterator[Tile]:
    def glowing(key: str, heat: np.ndarray) -> np.ndarray:
        image = _displayable(example.get(key, example["image"]))
        return 0.4 * image * (1 - heat) + heat * (255, 220, 0)

    if "instance_center_gt" in example:
        yield Tile(glowing("image", example["instance_center_gt"][..., None]), "centres")
        yield Tile(_directions(example["instance_regression_gt"]), "offsets to the centres")
    if "frame_offset_gt" in example:
        yield Tile(glowing("prev_image", example["prev_center"]), "previous centres")
        yield Tile(_directions(example["frame_offset_gt"]), "offsets to the previous centres")
        yield Tile(np.dstack([255 * example["frame_regression_loss_weight"]] * 3), "their weight")


def _displayable(image: np.ndarray) -> np.ndarray:
    """RGB from 0 to 255, whatever value range the pipeline gave it."""
    rgb = (image[..., :3] if image.shape[2] >= 3 else image[..., [0, 0, 0]]).astype(np.float32)
    if image.dtype == np.uint8:
        return rgb
    low, high = float(rgb.min()), float(rgb.max())
    usual = [(0.0, 1.0), (-1.0, 1.0), (0.0, 255.0), (low, high)]
    low, high = next(((a, b) for a, b in usual if a - 1e-4 <= low and high <= b + 1e-4), (0, 1))
    return np.nan_to_num((rgb - low) / max(high - low, 1e-9) * 255).clip(0, 255)


def _own_colour(number: int) -> Colour:
    return tuple(round(255 * v) for v in colorsys.hsv_to_rgb(number * _GOLDEN_RATIO % 1, 0.85, 1))


def _painted(ids: np.ndarray, colour: Any) -> np.ndarray:
    distinct, inverse = np.unique(ids, return_inverse=True)
    return np.array([colour(id) for id in distinct.tolist()])[inverse.reshape(ids.shape)]


def _directions(offsets: np.ndarray) -> np.ndarray:
    """Hue for the direction, and black where there is no offset."""
    hue = np.arctan2(offsets[..., 0], offsets[..., 1]) / (2 * np.pi) % 1
    bands = [255 * hue, np.full_like(hue, 220), 255 * offsets.any(axis=2)]
    images = [Image.fromarray(band.astype(np.uint8)) for band in bands]
    return np.asarray(Image.merge("HSV", images).convert("RGB"))
