"""Reads everything at a path as training would, and goes on past each problem."""

import collections
import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf
import tqdm

from tfext import _archives, _files, _threads
from tfext.data import records
from tfext.data.folder import Folder, is_picture
from tfext.data.index import index_of
from tfext.data.load import load
from tfext.data.opening import TFDS_INFO_FILE, open_source
from tfext.data.source import Source
from tfext.flowers102 import examples as flower_examples
from tfext.flowers102 import layout as flower_layout
from tfext.ops import faults
from tfext.ops.base import Context, Example, Op
from tfext.ops.decode import Decode
from tfext.scripts._command import one_line
from tfext.scripts._dataset import is_record_file
from tfext.step import benchmarks, maps
from tfext.step import layout as step_layout


class Checker:
    def __init__(self, schema: str | None, step_dataset: str | None) -> None:
        self.counts: collections.Counter[str] = collections.Counter()
        self.problems = 0
        self._schema = schema
        self._num_classes = (
            len(benchmarks.named(step_dataset).class_names) if step_dataset else None
        )

    def check(self, path: str) -> None:
        with self._reporting(), tempfile.TemporaryDirectory() as scratch:
            if not _files.is_folder(path):
                return (
                    self._picture(path)
                    if is_picture(path)
                    else self._record_files(records.expand(path))
                )
            files = list(_files.walk(path))
            names = {os.path.basename(file).lower() for file in files}
            built = [os.path.dirname(f) for f in files if os.path.basename(f) == TFDS_INFO_FILE]
            if built:
                return self._built(built)
            if names & {flower_layout.LABELS_FILE, flower_layout.SPLITS_FILE}:
                return self._flowers(path, scratch)
            if (tree := step_layout.find_tree(path, scratch)).splits:
                return self._step(tree)
            if any(map(is_picture, names)) and not any(map(is_record_file, names)):
                return self._source(Folder(path)._open(), "pictures")
            self._record_folder(path)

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
            _threads.map_in_order(problem, items), total=len(items), delay=1, leave=False
        ):
            if found:
                self._report(found)

    def _picture(self, path: str) -> None:
        self.counts["pictures"] += 1
        Decode()({"image": _files.read(path), "file_name": path})

    def _step(self, tree: step_layout.Tree) -> None:
        for map in tree.maps_without_frame:
            self._report(step_layout.missing_frame(map))
        for split, frames in tree.splits.items():
            self._each(
                lambda frame: maps.read_frame(frame, self._num_classes), frames, f"{split} frames"
            )

    def _flowers(self, folder: str, scratch: str) -> None:
        files = flower_layout.Files(
            _archives.scan(folder, flower_layout.ARCHIVE_NAMES, scratch), folder
        )
        segmented = flower_layout.SEGMENTATIONS_ARCHIVE not in files.absent(segmentation=True)
        for split, photos in files.photos(segmented).items():
            for problem in files.missing(photos):
                self._report(problem)
            present = [photo for photo in photos if not files.missing([photo])]
            self._each(flower_examples.example, present, f"{split} photos")

    def _built(self, folders: Sequence[str]) -> None:
        for folder in folders:
            with self._reporting():
                for split, source in open_source(folder).items():
                    if all([self._is_framed(part.path) for part in source.files.parts]):  # noqa: C419
                        self._source(source, f"{split} records")

    def _record_folder(self, folder: str) -> None:
        with self._reporting():
            records.expand(folder)
        beside = os.path.join(folder, records.SCHEMA_FILE)
        self._schema = self._schema or (beside if tf.io.gfile.exists(beside) else None)
        paths = [
            os.path.join(folder, name)
            for name in filter(records.is_data_file, _files.children(folder))
        ]
        self._record_files([path for path in paths if not _files.is_folder(path)])

    def _record_files(self, paths: Sequence[str]) -> None:
        self.counts["files"] += len(paths)
        by_compression = collections.defaultdict(list)
        for path in filter(self._is_framed, paths):
            index = index_of(path)
            if len(index):  # A stream ends at a corrupt record, so each one is read apart.
                by_compression[index.compression and path].append(path)
        for group in by_compression.values():
            with self._reporting():
                self._source(records.Records(group, self._schema)._open(capped=False), "records")

    def _is_framed(self, path: str) -> bool:
        with self._reporting():
            return index_of(path) is not None
        return False

    def _source(self, source: Source, noun: str) -> None:
        """An iterator goes on after an error, so each one is met in turn."""
        self.counts[noun] += len(source)
        elements = iter(load(source, preprocess=_DecodeEveryPicture(), epochs=1))
        for _ in tqdm.trange(len(source), delay=1, leave=False):
            with self._reporting():
                next(elements, None)


class _DecodeEveryPicture(Op):
    def apply(self, example: Example, context: Context) -> Example:
        pictures = {"image", "prev_image", "image/encoded", *(faults.provenance().pictures or ())}
        decoded = [Decode(key=key)(example)[key] for key in sorted(pictures & example.keys())]
        # Every field is part of the result, so that the graph cannot prune any of the work.
        return {
            **example,
            "peaks": tf.stack([0.0, *(tf.reduce_max(tf.cast(d, tf.float32)) for d in decoded)]),
        }
