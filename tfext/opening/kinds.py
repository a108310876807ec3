"""Recognises which kind of dataset is at a path, and opens it.

Each kind has a test and an opener. `KINDS`, at the end, lists them in the order they are tried.
"""

import dataclasses
import functools
import os
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, NoReturn, TypeAlias

import tensorflow as tf

from tfext import storage
from tfext.flowers102 import layout as flowers
from tfext.flowers102.source import FlowersSource
from tfext.opening import foreign
from tfext.sources import image_formats, shards, splits
from tfext.sources.detection import coco_index, labelme, object_table, voc, yolo_layout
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

# One source, or a source for each of several splits.
Sources: TypeAlias = Source | dict[str, Source] | Sequence[Source]

TFDS_INFO_FILE = "dataset_info.json"
_MAX_FILES_SNIFFED = 16  # How many files may be opened to see whether they are images.
_MAX_FOLDERS_SAMPLED = 32  # At each depth.
_COCO_START = re.compile(r'(?s)"images"\s*:\s*\[.*"file_name"')


class Hints(NamedTuple):
    """Further arguments for a path's source, as a command's flags give them."""

    schema: str | None = None  # The schema file of TFRecords.
    images: str | None = None  # The folder of a COCO file's images.
    masks: str | None = None  # A folder of masks, or "true" or "false" for those of objects.
    metadata: str | None = None  # A table to join to a folder's images.
    files: str | None = None  # A table's columns of paths: "image=file_name,mask=mask_file".
    benchmark: str | None = None  # The benchmark of a STEP tree.
    unpaired: str = "error"
    clip: int | None = None  # How many frames a clip of a video has.


@dataclasses.dataclass
class DatasetPath:
    """A path to open, with the user's other arguments. It caches what the kinds' tests look at."""

    path: str
    hints: Hints = dataclasses.field(default_factory=Hints)
    split: splits.SplitNames = None

    @functools.cached_property
    def is_folder(self) -> bool:
        return storage.is_folder(self.path)

    @functools.cached_property
    def names(self) -> list[str]:
        """The lowercase names in the folder, or if it is no folder, just its own name."""
        names = storage.children(self.path) if self.is_folder else [os.path.basename(self.path)]
        return [name.lower() for name in names]

    @functools.cached_property
    def sample_files(self) -> list[str]:
        """The relative paths of some files below the folder, without walking all of a large one."""
        return storage.below(self.path, breadth=_MAX_FOLDERS_SAMPLED) if self.is_folder else []

    @functools.cached_property
    def kind(self) -> "Kind":
        """The first kind that matches."""
        return next(kind for kind in KINDS if kind.matches(self))


class Kind(NamedTuple):
    """A kind of dataset. `tfext check` goes by its name, which several kinds may have."""

    name: str
    matches: Callable[[DatasetPath], bool]
    open: Callable[[DatasetPath], Sources]


# Three ways to find a kind's splits.


def _as_one_split(open_source: Callable[[DatasetPath], Source]) -> Callable[[DatasetPath], Sources]:
    """Returns the opener for a kind that has no splits, which refuses to be asked for one."""
    return lambda place: splits.open_splits({"": place}, place.split, place.path, open_source)


def _open_split_files(
    place: DatasetPath,
    open_files: Callable[[str | list[str]], Source],
    is_wanted: Callable[[str], bool],
) -> Sources:
    """Opens a kind whose splits are in its files' names.

    A file or a pattern is read as one source, unless a split is asked for.
    """
    if not place.is_folder and place.split is None:
        return open_files(place.path)
    files_by_split = splits.group_files(storage.expand([place.path], is_wanted))

    def open_split(paths: list[str]) -> Source:
        shards.require_all(paths)
        return open_files(paths if len(files_by_split) > 1 else place.path)

    return splits.open_splits(files_by_split, place.split, place.path, open_split)


def _open_named_splits(
    place: DatasetPath, names: Iterable[str], open_split: Callable[[str | None], Source]
) -> Sources:
    """Opens a kind whose own class takes the name of a split, or None if there are none."""
    split_arguments = {name: name or None for name in names}
    return splits.open_splits(split_arguments, place.split, place.path, open_split)


# TFDS builds, TFRecords, tar files and tables.


def _is_tfds_build(place: DatasetPath) -> bool:
    if place.is_folder:
        return TFDS_INFO_FILE in place.names
    # A web server lists no folders, so a URL that could be one, such as .../1.0.0, is asked.
    has_extension = "." in place.names[0].lstrip("0123456789.")
    if not storage.is_url(place.path) or has_extension or "{" in place.path:
        return False
    return storage.exists(storage.join(place.path, TFDS_INFO_FILE))


def _open_tfds_build(place: DatasetPath) -> Sources:
    from tfext.opening import tfds_builds  # TFDS takes a second to import.

    return tfds_builds.open_folder(place.path, place.split)


def _is_records_folder(place: DatasetPath) -> bool:
    return place.is_folder and any(name == SCHEMA_FILE or ".tfrec" in name for name in place.names)


