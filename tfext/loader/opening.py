"""From what a user names as a source to a `Source`, for `load` and for every command."""

import enum
import glob
import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from tfext.common import arguments, storage
from tfext.loader.records import Records
from tfext.sources import records, tables
from tfext.sources.coco import Coco
from tfext.sources.folder import Folder, is_picture
from tfext.sources.mask_folder import MaskFolder
from tfext.sources.sequence import PythonSequence, is_sequence
from tfext.sources.source import Source
from tfext.sources.table import Table
from tfext.sources.tar import Tar, is_tar
from tfext.step import tree

TFDS_INFO_FILE = "dataset_info.json"


class Kind(enum.Enum):
    """What lies at a path."""

    TFDS = enum.auto()
    PICTURES = enum.auto()
    RECORDS = enum.auto()
    COCO = enum.auto()
    TAR = enum.auto()
    TABLE = enum.auto()
    STEP = enum.auto()


class Hints(NamedTuple):
    """The other arguments of a path's source, as a command's flags give them."""

    schema: str | None = None
    images: str | None = None
    masks: str | None = None
    metadata: str | None = None
    files: str | None = None  # Such as "image=file_name,mask=mask_file".
    benchmark: str | None = None


def source(
    what: Any,
    split: Any = None,
    *,
    data_dir: str | os.PathLike[str] | None = None,
    manual_dir: str | os.PathLike[str] | None = None,
) -> Any:
    """Whatever `tfext.load` takes, as a `Source`; for TFDS without one split, a dict of them."""
    return tf.nest.map_structure(lambda s: s.opened(), find(what, split, data_dir, manual_dir))


def find(
    what: Any,
    split: Any = None,
    data_dir: Any = None,
    manual_dir: Any = None,
    hints: Hints | None = None,
) -> Any:
    """`source`, not opened yet."""
    for_tfds = {"split": split, "data_dir": data_dir, "manual_dir": manual_dir}
    given = {name: value for name, value in for_tfds.items() if value is not None}
    if isinstance(what, str | os.PathLike) and _is_path(what, bool(given)):
        path, hints = arguments.path("source", what), hints or Hints()
        if (kind := kind_of(path)) is Kind.STEP and given.keys() <= {"split"}:
            splits = split or {name: name for name in tree.splits_in(path)}
            return tf.nest.map_structure(lambda s: tree.Tree(path, s, hints.benchmark), splits)
        what = _at(path, kind, hints)
    if isinstance(what, Mapping):
        what = Table(what)
    elif is_sequence(what):
        what = PythonSequence(what)
    if not isinstance(what, Source):
        from tfext.loader import built  # TFDS takes a second to import.

        return built.splits(what, split, data_dir, manual_dir)
    for name, value in given.items():
        raise ValueError(f"{name}={value!r} is for TFDS datasets, not for {what!r}.")
    return what


def kind_of(path: str) -> Kind:
    if storage.holds(path, TFDS_INFO_FILE):
        return Kind.TFDS
    if storage.holds(path, records.SCHEMA_FILE):
        return Kind.RECORDS
    is_folder = storage.is_folder(path)
    names = [name.lower() for name in (storage.children(path) if is_folder else [path])]
    if is_folder and any(map(records.is_record_file, names)):
        return Kind.RECORDS
    if tree.splits_in(path):
        return Kind.STEP
    if is_folder and any(map(is_picture, storage.walk(path))):
        return Kind.PICTURES
    if any(map(is_tar, names)):
        return Kind.TAR
    if any(name.endswith(tables.EXTENSIONS) for name in names):
        return Kind.TABLE
    return Kind.COCO if not is_folder and path.lower().endswith(".json") else Kind.RECORDS


def _at(path: str, kind: Kind, hints: Hints) -> Any:
    if kind is Kind.TFDS:
        from tfext.loader import built

        return built.in_folder(path)
    if kind is Kind.COCO:
        if hints.images is None:
            raise ValueError(f"{path}: name its pictures' folder, with tfext.Coco or --images.")
        return Coco(path, hints.images, masks=hints.masks not in (None, "false"))
    if kind is Kind.STEP:
        raise ValueError(f"{path} is read in place, so it takes no data_dir or manual_dir.")
    if kind is Kind.TAR:
        return Tar(path)
    if kind is Kind.TABLE:
        pairs = (each.rpartition("=") for each in (hints.files or "").split(",") if each)
        return Table(path, files={key or "image": column for key, _, column in pairs})
    if kind is Kind.PICTURES:
        return (
            MaskFolder(path, hints.masks) if hints.masks else Folder(path, metadata=hints.metadata)
        )
    return Records(path, hints.schema)


def _is_path(what: str | os.PathLike[str], has_tfds_arguments: bool) -> bool:
    """A word that is both a TFDS name and a folder here is the name, unless that holds a build."""
    if not isinstance(what, str) or storage.is_remote(what) or records.is_record_file(what):
        return True
    if is_tar(what) or what.lower().endswith(tables.EXTENSIONS):
        return True
    if not re.fullmatch(r"\w[^*?\[]*?(:[\d.*]+)?", what):
        return True
    if storage.holds(what, TFDS_INFO_FILE) or storage.holds(what, records.SCHEMA_FILE):
        return True
    if (has_tfds_arguments and not tree.splits_in(what)) or not glob.glob(what):
        return False
    from tfext.loader import built

    return not built.is_known(what)
