"""Finds the frames and maps of a STEP tree, or of the official downloads as they come.

A STEP tree is images/<split>/<sequence>/<frame>.png|jpg, with panoptic_maps/ laid out alike.
"""

import collections
import dataclasses
import itertools
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tfext import storage
from tfext.common import archives, arguments
from tfext.common.archives import Entry
from tfext.step.benchmarks import KITTI, MOTCHALLENGE, OFFICIAL, Benchmark

VALIDATIONS = ("deeplab2", "halves")
_PICTURES = (".png", ".jpg", ".jpeg")
_KITTI_VALIDATION = (2, 6, 7, 8, 10, 13, 14, 16, 18)
_MOTCHALLENGE_SEQUENCES = {"train": (2, 9), "test": (1, 7)}
_KITTI_FOLDER = re.compile(r".*/(training|testing)/image_02/(\d{4})")
_MOTCHALLENGE_FOLDER = re.compile(r".*/(train|test)/(?:mots20|step-iccv21)-(\d\d)(?:/img1)?")


@dataclasses.dataclass(frozen=True)
class Frame:
    sequence: str
    id: str  # The file's name without its extension.
    image: Entry
    map: Entry | None
    wanted_map: str | None  # Where its map should be; None in an unlabelled split.

    def follows(self, other: "Frame") -> bool:
        return self.sequence == other.sequence and int(self.id) == int(other.id) + 1


class _Place(NamedTuple):
    kind: str  # "images" in a STEP tree, "official" images, or "panoptic_maps".
    split: str
    sequence: str


class Frames:
    """Frames by split, each in sequence and frame order."""

    def __init__(
        self, entries: Iterable[Entry], root: str, benchmark: Benchmark | None = None
    ) -> None:
        folders = collections.defaultdict(list)
        for entry in entries:
            is_image = entry.path.lower().endswith(_PICTURES)
            if is_image and (place := _place(entry, root, benchmark)):
                folders[place].append(entry)
        # Whoever has arranged a tree means that, even if the downloads are still around.
        source = "images" if any(place.kind == "images" for place in folders) else "official"
        maps = {p[1:]: numbered(found) for p, found in folders.items() if p.kind == "panoptic_maps"}

        self.has_maps = bool(maps)
        self.splits: dict[str, list[Frame]] = {}
        self.maps_without_frame: list[Entry] = []
        places = [place for place in folders if place.kind == source]
        # With the slash, sequences sort as their whole paths do in DeepLab2.
        for place in sorted(places, key=lambda place: place.sequence + "/"):
            images, own_maps = numbered(folders[place]), maps.get(place[1:], {})
            for number, image in images.items():
                id, labelled = _stem(image), "test" not in place.split
                wanted = os.path.join(
                    root, "panoptic_maps", place.split, place.sequence, f"{id}.png"
                )
                map = own_maps.get(number) if labelled else None
                frame = Frame(place.sequence, id, image, map, wanted if labelled else None)
                self.splits.setdefault(place.split, []).append(frame)
            if source == "images":
                unpacked = {number: map for number, map in own_maps.items() if map.archive is None}
                self.maps_without_frame += [map for n, map in unpacked.items() if n not in images]

    def hold_out(self, validation: str) -> None:
        """Makes `val` from MOTChallenge's training sequences, in one of the two ways in use."""
        arguments.one_of("validation", validation, VALIDATIONS)
        if "val" in self.splits:
            raise ValueError(f'validation="{validation}" is for data without a val split.')
        train, val = [], []
        for sequence, group in itertools.groupby(
            self.splits.get("train", ()), lambda f: f.sequence
        ):
            frames = list(group)
            cut = (
                (len(frames) + 1) // 2
                if validation == "halves"
                else len(frames) * (sequence != "0002")
            )
            train += frames[:cut]
            val += frames[cut:]
        self.splits |= {"train": train, "val": val}


def find_frames(root: str, scratch: str, benchmark: Benchmark | None = None) -> Frames:
    """The frames below `root`; by default of any benchmark or of none."""
    names = [name for official in OFFICIAL.values() for name in official.archive_names]
    return Frames(archives.scan(root, names, scratch), root, benchmark)


