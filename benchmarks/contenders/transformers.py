"""The image processors of transformers, on torchvision's back end and after its decoder."""

import transformers
import work

from contenders import pool
from contenders.torchvision import decode


def processor(row: work.Row, files: work.Files) -> work.Steps:
    own = transformers.AutoImageProcessor.from_pretrained(files.config(row))

    def make(paths: list[str]) -> object:
        return own(list(map(decode, paths)), return_tensors="pt")["pixel_values"]

    return pool.steps(make, files.paths(row), row)
