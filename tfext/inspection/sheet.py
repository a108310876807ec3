"""Lays out tiles as a contact sheet or an animation, with a legend."""

import contextlib
import dataclasses
import functools
import io
import itertools
import math
import os
import textwrap
import unicodedata
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont, ImageOps

from tfext import storage
from tfext.inspection.problems import Problem

# All sizes are in pixels.
_DEFAULT_WIDTH = 1200
_GAP = 6
_LINE_HEIGHT = 20  # Of a caption, and of a row of the legend.
_LABEL_HEIGHT = 15
_LABEL_GAP = 4  # Between labels on one line.
SWATCH_SIDE = 14
_FONT_SIZE = 13
_FONT = ImageFont.load_default(_FONT_SIZE)  # It has little more than ASCII.
_SYSTEM_FONTS = ("DejaVuSans.ttf", "LiberationSans-Regular.ttf", "Arial.ttf", "arial.ttf")

_MAX_CAPTION_LENGTH = 200
_MAX_TILES_IN_OWN_ROW = 10
_FRAME_MILLISECONDS = 100
_PROBLEM_BACKGROUND = (255, 225, 225)
_PROBLEM_TEXT = (150, 0, 0)

Colour = tuple[int, ...]


@dataclasses.dataclass
class Tile:
    """One image of a sheet, with the marks to draw on it.

    Positions are (x, y) in `pixels`. Marks are drawn after the image is scaled, so they stay sharp.

    Attributes:
      pixels: HxWx3 values from 0 to 255.
      caption: The text below the image.
      boxes: Two opposite corners and a colour, for each box.
      dots: A position and a colour, for each dot.
      labels: A position and a text, for each label. One that would cover an earlier one is left
        out, so the most important come first.
      legend: What the tile adds to the legend: by name, a colour or a square of `SWATCH_SIDE`.
      message: A text to write over the whole image.
    """

    pixels: np.ndarray
    caption: str = ""
    boxes: list[tuple[np.ndarray, Colour]] = dataclasses.field(default_factory=list)
    dots: list[tuple[np.ndarray, Colour]] = dataclasses.field(default_factory=list)
    labels: list[tuple[np.ndarray, str]] = dataclasses.field(default_factory=list)
    legend: dict[str, ArrayLike] = dataclasses.field(default_factory=dict)
    message: str = ""


def problem_tiles(problem: Problem, shaped_like: Sequence[Tile]) -> list[Tile]:
    """Returns the tiles for a bad example. The first has its name and reason."""
    first, *others = (
        Tile(np.broadcast_to(_PROBLEM_BACKGROUND, tile.pixels.shape)) for tile in shaped_like
    )
    # The end of a path tells more than its start, and there is room for little.
    short_name = "/".join(problem.name.split("/")[-2:])
    first.message = str(problem._replace(name=short_name))
    first.caption = os.path.basename(problem.name)
    return [first, *others]


def draw_examples(
    tiles_by_example: Sequence[Sequence[Tile]], width: int, columns: int | None
) -> Image.Image:
    """Like `draw`, but by default an example that has a few tiles gets a row of its own."""
    tiles_per_example = len(tiles_by_example[0])
    if columns is None and 1 < tiles_per_example <= _MAX_TILES_IN_OWN_ROW:
        columns = tiles_per_example
    return draw(list(itertools.chain.from_iterable(tiles_by_example)), width, columns)


def draw(
    tiles: Sequence[Tile], width: int = _DEFAULT_WIDTH, columns: int | None = None
) -> Image.Image:
    """Returns a grid of the tiles above their legend. By default their shape sets `columns`."""
    return stack([_draw_grid(tiles, width, columns), _draw_legend(tiles, width)])


def animate(frames: Sequence[Sequence[Tile]], width: int = _DEFAULT_WIDTH) -> list[Image.Image]:
    """Returns a sheet for each frame's tiles. All have the same size and the same legend."""
    # Wide tiles go above one another, and others side by side.
    tile_height, tile_width = frames[0][0].pixels.shape[:2]
    columns = 1 if tile_width > 2 * tile_height else len(frames[0])
    legend = _draw_legend([tile for tiles in frames for tile in tiles], width)
    sheets = [stack([_draw_grid(tiles, width, columns), legend]) for tiles in frames]
    return [ImageOps.pad(sheet, sheets[0].size, color="white") for sheet in sheets]


def stack(sheets: Sequence[Image.Image]) -> Image.Image:
    """Joins images of one width from top to bottom."""
    return Image.fromarray(np.concatenate([np.asarray(sheet) for sheet in sheets]))


def save(images: Sequence[Image.Image], path: str) -> None:
    """Writes one image, or several as an animation, in the format of the path's extension."""
    extension = os.path.splitext(path)[1].lower()
    if extension not in (".png", ".jpg", ".jpeg", ".webp", ".gif"):
        raise ValueError(f"{path}: the image's name must end in .png, .jpg, .webp or .gif.")
    format = Image.registered_extensions()[extension]
    first, *rest = images
    content = io.BytesIO()
    if rest:
        first.save(
            content, format, save_all=True, append_images=rest, duration=_FRAME_MILLISECONDS, loop=0
        )
    else:
        first.save(content, format)
    storage.write(path, content.getvalue())


