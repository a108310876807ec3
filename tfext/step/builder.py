"""The TFDS builder of any dataset in STEP's layout."""

import dataclasses
import functools
import os
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds
from absl import logging

from tfext import storage
from tfext.common import archives
from tfext.sources import tfds_builder
from tfext.step import benchmarks, layout, maps
from tfext.step.benchmarks import Benchmark, Official
from tfext.step.layout import Frame, Frames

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


class Builder(tfds_builder.Builder, skip_registration=True):
    """A subclass needs only its `BENCHMARK`."""

    BENCHMARK: ClassVar[Benchmark]
    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS = configs()
    MANUAL_DOWNLOAD_INSTRUCTIONS = """
    manual_dir must hold images/<split>/<sequence>/ and panoptic_maps/<split>/<sequence>/.
    """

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
            homepage=getattr(self.BENCHMARK, "homepage", None),
            metadata=tfds.core.MetadataDict(benchmarks.metadata(self.BENCHMARK)),
            disable_shuffling=True,
        )

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Any]:
        tree = self._find_frames(dl_manager)
        for map in tree.maps_without_frame:
            raise ValueError(layout.missing_frame(map))
        official = getattr(self.BENCHMARK, "official_frames", {})
        found = {split: len(tree.splits.get(split, ())) for split in official}
        if found != official:
            counts = ", ".join(
                f"{split} {found[split]:,} of {official[split]:,}" for split in official
            )
            logging.warning("%s: these are not the official frames: %s.", self.name, counts)
        if others := sorted(tree.splits.keys() - _TFDS_SPLITS):
            logging.warning(
                "%s: only train, val and test are built, not %s.", self.name, ", ".join(others)
            )
        if self.builder_config.validation:
            tree.hold_out(self.builder_config.validation)
        return {
            name: self._generate_examples(tree.splits[split])
            for split, name in _TFDS_SPLITS.items()
            if tree.splits.get(split)
        }

    def is_input(self, path: str) -> bool:
        archive_names = getattr(self.BENCHMARK, "archive_names", ())
        root = os.fspath(self._download_config.manual_dir)
        return archives.is_named(path, archive_names) or layout.is_frame(path, root, self.BENCHMARK)

    def _find_frames(self, dl_manager: tfds.download.DownloadManager) -> Frames:
        """What the manual folder has, and downloads of what it lacks."""
        benchmark = self.BENCHMARK
        official = benchmark if isinstance(benchmark, Official) else None
        folder, entries = self._manual_files(dl_manager, official.archive_names if official else ())

        def with_download(url: str) -> Frames:
            archive = os.fspath(self._download(dl_manager, url, folder))
            entries.extend(archives.members(archive, self._scratch))
            return Frames(entries, folder, benchmark)

        tree = Frames(entries, folder, benchmark)
        if not tree.splits and official and official.images_url:
            tree = with_download(official.images_url)
        if not tree.splits.keys() & _TFDS_SPLITS:
            raise ValueError(
                f"{folder}: there are no frames in it.\n{self.MANUAL_DOWNLOAD_INSTRUCTIONS}"
            )
        if official and not tree.has_maps and tree.splits.keys() & {"train", "val"}:
            tree = with_download(official.maps_url)
        return tree

    def _generate_examples(self, frames: list[Frame]) -> Any:
        make = functools.partial(_example, self.BENCHMARK, self.builder_config.two_frames)
        pairs = list(enumerate(layout.with_previous(frames)))
        if self._download_config.beam_options or self._download_config.beam_runner:
            beam = tfds.core.lazy_imports.apache_beam
            return beam.Create(pairs) | beam.Map(make)
        # TFDS sorts in buckets by 128-bit key. Keys 0, 1, 2... would all fall in one, in memory.
        spread = 2**128 // len(frames)
        return ((index * spread, example) for index, example in storage.map_in_order(make, pairs))


def _example(
    benchmark: Benchmark, two_frames: bool, item: tuple[int, tuple[Frame, Frame]]
) -> tuple[int, dict[str, Any]]:
    def fields(prefix: str, frame: Frame) -> Iterator[tuple[str, Any]]:
        picture, ids = maps.read_frame(frame, benchmark)
        ids = np.full(picture.size, benchmark.void_id, np.int32) if ids is None else ids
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
