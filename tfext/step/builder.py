"""The TFDS builder of either STEP benchmark."""

import dataclasses
import functools
import os
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds
from absl import logging

from tfext.common import archives, tfds_builder, threads
from tfext.step import layout, maps
from tfext.step.benchmarks import DIVISOR, VOID_CLASS, Benchmark
from tfext.step.layout import Frame, Tree

_TFDS_SPLITS = {"train": "train", "val": "validation", "test": "test"}


@dataclasses.dataclass(eq=False)
class Config(tfds.core.BuilderConfig):
    two_frames: bool = False
    validation: str | None = None


def configs(validation: str | None = None, note: str = "") -> list[Config]:
    suffix = f"_{validation}" if validation else ""
    return [
        Config(
            f"frames{suffix}", description=f"Each frame with its map.{note}", validation=validation
        ),
        Config(
            f"two_frames{suffix}",
            description=f"Each frame with its map, and the frame before it with that one's.{note}",
            two_frames=True,
            validation=validation,
        ),
    ]


class StepBuilder(tfds_builder.Builder, skip_registration=True):
    BENCHMARK: ClassVar[Benchmark]

    def _info(self) -> tfds.core.DatasetInfo:
        def frame(prefix: str) -> dict[str, Any]:
            panoptic = tfds.features.Tensor(shape=(None, None, 1), dtype=np.int32, encoding="zlib")
            return {f"{prefix}image": tfds.features.Image(), f"{prefix}panoptic": panoptic}

        features = {
            **frame(""),
            **(frame("prev_") if self.builder_config.two_frames else {}),
            "has_panoptic": np.bool_,
            "sequence_id": tfds.features.Text(),
            "frame_id": tfds.features.Text(),
        }
        return self._describe(
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("image", "panoptic"),
            homepage=self.BENCHMARK.homepage,
            metadata=tfds.core.MetadataDict(self.BENCHMARK.metadata()),
            disable_shuffling=True,
        )

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Any]:
        tree = self._find_frames(dl_manager)
        for map in tree.maps_without_frame:
            raise ValueError(layout.missing_frame(map))
        official = self.BENCHMARK.official_frames
        found = {split: len(tree.splits.get(split, ())) for split in official}
        if found != official:
            counts = ", ".join(
                f"{split} {found[split]:,} of {official[split]:,}" for split in official
            )
            logging.warning("%s: these are not the official frames: %s.", self.name, counts)
        if self.builder_config.validation:
            tree.hold_out(self.builder_config.validation)
        return {
            name: self._generate_examples(tree.splits[split])
            for split, name in _TFDS_SPLITS.items()
            if tree.splits.get(split)
        }

    def _find_frames(self, dl_manager: tfds.download.DownloadManager) -> Tree:
        """What the manual folder has, and downloads of what it lacks."""
        benchmark = self.BENCHMARK
        folder, entries = self._manual_files(dl_manager, benchmark.archive_names)

        def with_download(url: str) -> Tree:
            archive = os.fspath(self._download(dl_manager, url, folder))
            entries.extend(archives.members(archive, self._scratch))
            return Tree(entries, folder, benchmark)

        tree = Tree(entries, folder, benchmark)
        if not tree.splits and benchmark.images_url:
            tree = with_download(benchmark.images_url)
        if not tree.splits.keys() & _TFDS_SPLITS:
            raise ValueError(
                f"{folder}: there are no frames in it.\n{self.MANUAL_DOWNLOAD_INSTRUCTIONS}"
            )
        if not tree.has_maps and tree.splits.keys() & {"train", "val"}:
            tree = with_download(benchmark.maps_url)
        return tree

    def _generate_examples(self, frames: list[Frame]) -> Any:
        make = functools.partial(
            _example, len(self.BENCHMARK.class_names), self.builder_config.two_frames
        )
        pairs = list(enumerate(layout.with_previous(frames)))
        if self._download_config.beam_options or self._download_config.beam_runner:
            beam = tfds.core.lazy_imports.apache_beam
            return beam.Create(pairs) | beam.Map(make)
        # TFDS sorts in buckets by 128-bit key. Keys 0, 1, 2... would all fall in one, in memory.
        spread = 2**128 // len(frames)
        return ((index * spread, example) for index, example in threads.map_in_order(make, pairs))


def _example(
    num_classes: int, two_frames: bool, item: tuple[int, tuple[Frame, Frame]]
) -> tuple[int, dict[str, Any]]:
    def fields(prefix: str, frame: Frame) -> Iterator[tuple[str, Any]]:
        picture, ids = maps.read_frame(frame, num_classes)
        ids = np.full(picture.size, VOID_CLASS * DIVISOR, np.int32) if ids is None else ids
        yield f"{prefix}image", picture.data
        yield f"{prefix}panoptic", ids[..., None]

    index, (frame, previous) = item
    return index, {
        **dict(fields("", frame)),
        **dict(fields("prev_", previous) if two_frames else ()),
        "has_panoptic": frame.map is not None,
        "sequence_id": frame.sequence,
        "frame_id": frame.id,
    }
