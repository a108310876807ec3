"""Which kind of source lies at a path, and how each is opened."""

import dataclasses
import functools
import os
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tfext import storage
from tfext.flowers102 import layout as flowers
from tfext.flowers102.source import FlowersSource
from tfext.opening import foreign
from tfext.sources import image_formats, shards, splits
from tfext.sources.detection import coco_index, labelme, object_table, voc, yolo_tree
from tfext.sources.detection.coco import Coco
from tfext.sources.detection.yolo import Yolo
from tfext.sources.folder import Folder
from tfext.sources.mask_folder import MaskFolder
from tfext.sources.source import Source
from tfext.sources.table.arrow import EXTENSIONS
from tfext.sources.table.rows import Table
from tfext.sources.tar.webdataset import Tar, is_tar
from tfext.sources.tfrecord.records import SCHEMA_FILE, Records
from tfext.sources.video import catalogue
from tfext.sources.video.videos import Videos
from tfext.step import tree

TFDS_INFO_FILE = "dataset_info.json"
_TRIED = 16  # Of files without a telling name, so many are looked into.
_GLIMPSED = 32  # Folders at each depth.


class Hints(NamedTuple):
    """The other arguments of a path's source, as a command's flags give them."""

    schema: str | None = None
    images: str | None = None
    masks: str | None = None
    metadata: str | None = None
    files: str | None = None  # Such as "image=file_name,mask=mask_file".
    benchmark: str | None = None
    unpaired: str = "error"
    clip: int | None = None  # The frames of a clip, if it is of videos.


@dataclasses.dataclass
class Place:
    """A path, and what lies there."""

    path: str
    hints: Hints = dataclasses.field(default_factory=Hints)
    split: Any = None

    @functools.cached_property
    def is_folder(self) -> bool:
        return storage.is_folder(self.path)

    @functools.cached_property
    def names(self) -> list[str]:
        """Those in the folder, or else its own, in lower case."""
        names = storage.children(self.path) if self.is_folder else [os.path.basename(self.path)]
        return [name.lower() for name in names]

    @functools.cached_property
    def glimpse(self) -> list[str]:
        """The names of some files below the folder, with no walk through all of a large one."""
        return storage.below(self.path, breadth=_GLIMPSED) if self.is_folder else []

    @functools.cached_property
    def kind(self) -> "Kind":
        return next(kind for kind in KINDS if kind.lies_at(self))


class Kind(NamedTuple):
    name: str
    lies_at: Callable[[Place], Any]
    open: Callable[[Place], Any]


def _is_build(at: Place) -> bool:
    if at.is_folder or not storage.is_url(at.path) or "." in at.names[0].lstrip("0123456789."):
        return at.is_folder and TFDS_INFO_FILE in at.names
    return "{" not in at.path and storage.exists(storage.join(at.path, TFDS_INFO_FILE))


def _build(at: Place) -> Any:
    from tfext.opening import built  # TFDS takes a second to import.

    return built.in_folder(at.path, at.split)


def _are_records(at: Place) -> bool:
    return any(name == SCHEMA_FILE or ".tfrec" in name for name in at.names)


def _by_split(
    at: Place, open: Callable[[Any], Source], is_wanted: Any = shards.is_data_file
) -> Any:
    """For kinds whose splits are told by their files' names. A pattern is read as it matches."""
    if not at.is_folder and at.split is None:
        return open(at.path)
    parts = splits.of_files(storage.expand([at.path], is_wanted))

    def part(paths: list[str]) -> Source:
        shards.require_all(paths)
        return open(paths if len(parts) > 1 else at.path)

    return splits.chosen(parts, at.split, at.path, part)


def _records(at: Place) -> Any:
    has_schema = at.is_folder and SCHEMA_FILE in at.names
    schema = at.hints.schema or (storage.join(at.path, SCHEMA_FILE) if has_schema else None)
    return _by_split(at, lambda files: Records(files, schema))


def _tars(at: Place) -> Any:
    return _by_split(at, functools.partial(Tar, unpaired=at.hints.unpaired), is_tar)


