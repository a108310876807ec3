"""Draws the images of `tfext samples`: flowers, scenes of shapes, and a walking figure.

Each class has its own form and its own range of colours, so that a tiny network learns it in
seconds. Points are (x, y) in pixels, and sizes are (height, width).
"""

import colorsys
import dataclasses
import io
import math
from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageDraw

FLOWERS = ("daisy", "rose", "tulip")
SHAPES = ("circle", "square", "triangle")

_Colour = tuple[int, int, int]

_PETAL_COLOURS: dict[str, dict[str, _Colour]] = {
    "daisy": {"white": (250, 250, 248), "blue": (185, 205, 255)},
    "rose": {"red": (215, 30, 50), "pink": (245, 105, 150)},
    "tulip": {"yellow": (252, 210, 40), "orange": (250, 150, 30)},
}
# The colours at the top and at the bottom of a photo's background.
_PLACES: dict[str, tuple[_Colour, _Colour]] = {
    "in a garden": ((70, 125, 65), (30, 75, 40)),
    "in a field": ((120, 170, 215), (85, 140, 60)),
    "by a wall": ((150, 135, 120), (70, 95, 60)),
}
_STEM_GREEN = (60, 150, 65)
_PHOTO_SIZES = ((240, 320), (320, 240), (256, 256), (200, 300), (180, 240), (270, 360))
_SCENE_SIZES = ((160, 160), (144, 192), (192, 144), (120, 160))
_SHAPE_HUES = {"circle": 0.97, "square": 0.58, "triangle": 0.16}
_SUPERSAMPLING = 2  # Pillow draws no smooth edges, so images are drawn larger and then reduced.


@dataclasses.dataclass(frozen=True)
class Photo:
    """A flower. `label` is an index into `FLOWERS`."""

    jpeg: bytes
    label: int
    caption: str


@dataclasses.dataclass(frozen=True)
class Shape:
    """An object in a scene. `label` is an index into `SHAPES`, and `polygon` is Nx2 integers."""

    label: int
    polygon: np.ndarray

    @property
    def box(self) -> list[int]:
        """The bounding box, as left, top, right and bottom."""
        return [*self.polygon.min(axis=0).tolist(), *self.polygon.max(axis=0).tolist()]


@dataclasses.dataclass(frozen=True)
class Scene:
    """An image of one to three shapes, which do not overlap."""

    jpeg: bytes
    size: tuple[int, int]
    shapes: list[Shape]


def caption_words() -> list[str]:
    """Returns every word that a photo's caption may have."""
    colours = [name for colours in _PETAL_COLOURS.values() for name in colours]
    return sorted({"a", "an", *FLOWERS, *colours, *" ".join(_PLACES).split()})


def draw_photo(label: int, random: np.random.Generator) -> Photo:
    """Draws a flower of the class `label`, with a random size, colour and background."""
    flower = FLOWERS[label]
    colour_name = str(random.choice(list(_PETAL_COLOURS[flower])))
    place = str(random.choice(list(_PLACES)))
    height, width = random.choice(_PHOTO_SIZES) * _SUPERSAMPLING
    image = _draw_background((height, width), *_PLACES[place], random)
    draw = ImageDraw.Draw(image)
    centre = np.array([width, height]) * random.uniform(0.4, 0.56, 2)
    radius = min(height, width) * random.uniform(0.27, 0.38)

    foot = np.array([centre[0] + radius * random.uniform(-0.3, 0.3), height])
    draw.line([*centre, *foot], _STEM_GREEN, round(radius / 11))
    for angle in (-0.6, 0.6 - math.pi):
        _draw_petal(draw, foot, angle + random.uniform(-0.2, 0.2), radius, 0.15, _STEM_GREEN)
    draw_head = {"daisy": _draw_daisy, "rose": _draw_rose, "tulip": _draw_tulip}[flower]
    draw_head(draw, centre, radius, random.uniform(-0.3, 0.3), _PETAL_COLOURS[flower][colour_name])

    article = "an" if colour_name[0] in "aeiou" else "a"
    return Photo(_encode(image), label, f"{article} {colour_name} {flower} {place}")


def _draw_daisy(
    draw: ImageDraw.ImageDraw, centre: np.ndarray, radius: float, tilt: float, colour: _Colour
) -> None:
    for angle in np.linspace(0, 2 * math.pi, 16, endpoint=False):
        _draw_petal(draw, centre, angle + tilt, radius, 0.12, colour)
    draw.circle(centre.tolist(), radius * 0.22, (245, 190, 30), (190, 130, 20), 3)


def _draw_rose(
    draw: ImageDraw.ImageDraw, centre: np.ndarray, radius: float, tilt: float, colour: _Colour
) -> None:
    for ring, fraction in enumerate([1, 0.78, 0.56, 0.36, 0.18]):
        shade = _shade(colour, 1 - 0.07 * ring)
        for angle in np.linspace(0, 2 * math.pi, 5, endpoint=False):
            _draw_petal(draw, centre, angle + tilt + 0.7 * ring, radius * fraction, 0.48, shade)


