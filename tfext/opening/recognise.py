"""Decides which kind of dataset is at a path.

Every kind is asked, and claims the path if it finds files of its own there. If several do:

1. A kind that a command's flag asks for is taken.
2. A claim gives way if its files are all part of another kind that claims the path. So the images
   of a YOLO export are not a folder of images, and a folder's metadata.csv is not a table.
3. A claim to a single image or video gives way, with a warning. That is a preview.
4. Claims that still stand are unrelated, and an error names them.

The order in which the kinds are asked makes no difference.
"""

import warnings
from collections.abc import Sequence
from typing import cast

from tfext import storage
from tfext.common import arguments
from tfext.opening import foreign, kinds
from tfext.opening.dataset_path import DatasetPath
from tfext.opening.kind import Checker, Kind, Sources, is_example_file
from tfext.opening.kinds.records import RecordsKind
from tfext.sources import splits
from tfext.sources.source import Source


def recognise(place: DatasetPath) -> Kind:
    """Returns the kind that is at a path. Raises ValueError if there are several, or none."""
    claims = find_claims(place)
    claims = [kind for kind in claims if kind.is_requested()] or claims
    if not any(kind.finds_split_folders for kind in claims):
        split_folders = _SplitFolders(place)
        if split_folders.files:
            claims.append(split_folders)
    if claims:
        return _choose(claims)

    if place.hints.kind not in (None, RecordsKind.name):
        raise ValueError(f"{place.path}: it holds no data of --kind={place.hints.kind}.")
    if description := foreign.describe(place):
        raise ValueError(f"{place.path}: {description}")
    return RecordsKind(place)  # TFRecord files may have any name.


def find_claims(place: DatasetPath) -> list[Kind]:
    """Asks every kind, or only that of --kind, and returns those that claim the path."""
    kind_by_name = kinds.all_kinds()
    names = list(kind_by_name)
    if place.hints.kind:
        arguments.one_of("--kind", place.hints.kind, names)
        names = [place.hints.kind]
    candidates = [kind_by_name[name](place) for name in names]
    return [kind for kind in candidates if kind.files]


def _choose(claims: Sequence[Kind]) -> Kind:
    """Applies the rules 2 to 4 of this module."""
    if len(claims) == 1:
        return claims[0]
    files_by_claim = {}
    for kind in claims:
        files = kind.files
        for other in claims:
            if other is not kind:
                files = [name for name in files if not other.includes(name)]
        if files:
            files_by_claim[kind] = files
    if len(files_by_claim) == 1:
        return next(iter(files_by_claim))

    previews = {
        kind: files[0]
        for kind, files in files_by_claim.items()
        if len(files) == 1 and is_example_file(files[0])
    }
    datasets = [kind for kind in files_by_claim if kind not in previews]
    if len(datasets) != 1:
        raise _unrelated_claims_error(datasets or list(files_by_claim) or claims)
    (chosen,) = datasets
    for name in previews.values():
        warnings.warn(
            f"{chosen.place.join(name)} is left out as a preview. The rest is read as "
            f"{chosen.description}.",
            stacklevel=1,
        )
    return chosen


def _unrelated_claims_error(claims: Sequence[Kind]) -> ValueError:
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
        is_only_child = len(place.subfolders) == 1 and not place.top_files
        if self.hints.metadata or not (len(subfolders) > 1 or place.split or is_only_child):
            return []
        return [f"{name}/" for name in subfolders]

    def includes(self, name: str) -> bool:
        """`open` looks at the other subfolders. Asking for a split leaves out files of none."""
        if "/" in name:
            return True
        return self.place.split is not None and "" in splits.group_files([name])

    def open(self) -> Sources:
        self._require_no_classes()
        # A subfolder that has splits of its own gives a nested dict, which `Sources` leaves out.
        return splits.open_splits(
            self._subfolder_by_split(),
            self.place.split,
            self.path,
            lambda name: cast(Source, self._recognise_subfolder(name).open()),
        )

    def check(self, checker: Checker) -> None:
        self._require_no_classes()
        for split, name in self._subfolder_by_split().items():
            with checker.reporting_errors(), checker.in_split(split):
                self._recognise_subfolder(name).check(checker)

    def _subfolder_by_split(self) -> dict[str, str]:
        return splits.find_split_folders(self.place.subfolders)

    def _recognise_subfolder(self, name: str) -> Kind:
        hints = self.hints
        if hints.masks and storage.is_folder(storage.join(hints.masks, name)):
            hints = hints._replace(masks=storage.join(hints.masks, name))
        return recognise(DatasetPath(self.place.join(name), hints))

    def _holds_examples(self, subfolder: str) -> bool:
        return any(map(is_example_file, storage.walk(self.place.join(subfolder))))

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
                'Choose one with tfext.load(path, "train"), or give tfext.Folder the class_names=.'
            )