def _is_table(at: Place) -> bool:
    if not at.is_folder and at.names[0].endswith(".json") and storage.exists(at.path):
        return storage.start_of(at.path).lstrip().startswith("[")
    return any(name.endswith(EXTENSIONS) for name in at.names)


def _tables(at: Place) -> Any:
    pairs = (each.rpartition("=") for each in (at.hints.files or "").split(",") if each)
    files = {key or "image": column for key, _, column in pairs}
    return _by_split(at, functools.partial(Table, files=files))


def _step_tree(at: Place) -> Any:
    names = at.split or {name: name for name in tree.splits_in(at.path)}
    return tf.nest.map_structure(lambda split: tree.Tree(at.path, split, at.hints.benchmark), names)


def _are_flowers(at: Place) -> bool:
    return {"jpg", flowers.LABELS_FILE, flowers.SPLITS_FILE} <= {*at.names}


def _flowers(at: Place) -> Any:
    names = {name: [name] for name in ("train", "validation", "test")}
    return splits.chosen(names, at.split, at.path, lambda own: FlowersSource(at.path, own, False))


def _split_folders(at: Place) -> dict[str, str]:
    """A lone folder that is named like a split counts only if it is asked for or alone."""
    names = storage.subfolders(at.path) if at.is_folder and not at.hints.metadata else []
    family = splits.of_folders(names)
    is_alone = len(names) == len(at.names) == 1
    return family if len(family) > 1 or at.split or is_alone else {}


def _splits(at: Place) -> Any:
    def opened(name: str) -> Any:
        masks = at.hints.masks and storage.join(at.hints.masks, name)
        hints = at.hints._replace(masks=masks) if masks and storage.is_folder(masks) else at.hints
        place = Place(storage.join(at.path, name), hints)
        return place.kind.open(place)

    family = _split_folders(at)
    others = (n for n in storage.subfolders(at.path) if n not in family.values())
    for name in (
        n for n in others if at.split is None and _has_pictures(Place(storage.join(at.path, n)))
    ):
        raise ValueError(
            f"{at.path}: {' and '.join(family.values())} look like splits, but {name} does not. "
            'Choose one with tfext.load(path, "train"), or give tfext.Folder the class_names=.'
        )
    return splits.chosen(family, at.split, at.path, opened)


def _has_pictures(at: Place) -> bool:
    files = storage.walk(at.path) if at.is_folder else []
    return any(map(image_formats.is_image, files)) or any(
        map(image_formats.is_any_image, files[:_TRIED])
    )


def _pictures(at: Place) -> Source:
    masks, metadata, unpaired = at.hints.masks, at.hints.metadata, at.hints.unpaired
    if masks:
        return MaskFolder(at.path, masks, unpaired=unpaired)
    return Folder(at.path, metadata=metadata, unpaired=unpaired)


def _voc_masks(at: Place) -> Source:
    """It has masks for some of its photos only."""
    names = {name.lower(): storage.join(at.path, name) for name in storage.subfolders(at.path)}
    return MaskFolder(names["jpegimages"], names["segmentationclass"], unpaired="drop")


def _annotations(at: Place) -> str | None:
    """A COCO file: the path itself, or the only JSON file of a folder, as Roboflow exports it."""
    if not at.is_folder:
        return at.path if at.names[0].endswith(".json") else None
    found = [name for name in storage.children(at.path) if name.lower().endswith(".json")]
    if len(found) != 1 or at.hints.metadata:
        return None
    path = storage.join(at.path, found[0])
    return (
        path if re.search(r'(?s)"images"\s*:\s*\[.*"file_name"', storage.start_of(path)) else None
    )


def _coco(at: Place) -> Source:
    path, images = _annotations(at) or at.path, at.hints.images
    if images is None and at.is_folder:
        first = os.fsdecode(object_table.rows(coco_index.load(path, False), "file_name")[0])
        folders = at.path, *(storage.join(at.path, name) for name in storage.subfolders(at.path))
        images = next((each for each in folders if storage.holds(each, first)), None)
    if images is None:
        raise ValueError(f"{path}: name its images' folder, with tfext.Coco or --images.")
    return Coco(path, images, masks=_draws_masks(at))


