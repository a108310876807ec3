"""PASCAL VOC's boxes: an XML file for each image."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from xml.etree import ElementTree

import defusedxml.ElementTree
import numpy as np

from tfext import storage
from tfext.common import arguments
from tfext.sources import image_formats, splits
from tfext.sources.detection import object_table, sidecars
from tfext.sources.detection.annotated import Annotated
from tfext.sources.detection.sidecars import NamedObject, Sidecar, Sidecars

_FLAGS = ("difficult", "truncated")
_MAX_IMAGE_SIDE = 2**31 - 1
_MAX_COORDINATE = 2**24  # float32 holds every whole number up to here.


class VocSplit(NamedTuple):
    """Where one split of a VOC dataset is."""

    folder: str  # It holds the images and XML files, directly or in JPEGImages/ and Annotations/.
    list_file: str | None = None  # The file that lists the stems of the split's images.
    stem_prefix: str = ""  # "train/" if the split is in images/train/ and Annotations/train/.


class _VocObject(NamedObject):
    difficult: int
    truncated: int


class Voc(Annotated):
    """A source of images with boxes in PASCAL VOC's format, which has an XML file for each image.

        train = tfext.Voc("VOCdevkit/VOC2012", "train")

    Each example has the fields that `Coco` gives for boxes, and the bools `difficult` and
    `truncated` for each object. Boxes keep the numbers that the files have, so those of the
    official dataset count pixels from 1.

    Args:
      root: The official tree with Annotations/, or a folder with XML files beside their images.
      split: The name of a list in ImageSets/Main, or of a split's subfolder. It is needed if there
        are several.
      class_names: The classes, in the order of their labels. By default they are those of the
        root's labelmap.txt, class_names.txt, classes.txt or labels.txt, or else those in use in
        all splits, sorted.
      unpaired: What to do with an XML file without its image, or the reverse: "error" or "drop".
        "keep" gives such an image no objects, which is always done in a test split.
    """

    never_throws = True

    def __init__(
        self,
        root: str | os.PathLike[str],
        split: str | None = None,
        *,
        class_names: Sequence[str] | None = None,
        unpaired: str = "error",
    ) -> None:
        root = storage.resolved(arguments.path("root", root), ".")
        storage.require_folder(root)
        locations = splits_in(root)
        split_name = splits.select_one(locations, split, root)
        location = locations[split_name]

        xml_by_stem = {
            stem: path
            for stem, path in _xml_files_by_stem(location.folder).items()
            if stem.startswith(location.stem_prefix)
        }
        annotations = sidecars.read_all(list(xml_by_stem.values()), _parse_xml)
        matches, images = _match_images(location, xml_by_stem, annotations)
        xml_by_image = sidecars.pair(
            matches, images, unpaired, split_name or os.path.basename(root)
        )
        if not xml_by_image:
            raise ValueError(
                f"{location.list_file or location.folder}: it has no image with an XML file."
            )

        self.class_names = sidecars.find_class_names(class_names, location.folder, _read_folder)
        table = sidecars.build_table(root, xml_by_image, annotations, self.class_names, masks=False)
        # The table has the flags as ints, and lacks them if there is no object at all.
        flags = {
            flag: table.pop(object_table.EXTRA_PREFIX + flag, np.zeros(0)).astype(bool)
            for flag in _FLAGS
        }
        files = {"image": list(xml_by_image)}
        super().__init__(root, root, table, object_fields=flags, files=files)


def splits_in(root: str) -> dict[str, VocSplit]:
    """Returns a dataset's splits: its lists, or else its subfolders, or else all of it as ""."""
    if listed_splits := _listed_splits(root):
        return listed_splits
    locations = {}
    for name, subfolder in splits.of_image_folder(_image_folder(root)).items():  # images/train/
        locations[name] = VocSplit(root, stem_prefix=f"{subfolder}/")
    for name, subfolder in splits.of_image_folder(root).items():  # train/
        locations[name] = VocSplit(storage.join(root, subfolder))
    return locations or {"": VocSplit(root)}


def has_annotations(root: str, names: Sequence[str]) -> bool:
    """Returns whether these files below `root` include images, and XML files in VOC's format."""
    has_images = any(map(image_formats.is_image, names))
    return has_images and sidecars.first_files_contain(r"<annotation[\s>]", root, names, ".xml")


def _listed_splits(root: str) -> dict[str, VocSplit]:
    """Returns a split for each list of images in ImageSets/Main."""
    lists_folder = _subfolder_or_self(_subfolder_or_self(root, "imagesets"), "main")
    if lists_folder == root:
        return {}
    lists = {
        stem.lower(): path for stem, path in sidecars.files_by_stem(lists_folder, ".txt").items()
    }
    locations = {}
    for name, path in lists.items():
        is_for_one_class = name.partition("_")[2] in lists  # Such as bus_train, beside train.
        if not is_for_one_class and "/" not in name:
            locations[name] = VocSplit(root, list_file=path)
    return locations