def _draw_tulip(
    draw: ImageDraw.ImageDraw, centre: np.ndarray, radius: float, tilt: float, colour: _Colour
) -> None:
    upwards = tilt - math.pi / 2
    base = centre - 0.7 * radius * _direction(upwards)
    for spread, brightness in [(-0.3, 0.85), (0.3, 0.92), (0, 1)]:
        _draw_petal(draw, base, upwards + spread, 1.6 * radius, 0.27, _shade(colour, brightness))


def _draw_petal(
    draw: ImageDraw.ImageDraw,
    base: np.ndarray,
    angle: float,
    length: float,
    half_width: float,
    colour: _Colour,
) -> None:
    """Draws an ellipse that starts at `base`. `half_width` is a fraction of `length`."""
    around = np.linspace(0, 2 * math.pi, 40)[:, None]
    along = (1 - np.cos(around)) / 2 * _direction(angle)
    across = half_width * np.sin(around) * _direction(angle + math.pi / 2)
    outline = (base + length * (along + across)).ravel().tolist()
    draw.polygon(outline, colour)
    draw.line(outline, _shade(colour, 0.7), _SUPERSAMPLING)


def draw_scene(random: np.random.Generator) -> Scene:
    """Draws one to three shapes on a grey background."""
    height, width = random.choice(_SCENE_SIZES).tolist()
    large_size = (height * _SUPERSAMPLING, width * _SUPERSAMPLING)
    image = _draw_background(large_size, (105, 110, 120), (60, 65, 70), random)
    shapes: list[Shape] = []
    for _ in range(random.integers(2, 6)):
        label = int(random.integers(len(SHAPES)))
        radius = round(min(height, width) * random.uniform(0.1, 0.22))
        centre = random.integers(radius + 1, [width - radius, height - radius])
        shape = Shape(label, centre + np.rint(radius * _unit_polygon(SHAPES[label])).astype(int))
        if len(shapes) == 3 or any(_overlap(shape, other) for other in shapes):
            continue
        shapes.append(shape)
        hue = (_SHAPE_HUES[SHAPES[label]] + random.uniform(-0.04, 0.04)) % 1
        rgb = colorsys.hsv_to_rgb(hue, random.uniform(0.6, 0.9), random.uniform(0.8, 1))
        colour = tuple(round(255 * channel) for channel in rgb)
        ImageDraw.Draw(image).polygon((shape.polygon * _SUPERSAMPLING).ravel().tolist(), colour)
    return Scene(_encode(image), (height, width), shapes)


def _unit_polygon(name: str) -> np.ndarray:
    """Returns the outline of a shape that reaches from -1 to 1 on both axes."""
    if name == "square":
        return np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
    if name == "triangle":
        return np.array([[0, -1], [1, 1], [-1, 1]])
    return np.stack([_direction(step * math.pi / 12) for step in range(24)])


def _overlap(first: Shape, second: Shape) -> bool:
    starts = np.maximum(first.box[:2], second.box[:2])
    ends = np.minimum(first.box[2:], second.box[2:])
    return bool((starts <= ends).all())


def draw_walk(
    size: tuple[int, int], num_frames: int, speed: float, random: np.random.Generator
) -> Iterator[Image.Image]:
    """Yields the frames of a stick figure that moves right by `speed` pixels in each."""
    height, _ = size
    background = _draw_background(size, *_PLACES["in a field"], random)
    start = random.uniform(12, 28)
    limb = height / 4
    for time in range(num_frames):
        frame = background.copy()
        draw = ImageDraw.Draw(frame)
        hip = np.array([start + speed * time, 0.62 * height])
        neck = hip + limb * _direction(0.1 * speed - math.pi / 2)
        swing = (0.25 + 0.2 * speed) * math.sin(0.25 * speed * time)
        for joint in (hip, neck):
            for angle in (math.pi / 2 + swing, math.pi / 2 - swing):
                draw.line([*joint, *(joint + limb * _direction(angle))], "navy", 3)
        draw.line([*hip, *neck], "firebrick", 6)
        draw.circle((neck[0], neck[1] - limb / 4), limb / 4, "bisque")
        yield frame


def _draw_background(
    size: tuple[int, int], top: _Colour, bottom: _Colour, random: np.random.Generator
) -> Image.Image:
    """Returns a gradient with soft patches of light, like a scene that is out of focus."""
    height, width = size
    coarse = np.linspace(top, bottom, 8)[:, None] * random.uniform(0.8, 1.15, (8, 8, 1))
    image = Image.fromarray(coarse.astype(np.uint8))
    return image.resize((width, height), Image.Resampling.BICUBIC)


def _direction(angle: float) -> np.ndarray:
    return np.array([math.cos(angle), math.sin(angle)])


def _shade(colour: _Colour, brightness: float) -> _Colour:
    red, green, blue = (round(channel * brightness) for channel in colour)
    return red, green, blue


def _encode(large_image: Image.Image) -> bytes:
    jpeg = io.BytesIO()
    large_image.reduce(_SUPERSAMPLING).save(jpeg, "JPEG", quality=90)
    return jpeg.getvalue()
