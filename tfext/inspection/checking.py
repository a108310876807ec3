"""`tfext.check`: reads all the data as training would, and lists every problem."""

import collections
import contextlib
import copy
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

import tensorflow as tf

from tfext import ops, storage
from tfext.common import arguments, progress
from tfext.engine import fields
from tfext.engine.fields import Example
from tfext.engine.pipeline import pipeline
from tfext.engine.roles import Image, ImageList, Mask
from tfext.engine.running import run_steps
from tfext.inspection.problems import Problem, one_line
from tfext.inspection.reading import Data, OptionalPath, Reading, open_splits, touch_every_field
from tfext.opening import recognise
from tfext.opening.dataset_path import DatasetPath, Hints
from tfext.opening.find import Split, names_a_path
from tfext.sources.source import Source
from tfext.sources.unpaired import UnpairedError
from tfext.sources.video.videos import Videos

_Item = TypeVar("_Item")


def check(
    source: Data,
    split: Split = None,
    *,
    data_dir: OptionalPath = None,
    manual_dir: OptionalPath = None,
) -> list[Problem]:
    """Reads and decodes a whole dataset, and returns every problem that it finds.

    It reports everything that `load` would refuse, such as a damaged image, a corrupt record, or an
    image without its mask or label file. It also reports boxes outside their image, annotation
    files that are not read, and damage in any frame of a video.

    Example:
      >>> import tfext
      >>> tfext.check("samples/captions")
      []

    Args:
      source: Anything that `tfext.load` takes, or a dict of sources by split. A path may also be
        one image, videos, or the downloaded files of Flowers102 or a STEP dataset.
      split: The split or splits to check. The default is all of them.
      data_dir: For a TFDS dataset, the same as in `tfext.load`.
      manual_dir: For a TFDS dataset, the same as in `tfext.load`.

    Returns:
      A list of problems in the order of the data, which is empty if there are none. Each has the
      `name` of its file or record and a `reason`, and prints as one line. A path or name that
      cannot be opened is returned as a problem too.
    """
    problems: list[Problem] = []
    checker = DataChecker(problems.append, lambda message: warnings.warn(message, stacklevel=1))
    checker.check(source, split, data_dir, manual_dir, Hints())
    return problems


class DataChecker:
    """Checks one dataset, and carries on past each problem.

    The kind that is at a path says what to check, by calling the methods of this class. They are
    described in `tfext.opening.kind.Checker`.

    Args:
      on_problem: Called with each problem, as soon as it is found.
      on_warning: Likewise with each message about something that may be a problem.

    Attributes:
      counts: How much was checked, by a plural noun such as "train frames".
      num_problems: How many problems were found.
    """

    def __init__(
        self, on_problem: Callable[[Problem], None], on_warning: Callable[[str], None]
    ) -> None:
        self.counts: collections.Counter[str] = collections.Counter()
        self.num_problems = 0
        self._on_problem = on_problem
        self._on_warning = on_warning
        self._dataset = ""  # The name for a problem that names no file or record.
        self._splits: list[str] = []

    def check(
        self,
        data: Data,
        split: Split,
        data_dir: OptionalPath,
        manual_dir: OptionalPath,
        hints: Hints,
    ) -> None:
        """Checks whatever `tfext.check` takes."""
        hints = hints._replace(default_clip=1)
        if not isinstance(data, str | os.PathLike):
            self._check_splits(open_splits(data, split, data_dir, manual_dir, hints))
            return
        self._dataset = arguments.path("source", data)
        with self.reporting_errors():
            has_arguments = split is not None or data_dir or manual_dir
            if not has_arguments and names_a_path(data, has_tfds_folders=False):
                # A kind can also check a path that it could not open as a source.
                with storage.listing_once():
                    recognise.check_path(DatasetPath(self._dataset, hints), self)
                return
            try:
                sources = open_splits(data, split, data_dir, manual_dir, hints)
            except UnpairedError as error:
                for problem in error.problems:
                    self.report(problem)
                hints = hints._replace(unpaired="drop")
                sources = open_splits(data, split, data_dir, manual_dir, hints)
            self._check_splits(sources)

    def report(self, problem: str) -> None:
        self._add(Problem.parse(problem, self._dataset))

    def warn(self, message: str) -> None:
        self._on_warning(message)

    def count(self, noun: str, number: int) -> None:
        self.counts[" ".join(filter(None, [*self._splits, noun]))] += number

    @contextlib.contextmanager
    def reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:  # It comes from printing a problem, and not from the data.
            raise
        except (OSError, ValueError, tf.errors.OpError) as error:
            self.report(one_line(error))

    @contextlib.contextmanager
    def in_split(self, split: str) -> Iterator[None]:
        self._splits.append(split)
        try:
            yield
        finally:
            self._splits.pop()

    def check_source(self, source: Source, noun: str) -> None:
        for problem in source.facts.problems:
            self.report(problem)
        self.count(noun, len(source))
        if isinstance(source, Videos):  # The damage may lie outside the clips.
            source = copy.copy(source)
            source.check_all_frames = True
        outcomes = Reading(source, pipeline(_DecodeAndCheckFields())).summaries()
        for outcome in progress.track(outcomes, noun, len(source)):
            if outcome.problem:
                self._add(outcome.problem)
            elif outcome.warning:
                self.warn(str(outcome.warning))

    def check_image(self, path: str) -> None:
        self.count("images", 1)
        _DecodeAndCheckFields()({"image": storage.read(path), "file_name": path})

    def check_items(
        self, read: Callable[[_Item], object], items: Sequence[_Item], noun: str
    ) -> None:
        def find_problem(item: _Item) -> str | None:
            try:
                read(item)
            except (OSError, ValueError) as error:
                return one_line(error)
            return None

        self.count(noun, len(items))
        for problem in progress.track(storage.map_in_order(find_problem, items), noun, len(items)):
            if problem:
                self.report(problem)

    def _check_splits(self, sources: Mapping[str, Source]) -> None:
        for name, source in sources.items():
            self._dataset = repr(source)
            with self.reporting_errors(), self.in_split(name if len(sources) > 1 else ""):
                self.check_source(source, "records")

    def _add(self, problem: Problem) -> None:
        self.num_problems += 1
        self._on_problem(problem)


class _DecodeAndCheckFields(ops.Op):
    """Decodes every image and mask, has each role check its field, and drops the values."""

    never_throws = True

    def apply(self, example: Example, context: ops.Context) -> Example:
        keys = {
            "image/encoded",
            *context.roles_in(example, Image | ImageList | Mask),
            *(context.state.encoded_images or ()),
        }
        for key in sorted(keys):
            if fields.has(example, key):
                example = run_steps([ops.Decode(key=key)], example, context)
        for key, role in context.roles_in(example).items():
            role.check(fields.get(example, key), f'"{key}"', context)
        return touch_every_field(example)
