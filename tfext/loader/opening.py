"""From what a user names as a source to a `Source`, for `load` and for every command."""

import dataclasses
import functools
import glob
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from tfext import storage
from tfext.common import arguments
from tfext.sources.coco import Coco
from tfext.sources.folder import Folder, is_picture
from tfext.sources.mask_folder import MaskFolder
from tfext.sources.sequence import PythonSequence, is_sequence
from tfext.sources.source import Source
from tfext.sources.table.arrow import EXTENSIONS
from tfext.sources.table.rows import Table
from tfext.sources.tar.webdataset import Tar, is_tar
from tfext.sources.tfrecord.records import SCHEMA_FILE, Records
from tfext.step import tree

TFDS_INFO_FILE = "dataset_info.json"


class Hints(NamedTuple):
    """The other arguments of a path's source, as a command's flags give them."""

    schema: str | None = None
    images: str | None = None
    masks: str | None = None
    metadata: str | None = None
    files: str | None = None  # Such as "image=file_name,mask=mask_file".
    benchmark: str | None = None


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
    def kind(self) -> "Kind":
        return next(kind for kind in KINDS if kind.lies_at(self))


class Kind(NamedTuple):
    name: str
    lies_at: Callable[[Place], Any]
    open: Callable[[Place], Any]
    takes_a_split: bool = False


def _is_build(at: Place) -> bool:
    if at.is_folder or not storage.is_url(at.path) or "." in at.names[0].lstrip("0123456789."):
        return at.is_folder and TFDS_INFO_FILE in at.names
    return "{" not in at.path and storage.exists(storage.join(at.path, TFDS_INFO_FILE))


def _build(at: Place) -> Any:
    from tfext.loader import built  # TFDS takes a second to import.

    return built.in_folder(at.path, at.split)


def _are_records(at: Place) -> bool:
    return any(name == SCHEMA_FILE or ".tfrec" in name for name in at.names)


def _records(at: Place) -> Source:
    return Records(at.path, at.hints.schema)


def _step_tree(at: Place) -> Any:
    splits = at.split or {name: name for name in tree.splits_in(at.path)}
    return tf.nest.map_structure(
        lambda split: tree.Tree(at.path, split, at.hints.benchmark), splits
    )


def _has_pictures(at: Place) -> bool:
    return at.is_folder and any(map(is_picture, storage.walk(at.path)))


def _pictures(at: Place) -> Source:
    masks, metadata = at.hints.masks, at.hints.metadata
    return MaskFolder(at.path, masks) if masks else Folder(at.path, metadata=metadata)


def _table(at: Place) -> Source:
    pairs = (each.rpartition("=") for each in (at.hints.files or "").split(",") if each)
    return Table(at.path, files={key or "image": column for key, _, column in pairs})


def _coco(at: Place) -> Source:
    if at.hints.images is None:
        raise ValueError(f"{at.path}: name its pictures' folder, with tfext.Coco or --images.")
    return Coco(at.path, at.hints.images, masks=at.hints.masks not in (None, "false"))


# The first that fits.
KINDS = (
    Kind("build", _is_build, _build, takes_a_split=True),
    Kind("records", lambda at: at.is_folder and _are_records(at), _records),
    Kind("step", lambda at: at.is_folder and tree.splits_in(at.path), _step_tree, True),
    Kind("pictures", _has_pictures, _pictures),
    Kind("tar", lambda at: any(map(is_tar, at.names)), lambda at: Tar(at.path)),
    Kind("table", lambda at: any(name.endswith(EXTENSIONS) for name in at.names), _table),
    Kind("coco", lambda at: not at.is_folder and at.names[0].endswith(".json"), _coco),
    Kind("records", lambda at: True, _records),
)


def source(
    what: Any,
    split: Any = None,
    *,
    data_dir: str | os.PathLike[str] | None = None,
    manual_dir: str | os.PathLike[str] | None = None,
) -> Any:
    """Whatever `tfext.load` takes, as a `Source`; or as a dict of them, if it has splits."""
    return find(what, split, data_dir, manual_dir, Hints())


def find(what: Any, split: Any, data_dir: Any, manual_dir: Any, hints: Hints) -> Any:
    for_tfds = {"split": split, "data_dir": data_dir, "manual_dir": manual_dir}
    given = {name: value for name, value in for_tfds.items() if value is not None}
    if isinstance(what, str | os.PathLike) and _is_path(what, bool(given)):
        place = Place(arguments.path("source", what), hints, split)
        for name in given.keys() - (["split"] if place.kind.takes_a_split else []):
            raise ValueError(f"{name} is for TFDS datasets, but {place.path} is read in place.")
        return place.kind.open(place)
    if isinstance(what, Mapping):
        what = Table(what)
    elif is_sequence(what):
        what = PythonSequence(what)
    if not isinstance(what, Source):
        from tfext.loader import built

        return built.by_name(what, split, data_dir, manual_dir)
    for name in given:
        raise ValueError(f"{name} is for TFDS datasets, not for {what!r}.")
    return what


def _is_path(what: str | os.PathLike[str], has_tfds_arguments: bool) -> bool:
    """A word that is both a TFDS name and a folder here is the name, unless that holds a build."""
    if not isinstance(what, str) or storage.is_url(what) or ".tfrec" in what.lower():
        return True
    if is_tar(what) or what.lower().endswith(EXTENSIONS):
        return True
    if not re.fullmatch(r"\w[^*?\[{]*?(:[\d.*]+)?", what):
        return True
    if storage.holds(what, TFDS_INFO_FILE) or storage.holds(what, SCHEMA_FILE):
        return True
    if (has_tfds_arguments and not tree.splits_in(what)) or not glob.glob(what):
        return False
    from tfext.loader import built

    return not built.is_known(what)
