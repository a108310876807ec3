"""Reads everything at a path as training would, and goes on past each problem."""

import collections
import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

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
from tfext.sources.unpaired import Unpaired
from tfext.sources.video.videos import Videos
from tfext.step import benchmarks, maps
from tfext.step import layout as step_layout


class Checker:
    def __init__(self, hints: kinds.Hints) -> None:
        self.counts: collections.Counter[str] = collections.Counter()
        self.problems = 0
        self._hints = hints._replace(clip=1)

    def check(self, path: str) -> None:
        with self._reporting(), tempfile.TemporaryDirectory() as scratch:
            if not storage.is_folder(path):
                return self._picture(path) if is_image(path) else self._found(path)
            files = storage.walk(path)
            names = {os.path.basename(file).lower() for file in files}
            built = [
                os.path.dirname(f) for f in files if os.path.basename(f) == kinds.TFDS_INFO_FILE
            ]
            if built and kinds.Place(path).kind.name != "foreign":
                return self._built(built)
            if names & {flower_layout.LABELS_FILE, flower_layout.SPLITS_FILE}:
                return self._flowers(path, scratch)
            if (tree := step_layout.find_frames(path, scratch)).splits:
                return self._step(tree)
            self._found(path)

    def _found(self, path: str) -> None:
        place = kinds.Place(path, self._hints)
        if place.kind.name == "records":
            return self._records(place)
        try:
            found = place.kind.open(place)
        except Unpaired as error:
            for problem in error.problems:
                self._report(problem)
            found = place.kind.open(kinds.Place(path, self._hints._replace(unpaired="drop")))
        noun = place.kind.name if place.kind.name in ("images", "videos") else "records"
        for split, source in found.items() if isinstance(found, dict) else [("", found)]:
            self._source(source, f"{split} {noun}".strip())

    def _report(self, problem: str) -> None:
        self.problems += 1
        tqdm.tqdm.write(problem)

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, tf.errors.OpError) as error:
            self._report(one_line(error))

    def _each(self, read: Callable[[Any], Any], items: Sequence[Any], noun: str) -> None:
        def problem(item: Any) -> str | None:
            try:
                read(item)
            except (OSError, ValueError) as error:
                return one_line(error)
            return None

        self.counts[noun] += len(items)
        for found in tqdm.tqdm(
            storage.map_in_order(problem, items), total=len(items), delay=1, leave=False
        ):
            if found:
                self._report(found)

    def _picture(self, path: str) -> None:
        self.counts["images"] += 1
        _DecodeEveryPicture()({"image": storage.read(path), "file_name": path})

    def _step(self, tree: step_layout.Frames) -> None:
        for map in tree.maps_without_frame:
            self._report(step_layout.missing_frame(map))
        benchmark, doubts = benchmarks.or_unknown(self._hints.benchmark), set[str]()
        for split, frames in tree.splits.items():
            self._each(
                lambda f: maps.read_frame(f, benchmark, doubts.add), frames, f"{split} frames"
            )
        for doubt in sorted(doubts):
            if self._hints.benchmark:
                self._report(doubt)
            else:  # Its class 0 may really be a thing.
                tqdm.tqdm.write(f"warning: {doubt} --benchmark names the classes.")

    def _flowers(self, folder: str, scratch: str) -> None:
        files = flower_layout.Files(
            archives.scan(folder, flower_layout.ARCHIVE_NAMES, scratch), folder
        )
        segmented = flower_layout.SEGMENTATIONS_ARCHIVE not in files.absent(segmentation=True)
        for split, photos in files.photos(segmented).items():
            for problem in files.missing(photos):
                self._report(problem)
            present = [photo for photo in photos if not files.missing([photo])]
            self._each(flower_photos.example, present, f"{split} photos")

    def _built(self, folders: Sequence[str]) -> None:
        for folder in folders:
            with self._reporting():
                provenance.require(folder, lambda: "")
            with self._reporting():
                for split, source in find.source(folder).items():
                    if all([self._is_framed(path) for path in source.facts.files]):  # noqa: C419
                        self._source(source, f"{split} records")

    def _records(self, place: kinds.Place) -> None:
        """A file that cannot be indexed does not keep the others from being read."""
        has_schema = place.is_folder and SCHEMA_FILE in place.names
        schema = self._hints.schema or (
            storage.join(place.path, SCHEMA_FILE) if has_schema else None
        )
        paths = storage.expand([place.path], shards.is_data_file)
        self.counts["files"] += len(paths)
        parts = splits.of_files(paths) if place.is_folder else {"": paths}
        with self._reporting():
            splits.chosen(
                parts,
                None,
                place.path,
                shards.require_all if place.is_folder else lambda _: shards.expand([place.path]),
            )
        for split, own in parts.items():
            if framed := list(filter(self._is_framed, own)):
                with self._reporting():
                    self._source(
                        Records(framed, schema, capped=False),
                        f"{split} records" if len(parts) > 1 else "records",
                    )

    def _is_framed(self, path: str) -> bool:
        with self._reporting():
            return TFRECORD.index(path) is not None
        return False

    def _source(self, source: Source, noun: str) -> None:
        """An iterator goes on after an error, so each one is met in turn."""
        for problem in source.facts.problems:
            self._report(problem)
        self.counts[noun] += len(source)
        if isinstance(source, Videos):
            source.decodes_all = True
        elements = iter(load(source, preprocess=_DecodeEveryPicture(), epochs=1))
        for _ in tqdm.trange(len(source), delay=1, leave=False):
            with self._reporting():
                next(elements, None)


class _DecodeEveryPicture(ops.Op):
    """And has each role look at its field."""

    never_throws = True

    def apply(self, example: Example, context: ops.Context) -> Example:
        keys = {
            "image/encoded",
            *context.roles_in(example, Image | Mask),
            *(context.scene.encoded_images or ()),
        }
        for key in sorted(keys & example.keys()):
            example = ops.Decode(key=key).apply(example, context)
        for key, role in context.roles_in(example).items():
            role.check(fields.get(example, key), f'"{key}"', context)
        return example
