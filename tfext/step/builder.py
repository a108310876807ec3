"""The TFDS builder of any dataset in STEP's layout."""

import dataclasses
import functools
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar, TypeAlias

import numpy as np
import tensorflow_datasets as tfds
from absl import logging

from tfext import storage
from tfext.common import archives
from tfext.sources import tfds_builder
from tfext.step import benchmarks, layout, maps
from tfext.step.benchmarks import Benchmark, Official
from tfext.step.layout import Frame, FrameIndex

if TYPE_CHECKING:
    import apache_beam

_FrameExample = dict[str, bytes | str | bool | np.ndarray]
_KeyedExamples: TypeAlias = "Iterator[tuple[int, _FrameExample]] | apache_beam.PTransform"

# From a split's name in STEP's layout to its name in TFDS.
_TFDS_SPLITS = {"train": "train", "val": "validation", "test": "test"}
_TFDS_KEY_RANGE = 2**128


@dataclasses.dataclass(eq=False)
class StepConfig(tfds.core.BuilderConfig):
    """A variant of a STEP dataset.

    Attributes:
      two_frames: Whether each example also holds the previous frame and its map.
      validation: How to hold out a validation split, if at all. See `FrameIndex.hold_out`.
    """

    two_frames: bool = False
    validation: str | None = None


def make_configs(validation: str | None = None, note: str = "") -> list[StepConfig]:
    """Returns the configs `frames` and `two_frames`, with `note` appended to their descriptions.

    With `validation`, they hold out a validation split in that way, and their names end in it.
    """
    suffix = f"_{validation}" if validation else ""
    one_frame = StepConfig(
        f"frames{suffix}", description=f"Each frame with its map.{note}", validation=validation
    )
    two_frames = StepConfig(
        f"two_frames{suffix}",
        description=f"Each frame with its map, and the frame before it with that one's.{note}",
        two_frames=True,
        validation=validation,
    )
    return [one_frame, two_frames]


