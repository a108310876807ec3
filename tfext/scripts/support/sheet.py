"""Lays out tiles as a contact sheet or an animation, with a legend."""

import dataclasses
import io
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from tfext import storage

WIDTH = 1200
_GAP, _CAPTION, _FRAME_MS = 6, 20, 100
_FONT = ImageFont.load_default(13)

Colour = tuple[int, ...]


@dataclasses.dataclass
class Tile:
    """Marks are in the pixels' (x, y), and are drawn after scaling so that they stay sharp."""

    pixels: np.ndarray
    caption: str = ""
    boxes: list[tuple[Any, Colour]] = dataclasses.field(default_factory=list)
    dots: list[tuple[Any, Colour]] = dataclasses.field(default_factory=list)
    labels: list[tuple[Any, str]] = dataclasses.field(default_factory=list)
    legend: dict[str, Any] = dataclasses.field(default_factory=dict)  # By name, a patch of pixels.


def draw(tiles: Sequence[Tile], width: int = WIDTH, columns: int | None = None) -> Image.Image:
    return stack([_grid(tiles, width, columns), _legend(_keys(tiles), width)])


def animate(frames: Sequence[Sequence[Tile]], width: int = WIDTH) -> list[Image.Image]:
    """Wide tiles stand above one another, and others side by side."""
    height, own_width = frames[0][0].pixels.shape[:2]
    columns = 1 if own_width > 2 * height else len(frames[0])
    legend = _legend(_keys([tile for tiles in frames for tile in tiles]), width)
    pictures = [stack([_grid(tiles, width, columns), legend]) for tiles in frames]
    return [ImageOps.pad(each, pictures[0].size, color="white") for each in pictures]


def stack(sheets: Sequence[Image.Image]) -> Image.Image:
    return Image.fromarray(np.concatenate(list(map(np.asarray, sheets))))


def save(pictures: Sequence[Image.Image], path: str) -> None:
    """Several are an animation."""
    extension, content = os.path.splitext(path)[1].lower(), io.BytesIO()
    if extension not in (".png", ".jpg", ".jpeg", ".webp", ".gif"):
        raise ValueError(f"{path}: the image's name must end in .png, .jpg, .webp or .gif.")
    first, *later = pictures
    options = {"save_all": True, "append_images": later, "duration": _FRAME_MS, "loop": 0}
    first.save(content, Image.registered_extensions()[extension], **(options if later else {}))
    storage.write(path, content.getvalue())


def _grid(tiles: Sequence[Tile], whole_width: int, columns: int | None) -> Image.Image:
    aspects = [tile.pixels.shape[1] / tile.pixels.shape[0] for tile in tiles]
    aspect = float(np.clip(np.median(aspects), 0.5, 4))
    columns = columns or max(round(6 / aspect), 3)
    width = max((whole_width - _GAP) // columns - _GAP, 4)
    height = round(width / aspect)
    pitch = height + _CAPTION + _GAP
    sheet = Image.new("RGB", (whole_width, -(-len(tiles) // columns) * pitch + _GAP), "white")
    for index, tile in enumerate(tiles):
        x, y = _GAP + index % columns * (width + _GAP), _GAP + index // columns * pitch
        sheet.paste(_marked(tile, (width, height)), (x, y))
        caption = " ".join(tile.caption.split())[:200]
        while len(caption) > 1 and _FONT.getlength(caption) > width:
            caption = caption[:-2] + "…"
        ImageDraw.Draw(sheet).text((x, y + height + 2), caption, "black", _FONT)
    return sheet


def _marked(tile: Tile, size: tuple[int, int]) -> Image.Image:
    height, width = tile.pixels.shape[:2]
    scale = min(size[0] / width, size[1] / height)
    scaled = [max(round(side * scale), 1) for side in (width, height)]
    picture = Image.fromarray(tile.pixels.astype(np.uint8)).resize((scaled[0], scaled[1]))
    pen = ImageDraw.Draw(picture)
    for corners, colour in tile.boxes:
        pen.rectangle(
            np.sort(np.reshape(corners, (2, 2)) * scale, 0).ravel().tolist(), None, colour, 2
        )
    for place, colour in tile.dots:
        pen.circle(np.multiply(place, scale).tolist(), 2.5, colour, "black")
    for place, text in tile.labels:
        room = np.subtract(scaled, [_FONT.getlength(text), 15])
        corner = np.minimum(np.multiply(place, scale), room).clip(0).tolist()
        pen.text(corner, text, "white", _FONT, stroke_width=1, stroke_fill="black")
    return picture


def _keys(tiles: Sequence[Tile]) -> dict[str, Any]:
    return {name: patch for tile in tiles for name, patch in tile.legend.items()}


def _legend(patches: Mapping[str, Any], width: int) -> Image.Image:
    legend, x, y = Image.new("RGB", (width, len(patches) * _CAPTION), "white"), _GAP, 0
    for name, patch in sorted(patches.items()):
        length = round(_FONT.getlength(name)) + 32
        if x + length > width and x > _GAP:
            x, y = _GAP, y + _CAPTION
        legend.paste(Image.fromarray(np.broadcast_to(patch, (14, 14, 3)).astype(np.uint8)), (x, y))
        ImageDraw.Draw(legend).text((x + 18, y), name, "black", _FONT)
        x += length
    return legend.crop((0, 0, width, (y + _CAPTION) * bool(patches)))