def _open_records(place: DatasetPath) -> Sources:
    has_schema = place.is_folder and SCHEMA_FILE in place.names
    schema = place.hints.schema or (storage.join(place.path, SCHEMA_FILE) if has_schema else None)
    return _open_split_files(place, lambda files: Records(files, schema), shards.is_data_file)


def _has_tars(place: DatasetPath) -> bool:
    return any(map(is_tar, place.names))


def _open_tars(place: DatasetPath) -> Sources:
    return _open_split_files(place, lambda files: Tar(files, unpaired=place.hints.unpaired), is_tar)


def _has_tables(place: DatasetPath) -> bool:
    if not place.is_folder and place.names[0].endswith(".json") and storage.exists(place.path):
        return storage.start_of(place.path).lstrip().startswith("[")  # A list of rows.
    return any(name.endswith(EXTENSIONS) for name in place.names)


def _open_tables(place: DatasetPath) -> Sources:
    path_columns = {}
    for assignment in (place.hints.files or "").split(","):
        if assignment:
            key, _, column = assignment.rpartition("=")
            path_columns[key or "image"] = column
    return _open_split_files(
        place, lambda files: Table(files, files=path_columns), shards.is_data_file
    )


# Particular datasets, as they are distributed.


def _is_step_tree(place: DatasetPath) -> bool:
    return place.is_folder and bool(tree.splits_in(place.path))


def _open_step_tree(place: DatasetPath) -> Sources:
    names = place.split or {name: name for name in tree.splits_in(place.path)}
    return tf.nest.map_structure(
        lambda name: tree.Tree(place.path, name, place.hints.benchmark), names
    )


def _is_flowers(place: DatasetPath) -> bool:
    return {"jpg", flowers.LABELS_FILE, flowers.SPLITS_FILE} <= set(place.names)


def _open_flowers(place: DatasetPath) -> Sources:
    names = {name: name for name in ("train", "validation", "test")}
    return splits.open_splits(
        names, place.split, place.path, lambda name: FlowersSource(place.path, [name], False)
    )


def _is_voc_segmentation(place: DatasetPath) -> bool:
    return {"jpegimages", "segmentationclass"} <= set(place.names)


def _open_voc_segmentation(place: DatasetPath) -> Source:
    paths = {
        name.lower(): storage.join(place.path, name) for name in storage.subfolders(place.path)
    }
    # VOC has masks for only some of its images.
    return MaskFolder(paths["jpegimages"], paths["segmentationclass"], unpaired="drop")


# A subfolder for each split, of any kind.


def _split_subfolders(place: DatasetPath) -> dict[str, str]:
    """Returns the subfolder of each split.

    A single one counts only if a split is asked for, or if the folder holds nothing else.
    """
    if not place.is_folder or place.hints.metadata:
        return {}
    subfolders = storage.subfolders(place.path)
    by_split = splits.find_split_folders(subfolders)
    is_only_child = len(subfolders) == len(place.names) == 1
    return by_split if len(by_split) > 1 or place.split or is_only_child else {}


def _open_split_subfolders(place: DatasetPath) -> Sources:
    by_split = _split_subfolders(place)
    if place.split is None:
        for name in storage.subfolders(place.path):
            if name not in by_split.values() and _has_images(
                DatasetPath(storage.join(place.path, name))
            ):
                raise ValueError(
                    f"{place.path}: {' and '.join(by_split.values())} look like splits, but {name} "
                    'does not. Choose one with tfext.load(path, "train"), or give tfext.Folder the '
                    "class_names=."
                )

    def open_subfolder(name: str) -> Sources:
        hints = place.hints
        if hints.masks and storage.is_folder(storage.join(hints.masks, name)):
            hints = hints._replace(masks=storage.join(hints.masks, name))
        inner = DatasetPath(storage.join(place.path, name), hints)
        return inner.kind.open(inner)

    # A subfolder that has splits of its own gives a nested dict, which `Sources` leaves out.
    return splits.open_splits(by_split, place.split, place.path, open_subfolder)  # type: ignore[arg-type]


# Images with objects.


def _may_have_objects(place: DatasetPath) -> bool:
    """Returns False for a file, and if the flags give a table or a folder of masks."""
    has_mask_folder = place.hints.masks not in (None, "true", "false")
    return place.is_folder and not place.hints.metadata and not has_mask_folder


def _draws_masks(place: DatasetPath) -> bool:
    return place.hints.masks not in (None, "false")


def _is_yolo(place: DatasetPath) -> bool:
    if not place.is_folder:
        return place.names[0].endswith((".yaml", ".yml"))
    return _may_have_objects(place) and yolo_layout.has_labels(place.path, place.sample_files)


def _open_yolo(place: DatasetPath) -> Sources:
    def open_split(name: str | None) -> Source:
        return Yolo(place.path, name, masks=_draws_masks(place), unpaired=place.hints.unpaired)

    return _open_named_splits(place, yolo_layout.YoloLayout(place.path).split_entries, open_split)


def _is_voc(place: DatasetPath) -> bool:
    return _may_have_objects(place) and voc.has_annotations(place.path, place.sample_files)


