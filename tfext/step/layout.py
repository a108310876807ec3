"""Finds the frames and panoptic maps of a STEP tree, or of the official downloads.

A STEP tree is a folder with images/<split>/<sequence>/<frame>.png (or .jpg) and
panoptic_maps/<split>/<sequence>/<frame>.png. The official downloads lay out their maps in the same
way, but keep their images in the folders of the older KITTI and MOTChallenge tracking benchmarks.
Files may be on disk or still inside an archive.
"""

import collections
import dataclasses
import itertools
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from tfext import storage
from tfext.common import archives, arguments
from tfext.common.archives import Entry
from tfext.step.benchmarks import KITTI, MOTCHALLENGE, OFFICIAL, Benchmark

_VALIDATIONS = ("deeplab2", "halves")
_IMAGE_EXTENSIONS = (".png", ".jpg", ".jpeg")

_KITTI_FOLDER = re.compile(r".*/(training|testing)/image_02/(\d{4})")
_KITTI_VAL_SEQUENCES = (2, 6, 7, 8, 10, 13, 14, 16, 18)

_MOTCHALLENGE_FOLDER = re.compile(r".*/(train|test)/(?:mots20|step-iccv21)-(\d\d)(?:/img1)?")
# MOTS.zip holds more sequences, which are not part of STEP.
_MOTCHALLENGE_SEQUENCES = {"train": (2, 9), "test": (1, 7)}
_DEEPLAB2_VAL_SEQUENCE = "0002"

# One manual folder may hold both benchmarks, each in a folder that is named after it. For each
# benchmark, this is how the name of the other one's folder starts.
_OTHER_BENCHMARK_PREFIX = {KITTI.name: "mot", MOTCHALLENGE.name: "kitti"}


@dataclasses.dataclass(frozen=True)
class Frame:
    """The files of one video frame.

    Attributes:
      sequence: The name of its video.
      id: The image's file name without its extension, which is the frame's number.
      image: The image file.
      map: The panoptic map, or None if it is missing or the split is unlabelled.
      expected_map_path: Where its map belongs, or None if the split is unlabelled.
    """

    sequence: str
    id: str
    image: Entry
    map: Entry | None
    expected_map_path: str | None

    @property
    def is_labelled(self) -> bool:
        """Whether the frame is in a split that must have maps."""
        return self.expected_map_path is not None

    def follows(self, other: "Frame") -> bool:
        """Returns whether this frame comes right after `other` in the same video."""
        return self.sequence == other.sequence and int(self.id) == int(other.id) + 1


class _SequenceFolder(NamedTuple):
    """What the files in one folder are."""

    kind: Literal["tree_images", "official_images", "maps"]
    split: str
    sequence: str


