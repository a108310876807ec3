"""`Kind`, the base of the classes that recognise, open and check one kind of dataset."""

import abc
import contextlib
import functools
from collections.abc import Callable, Collection, Sequence
from typing import ClassVar, Protocol, TypeAlias, TypeVar

from tfext import storage
from tfext.opening.dataset_path import DatasetPath
from tfext.sources import image_formats, shards, splits
from tfext.sources.source import Source
from tfext.sources.unpaired import UnpairedError
from tfext.sources.video_formats import is_video

# One source, or a source for each of several splits.
Sources: TypeAlias = Source | dict[str, Source] | Sequence[Source]

_Item = TypeVar("_Item")


class Checker(Protocol):
    """What `tfext.check` offers to a kind. A `noun` is a plural, such as "train frames"."""

    def report(self, problem: str) -> None:
        """Reports a problem. The message starts with the name of its file, and a colon."""

    def warn(self, message: str) -> None:
        """Reports something that may be a problem."""

    def count(self, noun: str, number: int) -> None:
        """Adds to the summary of what was checked."""

    def reporting_errors(self) -> contextlib.AbstractContextManager[None]:
        """Reports an error in the block as a problem, and continues after the block."""

    def in_split(self, split: str) -> contextlib.AbstractContextManager[None]:
        """Puts the split's name before each noun that is counted in the block."""

    def check_source(self, source: Source, noun: str) -> None:
        """Reads and decodes every example of a source."""

    def check_image(self, path: str) -> None:
        """Decodes one image file."""

    def check_items(
        self, read: Callable[[_Item], object], items: Sequence[_Item], noun: str
    ) -> None:
        """Calls `read` on the items in parallel, and reports its errors in the items' order."""


class Kind(abc.ABC):
    """One kind of dataset, as it may lie at one path.

    `recognise` asks every kind for its files, and compares the answers. A small kind is:

        class PointsKind(Kind):
            name = "points"
            description = "images with .pts files, for Points"

            def find_files(self):
                return self.place.files_ending(".pts")

            def includes(self, name):
                return is_image_file(name)

            def open_split(self, split):
                return Points(self.path, unpaired=self.hints.unpaired)

    A kind with images must override `includes`, or they are a rival claim as a plain folder. It
    must also pass on `hints.unpaired`, by which `check` gets past files without their partners.

    Attributes:
      name: What a command's --kind calls it.
      description: What it is and which class reads it, such as "tar files, for tfext.Tar".
      noun: What `tfext check` calls its records.
      flags: Which of `Hints.selective_flags` it takes. Any other of them is an error.
      finds_split_folders: Whether it must be given the whole of a folder with train/ and val/ in
        it. Otherwise each of those is recognised by itself.
    """

    name: ClassVar[str]
    description: ClassVar[str]
    noun: ClassVar[str] = "records"
    flags: ClassVar[tuple[str, ...]] = ()
    finds_split_folders: ClassVar[bool] = False

    def __init__(self, place: DatasetPath) -> None:
        self.place = place
        self.path = place.path
        self.hints = place.hints

    @abc.abstractmethod
    def find_files(self) -> list[str]:
        """Returns the files that mark the path as this kind, by their relative paths, or [].

        It is asked of every path, so it should read a file only if the listing leaves doubt.
        """

    @functools.cached_property
    def files(self) -> list[str]:
        """The result of `find_files`. The kind claims the path if there are any."""
        return self.find_files()

    def find_annotations(self) -> list[str]:
        """Returns annotation files, claimed or not, that must not go unread in silence."""
        return []

    def includes(self, name: str) -> bool:
        """Returns whether a file that marks another kind is part of this one, as images are."""
        return False

    def has_labels(self) -> bool:
        """Returns whether its own files annotate it, so that a CSV file beside it is not needed."""
        return True

    def is_requested(self) -> bool:
        """Returns whether the command has a flag that asks for this kind."""
        return any(flag in self.flags for flag in self.hints.selective_flags)

    def find_splits(self) -> Collection[str]:
        """Returns the names of the splits. Data without splits has the one name ""."""
        return [""]

    def open_split(self, split: str) -> Source:
        """Opens one of `find_splits`. A kind with its own `open` and `check` need not."""
        raise NotImplementedError

    def open(self) -> Sources:
        """Opens the splits that `place.split` asks for, as `tfext.source` returns them."""
        names = {name: name for name in self.find_splits()}
        return splits.open_splits(names, self.place.split, self.path, self.open_split)

    def check(self, checker: Checker) -> None:
        """Reports every problem in the data. By default it opens each split, and reads it all."""
        names = self.find_splits()
        reported: set[str] = set()  # Several splits may come upon the same file.
        for split in names:
            with checker.reporting_errors(), checker.in_split(split if len(names) > 1 else ""):
                try:
                    source = self.open_split(split)
                except UnpairedError as error:
                    for problem in error.problems:
                        if problem not in reported:
                            checker.report(problem)
                    reported.update(error.problems)
                    place = self.place.with_hints(self.hints._replace(unpaired="drop"))
                    source = type(self)(place).open_split(split)
                checker.check_source(source, self.noun)


class ShardsKind(Kind):
    """A kind whose data is in shards, with the splits in their names.

    A file or a pattern is read as one source, unless a split is asked for.
    """

    @abc.abstractmethod
    def open_files(self, files: str | list[str]) -> Source:
        """Opens a file, a pattern, a folder or a list of files."""

    def is_shard(self, name: str) -> bool:
        """Returns whether a file in the folder is read as one of the shards."""
        return is_shard_file(name)

    @functools.cached_property
    def paths_by_split(self) -> dict[str, list[str]]:
        return splits.group_files(storage.expand([self.path], self.is_shard))

    def find_splits(self) -> Collection[str]:
        if self.place.split is None:
            if not self.place.is_folder:
                return [""]
            splits.require_named(self.paths_by_split, self.path)
        return self.paths_by_split

    def open_split(self, split: str) -> Source:
        if not self.place.is_folder and not split:
            return self.open_files(self.path)
        paths = self.paths_by_split[split]
        shards.require_all(paths)
        # A folder is quicker to open than a list, whose files are each looked up again. But the
        # source's class would take a preview for a shard, and a JSON table for notes.
        has_preview = any(map(is_example_file, self.place.top_files))
        is_all = len(self.paths_by_split) == 1 and all(map(shards.is_data_file, paths))
        return self.open_files(self.path if is_all and not has_preview else paths)


def is_shard_file(name: str) -> bool:
    """Returns whether a file may hold many examples: it is not notes, an image or a video."""
    return shards.is_data_file(name) and not is_example_file(name)


def is_image_file(name: str) -> bool:
    """Returns whether the extension is that of an image of any format, or of an array."""
    return (
        image_formats.is_image(name)
        or image_formats.is_undecodable_image(name)
        or image_formats.is_array(name)
    )


def is_example_file(name: str) -> bool:
    """Returns whether the extension is that of a file with one example: an image or a video."""
    return is_image_file(name) or is_video(name)
