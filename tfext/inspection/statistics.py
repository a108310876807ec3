"""`tfext.stats`: adds up the measurements of all examples, and finds the duplicates among them."""

import array
import collections
import copy
import dataclasses
import secrets
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias, TypedDict

import numpy as np

from tfext.common import progress
from tfext.engine.fields import Example
from tfext.engine.pipeline import pipeline
from tfext.engine.value_ranges import NORMALIZED_SPAN
from tfext.inspection.measuring import Measure
from tfext.inspection.problems import Problem
from tfext.inspection.reading import Data, OptionalPath, Reading, name_records, open_splits
from tfext.opening.dataset_path import Hints
from tfext.opening.find import Split
from tfext.sources.facts import Facts
from tfext.sources.label_vectors import MultiHotDetector
from tfext.sources.source import Source
from tfext.sources.video.videos import Videos

DUPLICATES = "duplicates"
DEFAULT_CLIP_LENGTH = 8  # How many frames of each video file are measured.

# The names of the records that hold one and the same image, by split.
DuplicateGroup: TypeAlias = dict[str, list[str]]

_NO_LABEL = (-1, b"")


class SplitStats(TypedDict):
    """What `stats` gives for one split."""

    count: int
    classes: dict[str | int, int]
    unlabelled: int
    sizes: dict[str, dict[str, float]] | None
    mean: list[float] | None
    std: list[float] | None
    problems: list[Problem]


def stats(
    source: Data,
    split: Split = None,
    *,
    data_dir: OptionalPath = None,
    manual_dir: OptionalPath = None,
) -> dict[str, SplitStats | list[DuplicateGroup]]:
    """Returns a dataset's counts, class balance, image sizes, channel statistics and duplicates.

    It reads the data once, on all cores. It needs 24 bytes of memory for each image, plus the names
    of the duplicates and the bad records.

    Example:
      >>> import tfext
      >>> result = tfext.stats("samples/photos")
      >>> result["all"]["classes"], result["duplicates"]
      ({'daisy': 40, 'rose': 40, 'tulip': 40}, [])

    Args:
      source: Anything that `tfext.load` takes, or a dict of sources by split.
      split: The split or splits to read. The default is all of them.
      data_dir: For a TFDS dataset, the same as in `tfext.load`.
      manual_dir: For a TFDS dataset, the same as in `tfext.load`.

    Returns:
      A dict with an entry for each split, and the entry "duplicates". Data without splits has the
      entry "all" in their place.

    **A split's entry** is a dict with these keys:

    - `count`: the number of records.
    - `classes`: the number of examples of each class by name, with 0 for a class that never occurs.
      For data with boxes, it counts objects.
    - `unlabelled`: the number of examples with no label, the label -1, or no object.
    - `sizes`: the "min", "median" and "max" of the upright images' "height" and "width".
    - `mean` and `std`: a value for each channel, on a scale from 0 to 1. They are computed over all
      pixels, so a large image counts for more than a small one. Without images they are None, and
      so is `sizes`.
    - `problems`: the records that cannot be read, or whose main image cannot. They give a warning,
      and only `count` includes them. Use `tfext.check` to find other problems.

    **Duplicates.** The entry "duplicates" is a list with a dict for each image that is stored more
    than once, such as {"train": ["pets/train/a.jpg"], "test": ["pets/test/b.jpg"]}. Images are
    compared by a 127-bit hash of their bytes, so a photo that was resized or saved again is not a
    duplicate. A split that is itself named "duplicates" becomes "duplicates_".

    **Pixel values.** Image files are measured as RGB, so a greyscale file gives three equal
    channels. A 16-bit file keeps all its bits. Arrays keep their own channels. uint8 is divided by
    255, and uint16 by 65,535. Other types are divided by 255 if their values clearly run from 0 to
    255, and otherwise floats keep their unit.

    **Clips.** A clip counts with the pixels of all its frames, and with its label once. A video is
    represented by its middle clip, which has 8 frames if `source` is a path.

    **Labels.** One-hot and multi-hot labels count for each class that is set. Integer labels are
    treated as such if all are vectors of 0 and 1 with the same length. If the classes have names,
    that length must be their number. Float labels and the classes in masks are not counted. A label
    without a name stays a number, and classes with the same name get their label appended, as in
    "crane (134)".
    """
    hints = Hints(default_clip=DEFAULT_CLIP_LENGTH)
    splits, duplicates = measure_splits(open_splits(source, split, data_dir, manual_dir, hints))
    problems = [problem for each in splits.values() for problem in each["problems"]]
    if problems:
        warnings.warn(
            f'The statistics leave out the bad records, which each split lists as its "problems". '
            f"The first of {len(problems):,} is {problems[0]}",
            stacklevel=2,
        )
    return {**splits, DUPLICATES: duplicates}


