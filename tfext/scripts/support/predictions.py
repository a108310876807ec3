"""Folders of <sequence>/<frame>.png maps, for `tfext show`."""

import dataclasses
import itertools
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfext import storage
from tfext.common import archives
from tfext.engine.fields import Example
from tfext.ops.panoptic import PANOPTIC
from tfext.scripts.support.tiles import PREDICTION
from tfext.step import benchmarks, layout, maps, tree
from tfext.step.ids import PNG_INSTANCES


@dataclasses.dataclass
class Maps:
    """Its ids have the divisor `PNG_INSTANCES`, since a tracker's may be large."""

    folder: str
    benchmark: Any

    def __post_init__(self) -> None:
        self._entries = layout.maps_in(self.folder)

    def alone(self, sequence: str | None) -> Iterator[Example]:
        for (own, number), entry in self._entries.items():
            if sequence in (None, own):
                ids = maps.read_map(entry, benchmarks.widened(self.benchmark))
                names = {"sequence_id": os.fsencode(own), "frame_id": b"%d" % number}
                yield {"image": np.full((*ids.shape, 3), 160, np.uint8), PANOPTIC: ids, **names}

    def beside(self, example: Example, divisor: int) -> Example:
        """With its prediction, and its own ids brought from `divisor` to the same one."""
        if np.ndim(example.get("frame_id", ())) or "sequence_id" not in example:
            raise ValueError("--predictions needs single frames with a sequence_id and frame_id.")
        sequence, frame = (os.fsdecode(example[key]) for key in ("sequence_id", "frame_id"))
        if (entry := self._entries.get((sequence, int(frame)))) is None:
            raise ValueError(f"{self.folder}: there is no {sequence}/{frame}.png in it.")
        ids = maps.read_map(entry, benchmarks.widened(self.benchmark))
        if ids.shape != np.shape(example.get("image", ()))[:2]:
            raise ValueError(f"{entry.path}: its size is not the frame's. Do not resize or crop.")
        widened = {
            key: np.dot(np.stack(np.divmod(example[key], divisor), -1), [PNG_INSTANCES, 1])
            for key in example.keys() & {PANOPTIC, "panoptic_gt"}
        }
        return example | widened | {PREDICTION: ids}


def holds_maps(folder: str, benchmark: Any) -> bool:
    """Whether its first PNG is named by a number, and has few colours, all of known classes."""
    if not storage.is_folder(folder) or tree.splits_in(folder):
        return False
    pngs = (path for path in storage.walk(folder) if path.lower().endswith(".png"))
    for path in itertools.islice(pngs, 1):
        try:
            ids = maps.read_map(archives.Entry(path), benchmarks.widened(benchmark))
        except ValueError:
            return False
        return os.path.basename(path)[:-4].isdecimal() and len(np.unique(ids)) < 1000
    return False
