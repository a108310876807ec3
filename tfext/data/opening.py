"""From what a user names as a source to a `Source`."""

import os
from typing import Any

import tensorflow as tf

from tfext import _files
from tfext.data.folder import Folder
from tfext.data.records import SCHEMA_FILE, Records
from tfext.data.source import Source

TFDS_INFO_FILE = "dataset_info.json"


def open_source(
    source: Any,
    split: Any = None,
    data_dir: Any = None,
    manual_dir: Any = None,
    counted: bool = False,
) -> Any:
    """A source, or for a TFDS dataset without one split a list or dict of them.

    `counted` says that the user set a number of samples, which overrides a schema's numRows.
    """
    if isinstance(source, str | os.PathLike) and holds(os.fspath(source), SCHEMA_FILE):
        source = Records(source)
    if not isinstance(source, Source | Records | Folder):
        from tfext.data import tfds_source  # TFDS takes a second to import.

        return tfds_source.open_splits(source, split, data_dir, manual_dir)
    for name, value in {"split": split, "data_dir": data_dir, "manual_dir": manual_dir}.items():
        if value is not None:
            raise ValueError(f"{name}={value!r} is for TFDS datasets, not for {source!r}.")
    if isinstance(source, Records):
        return source._open(capped=not counted)
    return source._open() if isinstance(source, Folder) else source


def holds(folder: str, name: str) -> bool:
    return _files.is_folder(folder) and tf.io.gfile.exists(os.path.join(folder, name))