def measure_splits(
    sources: Mapping[str, Source],
) -> tuple[dict[str, SplitStats], list[DuplicateGroup]]:
    """Returns the two parts of what `stats` does: the splits, and the duplicates."""
    hash_key = secrets.randbits(63), secrets.randbits(63)
    tallies = {}
    for split, source in sources.items():
        name = split
        while name == DUPLICATES or (name != split and name in sources):
            name += "_"
        tallies[name] = _measure_split(source, name, hash_key)
    return {name: tally.result() for name, tally in tallies.items()}, _find_duplicates(tallies)


class _LabelCounts:
    """How often each label occurs, and how many examples have none."""

    def __init__(self) -> None:
        self.by_label: collections.Counter[int | bytes] = collections.Counter()
        self.num_unlabelled = 0

    def add(self, labels: Iterable[int | bytes]) -> None:
        present = [label for label in labels if label not in _NO_LABEL]
        self.by_label.update(present)
        self.num_unlabelled += not present


class _Tally:
    """The totals of one split.

    Attributes:
      source: The split.
      problems: Those of its bad records.
      images: For each image in turn, its record and the two halves of its digest.
    """

    def __init__(self, source: Source) -> None:
        self.source = source
        self.problems: list[Problem] = []
        self.images = array.array("q")
        self._has_labels = False
        # Only the last example settles whether the labels are multi-hot, so both ways are counted.
        self._as_numbers = _LabelCounts()
        self._as_multi_hot = _LabelCounts()
        self._detector = MultiHotDetector(len(source.class_names))
        self._heights: collections.Counter[int] = collections.Counter()
        self._widths: collections.Counter[int] = collections.Counter()
        self._num_pixels = 0
        self._sums = np.zeros(1)
        self._squares = np.zeros(1)
        self._extremes: np.ndarray | None = None

    def add(self, record: int, measured: Example) -> None:
        """Adds what `Measure` has made of one example."""
        if "digest" in measured:
            channels, earlier_channels = len(measured["sums"]), len(self._sums)
            # A grey image counts for every channel, as it would if it were decoded to colour.
            if channels != earlier_channels and 1 not in (channels, earlier_channels):
                (name,) = name_records(self.source, [record])
                reason = f"its image has {channels} channels, and earlier ones {earlier_channels}."
                self.problems.append(Problem(name, reason))
                return
            self._add_image(record, measured)
        self._add_labels(measured)

    def result(self) -> SplitStats:
        sizes = mean = std = None
        if self._num_pixels:
            sizes = {"height": _summarize(self._heights), "width": _summarize(self._widths)}
            white = 1 if self._extremes is None else _guess_white(self._extremes)
            means = self._sums / self._num_pixels
            variances = np.maximum(self._squares / self._num_pixels - means**2, 0)
            mean, std = (means / white).tolist(), (np.sqrt(variances) / white).tolist()
        class_names = self.source.class_names if self._has_labels else ()
        labels = self._as_multi_hot if self._detector.is_multi_hot else self._as_numbers
        return {
            "count": len(self.source),
            "classes": _name_classes(labels.by_label, class_names),
            "unlabelled": labels.num_unlabelled,
            "sizes": sizes,
            "mean": mean,
            "std": std,
            "problems": self.problems,
        }

    def _add_labels(self, measured: Example) -> None:
        self._has_labels = True
        if "object_labels" in measured:
            self._as_numbers.add(measured["object_labels"].tolist())
        elif "frame_labels" in measured:
            self._as_numbers.add(set(measured["frame_labels"].tolist()))
        elif "labels" in measured:
            self._as_numbers.add(set(measured["labels"].tolist()))
            self._detector.add(measured["labels"])
            if self._detector.is_possible:
                self._as_multi_hot.add(np.flatnonzero(measured["labels"]).tolist())
        else:
            self._has_labels = False
            self._as_numbers.add([])

    def _add_image(self, record: int, measured: Example) -> None:
        self.images.extend([record, *measured["digest"].tolist()])
        height, width = measured["size"].tolist()
        self._heights[height] += 1
        self._widths[width] += 1
        self._num_pixels += int(measured["num_pixels"])
        self._sums = self._sums + measured["sums"]
        self._squares = self._squares + measured["squares"]
        if "extremes" in measured and height * width:
            low, high = measured["extremes"]
            if self._extremes is not None:
                low, high = min(low, self._extremes[0]), max(high, self._extremes[1])
            self._extremes = np.array([low, high])