def _draws_masks(at: Place) -> bool:
    return at.hints.masks not in (None, "false")


def _may_have_objects(at: Place) -> bool:
    """Unless flags say that it is images with masks, or with a table."""
    return at.is_folder and not at.hints.metadata and at.hints.masks in (None, "true", "false")


def _is_yolo(at: Place) -> bool:
    if not at.is_folder:
        return at.names[0].endswith((".yaml", ".yml"))
    return _may_have_objects(at) and yolo_tree.has_labels(at.path, at.glimpse)


def _labelled(names: Any, at: Place, open: Callable[..., Source], **options: Any) -> Any:
    """For kinds whose own class takes a split."""
    return splits.chosen(
        {name: name or None for name in names},
        at.split,
        at.path,
        lambda split: open(at.path, split, unpaired=at.hints.unpaired, **options),
    )


def _yolo(at: Place) -> Any:
    return _labelled(yolo_tree.Tree(at.path).splits, at, Yolo, masks=_draws_masks(at))


def _voc(at: Place) -> Any:
    return _labelled(voc.splits_in(at.path), at, voc.Voc)


def _labelme(at: Place) -> Source:
    return labelme.LabelMe(at.path, masks=_draws_masks(at), unpaired=at.hints.unpaired)


def _are_videos(at: Place) -> bool:
    """Without a clip's length, a tar file or a table of them is read as any other."""
    if not at.is_folder:
        return (
            catalogue.lies_in_file(at.path)
            if at.hints.clip and storage.exists(at.path)
            else catalogue.is_video(at.names[0])
        )
    videos, stills = (
        sum(map(test, at.glimpse)) for test in (catalogue.is_video, image_formats.is_image)
    )
    if not at.hints.clip:
        return videos > stills == 0
    tars = [storage.join(at.path, name) for name in storage.children(at.path) if is_tar(name)]
    return videos >= max(stills, 1) or any(map(catalogue.lies_in_file, tars[:1]))


def _videos(at: Place) -> Source:
    if at.hints.clip is None:
        raise ValueError(f"{at.path}: a video is read in clips. Use tfext.Videos(path, length).")
    return Videos(at.path, at.hints.clip, repeat_last=True)


def _refuse(at: Place) -> None:
    raise ValueError(
        f"{at.path}: tfext does not read what it holds, which is {foreign.described(at.names)}."
    )


def _whole(open: Callable[[Place], Source]) -> Callable[[Place], Source]:
    """For kinds that are one split."""
    return lambda at: splits.chosen({"": at}, at.split, at.path, open)


# The first that fits.
KINDS = (
    Kind("foreign", lambda at: foreign.saved_by_hugging_face(at.names), _refuse),
    Kind("build", _is_build, _build),
    Kind("records", lambda at: at.is_folder and _are_records(at), _records),
    Kind("step", lambda at: at.is_folder and tree.splits_in(at.path), _step_tree),
    Kind("flowers", _are_flowers, _flowers),
    Kind("objects", _is_yolo, _yolo),
    Kind("objects", lambda at: _may_have_objects(at) and voc.is_among(at.path, at.glimpse), _voc),
    Kind("splits", _split_folders, _splits),
    Kind(
        "images",
        lambda at: {"jpegimages", "segmentationclass"} <= {*at.names},
        _whole(_voc_masks),
    ),
    Kind(
        "objects",
        lambda at: _may_have_objects(at) and labelme.is_among(at.path, at.glimpse),
        _whole(_labelme),
    ),
    Kind("coco", lambda at: at.is_folder and _annotations(at), _whole(_coco)),
    Kind("videos", _are_videos, _whole(_videos)),
    Kind("images", _has_pictures, _whole(_pictures)),
    Kind("tar", lambda at: any(map(is_tar, at.names)), _tars),
    Kind("table", _is_table, _tables),
    Kind("coco", _annotations, _whole(_coco)),
    Kind("foreign", lambda at: foreign.described(at.names), _refuse),
    Kind("records", lambda at: True, _records),
)
