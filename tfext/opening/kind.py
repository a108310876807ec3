"""`Kind`, the base of the classes that recognise, open and check one kind of dataset."""

import abc
import contextlib
import functools
from collections.abc import Callable, Iterable, Sequence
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
    """What `tfext check` offers to a kind. A `noun` is a plural, such as "train frames"."""

    def report(self, problem: str) -> None:
        """Prints a problem, which makes the command fail."""

    def warn(self, message: str) -> None:
        """Prints something that may be a problem."""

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

    A subclass sets `name` and `description`, and defines `find_files` and `open`. No kind knows of
    another: `recognise` asks them all, and compares their answers.

    Attributes:
      name: What a command's --kind calls it.
      description: What it is and which class reads it, such as "tar files, for tfext.Tar".
      noun: What `tfext check` calls its records.
      finds_split_folders: Whether it must be given the whole of a folder with train/ and val/ in
        it. Otherwise each of those is recognised by itself.
    """

    name: ClassVar[str]
    description: ClassVar[str]
    noun: ClassVar[str] = "records"
    finds_split_folders: ClassVar[bool] = False

    def __init__(self, place: DatasetPath) -> None:
        self.place = place
        self.path = place.path
        self.hints = place.hints

    @abc.abstractmethod
    def find_files(self) -> list[str]:
        """Returns the files that mark the path as this kind, by their relative paths, or [].

        It is asked of every path, so it goes by the listing, and reads at most a few files.
        """

    @functools.cached_property
    def files(self) -> list[str]:
        """The result of `find_files`. The kind claims the path if there are any."""
        return self.find_files()

    def includes(self, name: str) -> bool:
        """Returns whether a file that marks another kind is part of this one, as images are."""
        return False

    def is_requested(self) -> bool:
        """Returns whether the command has a flag that only this kind takes."""
        return False

    @abc.abstractmethod
    def open(self) -> Sources:
        """Opens the splits that `place.split` asks for, as `tfext.source` returns them."""

    def check(self, checker: Checker) -> None:
        """Reports every problem in the data. By default it opens each split, and reads it all."""
        try:
            opened = self.open()
        except UnpairedError as error:
            for problem in error.problems:
                checker.report(problem)
            opened = type(self)(self.place.with_hints(self.hints._replace(unpaired="drop"))).open()
        assert not isinstance(opened, Sequence), "Only a list of splits gives a list of sources."
        sources = opened if isinstance(opened, dict) else {"": opened}
        for split, source in sources.items():
            with checker.in_split(split):
                self.check_split(checker, source)

    def check_split(self, checker: Checker, source: Source) -> None:
        """Checks one of the sources that `open` gave."""
        checker.check_source(source, self.noun)

    # Three ways for `open` to find its splits.

    def _open_without_splits(self, open_source: Callable[[], Source]) -> Sources:
        """Opens data that has no splits, and refuses to be asked for one."""
        return self._open_named_splits([""], lambda _: open_source())

    def _open_named_splits(
        self, names: Iterable[str], open_split: Callable[[str | None], Source]
    ) -> Sources:
        """Opens data whose own class takes the name of a split, or None in place of ""."""
        split_arguments = {name: name or None for name in names}
        return splits.open_splits(split_arguments, self.place.split, self.path, open_split)

    def _open_split_files(self, open_files: Callable[[str | list[str]], Source]) -> Sources:
        """Opens shards whose splits are in their names.

        A file or a pattern is read as one source, unless a split is asked for.
        """
        if not self.place.is_folder and self.place.split is None:
            return open_files(self.path)

        paths_by_split = splits.group_files(self._list_shards())
        has_preview = any(map(is_example_file, self.place.top_files))
        is_all = len(paths_by_split) == 1 and not has_preview

        def open_split(paths: list[str]) -> Source:
            shards.require_all(paths)
            # A folder is quicker to open than a list, whose files are each looked up again.
            return open_files(self.path if is_all else paths)

        return splits.open_splits(paths_by_split, self.place.split, self.path, open_split)

    def _list_shards(self) -> list[str]:
        return storage.expand([self.path], self._is_shard)

    def _is_shard(self, name: str) -> bool:
        """Returns whether a file in a folder of shards is read as one of them."""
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