def read_frames(root: str, scratch: str, benchmark: Benchmark | None = None) -> Frames:
    """`find_frames`, where there must be frames."""
    if not storage.exists(root):
        raise ValueError(f"{root}: there is no such folder.")
    tree = find_frames(root, scratch, benchmark)
    if not tree.splits:
        raise ValueError(
            f"{root}: there are no frames in it. Expected images/<split>/<sequence>/<frame>.png, "
            "or the official archives."
        )
    return tree


def maps_in(folder: str) -> dict[tuple[str, int], Entry]:
    """Each <sequence>/<frame>.png, by its sequence and frame number."""
    storage.require_folder(folder)
    sequences = collections.defaultdict(list)
    for path in storage.walk(folder):
        if path.lower().endswith(".png"):
            sequences[os.path.relpath(os.path.dirname(path), folder)].append(Entry(path))
    if not sequences:
        raise ValueError(f"{folder}: there is no PNG in it.")
    return {
        (sequence, number): entry
        for sequence, entries in sequences.items()
        for number, entry in numbered(entries).items()
    }


def is_frame(path: str, root: str, benchmark: Benchmark) -> bool:
    """Or a frame's map."""
    return path.lower().endswith(_PICTURES) and _place(Entry(path), root, benchmark) is not None


def missing_frame(map: Entry) -> str:
    *_, split, sequence, name = map.parts
    return f"images/{split}/{sequence}/{name}: the image is missing, for the map {map.path}."


def split_key(name: str) -> str:
    """The name that `Frames` knows a split by."""
    return "val" if name.lower() == "validation" else name.lower()


def with_previous(frames: Sequence[Frame]) -> Iterator[tuple[Frame, Frame]]:
    """Each frame with the one before it, or with itself at a sequence's start and after a gap."""
    for before, frame in zip([*frames[:1], *frames], frames):
        yield frame, before if frame.follows(before) else frame


def numbered(entries: Iterable[Entry]) -> dict[int, Entry]:
    """One sequence's files by frame number, in order. An unpacked one goes before its archive's."""
    found: dict[int, Entry] = {}
    unnumbered = []
    for entry in sorted(entries, key=lambda entry: entry.archive is not None):
        if not re.fullmatch("[0-9]+", _stem(entry)):
            unnumbered.append(entry)
            continue
        first = found.setdefault(int(_stem(entry)), entry)
        if first is not entry and first.archive == entry.archive:
            raise ValueError(f"{first.path} and {entry.path} are the same frame. Remove one.")
    for entry in unnumbered:
        problem = f"{entry.path}: a frame's name must be its number, as in 000017.png"
        if not found:
            raise ValueError(f"{problem}.")
        warnings.warn(f"{problem}, so this file is passed over.", stacklevel=1)
    return dict(sorted(found.items()))


def _stem(entry: Entry) -> str:
    return os.path.splitext(entry.parts[-1])[0]


def _place(entry: Entry, root: str, benchmark: Benchmark | None) -> _Place | None:
    """What an image is, by the folders that it is in; None if it is no part of `benchmark`."""
    name, path = benchmark.name if benchmark else "", "/".join(entry.parts[:-1]).lower()
    if len(folders := Entry(entry.path.removeprefix(root)).parts[:-1]) >= 3:
        *above, kind, split, sequence = folders
        if kind.lower() in ("images", "panoptic_maps") and not _MOTCHALLENGE_FOLDER.fullmatch(path):
            # One manual folder may hold both benchmarks, each in a folder that is named after it.
            other = {KITTI.name: ("mot",), MOTCHALLENGE.name: ("kitti",)}.get(name, ())
            if entry.path.startswith(root) and any(f.lower().startswith(other) for f in above):
                return None
            return _Place(kind.lower(), split_key(split), sequence)
    if name != MOTCHALLENGE.name and (match := _KITTI_FOLDER.fullmatch(path)):
        labelled = "val" if int(match[2]) in _KITTI_VALIDATION else "train"
        return _Place("official", "test" if match[1] == "testing" else labelled, match[2])
    if name != KITTI.name and (match := _MOTCHALLENGE_FOLDER.fullmatch(path)):
        is_step = int(match[2]) in _MOTCHALLENGE_SEQUENCES[match[1]]
        return _Place("official", match[1], f"00{match[2]}") if is_step else None
    return None
