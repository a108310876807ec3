"""Draws, beside this file, each op that changes pixels and the recipes of detection."""

import dataclasses
import re
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import tfext
from tfext.scripts.support import sheet, synthetic
from tfext.scripts.support.tiles import Painter

SPECS = [
    *("", "central_crop(110)", "random_crop(110)", "inception_crop(160)", "resize((100, 160))"),
    *("pad_to(220, where='both')", "flip_lr(1)", "flip_ud(1)", "rot90(1)", "rotate(20)"),
    *("affine(shear=20, scale=0.8)", "brightness(1.5)", "contrast(0.4)", "saturation(2)"),
    *("sharpness(6)", "hue(0.25)", "solarize(128)", "posterize(2)", "autocontrast", "equalize"),
    *("invert", "grayscale", "gaussian_blur(3)", "color_jitter(0.5, 0.5, 0.5, 0.2)"),
    *("random_erasing(1)", "randaug(2, 10)", "randaug(3, 9, 'timm')"),
    *("randaug(2, 20, 'torchvision')", "perspective", "letterbox((120, 200))", "hsv_jitter(0.1)"),
]


def picture() -> np.ndarray:
    """Three flowers under a sky, so that no flip or turn looks like another."""
    random, y = np.random.default_rng(0), np.linspace(0, 1, 160)[:, None, None]
    scene = np.where(y < 0.45, (70, 120, 200) + y * (230, 170, 20), (70, 150, 60) * (1.35 - y))
    scene = np.repeat(scene, 160, axis=1)
    for label, side, (top, left) in [(0, 110, (40, 0)), (6, 60, (45, 95)), (1, 45, (110, 105))]:
        flower, mask = synthetic.flower(label, (side, side), random)
        scene[top : top + side, left : left + side][mask] = flower[mask]
    return (30 + 0.8 * scene).astype(np.uint8)


class Meadows(tfext.Source):
    """Flowers on grounds of several colours, each with its box and mask."""

    class_names = ("rose", "daisy", "aster")

    def __init__(self) -> None:
        random, made = np.random.default_rng(1), []
        for _ in range(4):
            ground = np.linspace(0.6, 1, 360)[:, None, None] * random.uniform(60, 190, 3)
            image, masks, boxes = np.repeat(ground, 480, 1), np.zeros((3, 360, 480), np.uint8), []
            for label, own in enumerate(masks):
                side, top, left = random.integers(110, 160), random.integers(200), 160 * label
                flower, mask = synthetic.flower(3 * label, (int(side), int(side)), random)
                own[top : top + side, left : left + side] = mask
                image[own > 0], places = flower[mask], np.argwhere(own)[:, ::-1]
                boxes.append([*places.min(axis=0), *places.max(axis=0) + 1])
            made.append(
                (image.astype(np.uint8), masks, np.array(boxes, np.float32), range(3), [0] * 3)
            )
        keys = "image", "masks", "boxes", "labels", "is_crowd"
        self._arrays = dict(zip(keys, map(np.array, zip(*made))))
        self.roles = {
            "masks": tfext.roles.Masks(),
            "boxes": tfext.roles.Boxes("xyxy", linked=[keys[1], *keys[3:]]),
        }

    def __len__(self) -> int:
        return 4

    def read(self, records: tf.Tensor, context: Any) -> dict[str, Any]:
        return {key: tf.gather(array, records) for key, array in self._arrays.items()}


def detection() -> list[sheet.Tile]:
    """By the specs of recipes.md, up to where they lay out a batch."""
    page, specs, source = (
        Path(__file__).with_name("recipes.md").read_text(),
        dict[str, Any](),
        Meadows(),
    )
    for code in re.findall(
        r"(?ms)^(def yolo.*?^early.*?$|resize = .*?^detr.*?$|jitter = .*?$)", page
    ):
        exec(code, specs)
    titles = {"early": "YOLO", "late": "YOLO, last epochs", "detr": "DETR", "jitter": "copy-paste"}
    tiles = []
    for name, title in titles.items():
        spec = specs[name].partition("|convert_boxes")[0] + "|letterbox(320, 255)|pad_objects(20)"
        spec = spec.replace("paste", "paste(1)") if name == "jitter" else f"drop('masks')|{spec}"
        batches = tfext.load(source, preprocess=spec, batch_size=4, seed=2).unbatch()
        for example in batches.as_numpy_iterator():
            (tile,) = Painter(source.class_names, source.roles).tiles(example)
            tiles.append(dataclasses.replace(tile, caption=title))
    return tiles[::4] + tiles[1::4]


def main() -> None:
    example = {"image": picture(), "_seed": [3, 0]}
    tiles = [
        sheet.Tile(tfext.pipeline(spec)(example)["image"].numpy(), spec or "the original")
        for spec in SPECS
    ]
    pair = {"image": [picture(), 255 - picture()[::-1]], "labels": np.eye(2), "_seed": [1, 0]}
    for spec in ("mixup(9)", "mixup(0, cutmix_alpha=9)"):
        tiles.append(sheet.Tile(tfext.pipeline(spec)(pair)["image"][0].numpy(), spec))
    sheet.save([sheet.draw(tiles, 1140, 6)], str(Path(__file__).with_suffix(".png")))
    sheet.save([sheet.draw(detection(), 1140, 4)], str(Path(__file__).with_name("detection.png")))


if __name__ == "__main__":
    main()
