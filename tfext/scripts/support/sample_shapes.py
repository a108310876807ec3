"""Writes scenes of shapes in the annotation formats of COCO, YOLO, VOC and LabelMe.

Each function writes one dataset into a new folder, and returns a description of it.
"""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import yaml
from PIL import Image, ImageDraw

from tfext.scripts.support import sample_drawing
from tfext.scripts.support.sample_drawing import SHAPES, Scene, Shape

# VOC's colours for the background and its first three classes.
_VOC_PALETTE = [0, 0, 0, 128, 0, 0, 0, 128, 0, 128, 128, 0]


def write_coco(folder: Path) -> str:
    scenes = _write_images(folder / "images", count=24, seed=1)
    images: list[dict[str, object]] = []
    annotations: list[dict[str, object]] = []
    for image_id, (stem, scene) in enumerate(scenes.items(), start=1):
        height, width = scene.size
        images.append(
            {"id": image_id, "file_name": f"{stem}.jpg", "height": height, "width": width}
        )
        for shape in scene.shapes:
            left, top, right, bottom = shape.box
            annotation = {
                "id": len(annotations) + 1,
                "image_id": image_id,
                "category_id": shape.label + 1,
                "bbox": [left, top, right - left, bottom - top],
                "segmentation": [shape.polygon.ravel().tolist()],
                "area": _area(shape),
                "iscrowd": 0,
            }
            annotations.append(annotation)
    instances = {
        "info": {"description": "Synthetic shapes"},
        "images": images,
        "annotations": annotations,
        "categories": [{"id": id, "name": name} for id, name in enumerate(SHAPES, start=1)],
    }
    (folder / "instances.json").write_text(json.dumps(instances))
    return f"{len(scenes)} images with boxes and polygons of three classes: {', '.join(SHAPES)}"


def _area(shape: Shape) -> float:
    """Returns the area of a shape's polygon, by the shoelace formula."""
    x, y = shape.polygon.T
    return float(abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2)


def write_yolo(folder: Path) -> str:
    counts = {"train": 160, "val": 40}
    for seed, (split, count) in enumerate(counts.items(), start=2):
        labels = folder / "labels" / split
        labels.mkdir(parents=True)
        for stem, scene in _write_images(folder / "images" / split, count, seed).items():
            lines = [_yolo_line(shape, scene.size) for shape in scene.shapes]
            (labels / f"{stem}.txt").write_text("".join(lines))
    settings = {"train": "images/train", "val": "images/val", "names": dict(enumerate(SHAPES))}
    (folder / "data.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    return f"{counts['train']} training and {counts['val']} validation images of shapes, with boxes"


def _yolo_line(shape: Shape, size: tuple[int, int]) -> str:
    height, width = size
    left, top, right, bottom = np.divide(shape.box, [width, height, width, height])
    numbers = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
    return f"{shape.label} {' '.join(f'{number:.6f}' for number in numbers)}\n"


def write_voc(folder: Path) -> str:
    scenes = _write_images(folder / "JPEGImages", count=8, seed=4)
    (folder / "Annotations").mkdir()
    (folder / "SegmentationClass").mkdir()
    for stem, scene in scenes.items():
        _voc_annotation(f"{stem}.jpg", scene).write(folder / "Annotations" / f"{stem}.xml")
        height, width = scene.size
        mask = Image.new("P", (width, height))
        mask.putpalette(_VOC_PALETTE)
        for shape in scene.shapes:
            ImageDraw.Draw(mask).polygon(shape.polygon.ravel().tolist(), shape.label + 1)
        mask.save(folder / "SegmentationClass" / f"{stem}.png", bits=8)
    return f"{len(scenes)} images of shapes, with boxes in XML files and masks in PNG files"


def _voc_annotation(file_name: str, scene: Scene) -> ElementTree.ElementTree:
    def add(parent: ElementTree.Element, tag: str, **children: object) -> ElementTree.Element:
        element = ElementTree.SubElement(parent, tag)
        for name, value in children.items():
            ElementTree.SubElement(element, name).text = str(value)
        return element

    root = ElementTree.Element("annotation")
    add(root, "filename").text = file_name
    height, width = scene.size
    add(root, "size", width=width, height=height, depth=3)
    for shape in scene.shapes:
        left, top, right, bottom = shape.box
        element = add(root, "object", name=SHAPES[shape.label], truncated=0, difficult=0)
        add(element, "bndbox", xmin=left, ymin=top, xmax=right, ymax=bottom)
    ElementTree.indent(root)
    return ElementTree.ElementTree(root)


def write_labelme(folder: Path) -> str:
    scenes = _write_images(folder, count=4, seed=5)
    for stem, scene in scenes.items():
        shapes = [
            {
                "label": SHAPES[shape.label],
                "points": shape.polygon.tolist(),
                "group_id": None,
                "shape_type": "polygon",
            }
            for shape in scene.shapes
        ]
        height, width = scene.size
        annotation = {
            "shapes": shapes,
            "imagePath": f"{stem}.jpg",
            "imageData": None,
            "imageHeight": height,
            "imageWidth": width,
        }
        (folder / f"{stem}.json").write_text(json.dumps(annotation))
    return f"{len(scenes)} images of shapes, each with its polygons in a JSON file"


def _write_images(folder: Path, count: int, seed: int) -> dict[str, Scene]:
    """Writes 000.jpg, 001.jpg and so on, and returns the scene of each by its stem."""
    random = np.random.default_rng(seed)
    scenes = {f"{index:03d}": sample_drawing.draw_scene(random) for index in range(count)}
    folder.mkdir(parents=True)
    for stem, scene in scenes.items():
        (folder / f"{stem}.jpg").write_bytes(scene.jpeg)
    return scenes
