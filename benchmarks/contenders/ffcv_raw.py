"""FFCV, from raw pixels that were shrunk beforehand."""

import work

from contenders import ffcv


def photos(row: work.Row, files: work.Files) -> work.Steps:
    return ffcv.from_shrunk(row, files.paths(row), files.beton("ffcv_raw"), "raw")
