"""Defines the flags that go with a command's DATASET operand, and opens the dataset."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from absl import flags

if TYPE_CHECKING:
    from tfext.opening.dataset_path import Hints
    from tfext.sources.source import Source

DATASET_HELP = """
DATASET is a TFDS name, or a path, pattern or URL. The format is recognised from the files: a folder
of images, COCO, YOLO, VOC, LabelMe, a table, tar files, TFRecords, a STEP tree, or a built TFDS
dataset. A URL starts with s3://, s3a://, gs://, az://, abfss://, hf://, http:// or https://.
"""
BENCHMARK_HELP = "The classes of STEP maps: kitti_step, motchallenge_step, or a JSON file."


_HINT_HELP = {
    "kind": "The format to read, such as yolo or tar, if the path holds several.",
    "schema": "The JSON schema of TFRecord files.",
    "images": "The folder of a COCO file's images, or of those that a table names.",
    "masks": "The folder of the images' masks. For COCO, YOLO or LabelMe, true adds object masks.",
    "metadata": "A table of extra fields, whose column file_name names each row's image.",
    "files": "A table's columns of paths, such as image=file_name,mask=mask_file.",
    "span": "A video table's start and end columns, such as time_start,time_end; or false.",
    "benchmark": BENCHMARK_HELP,
    "unpaired": "What to do with an image without its mask, caption or row: error, drop or keep.",
}


class SourceArguments(NamedTuple):
    """The arguments of `tfext.opening.find.find`."""

    dataset: str | Path
    split: str | None
    data_dir: str | None
    manual_dir: str | None
    hints: Hints


class HintFlags:
    """Defines flags for the arguments of a source that cannot be inferred from its path.

    Args:
      values: The command's flags.
      module: The name of the command's module, under which --help looks for its flags.
    """

    def __init__(self, values: flags.FlagValues, module: str) -> None:
        self._holders: list[flags.FlagHolder] = [
            flags.DEFINE_string(name, None, help_text, values, module_name=module)
            for name, help_text in _HINT_HELP.items()
        ]

    def parse(self) -> Hints:
        """Returns the flags' values, with defaults for those that were not given."""
        from tfext.opening.dataset_path import Hints

        return Hints(**{holder.name: holder.value for holder in self._holders if holder.value})


class SourceFlags:
    """Defines all the flags that choose and describe a dataset.

    Args:
      values: The command's flags.
      module: The name of the command's module, under which --help looks for its flags.
      split_help: What --help says of --split.
    """

    def __init__(
        self,
        values: flags.FlagValues,
        module: str,
        split_help: str = "The split to read. The default is all of them.",
    ) -> None:
        def define(name: str, help_text: str) -> flags.FlagHolder:
            return flags.DEFINE_string(name, None, help_text, values, module_name=module)

        self._split = define("split", split_help)
        self._data_dir = define("data_dir", "The folder where TFDS keeps datasets.")
        self._manual_dir = define("manual_dir", "The downloaded files for building a TFDS dataset.")
        self.hints = HintFlags(values, module)

    def arguments(
        self, dataset: str, clip: int | None = None, default_clip: int | None = None
    ) -> SourceArguments:
        """Returns what the flags say of the dataset. The other arguments are those of `Hints`."""
        return SourceArguments(
            Path(dataset) if self._is_local_path(dataset) else dataset,
            self._split.value,
            self._data_dir.value,
            self._manual_dir.value,
            self.hints.parse()._replace(clip=clip, default_clip=default_clip),
        )

    def open_splits(
        self, dataset: str, clip: int | None = None, default_clip: int | None = None
    ) -> dict[str, Source]:
        """Returns the split of --split, or all, by name. Data without splits is named "all"."""
        from tfext.inspection import reading

        return reading.open_splits(*self.arguments(dataset, clip, default_clip))

    def _is_local_path(self, dataset: str) -> bool:
        """Returns whether `dataset` must be read as a path, even if it is also a TFDS name.

        In a shell, a word that names a path means that path, unless a flag suggests TFDS.
        """
        from tfext.step import tree

        if not os.path.exists(dataset) or self._data_dir.value or self._manual_dir.value:
            return False
        if self._split.value and dataset.isidentifier():
            return bool(tree.splits_in(dataset))  # For any other folder, `find` decides.
        return True


class DatasetFlags(SourceFlags):
    """Adds --preprocess, for a command that runs a pipeline on one split.

    Args:
      values, module: As in `SourceFlags`.
      preprocess: The default of --preprocess.
    """

    def __init__(
        self, values: flags.FlagValues, module: str, preprocess: str | None = "decode"
    ) -> None:
        super().__init__(
            values, module, "The split to read. The default is train, or else the first."
        )
        self.preprocess: flags.FlagHolder = flags.DEFINE_string(
            "preprocess",
            preprocess,
            "The ops to run, as a spec such as decode|resize(224).",
            values,
            module_name=module,
        )

    def open(
        self, dataset: str, clip: int | None = None, default_clip: int | None = None
    ) -> Source:
        """Returns one split of the dataset. The other arguments are those of `Hints`."""
        from tfext.inspection import reading

        return reading.default_split(self.open_splits(dataset, clip, default_clip))