def _open_voc(place: DatasetPath) -> Sources:
    def open_split(name: str | None) -> Source:
        return voc.Voc(place.path, name, unpaired=place.hints.unpaired)

    return _open_named_splits(place, voc.splits_in(place.path), open_split)


def _is_labelme(place: DatasetPath) -> bool:
    return _may_have_objects(place) and labelme.has_annotations(place.path, place.sample_files)


def _open_labelme(place: DatasetPath) -> Source:
    return labelme.LabelMe(place.path, masks=_draws_masks(place), unpaired=place.hints.unpaired)


def _coco_file_in_folder(place: DatasetPath) -> str | None:
    """Returns the folder's only JSON file, if it is COCO's. That is how Roboflow exports."""
    if not place.is_folder or place.hints.metadata:
        return None
    names = [name for name in storage.children(place.path) if name.lower().endswith(".json")]
    if len(names) != 1:
        return None
    path = storage.join(place.path, names[0])
    return path if _COCO_START.search(storage.start_of(path)) else None


def _is_json_file(place: DatasetPath) -> bool:
    return not place.is_folder and place.names[0].endswith(".json")


def _open_coco(place: DatasetPath) -> Source:
    path = _coco_file_in_folder(place) or place.path
    images = place.hints.images
    if images is None and place.is_folder:  # They are wherever the first one is.
        table = coco_index.load(path, masks=False)
        first_image = os.fsdecode(object_table.unpack_strings(table, "file_name")[0])
        subfolders = [storage.join(place.path, name) for name in storage.subfolders(place.path)]
        folders = [place.path, *subfolders]
        images = next((folder for folder in folders if storage.holds(folder, first_image)), None)
    if images is None:
        raise ValueError(f"{path}: name its images' folder, with tfext.Coco or --images.")
    return Coco(path, images, masks=_draws_masks(place))


# Plain videos and images.


def _has_videos(place: DatasetPath) -> bool:
    """Tar files and tables of videos count only if the flags give a clip's length."""
    if not place.is_folder:
        if place.hints.clip and storage.exists(place.path):
            return catalogue.file_holds_videos(place.path)
        return catalogue.is_video(place.names[0])
    video_count = sum(map(catalogue.is_video, place.sample_files))
    image_count = sum(map(image_formats.is_image, place.sample_files))
    if not place.hints.clip:
        return video_count > 0 and image_count == 0
    if video_count > 0 and video_count >= image_count:
        return True
    tars = [name for name in storage.children(place.path) if is_tar(name)]
    return bool(tars) and catalogue.file_holds_videos(storage.join(place.path, tars[0]))


def _open_videos(place: DatasetPath) -> Source:
    if place.hints.clip is None:
        raise ValueError(f"{place.path}: a video is read in clips. Use tfext.Videos(path, length).")
    return Videos(place.path, place.hints.clip, repeat_last=True)


def _has_images(place: DatasetPath) -> bool:
    files = storage.walk(place.path) if place.is_folder else []
    if any(map(image_formats.is_image, files)):
        return True
    return any(map(image_formats.is_any_image, files[:_MAX_FILES_SNIFFED]))


def _open_images(place: DatasetPath) -> Source:
    hints = place.hints
    if hints.masks:
        return MaskFolder(place.path, hints.masks, unpaired=hints.unpaired)
    return Folder(place.path, metadata=hints.metadata, unpaired=hints.unpaired)


def _refuse_foreign(place: DatasetPath) -> NoReturn:
    description = foreign.describe(place.names)
    raise ValueError(f"{place.path}: tfext does not read what it holds, which is {description}.")


# The first match wins, so a kind comes before any more general one that would also match it.
KINDS = (
    # Hugging Face writes a dataset_info.json too, so it must be told apart before a TFDS build.
    Kind("foreign", lambda place: foreign.is_saved_by_hugging_face(place.names), _refuse_foreign),
    Kind("build", _is_tfds_build, _open_tfds_build),
    Kind("records", _is_records_folder, _open_records),
    Kind("step", _is_step_tree, _open_step_tree),
    Kind("flowers", _is_flowers, _open_flowers),
    # YOLO and VOC find their own splits.
    Kind("objects", _is_yolo, _open_yolo),
    Kind("objects", _is_voc, _open_voc),
    Kind("splits", lambda place: bool(_split_subfolders(place)), _open_split_subfolders),
    Kind("images", _is_voc_segmentation, _as_one_split(_open_voc_segmentation)),
    Kind("objects", _is_labelme, _as_one_split(_open_labelme)),
    Kind("coco", lambda place: bool(_coco_file_in_folder(place)), _as_one_split(_open_coco)),
    Kind("videos", _has_videos, _as_one_split(_open_videos)),
    Kind("images", _has_images, _as_one_split(_open_images)),
    Kind("tar", _has_tars, _open_tars),
    Kind("table", _has_tables, _open_tables),
    Kind("coco", _is_json_file, _as_one_split(_open_coco)),
    Kind("foreign", lambda place: bool(foreign.describe(place.names)), _refuse_foreign),
    # TFRecord files often have no extension.
    Kind("records", lambda place: True, _open_records),
)
