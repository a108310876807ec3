"""A STEP tree, or the official downloads of KITTI-STEP and MOTChallenge-STEP."""

import os
import re
import tempfile

import tensorflow as tf

from tfext.opening.kind import Checker, Kind, Sources, is_image_file
from tfext.step import benchmarks, layout, maps, tree

_MAP = re.compile(r"(.*/)?panoptic_maps/[^/]+/[^/]+/[^/]+\.png")
_ARCHIVE_STEMS = {
    name.lower() for official in benchmarks.OFFICIAL.values() for name in official.archive_names
}


class StepKind(Kind):
    """A tree can be opened. `tfext check` also takes all that a build takes as its manual_dir."""

    name = "step"
    description = "STEP's frames and maps, for tfext.step.Tree"
    finds_split_folders = True

    def find_files(self) -> list[str]:
        if not self.place.is_folder:
            return []
        if self._is_tree():
            return ["panoptic_maps/"]
        names = self.place.files
        # The maps' folder is what marks them, since other kinds take any PNG for an image.
        map_folders = {
            os.path.join(os.path.dirname(name), "")
            for name in names
            if "panoptic_maps/" in name and _MAP.fullmatch(name)
        }
        archives = self.place.files_ending(".zip", ".tar", ".tar.gz", ".tgz")
        return [*sorted(map_folders), *filter(_is_official_archive, archives)]

    def includes(self, name: str) -> bool:
        return is_image_file(name) or _is_official_archive(name)

    def is_requested(self) -> bool:
        return bool(self.hints.benchmark)

    def open(self) -> Sources:
        if not self._is_tree():
            raise ValueError(
                f"{self.path}: it holds STEP's files, such as {self.files[0]}. Name the folder "
                "with images/ and panoptic_maps/ in it, or give it as the manual_dir of "
                '"kitti_step" or "motchallenge_step".'
            )
        names = self.place.split or {name: name for name in tree.splits_in(self.path)}
        return tf.nest.map_structure(
            lambda name: tree.Tree(self.path, name, self.hints.benchmark), names
        )

    def check(self, checker: Checker) -> None:
        benchmark = benchmarks.resolve(self.hints.benchmark)
        map_warnings: set[str] = set()
        with tempfile.TemporaryDirectory() as scratch:
            index = layout.require_frames(self.path, scratch)
            for map_entry in index.maps_without_frame:
                checker.report(layout.missing_frame_message(map_entry))
            for split, frames in index.splits.items():
                checker.check_items(
                    lambda frame: maps.read_frame(frame, benchmark, warn=map_warnings.add),
                    frames,
                    f"{split} frames",
                )
        for warning in sorted(map_warnings):
            if self.hints.benchmark:
                checker.report(warning)
            else:  # Without a benchmark, class 0 was only assumed to be stuff.
                checker.warn(f"{warning} --benchmark names the classes.")

    def _is_tree(self) -> bool:
        return "panoptic_maps" in self.place.subfolders and bool(tree.splits_in(self.path))


def _is_official_archive(name: str) -> bool:
    return os.path.basename(name).lower().partition(".")[0] in _ARCHIVE_STEMS