class Builder(tfds_builder.Builder, skip_registration=True):
    """The base class of TFDS builders for data in STEP's layout.

    Subclass it, set `BENCHMARK`, and run `tfds build yard.py --manual_dir=FOLDER`. That folder
    holds `images/<split>/<sequence>/` and `panoptic_maps/<split>/<sequence>/`.

    Examples are stored in sequence and frame order, with the keys `image`, `panoptic`,
    `has_panoptic`, `sequence_id` and `frame_id`. The config `two_frames` adds `prev_image` and
    `prev_panoptic`. The constructor takes the arguments of any TFDS builder.

    Attributes:
      BENCHMARK: The `Benchmark` that describes the dataset's classes.

    Example:
      >>> import tfext
      >>> class Yard(tfext.step.Builder):
      ...     BENCHMARK = tfext.step.Benchmark("yard", ["ground", "robot"], ["robot"], (257, 513))
      >>> [config.name for config in Yard.BUILDER_CONFIGS]
      ['frames', 'two_frames']
    """

    BENCHMARK: ClassVar[Benchmark]
    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS = make_configs()
    MANUAL_DOWNLOAD_INSTRUCTIONS = """
    manual_dir must hold images/<split>/<sequence>/ and panoptic_maps/<split>/<sequence>/.
    """

    @property
    def _official(self) -> Official | None:
        """The benchmark, if it is a published one that has downloads."""
        return self.BENCHMARK if isinstance(self.BENCHMARK, Official) else None

    @property
    def _archive_names(self) -> tuple[str, ...]:
        return self._official.archive_names if self._official else ()

    def _info(self) -> tfds.core.DatasetInfo:
        features = _frame_features("")
        if self.builder_config.two_frames:
            features |= _frame_features("prev_")
        features["has_panoptic"] = np.bool_
        features["sequence_id"] = tfds.features.Text()
        features["frame_id"] = tfds.features.Text()
        return self._describe(
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("image", "panoptic"),
            homepage=self._official.homepage if self._official else None,
            metadata=tfds.core.MetadataDict(benchmarks.metadata(self.BENCHMARK)),
            disable_shuffling=True,
        )

    def _split_generators(
        self, dl_manager: tfds.download.DownloadManager
    ) -> dict[str, _KeyedExamples]:
        index = self._find_frames(dl_manager)
        if index.maps_without_frame:
            raise ValueError(layout.missing_frame_message(index.maps_without_frame[0]))
        self._warn_of_unexpected_splits(index)
        if self.builder_config.validation:
            index.hold_out(self.builder_config.validation)
        return {
            tfds_split: self._generate_examples(index.splits[split])
            for split, tfds_split in _TFDS_SPLITS.items()
            if index.splits.get(split)
        }

    def is_input(self, path: str) -> bool:
        if archives.is_named(path, self._archive_names):
            return True
        root = os.fspath(self._download_config.manual_dir)
        return layout.is_frame_or_map(path, root, self.BENCHMARK)

    def _find_frames(self, dl_manager: tfds.download.DownloadManager) -> FrameIndex:
        """Indexes the manual folder, and downloads the official frames or maps if it has none."""
        official = self._official
        folder, entries = self._manual_files(dl_manager, self._archive_names)

        def download_and_index(url: str) -> FrameIndex:
            archive = os.fspath(self._download(dl_manager, url, folder))
            entries.extend(archives.members(archive, self._scratch))
            return FrameIndex(entries, folder, self.BENCHMARK)

        index = FrameIndex(entries, folder, self.BENCHMARK)
        if not index.splits and official and official.images_url:
            index = download_and_index(official.images_url)
        if not index.splits.keys() & _TFDS_SPLITS:
            raise ValueError(
                f"{folder}: there are no frames in it.\n{self.MANUAL_DOWNLOAD_INSTRUCTIONS}"
            )
        needs_maps = "train" in index.splits or "val" in index.splits
        if official and needs_maps and not index.has_maps:
            index = download_and_index(official.maps_url)
        return index

    def _warn_of_unexpected_splits(self, index: FrameIndex) -> None:
        """Warns if a split differs in size from the official one, or will not be built."""
        expected = self._official.official_frames if self._official else {}
        found = {split: len(index.splits.get(split, ())) for split in expected}
        if found != expected:
            counts = [f"{split} {found[split]:,} of {expected[split]:,}" for split in expected]
            logging.warning(
                "%s: these are not the official frames: %s.", self.name, ", ".join(counts)
            )
        ignored = sorted(index.splits.keys() - _TFDS_SPLITS)
        if ignored:
            logging.warning(
                "%s: only train, val and test are built, not %s.", self.name, ", ".join(ignored)
            )

    def _generate_examples(self, frames: list[Frame]) -> _KeyedExamples:
        read = functools.partial(_read_example, self.BENCHMARK, self.builder_config.two_frames)
        numbered_pairs = list(enumerate(layout.with_previous(frames)))
        if self._download_config.beam_options or self._download_config.beam_runner:
            beam = tfds.core.lazy_imports.apache_beam
            return beam.Create(numbered_pairs) | beam.Map(read)
        # TFDS sorts in buckets by 128-bit key. Keys 0, 1, 2... would all fall in one, in memory.
        key_step = _TFDS_KEY_RANGE // len(frames)
        examples = storage.map_in_order(read, numbered_pairs)
        return ((position * key_step, example) for position, example in examples)


def _frame_features(prefix: str) -> dict[str, tfds.features.FeatureConnector]:
    panoptic = tfds.features.Tensor(shape=(None, None, 1), dtype=np.int32, encoding="zlib")
    return {f"{prefix}image": tfds.features.Image(), f"{prefix}panoptic": panoptic}


def _read_example(
    benchmark: Benchmark, two_frames: bool, numbered_pair: tuple[int, tuple[Frame, Frame]]
) -> tuple[int, _FrameExample]:
    """Turns (position, (frame, previous frame)) into (position, example)."""
    position, (frame, previous) = numbered_pair
    example = _read_frame_fields(frame, benchmark, "")
    if two_frames:
        example |= _read_frame_fields(previous, benchmark, "prev_")
    example["has_panoptic"] = frame.map is not None
    example["sequence_id"] = frame.sequence
    example["frame_id"] = frame.id
    return position, example


def _read_frame_fields(frame: Frame, benchmark: Benchmark, prefix: str) -> _FrameExample:
    """Reads a frame's image and map. An unlabelled frame gets a map that is all void."""
    image, ids = maps.read_frame(frame, benchmark)
    if ids is None:
        ids = np.full(image.size, benchmark.void_id, np.int32)
    return {f"{prefix}image": image.data, f"{prefix}panoptic": ids[..., None]}
