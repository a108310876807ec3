"""PASCAL VOC's boxes: an XML file for each image."""

import contextlib
import math
import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from xml.etree import ElementTree

import defusedxml.ElementTree
import numpy as np

from tfext import storage
from tfext.common import arguments
from tfext.sources import pairing, splits
from tfext.sources.detection import object_table, outlines, sidecars, voc_layout
from tfext.sources.detection.annotated import Annotated
from tfext.sources.detection.sidecars import NamedObject, Sidecar, Sidecars
from tfext.sources.detection.voc_layout import VocSplit, has_annotations, splits_in

__all__ = ["Voc", "has_annotations", "splits_in"]

_FLAGS = ("difficult", "truncated")
_MAX_IMAGE_SIDE = 2**31 - 1
_MAX_COORDINATE = 2**24  # float32 holds every whole number up to here.
_DECLARED_ENCODING = re.compile(rb"""<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""")


class _Matches(NamedTuple):
    """The files of one split."""

    image_by_xml: dict[str, str]
    images: list[str]  # With or without an XML file.
    problems: list[str]  # For each XML file, or entry of a list, that leads to no record.


class _VocObject(NamedObject):
    difficult: int
    truncated: int


class Voc(Annotated):
    """Reads images with bounding boxes in PASCAL VOC's format: an XML file for each image.

    Each example has the fields that `Coco` gives for boxes, and the bools `difficult` and
    `truncated` for each object.

    Example:
      >>> import tfext
      >>> voc = tfext.Voc("samples/voc")
      >>> len(voc), voc.class_names
      (8, ['circle', 'square', 'triangle'])

    Args:
      root: The official tree, or a folder whose XML files are beside their images or in one
        subfolder of any name.
      split: The split to read. It is required if there are several. Splits are the lists in
        ImageSets/Main, VoTT's lists for each class, Paddle's lists of path pairs, or subfolders.
      class_names: The classes, in the order of their labels. By default they come from the root's
        labelmap.txt, class_names.txt, classes.txt, labels.txt or label_list.txt. Without such a
        file, they are the sorted names that occur in any split.
      unpaired: What to do with files that have no partner: "error", "drop" or "keep". See below.

    **Boxes.** Boxes keep the numbers in the files, as in torchvision, so the official dataset's
    boxes count pixels from 1. A box that CVAT rotated becomes the upright box around it. The parts
    of a person, such as the head, are left out.

    **Unpaired files.** An image without an XML file is an error, except in a test split, where it
    has no objects. "keep" gives it no objects in any split. "drop" leaves it out, unless it is in a
    test split in which no image has a file. An XML file that has no image, or that is in no split's
    folder, is an error unless you pass "drop".

    **XML.** A file may declare its own encoding. XML entities and CVAT's own XML format are errors.
    """

    never_throws = True

    @storage.listing_once()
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

        paths = storage.walk(root)
        xml_by_stem = voc_layout.xml_files(location, paths)
        annotations = sidecars.read_all(list(xml_by_stem.values()), _parse_xml)
        if location.paddle_list:
            matches = _match_as_listed(root, location.paddle_list, paths)
        else:
            matches = _match_by_stem(location, paths, xml_by_stem, annotations)
        problems = [
            f"{path}: it lies apart from the annotations of every split, so it was not read."
            for path in voc_layout.unused_xml_files(locations.values(), paths)
        ]
        xml_by_image = sidecars.select_records(
            matches.image_by_xml,
            matches.images,
            problems + matches.problems,
            unpaired,
            split_name or os.path.basename(root),
        )
        if not xml_by_image:
            where = location.paddle_list or next(iter(location.list_files), location.folder)
            raise ValueError(f"{where}: it has no image with an XML file.")

        def read_folder(folder: str) -> Sidecars:
            if folder == location.folder and not location.stem_prefix:
                return annotations
            files = voc_layout.xml_files(VocSplit(folder), storage.walk(folder))
            return sidecars.read_all(list(files.values()), _parse_xml)

        split_folders = _split_folders(location, locations)
        self.class_names = sidecars.find_class_names(class_names, split_folders, read_folder)
        table = sidecars.build_table(root, xml_by_image, annotations, self.class_names, masks=False)
        # The table has the flags as ints, and lacks them if there is no object at all.
        flags = {
            flag: table.pop(object_table.EXTRA_PREFIX + flag, np.zeros(0)).astype(bool)
            for flag in _FLAGS
        }
        files = {"image": list(xml_by_image)}
        super().__init__(root, root, table, object_fields=flags, files=files)