class FrameIndex:
    """Sorts a list of files into splits, sequences and frames, and pairs images with their maps.

    Args:
      entries: The files. Those that are neither frames nor maps are ignored.
      root: The folder that they were found in.
      benchmark: If it is an official one, the other official benchmark's files are ignored.

    Attributes:
      splits: The frames of each split, in sequence and frame order.
      has_maps: Whether any map was found.
      maps_without_frame: The unpacked maps of a STEP tree whose image is missing.
    """

    def __init__(
        self, entries: Iterable[Entry], root: str, benchmark: Benchmark | None = None
    ) -> None:
        files = _group_by_folder(entries, root, benchmark)
        maps = {
            (folder.split, folder.sequence): _by_frame_number(folder_files)
            for folder, folder_files in files.items()
            if folder.kind == "maps"
        }
        # Someone who has arranged a STEP tree wants it used, even if the downloads are still there.
        is_tree = any(folder.kind == "tree_images" for folder in files)
        image_kind = "tree_images" if is_tree else "official_images"
        image_folders = [folder for folder in files if folder.kind == image_kind]
        # With the slash, sequences sort as their whole paths do in DeepLab2.
        image_folders.sort(key=lambda folder: folder.sequence + "/")

        self.has_maps = bool(maps)
        self.splits: dict[str, list[Frame]] = {}
        self.maps_without_frame: list[Entry] = []
        for folder in image_folders:
            images = _by_frame_number(files[folder])
            sequence_maps = maps.get((folder.split, folder.sequence), {})
            frames = self.splits.setdefault(folder.split, [])
            for number, image in images.items():
                frames.append(_make_frame(root, folder, image, sequence_maps.get(number)))
            if is_tree:
                for number, map_entry in sequence_maps.items():
                    if number not in images and map_entry.archive is None:
                        self.maps_without_frame.append(map_entry)

    def hold_out(self, validation: str) -> None:
        """Moves some training frames to a new `val` split, which MOTChallenge lacks.

        "deeplab2" moves the sequence 0002, and "halves" the second half of each sequence.
        """
        arguments.one_of("validation", validation, _VALIDATIONS)
        if "val" in self.splits:
            raise ValueError(f'validation="{validation}" is for data without a val split.')
        train: list[Frame] = []
        val: list[Frame] = []
        all_frames = self.splits.get("train", [])
        for sequence, group in itertools.groupby(all_frames, key=lambda frame: frame.sequence):
            frames = list(group)
            if validation == "halves":
                middle = (len(frames) + 1) // 2
                train += frames[:middle]
                val += frames[middle:]
            elif sequence == _DEEPLAB2_VAL_SEQUENCE:
                val += frames
            else:
                train += frames
        self.splits["train"] = train
        self.splits["val"] = val

    def require_frame_for_each_map(self, splits: Iterable[str]) -> None:
        """Raises a ValueError if one of these splits has a map whose image is missing."""
        wanted = {canonical_split(split) for split in splits}
        for map_entry in self.maps_without_frame:
            *_, split, _sequence, _name = map_entry.parts
            if canonical_split(split) in wanted:
                raise ValueError(missing_frame_message(map_entry))


def find_frames(root: str, scratch: str, benchmark: Benchmark | None = None) -> FrameIndex:
    """Indexes the frames below `root`, including those in official archives there.

    Gzipped archives are inflated into the folder `scratch`, which must outlive the index.
    """
    names = [name for official in OFFICIAL.values() for name in official.archive_names]
    return FrameIndex(archives.scan(root, names, scratch), root, benchmark)


def require_frames(root: str, scratch: str, benchmark: Benchmark | None = None) -> FrameIndex:
    """Does `find_frames`, and raises a ValueError if there are no frames."""
    if not storage.exists(root):
        raise ValueError(f"{root}: there is no such folder.")
    index = find_frames(root, scratch, benchmark)
    if not index.splits:
        raise ValueError(
            f"{root}: there are no frames in it. Expected images/<split>/<sequence>/<frame>.png, "
            "or the official archives."
        )
    return index


def find_maps(folder: str) -> dict[tuple[str, int], Entry]:
    """Returns each <sequence>/<frame>.png below `folder`, by its (sequence, frame number)."""
    storage.require_folder(folder)
    sequences = collections.defaultdict(list)
    for path in storage.walk(folder):
        if path.lower().endswith(".png"):
            sequence = os.path.relpath(os.path.dirname(path), folder)
            sequences[sequence].append(Entry(path))
    if not sequences:
        raise ValueError(f"{folder}: there is no PNG in it.")
    return {
        (sequence, number): entry
        for sequence, entries in sequences.items()
        for number, entry in _by_frame_number(entries).items()
    }


def is_frame_or_map(path: str, root: str, benchmark: Benchmark) -> bool:
    """Returns whether `path` is an image in one of the benchmark's sequence folders."""
    return _classify(Entry(path), root, benchmark) is not None


def missing_frame_message(map_entry: Entry) -> str:
    """Returns the error message for a map whose image is missing."""
    *_, split, sequence, name = map_entry.parts
    return f"images/{split}/{sequence}/{name}: the image is missing, for the map {map_entry.path}."


def canonical_split(name: str) -> str:
    """Returns a split's key in `FrameIndex.splits`: lower case, and "val" for "validation"."""
    return "val" if name.lower() == "validation" else name.lower()


def with_previous(frames: Sequence[Frame]) -> Iterator[tuple[Frame, Frame]]:
    """Yields (frame, previous frame). A sequence's first frame, or one after a gap, gets itself."""
    last = None
    for frame in frames:
        if last is not None and frame.follows(last):
            yield frame, last
        else:
            yield frame, frame
        last = frame


