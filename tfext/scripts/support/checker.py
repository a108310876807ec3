"""Implements `tfext check`: reads all the data at a path as training would, and lists problems."""

import collections
import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import tensorflow as tf
import tqdm

from tfext import ops, storage
from tfext.common import archives
from tfext.engine import fields
from tfext.engine.fields import Example
from tfext.engine.roles import Image, Mask
from tfext.flowers102 import layout as flower_layout
from tfext.flowers102 import photos as flower_photos
from tfext.loader.load import load
from tfext.opening import find, kinds
from tfext.scripts.support.command import one_line
from tfext.sources import provenance, shards, splits
from tfext.sources.image_formats import is_image
from tfext.sources.source import Source
from tfext.sources.tfrecord.framing import TFRECORD
from tfext.sources.tfrecord.records import SCHEMA_FILE, Records
from tfext.sources.unpaired import UnpairedError
from tfext.sources.video.videos import Videos
from tfext.step import benchmarks, maps
from tfext.step import layout as step_layout

_Item = TypeVar("_Item")


class Checker:
    """Checks data, prints each problem as it is found, and carries on past it.

    Attributes:
      counts: How much was checked, by a plural noun such as "train frames".
      num_problems: How many problems were printed.
    """

    def __init__(self, hints: kinds.Hints) -> None:
        self.counts: collections.Counter[str] = collections.Counter()
        self.num_problems = 0
        self._hints = hints._replace(clip=1)

    def check(self, path: str) -> None:
        """Checks a file, a pattern or a folder."""
        with self._reporting_errors():
            if storage.is_folder(path):
                with tempfile.TemporaryDirectory() as scratch:
                    self._check_folder(path, scratch)
            elif is_image(path):
                self._check_image(path)
            else:
                self._check_sources_at(path)

    def _check_folder(self, folder: str, scratch: str) -> None:
        """TFDS builds, Flowers102 and STEP have checks of their own, and may lie at any depth."""
        files = storage.walk(folder)
        builds = [
            os.path.dirname(file)
            for file in files
            if os.path.basename(file) == kinds.TFDS_INFO_FILE
        ]
        if builds and kinds.DatasetPath(folder).kind.name != "foreign":
            for build in builds:
                self._check_tfds_build(build)
            return
        names = {os.path.basename(file).lower() for file in files}
        if flower_layout.LABELS_FILE in names or flower_layout.SPLITS_FILE in names:
            self._check_flowers(folder, scratch)
            return
        frames = step_layout.find_frames(folder, scratch)
        if frames.splits:
            self._check_step(frames)
        else:
            self._check_sources_at(folder)

    def _check_sources_at(self, path: str) -> None:
        """Opens the path as `tfext.load` would, and checks each of its splits."""
        place = kinds.DatasetPath(path, self._hints)
        if place.kind.name == "records":
            self._check_record_files(place)
            return
        try:
            opened = place.kind.open(place)
        except UnpairedError as error:
            for problem in error.problems:
                self._report(problem)
            opened = place.kind.open(kinds.DatasetPath(path, self._hints._replace(unpaired="drop")))
        noun = place.kind.name if place.kind.name in ("images", "videos") else "records"
        assert not isinstance(opened, Sequence), "Only a list of splits gives a list of sources."
        sources = opened if isinstance(opened, dict) else {"": opened}
        for split, source in sources.items():
            self._check_source(source, f"{split} {noun}".strip())

    def _check_image(self, path: str) -> None:
        self.counts["images"] += 1
        _DecodeAndCheckFields()({"image": storage.read(path), "file_name": path})

    def _check_step(self, index: step_layout.FrameIndex) -> None:
        for map_entry in index.maps_without_frame:
            self._report(step_layout.missing_frame_message(map_entry))
        benchmark = benchmarks.resolve(self._hints.benchmark)
        map_warnings: set[str] = set()
        for split, frames in index.splits.items():
            self._check_items(
                lambda frame: maps.read_frame(frame, benchmark, warn=map_warnings.add),
                frames,
                f"{split} frames",
            )
        for warning in sorted(map_warnings):
            if self._hints.benchmark:
                self._report(warning)
            else:  # Without a benchmark, class 0 was only assumed to be stuff.
                tqdm.tqdm.write(f"warning: {warning} --benchmark names the classes.")

    def _check_flowers(self, folder: str, scratch: str) -> None:
        entries = archives.scan(folder, flower_layout.ARCHIVE_NAMES, scratch)
        index = flower_layout.FlowersIndex(entries, folder)
        missing = index.missing_downloads(segmentation=True)
        has_segmentation = flower_layout.SEGMENTATIONS_ARCHIVE not in missing
        for split, photos in index.photos_by_split(has_segmentation).items():
            for problem in index.missing_file_messages(photos):
                self._report(problem)
            present = [photo for photo in photos if not index.missing_file_messages([photo])]
            self._check_items(flower_photos.read_example, present, f"{split} photos")

    def _check_tfds_build(self, folder: str) -> None:
        with self._reporting_errors():
            provenance.require(folder, lambda: "")
        with self._reporting_errors():
            sources = find.source(folder)
            assert isinstance(sources, dict), "A TFDS build opens as a dict of its splits."
            for split, source in sources.items():
                files = source.facts.files
                if len(self._indexable_files(files)) == len(files):
                    self._check_source(source, f"{split} records")

    def _check_record_files(self, place: kinds.DatasetPath) -> None:
        """Checks TFRecord files. One that cannot be indexed does not stop the others being read."""
        schema = self._hints.schema
        if not schema and place.is_folder and SCHEMA_FILE in place.names:
            schema = storage.join(place.path, SCHEMA_FILE)
        paths = storage.expand([place.path], shards.is_data_file)
        self.counts["files"] += len(paths)
        paths_by_split = splits.group_files(paths) if place.is_folder else {"": paths}

        # These raise if a shard is missing, or if a file belongs to no split.
        with self._reporting_errors():
            if place.is_folder:
                splits.open_splits(paths_by_split, None, place.path, shards.require_all)
            else:
                shards.expand([place.path])

        for split, split_paths in paths_by_split.items():
            indexable = self._indexable_files(split_paths)
            if indexable:
                noun = f"{split} records" if len(paths_by_split) > 1 else "records"
                with self._reporting_errors():
                    self._check_source(Records(indexable, schema, capped=False), noun)

    def _indexable_files(self, paths: Sequence[str]) -> list[str]:
        """Returns the TFRecord files that can be indexed, and reports the errors of the others."""
        indexable = []
        for path in paths:
            with self._reporting_errors():
                if TFRECORD.index(path) is not None:
                    indexable.append(path)
        return indexable

    def _check_source(self, source: Source, noun: str) -> None:
        """Reads and decodes every example of a source."""
        for problem in source.facts.problems:
            self._report(problem)
        self.counts[noun] += len(source)
        if isinstance(source, Videos):
            source.check_all_frames = True
        examples = iter(load(source, preprocess=_DecodeAndCheckFields(), epochs=1))
        # The iterator continues after an error, so every bad example raises its own.
        for _ in tqdm.trange(len(source), delay=1, leave=False):
            with self._reporting_errors():
                next(examples, None)

    def _check_items(
        self, read: Callable[[_Item], object], items: Sequence[_Item], noun: str
    ) -> None:
        """Calls `read` on the items in parallel, and reports its errors in the items' order."""

        def find_problem(item: _Item) -> str | None:
            try:
                read(item)
            except (OSError, ValueError) as error:
                return one_line(error)
            return None

        self.counts[noun] += len(items)
        problems = storage.map_in_order(find_problem, items)
        for problem in tqdm.tqdm(problems, total=len(items), delay=1, leave=False):
            if problem:
                self._report(problem)

    def _report(self, problem: str) -> None:
        self.num_problems += 1
        tqdm.tqdm.write(problem)  # Unlike print, this keeps a progress bar intact.

    @contextlib.contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        """Reports an error in the block as a problem, and continues after the block."""
        try:
            yield
        except (OSError, ValueError, tf.errors.OpError) as error:
            self._report(one_line(error))


class _DecodeAndCheckFields(ops.Op):
    """Decodes every image and mask of an example, and has each role check its field."""

    never_throws = True

    def apply(self, example: Example, context: ops.Context) -> Example:
        keys = {
            "image/encoded",
            *context.roles_in(example, Image | Mask),
            *(context.state.encoded_images or ()),
        }
        for key in sorted(keys & example.keys()):
            example = ops.Decode(key=key).apply(example, context)
        for key, role in context.roles_in(example).items():
            role.check(fields.get(example, key), f'"{key}"', context)
        return example