def _split_folders(location: VocSplit, locations: Mapping[str, VocSplit]) -> list[str]:
    """Returns the folders of all splits, in the same order whichever of them is being opened."""
    folders = list(dict.fromkeys(other.folder for other in locations.values()))
    if len(folders) == 1:  # The root may itself be one of several splits.
        return splits.sibling_folders(location.folder) or folders
    return sorted(folders, key=lambda folder: "train" not in os.path.basename(folder).lower())


def _match_by_stem(
    location: VocSplit, paths: Sequence[str], xml_by_stem: Mapping[str, str], annotations: Sidecars
) -> _Matches:
    folder = voc_layout.image_folder(location.folder)
    prefix = os.path.join(folder, "")
    images = sidecars.images_below(folder, paths)
    stems = voc_layout.read_stems(location) if location.list_files else list(xml_by_stem)
    listed_xml = {stem: xml_by_stem[stem] for stem in stems if stem in xml_by_stem}
    pairs = sidecars.match_images(folder, images, listed_xml, annotations, name_goes_first=False)
    if pairs.lone_files and not images and not pairs.partner_by_file:
        raise sidecars.no_images_error(folder, pairs.lone_files[0])
    problems = [f"{path}: it matches no image." for path in pairs.lone_files]
    if not location.list_files:
        images = [image for image in images if image.startswith(prefix + location.stem_prefix)]
        return _Matches(pairs.partner_by_file, images, problems)

    without_xml = [stem for stem in stems if stem not in xml_by_stem]
    bare = pairing.pair(without_xml, images, wanted=lambda stem: [prefix + stem])
    problems += [
        f"{location.list_files[0]}, {stem}: it matches no image." for stem in bare.lone_files
    ]
    return _Matches(pairs.partner_by_file, list(bare.partner_by_file.values()), problems)


def _match_as_listed(root: str, paddle_list: str, paths: Sequence[str]) -> _Matches:
    existing = {storage.resolved(path, "."): path for path in paths}
    image_by_xml = {}
    problems = []
    for xml, image in voc_layout.read_paddle_list(root, paddle_list).items():
        if xml in existing and image in existing:
            image_by_xml[existing[xml]] = existing[image]
        else:
            missing = image if xml in existing else xml
            problems.append(f"{paddle_list}: it names {missing}, which is not in {root}.")
    pairing.Pairs(image_by_xml, [], []).require_unshared("annotation files")
    return _Matches(image_by_xml, [], problems)


def _parse_xml(path: str) -> Sidecar[NamedObject]:
    annotation = _read_xml_with_line_numbers(path)
    if annotation.tag == "annotations":
        raise ValueError(
            f"{path}: it is in CVAT's own format, which tfext does not read. Export the dataset "
            "as PASCAL VOC, COCO or YOLO. For the images alone, use tfext.Folder."
        )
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
    text = _decode(sidecars.read_content(path), path)
    try:
        parser.feed(text)
        return parser.close()
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise ValueError(f"{path}: not plain, well-formed XML: {error}.") from None


def _decode(content: bytes, path: str) -> str:
    """Returns the text of a file in the encoding that it declares, or else in UTF-8 or UTF-16."""
    declared = _DECLARED_ENCODING.match(content)
    if declared and not declared[1].lower().startswith(b"utf"):
        with contextlib.suppress(LookupError, ValueError):
            return content.decode(declared[1].decode())
    return storage.as_text(content, path)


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
        "bbox": outlines.rotated_hull([left, top, right - left, bottom - top], _rotation(element)),
        "difficult": _parse_flag(element, "difficult"),
        "truncated": _parse_flag(element, "truncated"),
    }


def _rotation(element: ElementTree.Element) -> float:
    """Returns the degrees by which CVAT says that an object's box is rotated, or else 0."""
    for attribute in element.iterfind("attributes/attribute"):
        if attribute.findtext("name", "").strip() == "rotation":
            with contextlib.suppress(ValueError):  # A user's own attribute may hold a word.
                degrees = float(attribute.findtext("value", ""))
                return degrees if math.isfinite(degrees) else 0
    return 0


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
