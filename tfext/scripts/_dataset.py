"""The DATASET operand, and the flags that go with it."""

import glob
import os
from typing import Any

from absl import flags

HELP = """
DATASET is a TFDS name or built folder, a TFRecord file, pattern or folder, or a folder of pictures.
"""


class DatasetFlags:
    def __init__(
        self, values: flags.FlagValues, module: str, preprocess: str | None = "decode"
    ) -> None:
        def define(name: str, default: str | None, help: str) -> flags.FlagHolder:
            return flags.DEFINE_string(name, default, help, values, module_name=module)

        self.preprocess = define("preprocess", preprocess, "The pipeline's spec.")
        self._split = define("split", None, "A TFDS split; by default train, or else the first.")
        self._data_dir = define("data_dir", None, "Where TFDS keeps datasets.")
        self._manual_dir = define("manual_dir", None, "Files for building a TFDS dataset.")
        self._schema = define("schema", None, "The JSON schema of TFRecord files.")

    def open(self, dataset: str) -> Any:
        """The `Source` that a user's words stand for."""
        from tfext.data.opening import open_source

        source = as_source(dataset, self._schema.value)
        opened = open_source(
            source, self._split.value, self._data_dir.value, self._manual_dir.value
        )
        if isinstance(opened, dict):
            return opened["train" if "train" in opened else next(iter(opened))]
        return opened


def as_source(dataset: str, schema: str | None = None) -> Any:
    """What `tfext.load` takes for it."""
    from tfext import _files
    from tfext.data.folder import Folder, is_picture
    from tfext.data.opening import TFDS_INFO_FILE, holds
    from tfext.data.records import Records

    if holds(dataset, TFDS_INFO_FILE):
        return dataset
    if _files.is_folder(dataset):
        has_records = any(map(is_record_file, _files.children(dataset)))
        has_pictures = not has_records and any(map(is_picture, _files.walk(dataset)))
        return Folder(dataset) if has_pictures else Records(dataset, schema)
    is_path = os.path.exists(dataset) or _files.is_remote(dataset) or dataset.startswith(("/", "."))
    return (
        Records(dataset, schema)
        if is_path or glob.glob(dataset) or is_record_file(dataset)
        else dataset
    )


def is_record_file(name: str) -> bool:
    return ".tfrec" in name.lower()
