"""Reads a source through the loader's own chain, but hands over failures as values.

`load` ends its chain by raising or skipping each failed example. Here the chain stops just before
that, so a bad record costs no exception, and its name and reason stay apart.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias, TypeGuard

import numpy as np
import tensorflow as tf

from tfext.engine.fields import Example
from tfext.engine.pipeline import Pipeline
from tfext.inspection.problems import Problem
from tfext.loader.load import load_with_rows
from tfext.loader.rows import Row
from tfext.opening import find
from tfext.opening.dataset_path import Hints
from tfext.opening.find import SourceLike, Split
from tfext.opening.kind import Sources
from tfext.sources.source import Source

OptionalPath: TypeAlias = str | os.PathLike[str] | None
# What `load` takes, or a source for each split, as `tfext.source` returns them.
Data: TypeAlias = SourceLike | Mapping[str, Source]

WHOLE_DATASET = "all"  # The name of the one split of data that has none.

_SUMMARIES_PER_GROUP = 64


class Outcome(NamedTuple):
    """What has become of one record.

    Attributes:
      record: Its number in the source.
      example: Its NumPy values. They mean nothing if it has a problem.
      problem: Why it has failed, or None.
      warning: What was odd about it, if it has not failed.
    """

    record: int
    example: Example
    problem: Problem | None
    warning: Problem | None


class Reading:
    """One pass over a source, with a pipeline. The arguments are those of `load`.

    Attributes:
      fields: What is known about each field of the pipeline's output.
    """

    @tf.autograph.experimental.do_not_convert
    def __init__(
        self,
        source: Source,
        pipeline: Pipeline,
        *,
        batch_size: int | None = None,
        shuffle: bool = False,
        seed: int = 0,
        num_samples: int | None = None,
    ) -> None:
        elements, self.fields = load_with_rows(
            source,
            pipeline,
            batch_size=batch_size,
            shuffle=shuffle,
            seed=seed,
            num_samples=num_samples,
        )
        elements = elements.map(_with_status)
        self._source = source
        self._elements = elements.unbatch() if batch_size else elements

    def examples(self) -> Iterator[Outcome]:
        """Yields each record's outcome, in the order of reading."""
        for element in self._elements.as_numpy_iterator():
            yield self._outcome(*element)

    def summaries(self) -> Iterator[Outcome]:
        """Like `examples`, but faster for examples that are flat dicts of a few short vectors."""
        groups = self._elements.ragged_batch(_SUMMARIES_PER_GROUP).prefetch(1)
        for group, records, are_ok, messages in groups.as_numpy_iterator():
            for row, record in enumerate(records):
                example = {key: column[row] for key, column in group.items()}
                yield self._outcome(example, record, are_ok[row], messages[row])

    def _outcome(self, example: Example, record: int, is_ok: bool, message: bytes) -> Outcome:
        if is_ok and not message:
            return Outcome(record, example, None, None)
        (name,) = name_records(self._source, [record])
        problem = Problem(name, message.decode(errors="replace"))
        if is_ok:
            return Outcome(record, example, problem=None, warning=problem)
        return Outcome(record, example, problem=problem, warning=None)


def touch_every_field(example: Example) -> Example:
    """Returns a few numbers that depend on every field, and can be batched whatever its shape.

    TensorFlow would leave out the work on a field that no output depends on.
    """
    fields = tf.nest.flatten(example, expand_composites=True)
    first_values = [tf.io.serialize_tensor(tf.reshape(field, [-1])[:1]) for field in fields]
    return {"touched": tf.strings.length(first_values)}


def name_records(source: Source, records: Sequence[int] | np.ndarray) -> list[str]:
    """Returns the names by which errors call these records."""
    return list(map(os.fsdecode, source.name(tf.constant(records, tf.int64)).numpy()))


def open_splits(
    data: Data, split: Split, data_dir: OptionalPath, manual_dir: OptionalPath, hints: Hints
) -> dict[str, Source]:
    """Opens the splits that `split` names, or all of them, and returns them by name."""
    if not _is_dict_of_sources(data):
        return by_split(find.find(data, split, data_dir, manual_dir, hints), split)
    if split is None:
        return by_split(dict(data), None)
    if not isinstance(split, str) or split not in data:
        raise ValueError(f"split must be one of {', '.join(map(repr, data))}, not {split!r}.")
    return by_split(data[split], split)


def by_split(sources: Sources, split: Split) -> dict[str, Source]:
    """Returns what `tfext.source` gave for `split` as a flat dict."""
    if isinstance(sources, Source):
        return {WHOLE_DATASET if split is None else str(split): sources}
    if not isinstance(sources, Mapping):
        assert isinstance(split, Sequence), "Only a list of splits gives a list of sources."
        sources = dict(zip(map(str, split), sources))
    flat = {}
    for name, inner in sources.items():
        if isinstance(inner, Source):
            flat[str(name)] = inner
        else:  # A split's folder may have splits of its own.
            flat |= {f"{name}/{key}": source for key, source in by_split(inner, None).items()}
    return flat


def default_split(sources: Mapping[str, Source]) -> Source:
    """Returns the training split, or else the first."""
    return sources["train"] if "train" in sources else next(iter(sources.values()))


def _is_dict_of_sources(data: object) -> TypeGuard[Mapping[str, Source]]:
    if not isinstance(data, Mapping) or not data:
        return False
    return all(isinstance(each, Source) or _is_dict_of_sources(each) for each in data.values())


@tf.autograph.experimental.do_not_convert
def _with_status(example: Example, row: Row) -> tuple[Example, tf.Tensor, tf.Tensor, tf.Tensor]:
    return example, row.record, row.ok, row.message