def _match_images(
    location: VocSplit, xml_by_stem: Mapping[str, str], annotations: Sidecars
) -> tuple[list[tuple[str, str | None]], list[str]]:
    """Returns each XML file of the split with its image, and all the images of the split."""
    index = sidecars.ImageIndex(_image_folder(location.folder))
    stems = _read_list(location.list_file) if location.list_file else list(xml_by_stem)
    matches = []
    images_found = []
    for stem in stems:
        image = index.find_by_stem(stem)
        if stem in xml_by_stem:
            xml_path = xml_by_stem[stem]
            image = image or index.find_by_name(stem, annotations[xml_path].image_name)
            matches.append((xml_path, image))
        elif not image:  # Neither file exists, so the error names the list's entry.
            matches.append((f"{location.list_file}, {stem}", None))
        if image:
            images_found.append(image)
    return matches, images_found if location.list_file else index.paths(location.stem_prefix)


def _subfolder_or_self(folder: str, *lowercase_names: str) -> str:
    """Returns the subfolder that has one of these names in any case, or else the folder itself."""
    for name in storage.subfolders(folder):
        if name.lower() in lowercase_names:
            return storage.join(folder, name)
    return folder


def _image_folder(folder: str) -> str:
    return _subfolder_or_self(folder, "jpegimages", "images")


def _xml_files_by_stem(folder: str) -> dict[str, str]:
    """Returns the XML files in Annotations/, or if there is no such folder, among the images."""
    xml_folder = _subfolder_or_self(folder, "annotations")
    if xml_folder == folder:
        xml_folder = _image_folder(folder)
    return sidecars.files_by_stem(xml_folder, ".xml")


def _read_list(path: str) -> list[str]:
    """Returns the stems that a split's list has, each only once."""
    lines = (line.strip() for line in storage.read_text(path).splitlines())
    return list(dict.fromkeys(line for line in lines if line))


def _read_folder(folder: str) -> Sidecars:
    return sidecars.read_all(list(_xml_files_by_stem(folder).values()), _parse_xml)


def _parse_xml(path: str) -> Sidecar[NamedObject]:
    annotation = _read_xml_with_line_numbers(path)
    if annotation.tag != "annotation":
        raise ValueError(
            f"{path}: not VOC's, since it starts with <{annotation.tag}>, not <annotation>."
        )
    element = annotation  # The one whose line an error names.
    objects = []
    try:
        size = [
            int(_parse_number(annotation, f"size/{side}", 0, _MAX_IMAGE_SIDE, default="0"))
            for side in ("height", "width")
        ]
        for element in annotation.findall("object"):
            objects.append(_parse_object(element))
    except ValueError as error:
        raise ValueError(f"{path}, line {element.get('line')}: {error}.") from None
    return Sidecar(annotation.findtext("filename", "").strip(), size, objects)


def _read_xml_with_line_numbers(path: str) -> ElementTree.Element:
    """Returns the root element. Every element has one attribute, "line", in place of its own."""

    def new_element(tag: str, attributes: dict[str, str]) -> ElementTree.Element:
        return ElementTree.Element(tag, line=str(parser.parser.CurrentLineNumber))

    # This parser refuses entities, with which a small file could expand to fill the memory.
    parser = defusedxml.ElementTree.DefusedXMLParser(target=ElementTree.TreeBuilder(new_element))
    try:
        parser.feed(storage.read(path))
        return parser.close()
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise ValueError(f"{path}: not plain, well-formed XML: {error}.") from None


def _parse_object(element: ElementTree.Element) -> _VocObject:
    left, top, right, bottom = (
        _parse_number(element, f"bndbox/{side}", -_MAX_COORDINATE, _MAX_COORDINATE)
        for side in ("xmin", "ymin", "xmax", "ymax")
    )
    name = element.findtext("name", "").strip()
    if not name:
        raise ValueError("the object has no name")
    if right < left or bottom < top:
        raise ValueError("its box ends before it starts")
    is_first_pixel = (left, top, right, bottom) == (0, 0, 1, 1)
    if 0 < max(right, bottom) <= 1 and not is_first_pixel:
        raise ValueError("its box is in fractions of the image's size, and not in pixels")
    return {
        "name": name,
        "where": f"line {element.get('line')}",
        "bbox": [left, top, right - left, bottom - top],
        "difficult": _parse_flag(element, "difficult"),
        "truncated": _parse_flag(element, "truncated"),
    }


def _parse_flag(element: ElementTree.Element, tag: str) -> int:
    return int(element.findtext(tag, "").strip().lower() in ("1", "true"))


def _parse_number(
    element: ElementTree.Element, tag_path: str, low: int, high: int, default: str = ""
) -> float:
    text = element.findtext(tag_path, "").strip() or default
    with contextlib.suppress(ValueError):
        value = float(text)
        if low <= value <= high:
            return value
    raise ValueError(f"its {tag_path} must be a number of pixels, not {text!r:.40}")
