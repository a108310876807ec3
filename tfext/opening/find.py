"""From what a user names as a source to a `Source`, for `load` and for every command."""

import glob
import os
import re
from collections.abc import Mapping
from typing import Any

from tfext import storage
from tfext.common import arguments
from tfext.opening.kinds import TFDS_INFO_FILE, Hints, Place
from tfext.sources.sequence import PythonSequence, is_sequence
from tfext.sources.source import Source
from tfext.sources.table.arrow import EXTENSIONS
from tfext.sources.table.rows import Table
from tfext.sources.tar.webdataset import is_tar
from tfext.sources.tfrecord.records import SCHEMA_FILE
from tfext.sources.video.catalogue import is_video
from tfext.step import tree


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
    if isinstance(what, str | os.PathLike) and _is_path(what, bool(data_dir or manual_dir)):
        place = Place(arguments.path("source", what), hints, split)
        for name in given.keys() - {"split"}:
            raise ValueError(f"{name} is for TFDS datasets, but {place.path} is read in place.")
        return place.kind.open(place)
    if isinstance(what, Mapping):
        what = Table(what)
    elif is_sequence(what):
        what = PythonSequence(what)
    if not isinstance(what, Source):
        from tfext.opening import built

        return built.by_name(what, split, data_dir, manual_dir)
    for name in given:
        raise ValueError(f"{name} is for TFDS datasets, not for {what!r}.")
    return what


def _is_path(what: str | os.PathLike[str], has_tfds_arguments: bool) -> bool:
    """A word that is both a TFDS name and a folder here is the name, unless that holds a build."""
    if not isinstance(what, str) or storage.is_url(what) or ".tfrec" in what.lower():
        return True
    if (
        is_tar(what)
        or is_video(what)
        or what.lower().endswith((*EXTENSIONS, ".json", ".yaml", ".yml"))
    ):
        return True
    if not re.fullmatch(r"\w[^*?\[{]*?(:[\d.*]+)?", what):
        return True
    if storage.holds(what, TFDS_INFO_FILE) or storage.holds(what, SCHEMA_FILE):
        return True
    if (has_tfds_arguments and not tree.splits_in(what)) or not glob.glob(what):
        return False
    from tfext.opening import built

    return not built.is_known(what)