def _make_frame(root: str, folder: _SequenceFolder, image: Entry, map_entry: Entry | None) -> Frame:
    frame_id = _stem(image)
    if "test" in folder.split:
        return Frame(folder.sequence, frame_id, image, map=None, expected_map_path=None)
    path = os.path.join(root, "panoptic_maps", folder.split, folder.sequence, f"{frame_id}.png")
    return Frame(folder.sequence, frame_id, image, map=map_entry, expected_map_path=path)


def _by_frame_number(entries: Iterable[Entry]) -> dict[int, Entry]:
    """Returns one sequence's files by frame number, in order.

    If a frame is both unpacked and in an archive, the unpacked file is used.
    """
    by_number: dict[int, Entry] = {}
    unnumbered = []
    for entry in sorted(entries, key=lambda entry: entry.archive is not None):
        if not re.fullmatch("[0-9]+", _stem(entry)):
            unnumbered.append(entry)
            continue
        first = by_number.setdefault(int(_stem(entry)), entry)
        if first is not entry and first.archive == entry.archive:
            raise ValueError(f"{first.path} and {entry.path} are the same frame. Remove one.")
    for entry in unnumbered:
        problem = f"{entry.path}: a frame's name must be its number, as in 000017.png"
        if not by_number:
            raise ValueError(f"{problem}.")
        warnings.warn(f"{problem}, so this file is skipped.", stacklevel=1)
    return dict(sorted(by_number.items()))


def _stem(entry: Entry) -> str:
    return os.path.splitext(entry.parts[-1])[0]


def _group_by_folder(
    entries: Iterable[Entry], root: str, benchmark: Benchmark | None
) -> dict[_SequenceFolder, list[Entry]]:
    files = collections.defaultdict(list)
    for entry in entries:
        folder = _classify(entry, root, benchmark)
        if folder is not None:
            files[folder].append(entry)
    return files


def _classify(entry: Entry, root: str, benchmark: Benchmark | None) -> _SequenceFolder | None:
    """Tells from a file's path what it is. Returns None if it is no frame or map of `benchmark`."""
    if not entry.path.lower().endswith(_IMAGE_EXTENSIONS):
        return None
    benchmark_name = benchmark.name if benchmark else ""
    folder_path = "/".join(entry.parts[:-1]).lower()
    folders_below_root = Entry(entry.path.removeprefix(root)).parts[:-1]

    # MOTChallenge's own folders can look like a tree: images/train/STEP-ICCV21-02.
    if len(folders_below_root) >= 3 and not _MOTCHALLENGE_FOLDER.fullmatch(folder_path):
        *parents, top, split, sequence = folders_below_root
        if top.lower() in ("images", "panoptic_maps"):
            if entry.path.startswith(root) and _is_of_other_benchmark(parents, benchmark_name):
                return None
            if top.lower() == "images":
                return _SequenceFolder("tree_images", canonical_split(split), sequence)
            return _SequenceFolder("maps", canonical_split(split), sequence)
    return _classify_official_images(folder_path, benchmark_name)


def _is_of_other_benchmark(parent_folders: Iterable[str], benchmark_name: str) -> bool:
    prefix = _OTHER_BENCHMARK_PREFIX.get(benchmark_name)
    return prefix is not None and any(name.lower().startswith(prefix) for name in parent_folders)


def _classify_official_images(folder_path: str, benchmark_name: str) -> _SequenceFolder | None:
    """Maps a lower-case folder path of the official image archives to STEP's split and sequence."""
    kitti = _KITTI_FOLDER.fullmatch(folder_path)
    if kitti and benchmark_name != MOTCHALLENGE.name:
        part, sequence = kitti.groups()
        if part == "testing":
            split = "test"
        elif int(sequence) in _KITTI_VAL_SEQUENCES:
            split = "val"
        else:
            split = "train"
        return _SequenceFolder("official_images", split, sequence)

    motchallenge = _MOTCHALLENGE_FOLDER.fullmatch(folder_path)
    if motchallenge and benchmark_name != KITTI.name:
        split, number = motchallenge.groups()
        if int(number) in _MOTCHALLENGE_SEQUENCES[split]:
            return _SequenceFolder("official_images", split, f"00{number}")
    return None