def _draw_grid(tiles: Sequence[Tile], sheet_width: int, columns: int | None) -> Image.Image:
    # Every cell has the shape of a typical tile.
    aspects = [tile.pixels.shape[1] / tile.pixels.shape[0] for tile in tiles]
    aspect = float(np.clip(np.median(aspects), 0.5, 4))
    if not columns:
        columns = max(round(6 / aspect), 3)  # Six square tiles to a row, or fewer wide ones.
    cell_width = max((sheet_width - _GAP) // columns - _GAP, 4)
    cell_height = round(cell_width / aspect)
    row_height = cell_height + _LINE_HEIGHT + _GAP
    rows = math.ceil(len(tiles) / columns)

    sheet = Image.new("RGB", (sheet_width, rows * row_height + _GAP), "white")
    for index, tile in enumerate(tiles):
        row, column = divmod(index, columns)
        x = _GAP + column * (cell_width + _GAP)
        y = _GAP + row * row_height
        sheet.paste(_draw_tile(tile, cell_width, cell_height), (x, y))
        caption = _shorten(tile.caption, cell_width)
        _write(sheet, (x, y + cell_height + 2), caption)
    return sheet


def _shorten(caption: str, width: int) -> str:
    """Puts the caption on one line, and cuts it to fit the width."""
    caption = " ".join(caption.split())[:_MAX_CAPTION_LENGTH]
    while len(caption) > 1 and _text_width(caption) > width:
        caption = caption[:-2] + "…"
    return caption


def _draw_tile(tile: Tile, max_width: int, max_height: int) -> Image.Image:
    """Scales the tile's image to fit, and draws its marks."""
    height, width = tile.pixels.shape[:2]
    scale = min(max_width / width, max_height / height)
    size = (max(round(width * scale), 1), max(round(height * scale), 1))
    image = Image.fromarray(tile.pixels.astype(np.uint8)).resize(size)

    pen = ImageDraw.Draw(image)
    for corners, colour in tile.boxes:
        ordered_corners = np.sort(corners * scale, axis=0)
        pen.rectangle(ordered_corners.ravel().tolist(), outline=colour, width=2)
    for position, colour in tile.dots:
        pen.circle((position * scale).tolist(), radius=2.5, fill=colour, outline="black")
    _draw_labels(image, tile.labels, scale)
    for number, line in enumerate(_wrap(tile.message, size[0] - 2 * _GAP)):
        _write(image, (_GAP, _GAP + number * _LABEL_HEIGHT), line, _PROBLEM_TEXT)
    return image


def _draw_labels(
    image: Image.Image, labels: Sequence[tuple[np.ndarray, str]], scale: float
) -> None:
    """Writes each label that does not cover an earlier one."""
    taken: list[tuple[np.ndarray, np.ndarray]] = []
    for position, text in labels:
        extent = np.array([_text_width(text), _LABEL_HEIGHT])
        # Move the text so that it stays inside the image.
        start = np.minimum(position * scale, image.size - extent).clip(0)
        end = start + extent + [_LABEL_GAP, 0]
        if not any(np.all((start < high) & (low < end)) for low, high in taken):
            taken.append((start, end))
            _write(image, tuple(start.tolist()), text, "white", outline=1)


def _wrap(text: str, width: int) -> list[str]:
    """Breaks a text into lines that fit the width, as far as lines of one character can."""
    for max_characters in range(min(len(text), _MAX_CAPTION_LENGTH), 0, -1):
        lines = textwrap.wrap(text, max_characters, break_on_hyphens=False)
        if all(_text_width(line) <= width for line in lines):
            return lines
    return list(text)


def _draw_legend(tiles: Sequence[Tile], width: int) -> Image.Image:
    """Draws the legend entries of all tiles in rows. Without entries, its height is 0."""
    swatches = {name: swatch for tile in tiles for name, swatch in tile.legend.items()}
    if not swatches:
        return Image.new("RGB", (width, 0))
    legend = Image.new("RGB", (width, len(swatches) * _LINE_HEIGHT), "white")
    text_offset = SWATCH_SIDE + 4
    x, y = _GAP, 0
    for name, swatch in sorted(swatches.items()):
        entry_width = text_offset + round(_text_width(name)) + SWATCH_SIDE
        if x + entry_width > width and x > _GAP:
            x, y = _GAP, y + _LINE_HEIGHT
        pixels = np.broadcast_to(swatch, (SWATCH_SIDE, SWATCH_SIDE, 3)).astype(np.uint8)
        legend.paste(Image.fromarray(pixels), (x, y))
        _write(legend, (x + text_offset, y), name)
        x += entry_width
    return legend.crop((0, 0, width, y + _LINE_HEIGHT))


def _write(
    image: Image.Image,
    corner: tuple[float, float],
    text: str,
    colour: Colour | str = "black",
    outline: int = 0,
) -> None:
    text, font = _choose_font(text)
    pen = ImageDraw.Draw(image)
    pen.text(corner, text, fill=colour, font=font, stroke_width=outline, stroke_fill="black")


def _text_width(text: str) -> float:
    text, font = _choose_font(text)
    return font.getlength(text)


def _choose_font(text: str) -> tuple[str, ImageFont.FreeTypeFont | ImageFont.ImageFont]:
    """Returns the text to write and its font. If no font has accents, the text loses them."""
    if text.removesuffix("…").isascii():
        return text, _FONT
    if font := _find_system_font():
        return unicodedata.normalize("NFC", text), font
    letters = unicodedata.normalize("NFD", text)
    return "".join(letter for letter in letters if not unicodedata.combining(letter)), _FONT


@functools.cache
def _find_system_font() -> ImageFont.FreeTypeFont | None:
    for name in _SYSTEM_FONTS:
        with contextlib.suppress(OSError):
            return ImageFont.truetype(name, _FONT_SIZE)  # Pillow searches the system's folders.
    return None
