"""The DATASET operand, and the flags that go with it."""

import os
from pathlib import Path
from typing import Any

from absl import flags

HELP = """
DATASET is a TFDS name or built folder; a TFRecord file, pattern or folder; a folder of images,
which may have --masks or --metadata; tar files; a table; a STEP tree; a COCO file with --images;
or YOLO, VOC or LabelMe files. Any path may be an s3://, gs://, az:// or http(s):// URL.
"""
BENCHMARK_HELP = "Whose classes STEP maps have: kitti_step, motchallenge_step, or a JSON file."


class HintFlags:
    """What a path alone does not tell."""

    def __init__(self, values: flags.FlagValues, module: str) -> None:
        helps = {
            "schema": "The JSON schema of TFRecord files.",
            "images": "The folder of a COCO file's images.",
            "masks": "The folder of the images' masks. For objects, true draws theirs.",
            "metadata": "A table to join to the images by its column file_name.",
            "files": "A table's columns of paths, such as image=file_name,mask=mask_file.",
            "benchmark": BENCHMARK_HELP,
            "unpaired": "For an image without its mask, caption or row: error, drop or keep.",
        }
        self._holders = [
            flags.DEFINE_string(name, None, help, values, module_name=module)
            for name, help in helps.items()
        ]

    def given(self) -> Any:
        from tfext.opening.kinds import Hints

        given: Any = {holder.name: holder.value for holder in self._holders if holder.value}
        return Hints(**given)


class DatasetFlags:
    def __init__(
        self, values: flags.FlagValues, module: str, preprocess: str | None = "decode"
    ) -> None:
        def define(name: str, default: str | None, help: str) -> flags.FlagHolder:
            return flags.DEFINE_string(name, default, help, values, module_name=module)

        self.preprocess = define("preprocess", preprocess, "The pipeline's spec.")
        self._split = define("split", None, "A split; by default train, or else the first.")
        self._data_dir = define("data_dir", None, "Where TFDS keeps datasets.")
        self._manual_dir = define("manual_dir", None, "Files for building a TFDS dataset.")
        self.hints = HintFlags(values, module)

    def open(self, dataset: str, clip: int | None = None) -> Any:
        """The `Source` that a user's words stand for."""
        from tfext.opening import find, kinds

        split, folders = self._split.value, (self._data_dir.value, self._manual_dir.value)
        # In a shell, a word that names a path means it, unless a flag asks for TFDS.
        is_path = os.path.exists(dataset) and not any(folders)
        if is_path and split and dataset.isidentifier():
            is_path = kinds.Place(dataset).kind.name in ("build", "step")
        what = Path(dataset) if is_path else dataset
        found = find.find(what, split, *folders, self.hints.given()._replace(clip=clip))
        if isinstance(found, dict):
            found = found["train" if "train" in found else next(iter(found))]
        return found
