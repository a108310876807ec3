"""Decides which kind of dataset is at a path.

Every kind is asked, and claims the path if it finds files of its own there. If several do:

1. A kind that a command's flag asks for is taken.
2. A kind wins if the files of all other claims are part of it. So the images of a YOLO export are
   not a folder of images, and a folder's metadata.csv is not a table.
3. Clutter gives way, with a warning: a single image or video, which is a preview, and CSV files
   beside data that has its own labels, such as a sample submission.
4. Otherwise the claims are unrelated, and an error names them.

Annotation files that the winner does not read are a warning, and for `tfext check` a problem.
The order in which the kinds are asked makes no difference.
"""

import warnings
from collections.abc import Sequence
from typing import NamedTuple, cast

from tfext import storage
from tfext.common import arguments
from tfext.opening import foreign, kinds
from tfext.opening.dataset_path import DatasetPath
from tfext.opening.kind import Checker, Kind, Sources, is_example_file, is_shard_file
from tfext.opening.kinds.records import RecordsKind
from tfext.sources import pairing, shards, splits
from tfext.sources.source import Source

_MAX_FILES_NAMED = 6  # In one message.


class _Choice(NamedTuple):
    kind: Kind
    unread: list[str]  # A message for each kind that has files which are not read.


def open_path(place: DatasetPath) -> Sources:
    """Opens the kind that is at a path. Raises ValueError if there are several, or none."""
    kind, unread = _recognise(place)
    for message in unread:
        warnings.warn(message, stacklevel=1)
    return kind.open()


def check_path(place: DatasetPath, checker: Checker) -> None:
    """Checks the kind that is at a path. Raises ValueError if there are several, or none."""
    kind, unread = _recognise(place)
    for message in unread:
        checker.report(message)
    kind.check(checker)


def find_claims(place: DatasetPath) -> list[Kind]:
    """Asks every kind, or only that of --kind, and returns those that claim the path."""
    return [kind for kind in _candidates(place) if kind.files]


def _candidates(place: DatasetPath) -> list[Kind]:
    kind_by_name = kinds.all_kinds()
    names = list(kind_by_name)
    if place.hints.kind:
        arguments.one_of("--kind", place.hints.kind, names)
        names = [place.hints.kind]
    return [kind_by_name[name](place) for name in names]


def _recognise(place: DatasetPath) -> _Choice:
    candidates = _candidates(place)
    claims = [kind for kind in candidates if kind.files]
    requested = [kind for kind in claims if kind.is_requested() or place.hints.kind]
    claims = requested or claims

    # A flag that asks for Kaggle's train.csv does not mean the train/ beside it.
    wants_top_files = any(
        "/" not in name and is_shard_file(name) for kind in requested for name in kind.files
    )
    if not wants_top_files and not any(kind.finds_split_folders for kind in claims):
        split_folders = _SplitFolders(place)
        if split_folders.files:
            claims = [*claims, split_folders]

    if not claims:
        chosen = _fall_back(place)
    elif len(claims) == 1 and not requested and _hides_other_data(claims[0]):
        chosen = _fall_back(place)
        _warn_of_preview(claims[0].files[0], chosen)
    else:
        chosen = _choose(claims)

    if not isinstance(chosen, _SplitFolders):  # That passes the flags on to each subfolder.
        for flag in place.hints.selective_flags:
            if flag not in chosen.flags:
                raise ValueError(
                    f"{place.path}: --{flag} does not apply to what it holds, which is "
                    f"{chosen.description}. Leave the flag out, or name the files that it is for."
                )
    return _Choice(chosen, _describe_unread(chosen, claims, candidates))


def _fall_back(place: DatasetPath) -> Kind:
    """Takes unclaimed files for TFRecords, which may have any name, unless they plainly are not."""
    if place.hints.kind not in (None, RecordsKind.name):
        raise ValueError(f"{place.path}: it holds no data of --kind={place.hints.kind}.")
    foreign.refuse(place)
    return RecordsKind(place)


def _choose(claims: Sequence[Kind]) -> Kind:
    """Applies the rules 2 to 4 of this module."""
    previews_by_winner = {}
    for kind in claims:
        leftovers = [_not_included(other.files, kind) for other in claims if other is not kind]
        leftovers = [names for names in leftovers if names and not _are_loose_tables(names, kind)]
        if all(map(_is_preview, leftovers)):
            previews_by_winner[kind] = {names[0] for names in leftovers}
    winners = [kind for kind, previews in previews_by_winner.items() if not previews]
    winners = winners or list(previews_by_winner)
    if len(winners) != 1:
        raise _unrelated_claims_error(claims)
    for name in sorted(previews_by_winner[winners[0]]):
        _warn_of_preview(name, winners[0])
    return winners[0]


def _not_included(names: Sequence[str], kind: Kind) -> list[str]:
    return [name for name in names if not kind.includes(name)]


def _is_preview(names: Sequence[str]) -> bool:
    return len(names) == 1 and is_example_file(names[0])


def _are_loose_tables(names: Sequence[str], beside: Kind) -> bool:
    """Beside data without labels, a table is more likely to hold them, or to be the dataset."""
    return all(name.lower().endswith((".csv", ".tsv")) for name in names) and beside.has_labels()


def _hides_other_data(kind: Kind) -> bool:
    """Returns whether a claim is to one image or video, beside data that no kind has claimed."""
    if not _is_preview(kind.files):
        return False
    others = _not_included(list(filter(is_shard_file, kind.place.files)), kind)
    return any(pairing.stem(name) != pairing.stem(kind.files[0]) for name in others)


