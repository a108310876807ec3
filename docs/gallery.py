"""Draws the manual's two galleries beside this file.

gallery.png shows each op that changes pixels, and detection.png the detection recipes.
"""

import dataclasses
import re
from pathlib import Path

import numpy as np
import tensorflow as tf

import tfext
from tfext.inspection import sheet
from tfext.inspection.tiles import Painter
from tfext.scripts.support import synthetic
from tfext.sources.reading import ReadContext

DOCS = Path(__file__).parent
SHEET_WIDTH = 1140

SPECS = [
    "",
    "central_crop(110)",
    "random_crop(110)",
    "inception_crop(160)",
    "resize((100, 160))",
    "pad_to(220, where='both')",
    "flip_lr(1)",
    "flip_ud(1)",
    "rot90(1)",
    "rotate(20)",
    "affine(shear=20, scale=0.8)",
    "brightness(1.5)",
    "contrast(0.4)",
    "saturation(2)",
    "sharpness(6)",
    "hue(0.25)",
    "solarize(128)",
    "posterize(2)",
    "autocontrast",
    "equalize",
    "invert",
    "grayscale",
    "gaussian_blur(3)",
    "color_jitter(0.5, 0.5, 0.5, 0.2)",
    "random_erasing(1)",
    "randaug(2, 10)",
    "randaug(3, 9, 'timm')",
    "randaug(2, 20, 'torchvision')",
    "perspective",
    "letterbox((120, 200))",
    "hsv_jitter(0.1)",
]
BATCH_SPECS = ["mixup(9)", "mixup(0, cutmix_alpha=9)"]

# Matches the code in recipes.md that defines the detection specs.
RECIPE_CODE = r"(?ms)^(early = .*?^late.*?^\)$|resize = .*?^detr.*?$|jitter = .*?$)"
# A caption for each of the variables that this code defines.
RECIPE_TITLES = {
    "early": "YOLO",
    "late": "YOLO, last epochs",
    "detr": "DETR",
    "jitter": "copy-paste",
}


def draw_sample_image() -> np.ndarray:
    """Returns three flowers under a sky, so that no flip or rotation looks like another."""
    random = np.random.default_rng(0)
    y = np.linspace(0, 1, 160)[:, None, None]
    sky = (70, 120, 200) + y * (230, 170, 20)
    grass = (70, 150, 60) * (1.35 - y)
    image = np.repeat(np.where(y < 0.45, sky, grass), 160, axis=1)
    for label, side, (top, left) in [(0, 110, (40, 0)), (6, 60, (45, 95)), (1, 45, (110, 105))]:
        flower, mask = synthetic.draw_flower(label, (side, side), random)
        image[top : top + side, left : left + side][mask] = flower[mask]
    return (30 + 0.8 * image).astype(np.uint8)


def draw_meadow(random: np.random.Generator) -> dict[str, np.ndarray]:
    """Returns a detection example: three flowers side by side, on a ground of a random colour."""
    ground = np.linspace(0.6, 1, 360)[:, None, None] * random.uniform(60, 190, 3)
    image = np.repeat(ground, 480, axis=1)
    masks = np.zeros((3, 360, 480), np.uint8)
    boxes = []
    for label, mask in enumerate(masks):
        side = int(random.integers(110, 160))
        top = random.integers(200)
        left = 160 * label
        flower, flower_mask = synthetic.draw_flower(3 * label, (side, side), random)
        mask[top : top + side, left : left + side] = flower_mask
        image[mask > 0] = flower[flower_mask]
        points_xy = np.argwhere(mask)[:, ::-1]
        boxes.append([*points_xy.min(axis=0), *points_xy.max(axis=0) + 1])
    return {
        "image": image.astype(np.uint8),
        "masks": masks,
        "boxes": np.array(boxes, np.float32),
        "labels": np.arange(3),
        "is_crowd": np.zeros(3, int),
    }


class Meadows(tfext.Source):
    """A detection dataset of four meadows."""

    class_names = ("rose", "daisy", "aster")

    def __init__(self) -> None:
        random = np.random.default_rng(1)
        examples = [draw_meadow(random) for _ in range(len(self))]
        self._columns = {
            key: np.stack([example[key] for example in examples]) for key in examples[0]
        }
        self.roles = {
            "masks": tfext.roles.Masks(),
            "boxes": tfext.roles.Boxes("xyxy", linked=["masks", "labels", "is_crowd"]),
        }

    def __len__(self) -> int:
        return 4

    def read(self, records: tf.Tensor, context: ReadContext) -> dict[str, tf.Tensor]:
        return {key: tf.gather(column, records) for key, column in self._columns.items()}


def op_tiles() -> list[sheet.Tile]:
    """Returns a tile for each spec, all from the same image."""
    image = draw_sample_image()
    tiles = []
    for spec in SPECS:
        result = tfext.pipeline(spec)({"image": image, "_seed": [3, 0]})
        tiles.append(sheet.Tile(result["image"].numpy(), spec or "the original"))
    batch = {"image": [image, 255 - image[::-1]], "labels": np.eye(2), "_seed": [1, 0]}
    for spec in BATCH_SPECS:
        tiles.append(sheet.Tile(tfext.pipeline(spec)(batch)["image"][0].numpy(), spec))
    return tiles


def read_recipes() -> dict[str, str]:
    """Returns the detection specs of recipes.md, by the names of their variables."""
    recipes: dict[str, str] = {}
    for code in re.findall(RECIPE_CODE, (DOCS / "recipes.md").read_text()):
        exec(code, recipes)
    return recipes


def detection_tiles() -> list[sheet.Tile]:
    """Returns two rows of tiles, with a column for each detection recipe of recipes.md."""
    recipes = read_recipes()
    source = Meadows()
    painter = Painter(source.class_names, source.roles)
    first_row, second_row = [], []
    for name, title in RECIPE_TITLES.items():
        spec = recipes[name] + "|letterbox(320, 255)|pad_objects(20)"
        spec = spec.replace("paste", "paste(1)") if name == "jitter" else f"drop('masks')|{spec}"
        examples = tfext.load(source, preprocess=spec, batch_size=4, seed=2).unbatch()
        first, second, *_ = (painter.tiles(example)[0] for example in examples.as_numpy_iterator())
        first_row.append(dataclasses.replace(first, caption=title))
        second_row.append(dataclasses.replace(second, caption=title))
    return first_row + second_row


def main() -> None:
    ops_sheet = sheet.draw(op_tiles(), SHEET_WIDTH, columns=6)
    sheet.save([ops_sheet], str(DOCS / "gallery.png"))
    detection_sheet = sheet.draw(detection_tiles(), SHEET_WIDTH, columns=len(RECIPE_TITLES))
    sheet.save([detection_sheet], str(DOCS / "detection.png"))


if __name__ == "__main__":
    main()
