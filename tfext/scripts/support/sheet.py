"""Draws examples as a contact sheet."""

import colorsys
import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from tfext.common import storage
from tfext.engine.fields import keys_present
from tfext.step.benchmarks import COLOURS, DIVISOR, KITTI, VOID_CLASS

WIDTH = 1200
_GAP, _CAPTION = 6, 20
_GOLDEN_RATIO = 0.618034  # As a step round the colour wheel, it keeps near ids far apart.

Example = Mapping[str, Any]


def draw(examples: Iterable[Example], class_names: Sequence[str]) -> Image.Image:
    tiles = [tile for example in examples for tile in _tiles(example, class_names)]
    if not tiles:
        raise ValueError("There are no examples to draw.")
    aspect = float(np.clip(np.median([p.shape[1] / p.shape[0] for p, _ in tiles]), 0.5, 4))
    columns = max(round(6 / aspect), 3)
    width = (WIDTH - _GAP) // columns - _GAP
    height = round(width / aspect)
    pitch = height + _CAPTION + _GAP
    sheet = Image.new("RGB", (WIDTH, -(-len(tiles) // columns) * pitch + _GAP), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(13)
    for index, (pixels, caption) in enumerate(tiles):
        x, y = _GAP + index % columns * (width + _GAP), _GAP + index // columns * pitch
        sheet.paste(
            ImageOps.contain(Image.fromarray(pixels.astype(np.uint8)), (width, height)), (x, y)
        )
        caption = " ".join(caption.split())[:200]
        while font.getlength(caption) > width:
            caption = caption[:-2] + "…"
        pen.text((x, y + height + 2), caption, "black", font)
    return sheet


def stack(sheets: Sequence[Image.Image]) -> Image.Image:
    return Image.fromarray(np.concatenate(list(map(np.asarray, sheets))))


def save(sheet: Image.Image, path: str) -> None:
    extension = os.path.splitext(path)[1].lower()
    if extension not in (".png", ".jpg", ".jpeg", ".webp"):
        raise ValueError(f"{path}: the sheet's name must end in .png, .jpg or .webp.")
    content = io.BytesIO()
    sheet.save(content, Image.registered_extensions()[extension])
    storage.write(path, content.getvalue())


def _tiles(example: Example, class_names: Sequence[str]) -> Iterator[tuple[np.ndarray, str]]:
    if np.ndim(example.get("image", ())) != 3:
        raise ValueError(f'There is no decoded "image" to draw. {keys_present(example)}')
    image = overlaid = _displayable(example["image"])
    panoptic = example.get("panoptic", example.get("panoptic_gt", ()))
    if np.shape(panoptic)[:2] == image.shape[:2] and example.get("has_panoptic", True):
        ids = np.reshape(panoptic, image.shape[:2])
        overlaid = 0.4 * image + 0.6 * _panoptic_colours(ids, class_names or KITTI.class_names)
    elif np.shape(example.get("mask", ()))[:2] == image.shape[:2]:
        ids = np.atleast_3d(example["mask"])[..., :1].astype(np.int64)
        overlaid = np.where(
            ids == 0, 0.35 * image, 0.7 * image + 0.3 * _paint(ids[..., 0], _track_colour)
        )
    yield overlaid, _caption(example, class_names)

    if "instance_center_gt" in example:
        heat = example["instance_center_gt"][..., None]
        yield 0.4 * image * (1 - heat) + heat * (255, 220, 0), "centres"
        yield _directions(example["instance_regression_gt"]), "offsets to the centres"
    if "frame_offset_gt" in example:
        heat = example["prev_center"]
        previous = _displayable(example.get("prev_image", example["image"]))
        yield 0.4 * previous * (1 - heat) + heat * (255, 220, 0), "previous centres"
        yield _directions(example["frame_offset_gt"]), "offsets to the previous centres"
        yield (
            np.repeat(255 * example["frame_regression_loss_weight"][..., None], 3, 2),
            "their weight",
        )


def _displayable(image: np.ndarray) -> np.ndarray:
    """RGB from 0 to 255, whatever value range the pipeline gave it."""
    rgb = (image[..., :3] if image.shape[2] >= 3 else image[..., [0, 0, 0]]).astype(np.float32)
    if image.dtype == np.uint8:
        return rgb
    low, high = float(rgb.min()), float(rgb.max())
    usual = [(0.0, 1.0), (-1.0, 1.0), (0.0, 255.0), (low, high)]
    low, high = next(((a, b) for a, b in usual if a <= low and high <= b), (0, 1))
    return np.nan_to_num((rgb - low) / max(high - low, 1e-9) * 255)


def _caption(example: Example, class_names: Sequence[str]) -> str:
    label = next((example[key] for key in ("label", "labels") if key in example), None)
    if label is not None and np.asarray(label).dtype.kind in "iuf" and np.size(label):
        is_one_hot = np.size(label) == len(class_names) > 1
        number = int(np.argmax(label) if is_one_hot else np.ravel(label)[0])
        if is_one_hot or np.size(label) == 1:
            return class_names[number] if 0 <= number < len(class_names) else f"label {number}"
    for keys in (["text"], ["sequence_id", "frame_id"], ["file_name"]):
        if all(isinstance(example.get(key), bytes) for key in keys):
            return " / ".join(example[key].decode(errors="replace") for key in keys)
    return ""


def _panoptic_colours(ids: np.ndarray, class_names: Sequence[str]) -> np.ndarray:
    def colour(id: int) -> Sequence[float]:
        number, instance = divmod(id, DIVISOR)
        if number == VOID_CLASS:
            return 0, 0, 0
        name = class_names[number] if 0 <= number < len(class_names) else ""
        return COLOURS[name] if name in COLOURS and not instance else _track_colour(id + number)

    return _paint(ids, colour)


def _track_colour(id: int) -> Sequence[float]:
    return [255 * value for value in colorsys.hsv_to_rgb(id * _GOLDEN_RATIO % 1, 0.85, 1)]


def _paint(ids: np.ndarray, colour: Any) -> np.ndarray:
    distinct, inverse = np.unique(ids, return_inverse=True)
    return np.array([colour(id) for id in distinct.tolist()])[inverse.reshape(ids.shape)]


def _directions(offsets: np.ndarray) -> np.ndarray:
    """Hue for the direction, and black where there is no offset."""
    hue = np.arctan2(offsets[..., 0], offsets[..., 1]) / (2 * np.pi) % 1
    bands = [255 * hue, np.full_like(hue, 220), 255 * offsets.any(axis=2)]
    images = [Image.fromarray(band.astype(np.uint8)) for band in bands]
    return np.asarray(Image.merge("HSV", images).convert("RGB"))
