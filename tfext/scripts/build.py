"""Builds a standard, versioned TFDS dataset from your data, with all its splits.

`tfds.load` reads the result without tfext. Data without splits becomes the split "train". An
existing version is never overwritten. A build that fails or is killed leaves nothing that loads, so
you can run it again. If --data_dir is a bucket, the dataset is built in the temporary folder and
then uploaded.

Example:
  tfext build photos --name=pets
"""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from tfext.inspection.problems import one_line
from tfext.scripts.support.command import Command, format_count
from tfext.scripts.support.dataset import DATASET_HELP, HintFlags

if TYPE_CHECKING:
    from tfext.opening.kind import Sources

COMMAND = Command("build", __doc__ + DATASET_HELP, "DATASET")
_NAME = flags.DEFINE_string("name", None, "The new dataset's name.", COMMAND.flags, required=True)
_VERSION = flags.DEFINE_string("version", "1.0.0", "The new dataset's version.", COMMAND.flags)
_DATA_DIR = flags.DEFINE_string(
    "data_dir", None, "The folder or bucket to build in. The default is TFDS's own.", COMMAND.flags
)
_SHUFFLE = flags.DEFINE_bool(
    "shuffle",
    False,
    "Store the examples in a fixed random order, as training with plain TFDS needs.",
    COMMAND.flags,
)
_HINTS = HintFlags(COMMAND.flags, __name__)

# Such as "decode(strict=False) lets it by." A build has no pipeline to give that to.
_DECODE_ADVICE = re.compile(r" decode\(\w+=\w+\)[^.]*\.$")


@COMMAND.main
def main(dataset: str) -> None:
    import tensorflow as tf

    from tfext.building.builder import build

    name, version, data_dir = _NAME.value, _VERSION.value, _DATA_DIR.value
    try:
        folder, counts = build(
            lambda: _open(dataset), name, version, data_dir, shuffle=_SHUFFLE.value
        )
    except tf.errors.InvalidArgumentError as error:  # A bad record.
        problem = _DECODE_ADVICE.sub("", one_line(error))
        raise ValueError(f"{problem} Fix or remove it; `tfext check` lists them all.") from error

    splits = ", ".join(f"{split} {count:,}" for split, count in counts.items())
    arguments = repr(f"{name}:{version}") + f", split={next(iter(counts))!r}"
    arguments += f", data_dir={data_dir!r}" if data_dir else ""
    print(f"Built {format_count(sum(counts.values()), 'examples')} in {folder}: {splits}.")
    print(f"Read them with tfds.load({arguments}), or the same with tfext.load.")


def _open(dataset: str) -> "Sources":
    """Opens every split. A TFDS name is looked for in --data_dir, if that has such a dataset."""
    from tfext import storage
    from tfext.opening import find

    # With a clip length, videos open and are refused for what they are.
    hints = _HINTS.parse()._replace(default_clip=1)
    if os.path.exists(dataset):
        return find.find(Path(dataset), None, None, None, hints)
    data_dir, name = _DATA_DIR.value, re.split("[/:]", dataset)[0]
    is_in_data_dir = data_dir and name and storage.is_folder(storage.join(data_dir, name))
    return find.find(dataset, None, data_dir if is_in_data_dir else None, None, hints)


if __name__ == "__main__":
    COMMAND.run()
