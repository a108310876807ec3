"""FFCV, from JPEGs that were shrunk beforehand, at its default quality of 90."""

import work

from contenders import ffcv


def photos(row: work.Row, files: work.Files) -> work.Steps:
    return ffcv.from_shrunk(row, files.paths(row), files.beton("ffcv_jpeg"), "jpg")
