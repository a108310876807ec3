"""Implements `tfext check`: reads all the data at a path as training would, and lists problems."""

import collections
import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import tensorflow as tf
import tqdm

from tfext import ops, storage
from tfext.engine import fields
from tfext.engine.fields import Example
from tfext.engine.roles import Image, Mask
from tfext.loader.load import load
from tfext.opening import recognise
from tfext.opening.dataset_path import DatasetPath, Hints
from tfext.scripts.support.command import one_line
from tfext.sources.source import Source

_Item = TypeVar("_Item")


class PrintingChecker:
    """Checks data, prints each problem as it is found, and carries on past it.

    The kind that is at a path says what to check, by calling the methods of this class. They are
    described in `tfext.opening.kind.Checker`.

    Attributes:
      counts: How much was checked, by a plural noun such as "train frames".
      num_problems: How many problems were printed.
    """

    def __init__(self) -> None:
        self.counts: collections.Counter[str] = collections.Counter()
        self.num_problems = 0
        self._splits: list[str] = []

    def check_path(self, path: str, hints: Hints) -> None:
        """Checks a file, a pattern or a folder."""
        with self.reporting_errors(), storage.listing_once():
            recognise.check_path(DatasetPath(path, hints._replace(default_clip=1)), self)

    def report(self, problem: str) -> None:
        self.num_problems += 1
        tqdm.tqdm.write(problem)  # Unlike print, this keeps a progress bar intact.

    def warn(self, message: str) -> None:
        tqdm.tqdm.write(f"warning: {message}")

    def count(self, noun: str, number: int) -> None:
        self.counts[" ".join(filter(None, [*self._splits, noun]))] += number

    @contextlib.contextmanager
    def reporting_errors(self) -> Iterator[None]:
        try:
            yield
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
        examples = iter(load(source, preprocess=_DecodeAndCheckFields(), epochs=1))
        # The iterator continues after an error, so every bad example raises its own.
        for _ in tqdm.trange(len(source), delay=1, leave=False):
            with self.reporting_errors():
                next(examples, None)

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
        problems = storage.map_in_order(find_problem, items)
        for problem in tqdm.tqdm(problems, total=len(items), delay=1, leave=False):
            if problem:
                self.report(problem)


class _DecodeAndCheckFields(ops.Op):
    """Decodes every image and mask of an example, and has each role check its field."""

    never_throws = True

    def apply(self, example: Example, context: ops.Context) -> Example:
        keys = {
            "image/encoded",
            *context.roles_in(example, Image | Mask),
            *(context.state.encoded_images or ()),
        }
        for key in sorted(keys & example.keys()):
            example = ops.Decode(key=key).apply(example, context)
        for key, role in context.roles_in(example).items():
            role.check(fields.get(example, key), f'"{key}"', context)
        return example
