"""PASCAL VOC's boxes: an XML file for each image."""

import contextlib
import os
from collections.abc import Sequence
from typing import Any, NamedTuple
from xml.etree import ElementTree

import defusedxml.ElementTree
import numpy as np

from tfext import storage
from tfext.common import arguments
from tfext.sources import image_formats, splits
from tfext.sources.detection import sidecars
from tfext.sources.detection.annotated import Annotated

_FLAGS = ("difficult", "truncated")


class Voc(Annotated):
    """Gives `Coco`'s fields, and `difficult` and `truncated`. Boxes are as the files write them.

    Args:
      root: The official tree with Annotations/, or a folder with XML files beside their images.
      split: A list in ImageSets/Main, or a subfolder. It is needed where there are several.
      class_names: In the order of their labels. By default those of the root's labelmap.txt,
        class_names.txt, classes.txt or labels.txt, or else those of all splits, sorted.
      unpaired: For a file without its image, or the reverse: "error" or "drop". "keep" gives such
        an image no objects, as a test split does.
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
        storage.require_folder(root := storage.resolved(arguments.path("root", root), "."))
        name, part = splits.one(splits_in(root), split, root)
        shelf = sidecars.ImageIndex(_pictures(part.folder))
        stems = {s: file for s, file in _stems(part.folder).items() if s.startswith(part.start)}
        listed = list(dict.fromkeys(_listed(part.list))) if part.list else list(stems)
        read = sidecars.notes(list(stems.values()), _note)

        def picture(stem: str) -> str | None:
            return shelf.of_stem(stem) or (
                shelf.named(stem, read[stems[stem]].picture) if stem in stems else None
            )

        found = [
            (stems.get(s, f"{part.list}, {s}"), picture(s))
            for s in listed
            if s in stems or not picture(s)
        ]
        every = list(filter(None, map(picture, listed))) if part.list else shelf.paths(part.start)
        files = sidecars.paired(found, every, unpaired, name or os.path.basename(root))
        if not files:
            raise ValueError(f"{part.list or part.folder}: it has no image with an XML file.")

        folders = splits.beside(part.folder) or [part.folder]
        self.class_names = sidecars.class_names(
            class_names,
            folders,
            lambda folder: sidecars.notes(list(_stems(folder).values()), _note),
        )
        table = sidecars.table(root, files, read, self.class_names, masks=False)
        flags = {k: table.pop(f"extra/{k}", np.zeros(0)).astype(bool) for k in _FLAGS}
        super().__init__(root, root, table, flags, files={"image": list(files)})


class Part(NamedTuple):
    folder: str
    list: str | None = None  # The file that names its images.
    start: str = ""  # The subfolder that they and their files are in, as in images/train/.


def splits_in(root: str) -> dict[str, Part]:
    main = _within(_within(root, "imagesets"), "main")
    lists = (
        {stem.lower(): path for stem, path in sidecars.stems(main, ".txt").items()}
        if main != root
        else {}
    )
    # The others, such as bus_train, tell of one class.
    own = {
        name: Part(root, path)
        for name, path in lists.items()
        if name.partition("_")[2] not in lists and "/" not in name
    }
    outer, inner = map(splits.of_pictures, (root, _pictures(root)))
    parts = {name: Part(root, start=f"{each}/") for name, each in inner.items()}
    parts |= {name: Part(storage.join(root, each)) for name, each in outer.items()}
    return own or parts or {"": Part(root)}


def is_among(root: str, names: Sequence[str]) -> bool:
    has_pictures = any(map(image_formats.is_image, names))
    return has_pictures and sidecars.starts_like(r"<annotation[\s>]", root, names, ".xml")


def _within(folder: str, *names: str) -> str:
    """Its subfolder of one of these names, in any case, or else itself."""
    found = (each for each in storage.subfolders(folder) if each.lower() in names)
    return storage.join(folder, name) if (name := next(found, None)) else folder


def _pictures(folder: str) -> str:
    return _within(folder, "jpegimages", "images")


def _stems(folder: str) -> dict[str, str]:
    own = _within(folder, "annotations")
    return sidecars.stems(_pictures(folder) if own == folder else own, ".xml")


def _listed(path: str) -> list[str]:
    return list(filter(None, map(str.strip, storage.read_text(path).splitlines())))


def _note(path: str) -> sidecars.Note:
    def numbered(tag: str, _: Any) -> ElementTree.Element:
        return ElementTree.Element(tag, line=str(parser.parser.CurrentLineNumber))

    parser = defusedxml.ElementTree.DefusedXMLParser(target=ElementTree.TreeBuilder(numbered))
    try:
        parser.feed(storage.read(path))
        top = parser.close()
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise ValueError(f"{path}: not plain, well-formed XML: {error}.") from None
    if top.tag != "annotation":
        raise ValueError(f"{path}: not VOC's, since it starts with <{top.tag}>, not <annotation>.")
    objects, element = [], top
    try:
        size = [
            int(_number(top, f"size/{side}", 0, 2**31 - 1, "0")) for side in ("height", "width")
        ]
        for element in top.findall("object"):
            objects.append(_object(element))
    except ValueError as error:
        raise ValueError(f"{path}, line {element.get('line')}: {error}.") from None
    return sidecars.Note(top.findtext("filename", "").strip(), size, objects)


def _object(element: ElementTree.Element) -> Any:
    left, top, right, bottom = (
        _number(element, f"bndbox/{k}", -(2**24), 2**24) for k in ("xmin", "ymin", "xmax", "ymax")
    )
    if not (name := element.findtext("name", "").strip()):
        raise ValueError("the object has no name")
    if right < left or bottom < top:
        raise ValueError("its box ends before it starts")
    if 0 < max(right, bottom) <= 1 and (left, top, right, bottom) != (0, 0, 1, 1):
        raise ValueError("its box has shares of 1, and not pixels")
    flags = {k: int(element.findtext(k, "").strip().lower() in ("1", "true")) for k in _FLAGS}
    return {
        "name": name,
        "where": f"line {element.get('line')}",
        "bbox": [left, top, right - left, bottom - top],
        **flags,
    }


def _number(
    element: ElementTree.Element, path: str, low: int, high: int, default: str = ""
) -> float:
    text = element.findtext(path, "").strip() or default
    with contextlib.suppress(ValueError):
        if low <= (value := float(text)) <= high:
            return value
    raise ValueError(f"its {path} must be a number of pixels, not {text!r:.40}")