def _measure_split(source: Source, name: str, hash_key: tuple[int, int]) -> _Tally:
    if isinstance(source, Videos):
        source = _with_fixed_clips(source)
    # A TFDS dataset whose classes have no names lists no keys.
    label_keys = source.facts.labels or (() if source.class_names else Facts().labels)
    outcomes = Reading(source, pipeline(Measure(tuple(label_keys), hash_key))).summaries()
    tally = _Tally(source)
    for outcome in progress.track(outcomes, "records", len(source), title=name):
        if outcome.problem:
            tally.problems.append(outcome.problem)
        else:
            tally.add(outcome.record, outcome.example)
    return tally


def _with_fixed_clips(videos: Videos) -> Videos:
    """Takes the middle clip in place of a random one, so that equal videos give equal frames."""
    sampler = videos._sampler  # noqa: SLF001
    fixed = copy.copy(videos)
    fixed._sampler = dataclasses.replace(sampler, clips=sampler.clips or 1)  # noqa: SLF001
    return fixed


def _summarize(counts: Mapping[int, int]) -> dict[str, float]:
    """Returns the minimum, median and maximum of values that occur so many times each."""
    values = sorted(counts)
    ends = np.cumsum([counts[value] for value in values])
    middle_ranks = [(ends[-1] - 1) // 2, ends[-1] // 2]
    below, above = (values[index] for index in np.searchsorted(ends, middle_ranks, "right"))
    return {"min": values[0], "median": (below + above) / 2, "max": values[-1]}


def _guess_white(extremes: np.ndarray) -> int:
    """Returns the value of white in arrays whose dtype does not tell, or 1 to keep their unit."""
    low, high = extremes
    is_integer = extremes.dtype.kind in "iu"
    if low < 0 or (high <= NORMALIZED_SPAN and not is_integer):
        return 1
    if high <= 255:
        return 255
    return 65_535 if is_integer and high <= 65_535 else 1


def _name_classes(
    counts: Mapping[int | bytes, int], class_names: Sequence[str]
) -> dict[str | int, int]:
    """Returns the counts by class name, with 0 for a class that never occurs.

    A label without a name stays a number. Where classes share a name, their labels are added to it.
    """
    name_counts = collections.Counter(class_names)
    names: dict[int | bytes, str] = {
        label: name if name_counts[name] == 1 else f"{name} ({label})"
        for label, name in enumerate(class_names)
        if name  # COCO's category ids have gaps.
    }
    classes: dict[str | int, int] = dict.fromkeys(names.values(), 0)
    for label in sorted(counts):
        unnamed = label.decode(errors="backslashreplace") if isinstance(label, bytes) else label
        classes[names.get(label, unnamed)] = counts[label]
    return classes


def _find_duplicates(tallies: Mapping[str, _Tally]) -> list[DuplicateGroup]:
    """Returns the groups of records with equal digests, in the order of their first records."""
    tables = [np.frombuffer(tally.images, np.int64).reshape(-1, 3) for tally in tallies.values()]
    # Sorting half of each digest finds the few candidates with little memory.
    halves = np.concatenate([table[:, 1] for table in tables])
    halves.sort()
    repeated = np.unique(halves[1:][halves[1:] == halves[:-1]])

    groups: dict[tuple[int, int], DuplicateGroup] = {}
    for (split, tally), table in zip(tallies.items(), tables):
        candidates = table[np.isin(table[:, 1], repeated)]
        # A mix may give one record several times in an epoch.
        _, first_rows = np.unique(candidates[:, 0], return_index=True)
        candidates = candidates[np.sort(first_rows)]
        if len(candidates):
            names = name_records(tally.source, candidates[:, 0])
            for (_, first, second), name in zip(candidates.tolist(), names):
                groups.setdefault((first, second), {}).setdefault(split, []).append(name)
    return [group for group in groups.values() if sum(map(len, group.values())) > 1]
