"""Draws gallery.png beside this file: each op that changes pixels, on a synthetic picture."""

from pathlib import Path

import numpy as np

import tfext
from tfext.scripts.support import sheet, synthetic

SPECS = [
    *("", "central_crop(110)", "random_crop(110)", "inception_crop(160)", "resize((100, 160))"),
    *("pad_to(220, where='both')", "flip_lr(1)", "flip_ud(1)", "rot90(1)", "rotate(20)"),
    *("affine(shear=20, scale=0.8)", "brightness(1.5)", "contrast(0.4)", "saturation(2)"),
    *("sharpness(6)", "hue(0.25)", "solarize(128)", "posterize(2)", "autocontrast", "equalize"),
    *("invert", "grayscale", "gaussian_blur(3)", "color_jitter(0.5, 0.5, 0.5, 0.2)"),
    *("random_erasing(1)", "randaug(2, 10)", "randaug(3, 9, 'timm')"),
    "randaug(2, 20, 'torchvision')",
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


if __name__ == "__main__":
    main()