def _warn_of_preview(name: str, chosen: Kind) -> None:
    warnings.warn(
        f"{chosen.place.join(name)} is left out as a preview. The rest is read as "
        f"{chosen.description}.",
        stacklevel=1,
    )


def _describe_unread(chosen: Kind, claims: Sequence[Kind], candidates: Sequence[Kind]) -> list[str]:
    """Returns a message for each kind that has annotation files which `chosen` does not read."""
    messages = []
    for kind in candidates:
        names = kind.find_annotations()
        if kind in claims and kind is not chosen:
            names = [name for name in kind.files if not is_example_file(name)]
        if isinstance(chosen, _SplitFolders):
            names = [name for name in names if not name.startswith(tuple(chosen.files))]
        else:
            names = sorted(set(_not_included(names, chosen)).difference(chosen.files))
        if names:
            more = f" and {len(names) - _MAX_FILES_NAMED} more" if names[_MAX_FILES_NAMED:] else ""
            messages.append(
                f"{chosen.path}: it is read as {chosen.description}, without "
                f"{', '.join(names[:_MAX_FILES_NAMED])}{more}. What is left out is "
                f"{kind.description}."
            )
    return messages


def _unrelated_claims_error(claims: Sequence[Kind]) -> ValueError:
    """Names the claims, but not one to plain images that are part of another, or to a preview."""

    def is_minor(kind: Kind) -> bool:
        is_part = any(not _not_included(kind.files, other) for other in claims if other is not kind)
        return _is_preview(kind.files) or (is_part and all(map(is_example_file, kind.files)))

    major_claims = [kind for kind in claims if not is_minor(kind)]
    if len(major_claims) > 1:
        claims = major_claims
    listed = "; ".join(f"{kind.description} ({_example_file(kind)})" for kind in claims)
    flags = " or ".join(f"--kind={kind.name}" for kind in claims if kind.name)
    return ValueError(
        f"{claims[0].path}: it holds several kinds of data: {listed}. Use the class of the one "
        f"that you want, or name just its files or subfolder. A command also takes {flags}."
    )


def _example_file(kind: Kind) -> str:
    """Returns one of a kind's files for a message. Notes and settings tend to lie at the top."""
    return max(kind.files, key=lambda name: name.count("/"))


class _SplitFolders(Kind):
    """A subfolder for each split. Each is recognised by itself, so it may be of any kind."""

    name = ""
    description = "a subfolder for each split"

    def find_files(self) -> list[str]:
        """A single subfolder counts only if a split is asked for, or if there is nothing else."""
        place = self.place
        subfolders = list(self._subfolder_by_split().values())
        has_top_data = any(map(shards.is_data_file, place.top_files))
        is_only_child = len(place.subfolders) == 1 and not has_top_data
        if self.hints.metadata or not (len(subfolders) > 1 or place.split or is_only_child):
            return []
        return [f"{name}/" for name in subfolders]

    def includes(self, name: str) -> bool:
        """`open` looks at the other subfolders. Asking for a split leaves out files of none."""
        if "/" in name:
            return True
        return self.place.split is not None and "" in splits.group_files([name])

    def has_labels(self) -> bool:
        places = map(self._subfolder_place, self._subfolder_by_split().values())
        return any(kind.has_labels() for place in places for kind in find_claims(place))

    def open(self) -> Sources:
        self._require_no_classes()
        # A subfolder that has splits of its own gives a nested dict, which `Sources` leaves out.
        return splits.open_splits(
            self._subfolder_by_split(),
            self.place.split,
            self.path,
            lambda name: cast(Source, open_path(self._subfolder_place(name))),
        )

    def check(self, checker: Checker) -> None:
        self._require_no_classes()
        for split, name in self._subfolder_by_split().items():
            with checker.reporting_errors(), checker.in_split(split):
                check_path(self._subfolder_place(name), checker)

    def _subfolder_by_split(self) -> dict[str, str]:
        return splits.find_split_folders(self.place.subfolders)

    def _subfolder_place(self, name: str) -> DatasetPath:
        hints = self.hints
        if (
            hints.masks
            and hints.has_mask_folder
            and storage.is_folder(storage.join(hints.masks, name))
        ):
            hints = hints._replace(masks=storage.join(hints.masks, name))
        return DatasetPath(self.place.join(name), hints)

    def _holds_examples(self, subfolder: str) -> bool:
        """Returns whether it has images or videos, or shards of a type that the splits have."""
        in_splits = [name for name in self.place.files if name.startswith(tuple(self.files))]
        extensions = set(map(shards.extension, filter(is_shard_file, in_splits)))
        return any(
            is_example_file(path) or (is_shard_file(path) and shards.extension(path) in extensions)
            for path in storage.walk(self.place.join(subfolder))
        )

    def _require_no_classes(self) -> None:
        """Raises if the subfolders might be classes, as bus/, car/ and train/ are.

        Asking for one of several splits settles it, but asking for the only one does not.
        """
        names = list(self._subfolder_by_split().values())
        if len(names) > 1 and self.place.split is not None:
            return
        for other in self.place.subfolders:
            if other in names or not self._holds_examples(other):
                continue
            if len(names) == 1:
                raise ValueError(
                    f"{self.path}: {names[0]} may be a class, as {other} beside it is no split. "
                    f"For all classes, give no split. For {names[0]} alone, name "
                    f"{self.place.join(names[0])}."
                )
            raise ValueError(
                f"{self.path}: {' and '.join(names)} look like splits, but {other} does not. "
                'Choose one with tfext.load(path, "train"), or name its folder. If they are '
                "classes, give tfext.Folder the class_names=."
            )
